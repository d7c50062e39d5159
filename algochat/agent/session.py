"""What the parts of a running agent share: its key, its chain, its store and its waiting."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

from algochat.chain.connection import Chain
from algochat.errors import AlgoChatError, NodeUnavailable, Timeout
from algochat.identity import Identity
from algochat.store.database import Database
from algochat.wire.payment import Payment

log = logging.getLogger("algochat")

T = TypeVar("T")
Absorb = Callable[[list[Payment]], None]
Prepare = Callable[[list[Payment]], Awaitable[None]]

_WATCH_SECONDS = 0.5
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


class Session:
    def __init__(self, identity: Identity, chain: Chain, db: Database) -> None:
        self.identity = identity
        self.address = identity.address
        self.chain = chain
        self.genesis_hash = chain.genesis.hash
        self.db = db
        self._read: dict[str, int] = {}  # ahead of the stored cursors by rounds that held nothing
        self._readers = WeakValueDictionary[str, asyncio.Lock]()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()
        self._trouble: NodeUnavailable | None = None
        self._quiet_until = 0.0
        self._fatal: Exception | None = None
        self._promises: set[asyncio.Future[Any]] = set()

    async def catch_up(
        self,
        address: str,
        absorb: Absorb,
        through: int | None = None,
        prepare: Prepare | None = None,
    ) -> None:
        """Give `absorb` what the address has had since the last read, up to now.

        It runs in the transaction that moves the cursor, so it sees each payment exactly once,
        even with another process reading the same address. `prepare` sees them first, and may wait.
        """
        if through is None:
            through = await self.chain.latest_round()
        if self.cursor(address) >= through:
            return
        async with self._readers.setdefault(address, asyncio.Lock()):
            after = self._read[address] = max(self.cursor(address), self.stored_cursor(address))
            async for batch in self.chain.reader.oldest_first(address, after, through):
                if batch.payments:
                    if prepare:
                        await prepare(batch.payments)
                    with self.db.transaction(from_chain=True):
                        done = self.stored_cursor(address)
                        absorb([payment for payment in batch.payments if payment.round > done])
                        self._store_cursor(address, batch.through)
                    self.notify()
                self._read[address] = batch.through

    def cursor(self, address: str) -> int:
        """The round up to which this process knows the address to have been read."""
        if address not in self._read:
            self._read[address] = self.stored_cursor(address)
        return self._read[address]

    def follow(self, read: Callable[[int], Awaitable[None]]) -> asyncio.Task[None]:
        """Call `read` with the newest round whenever there is a new one, in the background."""
        seen = -1

        async def step() -> None:
            nonlocal seen
            follower = self.chain.follower
            await follower.wait_past(seen)
            try:
                await read(through := follower.round)
                seen = through
            except NodeUnavailable:
                await follower.params()  # it may be the round that is wrong
                raise

        async def forever() -> None:
            while True:
                await self.persist(step)

        return self.spawn(forever())

    async def persist(
        self, attempt: Callable[[], Coroutine[Any, Any, T]], seconds: float = math.inf
    ) -> T:
        """Try until the node answers or `seconds` have passed, pausing longer each time."""
        pause, deadline = _FIRST_PAUSE_SECONDS, time.monotonic() + seconds
        while True:
            try:
                result = await attempt()
            except NodeUnavailable as error:
                if time.monotonic() + pause > deadline:
                    raise
                if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _LONGEST_PAUSE_SECONDS * 2
                    log.warning("%s. Still trying.", error.message)
                self._trouble = error
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            else:
                self._trouble = None
                return result

    async def until(
        self,
        probe: Callable[[], T | None],
        timeout: float | None = None,
        *,
        started: float | None = None,
        awaited: str = "",
        fix: str = "",
    ) -> T:
        """Wait for the store to hold what `probe` looks for. Raises Timeout.

        `timeout` runs from now, or from the `time.monotonic()` given as `started`.
        """
        spent = 0 if started is None else time.monotonic() - started
        try:
            async with asyncio.timeout(None if timeout is None else timeout - spent):
                while self._fatal is None:
                    if (found := probe()) is not None:
                        return found
                    await self._changed.wait()
        except TimeoutError:
            message = f"No {awaited} came in {timeout:g} seconds"
            if self._trouble:
                message, fix = f"{message}. {self._trouble.message}", self._trouble.fix
            raise Timeout("timeout", message, fix) from self._trouble
        raise self._fatal

    async def watched(self, promise: asyncio.Future[T]) -> T:
        """Await what background work will provide. It raises if the agent stops first."""
        if self._fatal and not promise.done():
            raise self._fatal
        self._promises.add(promise)
        try:
            return await promise
        finally:
            self._promises.discard(promise)

    async def outlive(self, outcome: asyncio.Future[Any], timeout: float) -> None:
        """Wait until it is done, the time is up or the agent stops. It is never cancelled."""
        if outcome.done():
            return
        waiter = asyncio.Future[None]()

        def wake(_: object = None) -> None:
            if not waiter.done():
                waiter.set_result(None)

        outcome.add_done_callback(wake)
        timer = asyncio.get_running_loop().call_later(timeout, wake)
        try:
            with suppress(Exception):
                await self.watched(waiter)
        finally:
            timer.cancel()

    async def watch_store(self) -> NoReturn:
        """Wake the waiters when another process on this home has changed something."""
        version = self.db.value("PRAGMA data_version")
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if version != (version := self.db.value("PRAGMA data_version")):
                self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run until the agent stops. If the work raises, so does everything that is waiting."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self) -> None:
        self._stop(
            AlgoChatError("not_running", "The agent has stopped", "Use it inside `async with`")
        )
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with self.db.transaction(from_chain=True):
            for address, round_ in self._read.items():
                self._store_cursor(address, round_)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if (
            not task.cancelled()
            and isinstance(error := task.exception(), Exception)
            and not self._fatal
        ):
            log.error("The agent has stopped receiving: %s", error)
            self._stop(error)

    def _stop(self, error: Exception) -> None:
        self._fatal = error
        self.notify()
        for promise in self._promises:
            if not promise.done():
                promise.set_exception(error)

    def stored_cursor(self, address: str) -> int:
        return self.db.value("SELECT round FROM cursors WHERE address = ?", address) or 0

    def _store_cursor(self, address: str, round_: int) -> None:
        self.db.run(
            "INSERT INTO cursors VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET round = max(round, excluded.round)",
            address,
            round_,
        )
