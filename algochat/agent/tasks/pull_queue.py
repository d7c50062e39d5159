"""Holds requests that have passed, until the program asks for its next one."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.grants.action import Action
from algochat.agent.grants.checks import Checks, Postponed
from algochat.agent.grants.store import GrantStore
from algochat.agent.tasks import deputy
from algochat.agent.tasks.call import PulledCall
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.family import Family
from algochat.agent.tasks.job import check_deadline
from algochat.agent.tasks.runner import Runner
from algochat.agent.tasks.worker import Worker
from algochat.errors import Refused
from algochat.time_limit import TimeLimit
from algochat.wire.request import Answer

READY_TO_PULL = Topic("A job waits for the program to take it")

_LOOK_SECONDS = 5  # between looks at the wall clock
_CHECK_SECONDS = 3  # for the last check of a job that is waiting, however short the timeout


class _Ready(NamedTuple):
    """A job in the queue. `taken` is done once it has started, or has left the queue."""

    task: Task
    action: Action
    call: PulledCall
    admitted: Postponed
    deadline: float
    taken: asyncio.Future[None]


class PullQueue:
    """The jobs of tasks that have no function, which the program takes with `next_task`."""

    def __init__(
        self,
        runtime: Runtime,
        grants: GrantStore,
        checks: Checks,
        runner: Runner,
        worker: Worker,
        family: Family,
    ) -> None:
        self._runtime = runtime
        self._grants = grants
        self._checks = checks
        self._runner = runner
        self._worker = worker
        self._family = family
        self._ready: deque[_Ready] = deque()
        self._calls: set[PulledCall] = set()

    @property
    def idle(self) -> set[str]:
        """The ids of the jobs that are the program's to take or to finish."""
        return {call.id for call in self._calls if call.is_open}

    async def offer(
        self, task: Task, action: Action, admitted: Postponed, deadline: float
    ) -> Answer:
        """Wait until the program has taken the request and finished it. Raises Refused."""
        answered = partial(self._worker.wait_until_finished, action.id)
        call = PulledCall(self._runtime.address, self._grants, self._checks, action, answered)
        ready = _Ready(task, action, call, admitted, deadline, asyncio.Future())
        self._ready.append(ready)
        self._calls.add(call)
        self._runtime.notify(READY_TO_PULL)
        try:
            async with action.control.stoppable():
                while not ready.taken.done():
                    check_deadline(deadline)
                    await asyncio.wait(
                        [ready.taken], timeout=min(deadline - time.time(), _LOOK_SECONDS)
                    )
            ready.taken.result()
            return await self._runner.watch(task, action, call, lambda: call.outcome)
        finally:
            ready.taken.cancel()
            call.outcome.cancel()
            self._calls.discard(call)
            if not action.control.stopped_by:
                call.given_back.set()
                deputy.close_pulled(self._runtime.address, call)
            with suppress(ValueError):
                self._ready.remove(ready)

    async def next(self, timeout: float | None) -> PulledCall:
        """Take the next job. It is checked again, and starts only now."""
        limit = TimeLimit(math.inf if timeout is None else timeout)
        while True:
            ready = await self._runtime.until(
                lambda: self._ready.popleft() if self._ready else None,
                timeout,
                on=[READY_TO_PULL],
                started=limit.started,
                awaited="request",
                fix="Wait again",
            )
            try:
                async with limit.for_node("so no task was started", at_least=_CHECK_SECONDS):
                    await self._runtime.retry(partial(self._start, ready), limit.left)
                return ready.call
            except Refused as refusal:
                if not ready.taken.done():
                    ready.taken.set_exception(refusal)
            finally:
                if not ready.taken.done():  # whoever pulled has given up
                    self._ready.appendleft(ready)
                    self._runtime.notify(READY_TO_PULL)

    async def _start(self, ready: _Ready) -> None:
        def check_still_waiting() -> None:
            check_deadline(-math.inf if ready.taken.done() else ready.deadline)

        await ready.admitted.start(check_still_waiting)
        ready.action.control.must_finish = ready.task.must_finish
        ready.taken.set_result(None)
        deputy.open_pulled(self._runtime.address, ready.call)
        self._family.begin(ready.action)
        self._runtime.spawn(self._hold(ready)).add_done_callback(lambda _: self._let_go(ready))

    async def _hold(self, ready: _Ready) -> None:
        """Wait until the program is done with a call, which may be after it was stopped.

        Until then the program is a deputy, or a cancel would let a caller use the agent's rights.
        """
        await ready.call.given_back.wait()

    def _let_go(self, ready: _Ready) -> None:
        deputy.close_pulled(self._runtime.address, ready.call)
        self._family.end(ready.action)
