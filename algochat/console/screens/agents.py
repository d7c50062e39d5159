"""The screen "Agents and money": the home's balances and spending, and the directory."""

import asyncio
from dataclasses import dataclass

from algochat.chain.connection import connect
from algochat.cli.operation import Operation
from algochat.console.route import Route, View
from algochat.console.visit import InConsole, Visit
from algochat.errors import NodeUnavailable

_NODE_SECONDS = 5  # After that, the spending is shown without the balances.


@dataclass(frozen=True)
class Spent:
    microalgos: int  # in the last 24 hours, by any program or wallet with the key
    transactions: int
    budget_microalgos: int | None  # the console's own
    left_microalgos: int | None  # of that budget, which counts refused sends and not refunds
    last_budget: tuple[int, int] | None  # that the agent was last given, and what is left of that
    real_money: bool


@dataclass(frozen=True)
class Purse:  # One key of the home.
    name: str
    address: str
    spendable_microalgos: int | None  # None if the node gave no answer
    spent: Spent | None  # None while its store is locked


@dataclass(frozen=True)
class Money(View):
    agents: list[Purse]


async def money(*, context: InConsole) -> Money:
    """Give each key's balance, which is public, and what those that are open have spent."""
    addresses = context.addresses()
    balances = await _balances(context, list(addresses.values()))
    spent = {}
    for resident in context.everyone():
        agent = resident.agent
        transactions, microalgos = agent.spending()
        budget, left = agent.budget_microalgos, agent.account.budget_left()
        last = agent.account.last_budget()
        spent[agent.name] = Spent(microalgos, transactions, budget, left, last, agent.real_money)
    return Money([Purse(n, a, balances.get(a), spent.get(n)) for n, a in addresses.items()])


async def _balances(context: Visit, addresses: list[str]) -> dict[str, int]:
    try:
        async with asyncio.timeout(_NODE_SECONDS), connect(await context.find_network()) as chain:
            accounts = await asyncio.gather(*map(chain.account, addresses))
    except (NodeUnavailable, TimeoutError):
        return {}
    return {address: each.spendable for address, each in zip(addresses, accounts, strict=True)}


ROUTES = (
    Route(Operation("home money", money)),
    Route("find", ["words"]),
    Route("card", ["who"]),
    Route("contact add", ["address", "name"]),
)
