"""One request from the chain, from its arrival or its worker's death to its answer."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.core.runtime import log
from algochat.agent.outbox.budget import Refund
from algochat.agent.sending.sender import Options
from algochat.agent.tasks import answers
from algochat.agent.tasks.declaration import Task, cost
from algochat.agent.tasks.request import Request
from algochat.agent.tasks.sorting import read_ask
from algochat.agent.tasks.sponsors import Sponsor
from algochat.chain.fees import MIN_FEE
from algochat.delegation.check import decode
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, BadData, Refused, SendFailed, TaskFailed
from algochat.units import format_amount
from algochat.wire.card import Offer
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import MENU, Answer, Failure, Menu, Notice, Waiting

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

ANSWER_SECONDS = 3600  # how long an answer waits for a node that is down
PATIENCE_SECONDS = 3600  # after its deadline, in which a caller may still wait for an answer
MAX_STARTS = 3  # of a task that is safe to repeat, in case it is what kills its worker
SLOW_SECONDS = 1  # after an approval. A quicker answer saves the fee of saying that it came.
NOT_REFUNDED = "not_refunded"  # the code of the receipt for a refund that was given up
_RECORDED_GRANT_BYTES = 2048  # of a caller who has proved nothing
_REFUNDED = ". The payment comes back with this, less the fee"
_REFUNDED_LATER = ". The payment comes back later, when the daily limit on refunds allows"
_NOT_REFUNDED = ". The payment is over the daily limit on refunds, so ask the owner to send it back"
_TOO_DEAR = ("sponsor_limit", "over_budget", "fee_too_high", "insufficient_funds")
_SENT = "SELECT 1 FROM messages WHERE kind = 'answer' AND reply_to = ? AND sender = ?"
_NOTICES = "SELECT count(*) FROM messages WHERE kind = 'notice' AND reply_to = ? AND sender = ?"
_IN_OUTBOX = (
    "SELECT state, payload FROM outbox"
    " WHERE receiver = ? AND state IN ('sending', 'sent') AND payload IS NOT NULL"
)

Work = Callable[[], Awaitable[Answer]]


class Terms(Enum):
    PAID = auto()
    FREE = auto()


class Job:
    def __init__(self, desk: "Desk", row: sqlite3.Row) -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db
        self._row = row
        self._ask = ask = read_ask(self._db, row)
        self._request = Request(
            *(row["txid"], row["sender"], ask.task, ask.arguments),
            deputy=ask.deputy,
            round=row["round"],
            tell=self._tell,
            on_approval=self._on_approval,
        )
        self._update: asyncio.Task[None] | None = None
        self._task = desk.declared.tasks.get(ask.task)
        self._sponsor: Sponsor | None = None
        self._terms: Terms | None = None  # of a public task, if they pay for the answer

    @property
    def is_stray(self) -> bool:
        """Whether it came from someone with no right here, and so need not be kept."""
        proved = self._sponsor and self._sponsor.proved
        return not (proved or self._has_started or self._desk.reviews.was_opened(self._request.id))

    @property
    def is_owed(self) -> bool:
        """Whether its answer is worth trying again."""
        return self._row["amount"] > MIN_FEE or self._has_started

    @property
    def _has_started(self) -> bool:
        return self._desk.jobs.has_started(self._request.id)

    @property
    def _is_refundable(self) -> bool:
        return self._row["amount"] >= MIN_FEE and not self._has_started

    @property
    def _is_in_doubt(self) -> bool:
        """Whether another home may have started it."""
        return self._desk.homes.in_doubt(self._row["round"])

    @property
    def _deadline(self) -> float:
        """By this machine's clock."""
        return self._ask.deadline_ms / 1000 - self._desk.clock.lag

    async def run(self) -> None:
        answer = await self._answer()
        self._drop_update()
        if answer is None:
            return
        is_refundable: bool = await self._runtime.until(lambda: self._is_refundable)
        if answer.failure and is_refundable:
            await self._runtime.retry(partial(self._refund, answer.failure), ANSWER_SECONDS)
            return
        try:
            await self._send(answer)
        except SendFailed as error:
            if answer.failure or error.code not in _TOO_DEAR:
                raise
            await self._send(answers.failed(answers.UNDELIVERED))

    async def _answer(self) -> Answer | None:
        """The checks are made afresh after a fault of the store. The work is never repeated."""
        try:
            decided = await self._runtime.retry(self._decide)
            if not callable(decided):
                return decided
            answer = await decided()
        except (Refused, BadData) as refusal:
            error: AlgoChatError = refusal
        except Exception:
            log.exception("The request for %r could not be dealt with", self._request.task)
            error = answers.crash(self._request.task)
        else:
            return await self._runtime.store(partial(self._conclude, answer))
        return await self._runtime.store(partial(self._end_with, error))

    async def _decide(self) -> Answer | Work | None:
        """An answer that needs no work, or the work of a task that has passed. Raises Refused."""
        desk, request, task, row = self._desk, self._request, self._task, self._row
        if row["answer"]:
            await desk.catch_up()
        if self._was_answered():  # before a crash, or by the home that this one is a copy of
            return None
        self._read_grant()
        self._sponsor = desk.sponsors.find(request.caller, request.grant)
        if (row["starts"] or row["answer"]) and (offer := desk.catalog.offer(request.task)):
            self._terms = Terms.PAID if 0 < cost(offer) <= row["amount"] else Terms.FREE
        if row["answer"]:  # what was decided before a worker died stays decided
            return Answer.decode(self._db.unseal(row["answer"]))
        if row["starts"]:
            request.verified = bool(task and task.scopes)
            if not (task and task.repeatable and row["starts"] < MAX_STARTS):
                raise Refused(*_words(answers.INTERRUPTED))
        if request.task == MENU:
            is_old = self._is_in_doubt and time.time() >= self._deadline
            return None if is_old else await self._runtime.store(self._menu)
        self._refuse_if_in_doubt()
        return await self._admit(desk.gate.find(request))

    def _refuse_if_in_doubt(self) -> None:
        if self._is_in_doubt and not (self._task and self._task.repeatable):
            raise Refused(*_words(answers.IN_DOUBT))

    def _was_answered(self) -> bool:
        return bool(self._db.value(_SENT, self._request.id, self._runtime.address))

    def _state_in_outbox(self) -> str | None:
        """Of an answer that an earlier worker stored, and that has not been read back yet."""
        for state, sealed in self._db.rows(_IN_OUTBOX, self._request.caller):
            payload = Payload.decode(self._db.unseal(sealed))
            if (payload.kind, payload.reply_to) == (Kind.ANSWER, self._request.id):
                return str(state)
        return None

    def _read_grant(self) -> None:
        request, me = self._request, self._runtime.address
        if self._ask.grant:
            request.grant = grant = decode(self._ask.grant, self._runtime.genesis_hash)
            if self._ask.onward:
                if (grant.issuers[-1], grant.holder) != (request.caller, me):
                    raise BadData("The grant is not passed on to the receiver", code="bad_grant")
                request.grant, request.passed = grant.parent, grant

    async def _admit(self, task: Task) -> Work:
        desk, request, again = self._desk, self._request, bool(self._row["starts"])
        if task.offer and not self._terms:
            self._terms = await self._take_terms(task.offer)
        if desk.classic.insists(request.caller):  # so no result could be sent
            message = "Mail with this caller goes under a pre-shared key, which carries no tasks"
            raise Refused("psk_only", message, "Have both sides remove the key")
        arguments = await desk.gate.examine(request, task)
        if not task.scopes:
            await desk.clock.try_to_read()
        # What was in time once stays so: from then on a review has its own deadline.
        deadline = math.inf if again else self._deadline
        if not desk.reviews.was_opened(request.id):
            check_deadline(deadline)
        await self._check_affordable()
        verdict = await desk.gate.review(request, request.scopes, starting=True, again=again)
        if not verdict:
            check_deadline(deadline)

        async def recheck() -> None:
            await desk.gate.recheck(request, task)
            await self._check_affordable()

        def note_start() -> None:
            self._refuse_if_in_doubt()  # another home may have shown itself while this waited
            desk.jobs.started(request.id)

        start = partial(desk.gate.start, request, verdict, again=again, also=note_start)
        if task.function is None:
            until = verdict.review.deadline if verdict else deadline
            return partial(desk.pulls.offer, task, request, arguments, recheck, start, until)
        if verdict:
            await recheck()
        start()
        return partial(desk.runner.run, task, request, arguments)

    async def _check_affordable(self) -> None:
        sponsor = None if self._terms else self._sponsor
        await self._desk.sponsors.check_affordable(sponsor, self._desk.jobs.running)

    async def _take_terms(self, offer: Offer) -> Terms:
        paid, price = self._row["amount"], format_amount(cost(offer))
        if 0 < cost(offer) <= paid:
            return Terms.PAID
        take_free = partial(self._desk.sponsors.take_free, offer, self._request.caller)
        if offer.free_per_day and await self._runtime.store(take_free):
            return Terms.FREE
        if cost(offer):
            message = f"This costs {price}, and {format_amount(paid)} was paid"
            raise Refused("underpaid", message, f"Ask with a maximum price of {price}")
        message = f"Today's {offer.free_per_day} free requests, or this caller's share, are used up"
        raise Refused("allowance_used", message, "Ask again after midnight UTC")

    def _menu(self) -> Answer | None:
        desk, caller = self._desk, self._request.caller
        grants: list[Grant | None] = [None, *desk.sorter.shown(self._ask, caller)]
        found = [(s, grant) for grant in grants if (s := desk.sponsors.find(caller, grant))]
        self._sponsor, grant = max(found, key=lambda pair: pair[0].proved, default=(None, None))
        if self._sponsor is None or not self._sponsor.proved:
            self._request.grant = grant
            desk.authority.check_known(caller, grant, ())  # which says why not
        if self._sponsor is None or not desk.sponsors.may_refuse(self._sponsor):
            return None
        asked = {caller, *(grant.root for grant in grants if grant)}
        menu = Menu(
            tasks=tuple(desk.catalog.tasks().values()),
            roots={root: limit for root, limit in desk.authority.roots().items() if root in asked},
        )
        return Answer(result=menu.model_dump_json(exclude_defaults=True).encode())

    def _conclude(self, answer: Answer) -> Answer:
        """Call this in a transaction."""
        self._desk.runner.conclude(self._request, answer)
        self._desk.jobs.answered(self._request.id, answer)
        return answer

    def _end_with(self, error: AlgoChatError) -> Answer | None:
        """Call this in a transaction.

        A refusal says that nothing was done, so none is sent for what may have started.
        """
        desk, request = self._desk, self._request
        if self._has_started:
            ending = answers.INTERRUPTED if self._row["starts"] else answers.crash(request.task)
            return self._conclude(answers.failed(ending))
        # Afresh, because the check may have found that the grant was revoked.
        self._sponsor = desk.sponsors.find(request.caller, request.grant)
        is_owed = self._is_refundable or desk.reviews.was_opened(request.id)
        if not self._is_in_doubt or request.task == MENU:
            return self._refuse(error, is_owed=is_owed or bool(self._terms))
        may_wait = time.time() < self._deadline + PATIENCE_SECONDS
        if is_owed or (may_wait and self._sponsor and desk.sponsors.may_refuse(self._sponsor)):
            return self._conclude(answers.failed(answers.IN_DOUBT))
        return None

    def _refuse(self, error: AlgoChatError, *, is_owed: bool) -> Answer | None:
        desk, request, sponsor = self._desk, self._request, self._sponsor
        if self._is_refundable and not (sponsor or desk.catalog.offer(request.task)):
            error = answers.NOT_ON_OFFER  # a payment buys no word of other tasks, or of roots
        refusal = error if isinstance(error, Refused) else Refused(*_words(error))
        answer = answers.failed(error if isinstance(error, TaskFailed) else refusal, early=True)
        rationed = not is_owed and sponsor and desk.sponsors.may_refuse(sponsor)
        if is_owed or rationed:  # or after a crash it might run, though its caller was told not
            desk.jobs.answered(request.id, answer)
        if rationed or self._terms or not self.is_stray:
            large = self.is_stray and len(self._ask.grant) > _RECORDED_GRANT_BYTES
            desk.gate.refuse(request, refusal, **({"grant": None} if large else {}))
        else:
            log.info("Task %a for the stranger %s: %s", request.task, request.caller, error.code)
        return answer if is_owed or rationed else None

    async def _refund(self, failure: Failure) -> None:
        """Send the answer with what was paid for a task that did not start, less the fees."""
        desk, request = self._desk, self._request
        notices = self._db.value(_NOTICES, request.id, self._runtime.address)
        paid = self._row["amount"] - notices * MIN_FEE
        refund = Refund(request.id, paid, desk.catalog.highest_price())
        if desk.budget.paid_with(refund.lease) or self._is_sent():
            return
        answer = Answer(failure=_with_words(failure, _REFUNDED))
        payload = Payload(Kind.ANSWER, answer.encode(), request.id)
        # It holds nothing of the task's, so it may go where a pre-shared key is the rule.
        options = Options(refund=refund, psk_exempt=True)
        amount = paid - await desk.sender.price(request.caller, payload, options)
        if amount >= 0:
            try:
                await desk.sender.send(request.caller, payload, replace(options, amount=amount))
            except SendFailed as error:
                if error.code == "refund_too_large":
                    await self._leave_to_owner(failure, error)
                    return
                if error.code == "refund_limit" and amount >= MIN_FEE and not self._row["answer"]:
                    # A notice, since any home would take an answer to mean that nothing is owed.
                    notice = Notice(failure=_with_words(failure, _REFUNDED_LATER))
                    await self._tell_payer(Kind.NOTICE, notice)
                raise
        elif paid > MIN_FEE:
            message = f"The fee is more than the {format_amount(paid)} that is to be refunded"
            raise SendFailed("fee_too_high", message, "Wait for the fees to fall")

    async def _leave_to_owner(self, failure: Failure, why: SendFailed) -> None:
        """Give up a refund that can never fit.

        The job ends before the payer is answered, so that a crash cannot leave the owner untold.
        The answer keeps a later home from refunding what the owner has sent back by hand.
        """

        def end() -> None:
            self.give_up()
            self._desk.jobs.end(self._request.id)

        log.warning("Request %s cannot be refunded: %s", self._request.id, why.message)
        await self._runtime.store(end)
        await self._tell_payer(Kind.ANSWER, Answer(failure=_with_words(failure, _NOT_REFUNDED)))

    async def _tell_payer(self, kind: Kind, reply: Answer | Notice) -> None:
        """Say why no refund comes now. The budget pays the fee, so this is rationed."""
        desk, request = self._desk, self._request
        payload = Payload(kind, reply.encode(), request.id)
        if await self._runtime.store(partial(desk.sponsors.may_tell_of_delay, request.caller)):
            with suppress(AlgoChatError):  # the refund is owed all the same
                await desk.sender.send(request.caller, payload, Options(psk_exempt=True))

    def give_up(self) -> None:
        """Tell the owner if a refund was owed, and will not be made. Call this in a transaction."""
        request, paid = self._request, self._row["amount"]
        if paid > MIN_FEE and not self._has_started:
            self._desk.journal.record(request, "refused", code=NOT_REFUNDED, amount_microalgos=paid)
            line = "The %s that %s paid with %s could not be refunded. Send it back yourself."
            log.error(line, format_amount(paid), request.caller, request.id)

    def _is_sent(self) -> bool:
        """Whether an earlier worker's answer has landed. Raises SendFailed while it still may."""
        state = self._state_in_outbox() if self._row["answer"] else None
        if state == "sending":
            raise SendFailed("outcome_unknown", "Its answer is not confirmed yet", "Wait")
        return bool(state) or self._was_answered()

    async def _tell(self, notice: Notice) -> None:
        self._drop_update()
        await self._notify(notice)

    def _on_approval(self) -> None:
        async def update() -> None:
            await asyncio.sleep(SLOW_SECONDS)
            await self._notify(Notice(waiting=Waiting(approvers=(), deadline=0)))

        self._drop_update()
        self._update = self._desk.runtime.spawn(update())

    def _drop_update(self) -> None:
        if self._update:
            self._update.cancel()

    async def _notify(self, notice: Notice) -> None:
        with suppress(AlgoChatError):  # the answer may still get through
            await self._send(notice)

    async def _send(self, reply: Answer | Notice) -> None:
        desk, caller = self._desk, self._request.caller
        if isinstance(reply, Answer):
            kind, terms, failure = Kind.ANSWER, self._terms, reply.failure
        else:
            kind, terms, failure = Kind.NOTICE, None, None
        payload = Payload(kind, reply.encode(), self._request.id)
        payer = self._sponsor.address if self._sponsor else caller
        lacks_key = bool(failure and failure.refused and failure.code == "psk_only")
        options = Options(sponsor=None if terms else payer, psk_exempt=lacks_key)

        async def send() -> None:
            if kind is Kind.ANSWER and self._is_sent():
                return
            paid = self._row["amount"] if terms is Terms.PAID else None
            if paid and await desk.sender.price(caller, payload, options) > paid:
                message = "The answer's fees are more than was paid"
                raise SendFailed("fee_too_high", message, "Raise the task's price")
            await desk.sender.send(caller, payload, options)

        await desk.runtime.retry(send, ANSWER_SECONDS)


def _with_words(failure: Failure, more: str) -> Failure:
    return failure.model_copy(update={"message": failure.message + more})


def _words(error: AlgoChatError) -> tuple[str, str, str]:
    return error.code, error.message, error.fix


def check_deadline(deadline: float) -> None:
    if time.time() >= deadline:
        message = "The request's deadline passed before it could start"
        raise Refused("too_late", message, "Allow it longer, or check both clocks")
