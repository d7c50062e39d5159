"""Records the newest revision of each entry on chain or in a library, against rollbacks."""

from typing import NamedTuple

from algochat.agent.peers import doubts
from algochat.store.database import Database


class Seen(NamedTuple):
    """An entry's newest revision, and the asset that holds it, if one does."""

    serial: int = 0
    asset: int | None = None


class Revisions:
    """The owner of `memory_revisions`, whose rows outlive the entries that are deleted."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def last(self, slot: bytes) -> Seen:
        query = "SELECT serial, asset FROM memory_revisions WHERE slot = ?"
        rows = self._db.rows(query, slot)
        return Seen(*rows[0]) if rows else Seen()

    def record(
        self, slot: bytes, serial: int, asset: int | None = None, foreign_round: int | None = None
    ) -> None:
        query = "INSERT OR REPLACE INTO memory_revisions VALUES (?, ?, ?, ?)"
        self._db.run(query, slot, serial, asset, foreign_round)

    def doubted_assets(self) -> list[int]:
        """Those that were last written elsewhere, while a thief may have had the account's key."""
        db = self._db
        if not doubts.stolen_through(db, db.owner):
            return []
        query = f"SELECT asset FROM memory_revisions WHERE {doubts.doubted('?', 'foreign_round')}"
        return [asset for (asset,) in db.rows(query, db.owner) if asset]

    def slots_on_chain(self) -> list[bytes]:
        query = "SELECT slot FROM memory_revisions WHERE asset NOT NULL"
        return [slot for (slot,) in self._db.rows(query)]

    def slots_in(self, asset: int) -> list[bytes]:
        """The entries that are said to be in an asset."""
        query = "SELECT slot FROM memory_revisions WHERE asset = ?"
        return [slot for (slot,) in self._db.rows(query, asset)]
