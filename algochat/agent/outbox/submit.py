"""Takes stored batches to their outcomes, in the order that each receiver needs.

A batch is submitted once the one before it to the same receiver is in the node's pool, if both
are from one writer in a channel: the reader restores that order. Otherwise it waits until all
before it have settled. Once stored, it goes on whether or not anyone waits, in this run or the
next.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NamedTuple

from algochat.agent.core.cursors import Cursors, ReadOwn
from algochat.agent.core.runtime import WORK_DONE, Runtime
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.groups import Outcome, SignedBatch, after_spending
from algochat.agent.outbox.table import OutboxTable
from algochat.chain.settle import Records, Settlement, pause_for_block
from algochat.errors import SendFailed
from algochat.wire.payment import decode_group

MAX_GROUPS_IN_FLIGHT = 16  # 256 notes a block, about what a free public node takes in one

_LEAST_ROUNDS_LEFT = 200  # a batch with fewer valid rounds left is signed again

# May store other batches in place of one that a node refused at first sight, or, given no error,
# of one that has waited so long for its turn that its window is closing.
Repack = Callable[[SignedBatch, SendFailed | None], Coroutine[Any, Any, list[SignedBatch] | None]]
# May store dearer copies of a long message's groups, from the one at this index, which was refused.
RaiseFees = Callable[[SignedBatch, int], Awaitable[None]]


class _Ahead(NamedTuple):
    """A batch that later ones to the same receiver wait for."""

    writer: bytes | None
    pooled: asyncio.Event  # set once the node has taken it into its pool
    settled: asyncio.Event  # set once this batch and all before it have settled


class Submitter(Records):
    """Submits stored batches, and records how each ends."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        budget: Budget,
        table: OutboxTable,
        read_own: ReadOwn,
        repack: Repack,
        raise_fees: RaiseFees,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._budget = budget
        self._table = table
        self._read_own = read_own
        self._repack = repack
        self._raise_fees = raise_fees
        # A lane is the queue of batches to one receiver. This holds the last batch of each.
        self._lanes: dict[str, _Ahead] = {}
        self._slots = asyncio.Semaphore(MAX_GROUPS_IN_FLIGHT)
        self.under_way = 0  # batches

    def start(self, batch: SignedBatch, *, fresh: bool) -> None:
        pooled, settled = asyncio.Event(), asyncio.Event()
        turn, earlier = [], []
        for receiver, writer in batch.lanes.items():
            if ahead := self._lanes.get(receiver):
                turn.append(ahead.pooled if writer and writer == ahead.writer else ahead.settled)
                earlier.append(ahead.settled)
            self._lanes[receiver] = _Ahead(writer, pooled, settled)

        async def deliver() -> None:
            for event in turn:
                await event.wait()
            await self._deliver(batch, pooled, fresh)
            pooled.set()
            for event in earlier:
                await event.wait()
            settled.set()
            for receiver in batch.lanes:
                if self._lanes[receiver].settled is settled:
                    del self._lanes[receiver]
            self.under_way -= 1
            if not self.under_way:
                self._runtime.notify(WORK_DONE)

        self.under_way += 1
        self._runtime.spawn(deliver())

    async def _deliver(self, batch: SignedBatch, pooled: asyncio.Event, fresh: bool) -> None:
        runtime, renewed = self._runtime, None
        if not fresh:  # the process that signed it may be running still
            await runtime.store(partial(self._table.mark_resumed, batch))
        if batch.groups[0].last_valid - runtime.chain.follower.round < _LEAST_ROUNDS_LEFT:
            renewed = await runtime.retry(partial(self._repack, batch, None))
        for one in [batch] if renewed is None else renewed:
            for substitute in await self._conclude(one, pooled, may_repack=True):
                await self._conclude(substitute, asyncio.Event(), may_repack=False)

    async def _conclude(
        self, batch: SignedBatch, pooled: asyncio.Event, *, may_repack: bool
    ) -> list[SignedBatch]:
        """Settle a batch and tell its callers, or else return the batches that replace it."""
        runtime, outcome = self._runtime, None
        while outcome is None:
            fresh = await runtime.read(partial(self._table.is_fresh, batch))
            outcomes = await self._settle_groups(batch, pooled, fresh)
            if may_repack and isinstance(error := outcomes[0], SendFailed):
                repack = partial(self._repack, batch, error)
                if error.code != "expired" and (others := await runtime.retry(repack)) is not None:
                    return others
            landed = all(isinstance(each, int) for each in outcomes)
            record = partial(self._record, batch, outcomes, fresh)
            outcome = await runtime.store(record, from_chain=landed)
        batch.outcome.set_result(outcome)
        for outgoing in batch.sends:
            outgoing.outcome.set_result(outcome)
        return []

    async def _settle_groups(
        self, batch: SignedBatch, pooled: asyncio.Event, fresh: bool
    ) -> list[Outcome]:
        """Submit the groups in order, each as soon as the last is in the pool, until one fails.

        A payment waits for all before it to be confirmed, so that it never lands without them.
        """
        waits = list[asyncio.Task[Outcome]]()
        for index in range(count := len(batch.groups)):
            if 0 < index == count - 1 and decode_group(batch.groups[-1].data)[-1].amount:
                await asyncio.wait(waits)
            if any(wait.done() and isinstance(wait.result(), SendFailed) for wait in waits):
                break
            await self._slots.acquire()
            batch.offered, taken = max(batch.offered, index + 1), asyncio.Event()
            waits.append(self._runtime.spawn(self._settle_group(batch, index, fresh, taken)))
            await taken.wait()
        else:
            if not (waits[-1].done() and isinstance(waits[-1].result(), SendFailed)):
                pooled.set()
        return [await wait for wait in waits]

    async def _settle_group(
        self, batch: SignedBatch, index: int, fresh: bool, taken: asyncio.Event
    ) -> Outcome:
        """Take one group to its outcome. A group after the first outlasts a rise in fees."""
        runtime = self._runtime
        try:
            while True:
                group = batch.groups[index]
                settlement = Settlement(
                    runtime.chain, group, fresh=fresh, records=self, replaceable=index > 0
                )
                try:
                    if await runtime.retry(settlement.offer):
                        taken.set()
                    return await runtime.retry(settlement.run)
                except SendFailed as error:
                    renew = partial(self._renew, batch, index, error)
                    if index == 0 or not await runtime.retry(renew):
                        return error
                fresh = False
        finally:
            self._slots.release()
            taken.set()

    async def _renew(self, batch: SignedBatch, index: int, error: SendFailed) -> bool:
        """Whether to offer a group again. This process or another may have signed it anew."""
        chain, old = self._runtime.chain, batch.groups[index]
        if is_congested := error.code == "congested":
            try:
                await self._raise_fees(batch, index)
            except SendFailed as obstacle:  # the fee may yet fall within the group's window
                message = f"A long message waits for fees to fall. {obstacle.message}"
                self._runtime.report(self, SendFailed(obstacle.code, message, obstacle.fix))
                self._runtime.report(self, None)
        if stored := self._table.groups(batch.groups[0].txid):
            batch.replace_groups(stored)
        if is_congested and batch.groups[index] == old:
            await pause_for_block(chain, chain.follower.round)
        return is_congested or batch.groups[index] != old

    def is_wanted(self, txid: str) -> bool:
        return self._table.is_wanted(txid)

    async def landed(self, txid: str, through: int) -> int | None:
        if not self._budget.seen_in(txid):
            await self._read_own(through)
        return self._budget.seen_in(txid)

    def _record(
        self, batch: SignedBatch, outcomes: list[Outcome], was_fresh: bool
    ) -> Outcome | None:
        """Store how a batch ended. None if another process took it up, and may yet send it."""
        groups, budget = batch.groups, self._budget
        # What we have read ourselves beats what a node says.
        rounds = [budget.seen_in(group.txid) or 0 for group in groups]
        for index, reported in enumerate(outcomes):
            rounds[index] = reported if isinstance(reported, int) else rounds[index]
        is_fresh = self._table.is_fresh(batch)
        if was_fresh and not is_fresh and not all(rounds):
            return None
        for index, (group, round_) in enumerate(zip(groups, rounds, strict=True)):
            if round_ and budget.seen_in(group.txid) is None:
                budget.confirm(group.txid, round_)
            budget.withdraw(group.txid, shown=index < batch.offered or not is_fresh)
        outcome: Outcome = max(rounds)
        if not all(rounds):
            landed = (decode_group(g.data) for g, r in zip(groups, rounds, strict=True) if r)
            error = next(each for each in outcomes if isinstance(each, SendFailed))
            outcome = after_spending(error, sum(p.cost for group in landed for p in group))
        self._table.settle(batch, outcome)
        self._table.forget_sent(self._cursors.stored(self._runtime.address))
        return outcome
