"""Asks the person at the terminal, if there is one. Nothing else waits for a key press."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

from algochat.errors import BadInput
from algochat.text import printable

if TYPE_CHECKING:
    from algochat.keyboard import PosixKeyboard, WindowsKeyboard

_PASTE_SECONDS = 0.2  # a pause this long is the end of what was pasted
_CLEAR = "\x1b[H\x1b[J"  # and not "2J", for which some terminals save the screen as scrollback
_SECOND_SCREEN, _FIRST_SCREEN = f"\x1b[?1049h{_CLEAR}", f"{_CLEAR}\x1b[?1049l"

# The command line sets both of these. `forbidden` is True under --non-interactive.
# `pause_spinner` gives a context manager that hides the spinner while a question is on the screen.
forbidden = ContextVar("forbidden", default=False)
pause_spinner: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar(
    "pause_spinner"
)


def is_on(variable: str) -> bool:
    """Whether an environment variable is set to a word for yes."""
    return os.environ.get(variable, "").lower() in ("1", "true", "t", "yes", "y")


def is_input() -> bool:
    """Whether reading standard input would wait for a keyboard."""
    return bool(sys.stdin and sys.stdin.isatty())


def is_attended() -> bool:
    """Whether a person is at the terminal and may be asked."""
    if forbidden.get() or is_on("ALGOCHAT_NON_INTERACTIVE"):
        return False
    return is_input() and bool(sys.stderr and sys.stderr.isatty())


def ask(question: str, *, fix: str, secret: bool = False) -> str:
    """One line from the person. Raises BadInput with `fix` if nobody answers."""
    from getpass import getpass

    with _waiting(question, fix):
        if secret:
            return getpass(f"{printable(question)} ")
        _tell(question, end=" ")
        return input()


def ask_hidden_lines(question: str, *, fix: str, enough: Callable[[str], bool]) -> str:
    """Read lines without showing them, until the text is `enough` or a line is empty.

    All of a paste is taken, or the rest of it would go to the shell and into its history.
    """
    keyboard, text = _keyboard(), ""
    with _waiting(question, fix), keyboard.hidden():
        try:
            _tell(question, end=" ")
            while line := keyboard.read_hidden_line():
                text += line
                done = enough(text) or not line.strip()
                if done and not keyboard.has_input(_PASTE_SECONDS):
                    break
        finally:
            _tell("")
        return text


@contextmanager
def showing_secret(lines: Iterable[str]) -> Iterator[None]:
    """Show lines until the block ends, on the terminal's second screen, which has no scrollback."""
    has_screen = os.environ.get("TERM", "dumb") != "dumb" or "WT_SESSION" in os.environ
    with pause_spinner.get(nullcontext)():
        try:
            print(_SECOND_SCREEN * has_screen, end="", file=sys.stderr)
            for line in lines:
                _tell(line)
            yield
        finally:
            print(_FIRST_SCREEN * has_screen, end="", file=sys.stderr, flush=True)
            if not has_screen:
                _tell("This terminal cannot hide that again, so clear its scrollback.")


async def ask_meanwhile(question: str) -> str:
    """As `read_line`, with a prompt. What is typed before it, or is left unsent, is dropped."""
    line = ""
    with pause_spinner.get(nullcontext)():
        discard_typed()
        _tell(question, end=" ")
        try:
            return (line := await read_line())
        finally:
            discard_typed()  # or it would go to the shell
            if not line.endswith("\n"):
                _tell("")


async def read_line() -> str:
    """One typed line, or "" at the end of input. Other work goes on, and it can be cancelled."""
    return await _keyboard().read_line()


def discard_typed() -> None:
    """Drop what has been typed and not read yet."""
    _keyboard().discard()


def read_input(what: str, size: int) -> bytes:
    """Up to `size` bytes of standard input, which a person may have to type."""
    if not is_input():
        return sys.stdin.buffer.read(size) if sys.stdin else b""
    request = f"Type {what}, then {_keyboard().END_OF_INPUT} on a line of its own:"
    with _waiting(request, f"Give {what} as an argument, in a file or through a pipe"):
        _tell(request)
        return sys.stdin.buffer.read(size)


def warn(text: str) -> None:
    """Say why a question is asked again."""
    with pause_spinner.get(nullcontext)():
        _tell(text)


def _keyboard() -> "PosixKeyboard | WindowsKeyboard":
    from algochat.keyboard import PosixKeyboard, WindowsKeyboard

    return WindowsKeyboard() if sys.platform == "win32" else PosixKeyboard()


@contextmanager
def _waiting(question: str, fix: str) -> Iterator[None]:
    """Wrap a read from the keyboard so that it can be interrupted, and fails as BadInput."""
    unanswered = BadInput("input_needed", f'Nobody is here to answer "{question}"', fix)
    if not is_attended():
        raise unanswered
    # An event loop's own signal handlers would wait for the read to return.
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        with pause_spinner.get(nullcontext)():
            yield
    except EOFError:
        _tell("")
        raise unanswered from None
    except UnicodeDecodeError:
        raise BadInput("bad_text", "What was typed is not UTF-8", "Type it again") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def _tell(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)
