"""The context of one call from the page: it has only the keys that this page may use."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from cyclopts import Parameter

from algochat.agent.agent import Agent
from algochat.attachment import File
from algochat.cli.context import MAX_TEXT_BYTES, Context
from algochat.cli.home import Home
from algochat.console.home import ServedHome, locked
from algochat.console.residents import Resident
from algochat.errors import BadInput
from algochat.identity import Identity


@dataclass(frozen=True, kw_only=True)
class Visit(Context):
    """What an operation gets as its `context` in the console."""

    served: ServedHome
    residents: Mapping[str, Resident]  # by name: the agents that are open for this page
    acts: bool  # whether the route may send

    def acting_as(self, name: str) -> Self:
        return replace(self, name=name)

    def resident(self, name: str | None = None) -> Resident:
        """Raises BadInput with the code `locked` unless its key is open for this page."""
        name, _ = self.whoami(name)
        if name not in self.residents:
            raise locked(name)
        return self.residents[name]

    def everyone(self) -> list[Resident]:
        """Those whose stores this page can read just now."""
        return [each for each in self.residents.values() if each.watch]

    def identity(self, name: str | None = None) -> Identity:
        return self.resident(name).signing_key()

    async def agent(self, name: str | None = None, **options: Any) -> Agent:
        return await self.resident(name).stored()

    async def start(self, agent: str | Agent | None = None, *, publish: bool = False) -> Agent:
        resident = self.resident(agent.name if isinstance(agent, Agent) else agent)
        running = await resident.current(to_send=self.acts)
        if publish and self.acts and not await running.card(running.address):
            await running.publish()  # or nobody could answer
        return running

    async def open(self) -> Agent:
        return await self.resident().stored()

    async def open_without_node(self) -> Agent | None:
        return self.resident().agent if self.resident().watch else None

    def text(
        self,
        argument: str | None,
        file: Path | None = None,
        *,
        what: str = "the text",
        limit: int = MAX_TEXT_BYTES,
    ) -> str:
        """Return the argument as it is. In a page, `-` never means standard input."""
        if not argument:
            raise BadInput("usage", f"There is nothing in {what}", "Type it")
        return argument

    def attachment(self, path: Path) -> File:
        raise BadInput("usage", "The page cannot name a file to send", "Use `algochat send`")

    def save_folder(self, given: Path | None) -> Path | None:
        return None

    @cached_property
    def household(self) -> Home:
        return self.served.acting_as(self.name)


# The type of `context` for an operation that only the console lists.
InConsole = Annotated[Visit, Parameter(parse=False)]
