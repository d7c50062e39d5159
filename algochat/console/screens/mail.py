"""The screen "Mail": conversations, rooms and strangers' requests, and sending.

It only reads the history, so a program on the same home still gets every message.

Each press of Send has a name that the page makes up, and one outcome, which the home keeps. So a
page that was reloaded, or lost the answer, can ask what became of it and need not send again.
"""

import json
import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal, Self

from algochat.agent.agent import Agent
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.rooms.mailbox_room import MailboxRoom
from algochat.agent.rooms.room import Room
from algochat.attachment import File
from algochat.cli.operation import Operation
from algochat.console.route import Route, View
from algochat.console.visit import InConsole, Visit
from algochat.errors import AlgoChatError, BadInput

LIST_PAGE = 30
THREAD_PAGE = 50
_PREVIEW_CHARACTERS = 120
_SHOWN_CHARACTERS = 4000  # A message may have a million. The page asks for the rest by itself.
_NAMED_MEMBERS = 50
_PRESSES = "console-presses-1"  # the notebook that holds each press's `Outcome`
_PRESSES_KEPT = 1000

Names = dict[str, str | None]  # the contacts among a result's addresses, and their names here


_in_hand: set[tuple[str, str]] = set()  # the address and the press, of each send that is at work


@dataclass(frozen=True)
class Shown:  # One message, or the start of it.
    txid: str
    sender: str
    time: datetime
    status: str
    reason: str | None
    mode: str
    reply_to: str | None
    amount_microalgos: int
    doubted: bool
    kind: Literal["text", "json", "file"]
    text: str  # of a file, its name
    is_cut: bool
    size_bytes: int | None  # of a file

    @classmethod
    def of(cls, message: Message, characters: int | None) -> Self:
        kind: Literal["text", "json", "file"] = "json"
        # JSON is never parsed, since one note can unpack to a mebibyte that takes seconds.
        text, size = message.json_text, None
        if not text and isinstance(data := message.content, bytes):
            kind, text, size = "file", (message.file or File("", data)).name, len(data)
        elif not text:
            kind, text = "text", message.text
        start = text[:characters]
        return cls(
            *(message.txid, message.sender, message.time, message.status, message.reason),
            *(message.mode, message.reply_to, message.amount_microalgos, message.doubted),
            *(kind, start, len(start) < len(text), size),
        )


@dataclass(frozen=True)
class Circle:  # A room, and its first members.
    id: str
    name: str | None  # the word of the AlgoChat 1.6 client that runs it
    members: list[str]
    size: int
    is_member: bool

    @classmethod
    def of(cls, room: Room) -> Self:
        name, members = room.name if isinstance(room, MailboxRoom) else None, room.members
        return cls(room.id, name, members[:_NAMED_MEMBERS], len(members), room.is_member)


@dataclass(frozen=True)
class Line:  # A peer or a room, with its newest message.
    peer: str | None
    room: Circle | None
    newest: Shown | None


@dataclass(frozen=True)
class Listing(View):  # A page of conversations or of requests, the newest first.
    lines: list[Line]
    earlier: str | None  # the `before` of the next page
    requests: int  # how many strangers are waiting, counted up to one more than a page
    names: Names


@dataclass(frozen=True)
class Thread(View):  # A page of one conversation, oldest first.
    peer: str | None
    room: Circle | None
    messages: list[Shown]
    outgoing: list[Shown]  # on their way or failed, whatever the page
    earlier: str | None
    blocked: bool
    names: Names
    draft_key: str  # The page seals half-typed text with it, before the browser stores that.


@dataclass(frozen=True)
class Whole(View):  # All of one message.
    text: str  # of a file, its name
    base64: str | None  # a file's bytes


@dataclass(frozen=True)
class Price(View):
    fee_microalgos: int


@dataclass(frozen=True)
class Outcome(View):
    """What became of one press of Send.

    `stored` means that it goes on by itself, and `unknown` that the console stopped meanwhile.
    """

    state: Literal["working", "sent", "stored", "failed", "unknown"]
    fee_microalgos: int | None = None
    message: str | None = None
    fix: str | None = None


async def list_(
    *, requests: bool = False, before: str | None = None, context: InConsole
) -> Listing:
    """List conversations and rooms, or else strangers' requests. No node is asked."""
    agent = await context.open()
    lists = agent.conversations
    rooms = {room.id: room for room in await agent.rooms(catch_up=False)}
    read = lists.requests if requests else lists.recent
    newest, earlier = _page(await read(limit=LIST_PAGE + 1, before=before), LIST_PAGE)
    is_front = not (requests or before)
    if is_front:  # A send that has failed may be all that there is with its receiver.
        outgoing = await lists.outgoing(limit=LIST_PAGE)
        newest = sorted(outgoing + newest, key=lambda message: message.time, reverse=True)
    lines: dict[str, Line] = {}
    for message in newest:
        peer = message.receiver if message.sender == agent.address else message.sender
        room = rooms.get(message.room or "")
        if (place := message.room or peer) not in lines and (room or not message.room):
            shown = Shown.of(message, _PREVIEW_CHARACTERS)
            lines[place] = Line(None, Circle.of(room), shown) if room else Line(peer, None, shown)
    for room in rooms.values() if is_front else ():
        if room.id not in lines and not await lists.messages(room, limit=1):
            lines[room.id] = Line(None, Circle.of(room), None)
    named = [*lines, *(each for line in lines.values() if line.room for each in line.room.members)]
    named += [message.sender for message in newest]
    waiting = len(await lists.requests(limit=LIST_PAGE + 1))
    return Listing(list(lines.values()), earlier, waiting, _names(agent, named))


async def thread(
    *,
    peer: str | None = None,
    room: str | None = None,
    before: str | None = None,
    context: InConsole,
) -> Thread:
    """Give the newest messages with a peer or in a room, or those before one. No node is asked."""
    agent = await context.open()
    place = await _place(context, agent, peer, room)
    found = await agent.conversations.messages(place, limit=THREAD_PAGE + 1, before=before)
    messages, earlier = _page(found, THREAD_PAGE)
    outgoing = await agent.conversations.outgoing(place, limit=THREAD_PAGE)
    address, circle = (None, Circle.of(place)) if isinstance(place, Room) else (place, None)
    named = [address, *(circle.members if circle else ()), *(each.sender for each in messages)]
    return Thread(
        address,
        circle,
        [Shown.of(message, _SHOWN_CHARACTERS) for message in reversed(messages)],
        [Shown.of(message, _SHOWN_CHARACTERS) for message in reversed(outgoing)],
        earlier,
        address in agent.blocked(),
        _names(agent, named),
        b64encode(agent.identity.secret(b"algochat/console/drafts/1")).decode(),
    )


async def whole(
    txid: str, *, peer: str | None = None, room: str | None = None, context: InConsole
) -> Whole:
    """Give all of a long message, or a file's bytes. A stranger's must be accepted first."""
    agent = await context.open()
    place = await _place(context, agent, peer, room)
    outgoing = await agent.conversations.outgoing(place, limit=THREAD_PAGE)
    message = next((each for each in outgoing if each.txid == txid), None) or agent.message(txid)
    shown = Shown.of(message, None)
    if shown.kind == "file" and isinstance(message.content, bytes):
        return Whole(shown.text, b64encode(message.content).decode())
    return Whole(shown.text, None)


async def price(text: str, *, peer: str | None = None, context: InConsole) -> Price:
    """Say what this text would cost to send to a peer, or else to post in a room."""
    return Price(await (await context.start()).price(text, peer))


async def send(
    press: str,
    text: str,
    *,
    peer: str | None = None,
    room: str | None = None,
    reply_to: str | None = None,
    context: InConsole,
) -> Outcome:
    """Send text to a peer or a room, unless this press has been seen before."""
    agent = await context.open()
    if known := _recall(agent, press):
        return known
    _remember(agent, press, Outcome("unknown"))  # in case this process ends first
    _in_hand.add(mark := (agent.address, press))
    try:
        receipt = await _send(context, context.text(text, what="the message"), peer, room, reply_to)
        result = Outcome("sent", receipt.fee_microalgos)
    except AlgoChatError as error:
        if error.code == "not_running":  # The key was locked, perhaps after the message had left.
            raise
        is_stored = error.code == "outcome_unknown"
        result = Outcome("stored" if is_stored else "failed", None, error.message, error.fix)
    finally:
        _in_hand.remove(mark)
    return _remember(agent, press, result)


async def outcome(press: str, *, context: InConsole) -> Outcome:
    """Say what became of a press. If it has not arrived, it is refused when it does."""
    agent = await context.open()
    lost = Outcome("failed", None, "The message did not reach the console", "Send it again")
    return _recall(agent, press) or _remember(agent, press, lost)


async def _send(
    context: Visit, text: str, peer: str | None, room: str | None, reply_to: str | None
) -> Receipt:
    agent = await context.start(publish=True)
    if not isinstance(place := await _place(context, agent, peer, room), Room):
        return await agent.send(place, text, reply_to=reply_to)
    if reply_to is None:
        return await place.post(text)
    if (answered := agent.message(reply_to)).room != place.id:
        raise BadInput("no_message", "That message is not in this room", "Reply to another")
    return await answered.reply(text)


def _recall(agent: Agent, press: str) -> Outcome | None:
    if not re.fullmatch("[0-9a-z-]{16,64}", press):
        message = "A press is named by 16 to 64 small letters, digits and hyphens"
        raise BadInput("usage", message, "Give the time, and then something random")
    if (agent.address, press) in _in_hand:
        return Outcome("working")
    kept = agent.notebook(_PRESSES).get(press)
    return Outcome(**json.loads(kept)) if kept else None


def _remember(agent: Agent, press: str, result: Outcome) -> Outcome:
    presses = agent.notebook(_PRESSES)
    for old in list(presses)[:-_PRESSES_KEPT]:  # Their names start with the time.
        presses.pop(old, None)
    presses[press] = json.dumps(asdict(result)).encode()
    return result


async def _place(context: Visit, agent: Agent, peer: str | None, room: str | None) -> str | Room:
    """A peer's address, or the room with this whole id."""
    if (peer is None) == (room is None):
        raise BadInput("usage", "A conversation is with a peer or in a room", "Give one of them")
    if peer is not None:
        return agent.resolve(context.resolve(agent, peer))
    for found in await agent.rooms(catch_up=False):
        if found.id == room:
            return found
    raise BadInput(
        "no_room", f"{agent.name} is in no room with that id", "Choose one from the list"
    )


def _page(messages: list[Message], size: int) -> tuple[list[Message], str | None]:
    """The first `size` of them, and where the next page starts if there was one more."""
    return messages[:size], messages[size - 1].txid if len(messages) > size else None


def _names(agent: Agent, addresses: Iterable[str | None]) -> Names:
    contacts = agent.contacts()
    return {address: contacts[address] for address in addresses if address and address in contacts}


_PLACE = ["peer", "room"]
ROUTES = (
    Route(Operation("mail list", list_), ["requests", "before"]),
    Route(Operation("mail thread", thread), [*_PLACE, "before"]),
    Route(Operation("mail whole", whole), ["txid", *_PLACE]),
    Route(Operation("mail price", price), ["text", "peer"]),
    Route(Operation("mail send", send), ["press", "text", *_PLACE, "reply_to"], acts=True),
    Route(Operation("mail outcome", outcome), ["press"]),
    Route("contact list"),
    Route("contact accept", ["address", "name"]),
    Route("contact block", ["who"]),
    Route("contact unblock", ["who"]),
)
