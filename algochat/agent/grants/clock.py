"""The time by which grants and deadlines are judged: the later of this machine's and the chain's.

A clock that is slow would keep an expired grant alive. A node that gives a false time can only make
a request fail, and nothing of it is stored. A local chain's time is left out, since a developer
may have moved it on, and every fresh grant would then look expired.
"""

import asyncio
import time
from contextlib import suppress

from algochat.chain.connection import Chain
from algochat.chain.network import is_local
from algochat.errors import NodeUnavailable

_READ_SECONDS = 1


class Clock:
    """This machine's time, moved on to the chain's if that is later."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._uses_chain = not is_local(chain.genesis)

    @property
    def lag(self) -> float:
        """The seconds by which this machine's clock is known to be behind the chain."""
        return max(self._chain.known_time - time.time(), 0) if self._uses_chain else 0

    def now(self) -> float:
        return time.time() + self.lag

    async def read(self, round_: int) -> None:
        """Take in the time of that round. Raises NodeUnavailable."""
        if self._uses_chain:
            await self._chain.follower.time_of(round_)

    async def try_to_read(self) -> None:
        """Take in the time of the newest round, if the node gives it promptly."""
        with suppress(NodeUnavailable, TimeoutError):
            async with asyncio.timeout(_READ_SECONDS):
                await self.read(self._chain.follower.round)
