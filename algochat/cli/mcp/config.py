"""What the person who starts the server decides, and the model cannot."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from algochat.agent.agent import Agent
from algochat.cli.config import blaming
from algochat.cli.tables import ArgumentName, File, listed
from algochat.delegation.policy import Rule
from algochat.errors import BadInput

_KINDS = {"text": str, "path": str, "number": int}


def _existing(path: Path) -> Path:
    if not path.exists():
        raise BadInput("bad_config", f"There is no {path}", "Give a path from this file's folder")
    return path


Existing = Annotated[File, AfterValidator(_existing)]


class TaskConfig(BaseModel):
    scope: Annotated[list[str], BeforeValidator(listed)] = Field(min_length=1)
    description: str = ""
    arguments: dict[ArgumentName, Literal["text", "path", "number"]] = {}
    directory: Existing = Field(Path(), validate_default=True)


class Config(BaseModel):
    council: Existing | None = None
    tasks: dict[str, TaskConfig] = {}
    policy: list[Rule] = []
    default_action: Literal["proceed", "block"] = "proceed"

    def apply(self, agent: Agent, file: Path) -> None:
        """Declare the tasks, with no function: their requests wait for the model to take them."""
        for name, task in self.tasks.items():
            fields: dict[str, Any] = {key: _KINDS[kind] for key, kind in task.arguments.items()}
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            with blaming(file, f"tasks.{name}"):
                agent.add_task(name, model, scope=task.scope, description=task.description)
        with blaming(file, "policy"):
            agent.set_policy(self.policy, default=self.default_action)
