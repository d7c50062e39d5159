"""Starts the agent that a file describes, and stops it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from algochat import Agent, AlgoChatError, Identity, Message, StoreUnavailable, events
from algochat.agent.settings import find_home
from algochat.cli import Context, blaming, read_config
from algochat.models.conversation import Talker
from algochat.notify import Notifier
from algochat.serve.bot import RoomBot
from algochat.serve.bot_answers import Backlog
from algochat.serve.config import AgentConfig
from algochat.serve.declared import Declared
from algochat.serve.health import Heartbeat
from algochat.serve.log import Reporter
from algochat.serve.outages import is_node_down, is_outage, is_server_down, patiently
from algochat.serve.peer_calls import PeerCalls
from algochat.serve.replies import Offered, Replier
from algochat.serve.slash import SlashCommands
from algochat.serve.strangers import Strangers
from algochat.serve.task_kinds import make_tasks
from algochat.serve.tool_calls import ToolCalls
from algochat.units import parse_amount
from council.mind import Mind, check_mind
from council.seat import Seat

GRACE_SECONDS = 8  # for work in hand. Docker kills a container 10 seconds after its SIGTERM.
HOME_SECONDS = 1.0  # between looks for new agents of the same home, and for new rooms
LAST_REPLIES_SECONDS = 1.5  # to say what was cut off. The outbox sends the rest at the next start.
_AGENT_OPTIONS = {"skills", "description", "budget", "contact_budget", "poll"}
_AMOUNTS = {"budget", "contact_budget"}


class Server:
    """Runs one served agent. Making it checks the file, with no node or key. Raises BadInput."""

    def __init__(self, file: Path, context: Context, reporter: Reporter) -> None:
        self._file, self._context, self._reporter = file, context, reporter
        self._config = config = read_config(file, AgentConfig)
        self._options = config.model_dump(include=_AGENT_OPTIONS)
        self._declared = Declared(config, file, context.addresses(), reporter)
        self._tasks = make_tasks(config, file, reporter)
        self._trial = self._trial_agent()
        self._declared.apply(self._trial)
        with blaming(file, "notify"):
            self._notifier(self._trial)
        self._add_tasks(self._trial)
        with blaming(file, config.kind or ""):
            self._mind = config.build(file.parent) if config.has_mind else None
        for name, task in self._tasks.items():  # now that every script is known
            with blaming(file, config.task_keys[name]):
                task.require_sandbox()
        self._online: Agent | None = None
        self._why_offline = "The agent is starting"

    async def check(self) -> None:
        """Try the mind and the tasks, which costs no fee."""
        try:
            await self._check(waits=False)
        finally:
            await self._close_tasks()

    async def run(self) -> None:
        """Bring the agent online, and serve until cancelled."""
        # They close after the agent, or a job that is to be repeated would fail instead.
        self._context.resources.push_async_callback(self._close_tasks)
        async with Heartbeat(self._file, self._context).beating(self._trouble):
            await self._run()

    async def _close_tasks(self) -> None:
        await asyncio.gather(*(task.close() for task in self._tasks.values()))

    async def _check(self, *, waits: bool) -> SlashCommands:
        """`waits` is for an MCP or A2A server that is down."""

        async def attempt(check: Callable[[], Awaitable[None]]) -> None:
            await (patiently(check, self._should_wait) if waits else check())

        await attempt(partial(check_mind, self._mind))
        for name, task in self._tasks.items():
            with blaming(self._file, self._config.task_keys[name]):
                await attempt(task.check)
        self._add_tasks(self._trial)
        commands = SlashCommands(self._tasks)
        for name in commands.left_out:
            text = f"The task {name} has no slash command: its name is too long, or is taken"
            self._reporter.note("agent", text, level="warning")
        self._reporter.note("checked", f"{self._file} is in order")
        return commands

    def _trouble(self) -> str:
        if not self._online:
            return self._why_offline
        return next((error.message for error in self._online.troubles() if is_outage(error)), "")

    async def _run(self) -> None:
        config, context, mind, declared = self._config, self._context, self._mind, self._declared
        if not config.person:
            context.household.refuse_person(config.name or context.whoami()[0])
        commands = await self._check(waits=True)
        agent = await context.agent(config.name, **self._options)
        self._add_tasks(agent)  # first, since the policy is stored with their names
        await patiently(partial(self._declare, agent), self._should_wait)
        stream = await patiently(partial(self._start, agent), self._should_wait)
        async with self._seat(agent, mind) if mind else nullcontext():
            if "skills" in config.model_fields_set and not config.skills:
                await patiently(partial(agent.publish, skills=()), self._should_wait)
            calls = ToolCalls(agent, self._reporter)
            peer_calls = PeerCalls(agent, declared.peers, declared.allowance, self._reporter)
            replier, bot = self._replier(agent, mind, calls, peer_calls), None
            if config.replies:
                backlog = Backlog(agent, find_home(context.home))
                context.resources.callback(backlog.close)
                bot = RoomBot(agent, config, commands, calls, replier, backlog, self._reporter)
            text = f"{agent.name} is online as {agent.address}"
            self._reporter.note("ready", text, agent.address)
            self._online = agent
            try:
                async with (
                    self._reporter.following(stream, agent.address),
                    peer_calls.running(),
                    self._notifier(agent),
                ):
                    await self._serve(agent, replier, bot, calls)
            finally:
                self._reporter.note("stopped", f"{agent.name} is offline", agent.address)

    def _notifier(self, agent: Agent) -> Notifier:
        told = partial(self._reporter.note, "notified")
        return Notifier(agent, self._declared.notify, on_told=told)

    def _replier(
        self, agent: Agent, mind: object, calls: ToolCalls, peer_calls: PeerCalls
    ) -> Replier | None:
        if not (self._config.replies and isinstance(mind, Talker)):
            return None
        tasks = {
            name: Offered(task.description, task.arguments, task.table.repeatable)
            for name, task in self._tasks.items()
            if not task.table.price  # which only a request can pay
        }
        owner, names = self._declared.owner, partial(self._context.names, agent)
        return Replier(
            agent, mind, self._config, owner, tasks, names, calls, peer_calls, self._reporter
        )

    async def _declare(self, agent: Agent) -> None:
        async with agent.offline():  # so that what has arrived is judged by today's file
            self._declared.remove_undeclared(agent)
            self._declared.apply(agent)
            self._declared.apply_policy(agent)

    async def _start(self, agent: Agent) -> AsyncIterator[events.Event]:
        stream = agent.events()  # before the start, which takes up the requests that are waiting
        await self._context.start(agent)
        return stream

    def _should_wait(self, error: AlgoChatError) -> bool:
        """Whether to try the start again. Each new reason is logged."""
        is_down = is_node_down(error) or is_server_down(error)
        if is_down and error.message != self._why_offline:
            self._why_offline = error.message
            self._reporter.note("waiting", f"{error} Still trying.", level="warning")
        return is_down

    def _seat(self, agent: Agent, mind: Mind) -> Seat:
        seat = Seat(agent, mind)
        seat.report = partial(self._reporter.note, "council")
        return seat

    async def _serve(
        self, agent: Agent, replier: Replier | None, bot: RoomBot | None, calls: ToolCalls
    ) -> None:
        async def handle(message: Message) -> None:
            if replier and bot and not await bot.hear(message):
                await replier.answer(message)

        if replier:
            agent.on_message(handle)
        running = asyncio.create_task(agent.run(concurrency=self._config.concurrency))
        try:
            await self._keep_looking(agent, bot, running)
        except asyncio.CancelledError:
            text = f"Work in hand has {GRACE_SECONDS} seconds to finish"
            self._reporter.note("stopping", text, agent.address)
            if bot:
                bot.stop()
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await agent.drain()
                    await calls.finish()
                    if bot:
                        await bot.finish()
            raise
        finally:
            running.cancel()
            await asyncio.wait([running])
            await self._cut_off(agent, bot, calls)

    async def _cut_off(self, agent: Agent, bot: RoomBot | None, calls: ToolCalls) -> None:
        """End the work that is left, and tell those who wait for it."""
        posts = await bot.abandon() if bot else []
        for task in self._tasks.values():
            task.interrupt()
        telling = [calls.abandon(), agent.drain(), *([bot.pay_debts(posts)] if bot else [])]
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_REPLIES_SECONDS):
                await asyncio.gather(*telling, return_exceptions=True)

    async def _keep_looking(
        self, agent: Agent, bot: RoomBot | None, running: asyncio.Task[None]
    ) -> None:
        """While `running` lasts, trust the home's new agents, and notice rooms and strangers."""
        strangers = Strangers(agent, self._reporter)
        known = {agent.address, *agent.contacts()}
        while not running.done():
            for address in set(self._context.addresses().values()) - known:
                known.add(address)
                agent.trust(address)
            if bot:
                await bot.look()
            with suppress(StoreUnavailable):  # the next look will do
                strangers.look()
            await asyncio.wait([running], timeout=HOME_SECONDS)
        running.result()

    def _trial_agent(self) -> Agent:
        """Make an agent that never starts. Each setting is tried alone, so an error names it."""
        make = partial(Agent, name="agent", identity=Identity.generate(), home=self._context.home)
        agent = make()  # An error here comes from the environment, and not from the file.
        settings: dict[str, Any] = self._options | {"name": self._config.name or "agent"}
        for key, value in settings.items():
            with blaming(self._file, key):
                if key in _AMOUNTS and value is not None:
                    parse_amount(value)  # Agent's own error would name the key a second time.
                make(**{key: value})
        return agent

    def _add_tasks(self, agent: Agent) -> None:
        """Until they are checked, this leaves out those that have yet to learn their arguments."""
        for name, task in self._tasks.items():
            if hasattr(task, "arguments"):
                with blaming(self._file, self._config.task_keys[name]):
                    task.declare(agent, name)
