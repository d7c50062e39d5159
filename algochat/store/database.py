"""One agent's SQLite state on one network. Several processes may have it open."""

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from algochat.errors import BadInput
from algochat.files import explained, make_private_directory
from algochat.identity import Identity
from algochat.store.lock import Lock

VERSION = 2
_LOCK_WAIT_SECONDS = 30
_MAX_NODE_LAG = 100  # rounds
_FIX = "Free some space, or restore the file; without it, only the history comes back"


class Database:
    def __init__(
        self, directory: Path, identity: Identity, genesis_hash: bytes, round_: int
    ) -> None:
        """Open the state, or make it with `round_` as the round of its birth."""
        if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
            message = f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 is needed"
            raise BadInput("old_sqlite", message, "Use a newer build of Python")
        self._path = directory / "networks" / genesis_hash.hex() / f"{identity.address}.db"
        self.owner = identity.address
        self._box = Aead(identity.secret(b"storage"))
        _touch(self._path)
        self.handling_lock = Lock(_touch(self._path.with_suffix(".lock")))
        self._sql = sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        self._sql.row_factory = sqlite3.Row
        try:
            self._use_wal()
            self.run("PRAGMA synchronous = FULL")
            self.run("PRAGMA foreign_keys = ON")
            self._prepare(round_)
        except BadInput:
            self.close()
            raise
        self.birth_round: int = self.value("SELECT round FROM birth")
        self.birth_ms: int = self.value("SELECT time_ms FROM birth")

    def close(self) -> None:
        self.handling_lock.release()
        self._sql.close()

    def lock(self, name: str) -> Lock:
        """A lock among the processes on this state. The caller releases it."""
        return Lock(_touch(self._path.with_suffix(f".{name}.lock")))

    def run(self, statement: str, *values: object) -> int:
        """Returns the number of rows changed."""
        return self._execute(statement, values).rowcount

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._sql.executemany(statement, rows)
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from error

    def rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        return self._execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self, *, from_chain: bool = False) -> Iterator[None]:
        """All or nothing, with other processes kept out. Never await inside one.

        What is only copied `from_chain` does not wait for the disk: after a power cut it is read
        again, and the next commit of any other kind takes it to the disk first.
        """
        if from_chain:
            self.run("PRAGMA synchronous = NORMAL")
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT")
        finally:
            self._sql.rollback()
            if from_chain:
                self.run("PRAGMA synchronous = FULL")

    def seal(self, data: bytes) -> bytes:
        return bytes(self._box.encrypt(data))

    def unseal(self, data: bytes) -> bytes:
        try:
            return self._box.decrypt(data)
        except CryptoError:
            raise BadInput("bad_store", f"{self._path} has a damaged entry", _FIX) from None

    def _execute(self, statement: str, values: tuple[object, ...]) -> sqlite3.Cursor:
        try:
            return self._sql.execute(statement, values)
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.DatabaseError) -> BadInput:
        message = f"Cannot use {self._path}: {error}"
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return BadInput("store_busy", message, "Stop the process that holds it")
        return BadInput("bad_store", message, _FIX)

    def _use_wal(self) -> None:
        """When two processes switch a new file at once, SQLite fails one without waiting."""
        for patience in reversed(range(100)):
            try:
                self.run("PRAGMA journal_mode = WAL")
                return
            except BadInput as error:
                if error.code != "store_busy" or not patience:
                    raise
            time.sleep(0.01)

    def _prepare(self, round_: int) -> None:
        with self.transaction():
            version = self.value("PRAGMA user_version")
            if version > VERSION:
                message = f"{self._path} was written by a newer release"
                raise BadInput("bad_store", message, "Upgrade algochat")
            for step in range(version + 1, VERSION + 1):
                for statement in _migration(step).split(";\n"):
                    self.run(statement)
                self.run(f"PRAGMA user_version = {step}")
            if version == 0:
                self.run("INSERT INTO birth VALUES (?, ?)", round_, int(time.time() * 1000))
            # A node that once gave a round far in the future must not leave the home deaf.
            self.run(
                "UPDATE birth SET round = ? WHERE round > ? + ?", round_, round_, _MAX_NODE_LAG
            )


def _touch(path: Path) -> Path:
    with explained(f"write to {path.parent}", "Check its permissions, or set ALGOCHAT_HOME"):
        make_private_directory(path.parent)
        if not path.exists():  # closing a second descriptor would drop SQLite's locks
            path.touch(mode=0o600)
    return path


def _migration(version: int) -> str:
    """The SQL that leads to `version` from the one before: a file for each topic."""
    scripts = files(__package__).joinpath("migrations").iterdir()
    own = [path for path in scripts if re.match(rf"{version}\b", path.name)]
    return "".join(path.read_text() for path in sorted(own, key=lambda path: path.name))
