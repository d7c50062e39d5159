"""Checks a caller's grant against this agent's roots, its counts and the chain as it is now."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.grants.action import Action
from algochat.agent.grants.control import REVOKED, Halted
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.delegation.check import Roots, check, check_scopes, decode, was_granted
from algochat.delegation.grant import Grant, Link
from algochat.delegation.hidden import reveal
from algochat.delegation.signed import is_signed
from algochat.errors import BadData, NodeUnavailable, Refused
from algochat.units import format_amount
from algochat.wire.request import Ask

_RECENT_SECONDS = 24 * 3600  # after a grant has expired, in which its holder is still told why
_ANOTHER = "Ask for a new grant"
# What a caller is told of a node's fault. The error's own words may name a private address.
_STALE_CAUSES = {
    "node_behind": "The receiver's node is behind the chain",
    "history_gap": "The receiver's indexer lacks part of the chain's history",
}


class Sponsor(NamedTuple):
    """Who is charged for the fee of answering a caller. A stranger has no sponsor."""

    address: str  # the contact or root whose daily cap pays
    account: str  # whose ration of refusals is used
    proved: bool  # whether the caller has a right to be heard now


class Authority:
    """Says what rights a caller has. It owns `uses`, which counts the use of each link."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        bulletins: Bulletins,
        clock: Clock,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._contacts = contacts
        self._signers = signers
        self._bulletins = bulletins
        self._clock = clock

    async def check(
        self,
        caller: str,
        grant: Grant | None,
        needed: Sequence[str],
        roots: Roots | None = None,
        *,
        at_least: int = 0,
    ) -> None:
        """Raises Refused unless the caller may do this, as of round `at_least` or later."""
        accounts = [*grant.issuers, caller] if grant else [caller]
        try:
            await self._check_early(caller, grant, needed, roots, at_least)
            through = await self._runtime.chain.now(at_least)
            keys, *_ = await asyncio.gather(
                self.keys(accounts, through),
                self.read_revocations(grant, through),
                self._clock.read(through),
            )
        except NodeUnavailable as error:
            raise _cannot_check(error) from None
        root = accounts[0] if grant or roots is None else None
        for number, account in enumerate(accounts, 1):
            # A root may have no card, and then its thief can post the first, with a recovery key.
            if account not in keys or (account == root and not self._signers.is_by_user(root)):
                raise Refused(
                    "rekeyed",
                    f"{account} has been rekeyed, so its own key no longer speaks for it",
                    "Have the receiver's owner confirm its signer with `algochat trust signer`",
                    link=min(number, len(grant.links)) if grant else None,
                )
        self._refuse_if_doubted(caller, at_least)
        self.check_known(caller, grant, needed, roots)

    async def _check_early(
        self, caller: str, grant: Grant | None, needed: Sequence[str], roots: Roots | None, at: int
    ) -> None:
        """A plain refusal needs no call to the node. Only an unknown signature may be news."""
        try:
            self.check_known(caller, grant, needed, roots)
        except Refused as refusal:
            if not (grant and refusal.code == "bad_signature" and refusal.link):
                raise
            through = await self._runtime.chain.follower.recent_round()
            await self._signers.look(grant.issuers[refusal.link - 1], max(through, at))
            self.check_known(caller, grant, needed, roots)

    def _refuse_if_doubted(self, caller: str, round_: int) -> None:
        if self._signers.is_doubted(caller, round_):
            message = f"The key of {caller} may have been in a thief's hands when it asked"
            raise Refused("rekeyed", message, "Ask again")

    def check_known(
        self, caller: str, grant: Grant | None, needed: Sequence[str], roots: Roots | None = None
    ) -> None:
        """`check`, with the chain as it was last read."""
        roots = self._contacts.roots() if roots is None else roots
        if grant:
            check(
                grant,
                needed,
                roots=roots,
                signers=self._signers.confirmed(),
                caller=caller,
                receiver=self._runtime.address,
                now=self._clock.now(),
                revoked=self.revocations(grant),
            )
        elif caller not in roots:
            message = "The caller has no grant, and is not a trusted root here"
            raise Refused("no_grant", message, "Get a grant from a root that the receiver trusts")
        elif (limit := roots[caller]) is not None:
            check_scopes(limit, needed)

    async def check_contact(self, caller: str, round_: int) -> None:
        """Raises Refused unless it is a contact or a root, and has not been rekeyed."""
        if not self._contacts.is_contact_or_root(caller):
            message = "This task is only for the receiver's contacts"
            raise Refused("not_contact", message, "Ask its owner to add you")
        try:
            if await self._signers.prepare([caller], await self._runtime.chain.now(round_)):
                raise NodeUnavailable("unchecked", f"The history of {caller} is not read", "Wait")
        except NodeUnavailable as error:
            raise _cannot_check(error) from None
        if self._signers.was_rekeyed(caller):
            raise Refused("rekeyed", f"{caller} has been rekeyed", "Ask from another account")
        self._refuse_if_doubted(caller, round_)

    def disowned(self, action: Action) -> Halted | None:
        """Why an action must stop, if its caller is blocked or the root it went by is removed."""
        root = action.grant.root if action.grant else action.caller
        if self._contacts.is_blocked(action.caller):
            return Halted(REVOKED, "The receiver has blocked the caller", "Talk to its owner")
        if action.verified and not self._contacts.is_root(root):
            return Halted(REVOKED, f"The receiver no longer trusts {root}", "Talk to its owner")
        return None

    def sponsor(self, caller: str, grant: Grant | None) -> Sponsor | None:
        """Who is charged for answering this caller. A copy of another's grant earns nothing."""
        if self._contacts.is_contact_or_root(caller):
            return Sponsor(caller, caller, True)
        if grant is None or not self._contacts.is_root(grant.root):
            return None
        branch = grant.links[0].holder
        with suppress(Refused):
            self.check_known(caller, grant, ())
            return Sponsor(grant.root, branch, True)
        is_recent = self._clock.now() < grant.links[0].expires + _RECENT_SECONDS
        if is_recent and self.was_granted(grant, caller):
            return Sponsor(grant.root, f"ended grants through {branch}", False)
        return None

    def grants_in(self, ask: Ask, caller: str) -> list[Grant]:
        """The well-formed grants in a request, with those hidden under a root that is trusted."""
        runtime, grants = self._runtime, []
        revealed = reveal(ask.hidden, self._contacts.roots(), caller, runtime.address)
        for data in filter(None, (ask.grant, *ask.others, *revealed)):
            with suppress(BadData):
                grants.append(decode(data, runtime.genesis_hash))
        return grants

    def was_granted(self, grant: Grant, caller: str) -> bool:
        return was_granted(grant, caller, self._signers.confirmed())

    async def keys(self, accounts: Iterable[str], through: int) -> dict[str, str]:
        """The key that speaks for each account that is not suspended."""
        distinct = set(accounts)
        keys = await asyncio.gather(*(self._signers.key(who, through) for who in distinct))
        return {who: key for who, key in zip(distinct, keys, strict=True) if key}

    async def read_revocations(self, grant: Grant | None, through: int | None = None) -> None:
        if through is None:
            through = await self._runtime.chain.now()
        await asyncio.gather(*(self._bulletins.read(key, through) for key in self.revokers(grant)))

    def revokers(self, grant: Grant | None) -> set[str]:
        """The accounts at whose bulletins a revocation of this grant may stand."""
        issuers = set(grant.issuers if grant else ())
        return issuers | {key for key, who in self._signers.past_and_present() if who in issuers}

    def revocations(self, grant: Grant) -> set[tuple[bytes, str]]:
        """Pairs of link id and revoker. A signer, present or past, revokes for its account."""
        if pairs := self._bulletins.revocations(grant.ids):
            revokers = self._signers.past_and_present()
            pairs |= {(id_, who) for id_, by in pairs for key, who in revokers if key == by}
        return pairs | self._signed_by_ended_keys(grant)

    def _signed_by_ended_keys(self, grant: Grant) -> set[tuple[bytes, str]]:
        """A key's links end with it, as if revoked. A suspension alone may yet be lifted."""
        keys, signers = self._runtime.signing_keys, self._signers
        return {
            (grant.ids[index], issuer)
            for index, issuer in enumerate(grant.issuers)
            for key in keys.ended(issuer)
            if signers.departure(issuer) or not signers.was_rekeyed(issuer)
            if is_signed(key, grant.texts[index], grant.links[index].signature)
        }

    def check_counts(self, grant: Grant | None, uses: int, microalgos: int) -> None:
        """Refuse unless every counted link has this much left."""
        for number, id_, link in _counted(grant):
            if (link.issued_ms or 0) < self._db.birth_ms:
                message = f"Link {number} has a count, and is older than the receiver's records"
                raise Refused("uncountable", message, _ANOTHER, link=number)
            rows = self._db.rows("SELECT count, microalgos FROM uses WHERE link = ?", id_)
            used, spent = rows[0] if rows else (0, 0)
            if link.uses is not None and used + uses > link.uses:
                message = f"Link {number} has had all of its {link.uses} uses"
                raise Refused("used_up", message, _ANOTHER, link=number)
            if link.amount is not None and spent + microalgos > link.amount:
                message = (
                    f"This needs {format_amount(microalgos)}, and link {number} has "
                    f"{format_amount(link.amount - spent)} left of {format_amount(link.amount)}"
                )
                raise Refused("over_amount", message, f"{_ANOTHER}, or for less", link=number)

    def charge(self, grant: Grant | None, uses: int, microalgos: int) -> None:
        """Count against every counted link. Call this in a transaction. Raises Refused."""
        self.check_counts(grant, uses, microalgos)
        for _, id_, link in _counted(grant):
            self._db.run(
                "INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET"
                " count = count + excluded.count, microalgos = microalgos + excluded.microalgos",
                *(id_, uses, 0 if link.amount is None else microalgos),
            )


def _cannot_check(error: NodeUnavailable) -> Refused:
    log.warning("A caller's rights could not be checked: %s", error)
    cause = _STALE_CAUSES.get(error.code, "The receiver cannot read the chain")
    message = f"{cause}, so it cannot rule out a revocation or a rekeying"
    return Refused("stale", message, "Try again")


def _counted(grant: Grant | None) -> list[tuple[int, bytes, Link]]:
    links = enumerate(zip(grant.ids, grant.links, strict=True), 1) if grant else ()
    return [(number, id_, link) for number, (id_, link) in links if link.issued_ms]
