"""One agent's SQLite state on one network. Several processes may have it open.

SQLite blocks its thread while it waits for another process's lock, and that thread runs the event
loop. So asynchronous code makes its changes `without_waiting`, and tries again after a sleep.
"""

import asyncio
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, TypeVar

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from algochat.errors import BadInput, StoreUnavailable, forked
from algochat.files import make_private_directory
from algochat.identity import Identity
from algochat.store.lock import Lock
from algochat.store.problems import damaged, explain, is_busy, locked

T = TypeVar("T")
VERSION = 9
UNBORN = 2**62  # the birth round of a home that has not yet read the chain to its end

_ATTEMPT_SECONDS = 0.02  # how long SQLite itself waits for a lock
_BLOCKING_SECONDS = 2  # how long a synchronous call, such as `trust`, waits for it
# Ids are random, so a burst of mail touches pages all over each index. SQLite may keep this many of
# them, of 4 KiB each, in memory and in its log. Its own defaults are 500 and 1,000.
_BUSY_PAGES = 8000
_OPEN_SECONDS = 60  # another process may be migrating a large store

_connections: dict["Database", int] = {}  # those that are open, with the process that opened each


class Database:
    """A connection to one agent's store, which also encrypts ("seals") the secrets kept in it.

    Any call raises StoreUnavailable for a fault that may pass, and has then changed nothing.
    """

    def __init__(self, directory: Path, identity: Identity, genesis_hash: bytes) -> None:
        if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING
            message = f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 is needed"
            raise BadInput("old_sqlite", message, "Use a newer build of Python")
        self._path = database_path(directory, identity.address, genesis_hash)
        self._refuse_if_inherited()
        self.owner = identity.address
        self._box = Aead(identity.secret(b"storage"))
        self._waits = True
        self._gave_up_at: int | None = None
        self.handling_lock = Lock(self._path.with_suffix(".lock"))
        try:
            self._create()
            self._sql = sqlite3.connect(self._path, _ATTEMPT_SECONDS, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise explain(self._path, error) from error
        _connections[self] = os.getpid()
        self._sql.row_factory = sqlite3.Row
        try:
            with self.without_waiting():
                self.run("PRAGMA journal_mode = WAL")
                self.run("PRAGMA synchronous = FULL")
                self.run("PRAGMA foreign_keys = ON")
                self.run(f"PRAGMA cache_size = {_BUSY_PAGES}")
                self.run(f"PRAGMA wal_autocheckpoint = {_BUSY_PAGES}")
                if self.value("PRAGMA user_version") != VERSION:
                    self._migrate()
        except BadInput:
            self.close()
            raise

    @classmethod
    async def open(cls, directory: Path, identity: Identity, genesis_hash: bytes) -> Self:
        """Open the store, waiting for any process that has it locked."""
        deadline = time.monotonic() + _OPEN_SECONDS
        while True:
            try:
                return cls(directory, identity, genesis_hash)
            except StoreUnavailable as error:
                if error.code != "store_busy" or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_ATTEMPT_SECONDS * 5)

    @property
    def path(self) -> Path:
        return self._path

    @property
    def birth_round(self) -> int:
        """The round at which this home first caught up with the chain, or UNBORN."""
        return int(self.value("SELECT round FROM birth"))

    @property
    def birth_ms(self) -> int:
        """The time since which this home has a complete record of what its key has done."""
        return int(self.value("SELECT time_ms FROM birth"))

    def set_birth_round(self, round_: int) -> None:
        """Set the birth round, unless it is earlier already."""
        self.run("UPDATE birth SET round = ?1 WHERE round > ?1", round_)

    def set_birth_ms(self, time_ms: int) -> None:
        """Set the birth time, unless it is later already."""
        self.run("UPDATE birth SET time_ms = max(time_ms, ?)", time_ms)

    @property
    def size(self) -> int:
        """The bytes of its file, once the log has been written into that."""
        return int(self.value("PRAGMA page_count") * self.value("PRAGMA page_size"))

    async def shrink(self, *, rewrite: bool) -> None:
        """Empty the log, after rewriting the file without its unused space if asked to.

        Only then is what was deleted gone from both. Meanwhile others can read, but not write.
        """

        def run() -> bool:
            with closing(sqlite3.connect(self._path, _BLOCKING_SECONDS)) as sql:
                if rewrite:
                    sql.execute("VACUUM")
                return not sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        try:
            if not await asyncio.to_thread(run):  # a reader holds the old pages in place
                raise locked(self._path)
        except sqlite3.Error as error:
            raise explain(self._path, error) from error

    def close(self) -> None:
        self.handling_lock.release()
        self._sql.close()
        _connections.pop(self, None)

    def lock(self, name: str) -> Lock:
        """A named lock among the processes that share this store. The caller releases it."""
        return Lock(self.beside(f".{name}.lock"))

    def beside(self, suffix: str) -> Path:
        """The path of a file or folder that belongs with this store."""
        return self._path.with_suffix(suffix)

    def run(self, statement: str, *values: object) -> int:
        """Run a statement, and return the number of rows that it changed."""
        return self._attempt(lambda: self._sql.execute(statement, values).rowcount)

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """Run a statement once for each row. Call this in a transaction."""
        self._attempt(lambda: self._sql.executemany(statement, rows))

    def rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        return self._attempt(lambda: self._sql.execute(statement, values).fetchall())

    def value(self, statement: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(statement, *values)
        return rows[0][0] if rows else None

    def value_by_name(self, statement: str, values: Mapping[str, object]) -> Any:
        """`value`, for a statement that has named parameters and always gives a row."""
        return self._attempt(lambda: self._sql.execute(statement, values).fetchall())[0][0]

    @contextmanager
    def transaction(self, *, from_chain: bool = False) -> Iterator[None]:
        """Make a block's changes atomically, with other writers kept out. Never await inside it.

        Pass `from_chain` if the block only copies from the chain. Its commit then does not wait for
        the disk: what a power cut loses is read again, and the next ordinary commit syncs it.
        """
        if from_chain:
            self.run("PRAGMA synchronous = NORMAL")
        try:
            self.run("BEGIN IMMEDIATE")
            yield
            self.run("COMMIT")
        finally:
            self._attempt(self._sql.rollback)
            if from_chain:
                self.run("PRAGMA synchronous = FULL")

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Raise `store_busy` at once, for a caller that will try again. Never await inside it."""
        before, self._waits = self._waits, False
        try:
            yield
        finally:
            self._waits = before

    def seal(self, data: bytes) -> bytes:
        return bytes(self._box.encrypt(data))

    def unseal(self, data: bytes) -> bytes:
        try:
            return self._box.decrypt(data)
        except CryptoError:
            raise damaged(self._path, "has a damaged entry") from None

    def _attempt(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + _BLOCKING_SECONDS
        while True:
            try:
                return call()
            except sqlite3.Error as error:
                if not (is_busy(error) and self._keeps_waiting(deadline)):
                    raise explain(self._path, error) from error

    def _keeps_waiting(self, deadline: float) -> bool:
        """Whether to go on waiting. After one timeout, no call waits until a write succeeds."""
        if time.monotonic() > deadline:
            self._gave_up_at = self._sql.total_changes
        return self._waits and self._gave_up_at != self._sql.total_changes

    def _refuse_if_inherited(self) -> None:
        """After a fork SQLite believes that it has the parent's locks, and can damage the file."""
        here = os.getpid()
        for other, process in list(_connections.items()):
            if process != here and other._path.resolve() == self._path.resolve():
                raise forked()

    def _create(self) -> None:
        """Make the file if there is none. An empty file is being made, or has been truncated."""
        path = self._path
        if path.exists() and path.stat().st_size:
            return
        make_private_directory(path.parent)
        if not self.handling_lock.acquire():
            raise locked(path)
        try:
            if not path.exists():
                try:
                    path.touch(mode=0o600)
                    with closing(sqlite3.connect(path)) as sql:
                        sql.execute("PRAGMA journal_mode = WAL")
                except sqlite3.Error:
                    path.unlink()
                    raise
            elif not path.stat().st_size:
                raise damaged(path, "is empty, so its contacts, roots and records are gone")
        finally:
            self.handling_lock.release()

    def _migrate(self) -> None:
        with self.transaction():
            version = self.value("PRAGMA user_version")
            if version > VERSION:
                message = f"{self._path} was written by a newer release"
                raise BadInput("bad_store", message, "Upgrade algochat")
            for step in range(version + 1, VERSION + 1):
                for statement in migration(step):
                    self.run(statement)
                self.run(f"PRAGMA user_version = {step}")
            if version == 0:
                self.run("INSERT INTO birth VALUES (?, ?)", UNBORN, int(time.time() * 1000))


def migration(version: int) -> list[str]:
    """The statements that lead to `version` from the one before: a file for each topic."""
    scripts = files(__package__).joinpath("migrations").iterdir()
    own = [path for path in scripts if re.match(rf"{version}\b", path.name)]
    text = "".join(path.read_text() for path in sorted(own, key=lambda path: path.name))
    return text.split(";\n")


def connect_existing(path: Path) -> sqlite3.Connection:
    """A plain connection, for reading without the key. It makes no file, and migrates none."""
    address = f"{path.absolute().as_uri()}?mode=rw"  # a read-only one would leave its log behind
    return sqlite3.connect(address, _BLOCKING_SECONDS, isolation_level=None, uri=True)


def database_path(directory: Path, address: str, genesis_hash: bytes) -> Path:
    return directory / "networks" / genesis_hash.hex() / f"{address}.db"


def stored_networks(directory: Path, address: str) -> set[bytes]:
    """The genesis hashes of the networks for which a home has a store of this address."""
    paths = directory.glob(f"networks/{'[0-9a-f]' * 64}/{address}.db")
    return {bytes.fromhex(path.parent.name) for path in paths}
