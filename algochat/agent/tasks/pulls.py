"""Holds requests that have passed, until the program asks for its next one."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pydantic import BaseModel

from algochat.agent.tasks import deputy
from algochat.agent.tasks.call import PulledCall
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.job import check_deadline
from algochat.agent.tasks.request import Request
from algochat.errors import Refused
from algochat.wire.request import Answer

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

_LOOK_SECONDS = 5  # between looks at the wall clock


class _Ready(NamedTuple):
    call: PulledCall
    recheck: Callable[[], Awaitable[None]]
    start: Callable[[], None]
    deadline: float
    taken: asyncio.Future[None]


class Pulls:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._ready: deque[_Ready] = deque()
        self._calls: set[PulledCall] = set()

    @property
    def idle(self) -> int:
        """How many requests are the program's to take or to finish."""
        return sum(call.is_open for call in self._calls)

    async def offer(
        self,
        task: Task,
        request: Request,
        arguments: BaseModel,
        recheck: Callable[[], Awaitable[None]],
        start: Callable[[], None],
        deadline: float,
    ) -> Answer:
        """Wait until the program has taken the request and finished it. Raises Refused."""
        call = PulledCall(self._desk, request, arguments)
        ready = _Ready(call, recheck, start, deadline, asyncio.Future())
        self._ready.append(ready)
        self._calls.add(call)
        self._runtime.notify()
        try:
            while not ready.taken.done():
                check_deadline(deadline)
                await asyncio.wait(
                    [ready.taken], timeout=min(deadline - time.time(), _LOOK_SECONDS)
                )
            ready.taken.result()
            return await self._desk.runner.watch(task, call, lambda: call.outcome)
        finally:
            ready.taken.cancel()
            call.outcome.cancel()
            self._calls.discard(call)
            deputy.close_pulled(self._runtime.address, call)
            with suppress(ValueError):
                self._ready.remove(ready)

    async def next(self, timeout: float | None) -> PulledCall:
        """A request is checked again and starts only now, however long it has waited."""
        started = time.monotonic()
        while True:
            ready = await self._runtime.until(
                lambda: self._ready.popleft() if self._ready else None,
                timeout,
                started=started,
                awaited="request",
                fix="Wait again",
            )
            try:
                left = math.inf if timeout is None else started + timeout - time.monotonic()
                if await self._runtime.retry(partial(self._start, ready), left):
                    return ready.call
            except Refused as refusal:
                if not ready.taken.done():
                    ready.taken.set_exception(refusal)
            finally:
                if not ready.taken.done():  # whoever pulled has given up
                    self._ready.appendleft(ready)
                    self._runtime.notify()

    async def _start(self, ready: _Ready) -> bool:
        await ready.recheck()
        check_deadline(ready.deadline)
        if ready.taken.done():
            return False
        ready.start()
        ready.taken.set_result(None)
        deputy.open_pulled(self._runtime.address, ready.call)
        return True
