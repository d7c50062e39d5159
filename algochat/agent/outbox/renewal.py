"""Signs a stored group again, with the same notes, at the round and the fee of the moment.

A node passes a group on only once. If its link is down just then, the group stays in its pool, and
the same bytes are refused as a duplicate until their window has passed. So a group gets a short
window, and is *renewed* once the chain shows that the window has passed without it. Each copy's
window is twice as long as the last, until the group expires, 1,000 rounds after its first offer.

A group that pays is different, because a node could hide that it had landed. Every copy that a node
is shown has one long window and one lease, so the ledger itself lets only one through.
"""

from collections import Counter
from contextlib import suppress

from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.budget import Budget, Charge
from algochat.agent.outbox.funds import Funds
from algochat.agent.outbox.groups import SignedBatch, repriced
from algochat.agent.outbox.headroom import Headroom
from algochat.agent.outbox.prices import Prices
from algochat.agent.outbox.table import OutboxTable
from algochat.chain.fees import Tariff
from algochat.errors import SendFailed
from algochat.wire.payment import SLACK_ROUNDS, Payment, decode_group, sign_group, window

# A node could post every copy that it is shown, so it cannot ask for new ones without end.
_MAX_COPIES_TO_REPRICE = 4


class Renewer:
    """Replaces a group in the store. It also takes up a copy that another process has made."""

    def __init__(
        self, runtime: Runtime, budget: Budget, funds: Funds, prices: Prices, table: OutboxTable
    ) -> None:
        self._runtime = runtime
        self._follower = runtime.chain.follower
        self._budget = budget
        self._funds = funds
        self._prices = prices
        self._table = table

    def has_same_signer(self, batch: SignedBatch, index: int) -> bool:
        """What an earlier signer left is not signed again, as it may be under stolen keys."""
        first = decode_group(batch.groups[index].data)[0]
        return first.signer == self._runtime.identity.signer.address

    async def before_offer(self, batch: SignedBatch, index: int) -> None:
        """Renew a group that no node has seen, if its window or its fee went stale as it waited."""
        rounds = self._prices.window_rounds(pays=batch.pays_in(index), budgeted=batch.budgeted)
        left = min(rounds, batch.expires - self._follower.round) if index else rounds
        is_closing = batch.groups[index].last_valid - self._follower.round < left / 2
        if is_closing or self._prices.may_differ(batch.tariff):
            with suppress(SendFailed):  # the node will judge it as it is
                await self._renew(batch, index, shown=False, new_window=is_closing)

    async def after_failure(self, batch: SignedBatch, index: int, *, expired: bool) -> None:
        """Renew a group whose window has passed, or whose fee was refused, unless nothing changes.

        Raises SendFailed if the fee is too high, or if the budget or the balance has no room.
        """
        await self._renew(batch, index, shown=True, new_window=expired)

    async def _renew(
        self, batch: SignedBatch, index: int, *, shown: bool, new_window: bool
    ) -> None:
        tariff, group = (await self._prices.ask()).tariff, batch.groups[index]
        if not new_window and not shown and tariff == batch.tariff:
            return
        old = decode_group(group.data)
        if old[-1].sender != old[0].sender:  # another agent pays for it, and signed only this copy
            return
        await self._funds.refresh(sum(payment.fee for payment in old))

        def replace() -> None:
            is_wanted = self._table.is_wanted(group.txid) and self.has_same_signer(batch, index)
            if is_wanted and (shown or self._table.is_fresh(batch)):
                self._replace(batch, index, old, tariff, shown=shown, new_window=new_window)

        await self._runtime.store(replace)
        await self._runtime.read(lambda: self._table.reload(batch))

    def _replace(
        self,
        batch: SignedBatch,
        index: int,
        old: list[Payment],
        tariff: Tariff,
        *,
        shown: bool,
        new_window: bool,
    ) -> None:
        budget, charges = self._budget, [self._budget.charge(payment.txid) for payment in old]
        transfers = repriced([payment.transfer for payment in old], tariff)
        rise = sum(transfer.fee for transfer in transfers) - sum(payment.fee for payment in old)
        is_first_offer = not shown and index == 0
        expires = batch.latest_expiry(self._follower.round) if is_first_offer else batch.expires
        if shown and not new_window and not (rise > 0 and self._may_reprice(old)):
            return
        valid = self._window(batch, old, expires, shown=shown, expired=shown and new_window)
        new = sign_group(self._runtime.identity, transfers, budget.genesis, *valid)
        if valid[1] <= self._follower.round or budget.recorded([new[0].txid]):
            return
        if rise > 0:
            self._funds.estimate().check(rise)
        is_refund = bool(charges[0].refund_to)
        if is_refund and rise > 0:  # the payer's money covers only the first fee
            raise SendFailed("fee_too_high", "Fees rose after the refund was priced", "Wait")
        if batch.budgeted and not is_refund and (shown or rise > 0):
            self._check_budget(charges, new, shown=shown, has_risen=rise > 0)
        self._table.replace_group(batch, old, new, expires)
        budget.supersede(old, new, shown=shown)

    def _check_budget(
        self, old: list[Charge], new: list[Payment], *, shown: bool, has_risen: bool
    ) -> None:
        """A lost copy is not its sponsor's doing, so only a rise has to fit in that share."""
        headroom = Headroom(self._budget)
        added = Counter[str | None]()
        for charge, payment in zip(old, new, strict=True):
            freed = 0 if shown else charge.fee
            added[charge.sponsor if has_risen else None] += payment.fee - freed
        for sponsor, fees in added.items():
            headroom.take(fees, fees, sponsor)

    def _may_reprice(self, group: list[Payment]) -> bool:
        could_pay_twice = group[-1].amount and not group[-1].lease
        shown = self._budget.times_shown(group[0].txid)
        return not could_pay_twice and shown < _MAX_COPIES_TO_REPRICE

    def _window(
        self, batch: SignedBatch, old: list[Payment], expires: int, *, shown: bool, expired: bool
    ) -> tuple[int, int]:
        first, last, pays = old[0].fields.get("fv", 0), old[0].fields["lv"], bool(old[-1].amount)
        if shown and pays:
            return first, last
        fees = sum(payment.fee for payment in old) if shown else 0
        rounds = self._prices.window_rounds(pays=pays, budgeted=batch.budgeted, fees=fees)
        if shown:
            rounds = max(rounds, (last - first - SLACK_ROUNDS) * (2 if expired else 1))
        first, last = window(self._follower.round, rounds)
        return first, min(last, expires)
