import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

from algochat import Agent
from algochat.bridge import pace
from algochat.bridge.command import discord as command
from algochat.cli import Context
from algochat.store.keystore import Keystore
from tests.bridge.discord_mock import ADA, BOB, CHANNEL, TOKEN, Discord
from tests.bridge.on_loopback import point_at

USERS = f'[users]\nada = "{ADA}"\nbob = {BOB}\n'


@pytest.fixture(autouse=True)
async def discord(monkeypatch):
    """It is in every test, so that discord.py never points at Discord."""
    async with Discord() as mock:
        point_at(mock.url, monkeypatch.setattr)
        monkeypatch.setenv("DISCORD_TOKEN", TOKEN)
        monkeypatch.setattr(pace, "PAUSE_SECONDS", 0.1)
        yield mock


class Running:
    """A command that yields a log, in this process."""

    def __init__(self, operation, context, *arguments, **options):
        self.lines = []

        async def run():
            async with context.resources:
                async for line in operation(*arguments, context=context, **options):
                    self.lines.append(line.text)

        self.task = asyncio.create_task(run())

    async def logs(self, text):
        async with asyncio.timeout(40):
            while not (found := [line for line in self.lines if text in line]):
                assert not self.task.done(), (self.task.result(), self.lines)
                await asyncio.sleep(0.02)
        return found[0]

    async def stop(self):
        if self.task.cancel():
            with suppress(asyncio.CancelledError):
                await self.task


class Site:
    """A home, with the bridge's file beside it."""

    def __init__(self, folder, network, stack):
        self.home, self.file = folder / "home", folder / "bridge.toml"
        self.network, self._stack = network, stack

    @property
    def urls(self):
        net = self.network
        return ",".join(filter(None, [net.algod_url, net.indexer_url, net.kmd_url]))

    def write(self, settings="", users=USERS, agent="helper"):
        self.file.write_text(f'agent = "{agent}"\nchannel = {CHANNEL}\n{settings}\n{users}')

    def run(self, operation, *arguments, acting_as=None, **options):
        context = Context(home=self.home, network=self.urls, name=acting_as)
        running = Running(operation, context, *arguments, **options)
        self._stack.push_async_callback(running.stop)
        return running

    async def once(self, **options):
        await (running := self.run(command, self.file, **options)).task
        return "\n".join(running.lines)

    async def bridge(self):
        running = self.run(command, self.file)
        await running.logs("Connected to Discord")
        return running

    async def close(self):
        await self._stack.aclose()

    def address(self, name):
        return Keystore(self.home).addresses()[name]

    async def agent(self, name, **options):
        agent = Agent(name, **{"network": self.network, "home": self.home} | options)
        return await self._stack.enter_async_context(agent)


@pytest.fixture
async def site(tmp_path, network, relay, discord):
    async with AsyncExitStack() as stack:
        site = Site(tmp_path, network, stack)
        site.write()
        yield site


@pytest.fixture
async def helper(site):
    """The agent that the bridge fronts, for a test to play. It has Ada and Bob as contacts."""
    helper = await site.agent("helper")
    await site.once(check=True)
    for name in ("ada", "bob"):
        helper.trust(site.address(f"discord-{name}"), name)
    return helper
