"""Keeps each epoch's secret in a small file of its own, so that it can really be erased.

SQLite leaves what it deletes in its log and in free pages, and a reader can pin it there. So no
secret of an epoch is ever in the database. What is sealed under one may be, and dies with the file.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from algochat.errors import BadInput
from algochat.files import make_private_directory, write_private
from algochat.identity import Identity
from algochat.store.database import Database
from algochat.store.problems import explain

FOLDER = ".epochs"  # in place of the database's suffix


class SecretFiles:
    """The folder of those files. Change it only in a transaction, which keeps other writers out."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._folder = db.beside(FOLDER)

    def read(self, number: int) -> Identity | None:
        """The epoch's keys, or None if its file is missing or damaged."""
        with self._explained(), suppress(FileNotFoundError):
            sealed = (self._folder / str(number)).read_bytes()
            with suppress(BadInput):
                return Identity(self._db.unseal(sealed))
        return None

    def write(self, number: int, keys: Identity) -> None:
        with self._explained():
            make_private_directory(self._folder)
            write_private(self._folder / str(number), self._db.seal(keys.seed))

    def erase(self, through: int, *, sparing: set[int]) -> None:
        """Overwrite and remove the files up to a number, and any draft that a crash has left."""
        with self._explained():
            for path in self._folder.glob("*"):
                is_draft = path.name.startswith(".")
                if is_draft or (
                    path.name.isdecimal()
                    and int(path.name) <= through
                    and int(path.name) not in sparing
                ):
                    with path.open("r+b", buffering=0) as file:
                        file.write(bytes(path.stat().st_size))
                        os.fsync(file.fileno())
                    path.unlink()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise explain(self._folder, error) from error
