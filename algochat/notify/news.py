"""Names each event, and divides its fields into ids and content. It does no I/O."""

from dataclasses import asdict
from typing import Any, get_args

from algochat import events

KINDS = (
    *(f"review.{what}" for what in ("opened", "decided", "withdrawn")),
    *(f"job.{state}" for state in get_args(events.JobState)),
    "message.heard",
    "send.failed",
    "funds.low",
)
# These are words that somebody chose, and a stranger may have.
_CONTENT = ("task", "code", "reason")


def kind_of(event: events.Event) -> str | None:
    match event:
        case events.ReviewOpened():
            return "review.opened"
        case events.ReviewDecided():
            return "review.decided"
        case events.ReviewWithdrawn():
            return "review.withdrawn"
        case events.JobChanged():
            return f"job.{event.state}"
        case events.MessageHeard():
            return "message.heard"
        case events.SendSettled() if event.status != "sent":
            return "send.failed"
        case events.FundsLow():
            return "funds.low"
    return None


def fields_of(event: events.Event, *, content: bool) -> dict[str, Any]:
    left_out = ("number", "time", *(() if content else _CONTENT))
    return {name: value for name, value in asdict(event).items() if name not in left_out}
