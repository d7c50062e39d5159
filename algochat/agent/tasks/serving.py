"""Takes requests as they come, fairly between callers, and sees each through as a job."""

import asyncio
import sqlite3
import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.core.runtime import log
from algochat.agent.tasks.job import Job
from algochat.errors import AlgoChatError, NodeUnavailable, SendFailed, StoreUnavailable

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

MAX_RUNNING = 256  # not counting those that only wait for people, or to be pulled
MAX_RUNNING_FOR_ONE_CALLER = 32
# The answer to what ran or was paid for is sent again, if money, the node or the store failed.
RESEND_SECONDS = 3600
_RESEND_FOR_SECONDS = 7 * 24 * 3600  # a refund that is over the ceiling waits for ever


class TaskServer:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self.jobs = desk.jobs
        self._callers: dict[str, str] = {}  # of each request in hand
        self._handlers: set[asyncio.Task[None]] = set()
        self._draining = False

    @property
    def busy(self) -> bool:
        return self._working() > 0 or bool(self._has_room() and self.jobs.next(self._at_limit()))

    async def serve(self) -> NoReturn:
        runtime = self._runtime
        try:
            while True:
                row = await runtime.until(self._claim)
                self._callers[row["txid"]] = row["sender"]
                self._handlers.add(handler := runtime.spawn(self._handle(row)))
                handler.add_done_callback(self._handlers.discard)
                await asyncio.sleep(0)  # a backlog must not starve the rest of the program
        finally:
            if self._handlers:  # which are stopping too, and until then are still this worker's
                await asyncio.wait(self._handlers)
            self.jobs.stop()

    async def drain(self) -> None:
        self._draining = True
        await self._runtime.until(lambda: not self.busy or None)

    async def answered(self, request: str) -> None:
        await self._runtime.until(lambda: request not in self._callers or None)

    def _claim(self) -> sqlite3.Row | None:
        return self.jobs.claim(self._at_limit()) if self._has_room() else None

    def _has_room(self) -> bool:
        full = len(self._callers) >= MAX_RUNNING and self._working() >= MAX_RUNNING
        return not (full or self._draining)

    def _working(self) -> int:
        return len(self._callers) - self._desk.reviews.idle - self._desk.pulls.idle

    def _at_limit(self) -> list[str]:
        counts = Counter(self._callers.values())
        return [caller for caller, n in counts.items() if n >= MAX_RUNNING_FOR_ONE_CALLER]

    async def _handle(self, row: sqlite3.Row) -> None:
        request, job = row["txid"], Job(self._desk, row)
        has_failed = again = False
        try:
            await job.run()
        except AlgoChatError as error:
            if error.code == "not_running":
                return
            log.warning("Request %s from %s was not answered: %s", request, row["sender"], error)
            # A request from before a restore gets its full time in this home.
            since = max(row["time"], self._runtime.db.birth_ms / 1000)
            has_failed = error.code != "already_paid"
            is_recent = time.time() < since + _RESEND_FOR_SECONDS
            again = error.code == "refund_limit" or (is_recent and _may_pass(error))

        def end_unless_owed() -> bool:
            if not (owed := again and job.is_owed):
                if has_failed:
                    job.give_up()
                self.jobs.end(request, stray=job.is_stray)
            return owed

        if await self._runtime.store(end_unless_owed):
            self._runtime.spawn(self._resend(request))
        del self._callers[request]
        self._runtime.notify()

    async def _resend(self, request: str) -> None:
        """If this worker stops first, the next one finds the job."""
        await asyncio.sleep(RESEND_SECONDS)
        await self._runtime.store(partial(self.jobs.put_back, request))
        self._runtime.notify()


def _may_pass(error: AlgoChatError) -> bool:
    passing = isinstance(error, NodeUnavailable | SendFailed | StoreUnavailable)
    return passing and error.code != "already_paid"
