"""Lets one agent pay the fees of another, whose account may be wholly empty.

Algorand asks only that a group's fees add up, and an empty account may send nothing for no fee. So
the other agent signs its notes with no fee, and the *payer* ends the group with a payment of
nothing to that agent, whose fee covers the whole group. Under congestion a node wants a fee from
each transaction, so none of this works.

The other agent's outbox stores and submits the group, perhaps after the payer has stopped. So it is
signed only once, for as long a window as can be, and counts against the payer's budget from then.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.budget import Budget, Charge
from algochat.agent.outbox.funds import Funds
from algochat.agent.outbox.headroom import Headroom
from algochat.chain.fees import Tariff
from algochat.errors import SendFailed
from algochat.identity import Identity
from algochat.wire.payment import MAX_GROUP, Payment, Transfer, grouped, payment_fields

POOLED_NOTES = MAX_GROUP - 1  # in one group, which leaves a place for the payer


def pooled_cost(fees: int, groups: int, tariff: Tariff) -> int:
    """What a payer spends on notes that have these fees. Raises SendFailed under congestion."""
    if tariff.fee_per_byte:
        raise cannot_pool()
    return fees + groups * tariff.fee(0)


def cannot_pool() -> SendFailed:
    return SendFailed(
        "cannot_pool",
        "The network is congested, so each account must pay its own fees and no other can",
        "Wait for the congestion to pass, or fund the account that has nothing to spend",
    )


class Payer:
    """The paying agent, as the other agent's outbox uses it."""

    def __init__(self, runtime: Runtime, budget: Budget, funds: Funds, sponsor: str | None) -> None:
        self._runtime = runtime
        self._budget = budget
        self._funds = funds
        self._sponsor = sponsor  # whom the payer is answering

    async def is_ready(self, cost: int) -> bool:
        """Refresh its balance if need be. False if it has stopped, and so pays for nothing."""
        with self._unless_stopped():
            if self._runtime.is_running:
                await self._budget.forget_old()
                await self._funds.refresh(cost)
        return self._runtime.is_running

    async def explain(self, cost: int) -> SendFailed:
        """As `Funds.explain`."""
        with self._unless_stopped():
            if self._runtime.is_running:
                return await self._funds.explain(cost)
        message = "The agent that was to pay the fees could not, and has stopped"
        return SendFailed("insufficient_funds", message, "Fund either account, and send again")

    @contextmanager
    def _unless_stopped(self) -> Iterator[None]:
        """If it stops during the block, its store and its node may fail in any way."""
        try:
            yield
        except Exception:
            if self._runtime.is_running:
                raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """`admit` and `sign` in this. It must commit before the group is stored."""
        with self._runtime.db.without_waiting(), self._runtime.db.transaction():
            self._headroom, self._left = Headroom(self._budget), self._funds.estimate()
            yield

    def admit(self, transfers: Sequence[Transfer], tariff: Tariff) -> None:
        """Raises SendFailed unless it can pay for these too."""
        groups = -(-len(transfers) // POOLED_NOTES)
        cost = pooled_cost(sum(transfer.fee for transfer in transfers), groups, tariff)
        self._left.check(cost)
        self._headroom.take(cost, cost, self._sponsor)
        self._left.take(cost)

    def sign(
        self, other: Identity, transfers: Sequence[Transfer], tariff: Tariff, valid: tuple[int, int]
    ) -> list[Payment]:
        """Sign one group of the other agent's transfers, and record what it costs."""
        fee = pooled_cost(sum(transfer.fee for transfer in transfers), 1, tariff)
        free = [transfer._replace(fee=0) for transfer in transfers]
        me, genesis = self._runtime.identity, self._budget.genesis
        *theirs, mine = grouped(
            payment_fields(other.address, free, genesis, *valid)
            + payment_fields(me.address, [Transfer(other.address, b"", fee)], genesis, *valid)
        )
        self._budget.hand_over(Charge.of(mine, self._sponsor))
        return [*(payment.sign(other) for payment in theirs), mine.sign(me)]
