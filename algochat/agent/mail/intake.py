"""Turns what comes to the agent's own address into stored messages.

A bad note is reported and skipped.
"""

import asyncio
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.mail import order
from algochat.agent.mail.arrival import IS_SPOKEN, SPOKEN, Arrival, report_skipped
from algochat.agent.mail.assembly import assemble
from algochat.agent.mail.dispatch import forget_sent
from algochat.agent.mail.message import Mode, Opened
from algochat.agent.mail.strangers import WaitingRoom
from algochat.errors import BadData
from algochat.wire import classic, sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.room import ROOM_HEADER

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_OURS = (classic.STANDARD, classic.PSK, sealed.PREFIX[:1])
_UPKEEP_SECONDS = 1.0


class Intake:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._session = parts.session
        self._db = parts.session.db

    async def catch_up(self, through: int | None = None) -> None:
        session = self._session
        await session.catch_up(
            session.address, self.absorb_own, through, self._parts.classic.prepare
        )

    def absorb_own(self, payments: list[Payment]) -> None:
        """Call this in a transaction. A payment that it has seen before changes nothing."""
        batch = _Batch(self._parts)
        if own := [payment for payment in payments if payment.sender == self._session.address]:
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
            with db.transaction():
                _Batch(self._parts).release_overdue(through)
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
            await self._session.persist(self.tidy)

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
                        _Batch(self._parts).take(theirs)
                        if batch.through < session.stored_cursor(me):
                            db.run("INSERT INTO overflow VALUES (?, ?)", sender, batch.through + 1)
                session.notify()


class _Batch:
    """One transaction's work. What it looks up cannot change under it, so it asks once."""

    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._me = parts.session.address
        self._db = parts.session.db
        self._order = order.Order(self._db)
        self._waiting_room = WaitingRoom(self._db)
        self._open = parts.channels.opener()
        self._is_contact = cache(parts.contacts.__contains__)
        self._is_rekeyed = cache(parts.signers.was_rekeyed)
        self._is_blocked = cache(parts.contacts.is_blocked)
        self._left_out = cache(self._is_left_out)
        self._written_to: dict[str, bool] = {}

    def take(self, payments: list[Payment]) -> None:
        kept = [
            payment
            for payment in payments
            if not payment.note.startswith(_OURS) or self._has_room(payment)
        ]
        envelopes = self._parts.classic.open_all(kept)
        for payment in kept:
            try:
                if payment.sender == payment.receiver or not payment.note.startswith(_OURS):
                    continue
                if payment.note.startswith(sealed.PREFIX[:1]):
                    opened = self._open_sealed(payment)
                else:
                    opened = envelopes.get(payment.txid)
            except BadData as error:
                report_skipped(payment, error)
            else:
                if opened:
                    self._put_in_order(Arrival.of(opened))
        self._order.save()

    def release_overdue(self, through: int) -> None:
        for arrival in self._order.overdue(through):
            self._file(arrival)
        self._order.save()

    def _has_room(self, payment: Payment) -> bool:
        if self._is_contact(sender := payment.sender):
            return not self._left_out(sender)
        return sender == self._me or self._waiting_room.has_room(payment)

    def _is_left_out(self, sender: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM overflow WHERE sender = ?", sender))

    def _open_sealed(self, payment: Payment) -> Opened | None:
        if not payment.signature:
            raise BadData("The message is not signed by its sender's own key")
        if not (whole := assemble(self._db, self._me, payment)):
            return None
        payments, body = whole
        if body.startswith(ROOM_HEADER) and payment.sender == self._me:
            self._parts.rooms.keys.recover(payments, body)
            return None  # our own post, which is read at the room's address
        frame = self._open(payments, body)
        return Opened(Mode.CHANNEL, payments, Payload.decode(frame.payload), frame)

    def _put_in_order(self, arrival: Arrival) -> None:
        sender = arrival.sender
        known = sender == self._me or self._is_contact(sender) or self._was_written_to(sender)
        if (known or self._is_blocked(sender)) and arrival.mode == Mode.CHANNEL:
            for due in self._order.admit(arrival):
                self._file(due)
        elif not arrival.is_repeat(self._db):
            self._file(arrival)

    def _file(self, arrival: Arrival) -> None:
        if self._is_blocked(arrival.sender):
            return
        try:
            if arrival.kind == Kind.INVITE:
                self._parts.rooms.keys.accept(arrival.sender, Payload.decode(arrival.payload).body)
            if arrival.kind not in (Kind.ROSTER, Kind.ENTRY):  # which belong in rooms
                arrival.store(self._db, self._state(arrival))
        except BadData as error:
            report_skipped(arrival, error)

    def _state(self, arrival: Arrival) -> str:
        sender, is_news = arrival.sender, arrival.round > self._db.birth_round
        if sender == self._me:
            self._written_to.pop(arrival.receiver, None)
            return "done"
        if arrival.kind not in SPOKEN:
            return "asked" if is_news and arrival.kind == Kind.ASK else "done"
        if self._is_rekeyed(sender):
            return "request"
        if self._is_contact(sender):
            return "new" if is_news else "done"
        if is_news:
            return "new" if self._parts.contacts.admit(sender, arrival.time) else "request"
        # A new home has no contacts yet, but its history shows whom the agent wrote to.
        return "done" if self._was_written_to(sender) else "request"

    def _was_written_to(self, address: str) -> bool:
        if address not in self._written_to:
            query = f"SELECT 1 FROM messages WHERE sender = ? AND receiver = ? AND {IS_SPOKEN}"
            self._written_to[address] = bool(self._db.value(f"{query} LIMIT 1", self._me, address))
        return self._written_to[address]
