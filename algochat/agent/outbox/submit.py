"""Takes stored parcels to their outcomes, in the order that each receiver needs.

A parcel is submitted once the one before it to the same receiver is in the node's pool, if both
are from one writer in a channel: the reader restores that order. Otherwise it waits until all
before it have settled. Once stored, it goes on whether or not anyone waits, in this run or the
next.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from algochat.agent.messages.message import Mode
from algochat.agent.outbox.budget import Charge
from algochat.agent.outbox.groups import Outcome, Outgoing, SignedBatch, after_spending
from algochat.chain.settle import Records, Settlement, SignedGroup, pause_for_block
from algochat.errors import SendFailed
from algochat.store.database import Database
from algochat.wire.payment import decode_group

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

MAX_GROUPS_IN_FLIGHT = 16  # 256 notes a block, about what a free public node takes in one
MAX_FAILURES_KEPT = 1000

_LEAST_ROUNDS_LEFT = 200  # of a parcel's window when its turn comes

# May store other parcels in place of one that a node refused at first sight, or, given no error,
# of one that has waited so long for its turn that its window is closing.
Repack = Callable[[SignedBatch, SendFailed | None], Coroutine[Any, Any, list[SignedBatch] | None]]
# May store dearer copies of a long message's groups, from the one at this index, which was refused.
RaiseFees = Callable[[SignedBatch, int], Awaitable[None]]


class _Ahead(NamedTuple):
    writer: bytes | None
    pooled: asyncio.Event
    settled: asyncio.Event  # this parcel, and all before it


class Submitter(Records):
    def __init__(self, parts: "Parts", repack: Repack, raise_fees: RaiseFees) -> None:
        runtime, budget = parts.runtime, parts.budget
        self._parts = parts
        self._runtime = runtime
        self._db = runtime.db
        self._budget = budget
        self._repack = repack
        self._raise_fees = raise_fees
        self._lanes: dict[str, _Ahead] = {}
        self._slots = asyncio.Semaphore(MAX_GROUPS_IN_FLIGHT)
        self.under_way = 0  # parcels

    def store(self, parcel: SignedBatch) -> None:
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

    def keep_refused(self, letter: Outgoing, error: SendFailed) -> None:
        """Keep the text of a letter that was never signed."""
        if letter.payload is not None:
            self._store_letter(letter, None, "refused", error.message)
            self._db.run(
                "DELETE FROM outbox WHERE rowid IN (SELECT rowid FROM outbox"
                " WHERE parcel IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                MAX_FAILURES_KEPT,
            )

    def discard(self, parcel: SignedBatch) -> None:
        """For a parcel that `is_fresh`, and of which nothing has landed."""
        for index, group in enumerate(parcel.groups):
            self._budget.withdraw(group.txid, shown=index < parcel.offered)
        self._db.run("DELETE FROM outbox WHERE parcel = ?", parcel.groups[0].txid)

    def replace(
        self, parcel: SignedBatch, index: int, new: SignedGroup, charges: list[Charge]
    ) -> None:
        """Store another version of a group. Call this in a transaction."""
        old = parcel.groups[index].txid
        self._budget.withdraw(old, shown=index < parcel.offered or not self.is_fresh(parcel))
        update = "UPDATE outbox_groups SET txid = ?, data = ? WHERE txid = ?"
        self._db.run(update, new.txid, new.data, old)
        self._budget.reserve(new.txid, charges)

    def unsettled(self) -> list[SignedBatch]:
        """What earlier runs stored, oldest first."""
        parcels: dict[str, SignedBatch] = {}
        for name, receiver in self._db.rows(
            "SELECT parcel, receiver FROM outbox WHERE state = 'sending' ORDER BY rowid"
        ):
            if name not in parcels:
                parcels[name] = SignedBatch(self._stored_groups(name), {})
            if receiver:
                parcels[name].lanes[receiver] = None
        return [parcel for parcel in parcels.values() if parcel.groups]

    def _stored_groups(self, name: str) -> list[SignedGroup]:
        query = "SELECT txid, last_valid, data FROM outbox_groups WHERE entry = ? ORDER BY rowid"
        return [SignedGroup(*row) for row in self._db.rows(query, name)]

    def start(self, parcel: SignedBatch, *, fresh: bool) -> None:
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
                self._runtime.notify()

        self.under_way += 1
        self._runtime.spawn(deliver())

    async def _deliver(self, parcel: SignedBatch, pooled: asyncio.Event, fresh: bool) -> None:
        runtime, renewed = self._runtime, None
        if not fresh:  # the process that signed it may be running still
            update = "UPDATE outbox_groups SET resumed = 1 WHERE txid = ?"
            await runtime.store(partial(self._db.run, update, parcel.groups[0].txid))
        if parcel.groups[0].last_valid - runtime.chain.follower.round < _LEAST_ROUNDS_LEFT:
            renewed = await runtime.retry(partial(self._repack, parcel, None))
        for one in [parcel] if renewed is None else renewed:
            for substitute in await self._conclude(one, pooled, may_repack=True):
                await self._conclude(substitute, asyncio.Event(), may_repack=False)

    async def _conclude(
        self, parcel: SignedBatch, pooled: asyncio.Event, *, may_repack: bool
    ) -> list[SignedBatch]:
        """Settle a parcel and tell its callers, or else return the parcels that replace it."""
        runtime, outcome = self._runtime, None
        while outcome is None:
            fresh = await runtime.until(partial(self.is_fresh, parcel))
            outcomes = await self._settle(parcel, pooled, fresh)
            if may_repack and isinstance(error := outcomes[0], SendFailed):
                repack = partial(self._repack, parcel, error)
                if error.code != "expired" and (others := await runtime.retry(repack)) is not None:
                    return others
            landed = all(isinstance(each, int) for each in outcomes)
            record = partial(self._record, parcel, outcomes, fresh)
            outcome = await runtime.store(record, from_chain=landed)
        parcel.outcome.set_result(outcome)
        for letter in parcel.letters:
            letter.outcome.set_result(outcome)
        return []

    async def _settle(
        self, parcel: SignedBatch, pooled: asyncio.Event, fresh: bool
    ) -> list[Outcome]:
        """Submit the groups in order, each as soon as the last is in the pool, until one fails.

        A payment waits for all before it to be confirmed, so that it never lands without them.
        """
        waits = list[asyncio.Task[Outcome]]()
        for index in range(count := len(parcel.groups)):
            if 0 < index == count - 1 and decode_group(parcel.groups[-1].data)[-1].amount:
                await asyncio.wait(waits)
            if any(wait.done() and isinstance(wait.result(), SendFailed) for wait in waits):
                break
            await self._slots.acquire()
            parcel.offered, taken = max(parcel.offered, index + 1), asyncio.Event()
            waits.append(self._runtime.spawn(self._carry(parcel, index, fresh, taken)))
            await taken.wait()
        else:
            if not (waits[-1].done() and isinstance(waits[-1].result(), SendFailed)):
                pooled.set()
        return [await wait for wait in waits]

    async def _carry(
        self, parcel: SignedBatch, index: int, fresh: bool, taken: asyncio.Event
    ) -> Outcome:
        """Take one group to its outcome. Once a message is begun, no fee is a reason to stop."""
        runtime = self._runtime
        try:
            while True:
                group = parcel.groups[index]
                settlement = Settlement(
                    runtime.chain, group, fresh=fresh, records=self, replaceable=index > 0
                )
                try:
                    if await runtime.retry(settlement.offer):
                        taken.set()
                    return await runtime.retry(settlement.run)
                except SendFailed as error:
                    renew = partial(self._renew, parcel, index, error)
                    if index == 0 or not await runtime.retry(renew):
                        return error
                fresh = False
        finally:
            self._slots.release()
            taken.set()

    async def _renew(self, parcel: SignedBatch, index: int, error: SendFailed) -> bool:
        """Whether to offer a group again. This process or another may have signed it anew."""
        chain, old = self._runtime.chain, parcel.groups[index]
        if is_congested := error.code == "congested":
            try:
                await self._raise_fees(parcel, index)
            except SendFailed as obstacle:  # the fee may yet fall within the group's window
                message = f"A long message waits for fees to fall. {obstacle.message}"
                self._runtime.report(self, SendFailed(obstacle.code, message, obstacle.fix))
                self._runtime.report(self, None)
        if stored := self._stored_groups(parcel.groups[0].txid):
            parcel.replace_groups(stored)
        if is_congested and parcel.groups[index] == old:
            await pause_for_block(chain, chain.follower.round)
        return is_congested or parcel.groups[index] != old

    def is_fresh(self, parcel: SignedBatch) -> bool:
        """Whether it is stored, and no process but the one that signed it has taken it up."""
        query = "SELECT NOT resumed FROM outbox_groups WHERE txid = ?"
        return bool(self._db.value(query, parcel.groups[0].txid))

    def is_wanted(self, txid: str) -> bool:
        """Another process on this home may have settled the group, and told its caller."""
        stored = self._db.value("SELECT 1 FROM outbox_groups WHERE txid = ?", txid)
        return bool(stored) and not self._budget.seen_in(txid)

    async def landed(self, txid: str, through: int) -> int | None:
        if not self._budget.seen_in(txid):
            await self._parts.receiver.catch_up(through)
        return self._budget.seen_in(txid)

    def _record(
        self, parcel: SignedBatch, outcomes: list[Outcome], was_fresh: bool
    ) -> Outcome | None:
        """Store how a parcel ended. None if another process took it up, and may yet send it."""
        groups, budget = parcel.groups, self._budget
        # What we have read ourselves beats what a node says.
        rounds = [budget.seen_in(group.txid) or 0 for group in groups]
        for index, reported in enumerate(outcomes):
            rounds[index] = reported if isinstance(reported, int) else rounds[index]
        is_fresh = self.is_fresh(parcel)
        if was_fresh and not is_fresh and not all(rounds):
            return None
        for index, (group, round_) in enumerate(zip(groups, rounds, strict=True)):
            if round_ and budget.seen_in(group.txid) is None:
                budget.confirm(group.txid, round_)
            budget.withdraw(group.txid, shown=index < parcel.offered or not is_fresh)
        outcome: Outcome = max(rounds)
        result: tuple[object, ...] = ("sent", None, outcome)
        if not all(rounds):
            landed = (decode_group(g.data) for g, r in zip(groups, rounds, strict=True) if r)
            error = next(each for each in outcomes if isinstance(each, SendFailed))
            outcome = after_spending(error, sum(p.cost for group in landed for p in group))
            result = ("expired" if error.code == "expired" else "refused", outcome.message, None)
        name = self._db.value("SELECT entry FROM outbox_groups WHERE txid = ?", groups[0].txid)
        self._db.run("DELETE FROM outbox_groups WHERE entry = ?", name)
        self._db.run("DELETE FROM outbox WHERE parcel = ? AND payload IS NULL", name)
        update = "UPDATE outbox SET state = ?, reason = ?, round = ? WHERE parcel = ?"
        self._db.run(update, *result, name)
        forget_sent(self._db, self._runtime.cursors.stored(self._runtime.address))
        return outcome

    def _store_letter(
        self, letter: Outgoing, parcel: str | None, state: str, reason: str | None = None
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
