"""Finds, from a recovery phrase and the chain alone, which key and address an identity has now.

Each succession is also posted at the recovery key's own bulletin, where nothing else is needed to
find it. One phrase numbers its generations across all of its accounts on a network.
"""

from contextlib import aclosing, suppress
from typing import NamedTuple, Self

from algochat.chain.connection import Chain
from algochat.delegation.succession import Succession
from algochat.errors import BadData
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.wire.places import bulletin


class Lineage(NamedTuple):
    """All that a phrase's recovery key has signed on one network, the lowest rank first."""

    phrase: RecoveryPhrase
    genesis_hash: bytes
    successions: list[Succession]
    first: Identity  # the phrase's own account, or else the first that it made by a move

    @classmethod
    async def read(cls, chain: Chain, phrase: RecoveryPhrase) -> Self:
        key, found = phrase.signer.address, set()
        async for payment in chain.reader.newest_first(bulletin(key), await chain.now()):
            with suppress(BadData):  # anyone can post anything there
                if Succession.parse(payment.note).recovery_key == key:
                    found.add(Succession.posted(payment.note, payment.round, chain.genesis.hash))
        successions, first = sorted(found, key=lambda each: each.rank), phrase.identity()
        move = next((each for each in successions if each.moves), None)
        if move and not await has_posted(chain, first.address):  # it only protected another
            first = phrase.successor(move.generation, chain.genesis.hash)
        return cls(phrase, chain.genesis.hash, successions, first)

    def key(self, generation: int) -> Identity:
        return self.phrase.successor(generation, self.genesis_hash)

    def last(self, account: str) -> Succession | None:
        return next((each for each in self.successions[::-1] if each.account == account), None)

    def move_to(self, account: str) -> Succession | None:
        moves = (each for each in self.successions[::-1] if each.moves)
        return next((each for each in moves if each.successor == account), None)

    def made(self, address: str) -> Identity | None:
        """The key with this address, if it is one of the phrase's generations."""
        keys = self.phrase.identity(), *(self.key(each.generation) for each in self.successions)
        return next((key for key in keys if key.address == address), None)

    def current(self, start: Identity | None) -> Identity:
        """What has become of an identity, or else of the phrase's own, with its present signer."""
        identity = start or self.first
        while (last := self.last(identity.address)) and last.moves:
            identity = self.key(last.generation)
        if last:
            if signer := self.made(last.successor):  # or else it is a key of the user's own
                identity = identity.with_signer(signer)
            identity.protection = self.phrase.protection
        return identity


async def has_posted(chain: Chain, account: str) -> bool:
    async with aclosing(chain.reader.newest_first(bulletin(account), await chain.now())) as posts:
        async for payment in posts:
            if payment.sender == account:
                return True
    return False
