"""Finds the agent that a command is to act as."""

from typing import Any

from algochat.agent import settings
from algochat.agent.agent import Agent
from algochat.chain.network import Network
from algochat.cli.context import Context
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.store.keystore import Keystore, parse_name


class Home:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.keystore = Keystore(settings.find_home(context.home))
        self.addresses = self.keystore.addresses()
        self.given = settings.identity_from_environment()  # read once: it may be a pipe

    def whoami(self, name: str | None = None) -> tuple[str, str]:
        """The name and address in use. A phrase in the environment comes before stored keys."""
        name = name or self._context.name
        name = parse_name(name) if name else None
        if self.given:
            return name or "agent", self.given.address
        if name is None and len(self.addresses) == 1:
            [name] = self.addresses
        if name is None and self.addresses:
            fix = f"Pass --as with one of: {', '.join(self.addresses)}"
            raise BadInput("which_agent", "This home has several agents", fix)
        if name is None or name not in self.addresses:
            message = f"This home has no agent{f' called {name}' if name else ''}"
            raise BadInput("no_agent", message, f"Make one with `algochat init {name or 'NAME'}`")
        return name, self.addresses[name]

    def identity(self, name: str | None = None) -> Identity:
        return self.given or settings.stored_identity(self.keystore, self.whoami(name)[0])

    async def find_network(self) -> Network:
        return settings.find_network(self._context.network)

    async def agent(self, name: str | None = None, **options: Any) -> Agent:
        name = name or self.whoami()[0]
        usual: dict[str, Any] = {"identity": self.given, "home": self._context.home}
        if not options.get("network"):
            options["network"] = await self.find_network()
        return Agent(name, **usual | options)

    async def start(self, agent: str | Agent | None = None, *, publish: bool = False) -> Agent:
        """Run the agent until the command's output is out. A home's agents hear each other."""
        if not isinstance(agent, Agent):
            agent = await self.agent(agent, publish=publish)
        await self._context.resources.enter_async_context(agent)
        for address in set(self.addresses.values()) - {agent.address, *agent.contacts()}:
            agent.trust(address)
        return agent

    def resolve(self, agent: Agent, who: str) -> str:
        """Turn the name of one of this home's agents into its address, and never guess."""
        named = {address for address, name in agent.contacts().items() if name == who}
        if who in self.addresses and named - {self.addresses[who]}:
            message = f"{who} is both an agent of this home and a different contact"
            raise BadInput("ambiguous_name", message, "Give the address")
        return self.addresses.get(who, who)

    def names(self, agent: Agent) -> dict[str, str]:
        """What to call each address that has a name here."""
        contacts = {address: name for address, name in agent.contacts().items() if name}
        return {address: name for name, address in self.addresses.items()} | contacts
