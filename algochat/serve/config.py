"""The schema of a served agent's TOML file."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from algochat import BadInput
from algochat.agent.receiving.handlers import CONCURRENCY, MAX_CONCURRENCY
from algochat.cli.task_file import TaskFile, TaskTable
from algochat.models.process import MAX_OUTPUT_BYTES, require_program
from algochat.serve.arguments import Kind, check_command, placeholders
from algochat.tables import ArgumentName, Arguments, File, Seconds, Table, Variable, Words
from council.minds.config import MindConfig, SandboxTable

BUILT_IN = ("recall", "remember", "forget", "tell_owner")  # the names of tools that are no tasks

Toolkit = Literal["memory", "owner", "tasks"]
Count = Annotated[int, Field(ge=0, strict=True)]


def _kind(value: object) -> object:
    kinds = ("text", "path", "number", "stdin")
    if isinstance(value, list) and value and all(isinstance(choice, str) for choice in value):
        return tuple(value)
    if value not in kinds:
        message = "An argument is text, path, number, stdin or a list of choices"
        raise BadInput("bad_task", message, 'Write one, such as "text"')
    return value


class Contact(Table):
    """An entry of `[contacts]`. The file may give just the address in place of a table."""

    address: str
    psk_file: File | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: object) -> object:
        return {"address": value} if isinstance(value, str) else value


class TaskConfig(TaskTable, SandboxTable):
    """A task that runs a command, which allows two more kinds of argument."""

    command: Arguments
    arguments: Mapping[ArgumentName, Annotated[Kind, PlainValidator(_kind)]] = {}  # type: ignore[assignment]
    check: Arguments | None = None
    seconds: Seconds = 300
    env: tuple[Variable, ...] = ()
    max_output_bytes: Annotated[Count, Field(le=MAX_OUTPUT_BYTES)] = 8000  # about two notes
    repeatable: bool = False
    must_finish: bool = False
    in_rooms: Literal["private", "shared", "hidden"] = "private"

    @property
    def commands(self) -> list[tuple[str, ...]]:
        return [self.command, self.check] if self.check else [self.command]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if list(self.arguments.values()).count("stdin") > 1:
            raise BadInput("bad_task", "Two arguments go to standard input", "Keep one")
        for command in self.commands:
            check_command(command, self.arguments)
            if not placeholders(command[0]):
                require_program(command[0], self.directory)
        return self


def _task_name(name: str) -> str:
    """Allow only what every model provider takes as a tool's name, since a task is a tool too."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) or name in BUILT_IN:
        fix = f"Use up to 64 letters, digits, - and _, and none of: {', '.join(BUILT_IN)}"
        raise BadInput("bad_task", "That name cannot be a task's", fix)
    return name


class AgentConfig(TaskFile, MindConfig):
    """The whole of a served agent's file."""

    name: str | None = None
    description: str | None = None
    skills: Words = ()
    budget: str | None = None
    contact_budget: str | None = None
    poll: str | None = None
    owner: str | None = None
    replies: bool = True
    history: Annotated[Count, Field(le=1000)] = 40
    concurrency: Annotated[Count, Field(ge=1, le=MAX_CONCURRENCY)] = CONCURRENCY
    daily_messages: Count = 200
    daily_posts: Count = 400
    tools: tuple[Toolkit, ...] = ("memory", "owner", "tasks")
    contacts: dict[str, Contact] = Field(default_factory=dict)
    roots: dict[str, Words] = Field(default_factory=dict)
    tasks: Mapping[Annotated[str, AfterValidator(_task_name)], TaskConfig] = {}

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.has_mind and not self.tasks:
            fix = 'Give it a mind, such as model = "ollama:qwen3", or a table [tasks.NAME]'
            raise BadInput("bad_config", "This agent would have nothing to do", fix)
        return self
