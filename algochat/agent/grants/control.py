"""Stops an action when it is cancelled or its grant is revoked, and times its work.

Whoever learns of a reason calls `stop`. That cancels the code in the action's `stoppable` blocks,
which are its long waits and its task's function. Anything else finds out at `raise_if_stopped`.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from algochat.errors import Refused
from algochat.wire.request import Waiting

CANCELLED, REVOKED = "cancelled", "revoked"


class Halted(Refused):
    """Why an action was told to stop."""


class Control:
    """The live state of one action, which only its own process knows."""

    def __init__(self) -> None:
        self.has_started = False
        self.has_ended = False
        self.must_finish = False  # set when it starts, since until then anything can be stopped
        self.reasons: dict[str, Halted] = {}  # by code, in the order that they came
        self.reviews: set[str] = set()  # the ids of its own that it is waiting for
        self.below: Waiting | None = None  # whom a job that it started is waiting for
        self.on_change: Callable[[], None] = lambda: None
        self._blocks: dict[asyncio.Timeout, bool] = {}  # and whether a revocation always ends each
        self._limit: asyncio.Timeout | None = None
        self._seconds_left: float | None = None  # while the limit is paused
        self._waits = 0

    @property
    def stopped_by(self) -> Halted | None:
        return None if self.must_finish else next(iter(self.reasons.values()), None)

    @property
    def is_over(self) -> bool:
        """Whether it has ended or is being stopped, and so may start nothing more."""
        return self.has_ended or self.stopped_by is not None

    def stop(self, reason: Halted) -> None:
        self.reasons.setdefault(reason.code, reason)
        for block, needs_grant in self._blocks.items():
            if self._reason(needs_grant) and block.when() is None:
                block.reschedule(0)
        self.on_change()

    def raise_if_stopped(self) -> None:
        if reason := self.stopped_by:
            raise reason

    @asynccontextmanager
    async def stoppable(self, *, needs_grant: bool = False) -> AsyncIterator[None]:
        """Cancel the block if the action is stopped, and raise Halted.

        A revocation ends a block that `needs_grant`, even in a task that must finish.
        """
        if reason := self._reason(needs_grant):
            raise reason
        block = asyncio.timeout(None)  # which is asyncio's way to cancel part of a task
        try:
            async with block:
                self._blocks[block] = needs_grant
                try:
                    yield
                finally:
                    del self._blocks[block]
        except TimeoutError:
            if block.expired() and (reason := self._reason(needs_grant)):
                raise reason from None
            raise

    @asynccontextmanager
    async def running(self, limit: asyncio.Timeout) -> AsyncIterator[None]:
        """Run the action's work within a time limit, which does not count its `waiting`."""
        self.has_started = True
        try:
            async with self.stoppable(), limit:
                self._limit = limit
                self._pause_or_resume()
                yield
        finally:
            self._limit, self.has_ended = None, True
            self.on_change()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Pause the time limit, while the action waits for a person or for its caller."""
        self._waits += 1
        self._pause_or_resume()
        try:
            yield
        finally:
            self._waits -= 1
            self._pause_or_resume()

    def _pause_or_resume(self) -> None:
        if not (limit := self._limit) or limit.expired():
            return
        now, when = asyncio.get_running_loop().time(), limit.when()
        if self._waits and when is not None:
            self._seconds_left = when - now
            limit.reschedule(None)
        elif not self._waits and self._seconds_left is not None:
            limit.reschedule(now + self._seconds_left)
            self._seconds_left = None

    def _reason(self, needs_grant: bool) -> Halted | None:
        return self.stopped_by or (self.reasons.get(REVOKED) if needs_grant else None)
