"""The home as the console's operations see it. No key can be opened through it."""

from pathlib import Path
from typing import Any

from algochat.agent.agent import Agent
from algochat.chain.connection import connect
from algochat.chain.network import Network
from algochat.cli.context import Context
from algochat.cli.home import Home
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.wire.payment import Genesis


class ServedHome(Home):
    """A home whose network has been found, and whose keys never open by being asked for."""

    def __init__(self, home: Path | None, network_name: str | None, network: Network) -> None:
        super().__init__(home, None, network_name)
        self.network_name = Context(network=network_name).network_name
        self.last_genesis: Genesis | None = None
        self._found = network

    async def find_network(self) -> Network:
        return self._found

    async def genesis(self) -> Genesis:
        """Ask the node which chain it serves now. Raises NodeUnavailable."""
        async with connect(self._found) as chain:
            self.last_genesis = chain.genesis
            return chain.genesis

    def was_reset(self, genesis_hash: bytes) -> bool:
        """Whether the node served another chain than this, when it was last asked."""
        return self.last_genesis is not None and self.last_genesis.hash != genesis_hash

    def identity(self, name: str | None = None) -> Identity:
        raise locked(self.whoami(name)[0])

    async def agent(self, name: str | None = None, **options: Any) -> Agent:
        raise locked(self.whoami(name)[0])


def locked(name: str) -> BadInput:
    return BadInput("locked", f"The key of {name} is locked", "Unlock it with its passphrase")
