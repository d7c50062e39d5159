"""Knows what the program is answering, and ends exchanges that would never end by themselves.

There are two limits. A thread takes only so many replies. And whatever is sent in answer to
someone, by any call, counts against that sponsor's share of the budget.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.mail.courier import Options
from algochat.agent.mail.message import Message, Receipt
from algochat.agent.mail.outbox import SEND_SECONDS
from algochat.agent.rooms.room import Room
from algochat.errors import SendFailed
from algochat.wire.payload import Content, Payload

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass
class _Payments:
    """Numbers the payments that one run of a handler makes to each receiver."""

    message: str
    tried: Counter[str] = field(default_factory=Counter)
    # The number of each payment that raised, by its receiver and amount. A retry takes it again.
    failed: dict[tuple[str, int], int] = field(default_factory=dict)

    @contextmanager
    def next(self, to: str, amount: int) -> Iterator[int]:
        if (number := self.failed.pop((to, amount), None)) is None:
            number = self.tried[to]
            self.tried[to] += 1
        try:
            yield number
        except BaseException:
            self.failed[to, amount] = number
            raise


@dataclass
class _Handling:
    by: "Replies"
    sponsor: str
    message: Message | None
    payments: _Payments | None
    counted: bool = False


_handling = ContextVar[_Handling | None]("handling", default=None)


class Replies:
    def __init__(self, parts: "Parts", limit: int) -> None:
        self._parts = parts
        self._session = parts.session
        self._db = parts.session.db
        self._limit = limit
        self._unanswered: dict[str, Message] = {}  # the last taken from each peer or room

    async def send(self, message: Message, content: Content, compress: bool) -> Receipt:
        parts, payload = self._parts, Payload.of(content, message.txid)
        mine = message.sender == self._session.address
        peer = message.receiver if mine else message.sender
        options = Options(compress, sponsor=None if mine else peer, expect=False)
        self._unanswered.pop(message.room or peer, None)
        await self._count(message)
        if message.room:
            post = partial(parts.rooms.post, Room(parts, parts.rooms.keys.ticket(message.room)))
        else:
            post = partial(parts.courier.send, peer)
        # A handler has nobody to try again for it, so it rides out a short outage.
        return await self._session.persist(partial(post, payload, options), SEND_SECONDS)

    def handed_over(self, message: Message) -> None:
        """The program has taken this, so what it next sends that way is an answer."""
        self._unanswered[message.room or message.sender] = message

    @contextmanager
    def answering(self, sponsor: str, message: Message | None = None) -> Iterator[None]:
        """All that is sent from this block is an answer."""
        outer = self._current()
        payments = _Payments(message.txid) if message else outer.payments if outer else None
        token = _handling.set(_Handling(self, sponsor, message, payments))
        try:
            yield
        finally:
            _handling.reset(token)

    @contextmanager
    def paying(self, to: str, amount: int) -> Iterator[bytes]:
        """The lease for a payment that the block sends. The outbox pays once under each lease.

        A handler's nth payment to an address for one message has the same lease in every run and
        every home. So has the first payment to a sender after `receive` has given its message.
        """
        handling, taken = self._current(), self._unanswered.get(to)
        if amount and handling and (payments := handling.payments):
            with payments.next(to, amount) as number:
                yield self._lease(f"{payments.message} {to} {number}")
        elif amount and taken:
            try:
                yield self._lease(f"{taken.txid} {to} of {amount}")
            except BaseException:
                self._unanswered.setdefault(to, taken)  # so that a retry is the same payment
                raise
        else:
            yield b""

    def _lease(self, payment: str) -> bytes:
        return self._session.identity.secret(f"algochat/lease/1 {payment}".encode())

    def sponsor(self, place: str) -> str | None:
        """Whom a message to this peer or room would be sent in answer to."""
        taken = self._unanswered.pop(place, None)
        if handling := self._current():
            return handling.sponsor
        return taken.sender if taken else None

    async def parent(self, to: str) -> str | None:
        """The message being handled, if it is from this address. Raises SendFailed."""
        handling = self._current()
        if not (handling and (message := handling.message)) or message.room or message.sender != to:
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
        replies = await self._session.store(count, SEND_SECONDS)
        if replies > self._limit:
            raise SendFailed(
                "reply_limit",
                f"This agent has already replied {self._limit} times in this thread",
                "Start a new thread from outside a handler, or raise `max_replies`",
            )
