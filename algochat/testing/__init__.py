"""The `sandbox` fixture, for testing your own agents. pytest finds it by itself.

    async def test_greeting(sandbox):
        alice, bob = await sandbox.agents("alice", "bob")

`sandbox.py` has the class. pytest loads this module in every run, so it imports nothing heavy.
"""

import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from algochat.lazy import lazy_exports

if TYPE_CHECKING:
    from algochat.chain.network import Network
    from algochat.testing.sandbox import Sandbox
else:
    __getattr__ = lazy_exports(__name__, {"algochat.testing.sandbox": ["Sandbox"]})

__all__ = ["Sandbox"]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("algochat").addoption(
        "--algochat-network",
        metavar="NETWORK",
        help="run `sandbox` tests on this running localnet, such as AlgoKit's, and not a new one",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "sandbox(**options): Localnet's options for `sandbox`")


@pytest.fixture(scope="session")
def algochat_network(pytestconfig: pytest.Config) -> "Network | None":
    """The network that --algochat-network names, found before any test changes the environment."""
    from algochat.chain.network import Network

    text = pytestconfig.getoption("--algochat-network")
    return Network.of(text) if text else None


def _skip(need: str) -> NoReturn:
    pytest.skip(f"needs {need}, so it runs only on a localnet of its own")


async def _sandbox(
    request: pytest.FixtureRequest,
    monkeypatch: pytest.MonkeyPatch,
    algochat_network: "Network | None",
) -> AsyncIterator["Sandbox"]:
    """A new network. Code that takes its settings from the environment lands there too."""
    from algochat.testing.sandbox import Sandbox

    class SkippingSandbox(Sandbox):
        """Skips a test that asks a running network for what it cannot do."""

        def _refuse(self, need: str) -> NoReturn:
            _skip(need)

    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("sandbox"))):  # the nearest wins
        options |= marker.kwargs
    if algochat_network and options:
        _skip("its own " + " and ".join(options))
    sandbox = SkippingSandbox(algochat_network, **options)
    # A developer's own phrase, home or network must never reach a test.
    for name in list(os.environ):
        if name.startswith("ALGOCHAT_") and not name.startswith("ALGOCHAT_LOCALNET_"):
            monkeypatch.delenv(name)
    async with sandbox:
        monkeypatch.setenv("ALGOCHAT_NETWORK", sandbox.network.as_text())
        monkeypatch.setenv("ALGOCHAT_HOME", str(sandbox.home))
        yield sandbox


def _missing() -> None:
    """A new network. It needs pytest-asyncio."""
    fix = 'pip install ".[testing]" in a clone of the project'
    pytest.fail(f"The sandbox fixture needs: {fix}", pytrace=False)


try:
    import pytest_asyncio
except ImportError:
    _fixture: object = pytest.fixture(_missing, name="sandbox")
else:
    _fixture = pytest_asyncio.fixture(_sandbox, name="sandbox")
