"""Lets operations that were written for one command run side by side on one long-lived agent."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from algochat.agent.agent import Agent
from algochat.agent.tasks.call import PulledCall
from algochat.attachment import File
from algochat.cli.context import MAX_TEXT_BYTES, Context
from algochat.cli.home import Home
from algochat.cli.mcp.config import Config
from algochat.cli.task_file import apply_policy, take_back_tasks
from algochat.cli.underway import Underway
from algochat.errors import BadInput


class Host:
    """Holds the server's agent, and starts it on demand. A node that is down fails only calls."""

    def __init__(self, context: Context, agent: Agent, config: Config, file: Path | None) -> None:
        self.context = context
        self.agent = agent
        self.config = config
        self.calls: dict[str, PulledCall] = {}  # tasks that the model has taken and not finished
        self._file = file
        self._starting = asyncio.Lock()
        self.has_started = False

    async def running(self) -> Agent:
        async with self._starting:
            if not self.has_started:
                if self._file:
                    async with self.agent.offline():  # before any waiting request is judged
                        config = self.config
                        apply_policy(self.agent, self._file, config.policy, config.default_action)
                        take_back_tasks(self.agent, self._file, config.tasks)
                await self.context.start(self.agent)
                self.has_started = True
        self.context.household.introduce(self.agent)  # The home may have new agents.
        return self.agent

    def for_call(self, report: Callable[[str], None]) -> "Hosted":
        outer = self.context
        return Hosted(
            json=True,
            home=outer.home,
            network=outer.network,
            name=self.agent.name,
            non_interactive=True,
            host=self,
            report=report,
        )


@dataclass
class Watched(Underway):
    """Tells of a call's job as soon as its request can no longer be taken back."""

    def __post_init__(self) -> None:
        self.on_sent: Callable[[str, int], None] = lambda job, paid_microalgos: None

    def sent(self, job: str, paid_microalgos: int) -> None:
        super().sent(job, paid_microalgos)
        self.on_sent(job, paid_microalgos)


@dataclass(frozen=True, kw_only=True)
class Hosted(Context):
    """The context of one tool call."""

    host: Host
    report: Callable[[str], None]
    remarks: dict[str, Any] = field(default_factory=dict)  # our own, beside a result or an error

    @cached_property
    def underway(self) -> Watched:
        return Watched()

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        self.report(text)
        yield self.report

    def text(
        self,
        argument: str | None,
        file: Path | None = None,
        *,
        what: str = "the text",
        limit: int = MAX_TEXT_BYTES,
    ) -> str:
        """Return the argument as it is. For a model, `-` never means standard input."""
        if not argument:
            raise BadInput("usage", f"There is nothing in {what}", "Give it as an argument")
        return argument

    def attachment(self, path: Path) -> File:
        return self.host.config.files.read(path)

    def save_folder(self, given: Path | None) -> Path | None:
        return self.host.config.files.save

    async def agent(self, name: str | None = None, **options: Any) -> Agent:
        if name in (None, self.name):
            return self.host.agent
        return await super().agent(name, **options)

    async def start(self, agent: str | Agent | None = None, *, publish: bool = False) -> Agent:
        if agent in (None, self.name, self.host.agent):
            return await self.host.running()
        return await super().start(agent, publish=publish)

    async def open(self) -> Agent:
        return await self.host.running()

    async def open_without_node(self) -> Agent | None:
        return self.host.agent if self.host.has_started else None

    @cached_property
    def household(self) -> Home:
        return self.host.context.household.acting_as(self.name)
