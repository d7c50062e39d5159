from contextlib import AsyncExitStack

import pytest

from algochat import Agent
from localnet import Localnet
from tests.support import funded


@pytest.fixture
async def network():
    """One with no dispenser for agents, on which a budget is needed."""
    async with Localnet(real_money=True) as net:
        yield net


@pytest.fixture
async def holding(network, relay):
    """Starts an agent that holds so many microalgos."""
    async with AsyncExitStack() as stack:

        async def holding(microalgos=100_000_000, **options):
            if "identity" not in options:
                options["identity"] = await funded(network, microalgos)
            usual = {"network": relay, "budget": "200 ALGO", "publish": False}
            return await stack.enter_async_context(Agent("payer", **usual | options))

        yield holding
