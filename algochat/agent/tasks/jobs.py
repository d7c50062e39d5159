"""Which process has which request, so that each starts once, whoever dies.

A process that serves holds a numbered lock, and marks its jobs with the number. Whoever can take
that lock knows that their worker is dead, and frees them.
"""

import asyncio
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NoReturn

from algochat.agent.session import Session
from algochat.store.lock import Lock
from algochat.wire.request import Answer

_LOOK_SECONDS = 1
_NOT_BUSY = "sender NOT IN (SELECT value FROM json_each(?))"
_ORPHAN = (
    f"SELECT request FROM jobs JOIN messages ON txid = request WHERE worker IS NULL AND {_NOT_BUSY}"
)
_NEW = f"SELECT txid FROM messages WHERE state = 'asked' AND {_NOT_BUSY} ORDER BY id"


class Jobs:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._db = session.db
        self._worker: int | None = None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Be a worker. Every job of this process must have stopped before the block ends."""
        self._worker, lock = next((n, lock) for n in count() if (lock := self._free(n)))
        try:
            yield
        finally:
            lock.release()

    async def watch_others(self) -> NoReturn:
        query = "SELECT DISTINCT worker FROM jobs WHERE worker != ?"
        while True:
            for (worker,) in await self._session.until(
                lambda: self._db.rows(query, self._worker) or None
            ):
                if lock := self._free(worker):
                    lock.release()
            await asyncio.sleep(_LOOK_SECONDS)

    def next(self, busy: list[str]) -> str | None:
        """The request to take next, from anyone but the `busy` callers."""
        found = (self._db.value(f"{query} LIMIT 1", json.dumps(busy)) for query in (_ORPHAN, _NEW))
        return next(filter(None, found), None)

    def claim(self, busy: list[str]) -> sqlite3.Row | None:
        """The next request's row in `messages`, with its job's `starts` and `answer`."""
        if self.next(busy) is None:  # looking needs no lock
            return None
        with self._db.transaction():
            if (request := self.next(busy)) is None:
                return None
            self._db.run("UPDATE messages SET state = 'done' WHERE txid = ?", request)
            self._db.run(
                "INSERT INTO jobs (request, worker) VALUES (?, ?)"
                " ON CONFLICT DO UPDATE SET worker = excluded.worker",
                request,
                self._worker,
            )
            query = "SELECT * FROM messages JOIN jobs ON txid = request WHERE txid = ?"
            return self._db.rows(query, request)[0]

    def started(self, request: str) -> None:
        self._db.run("UPDATE jobs SET starts = starts + 1 WHERE request = ?", request)

    def has_started(self, request: str) -> bool:
        return bool(self._db.value("SELECT starts FROM jobs WHERE request = ?", request))

    def put_back(self, request: str) -> None:
        self._db.run("UPDATE jobs SET worker = NULL WHERE request = ?", request)

    def answered(self, request: str, answer: Answer) -> None:
        sealed = self._db.seal(answer.encode())
        self._db.run("UPDATE jobs SET answer = ? WHERE request = ?", sealed, request)

    def end(self, request: str, *, stray: bool = False) -> None:
        """A `stray` request earned nothing, and is kept only while there is room."""
        with self._db.transaction():
            self._db.run("DELETE FROM jobs WHERE request = ?", request)
            if stray:
                self._db.run("UPDATE messages SET state = 'stray' WHERE txid = ?", request)

    def _free(self, worker: int) -> Lock | None:
        """Take a worker's lock if it is dead, and free its jobs."""
        lock = self._db.lock(f"worker-{worker}")
        if not lock.acquire():
            return None
        if self._db.run("UPDATE jobs SET worker = NULL WHERE worker = ?", worker):
            self._session.notify()
        return lock
