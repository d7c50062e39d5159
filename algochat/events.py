"""What `Agent.events()` reports. An event holds ids and states, and never what a message said."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

JobState = Literal[
    "sent",
    "accepted",
    "approval",
    "running",
    "question",
    "done",
    "failed",
    "refused",
    "cancelled",
    "expired",
]


@dataclass(frozen=True, kw_only=True)
class Event:
    """A change that is stored in the home. Each event's `number` is one more than the last's."""

    number: int = 0
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, kw_only=True)
class MessageHeard(Event):
    """A message or a room's post has reached the inbox. `Agent.message(txid)` gives it."""

    txid: str
    sender: str


@dataclass(frozen=True, kw_only=True)
class SendSettled(Event):
    """A message or a post from this home is confirmed, or never will be."""

    txid: str
    earlier_txids: tuple[str, ...] = ()  # that it had before, if it had to be signed again
    receiver: str
    status: Literal["sent", "refused", "expired"]
    round: int | None = None  # if it was sent
    reason: str | None = None  # if it was not


@dataclass(frozen=True, kw_only=True)
class JobChanged(Event):
    """A job, which is one use of a task, has reached a new state."""

    job: str  # the id of its request
    role: Literal["asked", "served"]  # whether this agent asked for it, or serves it
    peer: str  # the agent on the other side
    task: str
    state: JobState
    code: str | None = None  # the error's code, if it has ended with one


@dataclass(frozen=True, kw_only=True)
class ReviewOpened(Event):
    """An action waits for people to approve it. `await Agent.review(review)` gives it."""

    review: str
    receiver: str  # the agent that would carry it out, which may be this one
    caller: str
    task: str


@dataclass(frozen=True, kw_only=True)
class ReviewDecided(Event):
    """One of this agent's own reviews has been approved or denied, or has run out of time."""

    review: str
    receiver: str  # this agent
    outcome: Literal["approved", "denied", "expired"]


@dataclass(frozen=True, kw_only=True)
class ReviewWithdrawn(Event):
    """A review needs no answer any more: its job has ended, or its grant was revoked."""

    review: str
    receiver: str


@dataclass(frozen=True, kw_only=True)
class FundsLow(Event):
    """What the account can spend has fallen under the amount that `account.warn_below` sets."""

    spendable_microalgos: int
    threshold_microalgos: int


__all__ = [
    "Event",
    "FundsLow",
    "JobChanged",
    "JobState",
    "MessageHeard",
    "ReviewDecided",
    "ReviewOpened",
    "ReviewWithdrawn",
    "SendSettled",
]
