"""Turns the payments at an address into stored messages. A bad note is reported and skipped."""

from collections.abc import Callable
from functools import partial

import msgpack

from algochat.agent.budget import Budget
from algochat.agent.mail.channels import Channels
from algochat.agent.mail.message import Mode, Opened
from algochat.agent.peers.classic import ClassicPeers
from algochat.agent.peers.contacts import Contacts
from algochat.agent.rooms.tickets import keep_ticket
from algochat.agent.session import Session, log
from algochat.errors import BadData
from algochat.wire import classic, pieces, sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Payment
from algochat.wire.record import unpack
from algochat.wire.room import ROOM_HEADER, Roster, Ticket, make_ticket

SPOKEN = (Kind.TEXT, Kind.JSON, Kind.BYTES)  # the kinds that users send and see
IS_SPOKEN = f"kind IN ({', '.join(repr(kind.value) for kind in SPOKEN)})"
# Classic clients seldom say what they answer, so what comes this soon after ours joins its thread.
CLASSIC_THREAD_SECONDS = 120


class Intake:
    def __init__(
        self,
        session: Session,
        contacts: Contacts,
        channels: Channels,
        classic_peers: ClassicPeers,
        budget: Budget,
    ) -> None:
        self._session = session
        self._db = session.db
        self._contacts = contacts
        self._channels = channels
        self._classic = classic_peers
        self._budget = budget

    def absorb_own(self, payments: list[Payment]) -> None:
        self._each(payments, self._take_direct)

    def absorb_room(self, ticket: Ticket, payments: list[Payment]) -> None:
        self._each(payments, partial(self._take_post, ticket))

    def _each(self, payments: list[Payment], take: Callable[[Payment], None]) -> None:
        for payment in payments:
            try:
                take(payment)
            except BadData as error:
                line = "Skipped %s from %s: %s. If you expected it, ask for it again."
                log.warning(line, payment.txid, payment.sender, error.message)

    def _take_direct(self, payment: Payment) -> None:
        me, note = self._session.address, payment.note
        if payment.sender == me:
            self._budget.observe(payment)
        if payment.sender == payment.receiver:
            return
        if note.startswith((classic.STANDARD, classic.PSK)):
            opened = self._classic.open(payment)
        elif note.startswith(sealed.PREFIX[:1]):
            opened = self._open_channel(payment)
        else:
            return  # an ordinary payment
        if opened and not self._is_repeat(opened):
            if opened.payload.kind is Kind.INVITE:
                self._take_invitation(payment.sender, Ticket.decode(opened.payload.body))
            self._store(opened, self._direct_state(payment, opened.payload.kind))

    def _take_post(self, ticket: Ticket, payment: Payment) -> None:
        room, sender = payment.receiver, payment.sender
        member = "SELECT 1 FROM members WHERE room = ? AND address = ?"
        if sender != ticket.owner and not self._db.value(member, room, sender):
            return
        if not (payments := self._assemble(room, payment)):
            return
        frame = ticket.unseal(payments)
        opened = Opened(Mode.ROOM, payments, Payload.decode(frame.payload), frame)
        if self._is_repeat(opened):
            return
        if opened.payload.kind is Kind.ROSTER and sender == ticket.owner:
            roster = Roster.decode(opened.payload.body)
            self._db.run("DELETE FROM members WHERE room = ?", room)
            for address in set(roster.members):
                self._db.run("INSERT INTO members VALUES (?, ?)", room, address)
        elif opened.payload.kind not in SPOKEN:
            return
        invited = self._db.value("SELECT invited FROM rooms WHERE address = ?", room)
        heard = invited and opened.payload.kind in SPOKEN and self._is_news(payment)
        self._store(opened, "new" if heard and not self._contacts.was_rekeyed(sender) else "done")

    def _open_channel(self, payment: Payment) -> Opened | None:
        if not payment.signature:
            raise BadData("The message is not signed by its sender's own key")
        if not (payments := self._assemble(self._session.address, payment)):
            return None
        body = sealed.join([piece.note for piece in payments])
        if body.startswith(ROOM_HEADER) and payment.sender == self._session.address:
            self._recover_room(payments, body)
            return None  # our own post, which is read at the room's address
        frame = self._channels.unseal(payments, body)
        return Opened(Mode.CHANNEL, payments, Payload.decode(frame.payload), frame)

    def _assemble(self, read_at: str, payment: Payment) -> list[Payment] | None:
        """All of a message's payments, once this one completes it."""
        piece = pieces.parse(sealed.PREFIX, payment.note)
        if piece.total == 1:
            return [payment]
        # The notes of one message share a validity window, so what is older will never be whole.
        stale = "DELETE FROM pieces WHERE read_at = ? AND round < ?"
        self._db.run(stale, read_at, payment.round - MAX_VALIDITY_ROUNDS)
        key = (read_at, payment.sender, payment.receiver, piece.id)
        row = (*key, piece.number, payment.round, payment.encode())
        self._db.run("INSERT OR IGNORE INTO pieces VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
        these = "FROM pieces WHERE (read_at, sender, receiver, id) = (?, ?, ?, ?)"
        if self._db.value(f"SELECT count(*) {these}", *key) < piece.total:
            return None
        rows = self._db.rows(f"SELECT payment {these} ORDER BY number", *key)
        self._db.run(f"DELETE {these}", *key)
        place = (payment.round, payment.offset, payment.time)
        return [Payment.from_signed(unpack(data), *place) for (data,) in rows]

    def _recover_room(self, payments: list[Payment], body: bytes) -> None:
        """A room of ours with no members has no invitation to bring it back to a new home."""
        nonce = body[len(ROOM_HEADER) :][: sealed.NONCE_BYTES]
        ticket = make_ticket(self._session.identity, self._session.genesis_hash, nonce)
        if ticket.address == payments[0].receiver and payments[0].round <= self._db.birth_round:
            roster = Roster.decode(Payload.decode(ticket.unseal(payments).payload).body)
            if not roster.members:
                keep_ticket(self._db, ticket, invited=True)

    def _take_invitation(self, sender: str, ticket: Ticket) -> None:
        if (ticket.owner, ticket.genesis_hash) != (sender, self._session.genesis_hash):
            raise BadData("The invitation is to someone else's room")
        keep_ticket(self._db, ticket, invited=True)

    def _is_repeat(self, opened: Opened) -> bool:
        first, frame = opened.payments[0], opened.frame
        return bool(
            self._db.value(
                "SELECT 1 FROM messages WHERE txid = ?"
                " OR (sender, receiver, writer, sequence) = (?, ?, ?, ?)",
                *(first.txid, first.sender, first.receiver, frame.writer or None, frame.sequence),
            )
        )

    def _is_news(self, payment: Payment) -> bool:
        return payment.sender != self._session.address and payment.round > self._db.birth_round

    def _direct_state(self, payment: Payment, kind: Kind) -> str:
        me, sender, is_news = self._session.address, payment.sender, self._is_news(payment)
        if sender == me or kind not in SPOKEN:
            return "asked" if is_news and kind is Kind.ASK else "done"
        if self._contacts.was_rekeyed(sender):
            return "request"
        if is_news:
            return "new" if self._contacts.admit(sender, payment.time) else "request"
        # A new home has no contacts yet, but its history shows whom the agent wrote to.
        wrote = f"SELECT 1 FROM messages WHERE sender = ? AND receiver = ? AND {IS_SPOKEN} LIMIT 1"
        return (
            "done" if sender in self._contacts or self._db.value(wrote, me, sender) else "request"
        )

    def _thread(self, opened: Opened) -> str | None:
        first, parent = opened.payments[0], opened.payload.reply_to
        if parent is None and opened.mode is Mode.CLASSIC and first.sender != self._session.address:
            parent = self._db.value(
                "SELECT txid FROM messages WHERE sender = ? AND receiver = ? AND mode = 'classic'"
                " AND time > ? ORDER BY time DESC, id DESC LIMIT 1",
                *(first.receiver, first.sender, first.time - CLASSIC_THREAD_SECONDS),
            )
        thread: str | None = self._db.value("SELECT thread FROM messages WHERE txid = ?", parent)
        return thread

    def _store(self, opened: Opened, state: str) -> None:
        mode, payments, payload, frame = opened
        first, last = payments[0], payments[-1]
        row = {
            "txid": first.txid,
            "round": last.round,
            "position": last.offset,
            "time": last.time,
            "sender": first.sender,
            "receiver": first.receiver,
            "mode": mode,
            "kind": payload.kind,
            "writer": frame.writer or None,
            "sequence": frame.sequence,
            "amount": min(frame.amount, last.amount),  # the sender and the node must both say so
            "reply_to": payload.reply_to,
            "thread": self._thread(opened) or first.txid,
            "state": state,
            "payload": self._db.seal(frame.payload),
            "proof": msgpack.packb([p.encode() for p in payments]) if mode is Mode.ROOM else None,
        }
        marks = ", ".join("?" * len(row))
        self._db.run(f"INSERT INTO messages ({', '.join(row)}) VALUES ({marks})", *row.values())
