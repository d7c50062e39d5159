"""A lock between processes that the system releases when its holder dies.

SQLite has such a lock on every platform, so this is an empty database held in a transaction. A lock
made with flock(2) would not do in its place: on Linux it does not exclude a process that holds this
one.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from algochat.store.problems import explain, is_busy

_POLL_SECONDS = 0.1


class Lock:
    """The lock on one file. Two of these exclude each other even within one process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sql: sqlite3.Connection | None = None

    def acquire(self) -> bool:
        """Take the lock without waiting. Returns False if anyone holds it, this object included.

        Raises StoreUnavailable if the lock's file cannot be used.
        """
        if self._sql:
            return False
        try:
            if not self._path.exists():  # closing a second descriptor would drop the lock
                self._path.touch(mode=0o600)
            self._sql = sqlite3.connect(self._path, timeout=0, isolation_level=None)
            self._sql.execute("PRAGMA journal_mode = MEMORY")
            self._sql.execute("BEGIN IMMEDIATE")
        except (OSError, sqlite3.Error) as error:
            self.release()
            if isinstance(error, sqlite3.Error) and is_busy(error):
                return False
            raise explain(self._path, error) from error
        return True

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Wait for the lock, and hold it for a block."""
        while not self.acquire():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        """Release the lock and close its file, since a process may have hundreds of agents."""
        if self._sql:
            self._sql.close()
            self._sql = None
