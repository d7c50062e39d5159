"""Keeps an agent's posts to a room in the order of their calls, also when the room moves.

A move overtakes the posts in flight, and they learn of it in any order. So a post goes to an
address only once every earlier one has ended, or has gone there too.
"""

import asyncio

from algochat.agent.rooms.room import Room
from algochat.wire.room import Ticket


class PostOrder:
    """One post's place in the line, behind the post that was made before it."""

    def __init__(self, ahead: "PostOrder | None") -> None:
        self._ahead = ahead
        self._address: str | None = None  # where the post was last handed in
        self._ended = False
        self._changed = asyncio.Event()

    async def turn(self, room: Room) -> Ticket:
        """Wait until the post may go to where the room is now. Hand it in there at once."""
        while True:
            ticket, ahead = room.ticket, self._next_ahead()
            if ahead is None or ahead._address == ticket.address:
                break
            await ahead._changed.wait()
        self._address = ticket.address
        self._changed.set()
        self._changed.clear()
        return ticket

    def end(self) -> None:
        self._next_ahead()
        self._ended = True
        self._changed.set()

    def _next_ahead(self) -> "PostOrder | None":
        while self._ahead and self._ahead._ended:
            self._ahead = self._ahead._ahead
        return self._ahead
