"""Takes stored batches to their outcomes, and records how each ends.

Once a batch is stored, it goes on whether or not anyone waits, in this run or the next. Several
processes on a home may work on one batch at once, and the store has its current bytes.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import WORK_DONE, Runtime
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.groups import Outcome, SignedBatch, after_spending
from algochat.agent.outbox.landings import Landings
from algochat.agent.outbox.lanes import MAX_BYTES_IN_FLIGHT, Capacity, Lanes, Place, room_for
from algochat.agent.outbox.renewal import Renewer
from algochat.agent.outbox.table import OutboxTable
from algochat.chain.settle import Settlement, pause_for_block
from algochat.errors import SendFailed
from algochat.wire.payment import decode_group

# May store a batch for each send of a shared group that a node has refused at first sight.
Split = Callable[[SignedBatch], Coroutine[Any, Any, list[SignedBatch] | None]]

_ONE_SEND_MAY_CAUSE = ("node_refused", "cannot_pay", "sponsor_limit")
_WATCH_SECONDS = 1.0  # between looks in the store for a batch that is only watched


class Submitter:
    """Submits each batch in its turn, and has its groups renewed until they land or expire."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        budget: Budget,
        table: OutboxTable,
        landings: Landings,
        renewer: Renewer,
        split: Split,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._budget = budget
        self._table = table
        self._landings = landings
        self._renewer = renewer
        self._split = split
        self.lanes = Lanes()
        self._pool = Capacity(MAX_BYTES_IN_FLIGHT)
        self.under_way = 0  # batches

    def start(self, batch: SignedBatch) -> None:
        place = self.lanes.join(batch)

        async def run() -> None:
            await self._in_turn(batch, place)
            self.under_way -= 1
            if not self.under_way:
                self._runtime.notify(WORK_DONE)

        self.under_way += 1
        self._runtime.spawn(run())

    def may_land(self, batch: SignedBatch) -> bool:
        """Whether its last group is not known to have landed, and still can."""
        self._table.reload(batch)
        last = batch.groups[-1]
        is_open = self._runtime.chain.follower.round < last.last_valid
        return is_open and self._table.is_wanted(last.txid)

    async def watch(self, batch: SignedBatch) -> None:
        """Settle a batch without submitting it. It holds up no other, and is not `under_way`."""
        runtime, outcomes = self._runtime, list[Outcome]()
        while await runtime.read(partial(self.may_land, batch)):  # noqa: ASYNC110
            await asyncio.sleep(_WATCH_SECONDS)
        message = "A payment that came with the backup was never made, and has expired"
        expired = SendFailed("expired", message, "Make it again if it is still owed")
        for group in batch.groups:
            landed = partial(self._landings.landed, group.txid, runtime.chain.follower.round)
            round_ = await runtime.retry(landed)
            outcomes.append(round_ or expired)
        outcome = await runtime.store(partial(self._record, batch, outcomes, False))
        batch.outcome.set_result(outcome or expired)

    async def _in_turn(self, batch: SignedBatch, place: Place) -> None:
        await place.wait_for_turn()
        await self._deliver(batch, place)
        place.leave()

    async def _deliver(self, batch: SignedBatch, place: Place) -> None:
        """Settle a batch, or the batches that it is split into, and tell its callers."""
        runtime, outcome = self._runtime, None
        if batch.is_resumed:  # the process that signed it may be running still
            await runtime.store(partial(self._table.mark_resumed, batch))
        while outcome is None:
            fresh = await runtime.read(partial(self._table.is_fresh, batch))
            if not fresh:
                await runtime.read(partial(self._table.reload, batch))
            outcomes = await self._settle_groups(batch, place, fresh)
            if await self._try_each_alone(batch, outcomes[0]):
                return
            landed = all(isinstance(each, int) for each in outcomes)
            record = partial(self._record, batch, outcomes, fresh)
            outcome = await (runtime.store_with_others if landed else runtime.store)(record)
        batch.outcome.set_result(outcome)
        for outgoing in batch.sends:
            outgoing.settle(outcome)

    async def _try_each_alone(self, batch: SignedBatch, outcome: Outcome) -> bool:
        """Keep one bad send from failing the others in its group. Says whether it did so."""
        if isinstance(outcome, int) or outcome.code not in _ONE_SEND_MAY_CAUSE:
            return False
        if len(batch.sends) < 2:
            return False
        if (singles := await self._runtime.retry(partial(self._split, batch))) is None:
            return False
        lanes = Lanes()
        await asyncio.gather(*(self._in_turn(single, lanes.join(single)) for single in singles))
        return True

    async def _settle_groups(self, batch: SignedBatch, place: Place, fresh: bool) -> list[Outcome]:
        """Submit the groups in order, each as soon as the last is in the pool, until one fails.

        A payment waits for all before it to be confirmed, so that it never lands without them.
        """
        waits = list[asyncio.Task[Outcome]]()
        for index in range(len(batch.groups)):
            if index and batch.pays_in(index):
                await asyncio.wait(waits)
            if any(map(_has_failed, waits)):
                break
            taken = asyncio.Event()
            settle = self._settle_group(batch, index, place, fresh, taken)
            waits.append(self._runtime.spawn(settle))
            await taken.wait()
        else:
            if not _has_failed(waits[-1]):
                place.pooled.set()
        return [await wait for wait in waits]

    async def _settle_group(
        self, batch: SignedBatch, index: int, place: Place, fresh: bool, taken: asyncio.Event
    ) -> Outcome:
        """Offer one copy of a group after another. `taken` is set when the next may follow it."""
        runtime = self._runtime
        try:
            while True:
                async with self._in_flight(batch, index):
                    if fresh and batch.sends and batch.offered <= index:
                        await runtime.retry(partial(self._renewer.before_offer, batch, index))
                    batch.offered = max(batch.offered, index + 1)
                    group = batch.groups[index]
                    settlement = self._settlement(batch, index, place, fresh)
                    try:
                        if await runtime.retry(settlement.offer):
                            taken.set()
                        return await runtime.retry(settlement.run)
                    except SendFailed as error:
                        failure = error
                renew = partial(self._renew, batch, index, failure, settlement.is_fresh)
                await runtime.retry(renew)
                is_gone = failure.code == "expired" or settlement.is_fresh
                is_new = batch.groups[index] != group and not batch.pays_in(index)
                fresh = (
                    is_gone and is_new and await runtime.read(partial(self._table.is_fresh, batch))
                )
        except SendFailed as error:
            return error
        finally:
            taken.set()

    @asynccontextmanager
    async def _in_flight(self, batch: SignedBatch, index: int) -> AsyncIterator[None]:
        """Wait for room in the pool. A revocation, which no budget may hold up, needs none."""
        if size := room_for(batch.groups[index]) if batch.budgeted else 0:
            await self._pool.take(size)
        self._landings.in_flight += 1
        try:
            yield
        finally:
            self._landings.in_flight -= 1
            self._pool.give_back(size)

    def _settlement(self, batch: SignedBatch, index: int, place: Place, fresh: bool) -> Settlement:
        """A short window is left to run out, so that only one copy can land. A long one is not."""
        is_long = batch.has_last_window(index)
        return Settlement(
            self._runtime.chain,
            batch.groups[index],
            fresh=fresh,
            records=self._landings,
            replaceable=is_long and batch.repeatable,
            on_stuck=partial(place.stuck_in, index) if is_long else lambda _: None,
        )

    async def _renew(self, batch: SignedBatch, index: int, error: SendFailed, fresh: bool) -> None:
        """Return when it is worth offering the group again. Otherwise raise why it has failed."""
        chain, old = self._runtime.chain, batch.groups[index]
        self._table.reload(batch)
        if batch.groups[index] != old:  # another process has renewed it
            return
        is_expired = error.code == "expired"
        has_time = not batch.has_last_window(index) and chain.follower.round < batch.expires
        may_renew = has_time if is_expired else error.code == "congested" and batch.repeatable
        if not may_renew or not self._table.is_wanted(old.txid):
            raise error
        if not self._renewer.has_same_signer(batch, index):
            raise error
        try:
            await self._renewer.after_failure(batch, index, expired=is_expired)
        except SendFailed as obstacle:
            if fresh and index == 0:  # nothing of it can land, so its caller can be told now
                raise
            message = f"A message waits to be signed again. {obstacle.message}"
            self._runtime.report(self, SendFailed(obstacle.code, message, obstacle.fix))
            self._runtime.report(self, None)
        if batch.groups[index] == old:
            await pause_for_block(chain, chain.follower.round)

    def _record(
        self, batch: SignedBatch, outcomes: list[Outcome], was_fresh: bool
    ) -> Outcome | None:
        """Store how a batch ended. None if another process took it up, and may yet send it."""
        groups, budget = batch.groups, self._budget
        # What we have read ourselves beats what a node says.
        seen = [budget.seen_in(group.txid) for group in groups]
        rounds = [round_ or 0 for round_ in seen]
        for index, reported in enumerate(outcomes):
            rounds[index] = reported if isinstance(reported, int) else rounds[index]
        is_fresh = self._table.is_fresh(batch)
        if was_fresh and not is_fresh and not all(rounds):
            return None
        for index, (group, round_) in enumerate(zip(groups, rounds, strict=True)):
            if round_ and seen[index] is None:
                budget.confirm(group.txid, round_)
            budget.withdraw(group.txid, shown=index < batch.offered or not is_fresh)
        outcome: Outcome = max(rounds)
        if not all(rounds):
            landed = (decode_group(g.data) for g, r in zip(groups, rounds, strict=True) if r)
            error = next(each for each in outcomes if isinstance(each, SendFailed))
            outcome = after_spending(error, sum(p.cost for group in landed for p in group))
        elif not is_fresh or batch.name != groups[0].txid:  # it may be another copy that landed
            batch.report_copies(budget.landed_copy)
        self._table.settle(batch, outcome)
        self._table.forget_sent(self._cursors.stored(self._runtime.address), batch)
        return outcome


def _has_failed(wait: asyncio.Task[Outcome]) -> bool:
    return wait.done() and isinstance(wait.result(), SendFailed)
