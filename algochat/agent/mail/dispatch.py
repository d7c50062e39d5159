"""Takes stored parcels to their outcomes, in the order that each receiver needs.

A parcel is submitted once the one before it to the same receiver is in the node's pool, if both
are from one writer in a channel: the reader restores that order. Otherwise it waits until all
before it have settled. Once stored, it goes on whether or not anyone waits, in this run or the
next.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from algochat.agent.mail.message import Mode
from algochat.agent.mail.parcel import Letter, Outcome, Parcel
from algochat.chain.settle import Records, Settlement, SignedGroup
from algochat.errors import SendFailed
from algochat.store.database import Database

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

MAX_GROUPS_IN_FLIGHT = 16  # 256 notes a block, about what a free public node takes in one
MAX_FAILURES_KEPT = 1000

_LEAST_ROUNDS_LEFT = 200  # of a parcel's window when its turn comes

# May store other parcels in place of one that a node refused at first sight, or, given no error,
# of one that has waited so long for its turn that its window is closing.
Repack = Callable[[Parcel, SendFailed | None], Awaitable[list[Parcel] | None]]


class _Ahead(NamedTuple):
    writer: bytes | None
    pooled: asyncio.Event
    settled: asyncio.Event  # this parcel, and all before it


class Dispatch(Records):
    def __init__(self, parts: "Parts", repack: Repack) -> None:
        session, budget = parts.session, parts.budget
        self._parts = parts
        self._session = session
        self._db = session.db
        self._budget = budget
        self._repack = repack
        self._lanes: dict[str, _Ahead] = {}
        self._slots = asyncio.Semaphore(MAX_GROUPS_IN_FLIGHT)
        self.under_way = 0  # parcels

    def store(self, parcel: Parcel) -> None:
        """Call this in a transaction."""
        name = parcel.groups[0].txid
        if parcel.letters:
            for letter in parcel.letters:
                self._store_letter(letter, name, "sending")
        else:
            row = (name, int(time.time()), "", Mode.PUBLIC, "sending", name)
            self._db.run(
                "INSERT OR IGNORE INTO outbox (txid, time, receiver, mode, state, parcel)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                *row,
            )
        for group, charges in zip(parcel.groups, parcel.charges, strict=True):
            self._db.run("INSERT OR IGNORE INTO outbox_groups VALUES (?, ?, ?, ?, 0)", name, *group)
            self._budget.reserve(group.txid, charges)

    def keep_refused(self, letter: Letter, error: SendFailed) -> None:
        """Keep the text of a letter that was never signed."""
        if letter.payload is not None:
            self._store_letter(letter, None, "refused", error.message)
            self._db.run(
                "DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM outbox"
                " WHERE parcel IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_FAILURES_KEPT,
            )

    def discard(self, parcel: Parcel, *, offered: bool) -> None:
        for group in parcel.groups:
            (self._budget.mark_refused if offered else self._budget.release)(group.txid)
        self._db.run("DELETE FROM outbox WHERE parcel = ?", parcel.groups[0].txid)

    def unsettled(self) -> list[Parcel]:
        """What earlier runs stored, oldest first."""
        parcels: dict[str, Parcel] = {}
        groups = "SELECT txid, last_valid, data FROM outbox_groups WHERE entry = ? ORDER BY rowid"
        for name, receiver in self._db.rows(
            "SELECT parcel, receiver FROM outbox WHERE state = 'sending' ORDER BY rowid"
        ):
            if name not in parcels:
                signed = [SignedGroup(*row) for row in self._db.rows(groups, name)]
                parcels[name] = Parcel(signed, {})
            if receiver:
                parcels[name].lanes[receiver] = None
        return [parcel for parcel in parcels.values() if parcel.groups]

    def start(self, parcel: Parcel, *, fresh: bool) -> None:
        pooled, settled = asyncio.Event(), asyncio.Event()
        turn, earlier = [], []
        for receiver, writer in parcel.lanes.items():
            if ahead := self._lanes.get(receiver):
                turn.append(ahead.pooled if writer and writer == ahead.writer else ahead.settled)
                earlier.append(ahead.settled)
            self._lanes[receiver] = _Ahead(writer, pooled, settled)

        async def deliver() -> None:
            for event in turn:
                await event.wait()
            await self._deliver(parcel, pooled, fresh)
            pooled.set()
            for event in earlier:
                await event.wait()
            settled.set()
            for receiver in parcel.lanes:
                if self._lanes[receiver].settled is settled:
                    del self._lanes[receiver]
            self.under_way -= 1
            if not self.under_way:
                self._session.notify()

        self.under_way += 1
        self._session.spawn(deliver())

    async def _deliver(self, parcel: Parcel, pooled: asyncio.Event, fresh: bool) -> None:
        if not fresh:  # the process that signed it may be running still
            update = "UPDATE outbox_groups SET resumed = 1 WHERE txid = ?"
            self._db.run(update, parcel.groups[0].txid)
        left = parcel.groups[0].last_valid - self._session.chain.follower.round
        renewed = await self._repack(parcel, None) if left < _LEAST_ROUNDS_LEFT else None
        for one in [parcel] if renewed is None else renewed:
            outcome, substitutes = await self._settle(one.groups, pooled, self.is_fresh(one)), None
            if isinstance(outcome, SendFailed) and outcome.code != "expired":
                substitutes = await self._repack(one, outcome)
            if substitutes is None:
                self._finish(one, outcome)
            for other in substitutes or ():
                self._finish(other, await self._settle(other.groups, asyncio.Event(), fresh=True))

    async def _settle(
        self, groups: Sequence[SignedGroup], pooled: asyncio.Event, fresh: bool
    ) -> Outcome:
        """Submit the groups in order, each as soon as the last is in the pool."""
        session, waits = self._session, list[asyncio.Task[Outcome]]()
        for group in groups:
            await self._slots.acquire()
            settlement = Settlement(session.chain, group, fresh=fresh, records=self)
            try:
                taken = await session.persist(settlement.offer)
            except SendFailed as error:
                self._slots.release()
                await asyncio.gather(*waits)
                return error
            waits.append(session.spawn(self._confirm(settlement)))
            if not taken and isinstance(await waits[-1], SendFailed):
                break
        else:
            pooled.set()
        outcomes = [await wait for wait in waits]
        failures = [outcome for outcome in outcomes if isinstance(outcome, SendFailed)]
        return failures[0] if failures else max(r for r in outcomes if isinstance(r, int))

    async def _confirm(self, settlement: Settlement) -> Outcome:
        try:
            return await self._session.persist(settlement.run)
        except SendFailed as error:
            return error
        finally:
            self._slots.release()

    def is_fresh(self, parcel: Parcel) -> bool:
        """Whether it is stored, and no process but the one that signed it has taken it up."""
        query = "SELECT NOT resumed FROM outbox_groups WHERE txid = ?"
        return bool(self._db.value(query, parcel.groups[0].txid))

    def is_wanted(self, txid: str) -> bool:
        """Another process on this home may have settled the group, and told its caller."""
        stored = self._db.value("SELECT 1 FROM outbox_groups WHERE txid = ?", txid)
        return bool(stored) and not self._budget.seen_in(txid)

    async def landed(self, txid: str, through: int) -> int | None:
        if not self._budget.seen_in(txid):
            await self._parts.intake.catch_up(through)
        return self._budget.seen_in(txid)

    def _finish(self, parcel: Parcel, outcome: Outcome) -> None:
        if isinstance(outcome, SendFailed):  # what we have read ourselves beats what a node says
            rounds = [self._budget.seen_in(group.txid) or 0 for group in parcel.groups]
            outcome = max(rounds) if all(rounds) else outcome
        query = "SELECT entry FROM outbox_groups WHERE txid = ?"
        with self._db.transaction(from_chain=isinstance(outcome, int)):
            name = self._db.value(query, parcel.groups[0].txid)
            if isinstance(outcome, SendFailed):
                for group in parcel.groups:
                    self._budget.mark_refused(group.txid)
                state = "expired" if outcome.code == "expired" else "refused"
                result: tuple[object, ...] = (state, outcome.message, None)
            else:
                result = ("sent", None, outcome)
            self._db.run("DELETE FROM outbox_groups WHERE entry = ?", name)
            self._db.run("DELETE FROM outbox WHERE parcel = ? AND payload IS NULL", name)
            update = "UPDATE outbox SET state = ?, reason = ?, round = ? WHERE parcel = ?"
            self._db.run(update, *result, name)
            forget_sent(self._db, self._session.stored_cursor(self._session.address))
        parcel.outcome.set_result(outcome)
        for letter in parcel.letters:
            letter.outcome.set_result(outcome)

    def _store_letter(
        self, letter: Letter, parcel: str | None, state: str, reason: str | None = None
    ) -> None:
        # Two identical public notes in one round are one transaction, and so one row.
        letter.row = self._db.value(
            "INSERT OR IGNORE INTO outbox"
            " (rowid, txid, time, receiver, mode, payload, state, parcel, amount, reason)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING rowid",
            *(letter.row, letter.txid, int(time.time()), letter.receiver, letter.mode),
            None if letter.payload is None else self._db.seal(letter.payload),
            *(state, parcel, letter.amount, reason),
        )


def forget_sent(db: Database, through: int) -> None:
    """Drop the outbox's copies of the messages that have been read back, up to a round."""
    db.run(
        "DELETE FROM outbox WHERE round <= ? AND mode != 'room'"
        " AND receiver NOT IN (SELECT receiver FROM early WHERE sender = ?)",
        *(through, db.owner),
    )
