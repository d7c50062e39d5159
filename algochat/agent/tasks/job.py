"""One request from the chain, from its arrival or its worker's death to its answer."""

import asyncio
import math
import sqlite3
import time
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.mail.courier import Options
from algochat.agent.session import log
from algochat.agent.tasks import answers
from algochat.agent.tasks.declaration import Task, cost
from algochat.agent.tasks.request import Request
from algochat.agent.tasks.sponsors import DAY, Sponsor
from algochat.chain.fees import MIN_FEE
from algochat.delegation.check import decode
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, BadData, Refused, SendFailed, TaskFailed
from algochat.units import format_amount
from algochat.wire.card import Offer
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import MENU, Answer, Ask, Failure, Menu, Notice, Waiting

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

ANSWER_SECONDS = 3600  # how long an answer waits for a node that is down
MAX_STARTS = 3  # of a task that is safe to repeat, in case it is what kills its worker
SLOW_SECONDS = 1  # after an approval. A quicker answer saves the fee of saying that it came.
_RECORDED_GRANT_BYTES = 2048  # of a caller who has proved nothing
_REFUNDED = ". The payment comes back with this, less the fee"
_KEPT = ". The receiver could not send the payment back, so ask its owner for it"
_TOO_DEAR = ("sponsor_limit", "over_budget", "fee_too_high", "insufficient_funds")
_SENT = "SELECT 1 FROM messages WHERE kind = 'answer' AND reply_to = ? AND sender = ?"


class Terms(Enum):
    PAID = auto()
    FREE = auto()
    UNDERPAID = auto()  # or paid for what is no longer on offer, but enough to say so


class Job:
    def __init__(self, desk: "Desk", row: sqlite3.Row) -> None:
        """Raises BadData."""
        self._desk = desk
        self._db = desk.session.db
        self._row = row
        self._ask = ask = Ask.decode(Payload.decode(self._db.unseal(row["payload"])).body)
        self._request = Request(
            *(row["txid"], row["sender"], ask.task, ask.arguments),
            deputy=ask.deputy,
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
        taken_up = self._row["starts"] or self._desk.reviews.was_opened(self._request.id)
        return not (proved or taken_up or self._terms in (Terms.PAID, Terms.FREE))

    @property
    def is_owed(self) -> bool:
        """Whether its answer is worth trying again."""
        return self._terms is Terms.PAID or self._desk.server.jobs.has_started(self._request.id)

    @property
    def _is_refundable(self) -> bool:
        return self._row["amount"] >= MIN_FEE and bool(self._desk.declared.offers)

    async def run(self) -> None:
        answer = await self._answer()
        self._drop_update()
        if answer is None:
            return
        if answer.failure and answer.failure.early and self._is_refundable:
            await self._refund(answer.failure)
            return
        try:
            await self._send(answer)
        except SendFailed as error:
            if answer.failure or error.code not in _TOO_DEAR:
                raise
            await self._send(answers.failed(answers.UNDELIVERED))

    async def _answer(self) -> Answer | None:
        request = self._request
        if self._was_answered():  # by the home that this one is an older copy of
            return None
        try:
            self._read_grant()
            self._sponsor = self._desk.sponsors.find(request.caller, request.grant)
            if self._row["starts"] or self._row["answer"]:
                return await self._resume()
            if request.task == MENU:
                return self._menu()
            return self._conclude(await self._perform(self._desk.gate.find(request)))
        except (Refused, BadData) as refusal:
            error: AlgoChatError = refusal
        except Exception:
            log.exception("The request for %r could not be dealt with", request.task)
            error = answers.crash(request.task)
        # A refusal says that nothing was done, which earns a refund or a try with another grant.
        if self._desk.server.jobs.has_started(request.id):
            return self._conclude(answers.failed(answers.crash(request.task)))
        return self._refuse(error)

    async def _resume(self) -> Answer | None:
        """Go on from where a worker died. What was decided then stays decided."""
        desk, task, row = self._desk, self._task, self._row
        if task and task.offer:
            self._terms = Terms.PAID if 0 < cost(task.offer) <= row["amount"] else Terms.FREE
        if row["answer"]:
            await desk.session.persist(desk.catch_up)
            return None if self._was_answered() else Answer.decode(self._db.unseal(row["answer"]))
        self._request.verified = bool(task and task.scopes)
        if task and task.repeatable and row["starts"] < MAX_STARTS:
            with suppress(Refused):  # which would tell the caller that nothing had been done
                return self._conclude(await self._perform(task))
        return self._conclude(answers.failed(answers.INTERRUPTED))

    def _was_answered(self) -> bool:
        return bool(self._db.value(_SENT, self._request.id, self._desk.session.address))

    def _read_grant(self) -> None:
        request, me = self._request, self._desk.session.address
        if self._ask.grant:
            request.grant = grant = decode(self._ask.grant, self._desk.session.genesis_hash)
            if self._ask.onward:
                if (grant.issuers[-1], grant.holder) != (request.caller, me):
                    raise BadData("The grant is not passed on to the receiver", code="bad_grant")
                request.grant, request.passed = grant.parent, grant

    async def _perform(self, task: Task) -> Answer:
        desk, request, again = self._desk, self._request, bool(self._row["starts"])
        if task.offer and not again:
            self._check_terms(task.offer)
        if desk.classic.insists(request.caller):  # so no result could be sent
            message = "Mail with this caller goes under a pre-shared key, which carries no tasks"
            raise Refused("psk_only", message, "Have both sides remove the key")
        arguments = await desk.gate.examine(request, task)
        # What was in time once stays so: from then on a review has its own deadline.
        deadline = math.inf if again else self._ask.deadline_ms / 1000
        if not desk.reviews.was_opened(request.id):
            check_deadline(deadline)
        desk.sponsors.check_affordable(None if self._terms else self._sponsor)
        verdict = await desk.gate.review(request, request.scopes, starting=True, again=again)
        if not verdict:
            check_deadline(deadline)
        also = partial(desk.server.jobs.started, request.id)
        start = partial(desk.gate.start, request, verdict, again=again, also=also)
        if task.function is None:
            until = verdict.review.deadline if verdict else deadline
            return await desk.pulls.offer(task, request, arguments, start, until)
        if verdict:
            await desk.gate.recheck(request, task)
        start()
        return await desk.runner.run(task, request, arguments)

    def _check_terms(self, offer: Offer) -> None:
        paid, price = self._row["amount"], format_amount(cost(offer))
        account, free = f"the public task {offer.name}", offer.free_per_day
        if 0 < cost(offer) <= paid:
            self._terms = Terms.PAID
        elif free and self._desk.sponsors.take(account, free, DAY):
            self._terms = Terms.FREE
        elif cost(offer):
            message = f"This costs {price}, and {format_amount(paid)} was paid"
            raise Refused("underpaid", message, f"Ask with a maximum price of {price}")
        else:
            message = f"Today's {free} free requests are used up"
            raise Refused("allowance_used", message, "Ask again after midnight UTC")

    def _menu(self) -> Answer | None:
        desk, caller = self._desk, self._request.caller
        grants: list[Grant | None] = [self._request.grant]
        grants += [decode(data, desk.session.genesis_hash) for data in self._ask.others]
        sponsors = [found for grant in grants if (found := desk.sponsors.find(caller, grant))]
        self._sponsor = max(sponsors, key=lambda sponsor: sponsor.proved, default=None)
        if self._sponsor is None or not self._sponsor.proved:
            shown = (g for g in grants if g and self._sponsor and g.root == self._sponsor.address)
            self._request.grant = next(shown, None)
            desk.authority.check_known(caller, self._request.grant, ())  # which says why not
        if self._sponsor is None or not desk.sponsors.may_refuse(self._sponsor):
            return None
        asked = {caller, *(grant.root for grant in grants if grant)}
        menu = Menu(
            tasks=tuple(task.info for task in desk.declared.tasks.values()),
            roots={root: limit for root, limit in desk.authority.roots().items() if root in asked},
        )
        return Answer(result=menu.model_dump_json(exclude_defaults=True).encode())

    def _conclude(self, answer: Answer) -> Answer:
        with self._db.transaction():
            self._desk.runner.conclude(self._request, answer)
            self._desk.server.jobs.answered(self._request.id, answer)
        return answer

    def _refuse(self, error: AlgoChatError) -> Answer | None:
        desk, request = self._desk, self._request
        # Afresh, because the check may have found that the grant was revoked.
        sponsor = self._sponsor = desk.sponsors.find(request.caller, request.grant)
        if not self._terms and self._is_refundable:
            self._terms = Terms.UNDERPAID
            if not (sponsor or (self._task and self._task.offer)):
                error = answers.NOT_ON_OFFER  # a payment buys no word of other tasks, or of roots
        words = (error.code, error.message, error.fix)
        refusal = error if isinstance(error, Refused) else Refused(*words)
        answer = answers.failed(error if isinstance(error, TaskFailed) else refusal, early=True)
        rationed = not self._terms and sponsor and desk.sponsors.may_refuse(sponsor)
        owed = bool(rationed or self._terms or desk.reviews.was_opened(request.id))
        if owed:  # or after a crash it might run, when its caller has been told that it did not
            desk.server.jobs.answered(request.id, answer)
        if rationed or not self.is_stray:
            large = self.is_stray and len(self._ask.grant) > _RECORDED_GRANT_BYTES
            desk.gate.refuse(request, refusal, **({"grant": None} if large else {}))
        else:
            log.info("Task %a for the stranger %s: %s", request.task, request.caller, error.code)
        return answer if owed else None

    async def _refund(self, failure: Failure) -> None:
        """Send a refusal with what was paid for a public task that never started, less its fee."""
        desk, request, paid = self._desk, self._request, self._row["amount"]

        def saying(words: str) -> Answer:
            return Answer(failure=failure.model_copy(update={"message": failure.message + words}))

        payload = Payload(Kind.ANSWER, saying(_REFUNDED).encode(), request.id)
        price = partial(desk.courier.price, request.caller, payload, Options())
        refund = paid - await desk.session.persist(price, ANSWER_SECONDS)
        if refund > 0 and desk.sponsors.take_refund(request.id, paid):
            try:
                await self._send(saying(_REFUNDED), refund)
                return
            except SendFailed as error:
                if error.code == "outcome_unknown":
                    raise
        if self._terms is Terms.PAID or desk.sponsors.may_refuse_underpaid():
            await self._send(saying(_KEPT if refund > 0 else ""))
        if refund > 0:
            line = "Request %s never started, and its %s was not sent back to %s"
            log.warning(line, request.id, format_amount(paid), request.caller)

    async def _tell(self, notice: Notice) -> None:
        self._drop_update()
        await self._notify(notice)

    def _on_approval(self) -> None:
        async def update() -> None:
            await asyncio.sleep(SLOW_SECONDS)
            await self._notify(Notice(waiting=Waiting(approvers=(), deadline=0)))

        self._drop_update()
        self._update = self._desk.session.spawn(update())

    def _drop_update(self) -> None:
        if self._update:
            self._update.cancel()

    async def _notify(self, notice: Notice) -> None:
        with suppress(AlgoChatError):  # the answer may still get through
            await self._send(notice)

    async def _send(self, reply: Answer | Notice, refund: int = 0) -> None:
        desk, caller = self._desk, self._request.caller
        if isinstance(reply, Answer):
            kind, terms, failure = Kind.ANSWER, self._terms, reply.failure
        else:
            kind, terms, failure = Kind.NOTICE, None, None
        payload = Payload(kind, reply.encode(), self._request.id)
        payer = self._sponsor.address if self._sponsor else caller
        lacks_key = bool(failure and failure.refused and failure.code == "psk_only")
        options = Options(sponsor=None if terms else payer, amount=refund, holds_nothing=lacks_key)

        async def send() -> None:
            paid = self._row["amount"] if terms in (Terms.PAID, Terms.UNDERPAID) else None
            if paid and await desk.courier.price(caller, payload, options) > paid:
                message = "The answer's fees are more than was paid"
                raise SendFailed("fee_too_high", message, "Raise the task's price")
            await desk.courier.send(caller, payload, options)

        await desk.session.persist(send, ANSWER_SECONDS)


def check_deadline(deadline: float) -> None:
    if time.time() >= deadline:
        message = "The request's deadline passed before it could start"
        raise Refused("too_late", message, "Allow it longer, or check both clocks")
