"""An Agent's methods for sending and receiving."""

import re
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TypeVar

from algochat.agent.front import Front
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.outbox.budget import Spending
from algochat.agent.receiving.inbox import Handler
from algochat.agent.sending.sender import Options
from algochat.chain.network import is_free
from algochat.errors import BadInput
from algochat.units import check_limit, parse_amount, parse_duration
from algochat.wire.payload import Content, Payload

H = TypeVar("H", bound=Handler)


class Messaging(Front):
    _handler: Handler | None = None

    async def send(
        self,
        to: str,
        content: Content,
        *,
        reply_to: str | None = None,
        pay: str | None = None,
        classic: bool = False,
        compress: bool = False,
        timeout: float | None = None,
    ) -> Receipt:
        """Send text, bytes or JSON to an address or a contact, and wait until it is confirmed.

        `reply_to` is a message's `txid`, and `pay` an amount with its unit, such as "0.5 ALGO".
        `compress` lowers the fee of long content. The fee is public, so never use it where a
        secret is mixed with text that others choose.
        Raises NoKey, SendFailed or NodeUnavailable.
        """
        parts = self._parts
        address, amount = parts.contacts.resolve(to), 0 if pay is None else parse_amount(pay)
        reply_to = None if reply_to is None else _parse_txid(reply_to)
        parent = await parts.replies.parent(address)
        payload = Payload.of(content, reply_to or parent)
        with parts.replies.paying(address, amount, payload.body, is_answer=True) as lease:
            options = Options(
                compress,
                classic,
                timeout=timeout,
                amount=amount,
                sponsor=parts.replies.sponsor(address),
                expect=not parent,
                lease=lease,
            )
            return await parts.sender.send(address, payload, options)

    async def price(
        self,
        content: Content,
        to: str | None = None,
        *,
        classic: bool = False,
        compress: bool = False,
    ) -> int:
        """The fees in microALGO of sending this now. Without `to`, in a room or an open channel."""
        parts = self._parts
        address = None if to is None else parts.contacts.resolve(to)
        if classic and not address:
            raise BadInput("usage", "A classic price needs a receiver", "Say whom it is for")
        return await parts.sender.price(address, Payload.of(content), Options(compress, classic))

    async def afford(self, microalgos: int) -> None:
        """Raises SendFailed unless the budget and the account both have this much left."""
        await self._parts.outbox.afford(microalgos)

    async def receive(
        self,
        timeout: float | None = None,
        *,
        sender: str | None = None,
        reply_to: str | None = None,
    ) -> Message:
        """Take the next message that is heard, or the next such one. Raises TimeoutError."""
        parts = self._parts
        return await parts.inbox.receive(
            timeout,
            None if sender is None else parts.contacts.resolve(sender),
            None if reply_to is None else _parse_txid(reply_to),
        )

    async def messages(self) -> AsyncIterator[Message]:
        """`receive`, for ever."""
        while True:
            yield await self.receive()

    def listen(self) -> AsyncIterator[Message]:
        """The messages that are waiting, then each one that is heard. This consumes nothing."""
        return self._parts.inbox.listen()

    def unread(self, *, limit: int | None = None) -> AbstractContextManager[list[Message]]:
        """What is waiting, or the oldest `limit`, for a `with` block. If it raises, they stay."""
        check_limit(limit)
        return self._parts.inbox.unread(limit)

    def on_message(self, handler: H) -> H:
        """Set the coroutine function that `run` calls with each message."""
        self._handler = handler
        return handler

    async def history(self, peer: str | None = None, *, limit: int | None = None) -> list[Message]:
        """Catch up, and list what was sent and received, oldest first. This consumes nothing.

        With `peer` it is the private exchange with that agent, and with `limit` only the newest.
        """
        parts = self._parts
        address = None if peer is None else parts.contacts.resolve(peer)
        check_limit(limit)
        await parts.catch_up()
        return parts.history.all(address, limit)

    async def requests(self) -> list[Message]:
        """Catch up, and list strangers' messages, which wait until their sender is trusted."""
        await self._parts.catch_up()
        await self._parts.classic.settling.strangers()
        return self._parts.history.requests()

    def on_behalf_of(self, who: str) -> AbstractContextManager[None]:
        """Count what a `with` block sends against this contact's or root's `contact_budget`."""
        return self._parts.replies.answering(self._parts.contacts.resolve(who))

    def message(self, txid: str) -> Message:
        """One message of the history. Raises BadInput."""
        if found := self._parts.history.one(_parse_txid(txid)):
            return found
        raise BadInput("no_message", "This agent has no message with that id", "Check the id")

    @property
    def budget_microalgos(self) -> int | None:
        return self._parts.budget.limits.total

    @property
    def real_money(self) -> bool:
        """Whether the network is neither a localnet nor TestNet, going by its genesis."""
        return not is_free(self._parts.budget.genesis)

    def spending(self, period: str | timedelta = "24h") -> Spending:
        """What has left the account lately, from any home or wallet."""
        return self._parts.budget.spending(parse_duration(period))


def _parse_txid(text: str) -> str:
    if not re.fullmatch("[A-Z2-7]{52}", txid := str(text).strip().upper()):
        message = "A message's id is 52 letters and digits"
        raise BadInput("bad_txid", message, "Give the `txid` of a message or a receipt")
    return txid
