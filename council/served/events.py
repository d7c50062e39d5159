"""Turns what the agent, its seat and its tasks log into one line for each event."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from algochat.cli import Context

_log = logging.getLogger("council.served")
_SOURCES = ("algochat", "council")


@dataclass(frozen=True)
class Event:
    time: datetime
    level: str  # info, warning or error
    event: str  # such as ready, replied or stopped
    text: str
    address: str | None = None  # of whom it concerns

    def show(self, context: Context) -> None:
        style = {"info": "bold", "warning": "yellow"}.get(self.level, "red")
        context.say(
            (f"{self.time:%Y-%m-%dT%H:%M:%SZ} ", "dim"), (f"{self.event:<9} ", style), self.text
        )


def note(event: str, text: str, address: str | None = None, level: int = logging.INFO) -> None:
    """Log an event. What people said stays out of `text`, since a log is not sealed."""
    _log.log(level, "%s", text, extra={"event": event, "address": address})


@contextmanager
def watching(report: Callable[[Event], object]) -> Iterator[None]:
    """Pass on each event, from whichever thread logs it."""
    handler = _Handler(report)
    levels = {logger: logger.level for logger in map(logging.getLogger, _SOURCES)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)


class _Handler(logging.Handler):
    def __init__(self, report: Callable[[Event], object]) -> None:
        super().__init__()
        self._report = report

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            text += f": {type(error).__name__}: {error}"
        source = "council" if record.name.startswith("council") else "agent"
        self._report(
            Event(
                datetime.fromtimestamp(record.created, UTC),
                record.levelname.lower(),
                getattr(record, "event", source),
                text,
                getattr(record, "address", None),
            )
        )
