"""Turns what the gateway and its libraries log into lines that are safe to print."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from algochat.text import printable

# The SDK warns of each mistake that a client makes, and the client has been told of those.
_LEVELS = {
    "algochat.a2a": logging.INFO,
    "algochat": logging.WARNING,
    "a2a": logging.ERROR,
    "uvicorn": logging.ERROR,
}
_MAX_CHARACTERS = 500

log = logging.getLogger("algochat.a2a")

Lines = asyncio.Queue[tuple[str, str] | None]  # each one's level and text


class _Collector(logging.Handler):
    def __init__(self, lines: Lines) -> None:
        super().__init__()
        self._lines = lines
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.exc_info and (error := record.exc_info[1]):  # whose words may quote a request
            text += f": {type(error).__name__}"
        line = (record.levelname.lower(), printable(text[:_MAX_CHARACTERS]))
        self._loop.call_soon_threadsafe(self._lines.put_nowait, line)


@contextmanager
def logged() -> Iterator[Lines]:
    lines = Lines()
    collector = _Collector(lines)
    for name, level in _LEVELS.items():
        logging.getLogger(name).setLevel(level)
    loggers = [logging.getLogger(name) for name in _LEVELS if "." not in name]
    for logger in loggers:
        logger.addHandler(collector)
    try:
        yield lines
    finally:
        for logger in loggers:
            logger.removeHandler(collector)
