"""Finds the agent that a command is to act as."""

from base64 import b64decode
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from algochat import terminal
from algochat.agent import settings
from algochat.chain.network import GENESIS_HASHES, Network, is_local, means_localnet
from algochat.cli.config import suggest
from algochat.errors import BadInput, NodeUnavailable
from algochat.identity import Identity
from algochat.store.keystore import Keystore, is_name, parse_name

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.recovery import RecoveryPhrase

_UNSET = "Unset ALGOCHAT_MNEMONIC and ALGOCHAT_MNEMONIC_FILE"


class Home:
    """The keys and agents in one folder. It is made from --home, --as and --network."""

    def __init__(self, home: Path | None, name: str | None, network: str | None) -> None:
        self._home, self._name, self._network = home, name, network
        self.path = settings.find_home(home)
        self.keystore = Keystore(self.path)
        # The key whose phrase is in the environment. It is read once, since it may be in a pipe.
        self.given = settings.identity_from_environment()
        self.recovery: RecoveryPhrase | None = None  # one that the command was given
        self._addresses: dict[str, str] | None = None

    def acting_as(self, name: str | None) -> Self:
        """Return a copy that acts as another agent, and shares the keys already unlocked."""
        other = copy(self)
        other._name = name
        return other

    @property
    def addresses(self) -> dict[str, str]:
        """Each agent's address by name. If a key file turns unreadable, the last list is used."""
        try:
            self._addresses = self.keystore.addresses()
        except BadInput:
            if self._addresses is None:
                raise
        return self._addresses

    def whoami(self, name: str | None = None) -> tuple[str, str]:
        """The name and address in use. A phrase in the environment comes before stored keys."""
        name = name or self._name
        name = parse_name(name) if name else None
        if self.given:
            if name and (entry := self.keystore.entry(name)) and entry.role == "person":
                self.refuse_given()
            return name or "agent", self.given.address
        addresses = self.addresses
        if name is None and len(addresses) == 1:
            [name] = addresses
        if name is None and addresses:
            fix = f"Pass --as with one of: {', '.join(addresses)}"
            raise BadInput("which_agent", "This home has several agents", fix)
        if name is None:
            raise BadInput("no_agent", "This home has no agent", "Run `algochat init NAME`")
        if name not in addresses:
            fix = f"{suggest(name, addresses)}, or run" if addresses else "Run"
            message = f"This home has no agent called {name}"
            raise BadInput("no_agent", message, f"{fix} `algochat init {name}`")
        return name, addresses[name]

    def refuse_given(self) -> None:
        """Raise BadInput if a phrase in the environment would be used, and not a stored key."""
        if self.given:
            message = "A phrase in the environment would be used instead of the stored key"
            raise BadInput("bad_settings", message, _UNSET)

    def refuse_person(self, name: str) -> None:
        """Raise BadInput for a person's key, which no model or configured code may control."""
        if (entry := self.keystore.entry(name)) and entry.role == "person":
            message = f"{name} is a person, whose authority a model must not have"
            raise BadInput("person_key", message, "Name an agent, which `algochat init NAME` makes")

    def identity(self, name: str | None = None) -> Identity:
        name, _ = self.whoami(name)
        return self.given or settings.stored_identity(self.keystore, name)

    async def find_network(self) -> Network:
        from algochat.cli.service import reach

        return await reach(self._network)

    def stored_network(self, name: str) -> bytes | None:
        """The genesis hash of the agent's store for a public network, or else of its only one."""
        from algochat.store.database import stored_networks

        stored = stored_networks(self.path, self.whoami()[1])
        if public := GENESIS_HASHES.get(name):
            stored &= {b64decode(public)}
        return stored.pop() if len(stored) == 1 else None

    async def is_beyond_localnet(self) -> bool:
        """Whether the node says that it is not a localnet. If it does not answer, False."""
        from algochat.chain.connection import connect

        if not means_localnet(self._network):
            with suppress(NodeUnavailable):
                async with connect(await self.find_network()) as chain:
                    return not is_local(chain.genesis)
        return False

    async def agent(self, name: str | None = None, **options: Any) -> "Agent":
        from algochat.agent.agent import Agent

        name = name or self.whoami()[0]
        # Agent itself loads a key with no passphrase, so that it can refuse it beyond a localnet.
        entry = self.keystore.entry(name)
        if not options.get("identity") and (self.given or (entry and entry.is_protected)):
            options["identity"] = self.identity(name)
        options["network"] = options.get("network") or await self.find_network()
        options["home"] = options.get("home") or self._home
        return Agent(name, **options)

    async def recover(self, agent: "Agent") -> bool:
        """Bring back a protected agent's keys with its phrase. False if nobody can give that."""
        from algochat.cli import phrases

        if not (phrase := self.recovery):
            if not terminal.is_attended():
                return False
            terminal.warn(f"{agent.name} is protected, and this home lacks the key to its mail.")
            terminal.warn("If no other home of yours has used it: algochat identity recover")
            phrase = phrases.read_recovery(None)
        async with await self.agent(
            agent.name, identity=agent.identity, recovery=phrase, publish=False
        ):
            return True

    def introduce(self, agent: "Agent") -> None:
        """Make contacts of the home's other agents, so that they hear each other."""
        for address in set(self.addresses.values()) - {agent.address, *agent.contacts()}:
            agent.trust(address)

    def resolve(self, agent: "Agent", who: str) -> str:
        """Turn the name of one of this home's agents into its address, and never guess."""
        addresses = self.addresses
        if is_name(who) and who not in addresses:
            try:
                agent.resolve(who)
            except BadInput as error:
                fix = suggest(who, self.names(agent).values(), error.fix)
                raise BadInput(error.code, error.message, fix) from None
        named = {address for address, name in agent.contacts().items() if name == who}
        if who in addresses and named - {addresses[who]}:
            message = f"{who} is both an agent of this home and a different contact"
            raise BadInput("ambiguous_name", message, "Give the address")
        return addresses.get(who, who)

    def names(self, agent: "Agent") -> dict[str, str]:
        """What to call each address that has a name here."""
        contacts = {address: name for address, name in agent.contacts().items() if name}
        return {address: name for name, address in self.addresses.items()} | contacts
