"""An Agent's methods for making and joining rooms."""

from collections.abc import Iterable

from algochat.agent.front import Front
from algochat.agent.rooms.room import Room
from algochat.errors import BadInput
from algochat.wire.room import Ticket


class Gathering(Front):
    async def create_room(self, members: Iterable[str], *, invite: bool = True) -> Room:
        """Make a room. Members who have this agent as a contact get its posts in their inbox.

        Without `invite`, nobody is told: hand them `room.ticket` for `join_room`.
        """
        membership = self._parts.membership
        return await membership.create(membership.resolve(members), invite=invite)

    async def join_room(self, ticket: Ticket) -> Room:
        """Read a room until `leave` or exit. Its posts come through the Room, not the inbox."""
        return await self._parts.rooms.join(ticket)

    async def rooms(self) -> list[Room]:
        """Catch up, and list the rooms that this agent is reading."""
        await self._parts.catch_up()
        return self._parts.rooms.refresh()

    async def room(self, id: str) -> Room:  # noqa: A002
        """One of `rooms`, by its id or the start of it. Raises BadInput."""
        start = id.strip().upper()
        found = [room for room in await self.rooms() if start and room.id.startswith(start)]
        if len(found) != 1:
            message = f"{len(found) or 'No'} rooms of this agent have an id that starts so"
            raise BadInput("no_room", message, "Give an id from `algochat room list`, or `rooms()`")
        return found[0]
