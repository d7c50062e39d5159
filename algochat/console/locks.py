"""The keys that browsers have unlocked.

A passphrase that is typed in the page opens its key for a short time, and gives that page a secret.
Only a request with the secret can sign, send or read as that key. The secret is kept in the page's
memory and nowhere else, since an agent with a shell can read whatever a browser stores.
"""

import asyncio
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from algochat.console.guard import is_same_secret
from algochat.console.home import ServedHome
from algochat.console.residents import MakeAgent, Resident
from algochat.errors import BadInput

OPEN_SECONDS = 600.0  # from the unlocking, however much the key is used
FREE_TRIES = 3  # Each wrong passphrase after these doubles the wait for the next try.
_LONGEST_WAIT_SECONDS = 60
_LOOK_SECONDS = 1  # between looks at the wall clock, which goes on while a machine sleeps
_FINISH_SECONDS = 30  # for what was pressed just before the key was locked


class Unlocked:
    """One key, open for one page."""

    def __init__(self, resident: Resident) -> None:
        self.resident = resident
        self.secret = secrets.token_urlsafe(32)
        self.until = time.time() + OPEN_SECONDS
        self._steady_until = time.monotonic() + OPEN_SECONDS  # in case the clock is put back
        self._locked = asyncio.Event()
        self._calls = 0

    @property
    def is_open(self) -> bool:
        in_time = time.time() < self.until and time.monotonic() < self._steady_until
        return in_time and not self._locked.is_set()

    def lock(self) -> None:
        self._locked.set()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1

    async def close_when_locked(self) -> None:
        try:
            while self.is_open:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._locked.wait(), _LOOK_SECONDS)
            deadline = time.monotonic() + _FINISH_SECONDS
            while self._calls and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            await self.resident.close()


class Locks:
    """Checks passphrases, one at a time, and forgets each key when its time is up."""

    def __init__(self, home: ServedHome, make: MakeAgent) -> None:
        self._home = home
        self._make = make
        self._unlocked: dict[asyncio.Task[None], Unlocked] = {}
        self._misses: dict[str, tuple[int, float]] = {}  # by name: how many, and the next try
        self._turn = asyncio.Lock()  # Argon2id takes 256 MiB.

    def held_by(self, given: Sequence[str]) -> dict[str, Unlocked]:
        """By name, the keys that these secrets are for."""
        return {
            each.resident.name: each
            for each in self._unlocked.values()
            if each.is_open and any(is_same_secret(secret, each.secret) for secret in given)
        }

    async def unlock(self, name: str, passphrase: str) -> Unlocked:
        """Raises BadInput."""
        keystore = self._home.keystore
        if not (entry := keystore.entry(name)) or not entry.is_protected:
            message = f"This home has no key called {name} with a passphrase"
            raise BadInput("no_agent", message, "Choose one from the list")
        if not passphrase:
            raise BadInput("passphrase_needed", "The passphrase is empty", "Type it")
        self._count_try(name)
        try:
            async with self._turn:
                identity = await asyncio.to_thread(keystore.open, name, entry, passphrase)
        except BadInput as error:
            if error.code == "wrong_passphrase":
                raise BadInput(error.code, error.message, "Type it again") from None
            raise
        self._misses.pop(name, None)
        unlocked = Unlocked(Resident(self._home, name, entry, identity, self._make))
        closing = asyncio.create_task(unlocked.close_when_locked())
        self._unlocked[closing] = unlocked
        closing.add_done_callback(self._unlocked.pop)
        return unlocked

    async def close(self) -> None:
        for unlocked in self._unlocked.values():
            unlocked.lock()
        await asyncio.gather(*self._unlocked)

    def _count_try(self, name: str) -> None:
        """A try counts as wrong until it proves right, so that many at once gain nothing."""
        misses, next_try = self._misses.get(name, (0, 0.0))
        if (left := next_try - time.monotonic()) > 0:
            message = f"The passphrase of {name} has been wrong {misses} times in a row"
            raise BadInput("too_many_tries", message, f"Try again in {math.ceil(left)} seconds")
        over = misses + 1 - FREE_TRIES
        wait = 0 if over < 0 else min(2 ** min(over + 1, 10), _LONGEST_WAIT_SECONDS)
        self._misses[name] = misses + 1, time.monotonic() + wait
