"""Reads the agent's own address, and hands what it finds to each part that it concerns."""

import asyncio
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.messages import order
from algochat.agent.outbox.submit import forget_sent
from algochat.agent.receiving.filing import Filing, is_mail
from algochat.agent.receiving.rereading import Rereading
from algochat.wire.payment import Payment

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_UPKEEP_SECONDS = 1.0
_SILENCE_SECONDS = 30  # some ten MainNet blocks


class Receiver:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self._rereading = Rereading(parts)

    async def catch_up(self, through: int | None = None) -> None:
        runtime, homes = self._runtime, self._parts.homes
        if through is None:
            through = await homes.end_of_chain()
        unchecked: set[str] = set()

        async def prepare(payments: list[Payment]) -> None:
            unchecked.clear()
            unchecked.update(await self._check_senders(payments))
            await self._parts.classic.prepare(payments)

        absorb = partial(self._absorb, unchecked=unchecked)
        await runtime.cursors.read(runtime.address, absorb, through, prepare)
        await homes.reached(runtime.address, through)

    def absorb_held(self, envelopes: list[Payment]) -> None:
        """Call this in a transaction, with envelopes that were held and are worth another try."""
        Filing(self._parts).take_held(envelopes)

    async def _check_senders(self, payments: list[Payment]) -> set[str]:
        """Look for rekeyings of the senders that are heard. Returns those that must wait."""
        sent = {(payment.sender, payment.time) for payment in payments if is_mail(payment)}
        heard = {sender for sender, time in sent if self._parts.contacts.hears(sender, time)}
        return await self._parts.signers.prepare(heard, payments[-1].round)

    def _absorb(self, payments: list[Payment], unchecked: Collection[str]) -> None:
        if own := [payment for payment in payments if payment.sender == self._runtime.address]:
            self._parts.homes.observe(own)
            self._parts.budget.observe(own)
            self._parts.memory.absorb(own)
        self._parts.classic.observe(payments)
        Filing(self._parts, unchecked).take(payments)
        if own:
            forget_sent(self._db, own[-1].round)

    async def tidy(self) -> None:
        """Let go of messages that have waited long enough, and fetch new contacts' mail."""
        runtime, db = self._runtime, self._db
        if order.overdue_streams(db, through := runtime.cursors.position(runtime.address)):
            await runtime.store(lambda: Filing(self._parts).release_overdue(through))
            runtime.notify()
        await self._rereading.read_contacts()

    async def keep_tidy(self) -> NoReturn:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            self._parts.inbox.wake_standby()
            if not self._parts.homes.has_started:
                await self._runtime.retry(self.catch_up)
            self._rereading.start_next_stranger()
            await self._runtime.retry(self._parts.rooms.release_unchecked)
            await self._runtime.retry(self.tidy)

    async def watch_node(self) -> NoReturn:
        """Say so if no block comes because the node is stuck, which looks just like no mail."""
        chain = self._runtime.chain
        while True:
            before = chain.follower.round
            await asyncio.sleep(_SILENCE_SECONDS)
            if chain.follower.round == before:
                await self._runtime.retry(chain.now)
