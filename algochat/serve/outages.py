"""Waits out an outage, since a served agent has nobody to try again for it."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from algochat import AlgoChatError, NodeUnavailable, StoreUnavailable

T = TypeVar("T")

PAUSE_SECONDS = 5.0  # between tries
_ABOUT_ONE_PEER = ("card_hidden", "check_slow", "unchecked")
_NODE_IS_DOWN = (
    "node_unreachable",
    "node_error",
    "node_behind",
    "indexer_behind",
    "rate_limited",
    "outcome_unknown",  # of the agent's card, which the outbox goes on sending
)


def is_outage(error: AlgoChatError) -> bool:
    is_unavailable = isinstance(error, NodeUnavailable | StoreUnavailable)
    return is_unavailable and error.code not in _ABOUT_ONE_PEER


def is_node_down(error: AlgoChatError) -> bool:
    """Whether a start should wait. A wrong token, certificate or URL will not mend by itself."""
    return error.code in _NODE_IS_DOWN


def is_server_down(error: AlgoChatError) -> bool:
    """Whether a start should wait for an MCP or A2A server, which may be starting too.

    Their checks say so by raising from a ConnectionError. A fault of TLS will not mend by itself,
    unless it is only that the server hung up.
    """
    return isinstance(error.__cause__, ConnectionError) and not any(
        isinstance(each, ssl.SSLError) and not isinstance(each, ssl.SSLEOFError)
        for each in causes(error)
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that led to it."""
    while error:
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


async def patiently(
    attempt: Callable[[], Awaitable[T]], should_wait: Callable[[AlgoChatError], bool] = is_outage
) -> T:
    """Try until it works, or fails in a way that is not worth waiting for."""
    while True:
        try:
            return await attempt()
        except AlgoChatError as error:
            if not should_wait(error):
                raise
        await asyncio.sleep(PAUSE_SECONDS)
