"""Turns an error from SQLite or the system into ours, with its real cause."""

import errno
import os
import sqlite3
from pathlib import Path

from algochat.errors import AlgoChatError, BadInput, StoreUnavailable, stopped


def is_busy(error: sqlite3.Error) -> bool:
    return _kind(error) in ("BUSY", "LOCKED", "PROTOCOL")


def explain(path: Path, error: sqlite3.Error | OSError) -> AlgoChatError:
    """The error to raise for a failure at `path`: a StoreUnavailable if trying again may work."""
    if isinstance(error, sqlite3.ProgrammingError) and "thread" in str(error):
        return BadInput(
            "wrong_thread",
            "The agent was used from a thread other than its event loop's",
            "Give the thread `algochat.sync.blocking(agent)`, made on that loop",
        )
    if isinstance(error, sqlite3.ProgrammingError) and "closed" in str(error):
        return stopped()
    if isinstance(error, sqlite3.Error) and is_busy(error):
        return locked(path)
    if _is_out_of_descriptors():
        return StoreUnavailable(
            "too_many_files",
            f"This process cannot open {path}, since it has too many files open",
            "Raise the limit with `ulimit -n`: each running agent needs four",
        )
    if isinstance(error, OSError) or _kind(error) in ("FULL", "IOERR", "CANTOPEN", "READONLY"):
        return StoreUnavailable(
            "store_unwritable",
            f"Cannot write to {path.parent}: {getattr(error, 'strerror', None) or error}",
            "Free some space or check its permissions, or set ALGOCHAT_HOME",
        )
    return damaged(path, f"is damaged ({error})")


def locked(path: Path) -> StoreUnavailable:
    message = f"Another process holds the lock on {path}"
    return StoreUnavailable("store_busy", message, "Let that process go on, or stop it")


def damaged(path: Path, how: str) -> BadInput:
    fix = "Put back a copy of it, or move it away to start again from what the chain holds"
    return BadInput("bad_store", f"{path} {how}", fix)


def _kind(error: sqlite3.Error) -> str:
    """The primary result code: "IOERR" for SQLITE_IOERR_WRITE."""
    return str(getattr(error, "sqlite_errorname", "SQLITE_ERROR")).split("_")[1]


def _is_out_of_descriptors() -> bool:
    """SQLite says only that it cannot open a file, so we try to open one ourselves."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)
    return False
