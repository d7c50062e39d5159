"""One declaration for each thing that the tool can do."""

import re
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from algochat.cli.context import Result
from algochat.errors import BadInput

_LARGEST = 2**53  # what JSON carries exactly
_SURROGATE = re.compile("[\ud800-\udfff]")  # what Python makes of an argument's stray bytes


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
    """Refuse the values that parse, and that no operation can use. Raises BadInput."""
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
