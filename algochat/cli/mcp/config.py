"""The MCP server's TOML file: what the person who starts it decides, and the model cannot."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, create_model

from algochat import attachment
from algochat.agent.agent import Agent
from algochat.agent.tasks.arguments import arguments_model
from algochat.cli import catalog
from algochat.cli.config import blaming
from algochat.cli.mcp.folders import Folders
from algochat.cli.operation import McpTools
from algochat.cli.task_file import TaskFile
from algochat.errors import BadInput
from algochat.own_files import own_files
from algochat.tables import File, Seconds
from algochat.units import parse_amount

_TYPES = {"text": str, "path": str, "number": int, "file": attachment.File}


def _amount(text: str) -> str:
    parse_amount(text)
    return text


class Config(TaskFile):
    """The server's file. `config_model` adds a key for each package that offers tools."""

    files: Folders = Folders()
    allowance: Annotated[str, AfterValidator(_amount)] | None = None  # for prices, in any 24 hours
    # After this long the host gives up on a call. A minute is the default of most.
    host_timeout: Annotated[Seconds, Field(ge=1)] = 60

    @property
    def may_hire(self) -> bool:
        return bool(self.allowance and parse_amount(self.allowance))

    @property
    def answer_seconds(self) -> float:
        """Every call is answered within this, which leaves time for a busy machine."""
        return self.host_timeout * 5 / 6

    @property
    def wait_seconds(self) -> float:
        """The longest `timeout`, which leaves a tool the time to say why nothing came."""
        return self.host_timeout * 3 / 4

    @property
    def ask_seconds(self) -> float:
        """The longest `timeout` of a tool that sends a request, which takes some blocks to answer.

        So it is never below what the usual host allows. For a quicker host, the call goes on.
        """
        return max(self.wait_seconds, 45)

    def add_tasks(self, agent: Agent, file: Path) -> None:
        """Declare the tasks, with no function: their requests wait for the model to take them."""
        with blaming(file, "files"):  # only now is the agent's home known
            self.files.check()
        for name, task in self.tasks.items():
            types = {key: _TYPES[kind] for key, kind in task.arguments.items()}
            model = arguments_model(name, types)
            with blaming(file, f"tasks.{name}"):
                agent.add_task(name, model, scope=task.scope, description=task.description)


def config_model() -> type[Config]:
    keys: dict[str, Any] = {
        name: (Annotated[File, AfterValidator(partial(_protected, offer))] | None, None)
        for name, offer in offers()
    }
    return create_model("Config", __base__=Config, **keys)


def offers() -> Iterator[tuple[str, McpTools]]:
    """The tools that installed packages offer, each with the key that turns them on."""
    for name, declarations in catalog.plugins().items():
        if name not in Config.model_fields and not hasattr(Config, name):
            yield from ((name, offer) for offer in declarations if isinstance(offer, McpTools))


def _protected(offer: McpTools, file: Path) -> Path:
    if not file.exists():
        raise BadInput("bad_config", f"There is no {file}", "Give a path from this file's folder")
    own_files.configs.add(file)
    offer.protect(file)
    return file
