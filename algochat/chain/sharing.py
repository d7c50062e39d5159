"""Requests that several callers wait for, and that go on when one of those is cancelled."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class SharedRequests:
    """Owns the tasks of such requests, and cancels those that are left when it is closed."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unsent: dict[object, asyncio.Task[Any]] = {}

    def start(self, request: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a request until it ends or `close` is called. Await it through `asyncio.shield`."""
        task = asyncio.create_task(request)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # Waiters get the error through their shields; when all have left, nobody needs it.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def fresh(
        self, ask: Callable[[], Coroutine[Any, Any, T]], turn: asyncio.Semaphore | None = None
    ) -> T:
        """Call `ask` once for all who want it at this moment, or while it waits for its `turn`.

        A caller never joins a request that has been sent, so no answer is older than its question.
        """

        async def send() -> T:
            async with turn or nullcontext():
                del self._unsent[ask]
                return await ask()

        if ask not in self._unsent:
            self._unsent[ask] = self.start(send())
        answer: T = await asyncio.shield(self._unsent[ask])
        return answer

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
