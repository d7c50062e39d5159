"""A message that has been opened, as the store holds it."""

from enum import StrEnum
from typing import NamedTuple, Self

import msgpack

from algochat.agent.core.runtime import log
from algochat.agent.messages.message import ENVELOPE_MODES, Mode
from algochat.errors import BadData
from algochat.units import format_amount
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.sealed import Frame

USER_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)  # the kinds that users send and see
IS_USER_KIND = f"kind IN ({', '.join(repr(kind.value) for kind in USER_KINDS)})"  # in SQL


class State(StrEnum):
    """What a stored message is waiting for.

    Queries spell these values out, since SQLite uses a partial index only for a literal.
    """

    REQUEST = "request"  # the user's trust in its sender
    HELD = "held"  # an invitation or notice that lacked the pre-shared key: the user's acceptance
    DEFERRED = "deferred"  # a post: a check of its author, or the user's trust in the room
    NEW = "new"  # the program, to take it
    HANDLING = "handling"  # the program's handler, to finish with it
    UNFILED = "unfiled"  # a task's request, an answer or a notice: `tasks`, to act on it
    DONE = "done"  # nothing: it is history


class Opened(NamedTuple):
    """A message that has been read from the chain and decrypted."""

    mode: Mode
    payments: list[Payment]
    payload: Payload
    frame: Frame
    forward_secret: bool = False


class StoredMessage(NamedTuple):
    """A message as the columns of `messages` hold it, but with its payload not yet sealed."""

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
    forward_secret: bool = False

    @classmethod
    def of(cls, opened: Opened) -> Self:
        mode, payments, payload, frame, forward_secret = opened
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
            forward_secret,
        )


def _paid(opened: Opened) -> int:
    """What the receiver got. Nobody holds the key of a room's address, so a post pays nobody."""
    if opened.mode is Mode.CHANNEL:
        return min(opened.frame.amount, opened.payments[-1].amount)
    return opened.frame.amount if opened.mode in ENVELOPE_MODES else 0


def report_kept(blocked: str, microalgos: int, txid: str) -> None:
    line = "%s is blocked, so the %s that it paid with %s is kept. Send it back yourself."
    log.warning(line, blocked, format_amount(microalgos), txid)


def report_skipped(payment: Payment | StoredMessage, error: BadData) -> None:
    line = "Skipped %s from %s: %s. If you expected it, ask for it again."
    log.warning(line, payment.txid, payment.sender, error.message)
