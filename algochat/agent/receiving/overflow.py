"""Records whose mail was left on the chain, and from which round, so that it can be read again.

It owns `overflow`, `evicted` and `evicted_keys`. A sender's `due` is when to read it.
"""

import time
import zlib

from algochat.agent.peers.contacts import CONTACTS
from algochat.store.database import Database

MAX_SENDERS = 50_000  # about 10 MiB of rows
_KEY_BUCKETS = 1 << 18  # about 3 MiB of rows


def first_round(db: Database, sender: str) -> int | None:
    round_: int | None = db.value("SELECT round FROM overflow WHERE sender = ?", sender)
    return round_


def add(db: Database, sender: str, round_: int) -> None:
    db.run(
        "INSERT INTO overflow (sender, round) VALUES (?, ?)"
        " ON CONFLICT DO UPDATE SET round = min(round, excluded.round)",
        *(sender, round_),
    )


def ask_to_read(db: Database, sender: str, *, first: bool) -> None:
    """Queue the sender's mail to be read again: behind the others, or else `first`."""
    update = "UPDATE overflow SET due = min(coalesce(due, ?2), ?2) WHERE sender = ?1"
    db.run(update, sender, 0 if first else time.time())


def set_due(db: Database, sender: str, due: float | None) -> None:
    """Set when to reread a sender. With None, it waits until it writes again or is trusted."""
    db.run("UPDATE overflow SET due = ? WHERE sender = ?", due, sender)


def contacts(db: Database) -> list[str]:
    return [who for (who,) in db.rows(f"SELECT sender FROM overflow WHERE sender IN {CONTACTS}")]


def next_stranger(db: Database) -> str | None:
    query = f"SELECT sender FROM overflow WHERE due <= ? AND sender NOT IN {CONTACTS}"
    sender: str | None = db.value(f"{query} ORDER BY due LIMIT 1", time.time())
    return sender


def remove(db: Database, sender: str) -> float | None:
    """Take a sender off the list, and return when it was due."""
    due: float | None = db.value("DELETE FROM overflow WHERE sender = ? RETURNING due", sender)
    return due


def welcome(db: Database, contact: str) -> None:
    """Queue a new contact's mail first. `trim` may have dropped its row, so that is put back."""
    if (round_ := db.value("SELECT round FROM evicted")) is not None:
        add(db, contact, round_)
    ask_to_read(db, contact, first=True)


def note_lost_key(db: Database, peer: str) -> None:
    db.run("INSERT OR IGNORE INTO evicted_keys VALUES (?)", _bucket(peer))


def lost_key(db: Database, peer: str) -> bool:
    """Whether the key of one of the peer's channels or sessions may have made way for others."""
    return bool(db.value("SELECT 1 FROM evicted_keys WHERE bucket = ?", _bucket(peer)))


def _bucket(peer: str) -> int:
    """The peer's hash bucket, which bounds the table. A collision only costs a search."""
    return zlib.crc32(peer.encode()) % _KEY_BUCKETS


def trim(db: Database) -> None:
    """Replace the oldest rows with one round, from which every new contact's mail is looked for."""
    if (excess := db.value("SELECT count(*) FROM overflow") - MAX_SENDERS) > 0:
        rows = db.rows(
            "DELETE FROM overflow WHERE sender IN (SELECT sender FROM overflow"
            f" WHERE sender NOT IN {CONTACTS} ORDER BY round LIMIT ?)"
            " RETURNING round",
            excess,
        )
        if rows:
            oldest = min(round_ for (round_,) in rows)
            db.run("UPDATE evicted SET round = min(coalesce(round, ?1), ?1)", oldest)
