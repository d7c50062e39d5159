"""Which process has which request, so that each starts once, whoever dies.

A process that serves holds a numbered lock, and marks its jobs with the number. Whoever can take
that lock knows that their worker is dead, and frees them.

A worker takes the requests for its own tasks, and for tasks that nobody on this home has declared.
It leaves the others for their worker until their deadline, and then takes them to refuse them. An
agent with no tasks takes only paid requests that are past their deadline, to refund them, and
only if a task was ever declared on this home.

A request in doubt may be running in another home. If it was paid for, a refund from this one would
give the work away. So a paid one is left for a while, except in the last seconds that its caller
waits.
"""

import asyncio
import json
import sqlite3
import time
from collections.abc import Mapping
from itertools import count
from typing import NoReturn

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.homes import IS_CAUGHT_UP, OtherHomes
from algochat.agent.tasks.catalog import is_current
from algochat.agent.tasks.clock import Clock
from algochat.agent.tasks.declaration import Task
from algochat.chain.fees import MIN_FEE
from algochat.store.lock import Lock
from algochat.wire.request import MENU, Answer

TWIN_SECONDS = 1800  # after a request came, in which another home may still answer it
LAST_SECONDS = 10  # before its deadline: time for an answer to be confirmed and read
_LOOK_SECONDS = 1
# The values are the callers to pass over, this worker's tasks, `Clock.now`, the machine's time,
# and for `_NEW` the tasks that are safe to repeat.
_TAKEN = f"""
    sender NOT IN (SELECT value FROM json_each(?1)) AND {IS_CAUGHT_UP} AND iif(?2 = '[]',
        amount >= {MIN_FEE} AND NOT {{starts}} AND {{due}} <= ?3 AND EXISTS (SELECT 1 FROM tasks),
        task IN (SELECT value FROM json_each(?2)) OR {{due}} <= ?3
            OR coalesce(task, '') NOT IN (SELECT name FROM tasks WHERE {is_current("?4")}))
"""
_LEFT_TO_TWIN = f"""
    amount >= {MIN_FEE} AND round <= (SELECT round FROM doubt)
    AND ?3 < min(time, deadline) + {TWIN_SECONDS}
    AND (deadline <= ?3
        OR ?3 < deadline - {LAST_SECONDS} AND task NOT IN (SELECT value FROM json_each(?5)))
"""
_NEW = (
    "SELECT id FROM messages INDEXED BY messages_asked WHERE state = 'asked' AND task IS NOT NULL"
    f" AND {_TAKEN.format(starts='0', due='deadline')} AND NOT ({_LEFT_TO_TWIN})"
    " ORDER BY id LIMIT 1"
)
_ORPHAN_DUE = """iif(answer IS NOT NULL, 0, max(coalesce(deadline, 0),
    (SELECT coalesce(max(reviews.deadline), 0) FROM reviews WHERE reviews.request = txid)))"""
_ORPHAN = (
    "SELECT id FROM jobs CROSS JOIN messages ON txid = request WHERE worker IS NULL"
    f" AND {_TAKEN.format(starts='starts', due=_ORPHAN_DUE)} LIMIT 1"
)
_OTHER_WORKERS = "SELECT DISTINCT worker FROM jobs WHERE worker IS NOT NULL AND worker IS NOT ?"
_ANY_WAITING = (
    "SELECT 1 FROM jobs WHERE worker IS NULL"
    " UNION ALL SELECT 1 FROM messages WHERE state = 'asked' LIMIT 1"
)


class Jobs:
    def __init__(
        self, runtime: Runtime, homes: OtherHomes, clock: Clock, own_tasks: Mapping[str, Task]
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._homes = homes
        self._clock = clock
        self._own_tasks = own_tasks
        self._worker: int | None = None
        self._lock: Lock | None = None

    def stop(self) -> None:
        """Call this when every job of this process has stopped."""
        if self._lock:
            self._lock.release()

    async def watch_others(self) -> NoReturn:
        while True:
            for (worker,) in await self._runtime.until(
                lambda: self._db.rows(_OTHER_WORKERS, self._worker) or None
            ):
                if lock := self._free(worker):
                    lock.release()
            await asyncio.sleep(_LOOK_SECONDS)

    async def watch_deadlines(self) -> NoReturn:
        """A request that was left for another worker becomes this one's as time passes."""
        while True:
            await self._runtime.until(lambda: self._db.value(_ANY_WAITING))
            await asyncio.sleep(_LOOK_SECONDS)
            if self.next([]):
                self._runtime.notify()

    def next(self, busy: list[str]) -> int | None:
        """The id of the message to take next, from anyone but the `busy` callers."""
        with self._db.without_waiting():
            if not (self._homes.has_started and self._homes.may_hand_over()):
                return None
        return self._next(busy)

    def claim(self, busy: list[str]) -> sqlite3.Row | None:
        """The next request's row in `messages`, with its job's `starts` and `answer`."""
        if self.next(busy) is None:  # looking needs no lock
            return None
        if self._worker is None:
            self._worker, self._lock = next((n, lock) for n in count() if (lock := self._free(n)))
        with self._db.transaction():
            if (id_ := self._next(busy)) is None:
                return None
            take = "UPDATE messages SET state = 'done' WHERE id = ? RETURNING txid"
            self._db.run(
                "INSERT INTO jobs (request, worker) VALUES (?, ?)"
                " ON CONFLICT DO UPDATE SET worker = excluded.worker",
                *(self._db.value(take, id_), self._worker),
            )
            query = "SELECT * FROM messages JOIN jobs ON txid = request WHERE id = ?"
            return self._db.rows(query, id_)[0]

    def started(self, request: str) -> None:
        self._db.run("UPDATE jobs SET starts = starts + 1 WHERE request = ?", request)

    def has_started(self, request: str) -> bool:
        return bool(self._db.value("SELECT starts FROM jobs WHERE request = ?", request))

    def running(self) -> int:
        """How many tasks on this home have started, and have no answer yet."""
        return int(self._db.value("SELECT count(*) FROM jobs WHERE starts AND answer IS NULL"))

    def put_back(self, request: str) -> None:
        self._db.run("UPDATE jobs SET worker = NULL WHERE request = ?", request)

    def answered(self, request: str, answer: Answer) -> None:
        sealed = self._db.seal(answer.encode())
        self._db.run("UPDATE jobs SET answer = ? WHERE request = ?", sealed, request)

    def end(self, request: str, *, stray: bool = False) -> None:
        """Call this in a transaction. A `stray` request is kept only while there is room."""
        self._db.run("DELETE FROM jobs WHERE request = ?", request)
        if stray:
            self._db.run("UPDATE messages SET state = 'stray' WHERE txid = ?", request)

    def _next(self, busy: list[str]) -> int | None:
        values = json.dumps(busy), json.dumps(list(self._own_tasks)), self._clock.now(), time.time()
        safe = [MENU, *(name for name, task in self._own_tasks.items() if task.repeatable)]
        id_: int | None = self._db.value(_ORPHAN, *values)
        return id_ or self._db.value(_NEW, *values, json.dumps(safe))

    def _free(self, worker: int) -> Lock | None:
        """Take a worker's lock if it is dead, and free its jobs."""
        lock = self._db.lock(f"worker-{worker}")
        if not lock.acquire():
            return None
        try:
            with self._db.without_waiting():
                if self._db.run("UPDATE jobs SET worker = NULL WHERE worker = ?", worker):
                    self._runtime.notify()
        except BaseException:
            lock.release()
            raise
        return lock
