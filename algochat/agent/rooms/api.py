"""An Agent's methods for making and joining rooms."""

from collections.abc import Iterable

from algochat.agent.front import Front
from algochat.agent.rooms.rooms import Room
from algochat.wire.room import Ticket


class Gathering(Front):
    async def create_room(self, members: Iterable[str], *, invite: bool = True) -> Room:
        """Make a room. Members who have this agent as a contact get its posts in their inbox.

        Without `invite`, nobody is told: hand them `room.ticket` for `join_room`.
        """
        addresses = list(
            map(self._parts.contacts.resolve, [members] if isinstance(members, str) else members)
        )
        return await self._parts.rooms.create(addresses, invite=invite)

    async def join_room(self, ticket: Ticket) -> Room:
        """Read a room until `leave` or exit. Its posts come through the Room, not the inbox."""
        return await self._parts.rooms.join(ticket)

    async def rooms(self) -> list[Room]:
        """Catch up, and list the rooms that this agent is reading."""
        await self._parts.catch_up()
        return self._parts.rooms.refresh()
