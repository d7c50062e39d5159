"""The declarations from which the command line, `doctor` and the MCP server are built."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from algochat.cli.context import Context, Result
from algochat.errors import BadInput

_LARGEST = 2**53  # JSON readers may round a larger integer.
_SURROGATE = re.compile("[\ud800-\udfff]")  # Python's stand-ins for bytes that are not UTF-8


class Operation(NamedTuple):
    """`run` has typed parameters and a keyword-only `context`, and returns or yields results.

    Its signature and docstring give the command, its help and its schemas. It imports what it
    needs when it runs, so that `--help` stays quick. An async generator is a stream: each result
    is written before it is resumed, and SIGINT or SIGTERM ends it with status 0.
    """

    command: str  # such as "send" or "council verify"
    run: Callable[..., Coroutine[Any, Any, Result] | AsyncIterator[Result]]
    result: str | None = None  # "module:Class", if it is too slow to import for the annotation


def check_arguments(arguments: Mapping[str, object]) -> None:
    """Raise BadInput for text that is not UTF-8, and for a number that JSON cannot carry."""
    for name, given in arguments.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, str) and _SURROGATE.search(value):
                raise BadInput("bad_text", f"`{name}` is not UTF-8", "Give it as UTF-8")
            if isinstance(value, int | float) and not abs(value) <= _LARGEST:
                fix = f"Give a number up to {_LARGEST:,}"
                raise BadInput("usage", f"`{name}` is too large, or is no number", fix)


class Group(NamedTuple):
    """The help for a word that several commands start with. It is listed among the operations."""

    command: str
    help: str


Status = Literal["ok", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Check:  # One line of the report of `algochat doctor`.
    name: str
    status: Status
    detail: str
    fix: str | None = None  # a shell command


class Checkup(NamedTuple):
    """Listed among the operations. `run` spends nothing, changes nothing and never prompts."""

    run: Callable[[Context], Awaitable[Sequence[Check]]]


class McpTool(NamedTuple):
    """One of the package's own operations, and the only parameters that a model may give it."""

    command: str
    parameters: Sequence[str] = ()
    read_only: bool = False  # any other tool is refused while the model holds a caller's task
    foreign: bool = True  # its results and errors may quote someone else, and are marked so


class McpTools(NamedTuple):
    """Listed among the operations. A model has none of the tools until a person turns them on.

    The person does so in the server's file, with a key that is named after the package's entry
    point and gives the path of a file. Each tool gets that path in `file_parameter`.
    """

    tools: Sequence[McpTool]
    file_parameter: str
    # Called with the path as the server starts, to add what the file names to `own_files`.
    protect: Callable[[Path], object] = lambda file: None


class Exit(IntEnum):
    """The process's status. A result chooses one by having an `exit_code` property."""

    OK = 0
    FAILED = 1
    USAGE = 2
    REFUSED = 3
    NETWORK = 4
    NO = 5  # it ran to the end, and the answer is no: a council rejected, or a check failed
    UNDECIDED = 6  # there is no answer yet: no reply in time, no verdict or no approval
    INTERRUPTED = 130
    TERMINATED = 143
