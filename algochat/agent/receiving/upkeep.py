"""Finishes what one read of the agent's address leaves undone: on request, and in the background.

Mail may be waiting for an earlier message, for a check of its sender, or on the chain for want of
room, and the agent's rooms have addresses of their own.
"""

import asyncio
from functools import partial
from typing import NoReturn

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages import order
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.outbox.prices import Prices
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving.filing import NewFiling
from algochat.agent.receiving.peer_checks import CheckSchedule
from algochat.agent.receiving.receiver import Receiver
from algochat.agent.receiving.rereading import Rereading
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.reader import RoomReader
from algochat.errors import NodeUnavailable

_UPKEEP_SECONDS = 1.0
_SILENCE_SECONDS = 30  # some ten MainNet blocks


class Upkeep:
    """Brings all that the agent follows up to date."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        signers: Signers,
        homes: OtherHomes,
        prices: Prices,
        rooms: RoomReader,
        hearing: Hearing,
        receiver: Receiver,
        rereading: Rereading,
        checks: CheckSchedule,
        new_filing: NewFiling,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._signers = signers
        self._homes = homes
        self._prices = prices
        self._rooms = rooms
        self._hearing = hearing
        self._receiver = receiver
        self._rereading = rereading
        self._checks = checks
        self._new_filing = new_filing

    async def catch_up(self, through: int) -> None:
        try:
            await self._receiver.read(through)
        except NodeUnavailable as error:
            if error.code != "history_gap" or not await self._homes.skip_gap_if_new():
                raise
            await self._receiver.read(through)
        await self._deliver(through)
        if await self._signers.wait_for_slow():
            await self._deliver(through)
            await self._hearing.release_unchecked()

    async def keep_up(self) -> NoReturn:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            if not self._homes.has_started:
                await self._runtime.retry(self._receiver.read)
            self._rereading.start_next_stranger()
            await self._runtime.retry(self._hearing.release_unchecked)
            await self._runtime.retry(self._release_and_reread)

    async def watch_node(self) -> NoReturn:
        """Report a node that is stuck, which would otherwise look like a lack of mail.

        While the watcher is searching, it sees for itself that rounds pass, and stops if none do.
        """
        chain = self._runtime.chain
        while True:
            before = chain.follower.round
            await asyncio.sleep(_SILENCE_SECONDS)
            if chain.follower.round == before and not chain.watcher.is_searching:
                await self._runtime.retry(chain.now)

    async def _deliver(self, through: int) -> None:
        await self._release_and_reread()
        await self._checks.contacts()
        await self._rooms.catch_up(through)

    async def _release_and_reread(self) -> None:
        """Let go of messages that have waited long enough, and fetch new contacts' mail."""
        runtime = self._runtime
        position = partial(self._cursors.position, runtime.address)
        if order.overdue_streams(runtime.db, position()):
            await self._prices.learn_mode()
            rounds = 0 if self._prices.is_dev_mode else order.WAIT_ROUNDS
            # With a slow poll, what they wait for may be on the chain and not yet read.
            await self._receiver.read(await runtime.chain.follower.recent_round())
            await runtime.store(lambda: self._new_filing().release_overdue(position(), rounds))
        await self._rereading.read_contacts()
