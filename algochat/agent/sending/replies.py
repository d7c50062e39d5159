"""Knows what the program is answering, and ends exchanges that would never end by themselves.

There are two limits. A thread takes only so many replies. And whatever is sent in answer to
someone, by any call, counts against that sponsor's share of the budget.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Any

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.messages.table import MessageTable
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.sending.payment_numbers import Payments
from algochat.agent.sending.sender import Options, Sender
from algochat.errors import SendFailed
from algochat.wire.payload import Kind, Payload, Sendable
from algochat.wire.request import Ask

Send = Callable[[Payload, Options], Coroutine[Any, Any, Receipt]]


@dataclass
class _Handling:
    """Whom, and which message, the running code is answering."""

    by: "Replies"
    sponsor: str
    message: Message | None
    payments: Payments | None
    counted: bool = False


_handling = ContextVar[_Handling | None]("handling", default=None)


class Replies:
    """Sends the program's own messages, each as a reply if it is one. It owns `threads`."""

    def __init__(
        self,
        runtime: Runtime,
        messages: MessageTable,
        budget: Budget,
        outbox_table: OutboxTable,
        sender: Sender,
        limit: int,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._budget = budget
        self._outbox_table = outbox_table
        self._sender = sender
        self._limit = limit
        self._unanswered: dict[str, str] = {}  # each peer or room, and who last spoke there
        self._received: dict[str, Payments] = {}  # by sender, for the last message handed over
        self._acknowledged: dict[str, str] = {}  # by sender, that message once answered unpaid
        self._counting = asyncio.Lock()  # so that sends which wait for the store keep their order

    async def send(
        self, to: str, content: Sendable, reply_to: str | None, options: Options
    ) -> Receipt:
        """Send a message. From a handler, one to the handled message's sender is a reply."""
        parent = await self._parent(to)
        payload = Payload.of(content, reply_to or parent)
        with self.paying(to, options.amount, payload.body, is_answer=True) as lease:
            sponsor = options.sponsor or self.sponsor(to)
            options = replace(options, sponsor=sponsor, expect=not parent, lease=lease)
            return await self._sender.send(to, payload, options)

    async def reply(
        self, message: Message, content: Sendable, compress: bool, post: Send | None = None
    ) -> Receipt:
        """Answer a message: to the other side, or with `post` in its room."""
        payload = Payload.of(content, message.txid)
        mine = message.sender == self._runtime.address
        peer = message.receiver if mine else message.sender
        options = Options(compress, sponsor=None if mine else peer, expect=False)
        self._unanswered.pop(message.room or peer, None)
        async with self._counting:
            await self._count_reply(message)
        send = post or partial(self._sender.send, peer)
        # A handler has nobody to try again for it, so it rides out a short outage.
        return await self._runtime.retry(partial(send, payload, options), SEND_SECONDS)

    def left(self, message: Message) -> int:
        """How many more replies the message's thread takes."""
        query = "SELECT replies FROM threads WHERE thread = ?"
        thread = self._messages.thread_of(message.txid) or message.txid
        return max(self._limit - int(self._runtime.db.value(query, thread) or 0), 0)

    def handed_over(self, message: Message, *, alone: bool = True) -> None:
        """Note that the program has this message, so its next send there is an answer."""
        self._unanswered[message.room or message.sender] = message.sender
        if alone:
            self._received[message.sender] = Payments(message.txid, self._is_same_payment)
        else:  # nothing says which of several messages a payment is for
            self._received.pop(message.sender, None)

    @contextmanager
    def answering(self, sponsor: str, message: Message | None = None) -> Iterator[None]:
        """Count all that the block sends as an answer to `sponsor`, and to any `message`."""
        outer = self._current()
        payments = outer.payments if outer else None
        if message:
            payments = Payments(message.txid, self._is_same_payment)
        token = _handling.set(_Handling(self, sponsor, message, payments))
        try:
            yield
        finally:
            _handling.reset(token)

    @contextmanager
    def paying(
        self, to: str, amount: int, content: bytes, *, is_answer: bool = False
    ) -> Iterator[bytes]:
        """Yield the lease for the block's payment, or b"" if no message is the cause of it.

        After `receive`, payments to that sender get leases until an `is_answer` block has sent.
        If that paid nothing, the next payment may be for the message or for something else. So its
        lease stops only a repeat of the same amount and content.
        """
        handling = self._current()
        payments = handling.payments if handling else self._received.get(to)
        if amount and payments:
            with payments.number(to, amount, content, only=not handling) as number:
                yield self._lease(f"{payments.message} {to} {number}")
        elif amount and not handling and (message := self._acknowledged.pop(to, None)):
            try:
                yield self._lease(f"{message} {to} {amount} {sha256(content).hexdigest()}")
            except BaseException:
                self._acknowledged.setdefault(to, message)
                raise
        else:
            yield b""
        if is_answer and payments and self._received.get(to) is payments:
            del self._received[to]
            if not amount:
                self._acknowledged[to] = payments.message

    def _is_same_payment(self, txid: str, to: str, amount: int, content: bytes) -> bool:
        """Whether the payment with this id had this receiver, amount and content.

        A long message has the id of its first note and pays in its last, so it is found by round.
        """
        payloads = (
            *self._messages.paid_to(to, amount, self._budget.seen_in(txid)),
            *self._outbox_table.paid_with(txid, amount),
        )
        if not payloads:  # then it was a bare payment, which has no content
            return not content and self._budget.amount_of(txid) == amount
        return content in (
            Ask.decode(each.body).arguments if each.kind is Kind.ASK else each.body
            for each in payloads
        )

    def _lease(self, payment: str) -> bytes:
        return self._runtime.identity.secret(f"algochat/lease/1 {payment}".encode())

    def sponsor(self, place: str) -> str | None:
        """Whom a message to this peer or room would be sent in answer to."""
        spoke = self._unanswered.pop(place, None)
        return self.answering_whom() or spoke

    def answering_whom(self) -> str | None:
        """The sponsor of all that the running code sends, if it is answering someone."""
        return handling.sponsor if (handling := self._current()) else None

    async def _parent(self, to: str) -> str | None:
        """The message being handled, if it is from this address. Raises SendFailed."""
        handling = self._current()
        message = handling.message if handling else None
        async with self._counting:
            if not (handling and message) or message.room or message.sender != to:
                return None
            if not handling.counted:
                await self._count_reply(message)
                handling.counted = True
        return message.txid

    def _current(self) -> _Handling | None:
        return handling if (handling := _handling.get()) and handling.by is self else None

    async def _count_reply(self, message: Message) -> None:
        def count() -> int:
            replies: int = self._runtime.db.value(
                "INSERT INTO threads VALUES (?, 1)"
                " ON CONFLICT DO UPDATE SET replies = replies + 1 RETURNING replies",
                self._messages.thread_of(message.txid) or message.txid,
            )
            return replies

        replies = await self._runtime.store(count, SEND_SECONDS)
        if replies > self._limit:
            raise SendFailed(
                "reply_limit",
                f"This agent has already replied {self._limit} times in this thread",
                "Start a new thread from outside a handler, or raise `max_replies`",
            )
