import pytest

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
