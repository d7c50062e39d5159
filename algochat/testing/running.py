"""Money and rounds on a network that someone else started, with nothing but its HTTP API."""

import secrets

from algochat.chain.connection import Chain
from algochat.chain.dispenser import dispense
from algochat.chain.settle import Settlement, SignedGroup
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.units import MICROALGOS_PER_ALGO
from algochat.wire.payment import Transfer, sign_group, window

_FEES_MICROALGOS = 1000 * MICROALGOS_PER_ALGO  # enough for a million rounds


class RunningNetwork:
    """Does for any localnet, such as AlgoKit's, what a `Localnet` does for its own chain."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        self._payer: Identity | None = None

    async def fund(self, address: str, microalgos: int) -> None:
        if not await dispense(self.chain, address, microalgos):
            message = f"The network {self.chain.genesis.id} has no dispenser that we can use"
            raise BadInput("no_dispenser", message, "Give a localnet, with its kmd")

    async def advance(self, rounds: int) -> None:
        """Return when the chain is longer by at least so many rounds.

        A node in dev mode makes a block only for a transaction, so each round takes a payment.
        """
        if type(rounds) is not int or rounds < 0:
            message = f"rounds must be a whole number that is not negative, and is {rounds!r}"
            raise BadInput("bad_option", message, "Give the number of blocks to make")
        reached = await self.chain.latest_round()
        wanted = reached + rounds
        while reached < wanted:
            reached = await self._make_block()

    async def _make_block(self) -> int:
        """Make one payment that no agent sees, and return its round."""
        chain = self.chain
        if not (payer := self._payer):
            await self.fund((payer := Identity.generate()).address, _FEES_MICROALGOS)
            self._payer = payer
            return await chain.latest_round()
        params = await chain.follower.params()
        note = secrets.token_bytes(8)  # or two payments in one round would be the same
        transfer = Transfer(payer.address, note, params.tariff.fee(len(note)))
        group = sign_group(payer, [transfer], chain.genesis, *window(params.last_round))
        return await Settlement(chain, SignedGroup.of(group), fresh=True).run()
