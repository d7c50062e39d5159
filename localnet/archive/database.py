"""Opens a chain's file. Each block is one database transaction, so a crash leaves no half."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from localnet.archive import history, versions
from localnet.ledger import Block
from localnet.ledger.encoding import pack, unpack

_FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
{history.SCHEMA}
{versions.SCHEMA}
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# A committed block outlives the process. A power cut may lose the last few, but never the file.
_DURABLE = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
_TEMPORARY = "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF"


class Archive:
    """A chain's file, held under an exclusive lock.

    With `durable`, a stored block survives a crash. Raises sqlite3.Error if the file is in use, or
    is not a chain in our format.
    """

    def __init__(self, path: Path, *, durable: bool) -> None:
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)  # it holds the dispenser's key
        self._db = db = sqlite3.connect(path, timeout=0)
        try:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            db.executescript(_DURABLE if durable else _TEMPORARY)
            [found] = db.execute("PRAGMA user_version").fetchone()
            if not found:
                db.executescript(_SCHEMA)
            elif found != _FORMAT:
                raise sqlite3.DatabaseError(f"it is in format {found}, and we read {_FORMAT}")
        except sqlite3.Error:
            db.close()
            raise
        self.history = history.History(db)

    def close(self) -> None:
        self._db.close()

    def read_fact(self, name: str) -> Any:
        """The value that `write_fact` stored under this name, or None."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row and unpack(row[0])

    def write_fact(self, name: str, value: object) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, pack(value)))

    def append(self, block: Block) -> None:
        with self._db:
            self.history.append(block)
            versions.record(self._db, block.header.round, block.changes)

    def state(self, round_: int = versions.LATEST) -> versions.Snapshot:
        """The state after a round. By default it follows the newest."""
        return versions.Snapshot(self._db, round_)
