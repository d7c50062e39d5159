"""Keeps the notes of a long message until the last has come. It owns the `pieces` table.

Pieces are kept apart by where they were read (`read_at`), since the agent's own post is read both
at its address and at the room's, and old mail may be read again while new mail comes.
"""

from collections.abc import Callable

from algochat.store.database import Database
from algochat.wire import pieces, sealed
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Payment
from algochat.wire.record import unpack


def assemble(
    db: Database,
    read_at: str,
    payment: Payment,
    on_kept: Callable[[str, int], None] | None = None,
) -> tuple[list[Payment], bytes] | None:
    """A message's payments and its body, once this one completes it. Raises BadData.

    `on_kept` is given the sender and the row id of a piece that has to wait for others.
    """
    piece = pieces.parse(sealed.PREFIX, payment.note)
    if piece.total == 1:
        return [payment], piece.data
    # A message's notes all land within that many rounds, so what is older will never be whole.
    stale = "DELETE FROM pieces WHERE read_at = ? AND round < ?"
    db.run(stale, read_at, payment.round - MAX_VALIDITY_ROUNDS)
    key = (read_at, payment.sender, payment.receiver, piece.id)
    row = (*key, piece.number, payment.round, payment.encode())
    insert = "INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?, NULL) RETURNING rowid"
    rowid = db.value(insert, *row)
    these = "FROM pieces WHERE (read_at, sender, receiver, id) = (?, ?, ?, ?)"
    if db.value(f"SELECT count(*) {these}", *key) < piece.total:
        if on_kept and rowid:
            on_kept(payment.sender, rowid)
        return None
    rows = db.rows(f"SELECT payment {these} ORDER BY number", *key)
    db.run(f"DELETE {these}", *key)
    place = (payment.round, payment.offset, payment.time)
    payments = [Payment.from_signed(unpack(data), *place) for (data,) in rows]
    return payments, sealed.join([each.note for each in payments])


def drop_all(db: Database, read_at: str) -> None:
    db.run("DELETE FROM pieces WHERE read_at = ?", read_at)


def drop_from(db: Database, sender: str) -> None:
    db.run("DELETE FROM pieces WHERE (read_at, sender) = (?, ?)", db.owner, sender)


def adopt(db: Database, read_at: str, through: int) -> None:
    """End a reread. Its recent pieces join those of new mail, which may yet complete them."""
    db.run(
        "UPDATE OR IGNORE pieces SET read_at = ? WHERE read_at = ? AND round >= ?",
        *(db.owner, read_at, through - MAX_VALIDITY_ROUNDS),
    )
    drop_all(db, read_at)


def count_as_strangers(db: Database, rowid: int, overhead: int) -> None:
    """Give a piece the running total of the sizes of strangers' pieces, for `trim_strangers`."""
    db.run(
        "UPDATE pieces SET total = length(payment) + ? + (SELECT coalesce(max(total), 0)"
        " FROM pieces WHERE total IS NOT NULL) WHERE rowid = ?",
        *(overhead, rowid),
    )


def count_as_contacts(db: Database, sender: str) -> None:
    db.run("UPDATE pieces SET total = NULL WHERE (read_at, sender) = (?, ?)", db.owner, sender)


def trim_strangers(db: Database, size: int) -> set[tuple[str, int]]:
    """Keep strangers' newest `size` bytes. Returns the sender and round of each dropped piece."""
    return _delete(db, "total <= (SELECT max(total) FROM pieces WHERE total IS NOT NULL) - ?", size)


def trim_sender(
    db: Database, read_at: str, sender: str, size: int, overhead: int
) -> set[tuple[str, int]]:
    """As `trim_strangers`, for one sender. Each piece counts for `overhead` more than it holds."""
    return _delete(
        db,
        "rowid IN (SELECT rowid FROM (SELECT rowid,"
        " sum(length(payment) + ?) OVER (ORDER BY rowid DESC) AS size"
        " FROM pieces WHERE (read_at, sender) = (?, ?)) WHERE size > ?)",
        *(overhead, read_at, sender, size),
    )


def _delete(db: Database, condition: str, *values: object) -> set[tuple[str, int]]:
    rows = db.rows(f"DELETE FROM pieces WHERE {condition} RETURNING sender, round", *values)
    return {(sender, round_) for sender, round_ in rows}
