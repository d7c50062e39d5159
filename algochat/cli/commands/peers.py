"""Commands for finding agents and choosing who is heard."""

from dataclasses import dataclass

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation


@dataclass(frozen=True)
class Listed:
    address: str
    name: str | None
    description: str = ""
    skills: tuple[str, ...] = ()


@dataclass(frozen=True)
class Agents:
    agents: list[Listed]

    def show(self, context: Context) -> None:
        for agent in self.agents:
            context.say(
                agent.address,
                " ",
                (agent.name or "", "bold"),
                " ",
                (", ".join(agent.skills), "dim"),
            )
            if agent.description:
                context.quote(agent.description)
        if not self.agents:
            context.say("No agents.")


async def find(*, skill: str, limit: int = 50, context: Common) -> Agents:
    """Find agents by skill. Anyone can claim a name or a skill: only the address is proved.

    Args:
        skill: The skill to look for.
        limit: The most to list.
    """
    from algochat.cli.home import Home

    agent = await Home(context).start()
    cards = await agent.find(skill=skill, limit=limit)
    return Agents(
        [Listed(card.address, card.name, card.description, card.skills) for card in cards]
    )


async def add_contact(address: str, name: str | None = None, /, *, context: Common) -> Agents:
    """Hear messages from an address, those already waiting too.

    Args:
        address: Its Algorand address.
        name: What to call it here.
    """
    from algochat.address import parse_address
    from algochat.cli.home import Home

    address = parse_address(address)
    agent = await Home(context).start()
    agent.trust(address, name)
    return Agents([Listed(address, name)])


async def list_contacts(*, context: Common) -> Agents:
    """List the contacts."""
    from algochat.cli.home import Home

    home = Home(context)
    agent = await home.start()
    names = home.names(agent)
    return Agents([Listed(address, names.get(address)) for address in agent.contacts()])


OPERATIONS = (
    Operation("find", find),
    Operation("contact add", add_contact),
    Operation("contact list", list_contacts),
)
