"""Who pays for a job's answer, and how many answers cost their callers nothing.

Every answer costs the receiver a fee, a refusal too. So refusals and free requests are rationed.
"""

import time
from functools import partial

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.authority import Sponsor
from algochat.agent.outbox.budget import Budget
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
PRICE_SHARES = 10  # a paid job's progress costs at most a tenth of its price
ANSWER_RESERVE = 16 * MIN_FEE  # that statuses leave for the answer of each running task


class Billing:
    """Decides whether an answer can be paid for. `allowances` counts the free ones given."""

    def __init__(self, runtime: Runtime, budget: Budget, outbox: Outbox, jobs: JobTable) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._budget = budget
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

    async def pay_for_status(self, job: ServedJob, fees: int, *, is_needed: bool) -> bool:
        """Whether a status may be sent now, and if so count it. A question `is_needed`.

        Progress uses only the first part of whatever pays for the job, and leaves the rest.
        """
        offer, payer = job.task.offer if job.task else None, job.status_payer
        if job.terms and not job.action.control.has_started:
            return False  # it may yet be refunded in full
        try:
            for sponsor in {None, payer}:  # a cap pays only for the answers of its own jobs
                running = await self._runtime.read(partial(self._jobs.running, sponsor))
                await self._outbox.afford_answer(fees + ANSWER_RESERVE * max(running, 1), sponsor)
        except SendFailed:
            return False

        def take() -> bool:
            if payer:
                half = self._budget.limits.each_sponsor // 2
                return is_needed or self._budget.sponsored(payer) + fees <= half
            if offer and job.terms is Terms.PAID:
                price = job.paid - offer.reply_fee_microalgos
                limit = price if is_needed else price // PRICE_SHARES
                return self._jobs.spend_on_status(job.id, fees, limit)
            if not (offer and job.terms):
                return False
            return (is_needed or self._has_half_left(offer, job.caller)) and self._take_free(
                offer, job.caller
            )

        return await self._runtime.store(take)

    def answer_allowance(self, job: ServedJob) -> int:
        """The most that a paid job's answer may cost."""
        return job.paid - self._jobs.status_fees(job.id)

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
        (everyone, _), (own, share) = _free_accounts(offer, caller)
        if not (used := self._used_today(everyone)):  # then earlier days' callers can go
            self._db.run("DELETE FROM allowances WHERE period < ?", int(time.time() // DAY))
        # Once all are used, a new caller leaves no row.
        if used < offer.free_per_day and not self._take(own, share, DAY):
            return False
        return self._take(everyone, offer.free_per_day, DAY)

    def _has_half_left(self, offer: Offer, caller: str) -> bool:
        accounts = _free_accounts(offer, caller)
        return all(self._used_today(account) < limit // 2 for account, limit in accounts)

    def _used_today(self, account: str) -> int:
        query = "SELECT count FROM allowances WHERE account = ? AND period = ?"
        return self._db.value(query, account, int(time.time() // DAY)) or 0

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


def _free_accounts(offer: Offer, caller: str) -> tuple[tuple[str, int], tuple[str, int]]:
    """The accounts of free requests, each with its daily limit: everyone's, and this caller's."""
    everyone, share = f"the public task {offer.name}", -(-offer.free_per_day // FREE_SHARES)
    return (everyone, offer.free_per_day), (f"{caller} at {everyone}", share)
