"""An Agent's methods for sending and receiving."""

from collections.abc import AsyncIterator
from contextlib import AbstractContextManager
from typing import TypeVar

from algochat.agent.budget import Spending
from algochat.agent.front import Front
from algochat.agent.mail.courier import Options
from algochat.agent.mail.inbox import Handler
from algochat.agent.mail.message import Message, Receipt
from algochat.wire.payload import Content, Payload

H = TypeVar("H", bound=Handler)


class Messaging(Front):
    _handler: Handler | None = None

    async def send(
        self,
        to: str,
        content: Content,
        *,
        classic: bool = False,
        compress: bool = True,
        timeout: float | None = None,
    ) -> Receipt:
        """Send text, bytes or JSON to an address or a contact, and wait until it is confirmed.

        Turn `compress` off for content that mixes a secret with text that others choose.
        Raises NoKey, SendFailed or NodeUnavailable.
        """
        parts = self._parts
        address, payload = parts.contacts.resolve(to), Payload.of(content)
        parts.contacts.expect(address, renew=True)
        return await parts.courier.send(
            address, payload, Options(compress, classic, timeout=timeout)
        )

    async def receive(self, timeout: float | None = None) -> Message:
        """Take the next message that is heard. Raises TimeoutError."""
        return await self._parts.inbox.receive(timeout)

    async def messages(self) -> AsyncIterator[Message]:
        """`receive`, for ever."""
        while True:
            yield await self.receive()

    def unread(self) -> AbstractContextManager[list[Message]]:
        """All messages that are waiting, for a `with` block. If it raises, they are still new."""
        return self._parts.inbox.unread()

    def on_message(self, handler: H) -> H:
        """Set the coroutine function that `run` calls with each message."""
        self._handler = handler
        return handler

    async def history(self) -> list[Message]:
        """Catch up, and list what was sent and received, oldest first. This consumes nothing."""
        await self._parts.catch_up()
        return self._parts.history.all()

    async def requests(self) -> list[Message]:
        """Catch up, and list strangers' messages, which wait until their sender is trusted."""
        await self._parts.catch_up()
        return self._parts.history.requests()

    def spending(self) -> Spending:
        return self._parts.budget.spending()
