"""Sends a job's notices and its answer, with a refund if it was paid for and never started."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.audit import AuditLog
from algochat.agent.messages.table import MessageTable
from algochat.agent.outbox.budget import Budget, Refund
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.sending.sender import Options, Sender
from algochat.agent.tasks import answers
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.job import ServedJob, Terms
from algochat.agent.tasks.worker import Worker
from algochat.chain.fees import MIN_FEE
from algochat.errors import AlgoChatError, SendFailed
from algochat.units import format_amount
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import JOBS_VERSION, Answer, Failure, Notice, Status

ANSWER_SECONDS = 3600  # how long an answer waits for a node that is down
NOT_REFUNDED = "not_refunded"  # the code of the receipt for a refund that was given up
_REFUNDED = ". The payment comes back with this, less the fee"
_REFUNDED_LATER = ". The payment comes back later, when the daily limit on refunds allows"
_NOT_REFUNDED = ". The payment is over the daily limit on refunds, so ask the owner to send it back"
_UNAFFORDABLE = ("sponsor_limit", "over_budget", "fee_too_high", "insufficient_funds")


class Responder:
    """Makes sure that a caller gets one answer and at most one refund, whoever has died before."""

    def __init__(
        self,
        runtime: Runtime,
        messages: MessageTable,
        budget: Budget,
        outbox_table: OutboxTable,
        sender: Sender,
        audit: AuditLog,
        catalog: Catalog,
        billing: Billing,
        worker: Worker,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._budget = budget
        self._outbox_table = outbox_table
        self._sender = sender
        self._audit = audit
        self._catalog = catalog
        self._billing = billing
        self._worker = worker

    async def answer(self, job: ServedJob, answer: Answer) -> None:
        """Send a job's answer. A failure before the task started comes with a refund."""
        is_refundable = await self._runtime.read(lambda: job.is_refundable)
        if answer.failure and is_refundable:
            await self._runtime.retry(partial(self._refund, job, answer.failure), ANSWER_SECONDS)
            return
        try:
            await self._send(job, answer)
        except SendFailed as error:
            if answer.failure or error.code not in _UNAFFORDABLE:
                raise
            await self._send(job, answers.failed(answers.UNDELIVERED))

    async def notify(self, job: ServedJob, notice: Notice) -> None:
        with suppress(AlgoChatError):  # the answer may still get through
            await self._send(job, notice)

    async def report(self, job: ServedJob, status: Status, *, is_needed: bool = False) -> bool:
        """Send a status, if the caller reads them and one can be paid for. Says whether it was."""
        payload = Payload(Kind.NOTICE, Notice(status=status).encode(), job.id)

        async def send() -> bool:
            options = Options(sponsor=job.status_payer)
            fees = await self._sender.price(job.caller, payload, options)
            if is_paid := await self._billing.pay_for_status(job, fees, is_needed=is_needed):
                await self._sender.send(job.caller, payload, options)
            return is_paid

        if job.ask.version < JOBS_VERSION or not (job.terms or job.sponsor):
            return False
        try:
            return await self._runtime.retry(send, ANSWER_SECONDS if is_needed else 0)
        except AlgoChatError as error:
            return is_needed and error.code == "outcome_unknown"  # it is stored, and may yet land

    def was_answered(self, job: ServedJob) -> bool:
        """Whether the chain has this key's answer: from before a crash, or from another home."""
        return self._messages.answer_to(job.id, self._runtime.address) is not None

    def give_up(self, job: ServedJob) -> None:
        """Tell the owner if a refund was owed, and will not be made. Call this in a transaction."""
        if job.paid > MIN_FEE and not job.has_started:
            self._audit.record(job.action, "refused", code=NOT_REFUNDED, amount_microalgos=job.paid)
            line = "The %s that %s paid with %s could not be refunded. Send it back yourself."
            log.error(line, format_amount(job.paid), job.caller, job.id)

    async def _refund(self, job: ServedJob, failure: Failure) -> None:
        """Send the answer with what was paid for a task that did not start, less the fees."""
        notices = self._messages.count_replies(job.id, self._runtime.address, Kind.NOTICE)
        paid = job.paid - notices * MIN_FEE
        refund = Refund(job.id, paid, self._catalog.highest_price())
        if self._budget.paid_with(refund.lease) or self._is_sent(job):
            return
        answer = Answer(failure=_with_words(failure, _REFUNDED))
        payload = Payload(Kind.ANSWER, answer.encode(), job.id)
        # It holds nothing of the task's, so it may go where a pre-shared key is the rule.
        options = Options(refund=refund, psk_exempt=True)
        amount = paid - await self._sender.price(job.caller, payload, options)
        if amount >= 0:
            try:
                await self._sender.send(job.caller, payload, replace(options, amount=amount))
            except SendFailed as error:
                if error.code == "refund_too_large":
                    await self._leave_to_owner(job, failure, error)
                    return
                if error.code == "refund_limit" and amount >= MIN_FEE and not job.earlier_answer:
                    # A notice, since any home would take an answer to mean that nothing is owed.
                    notice = Notice(failure=_with_words(failure, _REFUNDED_LATER))
                    await self._tell_payer(job, Kind.NOTICE, notice)
                raise
        elif paid > MIN_FEE:
            message = f"The fee is more than the {format_amount(paid)} that is to be refunded"
            raise SendFailed("fee_too_high", message, "Wait for the fees to fall")

    async def _leave_to_owner(self, job: ServedJob, failure: Failure, why: SendFailed) -> None:
        """Give up a refund that can never fit.

        The job ends before the payer is answered, so that a crash cannot leave the owner untold.
        The answer keeps a later home from refunding what the owner has sent back by hand.
        """

        def end() -> None:
            self.give_up(job)
            self._worker.release(job)

        log.warning("Request %s cannot be refunded: %s", job.id, why.message)
        await self._runtime.store(end)
        await self._tell_payer(
            job, Kind.ANSWER, Answer(failure=_with_words(failure, _NOT_REFUNDED))
        )

    async def _tell_payer(self, job: ServedJob, kind: Kind, reply: Answer | Notice) -> None:
        """Say why no refund comes now. The budget pays the fee, so this is rationed."""
        payload = Payload(kind, reply.encode(), job.id)
        if await self._runtime.store(partial(self._billing.may_tell_of_delay, job.caller)):
            with suppress(AlgoChatError):  # the refund is owed all the same
                await self._sender.send(job.caller, payload, Options(psk_exempt=True))

    def _is_sent(self, job: ServedJob) -> bool:
        """Whether an earlier worker's answer has landed. Raises SendFailed while it still may."""
        for payload, is_sent in (
            self._outbox_table.on_the_way_to(job.caller) if job.earlier_answer else ()
        ):
            if (payload.kind, payload.reply_to) == (Kind.ANSWER, job.id):
                if not is_sent:
                    raise SendFailed("outcome_unknown", "Its answer is not confirmed yet", "Wait")
                return True
        return self.was_answered(job)

    async def _send(self, job: ServedJob, reply: Answer | Notice) -> None:
        caller = job.caller
        if isinstance(reply, Answer):
            kind, terms, failure = Kind.ANSWER, job.terms, reply.failure
        else:
            kind, terms, failure = Kind.NOTICE, None, None
        payload = Payload(kind, reply.encode(), job.id)
        payer = job.sponsor.address if job.sponsor else caller
        lacks_key = bool(failure and failure.refused and failure.code == "psk_only")
        options = Options(sponsor=None if terms else payer, psk_exempt=lacks_key)

        async def send() -> None:
            if kind is Kind.ANSWER and self._is_sent(job):
                return
            left = self._billing.answer_allowance(job) if terms is Terms.PAID else None
            if left is not None and await self._sender.price(caller, payload, options) > left:
                message = "The answer's fees are more than was paid"
                raise SendFailed("fee_too_high", message, "Raise the task's price")
            await self._sender.send(caller, payload, options)

        await self._runtime.retry(send, ANSWER_SECONDS)


def _with_words(failure: Failure, more: str) -> Failure:
    return failure.model_copy(update={"message": failure.message + more})
