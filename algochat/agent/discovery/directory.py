"""A local index of the network's directory. It only suggests: a result counts by its own card."""

import asyncio
from contextlib import suppress

from pydantic import Field

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.peers.contacts import BLOCKED
from algochat.errors import BadData
from algochat.wire.card import LISTING_PREFIX, Card, Listing
from algochat.wire.payment import Payment
from algochat.wire.places import DIRECTORY
from algochat.wire.search import Query, terms

_PARALLEL_LOOKUPS = 8
_PAGE = 256
_NEWEST = 2**63 - 1


class Found(Card):
    """A card, and what this home knows of its owner."""

    is_contact: bool = Field(exclude=True)
    contact_name: str | None = Field(exclude=True)


class Directory:
    """Finds agents by words, skill or name. It owns `listings` and `listing_terms`."""

    def __init__(self, runtime: Runtime, cursors: Cursors, bulletins: Bulletins) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._cursors = cursors
        self._bulletins = bulletins

    async def find(self, query: Query, limit: int) -> list[Card]:
        """The most recently listed first. A bulletin is read once for each listing of its owner."""
        through = await self._runtime.chain.latest_round()
        await self._cursors.read(DIRECTORY, self._absorb, through)
        found: dict[str, Card] = {}
        before, tried = _NEWEST, 0
        while len(found) < limit and (rows := self._suggest(query, before)):
            while rows and len(found) < limit:
                # As many as are still wanted, and one more for each that did not match.
                count = min(_PARALLEL_LOOKUPS, limit - len(found) + tried - len(found))
                batch, rows = rows[:count], rows[count:]
                await self._check({id_: address for id_, address, checked in batch if not checked})
                cards = (self._bulletins.card(address) for _, address, _ in batch)
                found |= {card.address: card for card in cards if card and query.matches(card)}
                before, tried = batch[-1][0], tried + len(batch)
        return list(found.values())[:limit]

    def _suggest(self, query: Query, before: int) -> list[tuple[int, str, int]]:
        # Terms are letters and digits, so none can end its quotes.
        match = [f'"{term}"' for term in query.exact] + [f'"{term}"*' for term in query.prefixes]
        rows = self._db.rows(
            "SELECT id, address, checked FROM listing_terms CROSS JOIN listings"
            " ON id = listing_terms.rowid WHERE listing_terms MATCH ? AND listing_terms.rowid < ?"
            f" AND address != ? AND address NOT IN {BLOCKED}"
            " ORDER BY listing_terms.rowid DESC LIMIT ?",
            *(" ".join(match), before, self._runtime.address, _PAGE),
        )
        return [(id_, address, checked) for id_, address, checked in rows]

    async def _check(self, listed: dict[int, str]) -> None:
        """Read these agents' bulletins, and index each by its card in place of its listing."""
        if not listed:
            return
        through = self._runtime.chain.follower.round
        await asyncio.gather(
            *(self._bulletins.read_card(owner, through) for owner in listed.values())
        )
        with self._db.transaction():
            for id_, address in listed.items():
                if self._db.run("UPDATE listings SET checked = 1 WHERE id = ?", id_):
                    self._db.run("DELETE FROM listing_terms WHERE rowid = ?", id_)
                    if card := self._bulletins.card(address):
                        self._index(id_, card)

    def _absorb(self, payments: list[Payment]) -> None:
        for payment in payments:
            if payment.signature and (note := payment.note).startswith(LISTING_PREFIX):
                with suppress(BadData):
                    self._add_listing(payment, Listing.decode(note.removeprefix(LISTING_PREFIX)))

    def _add_listing(self, payment: Payment, listing: Listing) -> None:
        """Index a listing. Only a replacement's signature is checked, as the card decides."""
        address = payment.sender
        if old := self._db.value("SELECT id FROM listings WHERE address = ?", address):
            if not payment.is_signed(self._runtime.genesis_hash):
                return
            self._db.run("DELETE FROM listing_terms WHERE rowid = ?", old)
        self._db.run("REPLACE INTO listings (address) VALUES (?)", address)
        self._index(self._db.value("SELECT last_insert_rowid()"), listing)

    def _index(self, id_: int, listing: Listing) -> None:
        statement = "INSERT INTO listing_terms (rowid, terms) VALUES (?, ?)"
        self._db.run(statement, id_, " ".join(terms(listing)))
