"""A message that has been opened, and how it is written to the store."""

from typing import NamedTuple, Self

import msgpack

from algochat.agent.core.runtime import log
from algochat.agent.messages.message import CLASSIC_MODES, Mode, Opened
from algochat.errors import BadData
from algochat.store.database import Database
from algochat.units import format_amount
from algochat.wire.payload import Kind
from algochat.wire.payment import Payment

USER_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)  # the kinds that users send and see
IS_USER_KIND = f"kind IN ({', '.join(repr(kind.value) for kind in USER_KINDS)})"
LAST_HEARD = "(SELECT coalesce(max(heard), 0) FROM messages WHERE heard IS NOT NULL)"
# Classic clients seldom say what they answer, so what comes this soon after ours joins its thread.
CLASSIC_THREAD_SECONDS = 120


class StoredMessage(NamedTuple):
    """The fields are columns of `messages`."""

    txid: str
    round: int
    position: int
    time: int
    sender: str
    receiver: str
    mode: str
    kind: str
    writer: bytes | None
    sequence: int
    amount: int
    reply_to: str | None
    proof: bytes | None
    listed_round: int | None
    payload: bytes

    @classmethod
    def of(cls, opened: Opened) -> Self:
        mode, payments, payload, frame = opened
        first, last = payments[0], payments[-1]
        return cls(
            first.txid,
            last.round,
            last.offset,
            last.time,
            first.sender,
            first.receiver,
            str(mode),
            str(payload.kind),
            frame.writer or None,
            frame.sequence,
            _paid(opened),
            payload.reply_to,
            msgpack.packb([p.encode() for p in payments]) if mode is Mode.ROOM else None,
            None,
            frame.payload,
        )

    def is_repeat(self, db: Database) -> bool:
        return bool(
            db.value(
                "SELECT 1 FROM messages WHERE txid = ?"
                " OR (sender, receiver, writer, sequence) = (?, ?, ?, ?)",
                *(self.txid, self.sender, self.receiver, self.writer, self.sequence),
            )
        )

    def store(self, db: Database, state: str) -> None:
        db.run(_INSERT, *self[:-1], db.seal(self.payload), self._thread(db), state)

    def _thread(self, db: Database) -> str:
        parent = self.reply_to
        if parent is None and self.mode in CLASSIC_MODES and self.receiver == db.owner:
            parent = db.value(
                "SELECT txid FROM messages WHERE sender = ? AND receiver = ?"
                " AND mode IN ('classic', 'psk') AND time > ? ORDER BY time DESC, id DESC LIMIT 1",
                *(self.receiver, self.sender, self.time - CLASSIC_THREAD_SECONDS),
            )
        thread = parent and db.value("SELECT thread FROM messages WHERE txid = ?", parent)
        return thread or self.txid


def _paid(opened: Opened) -> int:
    """What the receiver got. Nobody holds the key of a room's address, so a post pays nobody."""
    if opened.mode is Mode.CHANNEL:
        return min(opened.frame.amount, opened.payments[-1].amount)
    return opened.frame.amount if opened.mode in CLASSIC_MODES else 0


_COLUMNS = (*StoredMessage._fields, "thread", "state")
_INSERT = (
    f"INSERT OR IGNORE INTO messages ({', '.join(_COLUMNS)}, heard)"
    f" VALUES ({', '.join('?' * len(_COLUMNS))},"
    f" iif(?{len(_COLUMNS)} = 'new', {LAST_HEARD} + 1, NULL))"
)


def report_kept(payment: Payment | StoredMessage) -> None:
    line = "%s is blocked, so the %s that it paid with %s is kept. Send it back yourself."
    log.warning(line, payment.sender, format_amount(payment.amount), payment.txid)


def report_skipped(payment: Payment | StoredMessage, error: BadData) -> None:
    line = "Skipped %s from %s: %s. If you expected it, ask for it again."
    log.warning(line, payment.txid, payment.sender, error.message)
