"""Takes jobs as they come, fairly between callers, and has each one handled."""

import asyncio
import time
from collections import Counter
from typing import NoReturn

from algochat.agent.core.runtime import ANY_CHANGE, Runtime, log
from algochat.agent.grants.approvals import WAITING_FOR_PEOPLE, Reviews
from algochat.agent.messages.homes import HANDOVER
from algochat.agent.tasks.catalog import TASKS_CHANGED
from algochat.agent.tasks.handler import JobHandler
from algochat.agent.tasks.job import ServedJob
from algochat.agent.tasks.pull_queue import READY_TO_PULL, PullQueue
from algochat.agent.tasks.responder import Responder
from algochat.agent.tasks.table import JOB_WAITING
from algochat.agent.tasks.worker import JOB_FINISHED, Worker
from algochat.errors import AlgoChatError, NodeUnavailable, SendFailed, StoreUnavailable

MAX_RUNNING = 256  # not counting those that only wait for people or their caller, or to be pulled
MAX_RUNNING_FOR_ONE_CALLER = 32
# The answer to what ran or was paid for is sent again, if money, the node or the store failed.
RESEND_SECONDS = 3600
_RESEND_FOR_SECONDS = 7 * 24 * 3600  # but a refund over the daily limit never gives up

# The first three can bring a job, and the rest can make room for one.
_MAY_CLAIM = (JOB_WAITING, HANDOVER, TASKS_CHANGED, JOB_FINISHED, WAITING_FOR_PEOPLE, READY_TO_PULL)


class TaskServer:
    """The loop that serves this agent's tasks, and its limits on how many run at once."""

    def __init__(
        self,
        runtime: Runtime,
        reviews: Reviews,
        worker: Worker,
        pulls: PullQueue,
        handler: JobHandler,
        responder: Responder,
    ) -> None:
        self._runtime = runtime
        self._reviews = reviews
        self._worker = worker
        self._pulls = pulls
        self._handler = handler
        self._responder = responder
        self._handling: set[asyncio.Task[None]] = set()
        self._draining = False

    @property
    def busy(self) -> bool:
        return self._working() > 0 or (
            self._has_room() and self._worker.can_claim(self._at_limit())
        )

    async def serve(self) -> NoReturn:
        try:
            while True:
                job = await self._runtime.until(self._claim, on=_MAY_CLAIM)
                self._handling.add(handling := self._runtime.spawn(self._handle(job)))
                handling.add_done_callback(self._handling.discard)
                await asyncio.sleep(0)  # a backlog must not starve the rest of the program
        finally:
            if self._handling:  # which are stopping too, and until then are still this worker's
                await asyncio.wait(self._handling)
            self._worker.stop()

    async def drain(self) -> None:
        self._draining = True
        await self._runtime.until(lambda: not self.busy or None, on=[ANY_CHANGE])

    def _claim(self) -> ServedJob | None:
        return self._worker.claim(self._at_limit()) if self._has_room() else None

    def _has_room(self) -> bool:
        full = len(self._worker.active) >= MAX_RUNNING and self._working() >= MAX_RUNNING
        return not (full or self._draining)

    def _working(self) -> int:
        pulled = self._pulls.idle
        return sum(
            not (job.awaits_reply or job.id in pulled or self._reviews.is_idle(job.action))
            for job in self._worker.active.values()
        )

    def _at_limit(self) -> list[str]:
        counts = Counter(job.caller for job in self._worker.active.values())
        return [caller for caller, n in counts.items() if n >= MAX_RUNNING_FOR_ONE_CALLER]

    async def _handle(self, job: ServedJob) -> None:
        has_failed = again = False
        try:
            await self._handler.handle(job)
        except AlgoChatError as error:
            if error.code == "not_running":
                return
            log.warning("Request %s from %s was not answered: %s", job.id, job.caller, error)
            # A request from before a restore gets its full time in this home.
            since = max(job.time, self._runtime.db.birth_ms / 1000)
            has_failed = error.code != "already_paid"
            is_recent = time.time() < since + _RESEND_FOR_SECONDS
            again = error.code == "refund_limit" or (is_recent and _is_temporary(error))

        def release_unless_owed() -> bool:
            if not (is_owed := again and job.is_owed):
                if has_failed:
                    self._responder.give_up(job)
                self._worker.release(job)
            return is_owed

        if await self._runtime.store(release_unless_owed):
            self._runtime.spawn(self._worker.try_again(job.id, RESEND_SECONDS))
        self._worker.finish(job)


def _is_temporary(error: AlgoChatError) -> bool:
    is_fault = isinstance(error, NodeUnavailable | SendFailed | StoreUnavailable)
    return is_fault and error.code != "already_paid"
