"""Limits on rate, and waiting out an outage."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from algochat import AlgoChatError, StoreUnavailable

T = TypeVar("T")

PAUSE_SECONDS = 5.0  # between tries during an outage
MINUTE = 60.0
_MAY_PASS = (
    "discord_unreachable",
    "node_unreachable",
    "node_error",
    "node_behind",
    "indexer_behind",
    "rate_limited",
    "pool_full",
    "outcome_unknown",
    "not_sent",
    "congested",
)
log = logging.getLogger("algochat.bridge")


class Rate:
    """Allows so many things in any minute. The caller gives the times, in seconds."""

    def __init__(self, per_minute: int) -> None:
        self._times = deque[float](maxlen=per_minute)

    def wait(self, now: float) -> float:
        """The seconds until there is room for one more."""
        is_full = len(self._times) == self._times.maxlen
        return max(self._times[0] + MINUTE - now, 0) if is_full else 0

    def count(self, now: float) -> None:
        self._times.append(now)


def is_outage(error: AlgoChatError) -> bool:
    """Whether it may mend by itself, as a wrong token or URL will not."""
    return error.code in _MAY_PASS or isinstance(error, StoreUnavailable)


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until there is no outage. Each new cause is logged."""
    last = None
    while True:
        try:
            return await attempt()
        except AlgoChatError as error:
            if not is_outage(error):
                raise
            if error.code != last:
                log.warning("%s Still trying.", error)
            last = error.code
        await asyncio.sleep(PAUSE_SECONDS)
