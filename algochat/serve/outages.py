"""Waits out an outage, since a served agent has nobody to try again for it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from algochat import NodeUnavailable, StoreUnavailable

T = TypeVar("T")

PAUSE_SECONDS = 5.0  # between tries


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until the node and the store are both available. The agent logs that they are not."""
    while True:
        try:
            return await attempt()
        except (NodeUnavailable, StoreUnavailable):
            await asyncio.sleep(PAUSE_SECONDS)
