"""Commands for finding agents and being found."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.errors import BadInput, NoKey
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.discovery.directory import Found


@dataclass(frozen=True)
class PublicTask:  # A task that a card offers to anyone, with its price.
    name: str
    description: str
    price_microalgos: int
    reply_fee_microalgos: int
    free_per_day: int


@dataclass(frozen=True)
class Listed:
    """`name`, `description`, `skills` and `tasks` are the agent's own word."""

    address: str
    is_contact: bool
    contact_name: str | None
    name: str
    description: str
    skills: tuple[str, ...]
    tasks: tuple[PublicTask, ...]

    @classmethod
    def of(cls, card: "Found", names: dict[str, str]) -> Self:
        tasks = tuple(PublicTask(**t.model_dump(exclude={"arguments"})) for t in card.tasks)
        known = (card.address, card.is_contact, names.get(card.address))
        return cls(*known, card.name, card.description, card.skills, tasks)

    def show(self, context: Context) -> None:
        # The address and the contact mark get their own line, so that no name can imitate them.
        mark = f" contact {self.contact_name or ''}" if self.is_contact else ""
        context.say(self.address, (mark, "green"))
        context.say((self.name, "bold"), " ", (", ".join(self.skills), "dim"), indent=2)
        if self.description:
            context.quote(self.description)
        for task in self.tasks:
            cost = format_amount(task.price_microalgos + task.reply_fee_microalgos)
            context.say("Task ", (task.name, "bold"), f" ({cost}) ", task.description, indent=2)


@dataclass(frozen=True)
class Agents:  # The agents that a search found.
    agents: list[Listed]

    def show(self, context: Context) -> None:
        for agent in self.agents:
            agent.show(context)
        if not self.agents:
            context.say("No agents.")


@dataclass(frozen=True)
class Exported:  # A card in the Agent2Agent format.
    a2a: dict[str, Any]

    def show(self, context: Context) -> None:
        for line in json.dumps(self.a2a, indent=2).splitlines():
            context.say(line)


@dataclass(frozen=True)
class Published:  # The outcome of `publish`.
    listed: bool
    txid: str | None  # None if nothing changed
    fee_microalgos: int

    def show(self, context: Context) -> None:
        fee = format_amount(self.fee_microalgos)
        context.say(
            f"Published the card ({fee}). " if self.txid else "The card is up to date. ",
            "The agent is in the directory." if self.listed else "It is reachable, and not listed.",
        )


async def find(
    words: str | None = None,
    /,
    *,
    skill: str | None = None,
    name: str | None = None,
    limit: int = 50,
    context: Common,
) -> Agents:
    """Find agents. Anyone can claim a name or a skill: only the address is proved.

    Args:
        words: Words that the name, skills or description must have, in quotes if several.
        skill: A whole skill.
        name: A whole name.
        limit: The most to list.
    """
    agent = await context.start()
    with context.progress("Reading the directory"):
        cards = await agent.find(words, skill=skill, name=name, limit=limit)
    names = context.names(agent)
    return Agents([Listed.of(card, names) for card in cards])


async def card(
    who: str | None = None, /, *, a2a: bool = False, context: Common
) -> Listed | Exported:
    """Show an agent's signed card.

    Args:
        who: An address or a contact. By default, this agent.
        a2a: Print it as an Agent2Agent agent card.
    """
    agent = await context.start()
    found = await agent.card(context.resolve(agent, who) if who else agent.address)
    if found is None:
        fix = "Another AlgoChat client has only keys, which `algochat contact show` finds"
        fix = fix if who else "Run `algochat publish`"
        raise NoKey("no_card", "That agent has published no card on this network", fix)
    return Exported(found.to_a2a()) if a2a else Listed.of(found, context.names(agent))


async def publish(
    *,
    skill: list[str] | None = None,
    description: str | None = None,
    withdraw: bool = False,
    context: Common,
) -> Published:
    """Change this agent's card. What is left out stays as it is.

    Args:
        skill: A skill to be found by. Give each of them, since they replace the old ones.
        description: What the agent does.
        withdraw: Drop the skills, and so leave the directory. The agent stays reachable.
    """
    if skill and withdraw:
        raise BadInput("usage", "An agent with a skill is listed", "Give --skill or --withdraw")
    agent = await context.start()
    receipt = await agent.publish(skills=[] if withdraw else skill, description=description)
    own = await agent.card(agent.address)
    paid = (receipt.txid, receipt.fee_microalgos) if receipt else (None, 0)
    return Published(bool(own and own.skills), *paid)


OPERATIONS = (Operation("find", find), Operation("card", card), Operation("publish", publish))
