"""Protected agents that can be stopped and started, on a chain whose days pass quickly."""

import time
from contextlib import AsyncExitStack

import pytest
import time_machine

from algochat import Agent, Identity, RecoveryPhrase
from algochat.agent.keys.upkeep import KEPT_ROUNDS, KEPT_SECONDS
from localnet import Localnet

DAY = 24 * 3600


class World:
    """Each name has a phrase, a home of its own, and at most one running agent."""

    def __init__(self, net, folder, clock):
        self.net, self.folder, self.clock = net, folder, clock
        self.phrases, self.seeds, self.running, self.stacks = {}, {}, {}, {}

    def home(self, name):
        return self.folder / name

    async def start(self, name, *, protected=True, **options):
        """Start it, or start it again. It trusts all the others that are running, and they it."""
        await self.stop(name)
        if name not in self.seeds:
            self.phrases[name] = phrase = RecoveryPhrase.generate()
            self.seeds[name] = (phrase.identity() if protected else Identity.generate()).seed
        phrase, seed = self.phrases[name], self.seeds[name]
        identity = phrase.identity() if phrase.identity().seed == seed else Identity(seed)
        usual = {"network": self.net, "identity": identity, "home": self.home(name)}
        is_trusting = options.pop("trusting", True)
        stack = self.stacks[name] = AsyncExitStack()
        agent = await stack.enter_async_context(Agent(name, **usual | options))
        for other in self.running.values() if is_trusting else ():
            agent.trust(other.address)
            other.trust(agent.address)
        self.running[name] = agent
        return agent

    async def stop(self, *names):
        for name in names:
            self.running.pop(name, None)
            if stack := self.stacks.pop(name, None):
                await stack.aclose()

    async def passes(self, seconds, rounds=1):
        self.clock.shift(seconds)
        await self.net.advance(rounds)

    async def next_day(self, *names):
        """A day passes. These agents start, and so rotate, and start again when they may delete."""
        for name in names:
            await self.running[name].idle()
        await self.stop(*names)
        await self.passes(DAY)
        for name in names:
            await self.start(name, trusting=False)
        await self.stop(*names)
        await self.passes(KEPT_SECONDS, KEPT_ROUNDS)
        agents = [await self.start(name, trusting=False) for name in names]
        self.clock.shift(-KEPT_SECONDS)  # so that any number of days keeps to the same hour
        return agents


@pytest.fixture
async def world(tmp_path):
    noon = (time.time() // DAY + 1.5) * DAY
    with time_machine.travel(noon) as clock:
        async with Localnet() as net:
            world = World(net, tmp_path, clock)
            try:
                yield world
            finally:
                await world.stop(*list(world.stacks))
