"""Reads the agent's own address, and hands what it finds to each part that it concerns."""

import asyncio
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.mail import order
from algochat.agent.mail.dispatch import forget_sent
from algochat.agent.mail.filing import Filing
from algochat.wire.payment import Payment

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_UPKEEP_SECONDS = 1.0
_SILENCE_SECONDS = 30  # some ten MainNet blocks


class Intake:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._session = parts.session
        self._db = parts.session.db

    async def catch_up(self, through: int | None = None) -> None:
        session, homes = self._session, self._parts.homes
        if through is None:
            through = await homes.end_of_chain()
        await session.catch_up(
            session.address, self.absorb_own, through, self._parts.classic.prepare
        )
        await homes.reached(session.address, through)

    def absorb_own(self, payments: list[Payment]) -> None:
        """Call this in a transaction. A payment that it has seen before changes nothing."""
        batch = Filing(self._parts)
        if own := [payment for payment in payments if payment.sender == self._session.address]:
            self._parts.homes.observe(own)
            self._parts.budget.observe(own)
            self._parts.memory.absorb(own)
        self._parts.classic.observe(payments)
        batch.take([payment for payment in payments if payment.kind == "pay"])
        if own:
            forget_sent(self._db, own[-1].round)

    async def tidy(self) -> None:
        """Let go of messages that have waited long enough, and fetch new contacts' mail."""
        session, db = self._session, self._db
        if order.overdue_streams(db, through := session.cursor(session.address)):
            await session.store(lambda: Filing(self._parts).release_overdue(through))
            session.notify()
        welcome = (
            "SELECT sender FROM overflow WHERE sender IN"
            " (SELECT address FROM contacts EXCEPT SELECT address FROM blocked)"
        )
        for (sender,) in db.rows(welcome):
            await self._read_again(sender)

    async def keep_tidy(self) -> NoReturn:
        while True:
            await asyncio.sleep(_UPKEEP_SECONDS)
            self._parts.inbox.wake_standby()
            if not self._parts.homes.has_started:
                await self._session.persist(self.catch_up)
            await self._session.persist(self.tidy)

    async def watch_node(self) -> NoReturn:
        """Say so if no block comes because the node is stuck, which looks just like no mail."""
        chain = self._session.chain
        while True:
            before = chain.follower.round
            await asyncio.sleep(_SILENCE_SECONDS)
            if chain.follower.round == before:
                await self._session.persist(chain.now)

    async def _read_again(self, sender: str) -> None:
        """Until this has caught up with the cursor, the sender's new notes are left out too."""
        session, db, me = self._session, self._db, self._session.address
        while first := db.value("SELECT round FROM overflow WHERE sender = ?", sender):
            through = session.stored_cursor(me)
            async for batch in session.chain.reader.oldest_first(me, first - 1, through):
                theirs = [p for p in batch.payments if p.sender == sender and p.kind == "pay"]
                await self._parts.classic.prepare(theirs)
                with db.transaction():
                    if db.run("DELETE FROM overflow WHERE sender = ?", sender):
                        Filing(self._parts).take(theirs)
                        if batch.through < session.stored_cursor(me):
                            db.run("INSERT INTO overflow VALUES (?, ?)", sender, batch.through + 1)
                session.notify()
