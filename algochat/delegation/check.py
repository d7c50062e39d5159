"""Decides whether a grant allows a request. The caller supplies the time and what is revoked.

A root is an address whose grants a receiver trusts. Each later link of a grant may only narrow the
one before it. Only what can never change is cached: decoding, signatures and narrowing.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from types import MappingProxyType

from algochat.address import parse_address
from algochat.delegation.grant import Grant, Link
from algochat.delegation.scope import parse_scopes, uncovered
from algochat.delegation.signed import is_signed, timestamp
from algochat.errors import Refused
from algochat.units import format_amount

Roots = Mapping[str, Sequence[str] | None]  # each root's scopes; None is no limit
Signers = Mapping[str, str]  # the confirmed signer of each account that was rekeyed

OWN_KEYS: Signers = MappingProxyType({})
_REISSUE = "Ask the link's issuer for a new grant"
_CACHED_GRANTS = 512
_CACHED_GRANT_BYTES = 4096  # sixteen usual links; a larger one could hold a megabyte of texts


def verify_grant(
    grant: Grant | str,
    scopes: Iterable[str] = (),
    *,
    at: datetime,
    root: str | None = None,
    holder: str | None = None,
    receiver: str | None = None,
    genesis_hash: bytes | None = None,
    signers: Signers = OWN_KEYS,
) -> Grant:
    """Check a grant with no node: its signatures, narrowing, scopes and expiry `at` that time.

    The root, holder, receiver and network are checked if they are given. `signers` names the key
    that signs for each rekeyed account. Revocations, rekeyings and counts cannot be seen offline.
    Raises Refused or BadData.
    """
    grant = Grant.from_text(str(grant))  # one that was built by hand gets the checks of shape
    if genesis_hash not in (None, grant.genesis_hash):
        raise Refused("wrong_network", "The grant was issued for another network", _REISSUE)
    check(
        grant,
        parse_scopes(scopes) if scopes else (),
        roots={grant.root if root is None else parse_address(root): None},
        signers=signers,
        caller=grant.holder if holder is None else parse_address(holder),
        receiver=(grant.audience or "") if receiver is None else parse_address(receiver),
        now=at.timestamp(),
        revoked=(),
    )
    return grant


def decode(data: bytes, genesis_hash: bytes) -> Grant:
    """`Grant.decode`, for a receiver, which sees the same grants again and again."""
    small = len(data) <= _CACHED_GRANT_BYTES
    return (_decode_once if small else Grant.decode)(data, genesis_hash)


def check(
    grant: Grant,
    needed: Sequence[str],
    *,
    roots: Roots,
    signers: Signers = OWN_KEYS,
    caller: str,
    receiver: str,
    now: float,
    revoked: Container[tuple[bytes, str]],
) -> None:
    """Raise Refused unless the grant lets `caller` have the `needed` scopes at `receiver` now.

    It checks in turn that the root is trusted, the signatures and narrowing, each link's terms, and
    the scopes that the root is trusted for.
    """
    if grant.root not in roots:
        fix = "Have the receiver trust that address, or use another grant"
        raise Refused("unknown_root", f"The root {grant.root} is not trusted here", fix, link=1)
    check_chain(grant, signers)
    check_use(grant, needed, caller=caller, receiver=receiver, now=now, revoked=revoked)
    if (limit := roots[grant.root]) is not None:
        check_scopes(limit, needed)


def check_chain(grant: Grant, signers: Signers = OWN_KEYS) -> None:
    """Refuse unless each link is signed by the holder before it, and only narrows."""
    keys = tuple(map(signers.get, grant.issuers, grant.issuers))
    if keys in grant.sound_under:
        return
    signed = _count_signed(grant, keys)
    for index, link in enumerate(grant.links):
        if index == signed:
            message = f"Link {index + 1} is not signed by {keys[index]} for this network"
            raise Refused("bad_signature", message, _REISSUE, link=index + 1)
        if index and (reason := widening(grant.links[:index], link)):
            raise Refused("widened", f"Link {index + 1} {reason}", _REISSUE, link=index + 1)
    grant.sound_under.add(keys)


def check_use(
    grant: Grant,
    needed: Sequence[str],
    *,
    caller: str,
    receiver: str,
    now: float,
    revoked: Container[tuple[bytes, str]],
) -> None:
    """Refuse unless every link allows this now. `revoked` holds pairs of link id and revoker."""
    check_holder(grant, caller)
    if number := revoked_link(grant, revoked):
        raise Refused("revoked", f"Link {number} was revoked", _REISSUE, link=number)
    for number, link in enumerate(grant.links, 1):
        if now >= link.expires:
            message = f"Link {number} expired at {timestamp(link.expires)}"
            raise Refused("expired", message, _REISSUE, link=number)
        if link.audience not in (None, receiver):
            message = f"Link {number} is good only at {link.audience}"
            raise Refused("wrong_audience", message, _REISSUE, link=number)
    for number, link in enumerate(grant.links, 1):
        check_scopes(link.scopes, needed, link=number)


def check_holder(grant: Grant, caller: str) -> None:
    if grant.holder != caller:
        message = f"The grant is held by {grant.holder}, not by the caller"
        fix = "Ask its holder to narrow it to you"
        raise Refused("not_holder", message, fix, link=len(grant.links))


def was_granted(grant: Grant, caller: str, signers: Signers = OWN_KEYS) -> bool:
    """Whether valid signatures lead from the root to the caller.

    To be named in a grant proves nothing, since anyone can copy one or add a link to it.
    """
    holders = [link.holder for link in grant.links]
    return caller in holders and holders.index(caller) < signed_links(grant, signers)


def signed_links(grant: Grant, signers: Signers) -> int:
    """How many links, from the root down, are signed by their issuers."""
    return _count_signed(grant, map(signers.get, grant.issuers, grant.issuers))


def revoked_link(grant: Grant, revoked: Container[tuple[bytes, str]]) -> int | None:
    """The number, from 1, of the first link that its issuer or an earlier one has revoked."""
    for number, id_ in enumerate(grant.ids, 1):
        for issuer in grant.issuers[:number]:
            if (id_, issuer) in revoked:
                return number
    return None


def check_scopes(held: Sequence[str], needed: Sequence[str], *, link: int | None = None) -> None:
    """Refuse unless `held` covers `needed`. With no `link`, `held` is the limit on a root."""
    if missing := uncovered(held, needed):
        who = f"link {link} holds" if link else "the root is trusted here for"
        raise Refused(
            "out_of_scope",
            f"This needs {', '.join(missing)}, and {who} only {', '.join(held)}",
            "Ask for a grant that covers it",
            link=link,
            needed=needed,
            held=held,
        )


def widening(above: Sequence[Link], child: Link) -> str | None:
    """How `child` claims more than the links above it have, if it does.

    A child that leaves out a limit does not widen it, since the limits above still apply.
    """
    parent = above[-1]
    if not parent.hops:
        return "follows a link that may not be passed on"
    if child.hops >= parent.hops:
        return f"allows {child.hops} more hops, where {parent.hops - 1} are left"
    if extra := uncovered(parent.scopes, child.scopes):
        return f"adds {', '.join(extra)} to its parent's {', '.join(parent.scopes)}"
    if child.expires > parent.expires:
        return f"outlives its parent, which expires at {timestamp(parent.expires)}"
    for link in above if child.audience else ():  # only then can it limit uses or amount
        if link.audience not in (None, child.audience):
            return "names another audience than a link above it"
        if link.uses and child.uses and child.uses > link.uses:
            return f"allows {child.uses} uses, where a link above it allows {link.uses}"
        if link.amount is not None and child.amount and child.amount > link.amount:
            limit = format_amount(link.amount)
            return f"allows {format_amount(child.amount)}, where a link above it allows {limit}"
    return None


def _count_signed(grant: Grant, keys: Iterable[str]) -> int:
    """How many links, from the root down, are signed by these keys."""
    last = len(grant.links) - 1  # only the links above it are shared with other grants
    for index, key in enumerate(keys):
        text = grant.texts[index]
        verify = _signed_once if index < last and len(text) <= _CACHED_GRANT_BYTES else is_signed
        if not verify(key, text, grant.links[index].signature):
            return index
    return last + 1


_decode_once = lru_cache(_CACHED_GRANTS)(Grant.decode)
_signed_once = lru_cache(4 * _CACHED_GRANTS)(is_signed)
