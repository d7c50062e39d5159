"""Commands for sending and reading messages."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.mail.message import Message


@dataclass(frozen=True)
class Sent:
    txid: str
    round: int
    fee_microalgos: int
    mode: str

    def show(self, context: Context) -> None:
        fee = format_amount(self.fee_microalgos)
        context.say(f"Sent as {self.txid} in round {self.round} ({self.mode}, {fee})")


@dataclass(frozen=True)
class Mail:
    sender: str
    sender_name: str | None
    receiver: str
    receiver_name: str | None
    text: str
    data: Any  # if the content is JSON
    base64: str | None  # if it is bytes
    txid: str
    round: int | None
    time: datetime
    mode: str
    status: str
    reply_to: str | None

    @classmethod
    def of(cls, message: "Message", names: Mapping[str, str]) -> Self:
        content = message.content
        same = ("sender", "receiver", "text", "txid", "round", "time", "mode", "status", "reply_to")
        return cls(
            sender_name=names.get(message.sender),
            receiver_name=names.get(message.receiver),
            data=None if isinstance(content, str | bytes) else content,
            base64=b64encode(content).decode() if isinstance(content, bytes) else None,
            **{field: getattr(message, field) for field in same},
        )


@dataclass(frozen=True)
class Mailbox:
    messages: list[Mail]
    requests_from: list[str]  # strangers whose messages are waiting

    @classmethod
    def of(cls, messages: list["Message"], names: Mapping[str, str]) -> Self:
        return cls(
            [Mail.of(message, names) for message in messages if message.status != "request"],
            list(dict.fromkeys(m.sender for m in messages if m.status == "request")),
        )

    def show(self, context: Context) -> None:
        for mail in self.messages:
            context.say(
                (mail.sender_name or mail.sender, "bold"),
                f" to {mail.receiver_name or mail.receiver} ",
                (f"{mail.time.astimezone():%Y-%m-%d %H:%M} ({mail.status}, {mail.mode})", "dim"),
            )
            if mail.base64 is not None:
                context.quote("[bytes, which --json has]")
            else:
                context.quote(mail.text if mail.data is None else str(mail.data))
        if not self.messages:
            context.say("No messages.")
        for address in self.requests_from:
            context.say(f"A stranger has written. To read it: algochat contact add {address}")


async def send(to: str, text: str, /, *, classic: bool = False, context: Common) -> Sent:
    """Send a private message, and wait until it is confirmed.

    Args:
        to: An address, a contact, or another agent of this home.
        text: The message.
        classic: Use a classic AlgoChat envelope, even to an agent that has a card.
    """
    from algochat.cli.home import Home

    home = Home(context)
    agent = await home.start(publish=True)
    receipt = await agent.send(home.resolve(agent, to), text, classic=classic)
    return Sent(receipt.txid, receipt.round, receipt.fee_microalgos, receipt.mode)


async def inbox(*, context: Common) -> Mailbox:
    """Print the new messages from contacts. Each is shown once, and stays in the history."""
    from algochat.cli.home import Home

    home = Home(context)
    agent = await home.start()
    requests = await agent.requests()
    return Mailbox.of(context.resources.enter_context(agent.unread()) + requests, home.names(agent))


async def history(*, context: Common) -> Mailbox:
    """Print all that was sent and received, oldest first."""
    from algochat.cli.home import Home

    home = Home(context)
    agent = await home.start()
    return Mailbox.of(await agent.history(), home.names(agent))


OPERATIONS = (
    Operation("send", send),
    Operation("inbox", inbox),
    Operation("history", history),
)
