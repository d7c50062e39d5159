import os
from contextlib import AsyncExitStack

import pytest
from hypothesis import settings

from algochat import Agent
from algochat.cli import own_files
from localnet import Localnet
from tests.support import Relay

SETTINGS = ("ALGOCHAT_", "ALGOD_", "INDEXER_", "KMD_")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def user_data(tmp_path, monkeypatch):
    """No test sees the developer's own keys or settings."""
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)
    for paths in vars(own_files).values():  # which earlier tests have recorded
        paths.clear()
    monkeypatch.setenv("ALGOCHAT_LOCALNET_PORTS", "0,0,0")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user" / "data"))


@pytest.fixture
async def network():
    async with Localnet() as net:
        yield net


@pytest.fixture
async def relay(network):
    async with Relay(network) as relay:
        yield relay


@pytest.fixture
async def start(network, relay):
    """Starts agents on the test's network, and stops them before the network and the relay."""
    async with AsyncExitStack() as stack:
        yield lambda name, **options: stack.enter_async_context(
            Agent(name, **{"network": network} | options)
        )


@pytest.fixture
async def alice(start):
    return await start("alice")


@pytest.fixture
async def bob(start, alice):
    bob = await start("bob")
    bob.trust(alice.address)
    return bob
