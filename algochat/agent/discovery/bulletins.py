"""Reads an account's bulletin for its card, epochs and revocations. Anyone can post junk there."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter

from algochat.address import encode_address
from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.peers.contacts import CONTACTS
from algochat.agent.peers.signers import Signers
from algochat.agent.peers.successions import Successions
from algochat.delegation import revocation, succession
from algochat.errors import BadData, NodeUnavailable
from algochat.wire import pieces
from algochat.wire.announcement import ANNOUNCED, SeenKey
from algochat.wire.card import CARD_PREFIX, Card
from algochat.wire.epoch import EpochNote, epochs_in
from algochat.wire.payment import Payment
from algochat.wire.places import bulletin


class Bulletins:
    """Keeps what bulletins hold in `cards`, `offered`, `peer_epochs` and `revocations`."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        signers: Signers,
        successions: Successions,
        known_keys: KnownKeys,
    ) -> None:
        self._signers = signers
        self._successions = successions
        self._runtime = runtime
        self._db = runtime.db
        self._cursors = cursors
        self._known_keys = known_keys

    async def read(self, owner: str, through: int | None = None) -> None:
        """Take in what is new at the owner's bulletin. Raises NodeUnavailable."""
        absorb = partial(self._absorb, owner)
        await self._cursors.read(
            bulletin(owner), absorb, through, checked=lambda payment: payment.sender == owner
        )

    async def read_again(self, owner: str) -> None:
        """Take in what its other signers have posted, now that there may be evidence for them."""
        runtime, place = self._runtime, bulletin(owner)
        async for batch in runtime.chain.reader.oldest_first(
            place, 0, self._cursors.position(place)
        ):
            if skipped := [p for p in batch.payments if p.other_key or p.sender != owner]:
                await runtime.store(partial(self._absorb, owner, skipped), STORE_SECONDS)

    async def notes(self, owner: str) -> list[Payment]:
        """Its cards and successions, whoever signed them, oldest first and back to any gap."""
        chain, found = self._runtime.chain, []
        try:
            async for payment in chain.reader.newest_first(bulletin(owner), await chain.now()):
                if payment.sender == owner or payment.note.startswith(succession.PREFIX):
                    found.append(payment)
        except NodeUnavailable as error:
            if error.code != "history_gap":
                raise
        return found[::-1]

    def recovery_keys(self, owner: str, notes: list[Payment]) -> Iterator[str]:
        """Each key that the stored card or these notes put forward. Any may be a thief's."""
        own = [payment for payment in notes if payment.sender == owner]
        for card in (self.card(owner), *(card for card, _ in _cards(owner, own))):
            if card and card.recovery_key:
                yield encode_address(card.recovery_key)
        for payment in notes:
            with suppress(BadData):
                if (found := succession.Succession.parse(payment.note)).account == owner:
                    yield found.recovery_key

    async def read_card(self, owner: str, through: int | None = None) -> None:
        """Read enough to know the newest card. One that is newer than a gap in history will do."""
        if through is None:
            through = await self._runtime.chain.latest_round()
        await self._read_or_find(owner, through, self._take_cards)

    async def read_epoch(self, owner: str, through: int) -> None:
        """As `read_card`, for the newest epoch."""
        await self._read_or_find(owner, through, self._take_epochs)

    async def _read_or_find(
        self, owner: str, through: int, take: Callable[[str, list[Payment]], bool]
    ) -> None:
        """Read it all or, if history has a gap, back to the first round that `take` can use.

        Then the cursor stays put, as the gap may hold revocations.
        """
        try:
            await self.read(owner, through)
        except NodeUnavailable as error:
            if error.code != "history_gap":
                raise
            notes: list[Payment] = []  # of one round
            async for payment in self._runtime.chain.reader.newest_first(bulletin(owner), through):
                if self._is_by(owner, payment):
                    notes = [payment, *(note for note in notes if note.round == payment.round)]
                    with self._db.transaction():
                        if take(owner, notes):
                            return

    def epoch(self, owner: str) -> EpochNote | None:
        data = self._db.value("SELECT note FROM peer_epochs WHERE address = ?", owner)
        return EpochNote.decode(data) if data else None

    def protected_contacts(self) -> list[str]:
        rows = self._db.rows(f"SELECT address FROM peer_epochs WHERE address IN {CONTACTS}")
        return [address for (address,) in rows]

    def card(self, owner: str) -> Card | None:
        data = self._db.value("SELECT card FROM cards WHERE address = ?", owner)
        return Card.decode(data) if data else None

    def has_offered(self, owner: str, task: str) -> bool:
        """Whether any card of the owner's that has been read had this public task."""
        query = "SELECT 1 FROM offered WHERE address = ? AND task = ?"
        return bool(self._db.value(query, owner, task))

    def revocations(self, link_ids: tuple[bytes, ...]) -> set[tuple[bytes, str]]:
        """Pairs of link id and revoker."""
        query = "SELECT revoker FROM revocations WHERE link = ?"
        return {(id_, revoker) for id_ in link_ids for (revoker,) in self._db.rows(query, id_)}

    def keep_revocation(self, link_id: bytes, revoker: str) -> None:
        self._db.run("INSERT OR IGNORE INTO revocations VALUES (?, ?)", link_id, revoker)

    def keep(self, card: Card, round_: int) -> None:
        """Store a card and its key, unless it is out of date. Call this in a transaction.

        The present signer's card comes before any other, whatever serial a thief has used.
        """
        old, expected = self.card(card.address), self._signers.expected(card.address)

        def rank(each: Card) -> tuple[bool, int]:
            return (each.signer or each.address) == expected, each.serial

        for each in filter(None, (old, card)):
            offers = ((card.address, offer.name) for offer in each.tasks)
            self._db.run_many("INSERT OR IGNORE INTO offered VALUES (?, ?)", offers)
        if not old or rank(card) >= rank(old):
            row = card.address, card.serial, card.encode()
            self._db.run("REPLACE INTO cards VALUES (?, ?, ?)", *row)
            self._known_keys.observe(
                card.address, SeenKey(ANNOUNCED, card.classic_key, True), round_
            )

    def _absorb(self, owner: str, payments: list[Payment]) -> None:
        """Go round by round, as each may change whose signature counts in the next."""
        for _, of_round in groupby(payments, attrgetter("round")):
            self._absorb_round(owner, list(of_round))

    def _absorb_round(self, owner: str, payments: list[Payment]) -> None:
        genesis_hash = self._runtime.genesis_hash
        if not self._db.value("SELECT 1 FROM cards WHERE address = ?", owner):
            self._take_first_card(owner, payments)
        for payment in payments:
            if payment.note.startswith(succession.PREFIX):
                self._successions.take(owner, payment)
            elif payment.note.startswith(revocation.PREFIX):
                with suppress(BadData):
                    link_id, revoker, _ = revocation.Revocation.decode(payment.note, genesis_hash)
                    if revoker == owner:
                        self.keep_revocation(link_id, owner)
        own = [payment for payment in payments if self._is_by(owner, payment)]
        self._take_cards(owner, own)
        self._take_epochs(owner, own)

    def _is_by(self, owner: str, payment: Payment) -> bool:
        return payment.sender == owner and self._runtime.is_authentic(payment)

    def _take_first_card(self, owner: str, payments: list[Payment]) -> None:
        """Let an account's first card name its signer and its recovery key.

        If this home knew the account before it had a card, a thief may be posting that.
        """
        genesis_hash = self._runtime.genesis_hash
        if self._known_keys.was_known_before(owner, payments[0].round):
            return
        signed = [p for p in payments if p.sender == owner and p.is_signed(genesis_hash)]
        for card, round_ in _cards(owner, signed):
            signer, endorsement = card.signer, card.endorsement
            if not signer or succession.is_endorsed(owner, signer, endorsement, genesis_hash):
                self._successions.take_first_card(card, round_)
                return

    def _take_cards(self, owner: str, own: list[Payment]) -> bool:
        """Keep the cards that are whole in these payments, and say if there was one."""
        for card, round_ in (cards := list(_cards(owner, own))):
            self.keep(card, round_)
            if card.retired and (card.signer or owner) == self._signers.expected(owner):
                self._signers.depart(owner, round_, None)
        return bool(cards)

    def _take_epochs(self, owner: str, own: list[Payment]) -> bool:
        notes = list(epochs_in(own))
        self._db.run_many(
            "INSERT INTO peer_epochs VALUES (?, ?, ?) ON CONFLICT DO UPDATE"
            " SET (number, note) = (?2, ?3) WHERE ?2 > number",
            ((owner, note.number, note.encode()) for note in notes),
        )
        return bool(notes)


def _cards(owner: str, signed: list[Payment]) -> Iterator[tuple[Card, int]]:
    """Each whole card of the owner's that names the key that posted it, and its round."""
    for key in dict.fromkeys(payment.other_key for payment in signed):
        notes = ((payment.round, payment.note) for payment in signed if payment.other_key == key)
        for round_, body in pieces.bodies(CARD_PREFIX, notes):
            with suppress(BadData):
                if ((card := Card.decode(body)).address, card.signer) == (owner, key):
                    yield card, round_
