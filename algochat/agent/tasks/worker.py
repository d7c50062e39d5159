"""Shares jobs among a home's processes, so that each job starts once even if one of them dies.

A process that serves holds a numbered lock, and marks its jobs with the number. Whoever can take
that lock knows that their worker is dead, and frees them.

A worker takes the requests for its own tasks, and for tasks that nobody on this home has declared.
It leaves the others for their worker until their deadline, and then takes them to refuse them. An
agent with no tasks takes unpaid inquiries. If a task was ever declared on this home, it also takes
paid requests that are past their deadline, to refund them.

A request in doubt may be running in another home. If it was paid for, a refund from this one would
give the work away. So a paid one is left for a while, except in the last seconds that its caller
waits. Any job that the other home has said it is running is left for a while after that word,
unless its caller cancels it.
"""

import asyncio
from itertools import count
from typing import NoReturn

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.grants.approvals import Reviews
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.messages.table import MessageTable
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.job import ServedJob, read_ask
from algochat.agent.tasks.quota import RequestQuota
from algochat.agent.tasks.table import JOB_WAITING, JobTable
from algochat.store.lock import Lock

JOB_FINISHED = Topic("This process has one job fewer in hand")

_LOOK_SECONDS = 1


class Worker:
    """This process, as one of those that serve the home's jobs."""

    def __init__(
        self,
        runtime: Runtime,
        homes: OtherHomes,
        messages: MessageTable,
        clock: Clock,
        reviews: Reviews,
        catalog: Catalog,
        jobs: JobTable,
        quota: RequestQuota,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._homes = homes
        self._messages = messages
        self._clock = clock
        self._reviews = reviews
        self._catalog = catalog
        self._jobs = jobs
        self._quota = quota
        self._number: int | None = None
        self._lock: Lock | None = None
        self.active: dict[str, ServedJob] = {}  # the jobs that it is dealing with

    def can_claim(self, busy: list[str]) -> bool:
        """Whether there is a job to take from anyone but the `busy` callers. It needs no lock."""
        with self._db.without_waiting():
            if not (self._homes.has_started and self._homes.may_hand_over()):
                return False
        return self._next(busy) is not None

    def number(self) -> int:
        """The number of this process's lock, which it takes now if it has none."""
        if self._number is None:
            self._number, self._lock = next(
                (n, lock) for n in count() if (lock := self._lock_if_dead(n))
            )
        return self._number

    def claim(self, busy: list[str]) -> ServedJob | None:
        if not self.can_claim(busy):
            return None
        number = self.number()
        with self._db.transaction():
            if (id_ := self._next(busy)) is None:
                return None
            row = self._jobs.take(id_, number)
            request = self._messages.find(id_, row["peer"])
            assert request  # a job is deleted with its request
            ask = read_ask(self._messages, request)
        task = self._catalog.own.get(ask.task)
        job = ServedJob(self._jobs, self._homes, self._reviews, self._clock, row, ask, task)
        self.active[id_] = job
        return job

    def release(self, job: ServedJob) -> None:
        """Record that nothing is left to do for a job. Call this in a transaction."""
        is_disposable = job.is_disposable
        if self._jobs.release(job.id):
            self._reviews.release(job.id)
            if is_disposable:
                self._quota.mark_disposable(job.message, job.size)

    def finish(self, job: ServedJob) -> None:
        del self.active[job.id]
        self._runtime.notify(JOB_FINISHED)

    async def wait_until_finished(self, id_: str) -> None:
        await self._runtime.until(lambda: id_ not in self.active or None, on=[JOB_FINISHED])

    async def try_again(self, id_: str, seconds: float) -> None:
        """Put a job back after a pause. If this worker stops first, the next one finds it."""
        await asyncio.sleep(seconds)
        await self._runtime.store(lambda: self._jobs.put_back(id_))

    def stop(self) -> None:
        """Give up the worker's lock. Call this when every job of this process has stopped."""
        if self._lock:
            self._lock.release()

    async def watch_others(self) -> NoReturn:
        """Free the jobs of workers that have died. Only another process can bring new workers."""
        while True:
            for worker in await self._runtime.until(
                lambda: self._jobs.other_workers(self._number) or None, on=[]
            ):
                if lock := self._lock_if_dead(worker):
                    lock.release()
            await asyncio.sleep(_LOOK_SECONDS)

    async def watch_deadlines(self) -> NoReturn:
        """Wake the server when a job that was left for another worker becomes this one's."""
        while True:
            await self._runtime.until(lambda: self._jobs.any_waiting() or None, on=[JOB_WAITING])
            await asyncio.sleep(_LOOK_SECONDS)
            if self.can_claim([]):
                self._runtime.notify(JOB_WAITING)

    def _next(self, busy: list[str]) -> str | None:
        rounds = self._homes.caught_up_round(self._runtime.address), self._homes.doubt_round()
        return self._jobs.next_for(self._catalog.own, busy, self._clock.now(), *rounds)

    def _lock_if_dead(self, worker: int) -> Lock | None:
        """Take a worker's lock if it is dead, and free its jobs."""
        lock = self._db.lock(f"worker-{worker}")
        if not lock.acquire():
            return None
        try:
            with self._db.without_waiting(), self._db.transaction():
                self._jobs.put_back_all_of(worker)
        except BaseException:
            lock.release()
            raise
        return lock
