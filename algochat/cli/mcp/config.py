"""What the person who starts the server decides, and the model cannot."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    create_model,
)

from algochat.agent.agent import Agent
from algochat.delegation.policy import Rule
from algochat.errors import BadInput
from algochat.files import expand

_KINDS = {"text": str, "path": str, "number": int}


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    found: Path = (info.context or {}).get("directory", Path()) / expand(path)
    if not found.exists():
        raise BadInput("bad_config", f"There is no {found}", "Give a path from this file's folder")
    return found.resolve()


def _argument_name(name: str) -> str:
    if not name.isidentifier() or name.startswith(("_", "model_")) or hasattr(BaseModel, name):
        raise BadInput("bad_task", "That cannot be an argument's name", "Choose another")
    return name


Existing = Annotated[Path, AfterValidator(_beside_the_file)]
Scopes = Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class TaskConfig(BaseModel):
    scope: Scopes = Field(min_length=1)
    description: str = ""
    arguments: dict[
        Annotated[str, AfterValidator(_argument_name)], Literal["text", "path", "number"]
    ] = {}
    directory: Existing = Field(Path(), validate_default=True)


class Config(BaseModel):
    council: Existing | None = None
    tasks: dict[str, TaskConfig] = {}
    policy: list[Rule] = []
    default_action: Literal["proceed", "block"] = "proceed"

    def apply(self, agent: Agent) -> None:
        """Declare the tasks, with no function: their requests wait for the model to take them."""
        for name, task in self.tasks.items():
            fields: dict[str, Any] = {key: _KINDS[kind] for key, kind in task.arguments.items()}
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            try:
                agent.add_task(name, model, scope=task.scope, description=task.description)
            except BadInput as error:
                raise BadInput(error.code, f"`tasks.{name}`: {error.message}", error.fix) from None
        agent.set_policy(self.policy, default=self.default_action)
