"""Says where each A2A task stands, by the home alone. It sends nothing and waits for no node.

The home's job says where a task stands, until the gateway ends the task with a problem of its own.
A final state never changes, since a client acts on it once and does not ask again.
"""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from algochat import Agent, AlgoChatError, BadInput, File, Job, StoreUnavailable, Update
from algochat.a2a.gateway.log import log
from algochat.a2a.gateway.records import Problem, Record, Records, State
from algochat.events import JobState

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
_PRUNED = Problem(
    "no_job", "How the task ended has been deleted from the home", "Get results before pruning"
)


@dataclass(frozen=True)
class Standing:
    """Where a task stands."""

    record: Record
    update: Update | None = None  # of its job
    problem: Problem | None = None
    result: Any = field(default=None, repr=False)

    @property
    def is_final(self) -> bool:
        return self.record.is_final

    @property
    def has_result(self) -> bool:
        return self.record.state == "COMPLETED" and not self.problem

    @property
    def question(self) -> str | None:
        is_asking = self.update and self.record.state == "INPUT_REQUIRED"
        return self.update.question if self.update and is_asking else None


class Standings:
    """Reads each task's state, and is the only writer of it."""

    def __init__(self, agent: Agent, records: Records) -> None:
        self._agent = agent
        self._records = records
        self.open: dict[str, asyncio.Future[None]] = {}  # each is done when its task ends

    def opened(self, id_: str) -> None:
        self.open[id_] = asyncio.get_running_loop().create_future()

    async def look(self, id_: str) -> Standing:
        record = self._records[id_]
        if record.problem:
            return Standing(record, problem=record.problem)
        if record.reply:
            return self._look_at_reply(record, record.reply)
        if job := await self.job(record):
            return await self._look_at_job(record, job)
        return Standing(record, problem=_PRUNED if record.is_final else None)

    def show(self, standing: Standing) -> Standing:
        """Note that a client is about to see this, and so may answer its question."""
        if standing.question and not self._records[standing.record.id].shown:
            shown = self._records.update(standing.record.id, shown=standing.question)
            return replace(standing, record=shown)
        return standing

    async def job(self, record: Record) -> Job | None:
        """None for a message, and for a job that is not confirmed yet or has been pruned."""
        try:
            if record.sent and record.skill is not None:
                return await self._agent.jobs.get(record.sent, catch_up=False)
        except BadInput as error:
            if error.code != "no_job":
                raise
        return None

    def note(self, id_: str, state: State, **ending: Any) -> Record:
        """Give a task a state, unless it has ended. `ending` has other fields of its record."""
        if (before := self._records[id_]).is_final:
            return before
        record = self._records.update(id_, in_passing=not ending, state=state, **ending)
        if record.is_final:
            self.open.pop(id_).set_result(None)
        if state != before.state:
            what = "a message" if record.skill is None else f"{record.skill!r:.80}"
            log.info("Task %s, for %s: %s", id_, what, state.lower().replace("_", " "))
        return record

    def _look_at_reply(self, record: Record, txid: str) -> Standing:
        try:
            reply = self._agent.message(txid)
        except StoreUnavailable:
            raise
        except BadInput:
            return Standing(record, problem=_PRUNED)
        content = reply.file or reply.content
        result = File("reply", content) if isinstance(content, bytes) else content
        return Standing(record, result=result)

    async def _look_at_job(self, record: Record, job: Job) -> Standing:
        update = job.latest
        state = _STATES[update.state]
        if not update.is_final:
            is_answered = update.question and update.question == record.answered
            return Standing(self.note(record.id, "WORKING" if is_answered else state), update)
        try:
            result = await job.result(timeout=1)
        except StoreUnavailable:
            raise
        except AlgoChatError as error:
            state = "FAILED" if state == "COMPLETED" else state  # its result is malformed
            return Standing(self.note(record.id, state), update, Problem.of(error))
        return Standing(self.note(record.id, state), update, result=result)
