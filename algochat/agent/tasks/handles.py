"""The public handles on jobs: `Job`, and `Jobs`, which lists and finds them."""

import builtins
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from algochat.agent.core.cursors import CatchUp
from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.action import topic_of
from algochat.agent.messages.table import MessageTable
from algochat.agent.tasks.answers import typed_result
from algochat.agent.tasks.inquirer import Inquirer, Report
from algochat.agent.tasks.outgoing import check_timeout
from algochat.agent.tasks.steering import Steering
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.updates import Update, update_of
from algochat.agent.tasks.waiter import Waiter
from algochat.delegation.grant import Grant
from algochat.errors import BadInput, Refused, Timeout
from algochat.events import JobState
from algochat.text import printable
from algochat.time_limit import TimeLimit
from algochat.units import check_limit, to_datetime
from algochat.wire.request import MAX_QUESTION_BYTES, MAX_TIMEOUT_SECONDS, Reply

Role = Literal["asked", "served"]

_CONFIRM_SECONDS = 60


@dataclass(frozen=True)
class JobParts:
    """What the handles work with."""

    runtime: Runtime
    messages: MessageTable
    jobs: JobTable
    waiter: Waiter
    steering: Steering
    inquirer: Inquirer
    catch_up: CatchUp
    is_deputy: Callable[[], bool]
    hurry: Callable[[], AbstractContextManager[None]]  # follows blocks, unless this is a deputy


class Job:
    """One use of a task, which this agent has asked for or serves.

    `latest`, `state` and `refunded_microalgos` are as of the last call of one of its methods.
    """

    def __init__(self, parts: JobParts, row: sqlite3.Row) -> None:
        self._parts = parts
        self.id: str = row["id"]
        self.role: Role = row["role"]
        self.peer: str = row["peer"]
        self.task = printable(row["task"])
        self.parent: str | None = row["parent"]
        self.time: datetime = to_datetime(row["time"])
        self.start_by: datetime = to_datetime(row["deadline"])
        self.paid_microalgos: int = row["amount"]
        self.refunded_microalgos = 0
        self.latest: Update = self._take_in(row)
        self._shown = self.latest.question  # the last that the program can have seen

    def __repr__(self) -> str:
        return f"<Job {self.id[:8]} {self.task}: {self.state}>"

    @property
    def state(self) -> JobState:
        return self.latest.state

    async def refresh(self) -> Update:
        """Catch up, and say where it stands."""
        await self._parts.catch_up()
        return self._look()

    async def updates(self, *, timeout: float | None = None) -> AsyncIterator[Update]:
        """Where it stands now, and after each change, until it ends. The newest change wins.

        Raises Timeout if it has not ended within `timeout`. The job goes on.
        """
        seconds = None if timeout is None else check_timeout(timeout)
        last, started = None, time.monotonic()

        def changed() -> Update | None:
            return None if self._look() == last else self.latest

        while not (last and last.is_final):
            try:
                with self._parts.hurry():
                    last = await self._parts.runtime.until(
                        changed,
                        seconds,
                        on=[topic_of(self.id)],
                        started=started,
                        awaited="end of the job",
                        fix="Follow it again, or cancel it",
                    )
            except Timeout as late:
                late.request, late.state = self.id, self.state
                raise
            yield last

    async def result(
        self, *, timeout: float | None = None, returns: Any = None, wait_for_approval: bool = True
    ) -> Any:
        """Wait for its result, as JSON or as the type that it `returns`.

        The job goes on if the wait times out or is cancelled.
        Raises Refused, TaskFailed, Timeout, or Pending while people are being asked.
        """
        self._require_caller("get its result")
        limit = TimeLimit(MAX_TIMEOUT_SECONDS if timeout is None else check_timeout(timeout))
        try:
            with self._parts.hurry():
                answer = await self._parts.waiter.wait(self.id, limit, wait_for_approval)
        except TimeoutError:
            self._look()
            raise
        await self._parts.runtime.until(
            lambda: self._look().is_final or None, on=[topic_of(self.id)]
        )
        return typed_result(answer, returns)

    async def answer(self, text: str, *, question: str | None = None) -> None:
        """Answer its open question. Raises BadInput if that is not the one with this id.

        With no id it is the one that this handle last showed, and never a question that is unseen.
        """
        self._require_caller("answer it")
        if not isinstance(text, str) or len(text.encode(errors="replace")) > MAX_QUESTION_BYTES:
            message = f"An answer is text of up to {MAX_QUESTION_BYTES:,} bytes"
            raise BadInput("bad_content", message, "Shorten it, or write it as text")
        meant = question or self._shown
        await self._parts.catch_up()
        asked = self._look(is_shown=False).question
        if asked is None or meant != asked:
            message = f"That question is not open: the job's state is `{self.state}`"
            raise BadInput("no_question", message, "Look at the job again, with `refresh`")
        reply = Reply(question=bytes.fromhex(asked), text=text.encode(errors="replace").decode())
        await self._parts.steering.reply(self._row(), reply)
        self._look(is_shown=False)

    async def cancel(self) -> None:
        """Ask its worker to stop it, and return once that is confirmed. It may still finish first.

        The worker's answer decides, so `result` or `updates` says how it ended. For a job that has
        ended or was cancelled before, this does nothing. Raises BadInput or SendFailed.
        """
        self._require_caller("cancel it")
        with self._parts.hurry():  # with no catching up first, which could take blocks
            await self._parts.steering.cancel(self._row())
        self._look()

    async def children(self, *, catch_up: bool = True) -> list["Job"]:
        """The jobs that this agent started while it served this one, oldest first."""
        if catch_up:
            await self._parts.catch_up()
        return [Job(self._parts, row) for row in self._parts.jobs.started_by(self.id)]

    def _require_caller(self, action: str) -> None:
        if self.role != "asked":
            message = f"This agent serves the job, and only its caller can {action}"
            raise BadInput("not_caller", message, f"Do that as {self.peer}")

    def _row(self) -> sqlite3.Row:
        if row := self._parts.jobs.get(self.id):
            return row
        raise BadInput("no_job", "The job has been deleted from this home", "List the jobs again")

    def _look(self, *, is_shown: bool = True) -> Update:
        self.latest = self._take_in(self._row())
        if is_shown:
            self._shown = self.latest.question
        return self.latest

    def _take_in(self, row: sqlite3.Row) -> Update:
        parts = self._parts
        worker = self.peer if self.role == "asked" else parts.runtime.address
        if self.paid_microalgos and (answer := parts.messages.answer_to(self.id, worker)):
            self.refunded_microalgos = answer["amount"]
        return update_of(row, parts.jobs.status(row))


class Jobs:
    """The jobs that this agent has asked for or was asked for, from any process on its home."""

    def __init__(self, parts: JobParts) -> None:
        self._parts = parts

    async def list(
        self,
        *,
        role: Role | None = None,
        unfinished: bool = False,
        limit: int = 20,
        before: str | None = None,
        catch_up: bool = True,
    ) -> builtins.list[Job]:
        """List the newest jobs first, from `before` an id. Without `catch_up`, no node is asked."""
        check_limit(limit)
        if role not in (None, "asked", "served"):
            raise BadInput("usage", 'A role is "asked" or "served"', "Leave it out for both")
        if catch_up:
            await self._parts.catch_up()
        below = None if before is None else self._find(before)["message"]
        roles = [role] if role else ["asked", "served"]
        rows = self._parts.jobs.newest(roles, limit, below, unfinished=unfinished)
        return [Job(self._parts, row) for row in rows]

    async def get(self, id: str, *, catch_up: bool = True) -> Job:  # noqa: A002
        """Catch up, and find the job whose id starts so. Raises BadInput.

        If its request is still on its way, this waits a minute for that, and then raises Timeout.
        """
        if not catch_up:
            return Job(self._parts, self._find(id))
        await self._parts.catch_up()
        if re.fullmatch("[A-Z2-7]{52}", whole := str(id).strip().upper()):
            with suppress(BadInput):
                await self._parts.waiter.confirmed(whole, TimeLimit(_CONFIRM_SECONDS))
        return Job(self._parts, self._find(id))

    async def reports(
        self,
        grant: Grant | str | None = None,
        *,
        workers: Iterable[str] = (),
        limit: int = 100,
        timeout: float = 30,
    ) -> builtins.list[Report]:
        """Ask every agent that a grant has reached for its signed receipts of work under it.

        With no `grant`, it is about all of which this agent is the root. `workers` are asked
        besides those that are found. `limit` is for each agent, and `timeout` for each answer.
        """
        if self._parts.is_deputy():
            message = (
                "Code that works for a caller cannot ask what was done under the agent's grants"
            )
            raise Refused("not_in_chain", message, "Ask from the program's own code")
        return await self._parts.inquirer.walk(grant, workers, limit, timeout)

    def _find(self, given: str) -> sqlite3.Row:
        start = str(given).strip().upper()
        if re.fullmatch("[A-Z2-7]{1,52}", start) and (row := self._parts.waiter.find(start)):
            return row
        message = "This agent has no job whose id starts so"
        raise BadInput("no_job", message, "Give an id from `algochat job list`, or `jobs.list()`")
