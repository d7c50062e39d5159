"""Commands for sending and reading messages."""

import os
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from algochat.cli.attachments import Attached
from algochat.cli.context import Common, Context, File, Seconds, Text
from algochat.cli.operation import Operation
from algochat.cli.terms import when
from algochat.cli.timed import start_within
from algochat.errors import BadInput, NodeUnavailable, NoKey
from algochat.files import explained, write_private
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.messages.message import Message, Receipt
    from algochat.wire.payload import Sendable


@dataclass(frozen=True)
class Sent:  # A message that the network has confirmed.
    txid: str
    round: int
    fee_microalgos: int
    mode: str

    @classmethod
    def of(cls, receipt: "Receipt") -> Self:
        return cls(receipt.txid, receipt.round, receipt.fee_microalgos, receipt.mode)

    def show(self, context: Context) -> None:
        fee = format_amount(self.fee_microalgos)
        context.say(f"Sent as {self.txid} in round {self.round} ({self.mode}, {fee})")


@dataclass(frozen=True)
class Mail:  # One message that was sent or received.
    sender: str
    sender_name: str | None
    receiver: str
    receiver_name: str | None
    text: str
    data: Any  # if the content is JSON
    base64: str | None  # if it is bytes
    file: Attached | None  # if those have a name
    txid: str
    round: int | None
    time: datetime
    mode: str
    status: str
    reason: str | None
    reply_to: str | None
    room: str | None
    mentions: tuple[str, ...]
    amount_microalgos: int
    redelivered: bool  # it may have been acted on before
    doubted: bool  # a thief of its sender's key may have sent it
    forward_secret: bool  # all who can read it are protected, so its keys get erased

    @classmethod
    def of(cls, message: "Message", names: Mapping[str, str]) -> Self:
        content = message.content
        own: dict[str, Any] = {
            "sender_name": names.get(message.sender),
            "receiver_name": names.get(message.receiver),
            "data": None if isinstance(content, str | bytes) else content,
            "base64": b64encode(content).decode() if isinstance(content, bytes) else None,
            "file": message.file and Attached.of(message.file),
        }
        same = {name: getattr(message, name) for name in cls.__annotations__ if name not in own}
        return cls(**own | same)

    def show(self, context: Context) -> None:
        to = f"room {self.room[:8]}" if self.room else self.receiver_name or self.receiver
        paid = f", with {format_amount(self.amount_microalgos)}" if self.amount_microalgos else ""
        how = f"{self.mode}, forward secret" if self.forward_secret else self.mode
        context.say(
            (self.sender_name or self.sender, "bold"),
            f" to {to} ",
            (f"{self.time.astimezone():%Y-%m-%d %H:%M} ({self.status}, {how}{paid})", "dim"),
        )
        if self.redelivered:
            context.say(("Redelivered: it may have been acted on before.", "yellow"))
        if self.doubted:
            context.say(("Doubted: its sender's key may have been in a thief's hands.", "red"))
        if self.reason:
            context.say((self.reason, "red"))
        if self.file:
            context.quote(str(self.file))
            context.say((f"A file. To keep it in this folder: algochat save {self.txid} .", "dim"))
        elif self.base64 is not None:
            context.say((f"A file. To keep it: algochat save {self.txid} FILE", "dim"))
        else:
            context.quote(self.text if self.data is None else str(self.data))


@dataclass(frozen=True)
class Mailbox:  # Messages, and who has mail waiting that cannot be shown yet.
    messages: list[Mail]
    requests_from: list[str]  # strangers whose messages are waiting
    held: dict[str, int] = field(default_factory=dict)  # contacts' envelopes that need a key

    @classmethod
    def of(cls, messages: list["Message"], names: Mapping[str, str]) -> Self:
        return cls(
            [Mail.of(message, names) for message in messages if message.status != "request"],
            list(dict.fromkeys(m.sender for m in messages if m.status == "request")),
        )

    def show(self, context: Context) -> None:
        for mail in self.messages:
            mail.show(context)
        if not self.messages:
            context.say("No messages.")
        for address in [each for each in self.requests_from if each not in self.held]:
            context.say(f"A stranger has written. To read it: algochat contact add {address}")
        for address, count in self.held.items():
            context.say(f"Mail waits for a key ({count}). See: algochat contact show {address}")
            if address in self.requests_from:
                release = f"algochat contact accept {address}"
                context.say(f"To read what came without the pre-shared key: {release}")


@dataclass(frozen=True)
class Saved:  # A received file that was written to disk.
    file: Path
    size_bytes: int

    def show(self, context: Context) -> None:
        context.say(f"Wrote {self.size_bytes:,} bytes to {self.file}")


@dataclass(frozen=True)
class Cleared:  # The old mail that was removed, or in a dry run would be.
    before: datetime
    messages: int
    content_bytes: int
    kept: int  # as old as those, but unread or still needed
    freed_bytes: int
    dry_run: bool

    @property
    def mail(self) -> str:
        count = "1 message" if self.messages == 1 else f"{self.messages:,} messages"
        return f"{count} from before {when(self.before)} ({self.content_bytes:,} bytes)"

    def show(self, context: Context) -> None:
        if self.dry_run:
            context.say(f"This would remove {self.mail}.")
        else:
            context.say(f"Removed {self.mail}. The home is {self.freed_bytes:,} bytes smaller.")
        if self.kept:
            context.say(f"Old, but unread or still needed: {self.kept:,}")


def read_content(
    context: Context, text: str | None, file: Path | None, attach: Path | None
) -> "Sendable":
    if text == "":  # as from a shell variable that is not set
        raise BadInput("input_needed", "The message is empty", "Give some text")
    if attach is None:
        return context.text(text, file, what="the message")
    if text is not None or file is not None:
        raise BadInput("usage", "A message is text or an attached file", "Send them as two")
    return context.attachment(attach)


def is_whole_file(file: Path | None, attach: Path | None) -> bool:
    """Whether the content is a file, and so safe to compress.

    If an attacker writes part of a text, its compressed size can reveal the rest.
    """
    return any(path is not None and str(path) != "-" for path in (file, attach))


async def send(
    to: str,
    text: Text = None,
    /,
    *,
    file: File = None,
    attach: File = None,
    reply_to: str | None = None,
    pay: str | None = None,
    classic: bool = False,
    compress: bool = False,
    context: Common,
) -> Sent:
    """Send a private message, and wait until it is confirmed.

    Args:
        to: An address, a contact, or another agent of this home.
        text: The message. Without it, standard input is read.
        file: A text file that holds the message.
        attach: A file of any kind, of up to 1 MiB, to send with its name instead of text.
        reply_to: The txid of the message that this answers.
        pay: An amount to pay with it, such as "0.5 ALGO".
        classic: Use a classic AlgoChat envelope, even to a peer that takes better.
        compress: Lower the fee of long text, which then shows how well it packs. A file always is.
    """
    content = read_content(context, text, file, attach)
    compress = compress or is_whole_file(file, attach)
    agent = await context.start(publish=True)
    address = context.resolve(agent, to)
    try:
        with context.progress("Waiting for the network"):
            receipt = await agent.send(
                address, content, reply_to=reply_to, pay=pay, classic=classic, compress=compress
            )
    except NoKey as error:
        if error.code == "no_key" and to in context.addresses():
            raise NoKey(error.code, error.message, f"Run `algochat init {to}`") from None
        raise
    return Sent.of(receipt)


async def inbox(*, limit: int | None = None, context: Common) -> Mailbox:
    """Print the new messages from contacts. Each is shown once, and stays in the history.

    Args:
        limit: Only so many of the oldest. The rest stay new, for the next call.
    """
    agent = await context.start()
    requests = await agent.requests()
    unread = context.resources.enter_context(agent.unread(limit=limit))
    contacts = agent.contacts()
    held = {address: count for address, count in agent.held().items() if address in contacts}
    return replace(Mailbox.of(unread + requests, context.names(agent)), held=held)


async def _reachable(context: Context) -> "Agent":
    """Start the agent, and publish its card if this network has none, so that mail can come."""
    agent = await context.start()
    await _publish_if_unknown(agent)
    return agent


async def _publish_if_unknown(agent: "Agent") -> None:
    with suppress(NodeUnavailable):  # live mail needs no indexer
        if await agent.card(agent.address) is None:
            await agent.publish()


async def listen(*, context: Common) -> AsyncIterator[Mail]:
    """Print contacts' messages as they come, until interrupted. They stay new in the inbox."""
    agent = await _reachable(context)
    with context.progress("Listening. Ctrl-C stops"):
        async for message in agent.listen():
            yield Mail.of(message, context.names(agent))


async def wait(
    *,
    sender: str | None = None,
    reply_to: str | None = None,
    timeout: Seconds = 60,
    context: Common,
) -> Mail:
    """Wait for the next new message, and print it.

    Args:
        sender: Take only one from this address or contact.
        reply_to: Take only one that answers this txid.
        timeout: Seconds to wait.
    """
    agent, timeout = await start_within(
        context, timeout, "so no message was taken", then=_publish_if_unknown
    )
    address = sender and context.resolve(agent, sender)
    with context.progress("Waiting for a message"):
        message = await agent.receive(timeout, sender=address, reply_to=reply_to)
    return Mail.of(message, context.names(agent))


async def history(
    peer: str | None = None, /, *, limit: int | None = None, context: Common
) -> Mailbox:
    """Print what was sent and received, oldest first.

    Args:
        peer: Only the exchange with this address or contact.
        limit: Only so many of the newest.
    """
    agent = await context.start()
    messages = await agent.history(peer and context.resolve(agent, peer), limit=limit)
    return Mailbox.of(messages, context.names(agent))


async def save(txid: str, file: Path, /, *, context: Common) -> Saved:
    """Write the file that a message holds to disk.

    Args:
        txid: The message's id.
        file: A new file, or a folder to put it in under its own name. Nothing is overwritten.
    """
    from algochat import attachment

    message = (await context.start()).message(txid)
    if not isinstance(content := message.content, bytes):
        raise BadInput("no_file", "That message holds no file", "Read it with `algochat history`")
    if os.path.isdir(file):  # noqa: ASYNC240, PTH112  pathlib's raises for a name that is too long
        return Saved((message.file or attachment.File("", content)).save(file), len(content))
    with explained(f"write {file}", "Choose a new name, in a folder that can be written to"):
        write_private(file, content, replace=False)
    return Saved(file, len(content))


async def prune(
    *, older_than: str, dry_run: bool = False, yes: bool = False, context: Common
) -> Cleared:
    """Remove old mail from this home, and free its space. What is unread or still needed stays.

    Args:
        older_than: The age past which mail goes, such as 90d.
        dry_run: Only say what would go.
        yes: Do not ask first.
    """
    agent = await context.open()

    async def run(*, dry_run: bool) -> Cleared:
        with context.progress("Counting" if dry_run else "Pruning"):
            return Cleared(**vars(await agent.prune(older_than, dry_run=dry_run)), dry_run=dry_run)

    if not (yes or dry_run) and (planned := await run(dry_run=True)).messages:
        context.confirm(f"Remove {planned.mail}?")
    return await run(dry_run=dry_run)


OPERATIONS = (
    Operation("send", send),
    Operation("inbox", inbox),
    Operation("listen", listen),
    Operation("wait", wait),
    Operation("history", history),
    Operation("save", save),
    Operation("prune", prune),
)
