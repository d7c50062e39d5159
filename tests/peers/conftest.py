import pytest

from algochat.agent.classic import opening
from algochat.agent.receiving import peer_checks
from tests.peers.clients import Client, HybridClient
from tests.support import note_limit


@pytest.fixture
async def peer(network):
    """A classic client that has announced its key as ts-algochat does."""
    client = await Client.new(network)
    await client.announce()
    return client


@pytest.fixture
async def raven(network):
    """A client that has announced both of its keys, as today's do."""
    if await note_limit(network) <= 1024:
        pytest.skip("Hybrid mail needs consensus v42")
    client = await HybridClient.new(network)
    await client.announce()
    return client


@pytest.fixture
async def eve(network):
    return await Client.new(network)


@pytest.fixture(autouse=True)
def long_waits(monkeypatch):
    """On a busy machine, a look-up must not be left to the background."""
    monkeypatch.setattr(opening, "PREPARE_SECONDS", 60)
    monkeypatch.setattr(peer_checks, "STRANGERS_SECONDS", 60)
