"""Follows the rooms that this agent is in, and reads each one's addresses in turn."""

import asyncio
from functools import partial

from algochat.agent.core.cursors import Cursors, ReadOwn
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.messages.posts import Posts
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.peers.contacts import CONTACTS_CHANGED
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.mailbox_reader import MailboxReader
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.opening import PostOpener
from algochat.agent.rooms.table import ROOMS_CHANGED, RoomTable
from algochat.errors import BadInput, NodeUnavailable
from algochat.wire.room import Ticket


class RoomReader:
    """Keeps a background read going for each room that is followed."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        homes: OtherHomes,
        posts: Posts,
        outbox_table: OutboxTable,
        rooms: RoomTable,
        opener: PostOpener,
        mailboxes: MailboxTable,
        mailbox_reader: MailboxReader,
        hearing: Hearing,
        read_own: ReadOwn,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._homes = homes
        self._posts = posts
        self._outbox_table = outbox_table
        self._rooms = rooms
        self._opener = opener
        self._mailboxes = mailboxes
        self._mailbox_reader = mailbox_reader
        self._hearing = hearing
        self._read_own = read_own
        self._following: dict[str, asyncio.Task[None]] = {}  # by the room's id
        self._open: dict[str, list[str]] = {}  # where each room can get posts, at its last read
        self._by_ticket: set[str] = set()  # those followed with no invitation
        self._released: dict[str, int] = {}  # each address's stored cursor at its last `release`
        self._has_restored = False
        self._newest_keys: object = (None, ())

    async def join(self, ticket: Ticket, *, everyone: bool = False) -> str:
        """Read a room and follow it, and return its id. `everyone` is as for `read`."""
        if ticket.genesis_hash != self._runtime.genesis_hash:
            message = "The ticket is for a room on another network"
            raise BadInput("wrong_network", message, "Start the agent on that network")

        def keep() -> str:
            origin = self._rooms.keep([ticket], invited=False)
            self._rooms.set_by_ticket(origin, True)
            return origin

        origin = await self._runtime.store(keep, STORE_SECONDS)
        await self.read(ticket.address, everyone=everyone)
        self.follow(origin, by_ticket=True)
        return origin

    def follow(self, origin: str, *, by_ticket: bool = False) -> None:
        if by_ticket:
            self._by_ticket.add(origin)
        if origin not in self._following:
            self._following[origin] = self._runtime.follow(
                partial(self.read, origin), lambda: self._open.get(origin, ())
            )

    def leave(self, room: str) -> None:
        self._rooms.set_invited(room, False)
        self._rooms.set_by_ticket(room, False)
        self._by_ticket.difference_update(self._rooms.addresses(room))
        self.refresh()

    def refresh(self) -> list[str]:
        """Follow every room that we own or a contact has invited us to, and list those followed."""
        welcome = self._rooms.welcome() + self._mailboxes.awaited()
        for origin in welcome:
            self.follow(origin)
        for origin in self._following.keys() - welcome - self._by_ticket:
            if not self._rooms.is_invited(origin):
                self._following.pop(origin).cancel()  # it was left, in any process on this home
                self._open.pop(origin, None)
        return list(self._following)

    def joined(self) -> list[str]:
        """Refresh, and list the rooms that are followed, less those read only to check a key."""
        by_ticket, is_invited = self._by_ticket, self._rooms.is_invited
        return [origin for origin in self.refresh() if origin in by_ticket or is_invited(origin)]

    async def accept_invitations(self) -> None:
        """Refresh whenever the rooms or the contacts change, for as long as the agent runs."""
        runtime = self._runtime

        def has_new_key() -> bool | None:
            self.refresh()
            newest = self._rooms.newest_row(), self._mailboxes.newest_delivery()
            before, self._newest_keys = self._newest_keys, newest
            return before != newest or None

        while await runtime.until(has_new_key, on=[ROOMS_CHANGED, CONTACTS_CHANGED]):
            # A room may have moved in this very round, so its next read cannot wait for a block.
            await runtime.retry(partial(self.catch_up, runtime.chain.follower.round))

    async def catch_up(self, through: int) -> None:
        if not self._has_restored:
            # A new home has no contacts, so it reads the rooms that an earlier one used.
            self._has_restored = self._homes.has_started
            owners = self._posts.inviters_written_to(self._runtime.db.birth_round)
            for origin in self._rooms.used_before(owners):
                self.follow(origin)
        for origin in self.refresh():
            try:
                await self.read(origin, through)
            except NodeUnavailable as error:
                # A room that others run must not stop the agent. Its own read reports the gap.
                if error.code != "history_gap" or not self._mailboxes.address(origin):
                    raise

    async def read(self, room: str, through: int | None = None, *, everyone: bool = False) -> None:
        """Catch up on each of the room's addresses in turn, as far as it was open.

        With `everyone`, neither the roster nor a move keeps a post out.
        """
        if through is None:
            through = await self._homes.end_of_chain()
        # A move comes to the agent's own address, and so does any sign of another home.
        await self._read_own(through)
        if mailbox := self._mailboxes.address(room):
            await self._read_mailbox(room, mailbox, through)
            return
        done: set[str] = set()
        while unread := [each for each in self._rooms.addresses(room) if each not in done]:
            for address in unread:
                if is_open := everyone or not self._rooms.is_closed(address):
                    await self._read_address(address, through, everyone)
                while self._opener.has_key_for_sealed(address):
                    await self._runtime.store(
                        partial(self._opener.open_sealed, address), STORE_SECONDS
                    )
                    self._released.pop(address, None)
                cursor = self._cursors.stored(address)
                if has_news := self._released.get(address) != cursor:
                    await self._hearing.release(self._rooms.id_of(room))
                    self._released[address] = cursor
                if is_open or has_news:
                    await self._homes.reached(address, through)
            done.update(unread)
        if done:
            self._open[self._rooms.id_of(room)] = [a for a in done if not self._rooms.is_closed(a)]
        await self._check_own_posts(done, through)

    async def _read_mailbox(self, room: str, mailbox: str, through: int) -> None:
        if self._mailbox_reader.is_open(room):
            await self._mailbox_reader.read(room, through)
        self._open[room] = [mailbox] if self._mailbox_reader.is_open(room) else []
        if self._rooms.knows(room):
            await self._hearing.release(room)
            await self._homes.reached(room, through)
            await self._check_own_posts({mailbox}, through)

    async def _read_address(self, address: str, through: int, everyone: bool) -> None:
        """Read one address. A first read may skip pruned history: the room may be younger."""
        absorb = partial(self._opener.absorb, address, everyone=everyone)
        prepare = partial(self._opener.prepare, address)
        try:
            await self._cursors.read(address, absorb, through, prepare)
        except NodeUnavailable as error:
            is_new = not self._cursors.position(address) and self._rooms.is_audible(address)
            if error.code != "history_gap" or everyone or not is_new:
                raise
            first = await self._runtime.chain.reader.first_round()
            line = "Room %s is read from round %d, and lacks any earlier posts and members. %s."
            log.warning(line, address, first, error.fix)
            self._cursors.skip_to(address, first - 1)
            await self._cursors.read(address, absorb, through, prepare)

    async def _check_own_posts(self, addresses: set[str], through: int) -> None:
        """Mark as refused each confirmed post of ours that a move kept out of the history."""
        if posts := [txid for txid, to in self._outbox_table.confirmed(through) if to in addresses]:
            await self._runtime.store(
                partial(self._outbox_table.settle_posts, posts), STORE_SECONDS
            )
