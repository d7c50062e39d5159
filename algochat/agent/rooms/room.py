"""An agent's handle on a room."""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Self

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.messages.posts import Posts
from algochat.agent.rooms.membership import Membership
from algochat.agent.rooms.opening import NEW_POSTS
from algochat.agent.rooms.posting import Poster
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.table import ROOMS_CHANGED, RoomTable
from algochat.units import check_limit
from algochat.wire.payload import Payload, Sendable
from algochat.wire.room import Ticket


class Room:
    """It comes from `create_room`, `join_room` or `rooms`.

    Removing a member moves a room to a new key and `address`. Its `id` stays the same.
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
    ) -> None:
        self._runtime = runtime
        self._posts = posts
        self._rooms = rooms
        self._reader = reader
        self._membership = membership
        self._poster = poster
        self._origin = origin

    @property
    def owner(self) -> str:
        return self._rooms.owner(self._origin)

    @property
    def addresses(self) -> list[str]:
        """Each address that the room has had, oldest first."""
        return self._rooms.addresses(self._origin)

    @property
    def id(self) -> str:
        return self._rooms.id_of(self._origin)

    @property
    def address(self) -> str:
        return self.addresses[-1]

    @property
    def ticket(self) -> Ticket:
        """It opens the posts at the room's present address, as far back as this home can.

        A move ends it, and the room of a protected owner moves each week.
        """
        return self._rooms.whole_ticket(self.address)

    @property
    def members(self) -> list[str]:
        """The owner, then the others on the newest roster that has been read."""
        return self._rooms.members(self._origin)

    @property
    def is_member(self) -> bool:
        """Whether this agent has a place in the room, as it was last read."""
        return self._runtime.address in self.members

    async def post(self, content: Sendable, *, compress: bool = False) -> Receipt:
        """Post to all the members. `compress` is as for `Agent.send`.

        If a member's account has been rekeyed, the owner's post removes that member first, and any
        other post raises NoKey.
        """
        return await self._poster.post(self._origin, Payload.of(content), compress=compress)

    async def history(self, *, limit: int | None = None) -> list[Message]:
        """Catch up, and list every post or the newest `limit`, oldest first. It consumes none."""
        check_limit(limit)
        await self._reader.read(self._origin)
        rows = self._posts.at(self._rooms.addresses(self._origin), limit)
        return list(map(self._poster.to_message, rows))

    def posts(self, *, prompt: bool = False) -> AsyncIterator[Message]:
        """Every post from the first, then each new one. A wait on it is safe to cancel.

        With `prompt`, the first five minutes of each wait follow blocks, so that a post comes up to
        a block sooner. That downloads everyone's transactions.
        """
        last_ids: dict[str, int] = {}  # for each address

        def next_post() -> Message | None:
            for address in self._rooms.addresses(self._origin):
                for row in self._posts.next_at(address, last_ids.get(address, 0)):
                    post, last_ids[address] = self._poster.to_message(row), row["id"]
                    return post
            return None

        return _PostStream(self._runtime, next_post, prompt)

    async def invite(self, members: Iterable[str], *, history: bool = False) -> None:
        """Add members. Only the owner can.

        They read the library and what is posted from now on. With `history` they also read the
        earlier posts, but not those whose keys a protected owner has deleted.
        """
        addresses = self._membership.resolve(members)
        await self._membership.invite(self._origin, addresses, history=history)

    async def remove(self, members: Iterable[str]) -> None:
        """Move the others to a key that these members do not have. Only the owner can."""
        await self._membership.remove(self._origin, self._membership.resolve(members))

    def leave(self) -> None:
        """Stop reading the room. The others are not told, and the key still opens it."""
        self._reader.leave(self._origin)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._origin}>"


class _PostStream:
    """Iterates over a room's posts. Unlike a generator, it survives a cancelled wait."""

    def __init__(
        self, runtime: Runtime, next_post: Callable[[], Message | None], prompt: bool
    ) -> None:
        self._runtime = runtime
        self._next_post = next_post
        self._prompt = prompt

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        with self._runtime.chain.watcher.hurry(self._prompt):
            return await self._runtime.until(self._next_post, on=[NEW_POSTS, ROOMS_CHANGED])
