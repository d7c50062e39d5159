"""What a person sees: lines on standard output, and progress on standard error."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from algochat.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live

Segment = str | tuple[str, str]  # text, or text and a style


class Screen:
    """Writes styled lines, and keeps them and any prompt clear of the spinners."""

    def __init__(self) -> None:
        self._spinners: list[Live] = []

    def line(self, segments: Sequence[Segment], indent: int, *, aside: bool = False) -> None:
        """Write a line to standard output, or to standard error if it is an `aside`."""
        styled = [(part, "") if isinstance(part, str) else part for part in segments]
        if not (indent or aside or (sys.stdout and sys.stdout.isatty())):  # no wrapping or colour
            print(printable("".join(part for part, _ in styled)).rstrip(), flush=True)
            return
        from rich.text import Text

        text = Text.assemble(*((printable(part), style) for part, style in styled))
        # On one terminal, only the spinner's own console can write above it.
        console = (
            self._errors if aside or (self._spinners and sys.stdout.isatty()) else self._output
        )
        for line in text.wrap(console, max(console.width - indent, 20)) if indent else [text]:
            line.rstrip()
            console.print(Text(" " * indent) + line, soft_wrap=True)

    @contextmanager
    def progress(self, text: str) -> Iterator[Callable[[str], None]]:
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("line", Text(printable(text)))
        live = Live(spinner, console=self._errors, transient=True, redirect_stdout=False)
        self._spinners.append(live)
        try:
            with live:
                yield lambda text: spinner.update(text=Text(printable(text)))
        finally:
            self._spinners.remove(live)

    @contextmanager
    def still(self) -> Iterator[None]:
        """Take the spinners away, for a prompt."""
        for live in reversed(self._spinners):
            live.stop()
        try:
            yield
        finally:
            for live in self._spinners:
                live.start()

    @cached_property
    def _output(self) -> "Console":
        from rich.console import Console

        return Console()

    @cached_property
    def _errors(self) -> "Console":
        from rich.console import Console

        return Console(stderr=True)
