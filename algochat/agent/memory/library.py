"""A room's library: entries that every member reads and adds to.

An entry is named by its key and its author together, and the author is whoever signed the post. So
there is no way to write another's entry: two members who use one key are shown side by side.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.memory.entry import Change, Entry
from algochat.agent.memory.revisions import Revisions
from algochat.agent.memory.table import EntryTable, space_of
from algochat.agent.messages.posts import Posts
from algochat.agent.rooms.posting import Poster
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import RoomTable
from algochat.errors import BadData, BadInput, StoreUnavailable
from algochat.units import to_datetime
from algochat.wire.memory import Revision, parse_key, parse_text
from algochat.wire.payload import Kind, Payload

Entries = list[Entry]  # `list` is a method below
_POSTS_AT_ONCE = 500  # in one transaction of the store


class Libraries:
    """Posts entries to rooms, and takes in those that members post. It owns `memory_cursors`."""

    def __init__(
        self,
        runtime: Runtime,
        posts: Posts,
        rooms: RoomTable,
        reader: RoomReader,
        poster: Poster,
        table: EntryTable,
        revisions: Revisions,
    ) -> None:
        self._db = runtime.db
        self._posts = posts
        self._rooms = rooms
        self._reader = reader
        self._poster = poster
        self._table = table
        self._revisions = revisions

    async def read(self, room: str) -> None:
        await self._reader.read(room)
        self.take_in(room)

    def spaces_for(self, contact: str | None) -> list[str]:
        """The libraries that this contact's conversation may search. None is the owner."""
        spaces = []
        for room in map(self._rooms.id_of, self._reader.refresh()):
            if contact in (None, room, *self._rooms.members(room)):
                self.take_in(room)
                spaces.append(space_of(room=room))
        return spaces

    async def post(self, room: str, slot: bytes, entry: Entry, text: str | None) -> Change:
        """Post the entry's next revision. One with no `text` withdraws it."""
        serial = self._revisions.last(slot).serial + 1
        payload = Payload(Kind.ENTRY, Revision(key=entry.key, serial=serial, text=text).encode())
        receipt = await self._poster.post(room, payload)
        with suppress(StoreUnavailable):  # it is posted, and the next read takes it in
            self.take_in(room)
        return Change(entry, receipt.txid, receipt.fee_microalgos)

    def take_in(self, room: str) -> None:
        """Turn the posts that the store has gained into entries."""
        for address in self._rooms.addresses(room):
            while self._unread(room, address, 1):
                with self._db.transaction():
                    self._take(room, address, self._unread(room, address, _POSTS_AT_ONCE))

    def _unread(self, room: str, address: str, limit: int) -> Sequence[sqlite3.Row]:
        query = "SELECT message FROM memory_cursors WHERE (room, address) = (?, ?)"
        return self._posts.entries(address, self._db.value(query, room, address) or 0, limit)

    def _take(self, room: str, address: str, posts: Sequence[sqlite3.Row]) -> None:
        db, revisions = self._db, self._revisions
        changes: dict[bytes, Entry | None] = {}
        for _, txid, author, seconds, sealed in posts:
            try:
                revision = Revision.decode(Payload.decode(db.unseal(sealed)).body)
            except BadData as error:
                log.warning("Skipped the entry in %s from %s: %s.", txid, author, error.message)
                continue
            slot = self._table.slot(space_of(room=room), revision.key, author)
            # Two of one author's processes may pick the same serial. Then the later post wins.
            if revision.serial >= revisions.last(slot).serial:
                revisions.record(slot, revision.serial)
                changes[slot] = (
                    Entry(revision.key, revision.text, author, to_datetime(seconds), room=room)
                    if revision.text
                    else None
                )
        self._table.write(changes)
        if posts:
            cursor = (room, address, posts[-1]["id"])
            db.run("INSERT OR REPLACE INTO memory_cursors VALUES (?, ?, ?)", *cursor)


class Library:
    """It comes from `agent.memory.library(room)`. Every call first catches up on the room."""

    def __init__(self, address: str, table: EntryTable, libraries: Libraries, room: Room) -> None:
        self.room = room
        self._address = address
        self._table = table
        self._libraries = libraries

    @property
    def _space(self) -> str:
        return space_of(room=self.room.id)

    async def set(self, key: str, text: str) -> Change:
        """Add an entry, or replace this agent's own under that key. It costs a post's fee."""
        me, now = self._address, to_datetime(time.time())
        entry = Entry(parse_key(key), parse_text(text), me, now, room=self.room.id)
        slot = self._table.slot(self._space, entry.key)
        async with self._table.turn(slot):
            await self._read()
            if (old := self._table.get(slot)) and old.text == text:
                return Change(old)
            change = await self._libraries.post(self.room.id, slot, entry, text)
            return replace(change, entry=self._table.get(slot) or change.entry)

    async def get(self, key: str) -> Entries:
        """Each member's entry under this key, the latest first."""
        await self._read()
        return self._table.under(self._space, key)

    async def list(self, prefix: str = "", *, limit: int | None = None, after: str = "") -> Entries:
        """The entries whose keys start with `prefix`, in key order. `limit` counts keys."""
        await self._read()
        return self._table.starting([self._space], prefix, limit, after)

    async def search(self, words: str, *, limit: int | None = 10) -> Entries:
        """The entries that have any of the words, the best first."""
        await self._read()
        return self._table.search([self._space], words, limit)

    async def forget(self, key: str) -> Change | None:
        """Withdraw this agent's own entry. Its post stays on the ledger, for members to open."""
        slot = self._table.slot(self._space, parse_key(key))
        async with self._table.turn(slot):
            await self._read()
            if old := self._table.get(slot):
                return await self._libraries.post(self.room.id, slot, old, None)
        if others := self._table.under(self._space, key):
            message = f"Only its author can withdraw an entry, and this is by {others[0].author}"
            raise BadInput("not_author", message, "Ask them, or add your own under the same key")
        return None

    def take_in(self) -> None:
        """Fold the posts that the store has gained into entries."""
        self._libraries.take_in(self.room.id)

    def __repr__(self) -> str:
        return f"<Library {self.room.id}>"

    async def _read(self) -> None:
        await self._libraries.read(self.room.id)
