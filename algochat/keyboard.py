"""The two ways to read a keyboard: a POSIX terminal's, and the Windows console's.

Each imports its system's module on use, since the other system does not have it.
"""

import asyncio
import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

_LINE_BYTES = 1 << 16
_POLL_SECONDS = 0.02


class PosixKeyboard:
    """Standard input as a terminal, which edits each line before we get it."""

    END_OF_INPUT = "Ctrl-D"

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Keep what is typed off the screen during the block."""
        import termios

        usual, hidden = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
        hidden[3] &= ~termios.ECHO
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, hidden)
        try:
            yield
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, usual)

    def read_hidden_line(self) -> str:
        return self._read()

    async def read_line(self) -> str:
        """This uses no thread, since one that is blocked in a read could not be cancelled."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(sys.stdin.fileno())
        return self._read()

    def has_input(self, seconds: float) -> bool:
        return bool(select.select([sys.stdin], [], [], seconds)[0])

    def discard(self) -> None:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def _read(self) -> str:
        return os.read(sys.stdin.fileno(), _LINE_BYTES).decode(errors="replace")


class WindowsKeyboard:
    """The console, which gives one key at a time and shows nothing, so lines are edited here."""

    END_OF_INPUT = "Ctrl-Z"

    def __init__(self) -> None:
        self._console = import_module("msvcrt")
        self._line = ""

    def hidden(self) -> AbstractContextManager[None]:
        return nullcontext()

    def read_hidden_line(self) -> str:
        while (line := self._take_key(show=False)) is None:
            pass
        return line

    async def read_line(self) -> str:
        while True:
            if not self._console.kbhit():
                await asyncio.sleep(_POLL_SECONDS)
            elif (line := self._take_key(show=True)) is not None:
                return line

    def has_input(self, seconds: float) -> bool:
        if not self._console.kbhit():
            time.sleep(seconds)
        return bool(self._console.kbhit())

    def discard(self) -> None:
        while self._console.kbhit():
            self._console.getwch()

    def _take_key(self, *, show: bool) -> str | None:
        """Wait for a key. Returns the line if that ends it, and "" if it ends the input."""
        shown, line = "", None
        match key := self._console.getwch():
            case "\x03":
                raise KeyboardInterrupt
            case "\x1a":
                line = ""
            case "\r" | "\n":
                shown, line, self._line = "\n", f"{self._line}\n", ""
            case "\b":
                shown, self._line = "\b \b" if self._line else "", self._line[:-1]
            case "\0":  # A function key comes as two characters.
                self._console.getwch()
            case "\xe0" if self._console.kbhit():  # So does an arrow, but this alone is a letter.
                self._console.getwch()
            case _ if key.isprintable():
                shown, self._line = key, self._line + key
        if show:
            print(shown, end="", file=sys.stderr, flush=True)
        return line
