import pytest

from algochat.agent.classic import opening
from algochat.agent.receiving import peer_checks
from tests.peers.clients import Client


@pytest.fixture
async def peer(network):
    """A classic client that has announced its key as ts-algochat does."""
    client = await Client.new(network)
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
