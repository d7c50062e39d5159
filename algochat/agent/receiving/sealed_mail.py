"""Counts the mail that names a deleted epoch, so that the recovery phrase can have it read again.

That is mail which a stranger's quota left on the chain for too long, or whose writer's node hid a
rotation. It owns `sealed_mail`.
"""

from algochat.agent.core.runtime import log
from algochat.agent.peers.contacts import CONTACTS
from algochat.agent.receiving import overflow
from algochat.store.database import Database

MAX_STRANGERS = 50_000  # about 10 MiB of rows
SEALED_COUNT = "SELECT total(count) FROM sealed_mail"


def add(db: Database, peer: str, round_: int) -> None:
    [(row, count)] = db.rows(
        "INSERT INTO sealed_mail VALUES (?, ?, 1, 0) ON CONFLICT DO UPDATE"
        " SET round = min(round, excluded.round), count = count + 1, is_told = 0"
        " RETURNING rowid, count",
        *(peer, round_),
    )
    if count == 1:
        log.warning("Mail with %s is under a deleted key. The recovery phrase opens it.", peer)
        oldest = f"DELETE FROM sealed_mail WHERE rowid = ? AND peer NOT IN {CONTACTS}"
        db.run(oldest, row - MAX_STRANGERS)


def counts(db: Database) -> dict[str, int]:
    return dict(map(tuple, db.rows("SELECT peer, count FROM sealed_mail ORDER BY peer")))


def untold(db: Database) -> list[str]:
    """The contacts that may still be writing under a deleted key."""
    rows = db.rows(f"SELECT peer FROM sealed_mail WHERE peer IN {CONTACTS} AND NOT is_told")
    return [peer for (peer,) in rows]


def mark_told(db: Database, peer: str) -> None:
    db.run("UPDATE sealed_mail SET is_told = 1 WHERE peer = ?", peer)


def read_again(db: Database) -> None:
    """Queue it all to be fetched. What still cannot be opened is counted afresh."""
    for peer, round_ in db.rows("DELETE FROM sealed_mail RETURNING peer, round"):
        overflow.add(db, peer, round_)
        overflow.note_lost_key(db, peer)
        overflow.ask_to_read(db, peer, first=False)
