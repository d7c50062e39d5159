"""An agent's handle on a room."""

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Self

from algochat.agent.messages.message import Message, Receipt
from algochat.agent.sending.sender import Options
from algochat.wire.payload import Content, Payload
from algochat.wire.room import Ticket

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


class Room:
    """It comes from `create_room`, `join_room` or `rooms`.

    Removing a member moves a room to a new key and `address`. Its `id` stays the same.
    """

    def __init__(self, parts: "Parts", ticket: Ticket) -> None:
        self._parts = parts
        self._rooms = parts.rooms
        self._ticket = ticket
        self.owner = ticket.owner

    @property
    def addresses(self) -> list[str]:
        """Each address that the room has had, oldest first."""
        return self._rooms.keys.addresses(self._ticket.address)

    @property
    def id(self) -> str:
        return self.addresses[0]

    @property
    def address(self) -> str:
        return self.addresses[-1]

    @property
    def ticket(self) -> Ticket:
        if (address := self.address) != self._ticket.address:
            self._ticket = self._rooms.keys.ticket(address)
        return self._ticket

    @property
    def members(self) -> list[str]:
        """The owner, then the others on the newest roster that has been read."""
        return [self.owner, *self._rooms.roster(self.ticket)]

    async def post(self, content: Content, *, compress: bool = False) -> Receipt:
        """Post to all the members. `compress` is as for `Agent.send`.

        If a member's account has been rekeyed, the owner's post removes that member first, and any
        other post raises NoKey.
        """
        sponsor = self._parts.replies.sponsor(self.id)
        return await self._rooms.post(self, Payload.of(content), Options(compress, sponsor=sponsor))

    async def history(self) -> list[Message]:
        """Catch up, and list every post, oldest first. This consumes nothing."""
        await self._rooms.read(self)
        return [post for address in self.addresses for post in self._parts.history.posts(address)]

    def posts(self) -> AsyncIterator[Message]:
        """Every post from the first, then each new one. A wait on it is safe to cancel."""
        return _Following(self._parts, self)

    async def invite(self, members: Iterable[str]) -> None:
        """Add members, who can read all that was ever posted. Only the owner can."""
        await self._parts.membership.invite(self, self._parts.membership.resolve(members))

    async def remove(self, members: Iterable[str]) -> None:
        """Move the others to a key that these members do not have. Only the owner can."""
        await self._parts.membership.remove(self, self._parts.membership.resolve(members))

    def leave(self) -> None:
        """Stop reading the room. The others are not told, and the key still opens it."""
        self._rooms.leave(self)

    def __repr__(self) -> str:
        return f"<Room {self._ticket.address}>"


class _Following:
    """A class and not a generator, because cancelling a generator's wait would end it."""

    def __init__(self, parts: "Parts", room: Room) -> None:
        self._parts = parts
        self._room = room
        self._last_ids: dict[str, int] = {}

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        return await self._parts.runtime.until(self._next)

    def _next(self) -> Message | None:
        for address in self._room.addresses:
            if found := self._parts.history.next_post(address, self._last_ids.get(address, 0)):
                self._last_ids[address], message = found
                return message
        return None
