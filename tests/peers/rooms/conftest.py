import pytest

from tests.peers.current_client import CurrentClient
from tests.support import note_limit


@pytest.fixture
async def owner(network, alice):
    if await note_limit(network) < 4096:
        pytest.skip("A handshake needs consensus v42")
    client = await CurrentClient.new(network)
    alice.trust(client.address)
    return client


@pytest.fixture
async def other(network):
    return await CurrentClient.new(network)


@pytest.fixture
async def theirs(owner, alice):
    """The owner's handle on a room that has alice as a member."""
    room = await owner.create_room()
    await room.add(alice.address)
    return room
