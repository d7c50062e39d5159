"""Keeps a table of grants or reviews within a limit, at the cost of whoever filled it."""

from algochat.agent.peers.contacts import CONTACTS_AND_ROOTS
from algochat.store.database import Database


def evict(db: Database, table: str, sender: str, which: str, limit: int, *values: object) -> None:
    """Delete rows that meet `which` until `limit` are left. `sender` names a column.

    Strangers' rows go before those of known senders. Then each sender's newest row is kept before
    anyone's second newest, so one who sends many pushes out only its own.
    """
    if db.value(f"SELECT count(*) FROM {table} WHERE {which}", *values) > limit:
        db.run(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {which}"
            f" ORDER BY {sender} IN {CONTACTS_AND_ROOTS} DESC,"
            f" row_number() OVER (PARTITION BY {sender} ORDER BY rowid DESC), rowid DESC"
            f" LIMIT -1 OFFSET {limit})",
            *values,
        )
