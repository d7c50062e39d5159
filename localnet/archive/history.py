"""Every block and transaction, with the indexes that searches need.

A transaction's key is its *position*: its round in the high bits, its offset within the round
in the low ones. Round bounds and paging then become one range of integers, and a page for an
address is one walk along `parties`, however long the chain is.

A transaction is kept as its block encodes it, so serving a block decodes nothing.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntFlag
from typing import NamedTuple

from localnet.archive.integers import MAX_INTEGER, clamped, shifted
from localnet.ledger import Block, Header
from localnet.ledger.encoding import MAX_UINT64, ZERO_ADDRESS, Fields, pack, unpack
from localnet.ledger.transaction import SIGNATURE_TYPES, signature_type

_OFFSET_BITS = 32  # as in the indexer's paging token

SCHEMA = """
CREATE TABLE blocks (round INTEGER PRIMARY KEY, header BLOB NOT NULL);
CREATE TABLE transactions (
    position INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    timestamp INTEGER NOT NULL,
    -- What searches filter on, ahead of the large column.
    type TEXT NOT NULL,
    multisig INTEGER NOT NULL,  -- the kind of signature, by its position in SIGNATURE_TYPES
    rekeys INTEGER NOT NULL,
    amount INTEGER NOT NULL,  -- shifted, like asset
    asset INTEGER,
    group_id BLOB NOT NULL,
    note_start INTEGER NOT NULL,  -- within entry, counted from 1
    note_length INTEGER NOT NULL,
    entry BLOB NOT NULL
);
CREATE INDEX transactions_by_asset ON transactions (asset) WHERE asset IS NOT NULL;
CREATE TABLE parties (
    address BLOB NOT NULL,
    position INTEGER NOT NULL,
    roles INTEGER NOT NULL,
    PRIMARY KEY (address, position)
) WITHOUT ROWID;
"""


class Role(IntFlag):
    """The parts that an address can play in a transaction."""

    SENDER = 1
    RECEIVER = 2
    CLOSE_TO = 4
    FREEZE_TARGET = 8
    ANY = SENDER | RECEIVER | CLOSE_TO | FREEZE_TARGET


_PARTY_KEYS = {
    "snd": Role.SENDER.value,
    "asnd": Role.SENDER.value,
    "rcv": Role.RECEIVER.value,
    "arcv": Role.RECEIVER.value,
    "close": Role.CLOSE_TO.value,
    "aclose": Role.CLOSE_TO.value,
    "fadd": Role.FREEZE_TARGET.value,
}


class Place(NamedTuple):
    """Where a transaction is in the chain: its round, and its offset in that block."""

    round: int
    offset: int = 0

    @property
    def position(self) -> int:
        return self.round << _OFFSET_BITS | self.offset


class Confirmed(NamedTuple):
    """A stored transaction, with its place and its block's time."""

    round: int
    offset: int
    timestamp: int
    raw_id: bytes
    entry: bytes  # as its block encodes it


@dataclass(frozen=True, kw_only=True)
class Search:
    """Conditions that must all hold. Rounds are inclusive; times and amounts are not."""

    limit: int = MAX_INTEGER
    resume_after: Place | None = None
    min_round: int = 0
    max_round: int = MAX_UINT64
    address: bytes | None = None
    roles: Role = Role.ANY
    raw_id: bytes | None = None
    group_id: bytes | None = None
    type: str | None = None
    asset_id: int | None = None
    signature_type: str | None = None
    note_prefix: bytes = b""
    after_time: float | None = None
    before_time: float | None = None
    amount_above: int | None = None
    amount_below: int | None = None
    only_rekeys: bool = False

    @property
    def amount_type(self) -> str:
        """The type of transaction whose amount the bounds mean."""
        return "pay" if self.asset_id is None and self.type != "axfer" else "axfer"


class History:
    """Stores blocks and transactions, and searches them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def append(self, block: Block) -> None:
        """Store a block, within the caller's database transaction."""
        header = block.header
        rows, parties = [], []
        for position, (entry, encoded) in enumerate(block.entries, Place(header.round).position):
            txn = entry.txn
            fields = txn.fields
            if txn.type == "pay":
                amount, asset = fields.get("amt", 0), None
            else:
                named = fields.get("caid") or fields.get("xaid") or fields.get("faid")
                amount, asset = fields.get("aamt", 0), shifted(named or entry.created_asset)
            signature = SIGNATURE_TYPES.index(signature_type(txn.signed))
            rows.append(
                (
                    *(position, txn.raw_id, header.timestamp, txn.type),
                    *(signature, int("rekey" in fields), shifted(amount), asset),
                    *(txn.group, encoded.find(txn.note) + 1, len(txn.note), encoded),
                )
            )
            if txn.type in ("pay", "axfer") and "rcv" not in fields and "arcv" not in fields:
                parties.append((ZERO_ADDRESS, position, Role.RECEIVER.value))
            for key in fields.keys() & _PARTY_KEYS.keys():
                parties.append((fields[key], position, _PARTY_KEYS[key]))
        self._db.execute("INSERT INTO blocks VALUES (?, ?)", (header.round, pack(header.fields)))
        self._db.executemany(f"INSERT INTO transactions VALUES (?{', ?' * 11})", rows)
        self._db.executemany(
            "INSERT INTO parties VALUES (?, ?, ?)"
            " ON CONFLICT (address, position) DO UPDATE SET roles = roles | excluded.roles",
            parties,
        )

    def header(self, round_: int) -> Header | None:
        query = "SELECT header FROM blocks WHERE round = ?"
        row = self._db.execute(query, (clamped(round_),)).fetchone()
        return Header(unpack(row[0])) if row else None

    def last_header(self) -> Header | None:
        [round_] = self._db.execute("SELECT max(round) FROM blocks").fetchone()
        return None if round_ is None else self.header(round_)

    def last_sent(self, address: bytes, max_round: int) -> Fields | None:
        """The newest transaction that the address sent by that round, as its block holds it."""
        search = Search(limit=1, max_round=max_round, address=address, roles=Role.SENDER)
        while found := self.search(search):
            signed: Fields = unpack(found[0].entry)
            if signed["txn"]["snd"] == address:  # the role also covers the target of a clawback
                return signed
            search = replace(search, resume_after=Place(found[0].round, found[0].offset))
        return None

    def block(self, round_: int) -> Iterator[Confirmed]:
        """The transactions of a round, in order."""
        rows = self._db.execute(
            f"SELECT {_CONFIRMED} FROM transactions WHERE position >= ? AND position < ?",
            (Place(round_).position, Place(round_ + 1).position),
        )
        return map(Confirmed._make, rows)

    def transaction(self, raw_id: bytes) -> Confirmed | None:
        query = f"SELECT {_CONFIRMED} FROM transactions WHERE id = ?"
        row = self._db.execute(query, (raw_id,)).fetchone()
        return Confirmed._make(row) if row else None

    def search(self, search: Search) -> list[Confirmed]:
        """Newest first with an address and oldest first without, as an indexer orders them."""
        newest_first = search.address is not None
        conditions = _conditions(search)
        # CROSS JOIN pins the order of the loops: the address index drives.
        source = "parties CROSS JOIN transactions USING (position)"
        rows = self._db.execute(
            f"SELECT {_CONFIRMED} FROM {source if newest_first else 'transactions'}"
            f" WHERE {' AND '.join(conditions)}"
            f" ORDER BY position {'DESC' if newest_first else 'ASC'} LIMIT ?",
            (*conditions.values(), search.limit),
        )
        return list(map(Confirmed._make, rows))


_SIGNATURES = {name: position for position, name in enumerate(SIGNATURE_TYPES)}
_CONFIRMED = (
    f"position >> {_OFFSET_BITS}, position & {(1 << _OFFSET_BITS) - 1}, timestamp, id, entry"
)


def _conditions(search: Search) -> dict[str, object]:
    """Each piece of SQL that applies, with its one parameter."""
    low, high = Place(search.min_round).position, Place(search.max_round + 1).position - 1
    if search.resume_after and search.address is not None:
        high = min(high, search.resume_after.position - 1)
    elif search.resume_after:
        low = max(low, search.resume_after.position + 1)
    above, below, asset = (
        None if number is None else shifted(number)
        for number in (search.amount_above, search.amount_below, search.asset_id)
    )
    # An indexer stores no amount for a transaction that moves nothing, so no bound matches it.
    moves = f"type = '{search.amount_type}' AND amount > {shifted(0)}"
    prefix = search.note_prefix
    conditions = {
        "position >= ?": clamped(low),
        "position <= ?": clamped(high),
        "address = ?": search.address,
        "roles & ?": None if search.address is None else search.roles.value,
        "position = (SELECT position FROM transactions WHERE id = ?)": search.raw_id,
        "group_id = ?": search.group_id,
        "type = ?": search.type,
        "asset = ?": asset if search.asset_id else None,
        "(asset IS NULL) = ?": search.asset_id == 0 or None,
        "multisig = ?": search.signature_type and _SIGNATURES.get(search.signature_type, -1),
        f"substr(entry, note_start, min(note_length, {len(prefix)})) = ?": prefix or None,
        "timestamp > ?": search.after_time,
        "timestamp < ?": search.before_time,
        f"{moves} AND amount > ?": above,
        f"{moves} AND amount < ?": below,
        "rekeys = ?": search.only_rekeys or None,
    }
    return {sql: value for sql, value in conditions.items() if value is not None}
