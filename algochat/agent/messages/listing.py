"""Lists the history that users see, oldest first: the text, JSON and bytes that are not pruned.

Each list is read from the end of an index, so the newest few cost the same however many are stored.
"""

import json
import sqlite3
from collections.abc import Sequence

from algochat.agent.messages.stored import IS_USER_KIND
from algochat.store.database import Database

# These are as the indexes spell them. A message's place is its room's address, or else "".
IS_LISTED = f"{IS_USER_KIND} AND NOT is_pruned"
PLACE = "iif(mode = 'room', receiver, '')"
LISTED_ROUND = "coalesce(listed_round, round)"  # never before that of its sender's last message

NEWEST_FIRST = f"ORDER BY {LISTED_ROUND} DESC, position DESC, id DESC"
_ALL = -1  # SQLite's "no limit"

# Where a message is listed: its round, its position in that and its row's id.
Mark = tuple[int, int, int]
END: Mark = (2**62, 0, 0)
# The first comparison is the one that SQLite takes to the index.
_IS_BEFORE = f"{LISTED_ROUND} <= ?2 AND ({LISTED_ROUND}, position, id) < (?2, ?3, ?4)"


def mark_of(row: sqlite3.Row) -> Mark:
    return row["listed_round"] or row["round"], row["position"], row["id"]


def mark_for(db: Database, txid: str) -> Mark | None:
    query = "SELECT id, round, listed_round, position FROM messages WHERE txid = ?"
    return next(map(mark_of, db.rows(query, txid)), None)


def everywhere(db: Database, rooms: str, limit: int | None) -> list[sqlite3.Row]:
    """Private mail, and the posts at the addresses that the query `rooms` gives."""
    places = f"(SELECT '' AS place UNION SELECT * FROM {rooms})"
    return _merged(db, places, f"{PLACE} = place", limit, END)


def between(db: Database, peer: str, limit: int | None, before: Mark = END) -> list[sqlite3.Row]:
    """The private mail with a peer, both ways."""
    ways = "(SELECT ?5 AS author, ?6 AS reader UNION SELECT ?6, ?5)"
    one_way = "sender = author AND receiver = reader AND mode != 'room'"
    return _merged(db, ways, one_way, limit, before, db.owner, peer)


def at(db: Database, addresses: Sequence[str], limit: int, before: Mark = END) -> list[sqlite3.Row]:
    """The posts at a room's addresses, in the order of the chain."""
    places = "(SELECT value AS place FROM json_each(?5))"
    return _merged(db, places, f"{PLACE} = place", limit, before, json.dumps(addresses))


def newest_of_each(db: Database, limit: int, before: Mark, *, requests: bool) -> list[sqlite3.Row]:
    """Each peer's newest private message, the newest first: the `requests`, or the others."""
    return db.rows(
        "SELECT messages.* FROM conversations AS c CROSS JOIN messages ON id = message"
        " WHERE is_request = ? AND (c.round, c.position, message) < (?, ?, ?)"
        " ORDER BY c.round DESC, c.position DESC, message DESC LIMIT ?",
        *(int(requests), *before, limit),
    )


def in_room(db: Database, addresses: Sequence[str], limit: int | None) -> list[sqlite3.Row]:
    """The posts at each of a room's addresses in turn."""
    query = f"SELECT * FROM messages WHERE {PLACE} = ? AND {IS_LISTED} {NEWEST_FIRST} LIMIT ?"
    rows: list[sqlite3.Row] = []
    for address in reversed(addresses):
        rows += db.rows(query, address, limit - len(rows) if limit else _ALL)
    return rows[::-1]


def find(db: Database, rooms: str, start: str) -> list[sqlite3.Row]:
    """Up to two messages of `everywhere` whose ids start so, without strangers' requests."""
    return db.rows(
        "SELECT * FROM messages WHERE txid >= ?1 AND txid < ?1 || '[' AND state != 'request'"
        f" AND {IS_LISTED} AND (mode != 'room' OR receiver IN {rooms}) LIMIT 2",
        start,
    )


def _merged(
    db: Database, parts: str, in_part: str, limit: int | None, before: Mark, *values: object
) -> list[sqlite3.Row]:
    """Take the newest messages for each row of the query `parts`, and then the newest of those."""
    wanted = f"{in_part} AND {IS_LISTED} AND {_IS_BEFORE}"
    of_part = f"SELECT id FROM messages WHERE {wanted} {NEWEST_FIRST} LIMIT ?1"
    ids = f"SELECT id FROM {parts} CROSS JOIN messages ON id IN ({of_part}) {NEWEST_FIRST} LIMIT ?1"
    query = f"SELECT * FROM messages WHERE id IN ({ids}) {NEWEST_FIRST}"
    return db.rows(query, limit or _ALL, *before, *values)[::-1]
