"""A lock between processes that the system lets go of when its holder dies.

SQLite already has one for every platform, so this is an empty database held in a transaction.
"""

import sqlite3
from pathlib import Path

from algochat.store.problems import explain, is_busy


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sql: sqlite3.Connection | None = None

    def acquire(self) -> bool:
        """Take it if it is free. It is not, while this object holds it.

        Raises StoreUnavailable if that cannot be found out.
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

    def release(self) -> None:
        """This closes the file too, since a process may have hundreds of agents."""
        if self._sql:
            self._sql.close()
            self._sql = None
