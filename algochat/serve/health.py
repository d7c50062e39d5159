"""Lets another process ask whether a served agent is at work, with no key, node or port.

The server keeps a file in the home. It is empty while all is well, and otherwise says what is
wrong. Its time shows that the server is alive, and not stuck.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path

from algochat import AlgoChatError
from algochat.agent.settings import find_home
from algochat.cli import Context
from algochat.files import explained, make_private_directory, write_private

BEAT_SECONDS = 1.0
STALE_SECONDS = 15.0


class Heartbeat:
    """The health of the server that was started with this file, home and `--as`."""

    def __init__(self, file: Path, context: Context) -> None:
        key = os.fsencode(f"{file.resolve()}\0{context.name or ''}")
        self._path = find_home(context.home) / "health" / f"1-{sha256(key).hexdigest()[:32]}"

    def check(self) -> None:
        """Raises `unhealthy` unless the server is running and has no trouble."""
        with explained("read the served agent's health", "Run this as the user who serves it"):
            try:
                age, said = time.time() - self._path.stat().st_mtime, self._path.read_bytes()
            except FileNotFoundError:
                fix = "Start it, or give the same file, --home and --as"
                raise AlgoChatError("unhealthy", "The agent is not being served", fix) from None
        if abs(age) > STALE_SECONDS:
            message = f"The served agent has given no sign of life for {abs(age):.0f} seconds"
            raise AlgoChatError("unhealthy", message, "Start it again")
        if said:
            raise AlgoChatError("unhealthy", said.decode(errors="replace"), "See its log")

    @asynccontextmanager
    async def beating(self, trouble: Callable[[], str]) -> AsyncIterator[None]:
        """Keep the file up to date while this is open. `trouble` gives "" if there is none."""
        task = asyncio.create_task(self._beat(trouble))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            with suppress(OSError):
                self._path.unlink()

    async def _beat(self, trouble: Callable[[], str]) -> None:
        written = None
        while True:
            try:
                if (now := trouble()) == written:
                    os.utime(self._path)
                else:
                    make_private_directory(self._path.parent)
                    write_private(self._path, now.encode(errors="replace"))
                    written = now
            except OSError:  # the check fails meanwhile, as it should on a disk that is full
                written = None
            await asyncio.sleep(BEAT_SECONDS)
