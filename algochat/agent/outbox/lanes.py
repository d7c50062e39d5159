"""Decides when a batch may be submitted: in the order its receivers need, and as the pool has room.

A *lane* is the queue of batches to one receiver. A batch may go once the one before it is in the
node's pool, if both are from one writer in a channel, since the reader restores that order.
Otherwise it waits until all before it have left the lane, which a batch does once it has settled.
So a stuck batch holds up only what is behind it in its own lanes.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from algochat.agent.outbox.groups import SignedBatch
from algochat.chain.settle import SignedGroup

# A send takes two blocks, of 5 MiB each, so it takes that much in flight to fill them. But a node
# raises its fee for everyone once its pool holds more, and groups do not fill a block exactly.
MAX_BYTES_IN_FLIGHT = (10 << 20) - (512 << 10)
# How far a lane may run ahead of its oldest unsettled batch. It leaves room for other lanes.
MAX_BYTES_AHEAD = MAX_BYTES_IN_FLIGHT - (256 << 10)
_LEAST_BYTES = 500  # for a transaction, so that a lane holds under `order.MAX_AHEAD` messages
_GENESIS_HASH_BYTES = 37  # with its key. Each transaction has it, and a block has it only once.
_STUCK_ROUNDS = 8  # for which a batch that cannot be replaced may hold up its lanes


def room_for(group: SignedGroup) -> int:
    """The bytes that a group counts as. A node's pool counts those that it takes in a block."""
    members = group.members()
    return max(len(group.data) - members * _GENESIS_HASH_BYTES, members * _LEAST_BYTES)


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


class _Entry(NamedTuple):
    """A batch in one lane."""

    place: "Place"
    writer: bytes | None
    is_first: asyncio.Event


@dataclass
class _Lane:
    """One receiver's batches, from the oldest that has not left."""

    entries: deque[_Entry] = field(default_factory=deque)
    ahead: Capacity = field(default_factory=lambda: Capacity(MAX_BYTES_AHEAD))


class Lanes:
    """The lanes that have a batch in them."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = {}

    def join(self, batch: SignedBatch) -> "Place":
        return Place(self._lanes, batch)

    async def wait_until_pooled(self, receiver: str) -> None:
        """Wait until the node has taken all that is in a lane now."""
        if lane := self._lanes.get(receiver):
            await lane.entries[-1].place.pooled.wait()


class Place:
    """A batch's place at the end of each of its lanes."""

    def __init__(self, lanes: dict[str, _Lane], batch: SignedBatch) -> None:
        self.pooled = asyncio.Event()  # to be set once all of the batch is in the node's pool
        self._lanes = lanes
        self._receivers = list(batch.lanes)
        self._size = sum(map(room_for, batch.groups))
        self._turn: list[asyncio.Event] = []
        self._has_left = False
        self._stuck_since: dict[int, int] = {}  # the round, for a group's index
        for receiver, writer in batch.lanes.items():
            entries = lanes.setdefault(receiver, _Lane()).entries
            entry = _Entry(self, writer, asyncio.Event())
            if entries:
                follows = writer and writer == entries[-1].writer
                self._turn.append(entries[-1].place.pooled if follows else entry.is_first)
            entries.append(entry)

    async def wait_for_turn(self) -> None:
        while self._turn:
            await self._turn.pop().wait()
        for receiver in self._receivers:
            await self._lanes[receiver].ahead.take(self._size)

    def stuck_in(self, index: int, round_: int) -> None:
        """Note that a group is stuck, perhaps until it expires. If that lasts, others pass."""
        if round_ >= self._stuck_since.setdefault(index, round_) + _STUCK_ROUNDS:
            self.leave()

    def leave(self) -> None:
        """Hold up no later batch any more. Call this only after `wait_for_turn`."""
        if self._has_left:
            return
        self._has_left = True
        self.pooled.set()
        for receiver in self._receivers:
            lane = self._lanes[receiver]
            while lane.entries and lane.entries[0].place._has_left:
                lane.ahead.give_back(lane.entries.popleft().place._size)
            if lane.entries:
                lane.entries[0].is_first.set()
            else:
                del self._lanes[receiver]
