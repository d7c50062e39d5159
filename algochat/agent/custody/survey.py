"""Reads what a recovery needs to know of an account's past, with no store."""

import time
from contextlib import suppress
from typing import NamedTuple, Self

from algochat.chain.connection import Chain
from algochat.errors import BadData
from algochat.recovery import RecoveryPhrase
from algochat.wire import epoch, pieces, sealed
from algochat.wire.card import CARD_PREFIX, Card
from algochat.wire.places import bulletin


class Bulletin(NamedTuple):
    """What an account has posted about itself, the oldest first. Some may be a thief's."""

    cards: list[tuple[int, Card]]  # each with its round
    is_of_phrase: bool  # whether a card or an epoch shows that the phrase is this account's

    @classmethod
    async def read(cls, chain: Chain, account: str, phrase: RecoveryPhrase) -> Self:
        genesis_hash, cards = chain.genesis.hash, []
        newest_first = chain.reader.newest_first(bulletin(account), await chain.now())
        own = [p async for p in newest_first if p.sender == account and p.is_signed(genesis_hash)]
        own.reverse()
        for round_, body in pieces.bodies(CARD_PREFIX, ((p.round, p.note) for p in own)):
            with suppress(BadData):
                cards.append((round_, Card.decode(body)))
        is_shown = any(card.recovery_key == phrase.protection.recovery_key for _, card in cards)
        opened = (note.open(phrase.archive, genesis_hash, account) for note in epoch.epochs_in(own))
        return cls(cards, is_shown or any(opened))

    def owners_card(self, doubted: int, posted_here: Card | None) -> Card | None:
        """The last card that this home posted or that is not doubted, or else the first."""
        earlier = [card for round_, card in self.cards if round_ < doubted or card == posted_here]
        return earlier[-1] if earlier else next((card for _, card in self.cards), None)


async def first_round_within(chain: Chain, account: str, seconds: int) -> int:
    """The round after the account's last transaction that is more than this old."""
    since = min(time.time(), await chain.time()) - seconds
    async for payment in chain.reader.newest_first(account, await chain.now()):
        if payment.time < since:
            return payment.round + 1
    return 1


async def written_to(chain: Chain, account: str) -> list[str]:
    """The addresses that the account has sent sealed notes to, in the order in which it began."""
    receivers: dict[str, None] = {}
    async for batch in chain.reader.oldest_first(account, 0, await chain.now()):
        for payment in batch.payments:
            if payment.sender == account and payment.note.startswith(sealed.PREFIX):
                receivers.setdefault(payment.receiver)
    return list(receivers)


async def sent_note_to(chain: Chain, account: str, note: bytes) -> set[str]:
    """The addresses to which the account has sent this note."""
    newest_first = chain.reader.newest_first(account, await chain.now())
    return {p.receiver async for p in newest_first if p.sender == account and p.note == note}
