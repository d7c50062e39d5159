"""A grant: a chain of signed links from a root down to its holder (docs/protocol.md, "Grants").

What is signed is a readable text, rebuilt from the compact encoding. It names the network, the
issuer and the parent, so a link cannot be moved. Decoding checks shape only: a Grant is not
evidence of anything until `delegation.check` has passed it.
"""

import re
import struct
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import msgpack

from algochat.address import decode_address, encode_address
from algochat.delegation.scope import is_scope
from algochat.delegation.signed import (
    SIGNATURE_BYTES,
    VERSION,
    armor,
    heading,
    lines,
    text_id,
    timestamp,
    unarmor,
)
from algochat.delegation.step import Step as Step
from algochat.errors import BadData, BadInput

MAX_LINKS = 16
MAX_SCOPES = 64
MAX_APPROVERS = 8
MAX_GRANT_BYTES = 64 * 1024
MAX_EXPIRY = 2**32 - 1
NONCE_BYTES = 8
TEXT_PREFIX = "algochat-grant1:"
_FIXED = struct.Struct(f">32sIB{NONCE_BYTES}s{SIGNATURE_BYTES}s")


class Link(NamedTuple):
    """One step of a grant: what its issuer gives to `holder`, and within which limits.

    The issuer is the holder of the link before, or the root for the first link. `audience` is the
    one receiver that honours the link, and `quorum` of the `approvers` must approve each use.
    """

    holder: str
    scopes: tuple[str, ...]
    expires: int  # Unix time
    hops: int  # how many more links may follow
    nonce: bytes
    signature: bytes = bytes(SIGNATURE_BYTES)
    audience: str | None = None
    # Set with `uses` or `amount`, so that a receiver can tell whether its records cover every use.
    issued_ms: int | None = None
    uses: int | None = None
    amount: int | None = None  # microalgos
    approvers: tuple[str, ...] = ()
    quorum: int | None = None


_NO_LIMITS = Link("", (), 0, 0, b"")[6:]


@dataclass(frozen=True, slots=True)
class Grant:
    """Proof that `root` allowed `holder` to ask for `scopes`. `str()` gives a form to paste."""

    genesis_hash: bytes = field(repr=False)
    root: str
    links: tuple[Link, ...]
    # For each link: its issuer, the text that they signed, and that text's id.
    issuers: tuple[str, ...] = field(init=False, repr=False, compare=False)
    texts: tuple[str, ...] = field(init=False, repr=False, compare=False)
    ids: tuple[bytes, ...] = field(init=False, repr=False, compare=False)
    # The keys, one for each link, with which `check_chain` has passed this very object.
    sound_under: set[tuple[str, ...]] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """Work out each link's issuer, signed text and id.

        A receiver runs this for every grant that is new to it, so for speed the text is formatted
        here and not by `compose`.
        """
        issuers, texts, ids = [], [], []
        head, issuer, parent = heading("grant", self.genesis_hash), self.root, "none"
        expires, until = None, ""
        for link in self.links:
            if link.expires != expires:  # a link usually expires with its parent
                until = timestamp(expires := link.expires)
            scopes = "\nScope: ".join(link.scopes)
            limits = "" if link[6:] == _NO_LIMITS else _limit_lines(link)
            text = (
                f"{head}\nIssuer: {issuer}\nParent: {parent}\nHolder: {link.holder}"
                f"\nScope: {scopes}\nExpires: {until}\nHops: {link.hops}{limits}"
                f"\nNonce: {link.nonce.hex()}"
            )
            issuers.append(issuer)
            texts.append(text)
            ids.append(id_ := text_id(text))
            issuer, parent = link.holder, id_.hex()
        put = object.__setattr__
        put(self, "issuers", tuple(issuers))
        put(self, "texts", tuple(texts))
        put(self, "ids", tuple(ids))
        put(self, "sound_under", set())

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
            canonical = [VERSION, root]
            for item in encoded:
                link, written = _decode_link(item, links[-1].scopes if links else ())
                links.append(link)
                canonical.append(written)
            if msgpack.packb(canonical) != data:
                raise ValueError
            return cls(genesis_hash, _address(root), tuple(links))
        except (ValueError, TypeError, LookupError, struct.error):
            message = "The grant is malformed, cut short, too large, or of an unknown version"
            raise BadData(message, code="bad_grant") from None

    def __str__(self) -> str:
        return armor(TEXT_PREFIX, self.genesis_hash + self.encode())

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read what `str()` gave, even if it has been wrapped over lines."""
        data = unarmor(TEXT_PREFIX, text)
        return cls.decode(data[32:], data[:32])


def is_id(text: str) -> bool:
    """Whether the text is a grant's id in hex, or the start of one."""
    return bool(re.fullmatch("[0-9a-fA-F]{1,64}", text.strip()))


def refuse_short_id(which: object) -> None:
    """For a revocation, which is final. If the grant meant is not stored, another could match."""
    if isinstance(which, str) and is_id(which) and len(which.strip()) < 8:
        message = "A grant is revoked by the first 8 digits of its id, or more"
        raise BadInput("no_grant", message, "Give more of the id, or the grant's text")


def _step(id_: bytes, issuer: str, link: Link) -> Step:
    expires = datetime.fromtimestamp(link.expires, UTC)
    limits = (link.audience, link.uses, link.amount, link.approvers, link.quorum)
    return Step(id_.hex(), issuer, link.holder, link.scopes, expires, link.hops, *limits)


def _limit_lines(link: Link) -> str:
    terms = [
        ("Audience", link.audience),
        ("Uses", link.uses),
        ("Amount (microALGO)", link.amount),
        ("Issued (Unix ms)", link.issued_ms),
        *[("Approver", approver) for approver in link.approvers],
        ("Quorum", link.quorum),
    ]
    return lines(terms)


def _encode_link(link: Link, parent_scopes: tuple[str, ...]) -> list[object]:
    holder = decode_address(link.holder)
    fixed = _FIXED.pack(holder, link.expires, link.hops, link.nonce, link.signature)
    item: list[object] = [fixed, [_encode_scope(scope, parent_scopes) for scope in link.scopes]]
    return [*item, limits] if (limits := _encode_limits(link)) else item


def _encode_limits(link: Link) -> dict[str, object]:
    terms = {
        "a": decode_address(link.audience) if link.audience else None,
        "i": link.issued_ms,
        "m": link.amount,
        "p": list(map(decode_address, link.approvers)) or None,
        "q": link.quorum,
        "u": link.uses,
    }
    return {key: value for key, value in terms.items() if value is not None}


def _decode_link(item: Any, parent_scopes: tuple[str, ...]) -> tuple[Link, list[object]]:
    """Return the link and its canonical encoding.

    The caller compares that encoding with its input, and so refuses any unknown key or item.
    """
    holder, expires, hops, nonce, signature = _FIXED.unpack(item[0])
    if not 0 < len(item[1]) <= MAX_SCOPES or hops >= MAX_LINKS:
        raise ValueError
    scopes, written = [], []
    for given in item[1]:
        if type(given) is int:
            scope = parent_scopes[given]
        else:
            scope = parent_scopes[given[0]] + given[1] if type(given) is list else given
            if not is_scope(scope):
                raise ValueError
        scopes.append(scope)
        written.append(_encode_scope(scope, parent_scopes) if parent_scopes else scope)
    link = Link(encode_address(holder), tuple(scopes), expires, hops, nonce, signature)
    if len(item) == 2:
        return link, [item[0], written]
    link = _with_limits(link, dict(item[2]))
    return link, _encode_link(link, parent_scopes)


def _with_limits(link: Link, limits: dict[str, Any]) -> Link:
    if "a" in limits:
        link = link._replace(audience=_address(limits["a"]))
    if "u" in limits:
        link = link._replace(uses=_number(limits["u"], 1))
    if "m" in limits:
        link = link._replace(amount=_number(limits["m"], 0))
    if "u" in limits or "m" in limits:
        if not link.audience:  # uses and amounts can be counted only by a single receiver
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
    for parent in parent_scopes:
        if scope.startswith(parent):
            index = parent_scopes.index(parent)
            return index if scope == parent else [index, scope.removeprefix(parent)]
    return scope


def _number(value: object, lowest: int) -> int:
    if type(value) is not int or not lowest <= value < 2**63:
        raise ValueError
    return value


def _address(key: object) -> str:
    if not isinstance(key, bytes) or len(key) != 32:
        raise ValueError
    return encode_address(key)
