"""The running node: it gives the ledger a clock and an archive, and decides when blocks are made.

A submission is judged, and a block stored, without ever yielding to the event loop. Requests
therefore cannot interleave, and one that is cancelled has done either everything or nothing.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from localnet.archive import Archive
from localnet.faults import FaultInjector, Faults
from localnet.ledger import Block, Conditions, Genesis, Ledger, Refusal, Transaction, verify_group

_SPREAD_NS = 500_000_000  # our choice: how long a block made on demand takes to reach every node
_POLL_SECONDS = 0.02


class Node:
    """Carries on the chain that is in the archive, or starts one from the genesis."""

    def __init__(
        self, genesis: Genesis, archive: Archive, *, block_time: float, faults: Faults
    ) -> None:
        self.archive = archive
        self.ledger = _resume(genesis, archive)
        self.ledger.conditions = _conditions(faults)
        self.injector = FaultInjector(faults, self.ledger.round)
        self.block_time = block_time
        self.timestamp_step: int | None = None  # if set, the seconds from one block to the next
        self.stopped = False
        self._block_made = asyncio.Event()
        self._last_block_ns: int | None = None
        self._spreading: deque[int] = deque()  # when each of the newest blocks was made
        self._timer = self._schedule_block()

    @property
    def nanoseconds_since_block(self) -> int:
        """As on a real node, it is 0 until the first block since the node started."""
        return 0 if self._last_block_ns is None else time.monotonic_ns() - self._last_block_ns

    def height(self, *, trailing: bool) -> int:
        """The last round that algod has, or that the trailing node behind a balancer has."""
        faults = self.injector.faults
        behind = faults.trailing_rounds if trailing else 0
        if not self.block_time:  # no further block may come, so a node catches up with time alone
            behind = min(behind, self._count_spreading())
        return max(0, self.ledger.round - faults.catching_up_rounds - behind)

    def change_faults(self, faults: Faults) -> None:
        self.injector.change(faults)
        self.ledger.conditions = _conditions(faults)

    def submit(self, group: Sequence[Transaction], *, behind: int = 0) -> None:
        """Accept a client's group, or raise `Refusal`."""
        verified = verify_group(group, self.ledger.consensus)
        self.ledger.submit(
            verified, behind=behind, lost=lambda: self.injector.strikes("ungossiped")
        )
        self._make_blocks_on_demand()

    def submit_own(self, txn: Transaction) -> int:
        """Accept a payment of the owner's, which no fault strikes, and return its round."""
        round_ = self.ledger.submit(verify_group([txn], self.ledger.consensus))
        self._make_blocks_on_demand()
        if round_ is None:
            raise Refusal("it relies on a transaction that is stuck in the pool")
        return round_

    def make_block(self) -> None:
        """Make and store the next block, with the clock's time unless `timestamp_step` is set.

        A real node moves the time on by at most 25 seconds a block. MainNet is never idle, so its
        blocks still keep up with the clock. Ours may be idle, so they jump to the clock's time.
        """
        last, step = self.ledger.last.timestamp, self.timestamp_step
        timestamp = max(last, int(time.time())) if step is None else last + step
        block = self.ledger.propose(timestamp=timestamp, seed=os.urandom(32))
        self.archive.append(block)
        self.ledger.commit(block)
        self.injector.note_block()
        self._last_block_ns = time.monotonic_ns()
        self._spreading.append(self._last_block_ns)
        self._count_spreading()
        self._wake_waiters()

    async def wait_for_block_after(self, number: int) -> None:
        """Return when the next round exists, or when the node stops."""
        while self.ledger.round <= number and not self.stopped:
            await self._block_made.wait()

    async def wait_for_height_after(self, number: int, *, trailing: bool) -> None:
        """Return when `height` has passed this round, or when the node stops."""
        await self.wait_for_block_after(number)
        while self.height(trailing=trailing) <= number and not self.stopped:
            with suppress(TimeoutError):  # time, or a change of faults, may also raise it
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._block_made.wait()

    def stop(self) -> None:
        self.stopped = True
        if self._timer:
            self._timer.cancel()
        self._wake_waiters()

    def _make_blocks_on_demand(self) -> None:
        """With no timer, make the blocks that a submission waits for: one, or two if it is late."""
        if not self.block_time:
            for _ in range(1 + self.ledger.conditions.late_inclusion):
                self.make_block()

    def _count_spreading(self) -> int:
        """Forget the blocks that have reached every node, and count the others."""
        while self._spreading and self._spreading[0] <= time.monotonic_ns() - _SPREAD_NS:
            self._spreading.popleft()
        return len(self._spreading)

    def _schedule_block(self) -> asyncio.TimerHandle | None:
        if not self.block_time:
            return None
        return asyncio.get_running_loop().call_later(self.block_time, self._on_timer)

    def _on_timer(self) -> None:
        # Scheduled first, so that a block which cannot be stored is tried again.
        self._timer = self._schedule_block()
        self.make_block()

    def _wake_waiters(self) -> None:
        self._block_made.set()
        self._block_made.clear()


def _conditions(faults: Faults) -> Conditions:
    return Conditions(faults.fee_per_byte, faults.block_bytes, faults.late_inclusion)


def _resume(genesis: Genesis, archive: Archive) -> Ledger:
    state = archive.state()
    if (last := archive.history.last_header()) is None:
        first = Block.first(genesis, state)
        archive.append(first)
        last = first.header
    return Ledger(genesis, last, state)
