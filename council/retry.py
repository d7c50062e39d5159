"""Retries while a node is down, since a turn that is missed can change a verdict."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from algochat import AlgoChatError, NodeUnavailable, Room, SendFailed

T = TypeVar("T")

PAUSE_SECONDS = 1.0


async def retry(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until the node answers. The caller bounds the wait."""
    while True:
        try:
            return await attempt()
        except AlgoChatError as error:
            if not _is_temporary(error):
                raise
        await asyncio.sleep(PAUSE_SECONDS)


async def deliver(room: Room, content: str | bytes, *, compress: bool = False) -> None:
    """Post, once the node answers.

    Compress only text by one author. In mixed text, the length lets one author guess another's.
    """
    try:
        await retry(lambda: room.post(content, compress=compress))
    except SendFailed as error:
        if error.code != "outcome_unknown":  # in that case the outbox keeps trying by itself
            raise


def _is_temporary(error: AlgoChatError) -> bool:
    if isinstance(error, SendFailed):
        return error.code in ("expired", "fee_too_high")
    return isinstance(error, NodeUnavailable) or error.code == "stale"
