"""A lock between processes that the system lets go of when its holder dies.

SQLite already has one for every platform, so this is an empty database held in a transaction.
"""

import sqlite3
from pathlib import Path


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sql: sqlite3.Connection | None = None

    def acquire(self) -> bool:
        """Take it if it is free. It is not, while this object holds it."""
        if self._sql and self._sql.in_transaction:
            return False
        try:
            if self._sql is None:
                self._sql = sqlite3.connect(self._path, timeout=0, isolation_level=None)
                self._sql.execute("PRAGMA journal_mode = MEMORY")
            self._sql.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            self.release()
            return False
        return True

    def release(self, *, for_now: bool = False) -> None:
        """With `for_now` the file stays open, which makes the next `acquire` quicker."""
        if self._sql and for_now:
            self._sql.rollback()
        elif self._sql:
            self._sql.close()
            self._sql = None
