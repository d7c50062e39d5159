"""Runs an agent's background work, retries temporary faults, and wakes those who wait.

A waiter gives `until` a function that looks for what it wants, and names the topics that could
change the answer. Whoever makes such a change calls `notify` with its topic. A topic is an event's
class, or a `Topic` that is declared beside the table or queue that it is about. Another process on
the home cannot call `notify`, so a change by one wakes every waiter.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from algochat.agent.core.signing_keys import SigningKeys
from algochat.chain.connection import Chain
from algochat.chain.watcher import Watch
from algochat.errors import AlgoChatError, NodeUnavailable, StoreUnavailable, Timeout, stopped
from algochat.events import Event
from algochat.identity import Identity
from algochat.store.database import Database

log = logging.getLogger("algochat")

T = TypeVar("T")

_WATCH_SECONDS = 0.5
STORE_SECONDS = 30  # how long a caller's own call waits for a store that is locked or full
# The shortest and the longest pause before another try. A store recovers sooner than a node.
_NODE_PAUSES, _STORE_PAUSES = (0.5, 30.0), (0.01, 1.0)
_USUAL_LOCK_SECONDS = 2  # a shorter wait for a lock is not logged
_QUIET_SECONDS = 60  # between warnings about one kind of trouble


class Topic(NamedTuple):
    """Something that can be waited for."""

    description: str


Subject = Topic | type[Event]

ANY_CHANGE = Topic("Anything has happened")  # every topic wakes those who wait on this one
WORK_DONE = Topic("Some background work has ended, so the agent may be idle")
_EVERYONE = Topic("Another process has changed the store, or the agent has stopped")


class _Waiter(asyncio.Future[None]):
    """A future that may be woken more than once."""

    def wake(self, _: object = None) -> None:
        if not self.done():
            self.set_result(None)


class Runtime:
    """One running agent's key, chain and store, and the background work that uses them."""

    def __init__(
        self, identity: Identity, chain: Chain, db: Database, poll_seconds: float | None = None
    ) -> None:
        self.identity = identity
        self.address = identity.address
        self.chain = chain
        self.genesis_hash = chain.genesis.hash
        self.db = db
        self.signing_keys = SigningKeys(db, self.genesis_hash)
        self.is_authentic = self.signing_keys.is_authentic
        self._poll_seconds = poll_seconds
        self._tasks: set[asyncio.Task[Any]] = set()
        self._waiters: dict[Subject, set[asyncio.Event]] = {}  # by topic
        self._troubles: dict[object, AlgoChatError] = {}
        self._quiet_until: dict[str, float] = {}  # for each error code
        self._fatal: Exception | None = None
        self._awaited: set[asyncio.Future[Any]] = set()
        self._outcome_waiters: set[_Waiter] = set()
        self._changes: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []  # not yet stored
        self._shared_context = Context()  # for callbacks that use no context variable

    def follow(
        self, read: Callable[[int], Awaitable[None]], addresses: Callable[[], Collection[str]]
    ) -> asyncio.Task[None]:
        """In the background, call `read` with a new round whenever `addresses` may have news."""

        async def step(watch: Watch) -> None:
            through = await self.chain.watcher.next_round(watch)
            try:
                await read(through)
                watch.seen = through
            except NodeUnavailable:
                await self.chain.follower.params()  # it may be the round that is wrong
                raise

        async def forever() -> None:
            with self.chain.watcher.watch(addresses, self._poll_seconds) as watch:
                while True:
                    await self.retry(partial(step, watch))

        return self.spawn(forever())

    async def retry(
        self, attempt: Callable[[], Coroutine[Any, Any, T]], seconds: float = math.inf
    ) -> T:
        """Try until neither the node nor the store is unavailable, or `seconds` have passed."""
        pause, started, key = 0.0, time.monotonic(), object()
        try:
            while True:
                try:
                    return await attempt()
                except (NodeUnavailable, StoreUnavailable) as error:
                    pause, waited = _next_pause(error, pause), time.monotonic() - started
                    if waited + pause > seconds:
                        raise
                    if error.code != "store_busy" or waited > _USUAL_LOCK_SECONDS:
                        self.report(key, error)
                await asyncio.sleep(pause)
        finally:
            self.report(key, None)

    async def store(
        self, change: Callable[[], T], seconds: float = math.inf, *, from_chain: bool = False
    ) -> T:
        """Run `change` in a transaction, and again while the store is locked or full.

        Other work goes on meanwhile. `change` must be safe to run again after a rollback.
        """

        async def attempt() -> T:
            with self.db.without_waiting(), self.db.transaction(from_chain=from_chain):
                return change()

        return await self.retry(attempt, seconds)

    async def store_with_others(self, change: Callable[[], T]) -> T:
        """`store` a change that is `from_chain`, in one transaction with all that come with it.

        A block can settle hundreds of groups at once, and each commit writes whole pages.
        """
        if not self._changes:
            self.spawn(self._store_changes())
        result = asyncio.Future[T]()
        self._changes.append((change, result))
        return await result

    async def _store_changes(self) -> None:
        changes = self._changes  # more may join while the store is locked
        values = await self.store(lambda: [change() for change, _ in changes], from_chain=True)
        self._changes = []
        for (_, result), value in zip(changes, values, strict=True):
            if not result.cancelled():
                result.set_result(value)

    async def read(self, query: Callable[[], T]) -> T:
        """Run `query`, and again while the store is unavailable."""
        return (await self.until(lambda: (query(),), on=[]))[0]

    def report(self, key: object, trouble: AlgoChatError | None) -> None:
        """Log a fault that may be holding up mail, and add it to the message of any Timeout.

        The fault stands until None is reported under the same `key`.
        """
        if trouble is None:
            self._troubles.pop(key, None)
        else:
            self._troubles[key] = trouble
            self._warn(trouble)

    @property
    def is_running(self) -> bool:
        return self._fatal is None

    @property
    def troubles(self) -> list[AlgoChatError]:
        return list(self._troubles.values())

    def _warn(self, trouble: AlgoChatError) -> None:
        if time.monotonic() >= self._quiet_until.get(trouble.code, 0):
            self._quiet_until[trouble.code] = time.monotonic() + _QUIET_SECONDS
            passing = isinstance(trouble, NodeUnavailable | StoreUnavailable)
            log.warning("%s. %s.", trouble.message, "Still trying" if passing else trouble.fix)

    async def until(
        self,
        probe: Callable[[], T | None],
        timeout: float | None = None,
        *,
        on: Sequence[Subject],
        started: float | None = None,
        awaited: str = "",
        fix: str = "",
    ) -> T:
        """Wait until `probe` returns something, asking again `on` these topics. Raises Timeout.

        `timeout` runs from now, or from the `time.monotonic()` given as `started`.
        """
        spent, pause = 0 if started is None else time.monotonic() - started, 0.0
        trouble: AlgoChatError | None = None
        try:
            async with asyncio.timeout(None if timeout is None else timeout - spent):
                while self._fatal is None:
                    try:
                        with self.db.without_waiting():
                            found = probe()
                    except StoreUnavailable as error:
                        trouble, pause = error, _next_pause(error, pause)
                        if pause == _STORE_PAUSES[1]:
                            self._warn(error)
                        await asyncio.sleep(pause)
                        continue
                    if found is not None:
                        return found
                    trouble, pause = None, 0.0
                    await self._wait_for_notify({*on, _EVERYONE})
        except TimeoutError:
            message = f"No {awaited} came in {timeout:g} seconds"
            if trouble := trouble or next(reversed(self._troubles.values()), None):
                message, fix = f"{message}. {trouble.message}", trouble.fix
            raise Timeout("timeout", message, fix) from trouble
        raise self._fatal

    async def _wait_for_notify(self, topics: set[Subject]) -> None:
        woken = asyncio.Event()
        for topic in topics:
            self._waiters.setdefault(topic, set()).add(woken)
        try:
            await woken.wait()
        finally:
            for topic in topics:
                self._waiters[topic].remove(woken)
                if not self._waiters[topic]:
                    del self._waiters[topic]

    async def wait_or_stop(self, future: asyncio.Future[T]) -> T:
        """Await what background work will provide. It raises if the agent stops first."""
        if self._fatal and not future.done():
            future.cancel()  # so that the work is not done for a caller who was told otherwise
            raise self._fatal
        self._awaited.add(future)
        try:
            return await future
        finally:
            self._awaited.discard(future)

    async def wait_for_outcome(self, outcome: asyncio.Future[Any], timeout: float) -> None:
        """Wait until `outcome` is done, time is up or the agent stops. It is not cancelled."""
        if outcome.done() or self._fatal:
            return
        # Thousands of sends may wait here, and each object that they hold slows the collector.
        waiter, context = _Waiter(), self._shared_context
        outcome.add_done_callback(wake := waiter.wake, context=context)
        timer = waiter.get_loop().call_later(timeout, wake, context=context)
        self._outcome_waiters.add(waiter)
        try:
            await waiter
        finally:
            self._outcome_waiters.remove(waiter)
            timer.cancel()

    async def watch_store(self) -> NoReturn:
        """Wake the waiters when another process on this home has changed something."""
        version = self.db.value("PRAGMA data_version")
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if version != (version := self.db.value("PRAGMA data_version")):
                self.notify(_EVERYONE)

    def notify(self, *topics: Subject) -> None:
        """Wake those who wait on these topics.

        It is safe in a transaction: nothing is awaited in one, so they run only after it has ended.
        """
        for topic in (*topics, ANY_CHANGE):
            for woken in self._waiters.get(topic, ()):
                woken.set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` in the background. If it raises, every waiter gets the same error."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep_running(self, loop: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """`spawn` a loop, and start it again whenever the node or the store has stopped it."""

        async def run() -> None:
            while True:
                try:
                    await loop()
                    return
                except (NodeUnavailable, StoreUnavailable) as error:
                    self._warn(error)
                await asyncio.sleep(_STORE_PAUSES[1])

        self.spawn(run())

    async def close(self) -> None:
        self._stop(stopped())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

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
        self.notify(_EVERYONE)
        for future in self._awaited:
            if not future.done():
                future.set_exception(error)
        for waiter in self._outcome_waiters:
            waiter.wake()


def _next_pause(error: AlgoChatError, last: float) -> float:
    shortest, longest = _STORE_PAUSES if isinstance(error, StoreUnavailable) else _NODE_PAUSES
    return min(max(last * 2, shortest), longest)
