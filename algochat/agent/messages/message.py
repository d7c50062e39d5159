"""A message, as programs see it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Literal

from algochat.attachment import File
from algochat.wire.payload import Content, Kind, Payload, Sendable


class Mode(StrEnum):
    """How a message is sealed."""

    CLASSIC = "classic"
    PSK = "psk"
    HYBRID = "hybrid"
    CHANNEL = "channel"
    ROOM = "room"
    PUBLIC = "public"


ENVELOPE_MODES = (Mode.CLASSIC, Mode.PSK, Mode.HYBRID)  # direct mail in other clients' formats


@dataclass(frozen=True)
class Receipt:
    """A confirmed send. `txid` is that of the first transaction, and `round` that of the last."""

    txid: str
    round: int
    fee_microalgos: int
    transactions: int
    mode: Mode


Status = Literal["received", "request", "sent", "sending", "refused", "expired"]
Reply = Callable[["Message", Sendable, bool], Awaitable[Receipt]]


@dataclass(frozen=True, kw_only=True)
class Message:
    """Text, JSON, bytes or a file. Only `sender` is proved; what it says is the sender's word."""

    sender: str
    receiver: str  # for a post, the room's address
    room: str | None  # for a post, the room's id
    txid: str
    round: int | None  # None until it is confirmed
    time: datetime
    mode: Mode
    status: Status
    reason: str | None  # why it was refused or expired
    reply_to: str | None
    amount_microalgos: int
    redelivered: bool  # a handler that did not finish, or another home, may have acted on it
    forward_secret: bool = False  # all who can read it are protected, so its keys get deleted
    doubted: bool = False  # its sender's recovery key has said that a thief may have sent it
    mentions: tuple[str, ...] = ()  # the members that a post in a MailboxRoom mentions
    proof: tuple[bytes, ...] = field(repr=False)  # of a post, for `Ticket.open`
    _payload: bytes = field(repr=False)
    _reply: Reply = field(repr=False, compare=False)

    @cached_property
    def _unpacked(self) -> Payload:
        """It is unpacked only when asked for, since a stranger's one note can hold a mebibyte."""
        return Payload.decode(self._payload, is_checked=True)

    @cached_property
    def content(self) -> Content:
        """The text, the JSON or the bytes. Of a file, it is the bytes."""
        return self._unpacked.content()

    @property
    def file(self) -> File | None:
        """The bytes with their name and type, if they were sent as a file."""
        return self._unpacked.file

    @property
    def text(self) -> str:
        """The content if it is text, and otherwise empty."""
        return self.content if isinstance(self.content, str) else ""

    @property
    def json_text(self) -> str:
        """The content as it was written if it is JSON, and otherwise empty. It is not parsed."""
        return self._unpacked.body.decode() if self._unpacked.kind is Kind.JSON else ""

    async def reply(self, content: Sendable, *, compress: bool = False) -> Receipt:
        """Answer where this was said: to the other side, or in the room."""
        return await self._reply(self, content, compress)
