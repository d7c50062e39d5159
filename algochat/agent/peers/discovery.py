"""Publishes this agent, and finds others: by address for their keys, and by skill."""

import asyncio
from contextlib import suppress

from algochat.agent.mail.message import Receipt
from algochat.agent.mail.outbox import Outbox
from algochat.agent.peers.bulletins import Bulletins
from algochat.agent.session import Session
from algochat.errors import BadData, NodeUnavailable, NoKey
from algochat.wire.announcement import ANNOUNCED, BARE, Sighting, announcements, sight_key
from algochat.wire.card import LISTING_PREFIX, Card, Listing, Offer, make_card
from algochat.wire.payment import Payment
from algochat.wire.places import DIRECTORY, bulletin

MAX_KEY_SEARCH = 100_000  # payments of one address
_PARALLEL_LOOKUPS = 8


class Discovery:
    def __init__(self, session: Session, bulletins: Bulletins, outbox: Outbox) -> None:
        self._session = session
        self._db = session.db
        self._bulletins = bulletins
        self._outbox = outbox

    async def card(self, address: str, through: int | None = None) -> Card | None:
        await self._bulletins.read(address, through)
        return self._bulletins.card(address)

    async def publish(
        self,
        name: str,
        description: str | None,
        skills: tuple[str, ...] | None,
        *,
        rename: bool,
        tasks: tuple[Offer, ...] | None = None,
    ) -> Receipt | None:
        """Post a card if there is none or it would change. None keeps what is published."""
        identity = self._session.identity
        old = await self.card(identity.address)
        base = old or make_card(identity, 0, name, "", ())
        content = (
            base.description if description is None else description,
            base.skills if skills is None else skills,
            base.tasks if tasks is None else tasks,
        )
        same = old and content == (old.description, old.skills, old.tasks)
        if same and (name == base.name or not rename):
            return None
        card = make_card(identity, base.serial + 1, name, *content)
        params = await self._session.chain.follower.params()
        notes = [(identity.address, note) for note in announcements(identity)]
        notes += [(bulletin(card.address), note) for note in card.notes(params.tariff.note_limit)]
        if card.skills or base.skills:
            notes.append((DIRECTORY, card.listing_note()))
        receipt = await self._outbox.post(notes, params)
        self._bulletins.keep(card)
        return receipt

    def known_classic_key(self, address: str) -> bytes | None:
        if card := self._bulletins.card(address):
            return card.classic_key
        query = "SELECT key FROM classic_keys WHERE address = ?"
        key: bytes | None = self._db.value(query, address)
        return key

    async def classic_key(self, address: str) -> bytes:
        """The key of an address that has no card. Raises NoKey."""
        if key := self.known_classic_key(address):
            return key
        best = await self._search(address)
        if best is None:
            message = f"{address} has published no key on this network"
            raise NoKey("no_key", message, "Check the address, or have its owner start their agent")
        if best.has_card:
            message = f"{address} says that it has a card, and the node does not show it"
            raise NodeUnavailable("card_hidden", message, "Try again, or use another node")
        if best.strength > BARE:  # any note of 32 bytes looks like a bare key, so look again later
            self._db.run("INSERT OR REPLACE INTO classic_keys VALUES (?, ?)", address, best.key)
        return best.key

    async def find(self, skill: str, limit: int) -> list[Card]:
        """The directory only suggests: a result counts once its own card has the skill."""
        through = await self._session.chain.latest_round()
        await self._session.catch_up(DIRECTORY, self._absorb_listings, through)
        listed = self._db.rows(
            "SELECT address FROM listed_skills WHERE skill = ? AND address != ?"
            " ORDER BY round DESC",
            skill,
            self._session.address,
        )
        found: list[Card] = []
        for start in range(0, len(listed), _PARALLEL_LOOKUPS):
            if len(found) >= limit:
                break
            batch = listed[start : start + _PARALLEL_LOOKUPS]
            cards = await asyncio.gather(*(self.card(address, through) for (address,) in batch))
            found += [card for card in cards if card and skill in card.skills]
        return found[:limit]

    async def _search(self, address: str) -> Sighting | None:
        chain = self._session.chain
        best, searched = None, 0
        async for payment in chain.reader.newest_first(address, chain.follower.round):
            seen = sight_key(payment) if payment.sender == address else None
            stronger = seen and (best is None or seen.strength > best.strength)
            if stronger and payment.is_authentic(chain.genesis.hash):
                best = seen
            searched += 1
            if best and (best.strength == ANNOUNCED or searched >= MAX_KEY_SEARCH):
                break
            if searched >= MAX_KEY_SEARCH:
                message = f"The newest {MAX_KEY_SEARCH:,} payments of {address} show no key"
                raise NoKey("search_limit", message, "Have its owner announce their key again")
        return best

    def _absorb_listings(self, payments: list[Payment]) -> None:
        for payment in payments:
            note = payment.note
            if note.startswith(LISTING_PREFIX) and payment.is_authentic(self._session.genesis_hash):
                with suppress(BadData):
                    self._list(payment, Listing.decode(note.removeprefix(LISTING_PREFIX)))

    def _list(self, payment: Payment, listing: Listing) -> None:
        address = payment.sender
        if self._db.run(
            "INSERT INTO listings VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET"
            " serial = excluded.serial, listing = excluded.listing WHERE excluded.serial >= serial",
            address,
            listing.serial,
            listing.encode(),
        ):
            self._db.run("DELETE FROM listed_skills WHERE address = ?", address)
            for skill in set(listing.skills):
                self._db.run(
                    "INSERT INTO listed_skills VALUES (?, ?, ?)", address, skill, payment.round
                )
