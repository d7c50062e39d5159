"""Counts what leaves the account. `headroom.py` uses the counts to keep a send within the limits.

What an agent spends by itself, in answer to someone, is also counted for that *sponsor*, so that
no one contact or root can use the budget up. A price that is paid from an *allowance* is also
counted for that.

A spend counts until the chain's time and this machine's clock both show that a day has passed. So
neither a wrong clock nor a node's false time can free the budget.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from algochat.address import digest
from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.allowance import Allowance
from algochat.errors import NodeUnavailable, StoreUnavailable
from algochat.store.notebook import Notebook
from algochat.units import MICROALGOS_PER_ALGO
from algochat.wire.payment import Payment

DAY_SECONDS = 24 * 3600
SPONSOR_LIMIT = 5 * MICROALGOS_PER_ALGO  # the default with no budget: 5,000 short answers

COUNTED_SINCE = (
    "SELECT total(microalgos) FROM spending WHERE counted AND clock > ? AND refund_to IS NULL"
)

_REFUND_MARK = b"algochat/refund/"  # the start of a refund's lease, by which any home knows one
_UNCONFIRMED = (
    "SELECT total(microalgos) FROM spending INDEXED BY spending_unsent"
    " WHERE unsent IS NOT NULL AND NOT refused"
)
_PAID_FROM = "SELECT total(microalgos - fee) FROM spending WHERE counted AND allowance = ?1"
_IS_COPY = "txid = ?1 OR original = (SELECT original FROM spending WHERE txid = ?1)"
_AMONG = "SELECT txid FROM spending WHERE txid IN (SELECT value FROM json_each(?))"
_NOTEBOOK = "algochat/budget/1"
_OVERDUE_SECONDS = 60  # so that a busy agent asks for the chain's time only once a minute


class Spending(NamedTuple):
    """The transactions that left an account, and all that they took from it."""

    transactions: int
    microalgos: int


class SpendingLimits(NamedTuple):
    """The most that may be spent in any 24 hours, in microalgos: in all, and for one sponsor."""

    total: int | None
    each_sponsor: int

    @classmethod
    def of(cls, total: int | None, each_sponsor: int | None) -> "SpendingLimits":
        usual = SPONSOR_LIMIT if total is None else total // 2
        return cls(total, usual if each_sponsor is None else each_sponsor)


class Refund(NamedTuple):
    """A payment that is being returned to its payer, less the fee."""

    txid: str
    microalgos: int
    price: int  # of what it was for

    @property
    def lease(self) -> bytes:
        return (_REFUND_MARK + digest(self.txid.encode()))[:32]


class Charge(NamedTuple):
    """What one transaction takes from the account, and on whose behalf."""

    txid: str
    microalgos: int
    fee: int
    sponsor: str | None = None
    refund_to: str | None = None
    allowance: str | None = None  # its name
    lease: bytes = b""

    @classmethod
    def of(
        cls,
        payment: Payment,
        sponsor: str | None = None,
        refund_to: str | None = None,
        allowance: str | None = None,
    ) -> "Charge":
        txid, lease = payment.txid, payment.lease
        return cls(txid, payment.cost, payment.fee, sponsor, refund_to, allowance, lease)


class Budget:
    """Records each payment that has left the account, or is about to, in the table `spending`."""

    def __init__(self, runtime: Runtime, limits: SpendingLimits) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._chain = runtime.chain
        self._lag = 0.0  # of the chain's time behind the clock, when they were last compared
        self.genesis = runtime.chain.genesis
        self.limits = limits
        self.kept_back: Callable[[], int] = int  # microalgos that only a job's cancel may use

    def spending(self, seconds: float = DAY_SECONDS) -> Spending:
        """All that has left the account, refunds included, in that period by either clock."""
        recent = "counted AND" if seconds <= DAY_SECONDS else ""  # so that no older row is read
        [(count, total)] = self._db.rows(
            "SELECT count(*), total(microalgos) FROM spending"
            f" WHERE {recent} NOT refused AND (time > ?1 - ?3 OR abs(clock - ?2) < ?3)",
            *(self._chain_time(), time.time(), seconds),
        )
        return Spending(count, int(total))

    async def forget_old(self) -> None:
        """Stop counting what is a day old. Call this before making a Headroom.

        A time that is a day ahead is as old as one a day behind, so that a clock which was once
        wrong does not hold the budget for ever.
        """
        now, overdue = time.time(), DAY_SECONDS + _OVERDUE_SECONDS
        one = "SELECT 1 FROM spending WHERE counted AND clock"
        if not self._db.value(
            f"{one} < ? UNION ALL {one} > ? LIMIT 1", now - overdue, now + overdue
        ):
            return
        with suppress(NodeUnavailable):
            status = await self._chain.algod.status()
            idle = (status.time_since_last_round or 0) / 1e9  # a localnet makes no empty blocks
            chain_time = await self._chain.follower.time_of(status.last_round) + idle
            self._lag = now - chain_time
            update = (
                "UPDATE spending SET counted = 0"
                " WHERE counted AND abs(time - ?1) >= ?3 AND abs(clock - ?2) >= ?3"
            )
            await self._runtime.store(lambda: self._db.run(update, chain_time, now, DAY_SECONDS), 1)

    def counted(self) -> int:
        return int(self._db.value("SELECT counted FROM spending_totals"))

    def committed(self) -> int:
        """All that has ever left the account, as far as this home knows, or is on its way."""
        return int(self._db.value("SELECT committed FROM spending_totals"))

    def sponsored(self, sponsor: str) -> int:
        query = "SELECT total(fee) FROM spending WHERE counted AND sponsor = ?"
        return int(self._db.value(query, sponsor))

    def sponsor_of(self, txid: str) -> str | None:
        sponsor: str | None = self._db.value("SELECT sponsor FROM spending WHERE txid = ?", txid)
        return sponsor

    def paid_from(self, allowance: Allowance) -> int:
        return int(self._db.value(_PAID_FROM, allowance.name))

    def left_of(self, allowance: Allowance) -> int:
        """What a send would find left, once `forget_old` had run."""
        recent = f"{_PAID_FROM} AND (time > ?2 - ?4 OR abs(clock - ?3) < ?4)"
        paid = self._db.value(recent, allowance.name, self._chain_time(), time.time(), DAY_SECONDS)
        return max(allowance.microalgos - int(paid), 0)

    def left(self, total: int) -> int:
        """What a send would find left of such a budget, once `forget_old` had run."""
        spent = self._db.value(
            "SELECT total(microalgos) FROM spending WHERE counted AND refund_to IS NULL"
            " AND (time > ?1 - ?3 OR abs(clock - ?2) < ?3)",
            *(self._chain_time(), time.time(), DAY_SECONDS),
        )
        return max(total - int(spent) - self.kept_back(), 0)

    def last_total(self) -> int | None:
        """The budget of the last process that started with one. It is only ever shown."""
        stored = Notebook(self._db, _NOTEBOOK).get("total")
        return None if stored is None else int(stored)

    def note_total(self) -> None:
        with suppress(StoreUnavailable), self._db.without_waiting():
            if self.limits.total not in (None, self.last_total()):
                Notebook(self._db, _NOTEBOOK)["total"] = str(self.limits.total).encode()

    def refunded(self) -> Counter[str]:
        query = "SELECT refund_to, microalgos FROM spending WHERE counted AND refund_to IS NOT NULL"
        refunded = Counter[str]()
        for payer, microalgos in self._db.rows(query):
            refunded[payer] += microalgos
        return refunded

    def unconfirmed(self) -> int:
        """What the processes on this home have stored, and not yet seen confirmed or refused."""
        return int(self._db.value(_UNCONFIRMED))

    def expired(self, round_: int) -> int:
        """The part of `unconfirmed` that cannot land after that round."""
        over = "SELECT txid FROM outbox_groups WHERE max(expires, last_valid) <= ?"
        return int(self._db.value(f"{_UNCONFIRMED} AND unsent IN ({over})", round_))

    def confirmed(self) -> int:
        """The part of `committed` that has landed."""
        return int(self._db.value(f"SELECT committed - ({_UNCONFIRMED}) FROM spending_totals"))

    def last_round(self) -> int:
        """The last round in which anything is known to have left the account."""
        return self._db.value("SELECT max(round) FROM spending WHERE round IS NOT NULL") or 0

    def has_room_for_copies(self, fees: int) -> bool:
        """Whether these fees could be reserved, and then they and all on their way once more."""
        if (total := self.limits.total) is None:
            return True
        taken = self._db.value("SELECT counted + unsent_fees FROM spending_totals")
        return bool(taken + self.kept_back() + 2 * fees <= total)

    def confirmed_through(self, round_: int) -> int:
        """The part of `committed` that had landed by that round."""
        later = "SELECT total(microalgos) FROM spending WHERE round > ?"
        query = f"SELECT committed - ({_UNCONFIRMED}) - ({later}) FROM spending_totals"
        return int(self._db.value(query, round_))

    def reserve(self, group_txid: str, charges: Iterable[Charge]) -> None:
        times = (int(self._chain_time()), int(time.time()))
        self._db.run_many(
            "INSERT INTO spending"
            " (txid, microalgos, fee, sponsor, refund_to, allowance, lease, time, clock, unsent)"
            " VALUES (?, ?, ?, ?, ?, ?, nullif(?, x''), ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET refused = 0, unsent = excluded.unsent WHERE round IS NULL",
            ((*charge, *times, group_txid) for charge in charges),
        )

    def hand_over(self, charge: Charge) -> None:
        """Count a transaction that another agent will submit, as if a node had refused it.

        It then uses the budget at once, and is spent once it is seen on chain.
        """
        self._db.run(
            "INSERT OR IGNORE INTO spending (txid, microalgos, fee, sponsor, time, clock, refused)"
            " VALUES (?, ?, ?, ?, ?, ?, 1)",
            *(*charge[:4], int(self._chain_time()), int(time.time())),
        )

    def amount_of(self, txid: str) -> int | None:
        """What a transaction paid its receiver, if that is known."""
        query = "SELECT coalesce(amount, microalgos - fee) FROM spending WHERE txid = ?"
        amount: int | None = self._db.value(query, txid)
        return amount

    def charge(self, txid: str) -> Charge:
        """What a transaction that was signed here was reserved at."""
        columns = "txid, microalgos, coalesce(fee, microalgos), sponsor, refund_to, allowance"
        return Charge(*self._db.rows(f"SELECT {columns} FROM spending WHERE txid = ?", txid)[0])

    def withdraw(self, group_txid: str, *, shown: bool) -> None:
        """Cancel a group's reservation.

        If a node was `shown` it, its cost still counts, less a payment that another copy has made.
        """
        if shown:
            self._db.run(
                "UPDATE spending SET refused = 1, unsent = NULL, microalgos = iif(EXISTS ("
                " SELECT 1 FROM spending AS copy WHERE original = spending.original AND round"
                "), fee, microalgos) WHERE unsent = ?",
                group_txid,
            )
        else:
            self._db.run("DELETE FROM spending WHERE unsent = ?", group_txid)

    def supersede(self, old: Sequence[Payment], new: Sequence[Payment], *, shown: bool) -> None:
        """Move a group's reservation to its new copy.

        If a node was `shown` the old one, its fees still count. Its payment does not, since a lease
        lets only one copy pay.
        """
        charges = (self.charge(payment.txid) for payment in old)
        self.reserve(
            new[0].txid,
            [
                Charge.of(payment, was.sponsor, was.refund_to, was.allowance)
                for payment, was in zip(new, charges, strict=True)
            ],
        )
        self.link_copies((a.txid, b.txid) for a, b in zip(old, new, strict=True))
        self._db.run(
            "UPDATE spending SET refused = 1, unsent = NULL, microalgos = fee, counted = ?"
            " WHERE unsent = ?",
            *(shown, old[0].txid),
        )

    def link_copies(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Record that the second id of each pair is a copy of the first."""
        self._db.run_many(
            "UPDATE spending SET original = (SELECT coalesce(original, txid) FROM spending"
            " WHERE txid = ?1) WHERE txid IN (?1, ?2)",
            pairs,
        )

    def confirm(self, group_txid: str, round_: int) -> None:
        update = "UPDATE spending SET round = ?, unsent = NULL WHERE unsent = ?"
        self._db.run(update, round_, group_txid)

    def observe(self, payments: Sequence[Payment]) -> None:
        """Count what is seen on chain, which another home or a wallet may have sent."""
        now = int(time.time())
        refunds = {_group(p): p.receiver for p in payments if p.lease.startswith(_REFUND_MARK)}
        self._db.run_many(
            "INSERT INTO spending (txid, time, clock, microalgos, round, refund_to, lease, amount)"
            " VALUES (?, ?, ?, ?, ?, ?, nullif(?, x''), ?)"
            " ON CONFLICT DO UPDATE SET unsent = NULL, refused = 0,"
            " counted = 1, round = excluded.round, time = excluded.time,"
            " microalgos = max(microalgos, excluded.microalgos)",
            (
                (
                    *(p.txid, p.time, min(p.time, now), p.cost, p.round),
                    *(refunds.get(_group(p)), p.lease, p.amount),
                )
                for p in payments
            ),
        )

    def paid_with(self, lease: bytes) -> str | None:
        """The payment that has this lease, if it is confirmed or on its way, from any home.

        One that is only watched is not on its way. See `watched_until`.
        """
        query = (
            "SELECT txid FROM spending WHERE lease = ? AND NOT refused"
            " AND NOT EXISTS (SELECT 1 FROM outbox_groups WHERE txid = unsent AND watched)"
        )
        txid: str | None = self._db.value(query, lease)
        return txid

    def watched_until(self, lease: bytes) -> int | None:
        """The last round in which a watched payment holds this lease, and so keeps a second out."""
        query = (
            "SELECT min(last_valid) FROM spending JOIN outbox_groups ON outbox_groups.txid = unsent"
        )
        round_: int | None = self._db.value(f"{query} WHERE lease = ? AND watched", lease)
        return round_

    def recorded(self, txids: Sequence[str]) -> set[str]:
        """Those of the transactions that this store has signed, or has seen on chain."""
        return {txid for (txid,) in self._db.rows(_AMONG, json.dumps(txids))}

    def signed_here(self, txids: Sequence[str]) -> set[str]:
        """Those of the transactions that this store has signed. Only they were given a fee."""
        return {txid for (txid,) in self._db.rows(f"{_AMONG} AND fee NOT NULL", json.dumps(txids))}

    def seen_in(self, txid: str) -> int | None:
        """The round in which a transaction of ours, or another copy of it, was confirmed."""
        query = f"SELECT min(round) FROM spending WHERE {_IS_COPY}"
        round_: int | None = self._db.value(query, txid)
        return round_

    def copies_of(self, txid: str) -> list[str]:
        """The ids of all the copies of a transaction, with the one that landed first."""
        query = f"SELECT txid FROM spending WHERE {_IS_COPY} ORDER BY round NULLS LAST, refused"
        return [copy for (copy,) in self._db.rows(query, txid)] or [txid]

    def landed_copy(self, txid: str) -> Charge:
        return self.charge(self.copies_of(txid)[0])

    def times_shown(self, txid: str) -> int:
        """How many copies of a transaction a node may have."""
        query = f"SELECT count(*) FROM spending WHERE ({_IS_COPY}) AND +counted"
        return int(self._db.value(query, txid))

    def _chain_time(self) -> float:
        """Estimate the chain's time without asking the node."""
        return max(self._chain.known_time, time.time() - self._lag)


def _group(payment: Payment) -> str:
    return str(payment.fields.get("grp", payment.txid))
