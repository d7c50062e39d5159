"""Reads stored messages without consuming them."""

import sqlite3
from datetime import UTC, datetime

from algochat.agent.mail.intake import IS_SPOKEN, SPOKEN
from algochat.agent.mail.message import Message, Mode, Reply, Status
from algochat.agent.session import Session
from algochat.wire.payload import Payload
from algochat.wire.record import unpack

_IN_ROOM = f"mode = 'room' AND receiver = ? AND {IS_SPOKEN}"
_LATEST_TIME = 2**35  # block times come from the node, and `datetime` has an end


class History:
    def __init__(self, session: Session, reply: Reply) -> None:
        self._address = session.address
        self._db = session.db
        self._reply = reply

    def all(self) -> list[Message]:
        """What is on chain, then what we sent that is not."""
        heard = "(mode != 'room' OR receiver IN (SELECT address FROM rooms WHERE invited))"
        messages = self._select(f"{heard} AND {IS_SPOKEN}")
        for row in self._db.rows(
            "SELECT *, ? AS sender, NULL AS round, 0 AS amount, 0 AS redelivered, NULL AS proof"
            " FROM outbox WHERE payload IS NOT NULL AND txid NOT IN (SELECT txid FROM messages)"
            " ORDER BY rowid",
            self._address,
        ):
            if (payload := Payload.decode(self._db.unseal(row["payload"]))).kind in SPOKEN:
                messages.append(self._make(row, row["state"], payload.reply_to))
        return messages

    def requests(self) -> list[Message]:
        return self._select("state = 'request'")

    def posts(self, room: str) -> list[Message]:
        return self._select(_IN_ROOM, room)

    def next_post(self, room: str, after: int) -> tuple[int, Message] | None:
        """The first post whose row id is above `after`, with that id."""
        query = f"SELECT * FROM messages WHERE {_IN_ROOM} AND id > ? ORDER BY id LIMIT 1"
        rows = self._db.rows(query, room, after)
        return (rows[0]["id"], self.message(rows[0])) if rows else None

    def message(self, row: sqlite3.Row) -> Message:
        status: Status = "request" if row["state"] == "request" else "received"
        return self._make(
            row, "sent" if row["sender"] == self._address else status, row["reply_to"]
        )

    def _select(self, condition: str, *values: object) -> list[Message]:
        query = f"SELECT * FROM messages WHERE {condition} ORDER BY round, position"
        return [self.message(row) for row in self._db.rows(query, *values)]

    def _make(self, row: sqlite3.Row, status: Status, reply_to: str | None) -> Message:
        return Message(
            sender=row["sender"],
            receiver=row["receiver"],
            txid=row["txid"],
            round=row["round"],
            time=datetime.fromtimestamp(min(row["time"], _LATEST_TIME), UTC),
            mode=Mode(row["mode"]),
            status=status,
            reply_to=reply_to,
            amount_microalgos=row["amount"],
            redelivered=bool(row["redelivered"]),
            proof=unpack(row["proof"]) if row["proof"] else (),
            _payload=self._db.unseal(row["payload"]),
            _reply=self._reply,
        )
