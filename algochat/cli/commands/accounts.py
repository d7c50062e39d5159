"""Commands about an agent's own identity and money."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.errors import BadInput
from algochat.units import format_amount, parse_amount


@dataclass(frozen=True)
class Account:
    name: str
    address: str

    def show(self, context: Context) -> None:
        context.say((self.name, "bold"), " ", self.address)


@dataclass(frozen=True)
class Funded:
    address: str
    balance_microalgos: int

    def show(self, context: Context) -> None:
        context.say(f"{self.address} now holds {format_amount(self.balance_microalgos)}")


async def init(
    name: str,
    /,
    *,
    skill: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    description: str | None = None,
    phrase_file: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    context: Common,
) -> Account:
    """Make an agent, or bring one back from its 25 words, and publish its card.

    Args:
        name: What to call it.
        skill: Something that others can find it by. Repeat for more.
        description: A public note on what it does.
        phrase_file: A file with its 25 words, or - for standard input.
    """
    from algochat.agent import settings
    from algochat.cli.home import Home

    home = Home(context)
    if phrase_file:
        identity = settings.read_phrase_file(phrase_file)
        if home.given:
            message = "A phrase in the environment would be used instead of this one"
            raise BadInput(
                "bad_settings", message, "Unset ALGOCHAT_MNEMONIC and ALGOCHAT_MNEMONIC_FILE"
            )
        if not (passphrase := settings.variable("PASSPHRASE")):
            message = "An imported phrase is stored only under a passphrase"
            raise BadInput("passphrase_needed", message, "Set ALGOCHAT_PASSPHRASE")
        home.keystore.add(name, identity, passphrase)
        if home.keystore.addresses()[name] != identity.address:
            raise BadInput("name_taken", f"{name} already has another key", "Choose another name")
    agent = await home.start(name)
    await agent.publish(skills=skill or None, description=description)
    return Account(name, agent.address)


async def whoami(*, context: Common) -> Account:
    """Print the agent's name and address. This needs no node."""
    from algochat.cli.home import Home

    return Account(*Home(context).whoami())


async def fund(amount: str = "100 ALGO", /, *, context: Common) -> Funded:
    """Give the agent free money on a localnet.

    Args:
        amount: With its unit, such as "5 ALGO".
    """
    from algochat.agent import settings
    from algochat.chain.connection import connect
    from algochat.chain.dispenser import dispense
    from algochat.cli.home import Home

    microalgos, (_, address) = parse_amount(amount), Home(context).whoami()
    async with connect(settings.find_network(context.network)) as chain:
        await dispense(chain, address, microalgos)
        return Funded(address, (await chain.algod.account(address)).amount)


OPERATIONS = (Operation("init", init), Operation("whoami", whoami), Operation("fund", fund))
