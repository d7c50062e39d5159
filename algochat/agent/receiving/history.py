"""Reads stored messages without consuming them."""

import sqlite3

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Message, Mode, Reply, Status
from algochat.agent.messages.stored import IS_USER_KIND, USER_KINDS
from algochat.units import moment
from algochat.wire.payload import Payload
from algochat.wire.record import unpack

# Posts in a room that was joined by its ticket are read through the Room alone.
IS_MAIL = (
    f"{IS_USER_KIND} AND (mode != 'room' OR receiver IN (SELECT address FROM rooms WHERE invited))"
)
_IN_ROOM = f"mode = 'room' AND receiver = ? AND {IS_USER_KIND}"
_BETWEEN = f"(sender = ?1 AND receiver = ?2 OR sender = ?2 AND receiver = ?1) AND {IS_USER_KIND}"
_NEWEST_FIRST = "coalesce(listed_round, round) DESC, position DESC, id DESC"


class History:
    def __init__(self, runtime: Runtime, reply: Reply) -> None:
        self._address = runtime.address
        self._db = runtime.db
        self._reply = reply

    def all(self, peer: str | None, limit: int | None) -> list[Message]:
        """What is on chain, then what we sent that is not."""
        if peer:
            messages = self._select(_BETWEEN, self._address, peer, limit=limit)
        else:
            messages = self._select(IS_MAIL, limit=limit)
        for row in self._db.rows(
            "SELECT *, ?1 AS sender, 0 AS redelivered, NULL AS proof FROM outbox"
            " WHERE payload IS NOT NULL AND receiver = coalesce(?2, receiver)"
            " AND txid NOT IN (SELECT txid FROM messages) ORDER BY rowid",
            *(self._address, peer),
        ):
            if (payload := Payload.decode(self._db.unseal(row["payload"]))).kind in USER_KINDS:
                messages.append(self._make(row, row["state"], payload.reply_to, row["reason"]))
        return messages[-limit:] if limit else messages

    def one(self, txid: str) -> Message | None:
        return next(
            iter(self._select(f"txid = ? AND state != 'request' AND {IS_MAIL}", txid)), None
        )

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

    def _select(self, condition: str, *values: object, limit: int | None = None) -> list[Message]:
        query = (
            f"SELECT * FROM messages WHERE id IN (SELECT id FROM messages WHERE {condition}"
            f" ORDER BY {_NEWEST_FIRST} LIMIT {limit or -1}) ORDER BY {_NEWEST_FIRST}"
        )
        return [self.message(row) for row in reversed(self._db.rows(query, *values))]

    def _make(
        self, row: sqlite3.Row, status: Status, reply_to: str | None, reason: str | None = None
    ) -> Message:
        mode, room = Mode(row["mode"]), None
        if mode is Mode.ROOM:
            room = self._db.value("SELECT origin FROM rooms WHERE address = ?", row["receiver"])
        return Message(
            sender=row["sender"],
            receiver=row["receiver"],
            room=room,
            txid=row["txid"],
            round=row["round"],
            time=moment(row["time"]),
            mode=mode,
            status=status,
            reason=reason,
            reply_to=reply_to,
            amount_microalgos=row["amount"],
            redelivered=bool(row["redelivered"]),
            proof=unpack(row["proof"]) if row["proof"] else (),
            _payload=self._db.unseal(row["payload"]),
            _reply=self._reply,
        )
