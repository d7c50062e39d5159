"""The served agent's log, which has one line for each event.

The server and its council seat report their own lines. Those about jobs and reviews come from the
agent's events. Of what the libraries log, only warnings and errors are shown.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from algochat import AlgoChatError, events, format_amount
from algochat.cli import Context

MAX_UNTAKEN_JOBS = 10_000  # Beyond this the oldest is forgotten, and so its ending is logged.
_LOGGERS = ("algochat", "council", "mcp")
_LAST_EVENTS_SECONDS = 0.05  # to read what was stored just before the agent stopped


@dataclass(frozen=True)
class Event:  # One line of the log.
    time: datetime
    level: str  # info, warning or error
    event: str  # such as ready, replied or stopped
    text: str
    address: str | None = None  # of whom it concerns

    @classmethod
    def now(cls, event: str, text: str, address: str | None = None, level: str = "info") -> Self:
        return cls(datetime.now(UTC), level, event, text, address)

    def show(self, context: Context) -> None:
        style = {"info": "bold", "warning": "yellow"}.get(self.level, "red")
        context.say(
            (f"{self.time:%Y-%m-%dT%H:%M:%SZ} ", "dim"), (f"{self.event:<9} ", style), self.text
        )


class Reporter:
    """Passes each line of the log to `write`, which any thread may call."""

    def __init__(self, write: Callable[[Event], object]) -> None:
        self._write = write
        self._untaken: dict[str, None] = {}  # the jobs in the state `sent`, oldest first

    def note(self, event: str, text: str, address: str | None = None, level: str = "info") -> None:
        """Write a line. Keep what people said out of `text`, since the log is not encrypted."""
        self._write(Event.now(event, text, address, level))

    @asynccontextmanager
    async def following(self, stream: AsyncIterator[events.Event], own: str) -> AsyncIterator[None]:
        """While this is open, report the jobs and reviews of the agent whose address is `own`."""
        reading = asyncio.create_task(self._read(stream, own))
        try:
            yield
        finally:
            await asyncio.wait([reading], timeout=_LAST_EVENTS_SECONDS)
            reading.cancel()
            await asyncio.wait([reading])

    async def _read(self, stream: AsyncIterator[events.Event], own: str) -> None:
        while True:
            try:
                self._describe(await anext(stream), own)
            except AlgoChatError as error:
                if error.code != "events_missed":
                    return  # The agent has failed, and the server raises the same error.
                self.note("agent", str(error), level="warning")

    def _describe(self, event: events.Event, own: str) -> None:
        match event:
            case events.JobChanged(role="served", state="sent"):
                self._untaken[event.job] = None
                if len(self._untaken) > MAX_UNTAKEN_JOBS:
                    del self._untaken[next(iter(self._untaken))]
            case events.JobChanged(role="served"):
                was_untaken = event.job in self._untaken
                self._untaken.pop(event.job, None)
                # A job that ends untaken was blocked, or answered by another home with this key.
                if event.state == "accepted" or (was_untaken and event.state != "approval"):
                    return
                why = f" ({event.code})" if event.code else ""
                text = f"Task {event.task} for {event.peer}: {event.state}{why}"
                self.note("agent", text, event.peer)
            # In another agent's review, the task and the caller are whatever its sender wrote.
            case events.ReviewOpened() if event.receiver == own:
                text = f"Task {event.task} for {event.caller} waits for the review {event.review}"
                self.note("agent", text, event.caller)
            case events.FundsLow():
                text = f"Only {format_amount(event.spendable_microalgos)} is left to spend"
                self.note("agent", f"{text}. Fund {own}", level="warning")

    @contextmanager
    def diagnostics(self) -> Iterator[None]:
        """While this is open, the warnings and errors that the libraries log are lines too."""
        handler, loggers = _Diagnostics(self), [logging.getLogger(name) for name in _LOGGERS]
        for logger in loggers:
            logger.addHandler(handler)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeHandler(handler)


class _Diagnostics(logging.Handler):
    """Gives a reporter each warning or error that is logged."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(logging.WARNING)
        self._reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):
            text += f": {type(error).__name__}: {error}"
        library = record.name.partition(".")[0]
        source = "agent" if library == "algochat" else library
        self._reporter.note(source, text, level=record.levelname.lower())
