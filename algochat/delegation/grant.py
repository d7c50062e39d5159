"""A grant: a chain of signed links from a root down to its holder (docs/protocol.md, "Grants").

What is signed is a readable text, rebuilt from the compact encoding. It names the network, the
issuer and the parent, so a link cannot be moved. Decoding checks shape only: a Grant is not
evidence of anything until `delegation.check` has passed it.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgpack

from algochat.address import decode_address, encode_address
from algochat.delegation.scope import is_scope
from algochat.delegation.signed import (
    SIGNATURE_BYTES,
    VERSION,
    armor,
    compose,
    text_id,
    timestamp,
    unarmor,
)
from algochat.delegation.step import Step as Step
from algochat.errors import BadData

MAX_LINKS = 16
MAX_SCOPES = 64
MAX_APPROVERS = 8
MAX_GRANT_BYTES = 64 * 1024
MAX_EXPIRY = 2**32 - 1
NONCE_BYTES = 8
TEXT_PREFIX = "algochat-grant1:"
_FIXED = struct.Struct(f">32sIB{NONCE_BYTES}s{SIGNATURE_BYTES}s")


class Link(NamedTuple):
    holder: str
    scopes: tuple[str, ...]
    expires: int  # Unix time
    hops: int  # how many more links may follow
    nonce: bytes
    signature: bytes = bytes(SIGNATURE_BYTES)
    audience: str | None = None
    issued_ms: int | None = None  # set with a count, so that a receiver knows if it saw every use
    uses: int | None = None
    amount: int | None = None  # microalgos
    approvers: tuple[str, ...] = ()
    quorum: int | None = None


@dataclass(frozen=True)
class Grant:
    """Proof that `root` allowed `holder` to ask for `scopes`. `str()` gives a form to paste."""

    genesis_hash: bytes = field(repr=False)
    root: str
    links: tuple[Link, ...]
    # The keys, one for each link, with which `check_chain` has passed this very object.
    sound_under: set[tuple[str, ...]] = field(
        default_factory=set, init=False, repr=False, compare=False
    )

    @property
    def id(self) -> str:
        """The last link's id in hex, which commits to the terms of the whole chain."""
        return self.ids[-1].hex()

    @property
    def holder(self) -> str:
        return self.links[-1].holder

    @property
    def scopes(self) -> tuple[str, ...]:
        return self.links[-1].scopes

    @property
    def expires(self) -> datetime:
        return datetime.fromtimestamp(self.links[-1].expires, UTC)

    @property
    def audience(self) -> str | None:
        """The one receiver that honours it, if any link names one."""
        return next((link.audience for link in self.links if link.audience), None)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The links from the root down."""
        return tuple(map(_step, self.ids, self.issuers, self.links))

    @property
    def parent(self) -> Self | None:
        """The grant that this one was made from."""
        return replace(self, links=self.links[:-1]) if len(self.links) > 1 else None

    @cached_property
    def issuers(self) -> tuple[str, ...]:
        return (self.root, *[link.holder for link in self.links[:-1]])

    @property
    def texts(self) -> tuple[str, ...]:
        """What the issuer of each link signed."""
        return self._statements[0]

    @property
    def ids(self) -> tuple[bytes, ...]:
        return self._statements[1]

    @cached_property
    def _statements(self) -> tuple[tuple[str, ...], tuple[bytes, ...]]:
        texts: list[str] = []
        ids: list[bytes] = []
        for issuer, link in zip(self.issuers, self.links, strict=True):
            texts.append(_text(self.genesis_hash, issuer, ids[-1].hex() if ids else "none", link))
            ids.append(text_id(texts[-1]))
        return tuple(texts), tuple(ids)

    def with_signature(self, signature: bytes) -> Self:
        """This grant with its last link signed."""
        return replace(self, links=(*self.links[:-1], self.links[-1]._replace(signature=signature)))

    def encode(self) -> bytes:
        """The compact form. It leaves out the network, which the receiver knows."""
        parents = ((), *(link.scopes for link in self.links[:-1]))
        links = map(_encode_link, self.links, parents)
        return msgpack.packb([VERSION, decode_address(self.root), *links])

    @classmethod
    def decode(cls, data: bytes, genesis_hash: bytes) -> Self:
        """Raises BadData unless `data` is the one encoding of a well-formed chain."""
        try:
            if len(data) > MAX_GRANT_BYTES:
                raise ValueError
            version, root, *encoded = msgpack.unpackb(data)
            if version != VERSION or not 0 < len(encoded) <= MAX_LINKS:
                raise ValueError
            links: list[Link] = []
            for item in encoded:
                links.append(_decode_link(item, links[-1].scopes if links else ()))
            grant = cls(genesis_hash, _address(root), tuple(links))
            if grant.encode() != data:
                raise ValueError
        except (ValueError, TypeError, LookupError, struct.error):
            message = "The grant is malformed, cut short, too large, or of an unknown version"
            raise BadData(message, code="bad_grant") from None
        return grant

    def __str__(self) -> str:
        return armor(TEXT_PREFIX, self.genesis_hash + self.encode())

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read what `str()` gave, even if it has been wrapped over lines."""
        data = unarmor(TEXT_PREFIX, text)
        return cls.decode(data[32:], data[:32])


def is_id(text: str) -> bool:
    """Whether it is an id in hex, or enough of the start of one."""
    return bool(re.fullmatch("[0-9a-fA-F]{8,64}", text.strip()))


def _step(id_: bytes, issuer: str, link: Link) -> Step:
    expires = datetime.fromtimestamp(link.expires, UTC)
    limits = (link.audience, link.uses, link.amount, link.approvers, link.quorum)
    return Step(id_.hex(), issuer, link.holder, link.scopes, expires, link.hops, *limits)


def _text(genesis_hash: bytes, issuer: str, parent: str, link: Link) -> str:
    terms = [
        ("Issuer", issuer),
        ("Parent", parent),
        ("Holder", link.holder),
        *[("Scope", scope) for scope in link.scopes],
        ("Expires", timestamp(link.expires)),
        ("Hops", link.hops),
        ("Audience", link.audience),
        ("Uses", link.uses),
        ("Amount (microALGO)", link.amount),
        ("Issued (Unix ms)", link.issued_ms),
        *[("Approver", approver) for approver in link.approvers],
        ("Quorum", link.quorum),
        ("Nonce", link.nonce.hex()),
    ]
    return compose("grant", genesis_hash, terms)


def _encode_link(link: Link, parent_scopes: tuple[str, ...]) -> list[object]:
    holder = decode_address(link.holder)
    fixed = _FIXED.pack(holder, link.expires, link.hops, link.nonce, link.signature)
    scopes = [_encode_scope(scope, parent_scopes) for scope in link.scopes]
    terms = {
        "a": decode_address(link.audience) if link.audience else None,
        "i": link.issued_ms,
        "m": link.amount,
        "p": list(map(decode_address, link.approvers)) or None,
        "q": link.quorum,
        "u": link.uses,
    }
    limits = {key: value for key, value in terms.items() if value is not None}
    return [fixed, scopes, limits] if limits else [fixed, scopes]


def _decode_link(item: Any, parent_scopes: tuple[str, ...]) -> Link:
    """Keys and items that are not read here fail the caller's comparison with a re-encoding."""
    holder, expires, hops, nonce, signature = _FIXED.unpack(item[0])
    if not 0 < len(item[1]) <= MAX_SCOPES or hops >= MAX_LINKS:
        raise ValueError
    scopes = tuple([_decode_scope(scope, parent_scopes) for scope in item[1]])
    link = Link(encode_address(holder), scopes, expires, hops, nonce, signature)
    return _with_limits(link, dict(item[2])) if len(item) > 2 else link


def _with_limits(link: Link, limits: dict[str, Any]) -> Link:
    if "a" in limits:
        link = link._replace(audience=_address(limits["a"]))
    if "u" in limits:
        link = link._replace(uses=_number(limits["u"], 1))
    if "m" in limits:
        link = link._replace(amount=_number(limits["m"], 0))
    if "u" in limits or "m" in limits:
        if not link.audience:  # only one receiver can keep a count
            raise ValueError
        link = link._replace(issued_ms=_number(limits["i"], 1))
    if "p" in limits:
        approvers = tuple(dict.fromkeys(map(_address, limits["p"])))
        link = link._replace(approvers=approvers, quorum=_number(limits["q"], 1))
        if not limits["q"] <= len(approvers) <= MAX_APPROVERS:
            raise ValueError
    return link


def _encode_scope(scope: str, parent_scopes: tuple[str, ...]) -> object:
    """A child mostly repeats or extends its parent's scopes, so it can refer to them by index."""
    for index, parent in enumerate(parent_scopes):
        if scope.startswith(parent):
            return index if scope == parent else [index, scope.removeprefix(parent)]
    return scope


def _decode_scope(item: Any, parent_scopes: tuple[str, ...]) -> str:
    if isinstance(item, int):
        return parent_scopes[item]
    scope: str = parent_scopes[item[0]] + item[1] if isinstance(item, list) else item
    if not is_scope(scope):
        raise ValueError
    return scope


def _number(value: object, lowest: int) -> int:
    if type(value) is not int or not lowest <= value < 2**63:
        raise ValueError
    return value


def _address(key: object) -> str:
    if not isinstance(key, bytes) or len(key) != 32:
        raise ValueError
    return encode_address(key)
