"""The served agent's log, which has one line for each event."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from algochat.cli import Context

_LOGGERS = ("algochat", "council")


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


class Reporter:
    """Passes each line of the log to `write`, which any thread may call."""

    def __init__(self, write: Callable[[Event], object]) -> None:
        self._write = write

    def note(self, event: str, text: str, address: str | None = None, level: str = "info") -> None:
        """What people said stays out of `text`, since a log is not sealed."""
        self._write(Event(datetime.now(UTC), level, event, text, address))

    @contextmanager
    def diagnostics(self) -> Iterator[None]:
        """While this is open, the warnings and errors that the libraries log are lines too."""
        handler, loggers = _Diagnostics(self), [logging.getLogger(name) for name in _LOGGERS]
        level = loggers[0].level
        loggers[0].setLevel(logging.INFO)  # at which the agent logs its decisions on tasks
        for logger in loggers:
            logger.addHandler(handler)
        try:
            yield
        finally:
            loggers[0].setLevel(level)
            for logger in loggers:
                logger.removeHandler(handler)


class _Diagnostics(logging.Handler):
    """Gives a reporter each warning or error that is logged."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(logging.INFO)
        self._reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            text += f": {type(error).__name__}: {error}"
        source = "council" if record.name.startswith("council") else "agent"
        self._reporter.note(source, text, level=record.levelname.lower())
