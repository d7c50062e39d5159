"""A request as its caller put it, and the checks that need no node."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from algochat.agent.grants.action import Action
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.tasks.declaration import check_name
from algochat.delegation.scope import parse_scopes
from algochat.errors import BadInput
from algochat.time_limit import TimeLimit
from algochat.units import parse_amount
from algochat.wire.payload import MAX_BODY_BYTES
from algochat.wire.request import (
    MAX_TIMEOUT_SECONDS,
)

NOT_SENT = "so the request was not sent, and nothing was paid for it"

Arguments = BaseModel | Mapping[str, Any]
OnSent = Callable[[str, int], None]  # given a job's id, and the microalgos that its request pays


@dataclass(frozen=True)
class OutgoingRequest:
    """A request as its caller put it. One `limit` covers every message that it takes."""

    to: str
    task: str
    arguments: bytes
    limit: TimeLimit
    pass_on: tuple[str, ...] = ()
    wait_for_approval: bool = True
    deputy: bool = False  # whether it may be made for a caller of this agent
    start_within: float | None = None  # seconds, if not those of `limit`
    parent: Action | None = None  # whose end cancels it
    on_sent: OnSent | None = None
    max_price: int | None = None  # microalgos
    allowance: Allowance | None = None
    on_behalf_of: str | None = None  # whose grants a deputy may pick, and whose share pays the fees

    def __post_init__(self) -> None:
        check_name(self.task)
        if len(self.arguments) * 3 // 4 > MAX_BODY_BYTES:  # even with its files packed
            message = f"The arguments and their files are over {MAX_BODY_BYTES:,} bytes"
            raise BadInput("too_large", message, "Ask for less at a time, or send a link")
        check_timeout(self.limit.seconds)
        if self.start_within is not None:
            check_timeout(self.start_within)

    def on_terms(
        self,
        max_price: str | None,
        allowance: Allowance | str | None,
        pass_on: str | Iterable[str],
        start_within: float | None,
        on_sent: OnSent | None,
    ) -> Self:
        """This request with the options that `ask` and `start` share. Raises BadInput."""
        return replace(
            self,
            max_price=None if max_price is None else parse_amount(max_price),
            allowance=None if allowance is None else Allowance.of(allowance),
            pass_on=parse_scopes(pass_on) if pass_on else (),
            start_within=start_within,
            on_sent=on_sent,
        )

    @property
    def may_pick_grant(self) -> bool:
        return not self.deputy or self.on_behalf_of is not None

    @property
    def start_limit(self) -> TimeLimit:
        """The time within which the task must start."""
        return TimeLimit(self.start_within or self.limit.seconds, self.limit.started)

    def preparing(self) -> AbstractAsyncContextManager[None]:
        """Keep to the time limit in a block that reads the chain before the request is sent."""
        return self.limit.for_node(NOT_SENT)


def check_timeout(seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        message = "A request needs a timeout, above zero and up to 30 days"
        raise BadInput("bad_timeout", message, "Give it in seconds")
    return seconds


def encode_arguments(arguments: Arguments | None) -> bytes:
    try:
        return to_json(arguments or {})
    except PydanticSerializationError:
        message = "The arguments cannot be written as JSON"
        raise BadInput("bad_arguments", message, "Pass a pydantic model or a plain dict") from None
