"""Keeps the notes of a long message until the last has come."""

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
    # The notes of one message share a validity window, so what is older will never be whole.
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
