"""Keeps this agent's key where classic clients look: in the account's newest 100 transactions.

Renewing costs two fees. It is done before a send to such a client, and in the background while one
is being talked to. The background count leaves out strangers, who must not make an agent spend.
"""

import asyncio
from collections.abc import Sequence
from functools import cache, partial
from typing import NoReturn

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime, Topic, log
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers.contacts import Contacts
from algochat.errors import NodeUnavailable, SendFailed, StoreUnavailable
from algochat.wire.announcement import announcements
from algochat.wire.classic import MAX_NOTE_BYTES
from algochat.wire.payment import Payment

WINDOW = 100
RENEW_AT = 60  # leaves room for what lands before the peer looks
TALKING_SECONDS = 7 * 24 * 3600


_MAY_BE_DUE = Topic("The announcement may need renewing")


class Announcer:
    """Announces the key again when needed. `announced` counts the transactions since the last."""

    def __init__(
        self, runtime: Runtime, contacts: Contacts, bulletins: Bulletins, outbox: Outbox
    ) -> None:
        self._contacts = contacts
        self._runtime = runtime
        self._db = runtime.db
        self._clock = Clock(runtime.chain)
        self._bulletins = bulletins
        self._outbox = outbox
        self._renewing = asyncio.Lock()

    def observe(self, payments: Sequence[Payment]) -> None:
        """Count whole rounds of the account's transactions, unless they were counted before."""
        me, key = self._runtime.address, self._runtime.identity.classic_key
        is_own_or_contact = cache(lambda sender: sender == me or sender in self._contacts)
        [(through, depth, earned)] = self._db.rows(
            "SELECT through, depth, earned_depth FROM announced"
        )
        if not payments or payments[-1].round <= through:
            return
        for payment in payments:
            if payment.round <= through:
                continue
            sender = payment.sender
            if sender == me == payment.receiver and len(note := payment.note) >= len(key):
                # Some peers take the newest such note for the key, whatever it holds.
                depth = earned = 0 if note.startswith(key) else WINDOW
            else:
                depth, earned = depth + 1, earned + is_own_or_contact(sender)
        statement = "UPDATE announced SET through = ?, depth = ?, earned_depth = ?"
        self._db.run(statement, payments[-1].round, depth, earned)
        if earned >= RENEW_AT:
            self._runtime.notify(_MAY_BE_DUE)

    def talked(self, timestamp: int) -> None:
        """Note an exchange with a classic client, in a block with that timestamp."""
        when = int(self._clock.made_by(timestamp))
        self._db.run("UPDATE announced SET talked = ?1 WHERE talked < ?1", when)
        self._runtime.notify(_MAY_BE_DUE)

    def announced(self, round_: int) -> None:
        """Record an announcement in this round, without waiting to read it from the chain."""
        self._db.run(
            "UPDATE announced SET through = ?1 - 1, depth = 0, earned_depth = 0 WHERE through < ?1",
            round_,
        )

    async def make_room(self, notes: int) -> None:
        """Renew first, if that many more transactions would put the announcement too deep."""
        async with self._renewing:
            if self._db.value("SELECT depth FROM announced") + notes > RENEW_AT:
                await self._renew(sparing=notes)

    async def keep(self) -> NoReturn:
        while True:
            await self._runtime.until(self._is_due, on=[_MAY_BE_DUE])
            async with self._renewing:
                if await self._runtime.store(self._claim_renewal):
                    await self._renew()

    def _claim_renewal(self) -> bool:
        """Claim a due renewal for this process. One that then fails waits for the next."""
        return bool(self._is_due() and self._db.run("UPDATE announced SET earned_depth = 0"))

    def _is_due(self) -> bool | None:
        query = "SELECT 1 FROM announced WHERE earned_depth >= ? AND talked > ?"
        return bool(self._db.value(query, RENEW_AT, self._clock.now() - TALKING_SECONDS)) or None

    async def _renew(self, sparing: int = 0) -> None:
        """Announce the key, unless that would leave too little to pay for `sparing` more notes.

        A failure is only logged: the peer may have the key already, and mail must still go.
        """
        runtime, me = self._runtime, self._runtime.address
        try:
            if not self._bulletins.card(me):
                await self._bulletins.read(me)
            notes = announcements(runtime.identity, has_card=bool(self._bulletins.card(me)))
            params = await self._outbox.prices.ask()
            await self._outbox.afford((len(notes) + sparing) * params.tariff.fee(MAX_NOTE_BYTES))
            receipt = await self._outbox.post([(me, note) for note in notes], params)
        except (NodeUnavailable, SendFailed, StoreUnavailable) as error:
            log.warning("Classic clients may not find this agent's key: %s", error.message)
        else:
            await runtime.store(partial(self.announced, receipt.round))
