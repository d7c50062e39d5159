"""Knows what the program is answering, and ends exchanges that would never end by themselves.

There are two limits. A thread takes only so many replies. And whatever is sent in answer to
someone, by any call, counts against that sponsor's share of the budget.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.messages.message import Message, Receipt
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.rooms.room import Room
from algochat.agent.sending.payment_numbers import Payments
from algochat.agent.sending.sender import Options
from algochat.errors import SendFailed
from algochat.wire.payload import Content, Kind, Payload
from algochat.wire.request import Ask

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass
class _Handling:
    by: "Replies"
    sponsor: str
    message: Message | None
    payments: Payments | None
    counted: bool = False


_handling = ContextVar[_Handling | None]("handling", default=None)


class Replies:
    def __init__(self, parts: "Parts", limit: int) -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self._limit = limit
        self._unanswered: dict[str, str] = {}  # each peer or room, and who last spoke there
        self._received: dict[str, Payments] = {}  # for the last message that `receive` gave of each
        self._counting = asyncio.Lock()  # so that sends which wait for the store keep their order

    async def send(self, message: Message, content: Content, compress: bool) -> Receipt:
        parts, payload = self._parts, Payload.of(content, message.txid)
        mine = message.sender == self._runtime.address
        peer = message.receiver if mine else message.sender
        options = Options(compress, sponsor=None if mine else peer, expect=False)
        self._unanswered.pop(message.room or peer, None)
        async with self._counting:
            await self._count(message)
        if message.room:
            post = partial(parts.rooms.post, Room(parts, parts.rooms.keys.ticket(message.room)))
        else:
            post = partial(parts.sender.send, peer)
        # A handler has nobody to try again for it, so it rides out a short outage.
        return await self._runtime.retry(partial(post, payload, options), SEND_SECONDS)

    def handed_over(self, message: Message, *, alone: bool = True) -> None:
        """The program has taken this, so what it next sends that way is an answer."""
        self._unanswered[message.room or message.sender] = message.sender
        if alone:
            self._received[message.sender] = Payments(message.txid, self._is_same_payment)
        else:  # nothing says which of several messages a payment is for
            self._received.pop(message.sender, None)

    @contextmanager
    def answering(self, sponsor: str, message: Message | None = None) -> Iterator[None]:
        """All that is sent from this block is an answer."""
        outer = self._current()
        payments = (
            Payments(message.txid, self._is_same_payment)
            if message
            else outer.payments
            if outer
            else None
        )
        token = _handling.set(_Handling(self, sponsor, message, payments))
        try:
            yield
        finally:
            _handling.reset(token)

    @contextmanager
    def paying(
        self, to: str, amount: int, content: bytes, *, is_answer: bool = False
    ) -> Iterator[bytes]:
        """The lease for what the block sends, if that pays because of a message.

        After `receive`, payments to that sender have one until a block that `is_answer` has sent.
        """
        handling = self._current()
        payments = handling.payments if handling else self._received.get(to)
        if amount and payments:
            with payments.number(to, amount, content, only=not handling) as number:
                yield self._lease(f"{payments.message} {to} {number}")
        else:
            yield b""
        if is_answer and payments and self._received.get(to) is payments:
            del self._received[to]

    def _is_same_payment(self, txid: str, to: str, amount: int, content: bytes) -> bool:
        """A long message has its first note's id and pays in its last, so we go by the round."""
        rows = self._db.rows(
            "SELECT payload FROM messages WHERE (sender, receiver, amount) = (?2, ?3, ?4)"
            " AND round = (SELECT round FROM spending WHERE txid = ?1)"
            " UNION ALL SELECT payload FROM outbox WHERE (txid, amount) = (?1, ?4)",
            *(txid, self._runtime.address, to, amount),
        )
        payloads = (Payload.decode(self._db.unseal(sealed)) for (sealed,) in rows)
        return content in (
            Ask.decode(each.body).arguments if each.kind is Kind.ASK else each.body
            for each in payloads
        )

    def _lease(self, payment: str) -> bytes:
        return self._runtime.identity.secret(f"algochat/lease/1 {payment}".encode())

    def sponsor(self, place: str) -> str | None:
        """Whom a message to this peer or room would be sent in answer to."""
        spoke = self._unanswered.pop(place, None)
        return handling.sponsor if (handling := self._current()) else spoke

    async def parent(self, to: str) -> str | None:
        """The message being handled, if it is from this address. Raises SendFailed."""
        handling = self._current()
        message = handling.message if handling else None
        async with self._counting:
            if not (handling and message) or message.room or message.sender != to:
                return None
            if not handling.counted:
                await self._count(message)
                handling.counted = True
        return message.txid

    def _current(self) -> _Handling | None:
        return handling if (handling := _handling.get()) and handling.by is self else None

    async def _count(self, message: Message) -> None:
        count = partial(
            self._db.value,
            "INSERT INTO threads"
            " VALUES (coalesce((SELECT thread FROM messages WHERE txid = ?1), ?1), 1)"
            " ON CONFLICT DO UPDATE SET replies = replies + 1 RETURNING replies",
            message.txid,
        )
        replies = await self._runtime.store(count, SEND_SECONDS)
        if replies > self._limit:
            raise SendFailed(
                "reply_limit",
                f"This agent has already replied {self._limit} times in this thread",
                "Start a new thread from outside a handler, or raise `max_replies`",
            )
