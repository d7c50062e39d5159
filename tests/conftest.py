import os
import secrets
import signal
import sys
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest
from hypothesis import settings

from algochat import Agent
from algochat.cli import own_files
from algochat.testing import Sandbox
from localnet import Localnet
from tests.given_network import GivenNetwork, skip_for, turn_on_chain
from tests.support import Relay, indexed

SETTINGS = ("ALGOCHAT_", "ALGOD_", "INDEXER_", "KMD_")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in (
        "localnet_only(need): skip under --algochat-network, for this need",
        "quiet_chain: under --algochat-network, run while no other test makes rounds",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skip a test that asked for a fault in a Relay's hook, from where no skip reaches pytest."""
    try:
        return (yield)
    finally:
        network = item.funcargs.get("network")
        if isinstance(network, GivenNetwork) and network.was_asked_for_a_fault:
            skip_for("an injected fault")


@pytest.fixture(autouse=True)
def turn(request, algochat_network, tmp_path_factory):
    """Under --algochat-network, applies the two markers."""
    if not algochat_network:
        yield
        return
    if marker := request.node.get_closest_marker("localnet_only"):
        skip_for(*marker.args)
    # xdist's workers have their directories side by side.
    name = f"chain-{urlsplit(algochat_network.algod_url).port}"
    alone = bool(request.node.get_closest_marker("quiet_chain"))
    with turn_on_chain(tmp_path_factory.getbasetemp().with_name(name), alone=alone):
        yield


@pytest.fixture(autouse=True)
def user_data(tmp_path, monkeypatch):
    """No test sees the developer's own keys or settings."""
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        monkeypatch.delenv(name)
    for paths in vars(own_files).values():  # which earlier tests have recorded
        paths.clear()
    # Loading a mind adds its folder, which the processes of later tests would inherit.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("ALGOCHAT_LOCALNET_PORTS", "0,0,0")
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user" / "data"))


@pytest.fixture
async def network(algochat_network, request):
    """A new Localnet, or the network that --algochat-network names. See `given_network.py`."""
    if algochat_network:
        async with Sandbox(algochat_network) as sandbox:
            net = GivenNetwork(sandbox)
            if request.node.get_closest_marker("quiet_chain"):
                await indexed(net)
            yield net
    else:
        async with Localnet() as net:
            yield net


@pytest.fixture
def skill():
    """A skill that nobody else in the directory lists, even on a chain that has been used."""
    return f"review{secrets.token_hex(4)}"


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
