"""Makes the checks that a peer's stored mail is waiting for, and then delivers it.

Nobody looks up a stranger's key or searches its account for a rekeying. So when it becomes a
contact, or its key is disputed, its mail waits until that is done.

Each contact is checked apart from the others, so one that is slow or fails delays nobody else.
Strangers share one queue, so that they cannot use up a public node's allowance.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn

from algochat.agent.classic.held import CHECK_DUE, HeldEnvelopes
from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.messages.requests import MessageRequests
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import CATCH_UP_SECONDS, Signers
from algochat.agent.receiving.filing import NewFiling
from algochat.agent.rooms.hearing import Hearing
from algochat.errors import NodeUnavailable, StoreUnavailable

STRANGERS_SECONDS = 2.0  # how long a list of requests waits for each kind of check
MAX_STRANGERS_CHECKED = 16  # for one list of requests
_STRANGER_PAUSE_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0  # after a contact's checks have failed


class PeerChecker:
    """Checks a peer's account and key, and delivers its mail. `CheckSchedule` says when."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        contacts: Contacts,
        signers: Signers,
        requests: MessageRequests,
        known_keys: KnownKeys,
        keys: ClassicKeys,
        held: HeldEnvelopes,
        hearing: Hearing,
        new_filing: NewFiling,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._contacts = contacts
        self._signers = signers
        self._requests = requests
        self._known_keys = known_keys
        self._keys = keys
        self._held = held
        self._hearing = hearing
        self._new_filing = new_filing

    async def check(self, address: str) -> None:
        if is_heard := self._contacts.hears(address):
            await self._check_accounts([address])
            for room in self._hearing.rooms_waiting_for(address):
                await self._hearing.release(room)
        known = self._known_keys.get(address)
        if known and not known.is_pinned and is_heard:
            known = await self._keys.look_up(address)
        if known:
            await self._keys.judge(address, known.key)

        def deliver() -> None:
            if self._contacts.hears(address) and not is_heard:
                return  # it was trusted meanwhile, so the checks are still to be made
            self._held.mark_checked(address)
            self._requests.hear(address, stop_at_classic=self._known_keys.is_unpinned(address))
            self._new_filing().take_held(self._held.take(address))

        await self._runtime.store(deliver, STORE_SECONDS)

    async def check_newest_strangers(self) -> None:
        """Check the newest strangers for a rekeying now, so that `accept` delivers at once."""
        await self._check_accounts(self._requests.unchecked_senders(MAX_STRANGERS_CHECKED))

    async def _check_accounts(self, addresses: list[str]) -> None:
        await self._signers.check(addresses, self._cursors.position(self._runtime.address))


class CheckSchedule:
    """Works through the peers that wait for a check: in the background, and when asked."""

    def __init__(self, runtime: Runtime, held: HeldEnvelopes, checker: PeerChecker) -> None:
        self._runtime = runtime
        self._held = held
        self._checker = checker
        self._running: dict[str, tuple[asyncio.Task[None], float]] = {}  # and when each began
        self._pauses: dict[str, float] = {}  # the last pause of each contact that has failed
        self._paused: set[str] = set()

    async def contacts(self, seconds: float = CATCH_UP_SECONDS, *, retry: bool = True) -> None:
        """Try each contact once, and wait until that try has ended or is `seconds` old.

        Without `retry`, those that have failed before are left to the background.
        """
        tried = set() if retry else set(self._pauses)
        while due := self._held.contacts_to_check() - tried:
            tried |= due
            for task, began in list(map(self._start, due)):
                if (left := began + seconds - time.monotonic()) > 0:
                    await asyncio.wait([task], timeout=left)

    async def strangers(self) -> None:
        """Before a list of requests, judge strangers' disputes and check the newest senders."""
        with suppress(TimeoutError, NodeUnavailable, StoreUnavailable):
            async with asyncio.timeout(STRANGERS_SECONDS):
                while self._held.next_stranger_to_check():
                    await self._check_next_stranger()
        with suppress(TimeoutError, NodeUnavailable, StoreUnavailable):
            async with asyncio.timeout(STRANGERS_SECONDS):
                await self._checker.check_newest_strangers()

    async def watch(self) -> NoReturn:
        def due() -> set[str] | None:
            return self._held.contacts_to_check() - self._paused - self._running.keys() or None

        strangers = self._runtime.spawn(self._watch_strangers())
        try:
            while True:
                for address in await self._runtime.until(due, on=[CHECK_DUE]):
                    self._start(address)
        finally:
            strangers.cancel()

    def _start(self, contact: str) -> tuple[asyncio.Task[None], float]:
        if contact not in self._running:
            self._running[contact] = (
                self._runtime.spawn(self._check_contact(contact)),
                time.monotonic(),
            )
        return self._running[contact]

    async def _check_contact(self, contact: str) -> None:
        def wake() -> None:
            self._paused.discard(contact)
            self._runtime.notify(CHECK_DUE)

        try:
            while self._held.awaits_check(contact):
                await self._checker.check(contact)
        except (NodeUnavailable, StoreUnavailable) as error:
            self._runtime.report((self, contact), error)
            if contact not in self._paused:
                pause = max(2 * self._pauses.get(contact, 0), _FIRST_PAUSE_SECONDS)
                self._pauses[contact] = min(pause, _LONGEST_PAUSE_SECONDS)
                self._paused.add(contact)
                asyncio.get_running_loop().call_later(self._pauses[contact], wake)
        else:
            self._runtime.report((self, contact), None)
            self._pauses.pop(contact, None)
        finally:
            del self._running[contact]

    async def _watch_strangers(self) -> NoReturn:
        while True:
            await self._runtime.until(self._held.next_stranger_to_check, on=[CHECK_DUE])
            await self._runtime.retry(self._check_next_stranger)
            await asyncio.sleep(_STRANGER_PAUSE_SECONDS)

    async def _check_next_stranger(self) -> None:
        if address := self._held.next_stranger_to_check():
            # It goes to the back of the queue, in case it fails or takes all the time there is.
            await self._runtime.store(partial(self._held.put_last, address), STORE_SECONDS)
            await self._checker.check(address)
