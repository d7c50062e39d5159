"""Decides when to settle a peer: to make the checks that its stored mail is waiting for.

Each contact is settled apart from the others, so one that is slow or fails delays nobody else.
Strangers share one queue, so that they cannot use up a public node's allowance.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from algochat.agent.classic.held import Held
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.peers.signers import CATCH_UP_SECONDS, Signers
from algochat.errors import NodeUnavailable, StoreUnavailable

STRANGERS_SECONDS = 2.0  # that a list of requests waits for each kind of check
MAX_STRANGERS_CHECKED = 16  # for one list of requests
_STRANGER_PAUSE_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0  # after a contact's checks have failed

_UNCHECKED_STRANGERS = """
    SELECT sender FROM messages LEFT JOIN signers ON address = sender
    WHERE state = 'request' AND messages.round > coalesce(signers.round, 0)
        AND sender NOT IN (SELECT address FROM rekeyed)
    GROUP BY sender ORDER BY max(id) DESC LIMIT ?
"""


class PeerChecks:
    def __init__(
        self, runtime: Runtime, signers: Signers, settle: Callable[[str], Awaitable[None]]
    ) -> None:
        self._runtime = runtime
        self._signers = signers
        self._settle = settle
        self._held = Held(runtime.db)
        self._running: dict[str, tuple[asyncio.Task[None], float]] = {}  # and when each began
        self._pauses: dict[str, float] = {}  # the last pause of each contact that has failed
        self._resting: set[str] = set()

    async def contacts(self, seconds: float = CATCH_UP_SECONDS, *, retry: bool = True) -> None:
        """Try each contact once, and wait until that try has ended or is `seconds` old.

        Without `retry`, those that have failed before are left to the background.
        """
        tried = set() if retry else set(self._pauses)
        while due := self._held.unsettled_contacts() - tried:
            tried |= due
            for task, began in list(map(self._start, due)):
                if (left := began + seconds - time.monotonic()) > 0:
                    await asyncio.wait([task], timeout=left)

    async def strangers(self) -> None:
        """Judge strangers' disputes, and check the newest, so that `accept` delivers at once."""
        runtime = self._runtime
        with suppress(TimeoutError, NodeUnavailable, StoreUnavailable):
            async with asyncio.timeout(STRANGERS_SECONDS):
                while self._held.next_stranger():
                    await self._settle_next_stranger()
        senders = [who for (who,) in runtime.db.rows(_UNCHECKED_STRANGERS, MAX_STRANGERS_CHECKED)]
        with suppress(TimeoutError, NodeUnavailable, StoreUnavailable):
            async with asyncio.timeout(STRANGERS_SECONDS):
                await self._signers.check(senders, runtime.cursors.position(runtime.address))

    async def watch(self) -> NoReturn:
        def due() -> set[str] | None:
            return self._held.unsettled_contacts() - self._resting - self._running.keys() or None

        strangers = self._runtime.spawn(self._watch_strangers())
        try:
            while True:
                for address in await self._runtime.until(due):
                    self._start(address)
        finally:
            strangers.cancel()

    def _start(self, contact: str) -> tuple[asyncio.Task[None], float]:
        if contact not in self._running:
            self._running[contact] = self._runtime.spawn(self._try(contact)), time.monotonic()
        return self._running[contact]

    async def _try(self, contact: str) -> None:
        def wake() -> None:
            self._resting.discard(contact)
            self._runtime.notify()

        try:
            while self._held.is_unsettled(contact):
                await self._settle(contact)
        except (NodeUnavailable, StoreUnavailable) as error:
            self._runtime.report((self, contact), error)
            if contact not in self._resting:
                pause = max(2 * self._pauses.get(contact, 0), _FIRST_PAUSE_SECONDS)
                self._pauses[contact] = min(pause, _LONGEST_PAUSE_SECONDS)
                self._resting.add(contact)
                asyncio.get_running_loop().call_later(self._pauses[contact], wake)
        else:
            self._runtime.report((self, contact), None)
            self._pauses.pop(contact, None)
        finally:
            del self._running[contact]

    async def _watch_strangers(self) -> NoReturn:
        while True:
            await self._runtime.until(self._held.next_stranger)
            await self._runtime.retry(self._settle_next_stranger)
            await asyncio.sleep(_STRANGER_PAUSE_SECONDS)

    async def _settle_next_stranger(self) -> None:
        if address := self._held.next_stranger():
            # It goes to the back of the queue, in case it fails or takes all the time there is.
            await self._runtime.store(partial(self._held.put_last, address), STORE_SECONDS)
            await self._settle(address)
