"""An agent's handle on a room that an AlgoChat 1.6 client runs."""

from collections.abc import Iterable

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Message
from algochat.agent.messages.posts import Posts
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.membership import Membership
from algochat.agent.rooms.posting import Poster
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import RoomTable
from algochat.errors import BadInput
from algochat.wire.room import Ticket
from algochat.wire.room_record import Bot, Record


class MailboxRoom(Room):
    """A room or a channel that an AlgoChat 1.6 client runs, and to which a contact added us.

    Its posts are text, and its `address` is its mailbox. It has no ticket, and its members are
    changed only from such a client. Each field is as of the last time that the room was read.
    """

    def __init__(
        self,
        runtime: Runtime,
        posts: Posts,
        rooms: RoomTable,
        reader: RoomReader,
        membership: Membership,
        poster: Poster,
        origin: str,
        mailboxes: MailboxTable,
    ) -> None:
        super().__init__(runtime, posts, rooms, reader, membership, poster, origin)
        self._mailboxes = mailboxes

    @property
    def name(self) -> str:
        """What its staff call it. This is their word, and other rooms may have the same."""
        return self._state.name

    @property
    def owner(self) -> str:
        return self._state.owner

    @property
    def admins(self) -> list[str]:
        return sorted(self._state.admins)

    @property
    def members(self) -> list[str]:
        """The owner, then the others in the order in which they joined. Bots are members too."""
        return list(dict.fromkeys([self.owner, *self._mailboxes.known_log(self._origin).members]))

    @property
    def is_member(self) -> bool:
        """A place in a channel ends with that in its parent, though `members` still lists it."""
        return self._mailboxes.own_seat(self._origin) is not None

    @property
    def bots(self) -> dict[str, Bot]:
        """The members that were added as bots, and the settings of each."""
        members = self._mailboxes.known_log(self._origin).members
        return {address: seat.bot for address, seat in members.items() if seat.bot}

    @property
    def parent(self) -> str | None:
        """For a channel, the id of the room that it belongs to."""
        return self._mailboxes.parent(self._origin)

    @property
    def addresses(self) -> list[str]:
        return [self._state.mailbox]

    def bot_for(self, post: Message) -> Bot | None:
        """The settings that this agent had as a bot when the post was made.

        It is None if the agent was no bot then, if it or the author has been removed since, or if
        the room is no longer heard. One who is added again may have another role.
        """
        origin, me, mailboxes = self._origin, self._runtime.address, self._mailboxes
        known, place = mailboxes.known_log(origin), self._posts.place_of(origin, post.txid)
        if not (place and (seat := known.seat(me, place)) and known.has_stayed(post.sender, place)):
            return None
        room: str | None = origin
        while room:  # a place in a channel ends with that in its parent
            if not mailboxes.known_log(room).has_stayed(me, place):
                return None
            room = mailboxes.parent(room)
        is_heard = self._rooms.is_audible(origin) and self._rooms.heard_among(origin, [post.sender])
        return seat.bot if is_heard else None

    async def age(self, post: Message) -> int:
        """The seconds of block time since the post was made."""
        return await self._runtime.chain.time() - int(post.time.timestamp())

    async def rate_wait(self) -> int:
        """Catch up, and give the seconds of block time until the agent may post as a bot, or 0.

        If it could not post anyway, this raises as `post` would.
        """
        return await self._poster.rate_wait(self._origin)

    @property
    def ticket(self) -> Ticket:
        raise run_by_others("ticket")

    async def invite(self, members: Iterable[str], *, history: bool = False) -> None:
        raise run_by_others("way to add members from here")

    async def remove(self, members: Iterable[str]) -> None:
        raise run_by_others("way to remove members from here")

    @property
    def _state(self) -> Record:
        return self._mailboxes.known_log(self._origin).state


def run_by_others(lack: str) -> BadInput:
    message = f"An AlgoChat 1.6 client runs this room, so it has no {lack}"
    return BadInput("run_by_others", message, "Ask its staff, or make a room of your own")
