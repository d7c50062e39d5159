"""A place in an agent's store for programs that are built on it."""

from collections.abc import Iterator, MutableMapping

from algochat.store.database import Database

NOTEBOOK_KEYS = "(SELECT key FROM notebooks)"  # for other tables' queries


class Notebook(MutableMapping[str, bytes]):
    """A named mapping in the store.

    Each change is on disk when the call returns. Values are encrypted, and keys are not.
    """

    def __init__(self, db: Database, name: str) -> None:
        self._db = db
        self._name = name

    def __getitem__(self, key: str) -> bytes:
        query = "SELECT value FROM notebooks WHERE book = ? AND key = ?"
        if (value := self._db.value(query, self._name, key)) is None:
            raise KeyError(key)
        return self._db.unseal(value)

    def __setitem__(self, key: str, value: bytes) -> None:
        row = (self._name, key, self._db.seal(value))
        self._db.run("INSERT OR REPLACE INTO notebooks VALUES (?, ?, ?)", *row)

    def __delitem__(self, key: str) -> None:
        if not self._db.run("DELETE FROM notebooks WHERE book = ? AND key = ?", self._name, key):
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        query = "SELECT key FROM notebooks WHERE book = ? ORDER BY key"
        return (key for (key,) in self._db.rows(query, self._name))

    def __len__(self) -> int:
        return int(self._db.value("SELECT count(*) FROM notebooks WHERE book = ?", self._name))
