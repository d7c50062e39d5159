"""Publishes `FundsLow` once each time that the spendable balance falls under a threshold.

Only a figure from the node decides. The node is asked only when money has moved, and that may have
taken the balance across the threshold. So an idle agent asks nothing.
"""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from algochat.agent.core.event_log import publish
from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.funds import BALANCE_READ, Funds
from algochat.chain.algod import Account
from algochat.events import FundsLow
from algochat.wire.payment import Payment

_MAY_HAVE_CROSSED = Topic("Money has moved, or the threshold for low funds has")


class LowFunds:
    """Watches the balance. It owns `low_funds`, so a home's processes report a fall only once."""

    def __init__(self, runtime: Runtime, budget: Budget, funds: Funds) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._budget = budget
        self._funds = funds
        self._judged: Account | None = None
        self._spent = budget.confirmed()  # when the node was last asked
        self._may_have_risen = False

    def set_threshold(self, microalgos: int) -> None:
        if self._db.run("UPDATE low_funds SET threshold = ?1 WHERE threshold != ?1", microalgos):
            self._spent, self._may_have_risen = -1, True
            self._runtime.notify(_MAY_HAVE_CROSSED)

    def observe(self, payments: Sequence[Payment]) -> None:
        """Take note of what is read at the agent's own address."""
        me = self._runtime.address
        has_risen = any(each.released if each.sender == me else each.amount for each in payments)
        self._may_have_risen |= has_risen
        if has_risen or any(each.sender == me for each in payments):
            self._runtime.notify(_MAY_HAVE_CROSSED)

    async def watch(self) -> NoReturn:
        while True:
            await self._runtime.until(self._is_due, on=[_MAY_HAVE_CROSSED, BALANCE_READ])
            if not self._has_new_figure():
                self._spent, self._may_have_risen = self._budget.confirmed(), False
                await self._runtime.retry(partial(self._funds.refresh, 0, force=True))
            if account := self._funds.account:
                self._judged = account
                if self._has_crossed(account):
                    await self._runtime.store(partial(self._record, account))

    def _has_new_figure(self) -> bool:
        return self._funds.account is not None and self._funds.account is not self._judged

    def _is_due(self) -> bool | None:
        if self._has_new_figure():
            return True
        [(threshold, is_low)] = self._db.rows("SELECT threshold, is_low FROM low_funds")
        if is_low:
            return self._may_have_risen or None
        left = self._funds.left_after_confirmed()
        may_be_low = threshold and (left is None or left < threshold)
        return (may_be_low and self._budget.confirmed() != self._spent) or None

    def _has_crossed(self, account: Account) -> bool:
        """Whether the figure is on the other side. One that is older than the last is not."""
        query = "SELECT is_low != (? < threshold) AND round <= ? FROM low_funds"
        return bool(self._db.value(query, max(account.spendable, 0), account.round))

    def _record(self, account: Account) -> None:
        if self._has_crossed(account):  # or else another process was first
            update = "UPDATE low_funds SET is_low = NOT is_low, round = ?"
            [(is_low, threshold)] = self._db.rows(
                f"{update} RETURNING is_low, threshold", account.round
            )
            if is_low:
                spendable = max(account.spendable, 0)
                event = FundsLow(spendable_microalgos=spendable, threshold_microalgos=threshold)
                publish(self._runtime, event)
