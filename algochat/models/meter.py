"""Counts the tokens that a mind uses, and holds it to its allowance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from algochat.errors import AlgoChatError

_CURRENT: ContextVar["Meter"] = ContextVar("meter")
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Usage(BaseModel):
    """The tokens and money that a mind reports having used since its last report."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True)

    tokens: _Count = 0
    microdollars: _Count = 0


@dataclass
class Meter:
    """One turn's count. A mind finds it with `Meter.current()`, from any task or thread."""

    limit: int | None = None
    tokens: int = 0  # read and written, together
    dollars: float = 0  # where the model's price is known
    capped: bool = False  # the limit has turned a call away

    @staticmethod
    def current() -> "Meter":
        """Outside a council this is a new meter with no limit."""
        return _CURRENT.get(None) or Meter()

    @staticmethod
    def usage(meters: Sequence["Meter"]) -> Usage:
        """What these come to, as it is posted."""
        return Usage(
            tokens=sum(meter.tokens for meter in meters),
            microdollars=round(sum(meter.dollars for meter in meters) * 1e6),
        )

    @contextmanager
    def running(self) -> Iterator[Self]:
        token = _CURRENT.set(self)
        try:
            yield self
        finally:
            _CURRENT.reset(token)

    def allow(self, tokens: int) -> int | None:
        """Ask before a call that needs at least this many. Raises if they are not to be had.

        Returns how many are left over and above them, or None if there is no limit.
        """
        if self.limit is None:
            return None
        if (spare := self.limit - self.tokens - tokens) < 0:
            self.capped = True
            raise AlgoChatError("token_cap", "The cap on tokens is reached", "Raise max_tokens")
        return spare

    def spend(self, tokens: int, dollars: float = 0) -> None:
        """Report a call, whether or not its answer was usable."""
        self.tokens += max(int(tokens), 0)
        self.dollars += max(dollars, 0)
