"""One `timeout` that is shared among the steps of a call."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from algochat.errors import NodeUnavailable, Timeout

_CHECK_NODE = "Check the node with `algochat doctor`, or allow more time, and try again"


@dataclass(frozen=True)
class TimeLimit:
    """So many seconds, counted from when this is made."""

    seconds: float
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return max(self.seconds - (time.monotonic() - self.started), 0)

    @asynccontextmanager
    async def for_node(self, consequence: str, *, at_least: float = 0) -> AsyncIterator[None]:
        """Cancel a block that waits for the node when time is up, and raise Timeout.

        `consequence` ends the error's sentence, and says what was or was not done.
        The block gets `at_least` so many seconds, so that a timeout of 0 can still take one look.
        """
        limit = asyncio.timeout(max(self.left, at_least))
        try:
            async with limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"The {self.seconds:g} seconds ran out while waiting for the node"
            # The cause tells this from a peer's silence, and sets a command's exit status.
            cause = NodeUnavailable("node_unreachable", message, _CHECK_NODE)
            raise Timeout("timeout", f"{message}, {consequence}", _CHECK_NODE) from cause
