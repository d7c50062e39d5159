"""Commands for rooms."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from algochat.cli.commands.messaging import Mailbox, Sent, is_whole_file, read_content
from algochat.cli.context import Common, Context, File, Text
from algochat.cli.operation import Group, Operation
from algochat.errors import BadInput
from algochat.units import check_limit

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.rooms.room import Room


@dataclass(frozen=True)
class Roster:  # A room and its members.
    id: str
    owner: str
    members: list[str]
    names: dict[str, str]  # of those members that have one here
    removed: bool  # This agent was removed, and can read only what came before.
    name: str | None  # of a room that an AlgoChat 1.6 client runs
    parent: str | None  # the id of the room that such a channel belongs to
    bots: list[str]

    @classmethod
    def of(cls, room: "Room", agent: "Agent", context: Context) -> Self:
        from algochat.agent.rooms.mailbox_room import MailboxRoom

        names, members = context.names(agent), room.members
        named = {member: names[member] for member in members if member in names}
        roster = cls(room.id, room.owner, members, named, not room.is_member, None, None, [])
        if isinstance(room, MailboxRoom):
            return replace(roster, name=room.name, parent=room.parent, bots=list(room.bots))
        return roster

    def show(self, context: Context) -> None:
        context.say((self.id, "bold"), " (removed)" if self.removed else "")
        if self.name is not None:
            within = f", a channel of {self.parent[:8]}" if self.parent else ""
            context.say(f"Called {self.name!r}{within}", indent=2)
        members = (self.names.get(m, m) + " (bot)" * (m in self.bots) for m in self.members)
        context.say(", ".join(members), indent=2)


@dataclass(frozen=True)
class Rooms:  # The rooms that this agent knows.
    rooms: list[Roster]

    def show(self, context: Context) -> None:
        for room in self.rooms:
            room.show(context)
        if not self.rooms:
            context.say("No rooms.")


@dataclass(frozen=True)
class Left:  # A room that this agent has left.
    id: str

    def show(self, context: Context) -> None:
        context.say(f"Left {self.id}")


async def create(members: tuple[str, ...] = (), /, *, context: Common) -> Roster:
    """Make a room, and invite its members. They join if this agent is their contact.

    Args:
        members: Addresses, contacts, or other agents of this home.
    """
    agent = await context.start(publish=True)
    with context.progress("Inviting"):
        room = await agent.create_room([context.resolve(agent, who) for who in members])
    return Roster.of(room, agent, context)


async def list_rooms(*, context: Common) -> Rooms:
    """List the rooms and their members."""
    agent = await context.start()
    return Rooms([Roster.of(room, agent, context) for room in await agent.rooms()])


async def post(
    room: str,
    text: Text = None,
    /,
    *,
    file: File = None,
    attach: File = None,
    compress: bool = False,
    context: Common,
) -> Sent:
    """Say something to all of a room's members.

    Args:
        room: The room's id, or the start of it.
        text: The message. Without it, standard input is read.
        file: A text file that holds the message.
        attach: A file of any kind, of up to 1 MiB, to send with its name instead of text.
        compress: Lower the fee of long text, which then shows how well it packs. A file always is.
    """
    content = read_content(context, text, file, attach)
    compress = compress or is_whole_file(file, attach)
    agent = await context.start()
    with context.progress("Waiting for the network"):
        return Sent.of(await (await agent.room(room)).post(content, compress=compress))


async def history(room: str, /, *, limit: int | None = None, context: Common) -> Mailbox:
    """Print what was posted in a room, oldest first.

    Args:
        room: The room's id, or the start of it.
        limit: Only so many of the newest.
    """
    check_limit(limit)
    agent = await context.start()
    posts = await (await agent.room(room)).history(limit=limit)
    return Mailbox.of(posts, context.names(agent))


async def invite(
    room: str, members: tuple[str, ...], /, *, history: bool = False, context: Common
) -> Roster:
    """Add members to a room of this agent's. They read its library, and what is posted from now on.

    Args:
        room: The room's id, or the start of it.
        members: Addresses, contacts, or other agents of this home.
        history: Let them read the earlier posts too, unless their keys have been erased.
    """
    agent = await context.start()
    found = await agent.room(room)
    with context.progress("Inviting"):
        await found.invite([context.resolve(agent, who) for who in members], history=history)
    return Roster.of(found, agent, context)


async def remove(room: str, members: tuple[str, ...], /, *, context: Common) -> Roster:
    """Take members out of a room of this agent's, and give the others a new key.

    Args:
        room: The room's id, or the start of it.
        members: Addresses, contacts, or other agents of this home.
    """
    agent = await context.start()
    found = await agent.room(room)
    with context.progress("Handing out a new key"):
        await found.remove([context.resolve(agent, who) for who in members])
    return Roster.of(found, agent, context)


async def leave(room: str, /, *, context: Common) -> Left:
    """Stop reading a room. The others are not told.

    Args:
        room: The room's id, or the start of it.
    """
    from algochat.agent.rooms.mailbox_room import MailboxRoom

    agent = await context.start()
    found = await agent.room(room)
    if found.owner == agent.address and not isinstance(found, MailboxRoom):
        message = "Nobody could invite a room's owner back"
        raise BadInput("own_room", message, "To end the room, remove its members")
    found.leave()
    return Left(found.id)


OPERATIONS = (
    Group("room", "Talk in a group, at the price of one message."),
    Operation("room create", create),
    Operation("room list", list_rooms),
    Operation("room post", post),
    Operation("room history", history),
    Operation("room invite", invite),
    Operation("room remove", remove),
    Operation("room leave", leave),
)
