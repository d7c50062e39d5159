"""On whose account a caller is answered. An answer costs a fee, so a stranger gets none."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from algochat.agent.core.runtime import log
from algochat.agent.tasks.authority import Authority
from algochat.chain.fees import MIN_FEE
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, Refused, SendFailed
from algochat.wire.card import Offer

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

HOUR, DAY = 3600, 24 * 3600
MAX_REFUSALS = 100  # an hour
MAX_REFUSALS_UNPROVED = 20  # a day, for a holder whose grant has ended, or is broken
MAX_DELAYS_TOLD, MAX_DELAYS_TOLD_TO_ONE = 100, 3  # a day, of refunds that must wait
FREE_SHARES = 10  # one caller gets at most a tenth of a day's free requests


class Sponsor(NamedTuple):
    address: str  # the contact or root whose daily cap pays
    account: str  # whose ration of refusals is used
    proved: bool  # whether the caller has a right to be heard now


class Sponsors:
    def __init__(self, parts: "Parts", authority: Authority) -> None:
        self._db = parts.runtime.db
        self._runtime = parts.runtime
        self._outbox = parts.outbox
        self._contacts = parts.contacts
        self._authority = authority

    def knows(self, address: str) -> bool:
        return address in self._contacts or address in self._authority.roots()

    def find(self, caller: str, grant: Grant | None) -> Sponsor | None:
        """A grant's bytes are no secret, so they earn nothing for one who was never given it."""
        if self.knows(caller):
            return Sponsor(caller, caller, True)
        if grant is None or grant.root not in self._authority.roots():
            return None
        branch = grant.links[0].holder
        with suppress(Refused):
            self._authority.check_known(caller, grant, ())
            return Sponsor(grant.root, branch, True)
        is_recent = time.time() < grant.links[0].expires + DAY
        if is_recent and self._authority.was_granted(grant, caller):
            return Sponsor(grant.root, f"ended grants through {branch}", False)
        return None

    async def check_affordable(self, sponsor: Sponsor | None, running: Callable[[], int]) -> None:
        """Raises Refused unless its answer, and those of the `running` tasks, can be paid for."""
        try:
            await self._outbox.afford_answer(MIN_FEE, sponsor.address if sponsor else None)
            if others := running():
                await self._outbox.afford_answer(MIN_FEE * (others + 1), None)
        except SendFailed as error:
            trouble = f"A task was not started, since it could not be answered: {error.message}"
            self._runtime.report(self, AlgoChatError(error.code, trouble, error.fix))
            message = "The receiver has no funds or no budget left to answer with"
            raise Refused(error.code, message, "Tell its owner") from None
        self._runtime.report(self, None)

    def may_refuse(self, sponsor: Sponsor) -> bool:
        """Whether one more refusal or listing is answered."""
        if sponsor.proved:
            return self.take(sponsor.account, MAX_REFUSALS, HOUR)
        return self.take(sponsor.account, MAX_REFUSALS_UNPROVED, DAY)

    def may_tell_of_delay(self, payer: str) -> bool:
        """Whether one more payer is told that its refund must wait. The budget lends the fee."""
        has_share = self.take(f"delayed refunds to {payer}", MAX_DELAYS_TOLD_TO_ONE, DAY)
        return has_share and self.take("delayed refunds", MAX_DELAYS_TOLD, DAY)

    def take_free(self, offer: Offer, caller: str) -> bool:
        """Use one of the day's free requests, if one is left of the caller's share of them."""
        everyone, today = f"the public task {offer.name}", int(time.time() // DAY)
        query = "SELECT count FROM allowances WHERE account = ? AND period = ?"
        if not (used := self._db.value(query, everyone, today) or 0):
            self._db.run("DELETE FROM allowances WHERE period < ?", today)  # earlier days' callers
        share = -(-offer.free_per_day // FREE_SHARES)
        # Once all are used, a new caller leaves no row.
        if used < offer.free_per_day and not self.take(f"{caller} at {everyone}", share, DAY):
            return False
        return self.take(everyone, offer.free_per_day, DAY)

    def take(self, account: str, limit: int, seconds: int) -> bool:
        """Use one of the account's allowance for this period, if one is left."""
        count: int = self._db.value(
            "INSERT INTO allowances VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET"
            " period = excluded.period, count = iif(period = excluded.period, count, 0) + 1"
            " RETURNING count",
            *(account, int(time.time() // seconds)),
        )
        if count == limit + 1:
            log.warning("The allowance of %d for %s is used up for now", limit, account)
        return count <= limit
