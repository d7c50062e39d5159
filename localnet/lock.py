"""A lock between processes that the system lets go of when its holder dies.

SQLite has one for every platform, so this is an empty database held in a transaction.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

__all__ = ["acquire"]


def acquire(path: Path, *, seconds: float = 0) -> "closing[sqlite3.Connection] | None":
    """The lock, to be held in a `with` block, or None if it is not free in time."""
    held = sqlite3.connect(path, timeout=seconds, isolation_level=None)
    try:
        held.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        held.close()
        return None
    return closing(held)
