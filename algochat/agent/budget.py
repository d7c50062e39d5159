"""Counts what leaves the account, and keeps it within the daily budget.

What an agent spends by itself, in answer to someone, is also counted for that *sponsor*, so that
no one contact or root can use the budget up.
"""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from algochat.agent.session import Session
from algochat.chain.network import is_free
from algochat.errors import SendFailed
from algochat.units import MICROALGOS_PER_ALGO, format_amount
from algochat.wire.payment import Payment

DAY_SECONDS = 24 * 3600
SPONSOR_LIMIT = 5 * MICROALGOS_PER_ALGO  # with no budget to halve: 5,000 short answers


class Spending(NamedTuple):
    """The transactions that left an account, and all that they took from it."""

    transactions: int
    microalgos: int


class Limits(NamedTuple):
    """In microalgos for any 24 hours."""

    total: int | None
    each_sponsor: int

    @classmethod
    def of(cls, total: int | None, each_sponsor: int | None) -> "Limits":
        usual = SPONSOR_LIMIT if total is None else total // 2
        return cls(total, usual if each_sponsor is None else each_sponsor)


class Charge(NamedTuple):
    txid: str
    microalgos: int
    fee: int
    sponsor: str | None


class Budget:
    def __init__(self, session: Session, limits: Limits) -> None:
        self._db = session.db
        self.genesis = session.chain.genesis
        self.limits = limits

    def spending(self, seconds: float = DAY_SECONDS, *, with_refused: bool = False) -> Spending:
        [(count, total)] = self._db.rows(
            "SELECT count(*), total(microalgos) FROM spending WHERE time > ? AND refused <= ?",
            time.time() - seconds,
            with_refused,
        )
        return Spending(count, int(total))

    def sponsored(self, sponsor: str) -> int:
        query = "SELECT total(fee) FROM spending WHERE sponsor = ? AND time > ?"
        return int(self._db.value(query, sponsor, time.time() - DAY_SECONDS))

    def reserve(self, group_txid: str, charges: Iterable[Charge]) -> None:
        now = int(time.time())
        self._db.run_many(
            "INSERT INTO spending (txid, microalgos, fee, sponsor, time, unsent)"
            " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET refused = 0",
            ((*charge, now, group_txid) for charge in charges),
        )

    def release(self, group_txid: str) -> None:
        """For a group that no node has been shown."""
        self._db.run("DELETE FROM spending WHERE unsent = ?", group_txid)

    def mark_refused(self, group_txid: str) -> None:
        self._db.run("UPDATE spending SET refused = 1 WHERE unsent = ?", group_txid)

    def observe(self, payments: Iterable[Payment]) -> None:
        """Count what is seen on chain, which another home or a wallet may have sent."""
        self._db.run_many(
            "INSERT INTO spending (txid, time, microalgos, round) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET unsent = NULL, refused = 0, round = excluded.round",
            ((payment.txid, payment.time, payment.cost, payment.round) for payment in payments),
        )

    def seen_in(self, txid: str) -> int | None:
        """The round in which a transaction of ours has been observed, if it has."""
        round_: int | None = self._db.value("SELECT round FROM spending WHERE txid = ?", txid)
        return round_


class Allowance:
    """What may still be spent. It is right only inside the transaction that reserves the costs.

    What a node refused still counts: it has the signed bytes, and could post them anyway.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._limits = budget.limits
        limited = self._limits.total is not None
        self._spent = budget.spending(with_refused=True).microalgos if limited else 0
        self._sponsored: Counter[str] = Counter()

    def take(self, cost: int, fees: int, sponsor: str | None) -> None:
        """Raises SendFailed, and then takes nothing."""
        total, genesis = self._limits.total, self._budget.genesis
        if total is None and not is_free(genesis):
            raise SendFailed(
                "no_budget",
                f"The money on {genesis.id} is real, and this agent has no daily budget",
                'Pass budget="2 ALGO", or set ALGOCHAT_BUDGET',
            )
        if total is not None and self._spent + cost > total:
            raise SendFailed(
                "over_budget",
                f"This costs {format_amount(cost)}, and {format_amount(self._spent)} of the daily "
                f"{format_amount(total)} is spent",
                "Raise the budget, or wait: it covers the last 24 hours",
            )
        if sponsor:
            self._take_for(sponsor, fees)
        self._spent += cost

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
