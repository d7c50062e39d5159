"""What a receiver knows about one request while it decides and works."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from algochat.delegation.grant import Grant
from algochat.wire.request import Notice


@dataclass
class Request:
    id: str
    caller: str
    task: str
    arguments: bytes  # JSON, as it came
    grant: Grant | None = None
    passed: Grant | None = None  # the part of it that the caller passed on to this agent
    deputy: bool = False
    tell: Callable[[Notice], Awaitable[object]] | None = None  # writes to a caller who is waiting

    # Filled in by the gate.
    verified: bool = False  # whether `grant` has passed a check, which an open task does not need
    parsed: BaseModel | None = None
    scopes: tuple[str, ...] = ()
    amount: int | None = None
    approved: set[str] = field(default_factory=set)  # scopes that people have approved for it

    def action(self) -> str:
        """The arguments with their defaults, in ASCII, where no character can hide or mislead."""
        with suppress(ValueError):  # a model may read what it cannot write
            if self.parsed is not None:
                return json.dumps(self.parsed.model_dump(mode="json", by_alias=True))
        return json.dumps(json.loads(self.arguments))
