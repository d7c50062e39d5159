"""Keeps this agent's keys where other clients look: in the account's newest 100 transactions.

Renewing costs up to four fees. It is done before a send to such a client, and in the background
while one is being talked to. The background count leaves out strangers, who must not make an agent
spend. It is also done once if the ML-KEM key has never been announced, and a note can hold it.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NoReturn

from algochat.agent.core.clock import Clock
from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import Runtime, Topic, log
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers.contacts import Contacts
from algochat.chain.algod import Params
from algochat.chain.fees import Tariff
from algochat.errors import NodeUnavailable, SendFailed, StoreUnavailable
from algochat.wire.announcement import SIGNED_KEM_NOTE_BYTES, announcements, kem_announcement
from algochat.wire.payment import Payment

WINDOW = 100
RENEW_AT = 60  # leaves room for what lands before the peer looks
TALKING_SECONDS = 7 * 24 * 3600


_MAY_BE_DUE = Topic("The announcement may need renewing")


class Announcer:
    """Announces the keys again when needed. `announced` counts the transactions since the last."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        bulletins: Bulletins,
        outbox: Outbox,
        read_own: ReadOwn,
    ) -> None:
        self._contacts = contacts
        self._runtime = runtime
        self._db = runtime.db
        self._clock = Clock(runtime.chain)
        self._bulletins = bulletins
        self._outbox = outbox
        self._read_own = read_own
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
                if note == kem_announcement(self._runtime.identity):  # some want it signed
                    self._db.run("UPDATE announced SET has_kem_key = 1")
            else:
                depth, earned = depth + 1, earned + is_own_or_contact(sender)
        statement = "UPDATE announced SET through = ?, depth = ?, earned_depth = ?"
        self._db.run(statement, payments[-1].round, depth, earned)
        if earned >= RENEW_AT:
            self._runtime.notify(_MAY_BE_DUE)

    def talked(self, timestamp: int) -> None:
        """Note an exchange with another AlgoChat client, in a block with that timestamp."""
        when = int(self._clock.made_by(timestamp))
        self._db.run("UPDATE announced SET talked = ?1 WHERE talked < ?1", when)
        self._runtime.notify(_MAY_BE_DUE)

    def announced(self, round_: int, tariff: Tariff) -> None:
        """Record an announcement in this round, without waiting to read it from the chain."""
        self._db.run(
            "UPDATE announced SET through = ?1 - 1, depth = 0, earned_depth = 0 WHERE through < ?1",
            round_,
        )
        if _holds_kem_key(tariff):
            self._db.run("UPDATE announced SET has_kem_key = 1")

    async def make_room(self, note_sizes: Sequence[int], tariff: Tariff, amount: int) -> None:
        """Renew first, if these notes would put the announcement too deep, or it lacks a key.

        Enough is left to send the notes, and to pay `amount` with them.
        """

        def is_needed(tariff: Tariff) -> bool:
            return self._depth() + len(note_sizes) > RENEW_AT or self._should_add_kem_key(tariff)

        if is_needed(tariff):
            await self._renew(is_needed, sparing=sum(map(tariff.fee, note_sizes)) + amount)

    async def complete(self) -> None:
        """Renew if the ML-KEM key was left out, by an older release or on an older network."""
        if self._lacks_kem_key():
            await self._renew(self._should_add_kem_key)

    def _depth(self) -> int:
        return int(self._db.value("SELECT depth FROM announced"))

    def _lacks_kem_key(self) -> bool:
        return not self._db.value("SELECT has_kem_key FROM announced")

    def _should_add_kem_key(self, tariff: Tariff) -> bool:
        return _holds_kem_key(tariff) and self._lacks_kem_key()

    async def keep(self) -> NoReturn:
        while True:
            await self._runtime.until(self._is_due, on=[_MAY_BE_DUE])
            if await self._runtime.store(self._claim_renewal):
                await self._renew(lambda _: self._depth() >= RENEW_AT)

    def _claim_renewal(self) -> bool:
        """Claim a due renewal for this process. One that then fails waits for the next."""
        return bool(self._is_due() and self._db.run("UPDATE announced SET earned_depth = 0"))

    def _is_due(self) -> bool | None:
        query = "SELECT 1 FROM announced WHERE earned_depth >= ? AND talked > ?"
        return bool(self._db.value(query, RENEW_AT, self._clock.now() - TALKING_SECONDS)) or None

    async def _renew(self, is_needed: Callable[[Tariff], bool], sparing: int = 0) -> None:
        """Announce the keys, unless this home is doing so, or less than `sparing` would be left.

        A failure is only logged: the peer may have the keys already, and mail must still go.
        """
        async with self._renewing:
            lock = self._db.lock("announcing")  # among processes
            try:
                params = await self._outbox.prices.ask()
                if lock.acquire() and not self._outbox.is_sending(self._runtime.address):
                    with suppress(NodeUnavailable):  # a run that ended may have left one uncounted
                        await self._read_own(params.last_round)
                    if is_needed(params.tariff):
                        await self._post(params, sparing)
            except (NodeUnavailable, SendFailed, StoreUnavailable) as error:
                line = "Other AlgoChat clients may not find this agent's keys: %s"
                log.warning(line, error.message)
            finally:
                lock.release()

    async def _post(self, params: Params, sparing: int) -> None:
        runtime, me, tariff = self._runtime, self._runtime.address, params.tariff
        if not self._bulletins.card(me):
            try:
                await self._bulletins.read_card(me)
            except NodeUnavailable as error:
                # With none in sight, none is claimed: peers refuse to write if it does not show.
                if error.code != "history_gap":
                    raise
        has_card = bool(self._bulletins.card(me))
        notes = announcements(runtime.identity, tariff.note_limit, has_card=has_card)
        await self._outbox.afford(sum(tariff.fee(len(note)) for note in notes) + sparing)
        receipt = await self._outbox.post([(me, note) for note in notes], params)
        await runtime.store(partial(self.announced, receipt.round, tariff))


def _holds_kem_key(tariff: Tariff) -> bool:
    return tariff.note_limit >= SIGNED_KEM_NOTE_BYTES
