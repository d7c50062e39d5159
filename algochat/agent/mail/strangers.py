"""Bounds what strangers can put in the store, and loses none of it.

Past a limit a stranger's notes are left on the chain, and the round is noted. They are read from
there if the stranger becomes a contact.
"""

from functools import cached_property
from typing import NamedTuple

from algochat.agent.session import log
from algochat.store.database import Database
from algochat.wire.payment import Payment


class Load(NamedTuple):
    notes: int
    size: int  # bytes


MAX_FROM_ONE = Load(10_000, 32 << 20)
MAX_FROM_ALL = Load(50_000, 128 << 20)


class WaitingRoom:
    """Counts requests, invitations and half-received messages, for one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def has_room(self, payment: Payment) -> bool:
        """Count a stranger's note in, or note that it is left out."""
        sender, loads = payment.sender, self._loads
        if self._db.value("SELECT 1 FROM overflow WHERE sender = ?", sender):
            return False
        for key, limit in ((sender, MAX_FROM_ONE), (None, MAX_FROM_ALL)):
            notes, size = loads.get(key, (0, 0))
            if notes >= limit.notes or size >= limit.size:
                log.warning("Mail from %s is left on the chain until it is a contact", sender)
                self._db.run("INSERT INTO overflow VALUES (?, ?)", sender, payment.round)
                return False
            loads[key] = Load(notes + 1, size + len(payment.note))
        return True

    @cached_property
    def _loads(self) -> dict[str | None, Load]:
        """Each sender's, and under None the sum."""
        rows = self._db.rows(
            "SELECT sender, count(*), sum(size) FROM"
            " (SELECT sender, length(payload) AS size FROM messages WHERE state = 'request'"
            " UNION ALL SELECT sender, length(payment) FROM pieces WHERE read_at = ?1"
            " UNION ALL SELECT sender, 10 * length(payload) FROM messages"  # for the rooms' rows
            " WHERE kind = 'invite'"
            " AND sender NOT IN (SELECT ?1 UNION SELECT address FROM contacts)"
            " UNION ALL SELECT peer, length(payment) FROM held_envelopes)"
            " GROUP BY sender",
            self._db.owner,
        )
        loads: dict[str | None, Load] = {sender: Load(notes, size) for sender, notes, size in rows}
        return loads | {None: Load(sum(row[1] for row in rows), sum(row[2] for row in rows))}
