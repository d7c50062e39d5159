"""Decides when a batch may be submitted: in the order its receivers need, and as the pool has room.

A *lane* is the queue of batches to one receiver. A batch may go once the one before it is in the
node's pool, if both are from one writer in a channel, since the reader restores that order.
Otherwise it waits until all before it have settled. So a stuck batch holds up only its own lanes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from algochat.agent.outbox.groups import SignedBatch

# A node raises its fee for everyone once two whole blocks, of 5 MiB each, wait in its pool.
MAX_BYTES_IN_FLIGHT = 9 << 20
# How far a lane may run ahead of its oldest unsettled batch. It is under `order.MAX_AHEAD` of the
# shortest messages, and leaves room for other lanes.
MAX_BYTES_AHEAD = 8 << 20


class Capacity:
    """A semaphore that counts bytes. It serves its takers in order, and may run over by one."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(self, size: int) -> None:
        async with self._turn:
            while self._free <= 0:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size

    def give_back(self, size: int) -> None:
        self._free += size
        self._freed.set()


@dataclass
class _Lane:
    """One receiver's lane, as its last batch leaves it."""

    writer: bytes | None
    pooled: asyncio.Event  # set once the node has taken that batch into its pool
    settled: asyncio.Event  # set once that batch and all before it have settled
    ahead: Capacity = field(default_factory=lambda: Capacity(MAX_BYTES_AHEAD))


# Takes a batch to its outcome, and sets the event once all of it is in the node's pool.
Deliver = Callable[[SignedBatch, asyncio.Event], Awaitable[None]]


class Lanes:
    """The lanes that have a batch in them."""

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._lanes: dict[str, _Lane] = {}

    async def wait_until_pooled(self, receiver: str) -> None:
        """Wait until the node has taken all that is in a lane now."""
        if lane := self._lanes.get(receiver):
            await lane.pooled.wait()

    def join(self, batch: SignedBatch) -> Callable[[], Awaitable[None]]:
        """Take the next place now. The function that is returned delivers the batch in its turn."""
        pooled, settled = asyncio.Event(), asyncio.Event()
        turn, earlier, capacities = [], [], []
        for receiver, writer in batch.lanes.items():
            lane = _Lane(writer, pooled, settled)
            if last := self._lanes.get(receiver):
                turn.append(last.pooled if writer and writer == last.writer else last.settled)
                earlier.append(last.settled)
                lane.ahead = last.ahead
            self._lanes[receiver] = lane
            capacities.append(lane.ahead)

        async def deliver() -> None:
            size = sum(len(group.data) for group in batch.groups)
            for event in turn:
                await event.wait()
            for capacity in capacities:
                await capacity.take(size)
            await self._deliver(batch, pooled)
            pooled.set()
            for event in earlier:
                await event.wait()
            settled.set()
            for capacity in capacities:
                capacity.give_back(size)
            for receiver in batch.lanes:
                if self._lanes[receiver].settled is settled:
                    del self._lanes[receiver]

        return deliver
