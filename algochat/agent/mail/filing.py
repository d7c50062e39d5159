"""Opens the notes that come to the agent's own address, and stores each in its first state.

A bad note is reported and skipped.
"""

from functools import cache
from typing import TYPE_CHECKING

from algochat.agent.mail import order
from algochat.agent.mail.arrival import IS_SPOKEN, SPOKEN, Arrival, report_skipped
from algochat.agent.mail.assembly import assemble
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


class Filing:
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
        """What another home may have handled is sorted out later, by `OtherHomes`."""
        sender = arrival.sender
        if sender == self._me:
            self._written_to.pop(arrival.receiver, None)
            return "done"
        if arrival.kind not in SPOKEN:
            return "asked" if arrival.kind == Kind.ASK else "done"
        if self._is_rekeyed(sender):
            return "request"
        is_heard = self._is_contact(sender) or self._parts.contacts.admit(sender, arrival.time)
        return "new" if is_heard else "request"

    def _was_written_to(self, address: str) -> bool:
        if address not in self._written_to:
            query = f"SELECT 1 FROM messages WHERE sender = ? AND receiver = ? AND {IS_SPOKEN}"
            self._written_to[address] = bool(self._db.value(f"{query} LIMIT 1", self._me, address))
        return self._written_to[address]
