"""Makes grants. It refuses to widen one, though no verifier relies on that."""

import secrets
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TypedDict, Unpack

from algochat.address import parse_address
from algochat.delegation.check import widening
from algochat.delegation.grant import (
    MAX_APPROVERS,
    MAX_EXPIRY,
    MAX_GRANT_BYTES,
    MAX_LINKS,
    MAX_SCOPES,
    NONCE_BYTES,
    Grant,
    Link,
)
from algochat.delegation.scope import parse_scopes
from algochat.delegation.signed import Draft, from_base64
from algochat.errors import BadInput
from algochat.units import parse_amount, parse_duration

# The defaults for a grant's first link. A later link defaults to what its parent has left.
DEFAULT_LIFETIME = "1h"
DEFAULT_HOPS = 3
MAX_USES = 10**9


class Limits(TypedDict, total=False):
    """What a link can limit, besides its scopes."""

    expires: str | timedelta | None
    hops: int | None
    audience: str | None
    uses: int | None
    amount: str | None
    approvers: Sequence[str]
    quorum: int | None


def draft_grant(
    issuer: str,
    holder: str,
    scopes: Iterable[str],
    *,
    genesis_hash: bytes | str,
    parent: Grant | str | None = None,
    signer: str | None = None,
    now: float | None = None,
    **limits: Unpack[Limits],
) -> Draft[Grant]:
    """A new grant, or one more link on `parent`, for a key to sign anywhere. It needs no node.

    `signer` is the key that signs, if the issuer's account was rekeyed. Raises BadInput.
    """
    grant = unsigned(issuer, holder, scopes, genesis_hash, parent, now or time.time(), limits)
    return draft_of(grant, signer)


def draft_of(grant: Grant, signer: str | None = None) -> Draft[Grant]:
    """The draft with which the last link of an `unsigned` grant gets its signature."""
    return Draft(parse_address(signer or grant.issuers[-1]), grant.texts[-1], grant.with_signature)


def unsigned(
    issuer: str,
    holder: str,
    scopes: Iterable[str],
    genesis_hash: bytes | str,
    parent: Grant | str | None,
    now: float,
    limits: Limits,
) -> Grant:
    """A grant whose last link has zeros for a signature."""
    issuer, genesis_hash = parse_address(issuer), parse_genesis_hash(genesis_hash)
    parent = None if parent is None else read_grant(parent, genesis_hash)
    above = parent.links if parent else ()
    if parent:
        _check_parent(parent, issuer, now)
    link = _link(parse_address(holder), parse_scopes(scopes), above, now, limits)
    if above and (reason := widening(above, link)):
        fix = "Ask for less, or get a wider grant from above"
        raise BadInput("widened", f"A grant can only narrow, and this one {reason}", fix)
    grant = Grant(genesis_hash, parent.root if parent else issuer, (*above, link))
    if len(link.scopes) > MAX_SCOPES or len(grant.encode()) > MAX_GRANT_BYTES:
        message = f"A link has up to {MAX_SCOPES} scopes, and a grant {MAX_GRANT_BYTES:,} bytes"
        raise BadInput("too_large", message, "Use fewer, shorter scopes")
    return grant


def read_grant(grant: Grant | str, genesis_hash: bytes) -> Grant:
    """Take a grant or its text form. Raises BadInput if it is for another network."""
    if not isinstance(grant, Grant):
        grant = Grant.from_text(str(grant))
    if grant.genesis_hash != genesis_hash:
        message = "The grant was issued for another network"
        raise BadInput("wrong_network", message, "Have it issued again on this one")
    return grant


def parse_genesis_hash(value: bytes | str) -> bytes:
    raw = value if isinstance(value, bytes) else from_base64(str(value))
    if len(raw) != 32:
        fix = "Give it in base64, as `algochat trust list` prints it"
        raise BadInput("bad_network", "A genesis hash has 32 bytes", fix)
    return raw


def _link(
    holder: str, scopes: tuple[str, ...], above: Sequence[Link], now: float, limits: Limits
) -> Link:
    if unknown := limits.keys() - Limits.__annotations__.keys():  # a typo must not lift a limit
        fix = f"Use one of: {', '.join(Limits.__annotations__)}"
        raise BadInput("bad_grant", f"A grant has no limit called `{min(unknown)}`", fix)
    if (hops := limits.get("hops")) is None:
        hops = max(above[-1].hops - 1, 0) if above else DEFAULT_HOPS
    _check_range("hops", hops, 0, MAX_LINKS - 1)
    if (expires := limits.get("expires")) is None and above:
        expiry = above[-1].expires
    else:
        lifetime = parse_duration(DEFAULT_LIFETIME if expires is None else expires)
        expiry = min(int(now) + lifetime, MAX_EXPIRY)
    link = Link(holder, scopes, expiry, hops, secrets.token_bytes(NONCE_BYTES))
    if (audience := limits.get("audience")) is not None:
        link = link._replace(audience=parse_address(audience))
    return _with_approvers(_with_counts(link, above, now, limits), limits)


def _with_counts(link: Link, above: Sequence[Link], now: float, limits: Limits) -> Link:
    uses, amount = limits.get("uses"), limits.get("amount")
    if uses is None and amount is None:
        return link
    if uses is not None:
        _check_range("uses", uses, 1, MAX_USES)
    microalgos = None if amount is None else parse_amount(amount)
    audience = next((each.audience for each in (link, *above) if each.audience), None)
    if audience is None:
        message = "Only one receiver can count a grant's uses or amount, and none is named"
        raise BadInput("bad_grant", message, "Give that receiver's address as the audience")
    return link._replace(audience=audience, issued_ms=int(now * 1000), uses=uses, amount=microalgos)


def _with_approvers(link: Link, limits: Limits) -> Link:
    named, quorum = limits.get("approvers") or (), limits.get("quorum")
    if not named and quorum is None:
        return link
    approvers = tuple(dict.fromkeys(map(parse_address, named)))
    if not 0 < len(approvers) <= MAX_APPROVERS:
        message = f"A link that needs approval names 1 to {MAX_APPROVERS} approvers"
        raise BadInput("bad_grant", message, "Name that many")
    quorum = 1 if quorum is None else quorum
    _check_range("quorum", quorum, 1, len(approvers))
    return link._replace(approvers=approvers, quorum=quorum)


def _check_parent(parent: Grant, issuer: str, now: float) -> None:
    if parent.holder != issuer:
        message = f"The parent grant is held by {parent.holder}, not by this agent"
        raise BadInput("not_holder", message, "Pass on only a grant that was made out to you")
    if now >= parent.links[-1].expires:
        raise BadInput("expired", "The parent grant has expired", "Ask its issuer for a new one")


def _check_range(name: str, value: object, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        message = f"`{name}` is a whole number from {lowest} to {highest:,}"
        raise BadInput("bad_grant", message, "Pass one in that range")
