"""Starts, awaits, answers and cancels the gateway's A2A tasks.

- A task's record is stored before anything is sent, under an id that comes from the client's
  message id. So a retry finds the record, and nothing is sent twice, whenever the process dies.
- Sending belongs to the gateway and not to a request, so a client that leaves changes nothing.
- Only open tasks are in memory.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from typing import Any
from weakref import WeakValueDictionary

from algochat import Agent, AlgoChatError, BadInput
from algochat.a2a.gateway.delivery import Delivery, Terms
from algochat.a2a.gateway.log import log
from algochat.a2a.gateway.messages import Call
from algochat.a2a.gateway.records import Problem, Record, Records
from algochat.a2a.gateway.standing import Standing, Standings

KEEP_SECONDS = 30 * 24 * 3600  # how long a record outlasts its task's time limit
MAX_ANSWERS = 100  # whose retries are recognised, for each task
_POLL_SECONDS = 0.5  # for a request whose confirmation is late
_LAST_SENDS_SECONDS = 3  # that a stopping gateway gives to what is not in the outbox yet

_Work = dict[str, asyncio.Task[None]]  # by the id of the A2A task


class Tasks:
    """The A2A tasks of one agent with one peer. Its methods raise AlgoChatError."""

    def __init__(self, agent: Agent, peer: str, terms: Terms) -> None:
        self._agent = agent
        self._terms = terms
        self.records = Records(agent, peer)
        self.standings = Standings(agent, self.records)
        self._delivery = Delivery(agent, peer, terms, self.records, self.standings)
        self._sending: _Work = {}
        self._following: _Work = {}
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # to answer each task
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def resume(self) -> None:
        """Take up what an earlier gateway left undone."""
        for record in self.records:
            if not record.is_final:
                self.standings.opened(record.id)
            if not record.is_final or record.owes_cancel:
                _spawn(self._following, record.id, self._follow(record.id))

    async def close(self) -> None:
        """End every wait. Jobs and messages go on."""
        self._closed.set_result(None)
        if self._sending:
            await asyncio.wait(self._sending.values(), timeout=_LAST_SENDS_SECONDS)
        work = [*self._sending.values(), *self._following.values()]
        for task in work:
            task.cancel()
        await asyncio.gather(*work, return_exceptions=True)
        self.records.flush()

    async def forget_old(self) -> None:
        for record in self.records:
            if record.end_by + KEEP_SECONDS < time.time() and record.id not in self._following:
                self.records.remove(record.id)
            await asyncio.sleep(0)

    async def submit(self, id_: str, context: str, fingerprint: str, request: Call | str) -> None:
        """Store a task and begin to send it, unless this is a retry."""
        terms = self._terms
        if len(self.standings.open) >= terms.max_open:
            for other in list(self.standings.open):  # some may have ended with nobody looking
                await self.standings.look(other)
        if earlier := self.records.get(id_):
            if earlier.fingerprint != fingerprint or context not in ("", earlier.context):
                message = "An earlier message with other content had this messageId"
                raise BadInput("usage", message, "Give each new message an id of its own")
            return
        if self._closed.done():
            raise _stopping()
        if len(self.standings.open) >= terms.max_open:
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
        self.standings.opened(id_)
        _spawn(self._sending, id_, self._delivery.send(id_, request))
        _spawn(self._following, id_, self._follow(id_))

    async def sent(self, id_: str, timeout: float | None = None) -> None:
        """Wait until its sending is over, one way or the other."""
        if sending := self._sending.get(id_):
            await asyncio.wait([sending], timeout=timeout)

    async def _follow(self, id_: str) -> None:
        await self.sent(id_)
        await self._delivery.follow(id_)

    async def changes(self, standing: Standing) -> AsyncGenerator[Standing]:
        """Each change after this one, until the task is final. The newest change wins."""
        while not standing.is_final:
            await self._wait_for_news(standing)
            now = await self.standings.look(standing.record.id)
            if (now.record.state, now.update) != (standing.record.state, standing.update):
                yield now
            standing = now

    async def ended(self, id_: str, seconds: float) -> Standing:
        """Where it stands once it has ended, or after so long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for _ in self.changes(await self.standings.look(id_)):
                    pass
        return await self.standings.look(id_)

    async def _wait_for_news(self, standing: Standing) -> None:
        """Wait until its job changes or the gateway ends it. Raises if the gateway stops."""
        if not (ended := self.standings.open.get(standing.record.id)):
            return
        waits = [ended, self._closed]
        if standing.record.skill is not None:
            waits.append(asyncio.create_task(self._wait_for_job(standing)))
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits[2:]:
                wait.cancel()
        for wait in done:
            wait.result()
        if self._closed.done():
            raise _stopping()

    async def _wait_for_job(self, standing: Standing) -> None:
        await self.sent(id_ := standing.record.id)
        if not (job := await self.standings.job(self.records[id_])):
            await asyncio.sleep(_POLL_SECONDS)
            return
        async with aclosing(job.updates()) as updates:  # type: ignore[type-var]
            async for update in updates:
                if update != standing.update:
                    return

    async def answer(self, id_: str, key: str, text: str, question: str | None) -> None:
        """Answer the question that is named, or else the one that was shown.

        `key` stands for the client's message. Its retry is for the same question, and for no other.
        """
        async with self._turns.setdefault(id_, asyncio.Lock()):
            standing = await self.standings.look(id_)
            record, asked = standing.record, standing.question
            if record.answers.get(key) == "":
                return
            if not (asked and standing.update and (job := await self.standings.job(record))):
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
        if record.is_final or not record.sent:
            return
        if record.skill is not None:
            job = await self.standings.job(record) or await self._agent.jobs.get(record.sent)
            await job.cancel()
            return
        message = "The message was sent, and the gateway no longer waits for a reply"
        problem = Problem("cancelled", message, "A reply will be in the agent's inbox")
        self.standings.note(id_, "CANCELED", problem=problem)
        self._following[id_].cancel()


def _spawn(work: _Work, id_: str, step: Coroutine[Any, Any, None]) -> None:
    def done(task: asyncio.Task[None]) -> None:
        del work[id_]
        if not task.cancelled() and (error := task.exception()):
            log.error("The gateway could not see task %s through", id_, exc_info=error)

    work[id_] = asyncio.create_task(step)
    work[id_].add_done_callback(done)


def _stopping() -> AlgoChatError:
    message = "The gateway is stopping, and its tasks go on"
    return AlgoChatError("not_running", message, "Ask again when it is back")
