"""Rooms: one post for any number of members, who all read the same order."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from algochat.agent.core.runtime import STORE_SECONDS, log
from algochat.agent.messages.message import Receipt
from algochat.agent.messages.stored import IS_USER_KIND
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.rooms import hearing
from algochat.agent.rooms.post_order import PostOrder
from algochat.agent.rooms.posts import Posts
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.sender import PLAIN, Options
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, NoKey, SendFailed
from algochat.wire.payload import Payload
from algochat.wire.room import Ticket

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

HOLD_SECONDS = 60  # that others' posts wait behind one whose author cannot be checked

_WELCOME = """
    SELECT DISTINCT origin FROM rooms WHERE invited AND owner IN
        (SELECT ? UNION ALL SELECT address FROM contacts)
"""
# A new home has no contacts, so it reads the rooms that an earlier one used. It does not hear them.
_RESTORED = f"""
    SELECT DISTINCT origin FROM rooms WHERE invited AND (posted OR owner IN (
        SELECT sender FROM messages AS invitation WHERE kind = 'invite' AND round <= ?2 AND EXISTS (
            SELECT 1 FROM messages
            WHERE sender = ?1 AND receiver = invitation.sender AND round <= ?2 AND {IS_USER_KIND})))
"""


class Rooms:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self.keys = RoomTable(parts.runtime)
        self._following: dict[str, tuple[Room, asyncio.Task[None]]] = {}
        self._by_ticket: set[str] = set()  # those followed with no invitation
        self._last_posts: dict[str, PostOrder] = {}
        self._released: dict[str, int] = {}  # each address's stored cursor at its last `release`
        self._unchecked: dict[str, dict[str, float]] = {}  # by room: which authors, and since when
        self._warned: set[str] = set()  # the agent's own rooms in which someone is not heard
        self._releasing = WeakValueDictionary[str, asyncio.Lock]()
        self._has_restored = False
        self._known: int | None = None  # the newest ticket's row

    async def join(self, ticket: Ticket, *, everyone: bool = False) -> Room:
        if ticket.genesis_hash != self._runtime.genesis_hash:
            message = "The ticket is for a room on another network"
            raise BadInput("wrong_network", message, "Start the agent on that network")
        keep = partial(self.keys.keep, [ticket], invited=False)
        origin = await self._runtime.store(keep, STORE_SECONDS)
        await self.read(Room(self._parts, ticket), everyone=everyone)
        return self.follow(origin, by_ticket=True)

    def refresh(self) -> list[Room]:
        """Follow every room that we own or a contact has invited us to, and list those followed."""
        welcome = [origin for (origin,) in self._db.rows(_WELCOME, self._runtime.address)]
        for origin in welcome:
            self.follow(origin)
        for origin in self._following.keys() - welcome - self._by_ticket:
            if not self._db.value("SELECT invited FROM rooms WHERE address = ?", origin):
                self._following.pop(origin)[1].cancel()  # it was left, in any process on this home
        return [room for room, _ in self._following.values()]

    async def accept_invitations(self) -> None:
        """Refresh whenever the store changes, for as long as the agent runs."""

        def has_news() -> bool | None:
            self.refresh()
            before, self._known = self._known, self._db.value("SELECT max(rowid) FROM rooms")
            return before != self._known or None

        while await self._runtime.until(has_news):  # a room may have moved in this very round
            await self._runtime.retry(partial(self.catch_up, self._runtime.chain.follower.round))

    async def catch_up(self, through: int) -> None:
        if not self._has_restored:
            self._has_restored = self._parts.homes.has_started
            for (origin,) in self._db.rows(_RESTORED, self._runtime.address, self._db.birth_round):
                self.follow(origin)
        for room in self.refresh():
            await self.read(room, through)

    async def read(self, room: Room, through: int | None = None, *, everyone: bool = False) -> None:
        """Catch up on each of the room's addresses in turn, as far as it was open."""
        if through is None:
            through = await self._parts.homes.end_of_chain()
        # A move comes to the agent's own address, and so does any sign of another home.
        await self._parts.receiver.catch_up(through)
        done: set[str] = set()
        while unread := [address for address in room.addresses if address not in done]:
            for address in unread:
                if is_open := everyone or not self.is_closed(address):
                    await self._read_address(address, through, everyone)
                cursor = self._runtime.cursors.stored(address)
                if has_news := self._released.get(address) != cursor:
                    await self.release(room.id)
                    self._released[address] = cursor
                if is_open or has_news:
                    await self._parts.homes.reached(address, through)
            done.update(unread)
        await self._check_own_posts(done, through)

    async def _read_address(self, address: str, through: int, everyone: bool) -> None:
        """An invitation does not say when its room began, so an indexer's gap may not matter."""
        runtime, absorb = self._runtime, Posts(self._parts, address, everyone=everyone).absorb
        try:
            await runtime.cursors.read(address, absorb, through)
        except NodeUnavailable as error:
            is_new = not runtime.cursors.position(address) and hearing.is_open(self._db, address)
            if error.code != "history_gap" or everyone or not is_new:
                raise
            first = await runtime.chain.reader.first_round()
            line = "Room %s is read from round %d, and lacks any earlier posts and members. %s."
            log.warning(line, address, first, error.fix)
            runtime.cursors.skip_to(address, first - 1)
            await runtime.cursors.read(address, absorb, through)

    async def release(self, origin: str) -> None:
        """Give the inbox the posts that are vouched for, in order, as their authors are checked."""
        runtime, db = self._runtime, self._db
        async with self._releasing.setdefault(origin, asyncio.Lock()):
            deferred = hearing.waiting(db, origin)
            self._warn_of_unheard(origin, [w.author for w in deferred if not w.is_vouched])
            waiting = {w.author: w for w in deferred if w.is_vouched}
            through = max((w.last_round for w in waiting.values()), default=0)
            unchecked = await self._parts.signers.prepare(waiting, through)
            holding = self._note_unchecked(origin, unchecked)
            if checked := waiting.keys() - unchecked:
                end = max(w.last_id for w in waiting.values()) + 1
                before = min((waiting[author].first_id for author in holding), default=end)
                if any(waiting[author].first_id < before for author in checked):
                    release = partial(hearing.release, db, origin, checked, before)
                    await runtime.store(release, STORE_SECONDS, from_chain=True)
                    runtime.notify()

    def _note_unchecked(self, origin: str, authors: set[str]) -> list[str]:
        """Report the authors who cannot be checked, and return those that others still wait for."""
        now, before, trouble = time.monotonic(), self._unchecked.pop(origin, {}), None
        since = {author: before.get(author, now) for author in authors}
        if since:
            self._unchecked[origin] = since
            message = f"Posts in room {origin} wait until {min(since)} is checked for a rekeying"
            trouble = NodeUnavailable("unchecked", message, "Wait, or `block` that member")
        self._runtime.report((self, origin), trouble)
        return [author for author in since if now - since[author] < HOLD_SECONDS]

    def _warn_of_unheard(self, origin: str, authors: list[str]) -> None:
        if authors and origin not in self._warned:
            self._warned.add(origin)
            if self.keys.ticket(origin).owner == self._runtime.address:
                line = (
                    "Posts by %s in room %s are kept from the inbox, because this home did not"
                    " invite them. To hear a member, `trust` it or `invite` it again."
                )
                log.warning(line, ", ".join(authors), origin)

    async def release_unchecked(self) -> None:
        for origin in list(self._unchecked):
            await self.release(origin)

    async def rekeyed_members(self, room: Room, through: int) -> list[str]:
        """Those whose old seed must read no more. Followed blocks answer this with no request."""
        signers, others = self._parts.signers, set(room.members) - {self._runtime.address}
        await signers.check(others, through)
        return sorted(others & signers.all().keys())

    def roster(self, ticket: Ticket) -> list[str]:
        """The members other than the owner."""
        query = "SELECT address FROM members WHERE room = ? AND address != ?"
        return [address for (address,) in self._db.rows(query, ticket.address, ticket.owner)]

    def is_closed(self, address: str) -> bool:
        return bool(self._db.value("SELECT closed FROM rooms WHERE address = ?", address))

    async def post(self, room: Room, payload: Payload, options: Options = PLAIN) -> Receipt:
        """Post where the room is now. A post that a move has overtaken is made again."""
        id_ = room.id
        place = self._last_posts[id_] = PostOrder(self._last_posts.get(id_))
        try:
            return await self._post(room, payload, options, place)
        finally:
            place.end()

    async def _post(
        self, room: Room, payload: Payload, options: Options, place: PostOrder
    ) -> Receipt:
        while True:
            await self._parts.membership.finish_move(room)
            ticket = await place.turn(room)
            try:
                check = _Standing(self, room, ticket.address, self._runtime.address)
                receipt = await self._parts.sender.post(ticket, payload, options, check)
            except _Rekeyed as error:
                if not self._parts.membership.can_move(room, error.members):
                    raise
                await self._parts.membership.remove_rekeyed(room, error.members)
                continue
            except SendFailed as error:
                if error.code != "room_moved":
                    raise
            else:
                if not await self._was_overtaken(room, ticket.address, receipt):
                    return receipt
            await self._await_move(room, ticket.address)

    async def _was_overtaken(self, room: Room, address: str, receipt: Receipt) -> bool:
        """The post is paid for by now, so a fault here must not say that it was not sent."""
        with suppress(AlgoChatError):  # then the history will tell
            await self.read(room, receipt.round)
            overtaken = "DELETE FROM outbox WHERE txid = ? AND state = 'refused'"
            delete = partial(self._db.run, overtaken, receipt.txid)
            return self.is_closed(address) and bool(
                await self._runtime.store(delete, STORE_SECONDS)
            )
        return False

    def leave(self, room: Room) -> None:
        self.keys.set_invited(room.id, False)
        self._by_ticket.difference_update(room.addresses)
        self.refresh()

    async def _check_own_posts(self, addresses: set[str], through: int) -> None:
        """A post that is on chain is in the history by now, unless a move came first."""
        db = self._db
        rows = db.rows("SELECT txid, receiver FROM outbox WHERE round <= ?", through)
        posts = [txid for txid, address in rows if address in addresses]

        def settle() -> None:
            refuse = "UPDATE outbox SET state = 'refused', reason = ?, round = NULL WHERE txid = ?"
            for txid in posts:
                if db.value("SELECT 1 FROM messages WHERE txid = ?", txid):
                    db.run("DELETE FROM outbox WHERE txid = ?", txid)
                else:
                    db.run(refuse, "The room's members changed before the post landed", txid)

        if posts:
            await self._runtime.store(settle, STORE_SECONDS)

    async def _await_move(self, room: Room, closed: str) -> None:
        me = self._runtime.address
        if room.address == closed and me not in room.members:
            raise _not_member(room)
        await self._runtime.until(
            lambda: room.address != closed or None,
            SEND_SECONDS,
            awaited="new key for the room",
            fix=f"Ask {room.owner} to finish removing the member, then post again",
        )

    def follow(self, origin: str, *, by_ticket: bool = False) -> Room:
        if by_ticket:
            self._by_ticket.add(origin)
        if origin not in self._following:
            room = Room(self._parts, self.keys.ticket(origin))
            self._following[origin] = (room, self._runtime.follow(partial(self.read, room)))
        return self._following[origin][0]


@dataclass(frozen=True)
class _Standing:
    """Checks that a post to this address would count. Posts that go together share one check."""

    rooms: Rooms
    room: Room
    address: str
    me: str

    async def __call__(self, through: int) -> None:
        await self.rooms.read(self.room, through)
        if self.rooms.is_closed(self.address):
            raise SendFailed("room_moved", "The room has moved", "Post again")
        if self.me not in self.room.members:
            raise _not_member(self.room)
        if rekeyed := await self.rooms.rekeyed_members(self.room, through):
            raise _Rekeyed(self.room, rekeyed)


class _Rekeyed(NoKey):
    def __init__(self, room: Room, members: list[str]) -> None:
        self.members = members
        message = f"{members[0]} has been rekeyed, so others may hold the key that reads this room"
        cure = "Go on in a new room" if room.owner in members else f"Have {room.owner} remove it"
        fix = f"{cure}, or call `reinstate` if its own key is back in control"
        super().__init__("rekeyed", message, fix)


def _not_member(room: Room) -> BadInput:
    message = "This agent is not on the room's roster, so nobody would read its post"
    return BadInput("not_member", message, f"Ask {room.owner} for an invitation")
