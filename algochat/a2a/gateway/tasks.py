"""Starts, follows, answers and cancels the gateway's A2A tasks.

- A task's record is stored before anything is sent, under an id that comes from the client's
  message id. So a retry finds the record, and nothing is sent twice, whenever the process dies.
- Sending belongs to the gateway and not to a request, so a client that leaves changes nothing.
- The home's job says where a task stands. Only open tasks are in memory.
- Only its worker can end a job. One that is overdue is shown as failed and is not settled, so an
  answer that comes later is still given.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from algochat import (
    Agent,
    AlgoChatError,
    Allowance,
    BadInput,
    File,
    Grant,
    Job,
    Message,
    Refused,
    SendFailed,
    StoreUnavailable,
    Timeout,
    Update,
)
from algochat.a2a.gateway.messages import Call
from algochat.a2a.gateway.records import FINAL, Problem, Record, Records, State
from algochat.events import JobState

SEND_SECONDS = 60  # for the node to confirm a request, as in `Agent.start`
GRACE_SECONDS = 20  # A worker says that it has started a job after five seconds and two blocks.
KEEP_SECONDS = 30 * 24 * 3600  # how long a record outlasts its task's time limit
MAX_ANSWERS = 100  # whose retries are recognised, for each task
_POLL_SECONDS = 0.5  # for a request whose confirmation is late
_LAST_SENDS_SECONDS = 3  # that a stopping gateway gives to what is not in the outbox yet
_HISTORY = 1000  # messages in which a reply is looked for, if another program has taken it
_HISTORY_SECONDS = 3  # for the node, which that search asks

_STATES: dict[JobState, State] = {
    "sent": "SUBMITTED",
    "accepted": "WORKING",
    "approval": "AUTH_REQUIRED",
    "running": "WORKING",
    "question": "INPUT_REQUIRED",
    "done": "COMPLETED",
    "failed": "FAILED",
    "refused": "REJECTED",
    "cancelled": "CANCELED",
    "expired": "FAILED",
}
log = logging.getLogger("algochat.a2a")


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the operator has decided. Times are in seconds."""

    grant: Grant | str | None
    allowance: Allowance | None
    start_within: float
    timeout: float
    max_open: int


@dataclass(frozen=True)
class Standing:
    """Where a task stands."""

    record: Record
    update: Update | None = None  # of its job
    problem: Problem | None = None
    result: Any = field(default=None, repr=False)  # if it is COMPLETED

    @property
    def is_final(self) -> bool:
        return self.record.state in FINAL

    @property
    def question(self) -> str | None:
        is_asking = self.update and self.record.state == "INPUT_REQUIRED"
        return self.update.question if self.update and is_asking else None


class Tasks:
    """The A2A tasks of one agent with one peer. Its methods raise AlgoChatError."""

    def __init__(self, agent: Agent, peer: str, terms: Terms) -> None:
        self._agent = agent
        self._peer = peer
        self._terms = terms
        self.records = Records(agent, peer)
        self._open: set[str] = set()
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._listening: dict[str, asyncio.Task[None]] = {}  # for replies to messages
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # to answer each task
        self._waits: set[asyncio.Timeout] = set()
        self._is_closed = False

    def resume(self) -> None:
        """Take up what an earlier gateway left open."""
        for record in self.records:
            if record.state not in FINAL:
                self._open.add(record.id)
                if record.sent and record.skill is None:
                    self._spawn(self._listening, record.id, self._listen(record.id, pause=1))

    async def close(self) -> None:
        """End every wait. Jobs and messages go on."""
        self._is_closed = True
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)
        if self._sending:
            await asyncio.wait(self._sending.values(), timeout=_LAST_SENDS_SECONDS)
        work = [*self._sending.values(), *self._listening.values()]
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        self.records.flush()

    async def forget_old(self) -> None:
        for record in self.records:
            if record.end_by + KEEP_SECONDS < time.time():
                self.records.remove(record.id)
                self._open.discard(record.id)
            await asyncio.sleep(0)

    # Starting

    async def submit(self, id_: str, context: str, fingerprint: str, request: Call | str) -> None:
        """Store a task and begin to send it, unless this is a retry."""
        terms = self._terms
        if len(self._open) >= terms.max_open:
            for other in list(self._open):  # some may have ended with nobody looking
                await self.look(other)
        if earlier := self.records.get(id_):
            if earlier.fingerprint != fingerprint or context not in ("", earlier.context):
                message = "An earlier message with other content had this messageId"
                raise BadInput("usage", message, "Give each new message an id of its own")
            return
        if self._is_closed:
            raise _stopping()
        if len(self._open) >= terms.max_open:
            message = f"The gateway has {terms.max_open} open tasks, so nothing was sent"
            raise AlgoChatError("busy", message, "Wait for one to end, or raise --max-open")
        now = round(time.time(), 3)
        record = Record(
            id=id_,
            context=context or str(uuid.uuid4()),
            fingerprint=fingerprint,
            skill=request.task if isinstance(request, Call) else None,
            start_by=now + terms.start_within,
            end_by=now + terms.timeout,
            changed=now,
        )
        self.records.add(record)
        self._open.add(id_)
        self._spawn(self._sending, id_, self._send(id_, request))

    async def sent(self, id_: str, timeout: float | None = None) -> None:
        """Wait until its sending is over, one way or the other."""
        if sending := self._sending.get(id_):
            await asyncio.wait([sending], timeout=timeout)

    async def _send(self, id_: str, request: Call | str) -> None:
        agent, terms = self._agent, self._terms
        timeout = min(SEND_SECONDS, terms.start_within)
        sent: str | None = None

        def on_sent(job: str, _: int) -> None:
            nonlocal sent
            sent = job
            with suppress(StoreUnavailable):  # it is stored again below
                self.records.update(id_, sent=job)

        try:
            if isinstance(request, str):
                sent = (await agent.send(self._peer, request, timeout=timeout)).txid
            else:
                await agent.start(
                    *(self._peer, request.task, request.arguments),
                    grant=terms.grant,
                    allowance=terms.allowance,
                    timeout=timeout,
                    start_within=terms.start_within,
                    detach=True,
                    on_sent=on_sent,
                )
        except AlgoChatError as error:
            if isinstance(error, SendFailed):
                sent = error.txid  # which it has only if it is still on its way
            if not sent:
                self._settle(id_, _state_after(error), problem=_in_our_words(error))
                return
        self.records.update(id_, sent=sent)
        if isinstance(request, str):
            self._spawn(self._listening, id_, self._listen(id_))

    async def _listen(self, id_: str, pause: float = 15) -> None:
        """Settle a plain message with its reply. No other mail is taken from the inbox.

        Another program may take the reply first. So the history is searched after each `pause`.
        """
        record = self.records[id_]
        while True:
            left = max(record.start_by - time.time(), 0)
            if reply := await self._reply_to(record, min(left, pause)):
                self._settle(id_, "COMPLETED", reply=reply.txid)
                return
            if left <= pause:
                fix = "A later reply will be in the agent's inbox. Allow more with --start-within"
                self._settle(id_, "FAILED", problem=self._overdue("No reply came in time", fix))
                return
            pause *= 2

    async def _reply_to(self, record: Record, seconds: float) -> Message | None:
        with suppress(Timeout):
            return await self._agent.receive(seconds, sender=self._peer, reply_to=record.sent)
        with suppress(AlgoChatError, TimeoutError):
            async with asyncio.timeout(_HISTORY_SECONDS):
                past = await self._agent.history(self._peer, limit=_HISTORY)
            replies = (m for m in past if (m.sender, m.reply_to) == (self._peer, record.sent))
            return next(replies, None)
        return None

    def _spawn(
        self, work: dict[str, asyncio.Task[None]], id_: str, job: Coroutine[Any, Any, None]
    ) -> None:
        def done(task: asyncio.Task[None]) -> None:
            del work[id_]
            if not task.cancelled() and (error := task.exception()):
                log.error("The gateway could not see task %s through", id_, exc_info=error)

        work[id_] = asyncio.create_task(job)
        work[id_].add_done_callback(done)

    # Following

    async def look(self, id_: str) -> Standing:
        """Where it stands, by the home alone."""
        record = self.records[id_]
        if record.problem:
            return Standing(record, problem=record.problem)
        if record.reply:
            return self._look_at_reply(record, record.reply)
        if job := await self._job(record):
            return await self._look_at_job(record, job)
        if id_ in self._sending or id_ in self._listening:
            return Standing(record)
        if not (record.sent and record.skill is not None):
            message = "The gateway stopped while it dealt with this, so it may have been sent"
            fix = "Look at `algochat job list` and `algochat history` before asking again"
            problem = Problem.of(AlgoChatError("interrupted", message, fix))
        elif time.time() >= _deadline(record, None):
            problem = self._overdue("The node did not confirm the request", "Check the node")
        else:
            return Standing(record)
        return Standing(self._note(id_, "FAILED"), problem=problem)

    def _look_at_reply(self, record: Record, txid: str) -> Standing:
        try:
            reply = self._agent.message(txid)
            content = reply.file or reply.content
        except StoreUnavailable:
            raise
        except AlgoChatError as error:  # it has been pruned, or does not unpack
            return Standing(self._settle(record.id, "FAILED"), problem=Problem.of(error))
        result = File("reply", content) if isinstance(content, bytes) else content
        return Standing(record, result=result)

    async def _job(self, record: Record) -> Job | None:
        try:
            if record.sent and record.skill is not None:
                return await self._agent.jobs.get(record.sent, catch_up=False)
        except BadInput as error:
            if error.code != "no_job":  # which means that it is not confirmed yet
                raise
        return None

    async def _look_at_job(self, record: Record, job: Job) -> Standing:
        update = job.latest
        state = _STATES[update.state]
        if update.is_final:
            try:
                result = await job.result(timeout=1)
            except StoreUnavailable:
                raise
            except AlgoChatError as error:
                state = "FAILED" if state == "COMPLETED" else state  # its result is malformed
                return Standing(self._settle(record.id, state), update, Problem.of(error))
            return Standing(self._settle(record.id, state), update, result=result)
        if time.time() >= _deadline(record, update):
            if update.state == "sent":
                message = f"{self._peer} did not take up the job in time"
                fix = "Check that it is online and trusts this agent, or raise --start-within"
            else:
                message = f"{self._peer} did not finish the job in time, and may be at work on it"
                fix = "Cancel it or look again later. Allow more with --timeout"
            return Standing(self._note(record.id, "FAILED"), update, self._overdue(message, fix))
        if update.question and update.question == record.answered:
            state = "WORKING"
        return Standing(self._note(record.id, state), update)

    async def changes(self, standing: Standing) -> AsyncGenerator[Standing]:
        """Each change after this one, until the task is final. The newest change wins."""
        while not standing.is_final:
            async with self._until(_deadline(standing.record, standing.update)):
                await self._wait_for_news(standing)
            now = await self.look(standing.record.id)
            if (now.record.state, now.update) != (standing.record.state, standing.update):
                yield now
            standing = now

    async def settled(self, id_: str, seconds: float) -> Standing:
        """Where it stands once the peer has ended it, or after so long."""
        async with self._until(time.time() + seconds):
            while (now := await self.look(id_)).record.sent and not now.record.is_settled:
                await self._wait_for_news(now)
        return await self.look(id_)

    async def _wait_for_news(self, standing: Standing) -> None:
        record = self.records[standing.record.id]
        if work := self._sending.get(record.id) or self._listening.get(record.id):
            await asyncio.wait([work])
        elif job := await self._job(record):
            async with aclosing(job.updates()) as updates:  # type: ignore[type-var]
                async for update in updates:
                    if update != standing.update:
                        return
        elif not record.is_settled:
            await asyncio.sleep(_POLL_SECONDS)

    @asynccontextmanager
    async def _until(self, deadline: float) -> AsyncIterator[None]:
        """End a block at a time. Raises if the gateway stops."""
        seconds = 0 if self._is_closed else max(deadline - time.time(), _POLL_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds) as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.remove(wait)
        if self._is_closed:
            raise _stopping()

    def show(self, standing: Standing) -> Standing:
        """Note that a client is about to see this, and so may answer its question."""
        if standing.question and not self.records[standing.record.id].shown:
            shown = self.records.update(standing.record.id, shown=standing.question)
            return replace(standing, record=shown)
        return standing

    # Answering and cancelling

    async def answer(self, id_: str, key: str, text: str, question: str | None) -> None:
        """Answer the question that is named, or else the one that was shown.

        `key` stands for the client's message. Its retry is for the same question, and for no other.
        """
        async with self._turns.setdefault(id_, asyncio.Lock()):
            standing = await self.look(id_)
            record, asked = standing.record, standing.question
            if record.answers.get(key) == "":
                return
            if not (asked and standing.update and (job := await self._job(record))):
                message = f"The task has no open question: its state is {record.state}"
                raise BadInput("no_question", message, "To ask for more, leave out the taskId")
            meant = record.answers.get(key) or question or record.shown or "none"
            answers = dict(list(record.answers.items())[-MAX_ANSWERS:])
            if meant != asked:
                self.records.update(id_, shown=asked, answers=answers | {key: meant[:64]})
                message = f"That was not for the open question, which is: {standing.update.text}"
                raise BadInput("no_question", message, "Answer this one, with a new messageId")
            self.records.update(id_, answers=answers | {key: asked})
            await job.answer(text, question=asked)
            shown = self.records[id_].shown  # which may be the next question by now
            self.records.update(
                id_,
                answered=asked,
                shown=None if shown in (asked, record.shown) else shown,
                answers=answers | {key: ""},
            )

    async def cancel(self, id_: str) -> None:
        """Ask the peer to stop a job, or stop waiting for the reply to a message."""
        await self.sent(id_)
        record = self.records[id_]
        if record.is_settled or not record.sent:
            return
        if record.skill is not None:
            job = await self._job(record) or await self._agent.jobs.get(record.sent)
            await job.cancel()
            return
        message = "The message was sent, and the gateway no longer waits for a reply"
        problem = Problem("cancelled", message, "A reply will be in the agent's inbox")
        self._settle(id_, "CANCELED", problem=problem)
        if listening := self._listening.get(id_):
            listening.cancel()

    # Keeping the record

    def _note(self, id_: str, state: State, is_settled: bool = False, **ending: Any) -> Record:
        before = self.records[id_].state
        record = self.records.update(
            id_, in_passing=not ending, state=state, is_settled=is_settled, **ending
        )
        if state in FINAL:
            self._open.discard(id_)
        else:
            self._open.add(id_)
        if state != before:
            what = "a message" if record.skill is None else f"{record.skill!r:.80}"
            log.info("Task %s, for %s: %s", id_, what, state.lower().replace("_", " "))
        return record

    def _settle(self, id_: str, state: State, **ending: Any) -> Record:
        return self._note(id_, state, is_settled=True, **ending)

    def _overdue(self, message: str, fix: str) -> Problem:
        if troubles := self._agent.troubles():
            message, fix = f"{message}. {troubles[-1].message}", troubles[-1].fix
        return Problem.of(Timeout("timeout", message, fix))


def _deadline(record: Record, update: Update | None) -> float:
    """When a job in this state is overdue."""
    if update and update.state != "sent":
        return record.end_by
    return min(record.start_by + GRACE_SECONDS, record.end_by)


def _state_after(error: AlgoChatError) -> State:
    is_refusal = isinstance(error, BadInput | Refused) and not isinstance(error, StoreUnavailable)
    return "REJECTED" if is_refusal or error.code == "over_allowance" else "FAILED"


def _in_our_words(error: AlgoChatError) -> Problem:
    if error.code == "price_too_high":
        return Problem(error.code, error.message, "To pay prices, give the gateway an --allowance")
    return Problem.of(error)


def _stopping() -> AlgoChatError:
    message = "The gateway is stopping, and its tasks go on"
    return AlgoChatError("not_running", message, "Ask again when it is back")
