"""A network, its agents and a clock, for the length of one test."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from algochat.agent.agent import Agent
from algochat.chain.connection import connect
from algochat.chain.network import Network, NetworkLike
from algochat.errors import BadInput, Timeout
from algochat.identity import Identity
from algochat.testing.running import RunningNetwork
from algochat.units import parse_amount, parse_duration
from localnet import Localnet

if TYPE_CHECKING:
    from time_machine import Traveller

_FUNDS = "1000 ALGO"


class Sandbox:
    """A new localnet with Localnet's `options`, or the running `network`, in `async with`.

    On leaving, its agents stop, the clock goes back, and its home is deleted.
    """

    network: Network
    home: Path
    _node: Localnet | RunningNetwork

    def __init__(self, network: str | NetworkLike | None = None, **options: Any) -> None:
        if network and options:
            message = "A network that is already running takes no options"
            raise BadInput("bad_option", message, "Give one or the other")
        self._given: Network | Localnet = Network.of(network) if network else Localnet(**options)
        self._root = Identity.generate()
        self._agents: list[Agent] = []
        self._runs: list[asyncio.Task[None]] = []
        self._stack = AsyncExitStack()

    @property
    def localnet(self) -> Localnet:
        """For its faults, say."""
        if not isinstance(self._given, Localnet):
            self._refuse("`sandbox.localnet`")
        return self._given

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sandbox-")))
            if isinstance(self._given, Localnet):
                self._node = await stack.enter_async_context(self._given)
            else:
                self._node = RunningNetwork(await stack.enter_async_context(connect(self._given)))
            self.network = Network.of(self._given)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            for run in self._runs:
                run.cancel()
            await asyncio.gather(*self._runs, return_exceptions=True)
            self._raise_what_ended_a_run()

    async def agent(self, name: str, *, funds: str = _FUNDS, **options: Any) -> Agent:
        """A funded, running agent with Agent's `options`. It trusts nobody yet."""
        usual: dict[str, Any] = {
            "network": self.network,
            "home": self.home,
            "identity": self._root.derive(name),
        }
        agent = Agent(name, **usual | options)
        await self.fund(agent.identity.address, funds)
        self._agents.append(await self._stack.enter_async_context(agent))
        return agent

    async def agents(self, *names: str, **options: Any) -> list[Agent]:
        """Funded, running agents that are each other's contacts."""
        agents = [await self.agent(name, **options) for name in names]
        for agent in agents:
            for other in agents:
                if other is not agent:
                    agent.trust(other.address)
        return agents

    async def fund(self, address: str, amount: str = _FUNDS) -> None:
        await self._node.fund(address, parse_amount(amount))

    def run(self, *agents: Agent) -> None:
        """Have these running agents call their message handlers until the test ends."""
        self._agents += [agent for agent in agents if agent not in self._agents]
        self._runs += [asyncio.create_task(agent.run()) for agent in agents]

    async def idle(self, timeout: float = 30) -> None:
        """Wait until all mail has been handled, with the answers to it, and theirs."""
        deadline = asyncio.timeout(timeout)
        try:
            async with deadline:
                await asyncio.sleep(0)  # lets a run that was just asked for begin
                before, after = None, await self._activity()
                while before != after:  # an agent that was idle may since have been written to
                    for agent in self._agents:
                        await agent.idle()
                    before, after = after, await self._activity()
        except TimeoutError:
            if not deadline.expired():
                raise
            message = f"The agents were still busy after {timeout:g} seconds"
            fix = "Look for a handler that never returns, or pass a longer timeout"
            raise Timeout("timeout", message, fix) from None
        self._raise_what_ended_a_run()

    async def advance(self, span: str | timedelta | None = None, *, rounds: int = 1) -> None:
        """Move this process's clock on, and make so many blocks at the new time.

        Grants, memories and budgets expire by the clock, and transactions by rounds. A network
        that is already running has a clock of its own, so it takes only `rounds`.
        """
        if span is not None:
            if not isinstance(self._given, Localnet):
                self._refuse("a moved clock")
            self._clock.shift(parse_duration(span))
        await self._node.advance(rounds)

    def _refuse(self, need: str) -> NoReturn:
        message = f"This sandbox is on a network that it did not start, so it cannot give {need}"
        raise BadInput("not_our_localnet", message, "Leave the network out for this test")

    @cached_property
    def _clock(self) -> "Traveller":
        try:
            import time_machine
        except ImportError:
            fix = 'Run pip install ".[testing]" in a clone of the project'
            raise BadInput("not_installed", "Moving the clock needs time-machine", fix) from None
        return self._stack.enter_context(time_machine.travel(time.time()))

    async def _activity(self) -> list[int]:
        """Numbers that change whenever something that an agent sent is confirmed.

        Others may be using a running network, so there these are the agents' own balances.
        """
        if isinstance(self._node, Localnet):
            return [self._node.transactions]
        chain = self._node.chain
        return [(await chain.account(agent.identity.address)).amount for agent in self._agents]

    def _raise_what_ended_a_run(self) -> None:
        for run in [run for run in self._runs if run.done() and not run.cancelled()]:
            self._runs.remove(run)
            run.result()
