"""Asks the person at the terminal, if there is one. Nothing else waits for a key press."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from getpass import getpass

from algochat.errors import BadInput
from algochat.text import printable

forbidden = ContextVar("forbidden", default=False)  # set by --non-interactive


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y")


def is_possible() -> bool:
    if forbidden.get() or is_on("ALGOCHAT_NON_INTERACTIVE"):
        return False
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))


def ask(question: str, *, fix: str, secret: bool = False) -> str:
    """One line from the person. Raises BadInput with `fix` if nobody can be asked."""
    if is_possible():
        with interruptible():
            try:
                if secret:
                    return getpass(f"{printable(question)} ")
                print(printable(question), end=" ", file=sys.stderr, flush=True)
                return input()
            except EOFError:
                print(file=sys.stderr)
    raise BadInput("input_needed", f'Nobody is here to answer "{question}"', fix)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let signals end a blocking read. An event loop's handlers would wait for it to return."""
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.default_int_handler}
    if threading.current_thread() is not threading.main_thread():
        usual = {}
    before = {number: signal.signal(number, handler) for number, handler in usual.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
