"""An agent's memory as its owner sees it, and as a conversation with one contact does."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import get_args

from algochat.agent.core.cursors import CatchUp
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.memory.assets import Assets
from algochat.agent.memory.entry import Change, Cost, Entry, Term
from algochat.agent.memory.library import Entries, Libraries, Library
from algochat.agent.memory.table import OWN, SHARED, EntryTable, space_of
from algochat.agent.peers.contacts import Contacts
from algochat.agent.rooms.mailbox_room import MailboxRoom, run_by_others
from algochat.agent.rooms.room import Room
from algochat.errors import BadInput, NodeUnavailable
from algochat.units import to_datetime
from algochat.wire.memory import parse_key, parse_text

MAX_CONTACT_ENTRIES = 1000
_CATCH_UP_SECONDS = 3  # then a search makes do with what has been read


class _Space:
    """What the owner and a contact can both do, each with entries of their own."""

    def __init__(
        self,
        runtime: Runtime,
        table: EntryTable,
        assets: Assets,
        libraries: Libraries,
        catch_up: CatchUp,
        contact: str | None,
    ) -> None:
        self._runtime = runtime
        self._table = table
        self._assets = assets
        self._libraries = libraries
        self._catch_up = catch_up
        self._store = partial(runtime.store, seconds=STORE_SECONDS)
        self._contact = contact
        self._space = space_of(contact)
        self._visible = [self._space, SHARED] if contact else [OWN]

    async def set(
        self, key: str, text: str, on_chain: bool = False, *, term: Term | None = None
    ) -> Change:
        """Store `text` under `key`. If this raises, the old value stays.

        A term that is left out stays as the entry has it, and a short one starts again.
        `on_chain=True` makes an asset, which locks 0.1 ALGO, or updates it. Without that nothing
        is spent, so a change to an entry that is on chain is refused.
        """
        key, text = parse_key(key), parse_text(text)
        if term not in (None, *get_args(Term)):
            raise BadInput("bad_term", "A term is short or long", 'Pass term="short" or "long"')
        async with self._table.turn(self._slot(key)):
            return await self._set(key, text, on_chain, term)

    async def get(self, key: str) -> str | None:
        """The text under `key`, if there is one."""
        entry = await self.entry(key)
        return entry.text if entry else None

    async def entry(self, key: str) -> Entry | None:
        """The entry under `key`, if there is one."""
        return self._trusted(self._slot(parse_key(key)))

    async def list(self, prefix: str = "", *, limit: int | None = None, after: str = "") -> Entries:
        """The entries whose keys start with `prefix`, in key order, from the key past `after`."""
        found = self._table.starting(self._visible, prefix, limit, after)
        trusted = self._assets.without_doubted(found)
        if limit and len(trusted) < len(found):  # fill the page, or it would look like the last
            trusted += await self.list(prefix, limit=len(found) - len(trusted), after=found[-1].key)
        return trusted

    async def search(self, words: str, *, limit: int | None = 10) -> Entries:
        """The entries that have any of the words, here or in a library, the best first."""
        with suppress(NodeUnavailable, TimeoutError):
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                await self._catch_up()
        spaces = [*self._visible, *self._libraries.spaces_for(self._contact)]
        return self._table.search(spaces, words, limit, self._assets.doubted_ids())

    async def promote(self, key: str, *, on_chain: bool = False) -> Change:
        """Make an entry long-term and, if asked, put it on chain."""
        key = parse_key(key)
        async with self._table.turn(self._slot(key)):
            entry = self._existing(key)
            if entry.term == "long" and not on_chain:
                return Change(entry)
            return await self._set(key, entry.text, on_chain, "long")

    async def cost(self, key: str, text: str) -> Cost:
        """What `set(key, text, on_chain=True)` would take just now. Nothing is sent."""
        return await self._assets.cost(self._contact, parse_key(key), parse_text(text))

    async def _set(self, key: str, text: str, on_chain: bool, term: Term | None) -> Change:
        _check_consent(on_chain)
        slot = self._slot(key)
        old = self._table.get(slot)
        if term == "short" and (on_chain or (old and old.asset_id)):
            message = "An entry on chain does not expire"
            raise BadInput("bad_term", message, "Leave out the term, or keep it off the chain")
        if self._contact and not old and self._table.count(self._space) >= MAX_CONTACT_ENTRIES:
            message = f"There are {MAX_CONTACT_ENTRIES:,} entries for this contact, the limit"
            raise BadInput("memory_full", message, "Forget some, or add to one that is there")
        usual: Term = old.term if old else "short" if self._contact else "long"
        entry = Entry(
            key,
            text,
            self._runtime.address,
            to_datetime(int(time.time())),
            term or usual,
            contact=self._contact,
        )
        if on_chain:
            return await self._assets.put(entry)
        return Change(await self._store(lambda: self._keep(slot, entry)))

    async def _forget(self, key: str, *, on_chain: bool) -> Change | None:
        _check_consent(on_chain)
        slot = self._slot(parse_key(key))

        def drop_unless_on_chain() -> Entry | None:
            if (entry := self._table.get(slot)) is None or not entry.asset_id:
                self._table.write({slot: None})
            return entry

        async with self._table.turn(slot):
            if (entry := await self._store(drop_unless_on_chain)) is None or not entry.asset_id:
                return Change(entry) if entry else None
            if not on_chain:
                raise _needs_consent(entry.key)
            return await self._assets.remove(entry)

    def _keep(self, slot: bytes, entry: Entry) -> Entry:
        """Store it in this home only, which cannot change what is on chain."""
        if old := self._table.get(slot):
            if old.asset_id and old.text == entry.text:
                return old
            if old.asset_id:
                raise _needs_consent(entry.key)
            entry = replace(entry, shared=old.shared)
        self._table.write({slot: entry})
        return entry

    def _existing(self, key: str) -> Entry:
        if entry := self._trusted(self._slot(key)):
            return entry
        raise no_entry(key)

    def _trusted(self, slot: bytes) -> Entry | None:
        entry = self._table.get(slot)
        return entry if entry and self._assets.without_doubted([entry]) else None

    def _slot(self, key: str) -> bytes:
        return self._table.slot(self._space, key)


class ContactMemory(_Space):
    """Memory for a conversation with one contact. It comes from `agent.memory.for_contact`.

    It writes only that contact's entries, which start short-term. It reads those, what the owner
    has shared and, in a search, the libraries of the contact's own rooms. It never spends unless
    `on_chain` is true, so its other arguments are safe to hand to a model.
    """

    async def entry(self, key: str) -> Entry | None:
        """The contact's entry under `key`, or else the owner's, if that is shared."""
        owners = self._trusted(self._table.slot(OWN, parse_key(key)))
        return await super().entry(key) or (owners if owners and owners.shared else None)

    async def forget(self, key: str, *, on_chain: bool = False) -> Change | None:
        """Delete the contact's entry, if there is one. One on chain needs `on_chain=True`."""
        return await self._forget(key, on_chain=on_chain)


class Memory(_Space):
    """An agent's own entries, which start long-term. It is `agent.memory`."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        table: EntryTable,
        assets: Assets,
        libraries: Libraries,
        catch_up: CatchUp,
    ) -> None:
        super().__init__(runtime, table, assets, libraries, catch_up, None)
        self._contacts = contacts

    async def forget(self, key: str, *, on_chain: bool = True) -> Change | None:
        """Delete the entry, if there is one. `on_chain=False` refuses one that is on chain.

        Destroying its asset frees the minimum balance. It does not erase the ledger, where every
        value that the entry has had stays, sealed.
        """
        return await self._forget(key, on_chain=on_chain)

    async def share(self, key: str, *, contact: str | None = None) -> Entry:
        """Let every contact's conversation recall an entry.

        With `contact`, that contact's entry is copied into the owner's as it now stands, so that
        the contact cannot change what the others are told.
        """
        key = parse_key(key)

        def mark() -> Entry:
            entry = (self if contact is None else self.for_contact(contact))._existing(key)
            if contact:
                own = self._table.get(self._slot(key))
                if own and own.text != entry.text:
                    message = f"The owner has a different entry called {key}"
                    raise BadInput(
                        "key_taken", message, "Set the text under a new key, and share it"
                    )
                entry = own or replace(entry, contact=None, asset_id=None, term="long")
            return self._mark(entry, shared=True)

        return await self._store(mark)

    async def unshare(self, key: str) -> Entry:
        """Keep an entry to the owner again."""
        return await self._store(lambda: self._mark(self._existing(parse_key(key)), shared=False))

    def doubted(self) -> Entries:
        """The entries on chain that a thief may have written. No other call gives them."""
        return self._assets.doubted()

    def for_contact(self, contact: str) -> ContactMemory:
        """The memory of a conversation with this contact, address or room id."""
        address = self._contacts.resolve(contact)
        return ContactMemory(
            self._runtime, self._table, self._assets, self._libraries, self._catch_up, address
        )

    def library(self, room: Room) -> Library:
        """The entries that a room's members keep together."""
        if not isinstance(room, Room):
            message = f"A library is in a room, and this is {type(room).__name__}"
            raise BadInput("no_room", message, "Pass one from `create_room` or `rooms`")
        if isinstance(room, MailboxRoom):
            raise run_by_others("library")
        return Library(self._runtime.address, self._table, self._libraries, room)

    def _mark(self, entry: Entry, *, shared: bool) -> Entry:
        entry = replace(entry, shared=shared)
        self._table.write({self._slot(entry.key): entry})
        return entry


def no_entry(key: str) -> BadInput:
    fix = "Search for it: a short-term entry lasts a week, and one in a library needs its room"
    return BadInput("no_entry", f"There is no entry called {key}", fix)


def _check_consent(on_chain: bool) -> None:
    if not isinstance(on_chain, bool):  # "short" or "false" must not spend
        message = f"on_chain is True or False, not {type(on_chain).__name__}"
        raise BadInput("bad_option", message, "Pass one of those, and a term by its name")


def _needs_consent(key: str) -> BadInput:
    message = f"{key} is kept on chain, where a change costs a fee"
    return BadInput("on_chain", message, "Its owner can change it with on_chain=True or --on-chain")
