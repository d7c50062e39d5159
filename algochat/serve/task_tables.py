"""The schema of each kind of `[tasks.NAME]`, and the keys that all kinds share."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from algochat import BadInput
from algochat.a2a.remote_endpoint import A2AEndpoint
from algochat.cli import suggest
from algochat.cli.task_file import TaskTable
from algochat.models.process import MAX_OUTPUT_BYTES, require_program
from algochat.serve.arguments import Kind, check_command, placeholders
from algochat.tables import ArgumentName, Arguments, Seconds, Table, Variable, Words
from algochat.units import parse_amount
from algochat.wire.payload import MAX_BODY_BYTES
from council.minds.config import SandboxTable

BUILT_IN = ("recall", "remember", "forget", "tell_owner", "peer_job")  # tools that are no tasks
MIN_RESULT_BYTES = 256  # which leaves room for a result's keys, and something in them

Count = Annotated[int, Field(ge=0, strict=True)]


def _task_name(name: str) -> str:
    """Allow only what every model provider takes as a tool's name, since a task is a tool too."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) or name in BUILT_IN:
        fix = f"Use up to 64 letters, digits, - and _, and none of: {', '.join(BUILT_IN)}"
        raise BadInput("bad_task", "That name cannot be a task's", fix)
    return name


def _amount(text: str) -> str:
    if not parse_amount(text):
        raise BadInput("bad_amount", "A price is above zero", "Leave it out for a free task")
    return text


def _argument_kind(value: object) -> object:
    kinds = ("text", "path", "number", "stdin")
    if isinstance(value, list) and value and all(isinstance(choice, str) for choice in value):
        return tuple(value)
    if value not in kinds:
        message = "An argument is text, path, number, stdin or a list of choices"
        raise BadInput("bad_task", message, 'Write one, such as "text"')
    return value


TaskName = Annotated[str, AfterValidator(_task_name)]


class Terms(Table):
    """The keys of every task: who may ask for it, at what price, and how it is stopped."""

    scope: Words = ()
    contacts: bool = False
    public: bool = False
    price: Annotated[str, AfterValidator(_amount)] | None = None
    free_per_day: Annotated[Count, Field(ge=1, le=10**9)] | None = None
    max_result_bytes: Annotated[Count, Field(ge=MIN_RESULT_BYTES, le=MAX_BODY_BYTES)] | None = None
    description: str = ""
    seconds: Seconds = 300
    repeatable: bool = False
    must_finish: bool = False
    in_rooms: Literal["private", "shared", "hidden"] | None = None

    @property
    def has_slash_command(self) -> bool:
        """A public task has one only if the file says so, since no post counts as a request."""
        return self.in_rooms != "hidden" if self.in_rooms else not self.public

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        ways = [f"`{key}`" for key in ("scope", "contacts", "public") if getattr(self, key)]
        for key in ("price", "free_per_day"):
            if getattr(self, key) and not self.public:
                fix = f"Write `public = true`{f' in place of {ways[0]}' if ways else ''}"
                message = f"Only a public task has a `{key}`"
                raise BadInput("bad_task", message, f"{fix}, or remove `{key}`")
        if not ways:
            fix = 'Add a scope, such as scope = "read", or `contacts = true` or `public = true`'
            raise BadInput("bad_task", "Nothing says who may ask for this task", fix)
        if len(ways) > 1:
            fix = "Keep one. To offer the same work on other terms, declare a second task"
            raise BadInput("bad_task", f"{' and '.join(ways)} each say who may ask", fix)
        if self.price and self.has_slash_command:
            message = "A task with a `price` has no slash command, since a post cannot pay"
            raise BadInput("bad_task", message, "Remove `in_rooms`")
        return self


class CommandTable(Terms, TaskTable, SandboxTable):
    """A task that runs a command, which allows two more kinds of argument."""

    command: Arguments
    arguments: Mapping[ArgumentName, Annotated[Kind, PlainValidator(_argument_kind)]] = {}  # type: ignore[assignment]
    check: Arguments | None = None
    env: tuple[Variable, ...] = ()
    max_output_bytes: Annotated[Count, Field(le=MAX_OUTPUT_BYTES)] = 8000  # about two notes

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


class FunctionTable(Terms):
    """A task that calls a Python function."""

    function: str


class A2ATable(Terms):
    """A task that an A2A server does."""

    a2a: A2AEndpoint


# Each kind of `[tasks.NAME]`, under the key that chooses it.
TABLES: dict[str, type[Terms]] = {
    "command": CommandTable,
    "function": FunctionTable,
    "a2a": A2ATable,
}


def _of_its_kind(value: object, info: ValidationInfo) -> Terms:
    if not isinstance(value, dict):
        raise BadInput("bad_task", "A task is a table", "Write it as a [section] or in { }")
    kinds = [key for key in TABLES if key in value]
    if len(kinds) > 1:
        raise BadInput("bad_task", f"{' and '.join(kinds)} are different tasks", "Keep one")
    tables = [TABLES[kind] for kind in kinds or TABLES]
    known = dict.fromkeys(key for table in tables for key in table.model_fields)
    for key in (key for key in value if key not in known):
        if owners := [kind for kind, table in TABLES.items() if key in table.model_fields]:
            raise BadInput("bad_task", f"Only a task with `{owners[0]}` has `{key}`", "Remove it")
        fix = suggest(key, known, "Remove it, or move it above the first [section]")
        raise BadInput("bad_task", f"`{key[:40]}` is not a setting of a task", fix)
    if not kinds:
        fix = f"Add one of: {', '.join(TABLES)}"
        raise BadInput("bad_task", "Nothing says what this task does", fix)
    return tables[0].model_validate(value, context=info.context)


AnyTable = Annotated[Terms, PlainValidator(_of_its_kind)]
