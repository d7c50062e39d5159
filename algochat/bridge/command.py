"""The `bridge discord` command, and its log."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

from algochat.cli import Common, Context, Group, Operation
from algochat.errors import BadInput
from algochat.text import printable

# Below a warning, discord.py logs what was said.
_LEVELS = {"algochat": "WARNING", "algochat.bridge": "INFO", "discord": "WARNING"}


@dataclass(frozen=True)
class Entry:  # One line of the bridge's log. What was said in messages is not logged.
    level: str  # info, warning or error
    text: str
    time: datetime | None  # while it runs

    def show(self, context: Context) -> None:
        context.say((f"{self.time:%Y-%m-%dT%H:%M:%SZ} " if self.time else "", "dim"), self.text)


async def discord(
    file: Path, /, *, check: bool = False, sweep: bool = False, context: Common
) -> AsyncIterator[Entry]:
    """Let listed Discord users talk to an agent, run its tasks and answer its reviews.

    It runs until SIGTERM or Ctrl-C. The next start picks up what was said meanwhile.

    Args:
        file: The bridge's TOML file, which names the agent, the channel and the users.
        check: Only try the bot and the node, make the keys, and say what to set up. This is free.
        sweep: Only pay what the users' identities hold back to the bridge's own account.
    """
    if check and sweep:
        raise BadInput("usage", "--check and --sweep do not go together", "Give one")
    if not find_spec("discord"):
        fix = 'Install the extra: pip install ".[discord]" in a clone of the project'
        raise BadInput("no_discord", "The bridge needs discord.py, which is not installed", fix)
    import asyncio

    from algochat.bridge.bridge import Bridge

    bridge = Bridge(file, context)
    loop, entries = asyncio.get_running_loop(), asyncio.Queue[Entry | None]()

    def note(level: str, text: str) -> None:
        text = text.replace(bridge.token, "[token]") if bridge.token else text
        entry = Entry(level, printable(text), None if check or sweep else datetime.now(UTC))
        loop.call_soon_threadsafe(entries.put_nowait, entry)

    with _logging_to(note):
        work = asyncio.create_task(
            (bridge.check if check else bridge.sweep if sweep else bridge.run)()
        )
        work.add_done_callback(lambda _: loop.call_soon(entries.put_nowait, None))
        try:
            while entry := await entries.get():
                yield entry
            await work
        finally:
            work.cancel()
            await asyncio.wait([work])


@contextmanager
def _logging_to(note: Callable[[str, str], None]) -> Iterator[None]:
    class Noting(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            error = record.exc_info[1] if record.exc_info else None  # whose words may hold a URL
            source = "Discord: " if record.name.startswith("discord") else ""
            cause = f" ({type(error).__name__})" if error else ""
            note(record.levelname.lower(), source + record.getMessage() + cause)

    with ExitStack() as stack:
        for name, level in _LEVELS.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
            if "." not in name:
                logger.addHandler(handler := Noting())
                stack.callback(logger.removeHandler, handler)
        yield


OPERATIONS = (
    Group("bridge", "Make a chat channel an agent's front door."),
    Operation("bridge discord", discord),
)
