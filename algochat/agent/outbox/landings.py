"""Finds out whether groups have landed, at a cost that does not grow with how many are waiting."""

from algochat.address import decode_address
from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.prices import Prices
from algochat.agent.outbox.table import OutboxTable
from algochat.chain.settle import USUAL_ROUNDS, Records

_MANY_GROUPS = 8  # with more in flight, one fetch of a block costs less than asking about each


class Landings(Records):
    """Answers a `Settlement`'s questions from the store, and from blocks."""

    def __init__(
        self,
        runtime: Runtime,
        budget: Budget,
        prices: Prices,
        table: OutboxTable,
        read_own: ReadOwn,
    ) -> None:
        self._follower = runtime.chain.follower
        self._key = decode_address(runtime.address)
        self._budget = budget
        self._prices = prices
        self._table = table
        self._read_own = read_own
        self._ids: dict[int, set[str]] = {}  # for a few recent rounds
        self.in_flight = 0  # groups

    @property
    def reads_blocks(self) -> bool:
        return self.in_flight > _MANY_GROUPS and not self._prices.is_dev_mode

    async def find(self, txid: str, offered_at: int) -> int | None:
        if self.reads_blocks:
            for round_ in range(offered_at + 1, offered_at + USUAL_ROUNDS + 1):
                await self._follower.wait_past(round_ - 1)
                if txid in await self.ids_in(round_):
                    return round_
        return None

    def is_wanted(self, txid: str) -> bool:
        return self._table.is_wanted(txid)

    def has_other_copies(self, txid: str) -> bool:
        return self._budget.times_shown(txid) > 1

    async def landed(self, txid: str, through: int) -> int | None:
        if not self._budget.seen_in(txid):
            await self._read_own(through)
        return self._budget.seen_in(txid)

    async def ids_in(self, round_: int) -> set[str]:
        """The ids of a block's transactions to or from this address."""
        if round_ not in self._ids:
            block = await self._follower.block(round_)
            if round_ not in self._ids:  # many have waited for that block together
                if len(self._ids) >= 2 * USUAL_ROUNDS:
                    del self._ids[next(iter(self._ids))]
                self._ids[round_] = {each.txid for each in block.payments.get(self._key, ())}
        return self._ids[round_]
