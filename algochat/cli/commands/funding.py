"""Gets money to an agent: from a localnet's dispenser, another agent or a person."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from algochat.cli.commands.money import refuse_if_unsettled
from algochat.cli.config import suggest
from algochat.cli.context import Common, Context, Seconds
from algochat.cli.operation import Exit, Operation
from algochat.errors import BadInput, Timeout
from algochat.units import format_amount, parse_amount

_FREE_DEFAULT = "100 ALGO"
_PAID_DEFAULT = "1 ALGO"  # about a thousand short messages
_LEAST_SECONDS = 3  # for a step that needs the node, however short the timeout
_LONGEST_ECHO = 32  # characters: anything longer is meant as an address, or may be a secret


@dataclass(frozen=True)
class Funded:  # An account's balance, and what it still lacks.
    address: str
    balance_microalgos: int
    needed_microalgos: int  # what someone has yet to send
    genesis_id: str
    advice: str = ""  # another way to get the money

    @property
    def exit_code(self) -> Exit:
        return Exit.UNDECIDED if self.needed_microalgos else Exit.OK

    def show(self, context: Context) -> None:
        held = format_amount(self.balance_microalgos)
        if not self.needed_microalgos:
            context.say(f"{self.address} now holds {held}")
            return
        needed = (format_amount(self.needed_microalgos), "bold")
        context.say("Send ", needed, f" on {self.genesis_id} to this address, which holds {held}:")
        context.say((self.address, "bold"))
        if self.advice:
            context.say(f"{self.advice}.")


async def fund(
    amount: str | None = None,
    /,
    *,
    to: str | None = None,
    source: Annotated[str | None, Parameter(name="--from")] = None,
    wait: bool = False,
    timeout: Seconds = 900,
    context: Common,
) -> Funded:
    """Give the agent free money on a localnet. Elsewhere, print what to send it, and where.

    Args:
        amount: Such as "5 ALGO". On a localnet it is added, and the default is 100 ALGO. Elsewhere,
            and with --from, it is what the agent should have to spend, and the default is 1 ALGO.
        to: An address or an agent of this home, if not the agent in use.
        source: An agent of this home that pays what is missing, within its budget.
        wait: Wait until the money that is needed has arrived.
        timeout: Seconds to wait, or a time such as 2h.
    """
    import asyncio
    from contextlib import AsyncExitStack

    from algochat.agent.outbox.funds import MIN_BALANCE
    from algochat.agent.settings import require_passphrase
    from algochat.chain.connection import connect
    from algochat.chain.dispenser import dispense
    from algochat.chain.network import funding_hint, is_local
    from algochat.time_limit import TimeLimit

    gift, wanted = (parse_amount(amount or usual) for usual in (_FREE_DEFAULT, _PAID_DEFAULT))
    address = _address(context, to) if to else context.whoami()[1]
    payer = context.whoami(source)[0] if source else None
    if payer:
        context.household.refuse_given()  # or its key would pay, whichever agent was named
    network, limit = await context.find_network(), TimeLimit(timeout)
    async with AsyncExitStack() as stack:
        async with limit.for_node("so nothing was asked for", at_least=_LEAST_SECONDS):
            chain = await stack.enter_async_context(connect(network))
        keystore = context.household.keystore
        for name, stored in context.addresses().items():
            if stored == address and keystore.entry(name) and not is_local(chain.genesis):
                require_passphrase(keystore, name, chain.genesis.id)  # before it holds money

        async def look() -> Funded:
            account = await chain.account(address)
            needed = 0 if given else max(0, wanted - account.spendable)
            advice = funding_hint(network, chain.genesis).removeprefix(". ") if needed else ""
            return Funded(address, account.amount, needed, chain.genesis.id, advice)

        if payer:
            agent = await context.start(payer)
            refuse_if_unsettled(agent, address)
            locked = max((await chain.account(address)).min_balance, MIN_BALANCE)
            with context.progress("Paying"):
                await agent.account.top_up([address], to=format_amount(wanted + locked))
        unsure = "so any money from a dispenser may still come"
        async with limit.for_node(unsure, at_least=_LEAST_SECONDS):
            given = bool(payer) or await dispense(chain, address, gift)
            round_, found = chain.follower.round, await look()
        if not (wait and found.needed_microalgos):
            return found
        found.show(context)
        try:
            with context.progress("Waiting for the money"):
                async with asyncio.timeout(limit.left):
                    while found.needed_microalgos:
                        await chain.follower.wait_past(round_)
                        round_, found = chain.follower.round, await look()
        except TimeoutError:
            message = f"The money did not come in {timeout:,g} seconds"
            needed = format_amount(found.needed_microalgos)
            fix = f"Send {needed} to {address} on {found.genesis_id}"
            raise Timeout("timeout", message, fix) from None
        return found


def _address(context: Context, who: str) -> str:
    from algochat.address import parse_address

    agents = context.addresses()
    if who not in agents and len(who) <= _LONGEST_ECHO:
        raise BadInput("no_agent", f"This home has no agent called {who}", suggest(who, agents))
    return parse_address(agents.get(who, who))


OPERATIONS = (Operation("fund", fund),)
