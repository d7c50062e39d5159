"""Reads the agent's own address, and hands what it finds to each layer that it concerns."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from algochat.agent.classic.opening import ClassicOpener
from algochat.agent.core.cursors import Absorb, Cursors, Prepare
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving.filing import NewFiling, is_mail
from algochat.agent.tasks.job_mail import JobMail
from algochat.wire.payment import Payment

MANY_PAYMENTS = 256
_VERIFY_SECONDS = 3.0  # about a block, so that a busy event loop cannot hold mail up for long


class Receiver:
    """Acts on each batch of payments, within the transaction that moves the cursor.

    Before any mail is opened, each of `on_sent` in turn is given what the account sent, and
    each of `on_any` is given every payment. Those `before` see them first, and may read the chain.
    """

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        contacts: Contacts,
        signers: Signers,
        homes: OtherHomes,
        outbox_table: OutboxTable,
        classic: ClassicOpener,
        job_mail: JobMail,
        new_filing: NewFiling,
        *,
        on_sent: Sequence[Absorb],
        on_any: Sequence[Absorb],
        before: Sequence[Prepare],
    ) -> None:
        self._address = runtime.address
        self._genesis_hash = runtime.genesis_hash
        self._cursors = cursors
        self._contacts = contacts
        self._signers = signers
        self._homes = homes
        self._outbox_table = outbox_table
        self._classic = classic
        self._job_mail = job_mail
        self._new_filing = new_filing
        self._on_sent = on_sent
        self._on_any = on_any
        self._before = before

    async def read(self, through: int | None = None) -> None:
        """Read up to a round, or to the end of the chain."""
        if through is None:
            through = await self._homes.end_of_chain()
        checked: set[str] = set()

        async def prepare(payments: list[Payment]) -> None:
            for look in self._before:
                await look(payments)
            checked.clear()
            checked.update(await self._check_senders(payments))
            await self._classic.prepare(payments)

        absorb = partial(self._absorb, checked=checked)
        await self._cursors.read(self._address, absorb, through, prepare)
        await self._homes.reached(self._address, through)

    def _heard(self, payments: list[Payment]) -> set[str]:
        sent = {(payment.sender, payment.time) for payment in payments if is_mail(payment)}
        return {sender for sender, time in sent if self._contacts.hears(sender, time)}

    async def _check_senders(self, payments: list[Payment]) -> set[str]:
        """Look for rekeyings of the senders that are heard. Returns those that need not wait."""
        heard = self._heard(payments)
        new_keys = {p.sender for p in payments if p.other_key and not self._signers.accepts(p)}
        for sender in heard & new_keys:
            await self._signers.look(sender, payments[-1].round)
        if len(payments) > MANY_PAYMENTS:
            others = heard - {self._address}
            await self._verify_ahead([p for p in payments if p.sender in others and is_mail(p)])
        return heard - await self._signers.prepare(heard, payments[-1].round)

    async def _verify_ahead(self, mail: list[Payment]) -> None:
        """Check signatures a few at a time, so that other work goes on. Each keeps its result.

        Those that are left when the time is up are checked as their messages are opened.
        """
        deadline = time.monotonic() + _VERIFY_SECONDS
        for count, payment in enumerate(mail):
            payment.is_signed(self._genesis_hash)
            if count % 2:
                await asyncio.sleep(0)
                if time.monotonic() > deadline:
                    return

    def _absorb(self, payments: list[Payment], checked: set[str]) -> None:
        unchecked = self._heard(payments) - checked  # one may have been trusted during the checks
        if sent := [payment for payment in payments if payment.sender == self._address]:
            for absorb in self._on_sent:
                absorb(sent)
        for absorb in self._on_any:
            absorb(payments)
        self._new_filing(unchecked).take(payments, self._outbox_table.signed_here(sent))
        self._job_mail.file_some()
        if sent:
            self._outbox_table.forget_sent(sent[-1].round)
