"""The types that memory returns: an entry, a change to one, and what a change costs."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from algochat.wire.payment import ASSET_LOCK

Term = Literal["short", "long"]
SHORT_TERM = timedelta(weeks=1)


@dataclass(frozen=True)
class Entry:
    """A text under a key. In a library the text is its author's word, and no more."""

    key: str
    text: str = field(repr=False)
    author: str  # the address that stored it
    updated: datetime
    term: Term = "long"
    shared: bool = False  # with every contact
    contact: str | None = None  # whose conversation it belongs to
    room: str | None = None  # the id of the room whose library has it
    asset_id: int | None = None  # if it is on chain

    @property
    def expires(self) -> datetime | None:
        return self.updated + SHORT_TERM if self.term == "short" else None

    @property
    def locked_microalgos(self) -> int:
        """What its asset adds to the account's minimum balance, until it is forgotten."""
        return ASSET_LOCK if self.asset_id else 0


class Cost(NamedTuple):
    """What a write takes from the budget. Only the fee is gone for good."""

    fee_microalgos: int = 0
    locked_microalgos: int = 0  # added to the minimum balance; below zero when it is freed


@dataclass(frozen=True)
class Change:
    """A write that is done, and what it cost."""

    entry: Entry  # as it now is or, if it was forgotten, as it was
    txid: str | None = None  # if anything was sent
    fee_microalgos: int = 0
    locked_microalgos: int = 0  # added to the minimum balance; below zero when it is freed
