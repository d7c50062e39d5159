"""Keeps the posts whose step this agent has no key for. It owns `sealed_posts`.

Most are from before it joined. The key may still come: from the owner, from a ticket, or from the
recovery phrase. Who could post was judged when each was read, so opening it is all that is left.
"""

from collections.abc import Iterator

import msgpack

from algochat.agent.core.runtime import log
from algochat.store.database import Database
from algochat.wire.payment import Payment
from algochat.wire.record import unpack

MISSED_COUNT = "SELECT count(*) FROM sealed_posts WHERE is_missed"
_OPENED_AT_ONCE = 500


def add(db: Database, payments: list[Payment], step: int, *, missed: bool, heard: bool) -> None:
    first, last = payments[0], payments[-1]
    any_missed = "SELECT 1 FROM sealed_posts WHERE address = ? AND is_missed"
    if missed and not db.value(any_missed, first.receiver):
        line = "Posts at %s are under a deleted key. The recovery phrase opens them."
        log.warning(line, first.receiver)
    db.run(
        "INSERT OR IGNORE INTO sealed_posts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(first.txid, first.receiver, step, missed, heard, last.round, last.offset, last.time),
        msgpack.packb([payment.encode() for payment in payments]),
    )


def last_step(db: Database, address: str) -> int | None:
    step: int | None = db.value("SELECT max(step) FROM sealed_posts WHERE address = ?", address)
    return step


def take(db: Database, address: str, from_step: int) -> Iterator[tuple[list[Payment], bool]]:
    """Remove some of those from a step on, oldest first, and say if each could reach the inbox."""
    for txid, is_heard, *place, packed in db.rows(
        "SELECT txid, is_heard, round, position, time, payments FROM sealed_posts"
        " WHERE address = ? AND step >= ? ORDER BY rowid LIMIT ?",
        *(address, from_step, _OPENED_AT_ONCE),
    ):
        db.run("DELETE FROM sealed_posts WHERE txid = ?", txid)
        yield [Payment.from_signed(unpack(data), *place) for data in unpack(packed)], is_heard


def prune(db: Database, before: int) -> None:
    db.run("DELETE FROM sealed_posts WHERE time < ? AND NOT is_missed", before)


def missed(db: Database) -> dict[str, int]:
    """How many at each address were meant for this agent."""
    query = "SELECT address, count(*) FROM sealed_posts WHERE is_missed GROUP BY address"
    return dict(map(tuple, db.rows(query)))
