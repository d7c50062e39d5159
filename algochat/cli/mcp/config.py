"""What the person who starts the server decides, and the model cannot."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from algochat.agent.agent import Agent
from algochat.cli.config import MAX_CONFIG_BYTES, blaming
from algochat.cli.tables import ArgumentName, File, listed
from algochat.delegation.policy import Rule
from algochat.errors import BadInput
from algochat.files import read_text
from algochat.own_files import folders_of, named_files, own_files, scripts_of

_KINDS = {"text": str, "path": str, "number": int}


def _existing(path: Path) -> Path:
    if not path.exists():
        raise BadInput("bad_config", f"There is no {path}", "Give a path from this file's folder")
    return path


def _guard_council(file: Path) -> Path:
    """Its file and its minds' code are the agent's own before the first run, too."""
    own_files.configs.add(file)
    # A mistake in the file is explained when the council is convened.
    with suppress(BadInput, ValueError, TypeError, AttributeError):
        data = tomllib.loads(read_text(file, "the council's file", MAX_CONFIG_BYTES))
        for mind in (*data.get("seat", ()), data.get("summariser", {})):
            scripts = set()
            if command := mind.get("command"):
                scripts = scripts_of(command, file.parent)
                own_files.scripts.update(named_files(command, file.parent, every=True))
                own_files.code.add(file.parent)
            if source := mind.get("function", "").rpartition(":")[0]:
                module = source if source.endswith(".py") else f"{source.partition('.')[0]}.py"
                scripts.add(file.parent / module)
            own_files.scripts.update(scripts)
            own_files.code.update(folders_of(scripts))
    return file


Existing = Annotated[File, AfterValidator(_existing)]


class TaskConfig(BaseModel):
    scope: Annotated[list[str], BeforeValidator(listed)] = Field(min_length=1)
    description: str = ""
    arguments: dict[ArgumentName, Literal["text", "path", "number"]] = {}
    directory: Existing = Field(Path(), validate_default=True)


class Config(BaseModel):
    council: Annotated[Existing, AfterValidator(_guard_council)] | None = None
    tasks: dict[str, TaskConfig] = {}
    policy: list[Rule] | None = None
    default_action: Literal["proceed", "block"] | None = None

    def add_tasks(self, agent: Agent, file: Path) -> None:
        """Declare the tasks, with no function: their requests wait for the model to take them."""
        for name, task in self.tasks.items():
            fields: dict[str, Any] = {key: _KINDS[kind] for key, kind in task.arguments.items()}
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            with blaming(file, f"tasks.{name}"):
                agent.add_task(name, model, scope=task.scope, description=task.description)
