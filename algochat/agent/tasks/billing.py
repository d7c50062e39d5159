"""Who pays for a job's answer, and how many answers cost their callers nothing.

Every answer costs the receiver a fee, a refusal too. So refusals and free requests are rationed.
"""

import time
from functools import partial

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.authority import Sponsor
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.tasks.declaration import cost
from algochat.agent.tasks.job import ServedJob, Terms
from algochat.agent.tasks.table import JobTable
from algochat.chain.fees import MIN_FEE
from algochat.errors import AlgoChatError, Refused, SendFailed
from algochat.units import format_amount
from algochat.wire.card import Offer

HOUR, DAY = 3600, 24 * 3600
MAX_REFUSALS = 100  # in an hour, for each sponsor
MAX_REFUSALS_UNPROVED = 20  # in a day, for a holder whose grant has ended, or is broken
MAX_DELAYS_TOLD, MAX_DELAYS_TOLD_TO_ONE = 100, 3  # notices a day that a refund must wait
FREE_SHARES = 10  # one caller gets at most a tenth of a day's free requests


class Billing:
    """Decides whether an answer can be paid for. `allowances` counts the free ones given."""

    def __init__(self, runtime: Runtime, outbox: Outbox, jobs: JobTable) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._outbox = outbox
        self._jobs = jobs

    async def take_terms(self, job: ServedJob, offer: Offer) -> Terms:
        """Find how a public task is paid for. Raises Refused if it is neither paid nor free."""
        paid, price = job.paid, format_amount(cost(offer))
        if 0 < cost(offer) <= paid:
            return Terms.PAID
        take_free = partial(self._take_free, offer, job.caller)
        if offer.free_per_day and await self._runtime.store(take_free):
            return Terms.FREE
        if cost(offer):
            message = f"This costs {price}, and {format_amount(paid)} was paid"
            raise Refused("underpaid", message, f"Ask with a maximum price of {price}")
        message = f"Today's {offer.free_per_day} free requests, or this caller's share, are used up"
        raise Refused("allowance_used", message, "Ask again after midnight UTC")

    async def check_affordable(self, job: ServedJob) -> None:
        """Raises Refused unless its answer, and those of the running tasks, can be paid for."""
        sponsor = None if job.terms else job.sponsor
        try:
            await self._outbox.afford_answer(MIN_FEE, sponsor.address if sponsor else None)
            if others := self._jobs.running():
                await self._outbox.afford_answer(MIN_FEE * (others + 1), None)
        except SendFailed as error:
            trouble = f"A task was not started, since it could not be answered: {error.message}"
            self._runtime.report(self, AlgoChatError(error.code, trouble, error.fix))
            message = "The receiver has no funds or no budget left to answer with"
            raise Refused(error.code, message, "Tell its owner") from None
        self._runtime.report(self, None)

    def may_refuse(self, sponsor: Sponsor) -> bool:
        """Use up one of the sponsor's refusals or task lists. False if none was left."""
        if sponsor.proved:
            return self._take(sponsor.account, MAX_REFUSALS, HOUR)
        return self._take(sponsor.account, MAX_REFUSALS_UNPROVED, DAY)

    def may_tell_of_delay(self, payer: str) -> bool:
        """Whether one more payer is told that its refund must wait. The budget lends the fee."""
        has_share = self._take(f"delayed refunds to {payer}", MAX_DELAYS_TOLD_TO_ONE, DAY)
        return has_share and self._take("delayed refunds", MAX_DELAYS_TOLD, DAY)

    def _take_free(self, offer: Offer, caller: str) -> bool:
        """Use one of the day's free requests, if one is left of the caller's share of them."""
        everyone, today = f"the public task {offer.name}", int(time.time() // DAY)
        query = "SELECT count FROM allowances WHERE account = ? AND period = ?"
        if not (used := self._db.value(query, everyone, today) or 0):
            self._db.run("DELETE FROM allowances WHERE period < ?", today)  # earlier days' callers
        share = -(-offer.free_per_day // FREE_SHARES)
        # Once all are used, a new caller leaves no row.
        if used < offer.free_per_day and not self._take(f"{caller} at {everyone}", share, DAY):
            return False
        return self._take(everyone, offer.free_per_day, DAY)

    def _take(self, account: str, limit: int, seconds: int) -> bool:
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
