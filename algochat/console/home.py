"""The home as the console's operations see it. No key can be opened through it."""

from pathlib import Path
from typing import Any

from algochat.agent.agent import Agent
from algochat.chain.connection import connect
from algochat.chain.network import Network, is_local
from algochat.cli.context import Context
from algochat.cli.home import Home
from algochat.errors import AlgoChatError, BadInput
from algochat.identity import Identity
from algochat.wire.payment import Genesis


class ServedHome(Home):
    """A home whose network has been found, and whose keys never open by being asked for."""

    def __init__(self, home: Path | None, network_name: str | None, network: Network) -> None:
        super().__init__(home, None, network_name)
        self.network_name = Context(network=network_name).network_name
        self.last_genesis: Genesis | None = None
        self._found = network
        self._other: Genesis | None = None  # that the node serves, and the console does not follow

    async def find_network(self) -> Network:
        return self._found

    async def genesis(self) -> Genesis:
        """Ask the node which chain it serves now. Raises NodeUnavailable.

        Only a change from one localnet to another is followed. Otherwise a key that was unlocked
        for play money could sign for real money, so this raises `network_changed`.
        """
        async with connect(self._found) as chain:
            now, last = chain.genesis, self.last_genesis or chain.genesis
        self._other = None if now == last or (is_local(now) and is_local(last)) else now
        self.refuse_other_network()
        self.last_genesis = now
        return now

    def refuse_other_network(self) -> None:
        if self._other:
            message = f"The node now serves {self._other.id}, and the console began on another"
            raise AlgoChatError("network_changed", message, "Start the console again")

    def was_reset(self, genesis_hash: bytes) -> bool:
        """Whether the node served another chain than this, when it was last asked."""
        served = self._other or self.last_genesis
        return served is not None and served.hash != genesis_hash

    def identity(self, name: str | None = None) -> Identity:
        raise locked(self.whoami(name)[0])

    async def agent(self, name: str | None = None, **options: Any) -> Agent:
        raise locked(self.whoami(name)[0])


def locked(name: str) -> BadInput:
    return BadInput("locked", f"The key of {name} is locked", "Unlock it with its passphrase")
