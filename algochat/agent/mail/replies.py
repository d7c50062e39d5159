"""Knows what the program is answering, and ends exchanges that would never end by themselves.

There are two limits. A thread takes only so many replies. And whatever is sent in answer to
someone, by any call, counts against that sponsor's share of the budget.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from algochat.agent.mail.courier import Options
from algochat.agent.mail.message import Message, Receipt
from algochat.agent.mail.outbox import SEND_SECONDS
from algochat.agent.rooms.room import Room
from algochat.errors import AlgoChatError, SendFailed
from algochat.wire.payload import Content, Payload

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass
class _Payments:
    """Those that one run of a handler has made: each receiver, and the payment's number."""

    message: str
    made: set[tuple[str, int]] = field(default_factory=set)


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
        self._unanswered: dict[str, str] = {}  # each peer or room, and who last spoke there

    async def send(self, message: Message, content: Content, compress: bool) -> Receipt:
        parts, payload = self._parts, Payload.of(content, message.txid)
        mine = message.sender == self._session.address
        peer = message.receiver if mine else message.sender
        options = Options(compress, sponsor=None if mine else peer, expect=False)
        self._unanswered.pop(message.room or peer, None)
        self._count(message)
        if message.room:
            post = partial(parts.rooms.post, Room(parts, parts.rooms.keys.ticket(message.room)))
        else:
            post = partial(parts.courier.send, peer)
        # A handler has nobody to try again for it, so it rides out a short outage.
        return await self._session.persist(partial(post, payload, options), SEND_SECONDS)

    def handed_over(self, message: Message) -> None:
        """The program has taken this, so what it next sends that way is an answer."""
        self._unanswered[message.room or message.sender] = message.sender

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
        """The lease for a payment that the block sends. Raises SendFailed if it was made before.

        A handler's nth payment to an address for one message has the same lease in every run and
        every home. The ledger takes a lease once in 1,000 rounds, and we remember it after that.
        """
        if not (amount and (handling := self._current()) and (payments := handling.payments)):
            yield b""
            return
        payment = next((to, n) for n in count() if (to, n) not in payments.made)
        label = f"algochat/lease/1 {payments.message} {to} {payment[1]}"
        lease = self._session.identity.secret(label.encode())
        if txid := self._parts.homes.paid_with(lease):
            message = f"A handler has already paid {to} for this message, in {txid}"
            raise SendFailed("already_paid", message, "To pay again, send from outside the handler")
        payments.made.add(payment)
        try:
            yield lease
        except AlgoChatError as error:
            if error.code != "outcome_unknown":  # so another try is the same payment
                payments.made.discard(payment)
            raise

    def sponsor(self, place: str) -> str | None:
        """Whom a message to this peer or room would be sent in answer to."""
        spoke = self._unanswered.pop(place, None)
        return handling.sponsor if (handling := self._current()) else spoke

    def parent(self, to: str) -> str | None:
        """The message being handled, if it is from this address. Raises SendFailed."""
        handling = self._current()
        if not (handling and (message := handling.message)) or message.room or message.sender != to:
            return None
        if not handling.counted:
            self._count(message)
            handling.counted = True
        return message.txid

    def _current(self) -> _Handling | None:
        return handling if (handling := _handling.get()) and handling.by is self else None

    def _count(self, message: Message) -> None:
        thread = self._db.value("SELECT thread FROM messages WHERE txid = ?", message.txid)
        replies = self._db.value(
            "INSERT INTO threads VALUES (?, 1)"
            " ON CONFLICT DO UPDATE SET replies = replies + 1 RETURNING replies",
            thread or message.txid,
        )
        if replies > self._limit:
            raise SendFailed(
                "reply_limit",
                f"This agent has already replied {self._limit} times in this thread",
                "Start a new thread from outside a handler, or raise `max_replies`",
            )
