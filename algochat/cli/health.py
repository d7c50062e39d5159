"""What `doctor` reports. Other packages add checks of their own beside their operations."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from algochat.cli.context import Context

Status = Literal["ok", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    fix: str | None = None  # a shell command


class Checkup(NamedTuple):
    """Listed among the operations. `run` spends nothing, changes nothing and never prompts."""

    run: Callable[[Context], Awaitable[Sequence[Check]]]
