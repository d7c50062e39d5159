"""Starts an agent for a command whose --timeout covers the start too."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from algochat.cli.context import Context

if TYPE_CHECKING:
    from algochat.agent.agent import Agent

START_SECONDS = 3  # A start always gets this long, so that `--timeout 0` can take one look.
_SHORTEST_WAIT_SECONDS = 0.1


async def start_within(
    context: Context,
    timeout: float,
    consequence: str,
    *,
    publish: bool = False,
    then: Callable[["Agent"], Awaitable[None]] | None = None,
) -> tuple["Agent", float]:
    """Start the agent in use, run `then`, and return the agent and the seconds that are left.

    The time for a person to type a passphrase is not counted. If the node is too slow, this raises
    a Timeout that ends with `consequence`.
    """
    from algochat.time_limit import TimeLimit  # asyncio is slow to import, and `--help` needs none

    agent = await context.agent(publish=publish)
    limit = TimeLimit(timeout)
    async with limit.for_node(consequence, at_least=START_SECONDS):
        await context.start(agent)
        if then:
            await then(agent)
    return agent, max(round(limit.left, 1), min(timeout, _SHORTEST_WAIT_SECONDS))
