"""Learns what a transaction needs just now: its fee, and how long its window should be."""

from contextlib import suppress

from msgspec import structs

from algochat.agent.outbox.budget import Budget
from algochat.chain.algod import Params
from algochat.chain.connection import Chain
from algochat.chain.fees import Tariff
from algochat.chain.settle import SignedGroup
from algochat.errors import NodeUnavailable
from algochat.identity import Identity
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Transfer, sign_group, window

# A send takes two blocks. This leaves time to spare, and still lets a stuck message be replaced
# before the reader stops waiting for it (`order.WAIT_ROUNDS`).
WINDOW_ROUNDS = 8


class Prices:
    """Asks the node for its fees, and remembers the last answer."""

    def __init__(self, chain: Chain, identity: Identity, budget: Budget) -> None:
        self._identity = identity
        self._chain = chain
        self._budget = budget
        self._last: Tariff | None = None
        self._probed_round = -1
        self.is_dev_mode: bool | None = None

    async def ask(self) -> Params:
        """The node's parameters, with a fee that is not left over from past congestion."""
        chain = self._chain
        params = await chain.follower.params()
        if params.fee and params.last_round != self._probed_round:
            self._probed_round = params.last_round
            with suppress(NodeUnavailable):
                await chain.algod.submit(_probe(params))
            params = await chain.follower.params()
        if params.fee and self._identity.signer is not self._identity:
            # Naming a signer takes 39 bytes, which is under an eighth of the smallest payment.
            params = structs.replace(params, fee=params.fee - (-params.fee // 8))
        self._last = params.tariff
        return params

    def may_differ(self, tariff: Tariff | None) -> bool:
        """Whether fees that were set at this tariff should be checked before they are offered."""
        return bool((tariff and tariff.fee_per_byte) or (self._last and self._last.fee_per_byte))

    async def learn_mode(self) -> None:
        """Call this before `window_rounds`."""
        if self.is_dev_mode is None:
            try:
                self.is_dev_mode = await self._chain.algod.is_dev_mode()
            except NodeUnavailable as error:
                if error.code != "node_unreachable":  # a hosted node may not serve its genesis file
                    self.is_dev_mode = False

    def window_rounds(self, *, pays: bool, budgeted: bool, fees: int = 0) -> int:
        """For how many more rounds a group that is signed now should be valid.

        A short window is of use only if the group can be signed again. So the budget must have room
        for that, after the `fees` that are about to be reserved. In dev mode, each submission makes
        a block, so rounds pass quickly and nothing gets stuck.
        """
        if pays or self.is_dev_mode or (budgeted and not self._budget.has_room_for_copies(fees)):
            return MAX_VALIDITY_ROUNDS
        return WINDOW_ROUNDS


def _probe(params: Params) -> bytes:
    """A transaction that the node is sure to refuse, since its new account has no money.

    algod works out its fee only when a transaction reaches its pool. On a network where nobody
    sends because the fee is high, that fee would stand for ever.
    """
    nobody = Identity.generate()
    transfer = Transfer(nobody.address, b"", params.min_fee)
    payments = sign_group(nobody, [transfer], params.genesis, *window(params.last_round))
    return SignedGroup.of(payments).data
