"""The time by which grants and deadlines are judged: the later of this machine's and the node's.

A clock that is slow would keep an expired grant alive. A node that gives a false time can only make
a request fail, and nothing of it is stored.

On a public chain, the node's time is its newest block's timestamp. A local chain's timestamps are
no clock: a developer may have moved them on by days, and after a pause they lag by hours. There
they are compared only with each other, and the node's time is the date on its HTTP answers.
"""

import asyncio
import time
from contextlib import suppress

from algochat.chain.connection import Chain
from algochat.chain.network import is_local
from algochat.errors import NodeUnavailable

SKEW_SECONDS = 10  # A clock that is this far off is wrong, and not just behind a slow link.
_READ_SECONDS = 1


class Clock:
    """This machine's time, moved on to the node's if that is later."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._blocks_keep_time = not is_local(chain.genesis)

    @property
    def lag(self) -> float:
        """The seconds by which this machine's clock is known to be slow."""
        if self._blocks_keep_time:
            return max(self._chain.known_time - time.time(), 0)
        return max(self._chain.services.algod.clock_lag or 0, 0)

    @property
    def lead(self) -> float:
        """The seconds by which it is ahead of the node's. That explains, and never decides."""
        return max(-(self._chain.services.algod.clock_lag or 0), 0)

    def now(self) -> float:
        return time.time() + self.lag

    async def read(self, round_: int) -> None:
        """Take in the time of that round. Raises NodeUnavailable."""
        if self._blocks_keep_time:
            await self._chain.follower.time_of(round_)

    async def try_to_read(self) -> None:
        """Take in the time of the newest round, if the node gives it promptly."""
        with suppress(NodeUnavailable, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                await self.read(await self._chain.follower.recent_round())

    # Between this clock and the timestamps of blocks

    def made_by(self, timestamp: int) -> float:
        """A time on this clock by which a block with that timestamp had surely been made."""
        return timestamp + 1 if self._blocks_keep_time else self.now()

    def next_timestamp(self) -> int:
        """About the latest timestamp that the next block may have. `read_timestamp` first."""
        return max(int(self.now()), self._chain.known_time)

    async def read_timestamp(self) -> None:
        """Find out whether a local chain's timestamps were moved on. Raises NodeUnavailable."""
        if not self._blocks_keep_time:
            await self._chain.follower.time_of(await self._chain.follower.recent_round())

    def was_moved_on(self, timestamp: float) -> bool:
        """Whether this is a local chain's timestamp that lies in the future."""
        return not self._blocks_keep_time and timestamp > self.now() + SKEW_SECONDS
