"""Decides whether a send fits the budget and its other limits, such as a sponsor's share."""

from collections import Counter

from algochat.agent.outbox.allowance import Allowance
from algochat.agent.outbox.budget import Budget, Refund
from algochat.chain.network import is_free
from algochat.errors import SendFailed
from algochat.units import format_amount

# A day's refunds may total REFUNDED_PRICES times a task's price, or the budget if that is more.
# Past REPEATED_PRICES times the price and half the budget, each payer gets back one price at most.
REFUNDED_PRICES = 30
REPEATED_PRICES = 5


class Headroom:
    """What may still be spent. It is right only inside the transaction that reserves the costs.

    What a node refused still counts: it has the signed bytes, and could post them anyway.
    Each method raises SendFailed, and then takes nothing.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._limits = budget.limits
        self._spent = 0 if self._limits.total is None else budget.counted()
        self._kept_back = 0 if self._limits.total is None else budget.kept_back()
        self._sponsored: Counter[str] = Counter()
        self._refunded: Counter[str] | None = None
        self._prices: Counter[str] = Counter()  # taken here, for each allowance

    def take(self, cost: int, fees: int, sponsor: str | None, *, uses_kept: bool = False) -> None:
        total, kept = self._total(), 0 if uses_kept else self._kept_back
        if total is not None and self._spent + kept + cost > total:
            besides = f", with {format_amount(kept)} kept for cancelling jobs" if kept else ""
            raise SendFailed(
                "over_budget",
                f"This costs {format_amount(cost)}, and {format_amount(self._spent)} of the daily "
                f"{format_amount(total)} is spent{besides}",
                "Raise the budget, or wait: it covers the last 24 hours",
            )
        if sponsor:
            self._take_for(sponsor, fees)
        self._spent += cost

    def take_price(self, price: int, fees: int, sponsor: str | None, allowance: Allowance) -> None:
        """`take`, for a payment whose price must also fit an allowance."""
        paid = self._budget.paid_from(allowance) + self._prices[allowance.name]
        if paid + price > allowance.microalgos:
            raise SendFailed(
                "over_allowance",
                f"The price is {format_amount(price)}, and {format_amount(paid)} of the daily "
                f"allowance of {format_amount(allowance.microalgos)} is spent, so nothing was sent",
                "Wait, since it covers the last 24 hours, or have the operator raise `allowance`",
            )
        self.take(price + fees, fees, sponsor)
        self._prices[allowance.name] += price

    def take_refund(self, cost: int, payer: str, refund: Refund) -> None:
        """Allow for a refund. It is the payer's own money, so the budget is not charged.

        But only the node says that the payment landed. So an agent with a budget has a ceiling on
        its refunds too, which is the most that a lying node can gain. Most of it is kept for each
        payer's first price, so that a few payers cannot use it up.
        """
        if cost > refund.microalgos:
            message = f"The refund and its fee are more than the {format_amount(refund.microalgos)}"
            raise SendFailed("fee_too_high", f"{message} that was paid", "Refund less")
        if (total := self._total()) is None:
            return
        if self._refunded is None:
            self._refunded = self._budget.refunded()
        if self._refunded[payer] + cost <= refund.price:
            ceiling, which = max(total, REFUNDED_PRICES * refund.price), "all refunds"
        else:
            ceiling = max(total // 2, REPEATED_PRICES * refund.price)
            which = "refunds of more than one price to a payer"
        if cost > ceiling:
            raise SendFailed(
                "refund_too_large",
                f"Refunding {format_amount(cost)} to {payer} is by itself more than the daily "
                f"{format_amount(ceiling)} for {which}",
                "Send it back yourself",
            )
        if self._refunded.total() + cost > ceiling:
            raise SendFailed(
                "refund_limit",
                f"Refunding {format_amount(cost)} to {payer} would pass the daily "
                f"{format_amount(ceiling)} for {which}",
                "Raise the budget, or wait: it covers the last 24 hours",
            )
        self._refunded[payer] += cost

    def _total(self) -> int | None:
        if self._limits.total is None and not is_free(genesis := self._budget.genesis):
            raise SendFailed(
                "no_budget",
                f"The money on {genesis.id} is real, and this agent has no daily budget",
                'Pass budget="2 ALGO", or set ALGOCHAT_BUDGET',
            )
        return self._limits.total

    def _take_for(self, sponsor: str, fees: int) -> None:
        if sponsor not in self._sponsored:
            self._sponsored[sponsor] = self._budget.sponsored(sponsor)
        if self._sponsored[sponsor] + fees > self._limits.each_sponsor:
            raise SendFailed(
                "sponsor_limit",
                f"Answering {sponsor} would cost more than its daily "
                f"{format_amount(self._limits.each_sponsor)} in fees",
                "Raise `contact_budget` or ALGOCHAT_CONTACT_BUDGET, or wait",
            )
        self._sponsored[sponsor] += fees
