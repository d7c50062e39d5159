"""Every value that an account, an asset or a holding has had.

Nothing is overwritten, so algod reads the newest round and a lagging indexer an older one from
the same rows, each with one step into an index.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from localnet.archive.integers import MAX_INTEGER, clamped
from localnet.ledger import Account, Asset, Changes, Holding
from localnet.ledger.encoding import pack, unpack

LATEST = MAX_INTEGER
SCHEMA = """
-- The key is an address, an asset's id, both for a holding, or an address and its lease. Each has
-- a length of its own. A removal's value is nil.
CREATE TABLE versions (
    key BLOB NOT NULL,
    round INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (key, round)
) WITHOUT ROWID;
-- Which assets and holdings there have ever been, for lists.
CREATE TABLE assets (id INTEGER PRIMARY KEY, creator BLOB NOT NULL, round INTEGER NOT NULL);
CREATE INDEX assets_by_creator ON assets (creator, id);
CREATE TABLE holdings (
    address BLOB NOT NULL,
    asset INTEGER NOT NULL,
    round INTEGER NOT NULL,
    PRIMARY KEY (address, asset)
) WITHOUT ROWID;
CREATE INDEX holdings_by_asset ON holdings (asset, address);
"""


class AssetRow(NamedTuple):
    """An asset with its creator, or a holding with its holder, and the round when it began."""

    asset_id: int
    address: bytes
    began: int


def record(db: sqlite3.Connection, round_: int, changes: Changes) -> None:
    """Store what a block changed, as the values from its round on."""
    values: dict[bytes, object] = dict(changes.accounts)
    values |= {sender + lease: end for (sender, lease), end in changes.leases.items()}
    for asset_id, asset in changes.assets.items():
        values[_key(b"", asset_id)] = asset
    for (address, asset_id), holding in changes.holdings.items():
        values[_key(address, asset_id)] = holding
        db.execute("INSERT OR IGNORE INTO holdings VALUES (?, ?, ?)", (address, asset_id, round_))
        if asset_id in changes.assets:  # a new asset's first holder is its creator
            db.execute("INSERT OR IGNORE INTO assets VALUES (?, ?, ?)", (asset_id, address, round_))
    rows = [(key, round_, pack(value)) for key, value in values.items()]
    db.executemany("INSERT INTO versions VALUES (?, ?, ?)", rows)


class Snapshot:
    """The state after one round. Its lists include what has since been removed."""

    def __init__(self, db: sqlite3.Connection, round_: int) -> None:
        self._db = db
        self._round = clamped(round_)

    def account(self, address: bytes) -> Account:
        return Account(*self._value(address) or ())

    def asset(self, asset_id: int) -> Asset | None:
        value = self._value(_key(b"", asset_id))
        return Asset(*value) if value else None

    def holding(self, address: bytes, asset_id: int) -> Holding | None:
        value = self._value(_key(address, asset_id))
        return Holding(*value) if value else None

    def has_transaction(self, raw_id: bytes) -> bool:
        """Whether the transaction is in any round, even one after this snapshot's."""
        return bool(
            self._db.execute("SELECT 1 FROM transactions WHERE id = ?", (raw_id,)).fetchone()
        )

    def lease_end(self, sender: bytes, lease: bytes) -> int:
        return self._value(sender + lease) or 0

    def lifetime(self, address: bytes) -> tuple[int | None, int | None]:
        """The rounds in which an account was first funded and last closed, if it ever was."""
        rounds: tuple[int | None, int | None] = self._db.execute(
            "SELECT min(round), max(iif(value = ?, round, NULL)) FROM versions"
            " WHERE key = ? AND round <= ?",
            (pack(Account()), address, self._round),
        ).fetchone()
        return rounds

    def last_change(self, address: bytes, asset_id: int) -> int | None:
        """The round in which a holding last changed, or with an empty address an asset."""
        version = self._version(_key(address, asset_id))
        return version[0] if version else None

    def assets(
        self, *, creator: bytes | None = None, asset_id: int | None = None, after: int = 0
    ) -> Iterator[AssetRow]:
        """The assets that match, in order of id."""
        conditions = {"creator = ?": creator, "id = ?": asset_id, "id > ?": after}
        return self._rows("id, creator, round FROM assets", conditions, "id")

    def holdings(
        self, address: bytes, *, asset_id: int | None = None, after: int = 0
    ) -> Iterator[AssetRow]:
        """An account's holdings, in order of asset id."""
        conditions = {"address = ?": address, "asset = ?": asset_id, "asset > ?": after}
        return self._rows("asset, address, round FROM holdings", conditions, "asset")

    def holders(self, asset_id: int, *, after: bytes = b"") -> Iterator[AssetRow]:
        """The holdings of an asset, in order of address."""
        conditions = {"asset = ?": asset_id, "address > ?": after}
        return self._rows("asset, address, round FROM holdings", conditions, "address")

    def _rows(self, source: str, conditions: dict[str, Any], order: str) -> Iterator[AssetRow]:
        used = {
            sql: clamped(value) if isinstance(value, int) else value
            for sql, value in (conditions | {"round <= ?": self._round}).items()
            if value is not None
        }
        query = f"SELECT {source} WHERE {' AND '.join(used)} ORDER BY {order}"
        return map(AssetRow._make, self._db.execute(query, tuple(used.values())))

    def _value(self, key: bytes) -> Any:
        version = self._version(key)
        return version and unpack(version[1])

    def _version(self, key: bytes) -> tuple[int, bytes] | None:
        row: tuple[int, bytes] | None = self._db.execute(
            "SELECT round, value FROM versions WHERE key = ? AND round <= ?"
            " ORDER BY round DESC LIMIT 1",
            (key, self._round),
        ).fetchone()
        return row


def _key(address: bytes, asset_id: int) -> bytes:
    return address + asset_id.to_bytes(8)
