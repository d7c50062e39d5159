"""Asks another agent to run a task, and waits for its answer."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from algochat.agent.sending.sender import Options
from algochat.agent.tasks.declaration import check_name, cost
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.delegation.check import check_holder
from algochat.delegation.grant import Grant
from algochat.delegation.hidden import hide
from algochat.delegation.signed import timestamp
from algochat.errors import BadData, BadInput, Pending, Refused, SendFailed, Timeout
from algochat.units import format_amount
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import MAX_TIMEOUT_SECONDS, MENU, Answer, Ask, Notice

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

_MAX_LAG_SECONDS = 3600  # the most that a node's word on the time can add to a deadline
_PASSED_SECONDS = 3600  # how long what is passed on outlives the request's deadline
_WAIT_AGAIN = "wait with `algochat task wait {}`, or `Agent.wait`"
_MAY_START = f"It may have started: {_WAIT_AGAIN}, before asking again"
_OURS = (
    "SELECT receiver, payload FROM messages WHERE txid = ?1 AND sender = ?2 UNION ALL"
    " SELECT receiver, payload FROM outbox"
    " WHERE txid = ?1 AND state IN ('sending', 'sent') AND payload NOT NULL"
)
_REPLIES = "SELECT payload FROM messages WHERE kind = '{}' AND reply_to = ? AND sender = ?"

Arguments = BaseModel | Mapping[str, Any]


@dataclass(frozen=True)
class Errand:
    """A request as its caller put it. One `timeout` covers every message that it takes."""

    to: str
    task: str
    arguments: bytes
    timeout: float
    pass_on: tuple[str, ...] = ()
    wait_for_approval: bool = True
    deputy: bool = False  # whether it may be made for a caller of this agent
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        check_name(self.task)
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            message = "A request needs a timeout, above zero and up to 30 days"
            raise BadInput("bad_timeout", message, "Give it in seconds")

    @property
    def left(self) -> float:
        return max(self.timeout - (time.monotonic() - self.started), 0)


class Asker:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db

    async def ask(self, errand: Errand, grant: Grant | None, max_price: int | None) -> Answer:
        """Pay for a public task, or else use the grant given, or else pick a held one."""
        amount = await self._payment(errand, max_price or 0) if max_price or not grant else None
        if amount is not None or grant:
            return await self.exchange(errand, grant, amount=amount or 0)
        if errand.deputy:
            return await self._ask_without_rights(errand)
        return await self._desk.picker.ask(errand)

    async def _ask_without_rights(self, errand: Errand) -> Answer:
        """Only a task that is open to contacts can run. Any other ending names the way on."""
        if self._desk.picker.is_known_to_need_grant(errand):
            raise Refused("no_grant", f"{errand.task} needs a grant", NAME_A_GRANT)
        try:
            answer = await self.exchange(errand, None)
        except Timeout as error:
            if isinstance(error, Pending):
                raise
            late = Timeout(error.code, error.message, f"{NAME_A_GRANT}. {error.fix}")
            late.request = error.request
            raise late from error.__cause__
        if (failure := answer.failure) and failure.early and failure.code == "no_grant":
            raise Refused("no_grant", f"{errand.task} needs a grant", NAME_A_GRANT)
        return answer

    async def exchange(
        self, errand: Errand, grant: Grant | None, *, amount: int = 0, hidden: Sequence[Grant] = ()
    ) -> Answer:
        """Send one request, and wait for its answer. Raises Refused or Timeout."""
        if grant:  # a receiver would take the holder of a copy for a stranger, and say nothing
            check_holder(grant, self._runtime.address)
        if errand.pass_on:
            grant = self._passed_on(errand, grant)
        await self._desk.clock.try_to_read()
        now = time.time() + min(self._desk.clock.lag, _MAX_LAG_SECONDS)
        request = Ask(
            task=errand.task,
            arguments=errand.arguments,
            deadline_ms=int((now + errand.left) * 1000),
            grant=grant.encode() if grant else b"",
            onward=bool(errand.pass_on),
            deputy=errand.deputy,
            hidden=tuple(hide(each, self._runtime.address, errand.to) for each in hidden),
        )
        payload = Payload(Kind.ASK, request.encode())
        try:
            with self._desk.paying(errand.to, amount, errand.arguments) as lease:
                options = Options(timeout=errand.left, amount=amount, lease=lease)
                sent = await self._desk.sender.send(errand.to, payload, options)
        except SendFailed as error:
            if error.code != "outcome_unknown":
                raise
            message = f"{error.message}, after {errand.timeout:g} seconds"
            late = Timeout("timeout", message, "Check the node, and ask again")
            if errand.task != MENU:
                late = Timeout("timeout", message, _MAY_START.format(error.txid))
                late.request = error.txid
            raise late from None
        return await self._await_answer(errand, sent.txid)

    async def wait(self, request: str, timeout: float) -> Answer:
        for to, sealed in self._db.rows(_OURS, request.strip(), self._runtime.address):
            if (payload := Payload.decode(self._db.unseal(sealed))).kind is Kind.ASK:
                errand = Errand(to, Ask.decode(payload.body).task, b"", timeout)
                return await self._await_answer(errand, request.strip())
        message = "This agent has no request with that id on the chain, or on its way there"
        raise BadInput("no_request", message, "Give the id that `ask` reported")

    async def _await_answer(self, errand: Errand, request: str) -> Answer:
        def probe() -> Answer | None:
            if sealed := self._db.value(_REPLIES.format(Kind.ANSWER), request, errand.to):
                return Answer.decode(self._body(sealed))
            if failure := self._newest_notice(request, errand.to).failure:
                return Answer(failure=failure)
            if not errand.wait_for_approval:
                self._raise_if_pending(request, errand.to)
            return None

        try:
            return await self._runtime.until(
                probe,
                errand.timeout,
                started=errand.started,
                awaited=f"answer to {errand.task!r}",
                fix="Check that the receiver is running, has tasks and trusts the grant's root",
            )
        except Timeout as error:
            # A list of tasks, waited for again, would pass for the task's result.
            if errand.task == MENU:
                raise
            self._raise_if_pending(request, errand.to)
            fix = f"{error.fix}; if the task has started, {_WAIT_AGAIN.format(request)}"
            late = Timeout(error.code, error.message, fix)
            late.request = request
            raise late from error.__cause__

    def _newest_notice(self, request: str, to: str) -> Notice:
        newest = f"{_REPLIES.format(Kind.NOTICE)} ORDER BY id DESC LIMIT 1"
        if sealed := self._db.value(newest, request, to):
            with suppress(BadData):  # the answer may still come
                return Notice.decode(self._body(sealed))
        return Notice()

    def _raise_if_pending(self, request: str, to: str) -> None:
        waiting = self._newest_notice(request, to).waiting
        if waiting and time.time() < waiting.deadline < 2**32:
            raise Pending(
                f"The request waits until {timestamp(waiting.deadline)} for approval",
                f"Do not ask again, but {_WAIT_AGAIN.format(request)}",
                request=request,
                approvers=waiting.approvers,
            ) from None

    def _passed_on(self, errand: Errand, grant: Grant | None) -> Grant:
        if grant is None:
            message = "Only part of a grant can be passed on, and none is held that counts there"
            fix = "Name one with `grant=`. A root makes one: `agent.grant(agent.address, ...)`"
            raise BadInput("no_grant", message, NAME_A_GRANT if errand.deputy else fix)
        seconds = errand.timeout + _PASSED_SECONDS
        outlives = time.time() + seconds + 1 >= grant.links[-1].expires
        expires = None if outlives else timedelta(seconds=seconds)
        return self._desk.wallet.issue(errand.to, errand.pass_on, grant, {"expires": expires})

    async def _payment(self, errand: Errand, max_price: int) -> int | None:
        """What to pay, if the task is public. Raises BadInput if it costs too much."""
        card = await self._desk.discovery.card(errand.to)
        offer = next((o for o in (card.tasks if card else ()) if o.name == errand.task), None)
        if offer is None:
            return None
        if cost(offer) <= max_price:
            return cost(offer)
        if offer.free_per_day:
            return 0
        price = format_amount(cost(offer))
        message = f"{errand.task} costs {price} with its reply's fees, so it was not asked for"
        raise BadInput("price_too_high", message, f"To pay that, allow a maximum price of {price}")

    def _body(self, sealed: bytes) -> bytes:
        return Payload.decode(self._db.unseal(sealed)).body


def encode_arguments(arguments: Arguments | None) -> bytes:
    try:
        return to_json(arguments or {})
    except PydanticSerializationError:
        message = "The arguments cannot be written as JSON"
        raise BadInput("bad_arguments", message, "Pass a pydantic model or a plain dict") from None
