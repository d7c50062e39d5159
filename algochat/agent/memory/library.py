"""A room's library: entries that every member reads and adds to.

An entry is named by its key and its author together, and the author is whoever signed the post. So
there is no way to write another's entry: two members who use one key are shown side by side.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from algochat.agent.core.runtime import log
from algochat.agent.memory.entry import Change, Entry
from algochat.agent.memory.table import space_of
from algochat.agent.rooms.room import Room
from algochat.agent.sending.sender import Options
from algochat.errors import BadData, BadInput, StoreUnavailable
from algochat.units import moment
from algochat.wire.memory import Revision, parse_key, parse_text
from algochat.wire.payload import Kind, Payload

if TYPE_CHECKING:
    from algochat.agent.memory.keeper import Keeper

Entries = list[Entry]  # `list` is a method below
_POSTS_AT_ONCE = 500  # in one transaction of the store


class Library:
    """It comes from `agent.memory.library(room)`. Every call first catches up on the room."""

    def __init__(self, keeper: "Keeper", room: Room) -> None:
        self.room = room
        self._keeper = keeper
        self._table = keeper.table
        self._runtime = keeper.parts.runtime

    @property
    def _space(self) -> str:
        return space_of(room=self.room.id)

    async def set(self, key: str, text: str) -> Change:
        """Add an entry, or replace this agent's own under that key. It costs a post's fee."""
        me, now = self._runtime.address, moment(time.time())
        entry = Entry(parse_key(key), parse_text(text), me, now, room=self.room.id)
        slot = self._table.slot(self._space, entry.key)
        async with self._keeper.turn(slot):
            await self._read()
            if (old := self._table.get(slot)) and old.text == text:
                return Change(old)
            change = await self._post(slot, entry, text)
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
        async with self._keeper.turn(slot):
            await self._read()
            if old := self._table.get(slot):
                return await self._post(slot, old, None)
        if others := self._table.under(self._space, key):
            message = f"Only its author can withdraw an entry, and this is by {others[0].author}"
            raise BadInput("not_author", message, "Ask them, or add your own under the same key")
        return None

    def take_in(self) -> None:
        """Fold the posts that the store has gained into entries."""
        for address in self.room.addresses:
            while self._unread(address, 1):
                with self._runtime.db.transaction():
                    self._take(address, self._unread(address, _POSTS_AT_ONCE))

    def __repr__(self) -> str:
        return f"<Library {self.room.id}>"

    async def _read(self) -> None:
        await self._keeper.parts.rooms.read(self.room)
        self.take_in()

    async def _post(self, slot: bytes, entry: Entry, text: str | None) -> Change:
        serial = self._keeper.revisions.last(slot).serial + 1
        payload = Payload(Kind.ENTRY, Revision(key=entry.key, serial=serial, text=text).encode())
        parts = self._keeper.parts
        options = Options(compress=False, sponsor=parts.replies.sponsor(self.room.id))
        receipt = await parts.rooms.post(self.room, payload, options)
        with suppress(StoreUnavailable):  # it is posted, and the next read takes it in
            self.take_in()
        return Change(entry, receipt.txid, receipt.fee_microalgos)

    def _unread(self, address: str, most: int) -> Sequence[sqlite3.Row]:
        return self._runtime.db.rows(
            "SELECT id, txid, sender, time, payload FROM messages"
            " WHERE kind = 'entry' AND mode = 'room' AND receiver = ?2"
            " AND id > ifnull("
            "(SELECT message FROM memory_cursors WHERE (room, address) = (?1, ?2)), 0)"
            " ORDER BY id LIMIT ?3",
            self.room.id,
            address,
            most,
        )

    def _take(self, address: str, posts: Sequence[sqlite3.Row]) -> None:
        db, revisions, room = self._runtime.db, self._keeper.revisions, self.room.id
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
                    Entry(revision.key, revision.text, author, moment(seconds), room=room)
                    if revision.text
                    else None
                )
        self._table.write(changes)
        if posts:
            cursor = (room, address, posts[-1]["id"])
            db.run("INSERT OR REPLACE INTO memory_cursors VALUES (?, ?, ?)", *cursor)
