"""The directory that a chain lives in. Its owner may keep other things there too."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from localnet.archive import Archive
from localnet.errors import LocalnetError

STATE = "localnet-state"  # a folder for clients' files, which is erased with the chain
_CHAIN = "localnet-chain.sqlite"


def open_chain(directory: Path, *, durable: bool) -> Archive:
    with _explained(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / STATE).mkdir(mode=0o700, exist_ok=True)
        return Archive(directory / _CHAIN, durable=durable)


def erase_chain(directory: str | os.PathLike[str]) -> None:
    """Delete the chain in a directory, and nothing else. Raises LocalnetError if it is running."""
    chain = Path(directory, _CHAIN)
    with _explained(chain.parent):
        if not chain.exists():
            return
        try:
            Archive(chain, durable=True).close()
        except sqlite3.Error as error:
            if _is_busy(error):  # any other damage is a reason to erase it
                raise
        with suppress(FileNotFoundError):
            shutil.rmtree(chain.with_name(STATE))
        chain.with_name(f"{_CHAIN}-wal").unlink(missing_ok=True)
        chain.unlink()


@contextmanager
def _explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if _is_busy(error):
            raise LocalnetError(
                f"another localnet is running in {directory}",
                code="already_running",
                fix="Use that one, stop it, or choose another directory.",
            ) from None
        raise LocalnetError(
            f"cannot use the chain in {directory}: {getattr(error, 'strerror', error)}",
            code="bad_directory",
            fix="Choose a directory that you can write to, or reset the chain if it is damaged.",
        ) from None


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
