"""Turns what comes to a room's address into stored posts, as every member does alike."""

from typing import TYPE_CHECKING

from algochat.agent.messages.message import Mode, Opened
from algochat.agent.messages.pieces import assemble
from algochat.agent.messages.stored import USER_KINDS, StoredMessage, report_skipped
from algochat.agent.rooms import hearing
from algochat.errors import BadData
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.room import Roster, Ticket, make_ticket

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


class Posts:
    """With `everyone`, neither the roster nor a closing keeps a post out."""

    def __init__(self, parts: "Parts", address: str, *, everyone: bool = False) -> None:
        self._parts = parts
        self._db = parts.runtime.db
        self._me = parts.runtime.address
        self._room = address
        self._everyone = everyone

    def absorb(self, payments: list[Payment]) -> None:
        ticket = self._parts.rooms.keys.ticket(self._room)
        voices = self._voices(ticket)
        news = "deferred" if hearing.is_open(self._db, self._room) else "done"
        for payment in payments:
            try:
                if (self._everyone or payment.sender in voices) and (
                    kind := self._take(ticket, payment, news if self._me in voices else "done")
                ):
                    voices = self._voices(ticket) if kind is Kind.ROSTER else voices
            except BadData as error:
                report_skipped(payment, error)

    def _voices(self, ticket: Ticket) -> set[str]:
        if self._db.value("SELECT closed FROM rooms WHERE address = ?", self._room):
            return set()
        members = self._db.rows("SELECT address FROM members WHERE room = ?", self._room)
        return {ticket.owner, *(address for (address,) in members)}

    def _take(self, ticket: Ticket, payment: Payment, news: str) -> Kind | None:
        if not (whole := assemble(self._db, self._room, payment)):
            return None
        payments, _ = whole
        frame, sender = ticket.unseal(payments), payment.sender
        payload = Payload.decode(frame.payload)
        arrival = StoredMessage.of(Opened(Mode.ROOM, payments, payload, frame))
        if arrival.is_repeat(self._db):
            return None
        if payload.kind is Kind.ROSTER and sender == ticket.owner:
            self._take_roster(ticket, Roster.decode(payload.body))
        elif payload.kind not in (*USER_KINDS, Kind.ENTRY):
            return None
        new = sender != self._me and payload.kind in USER_KINDS and self._is_trusted(sender)
        arrival.store(self._db, news if new else "done")
        return payload.kind

    def _is_trusted(self, sender: str) -> bool:
        parts = self._parts
        return not (parts.signers.was_rekeyed(sender) or parts.contacts.is_blocked(sender))

    def _take_roster(self, ticket: Ticket, roster: Roster) -> None:
        room, move = self._room, roster.move
        self._db.run("DELETE FROM members WHERE room = ?", room)
        members = set(move.members if move else roster.members)
        self._db.run_many("INSERT INTO members VALUES (?, ?)", ((room, m) for m in members))
        if move:
            self._db.run("UPDATE rooms SET closed = 1 WHERE address = ?", room)
        if move and ticket.owner == self._me:
            successor = make_ticket(self._parts.runtime.identity, ticket.genesis_hash, move.nonce)
            self._parts.rooms.keys.keep([ticket, successor], invited=False)
