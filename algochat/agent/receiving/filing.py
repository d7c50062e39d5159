"""Opens the notes that come to the agent's own address, and stores each in its first state.

A bad note is reported and skipped. Sealed notes are always opened, because only that shows whether
one is a request or an answer. A classic envelope is never either, and nor is compressed content.
Opening those takes room or time, so it is done only for a sender that has room.
"""

from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from algochat.agent.classic.opening import is_envelope
from algochat.agent.core.runtime import log
from algochat.agent.messages import order
from algochat.agent.messages.message import CLASSIC_MODES, Mode, Opened
from algochat.agent.messages.pieces import assemble
from algochat.agent.messages.stored import (
    IS_USER_KIND,
    USER_KINDS,
    StoredMessage,
    report_kept,
    report_skipped,
)
from algochat.agent.receiving import overflow
from algochat.agent.receiving.quota import StrangerQuota
from algochat.chain.fees import MIN_FEE
from algochat.errors import BadData
from algochat.wire import channel, sealed
from algochat.wire.payload import MAX_BODY_BYTES, Kind, Payload, is_compressed
from algochat.wire.payment import Payment
from algochat.wire.room import ROOM_HEADER, Invitation

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_ENVELOPE_ROWS = 2  # its own, and what is noted about its key


class Reread(NamedTuple):
    """Says that the payments are old ones of one peer, which are being read again."""

    first_round: int  # before this, only the keys of channels are wanted
    pieces: str  # the name under which their pieces are kept, apart from those of new mail


def is_mail(payment: Payment) -> bool:
    is_sealed = payment.note.startswith(sealed.PREFIX[:1]) and payment.sender != payment.receiver
    return payment.kind == "pay" and (is_sealed or is_envelope(payment))


class Filing:
    """One transaction's work. What it looks up cannot change under it, so it asks once.

    Messages from `unchecked` senders, who may have been rekeyed, are left on the chain for now.
    """

    def __init__(
        self, parts: "Parts", unchecked: Collection[str] = (), reread: Reread | None = None
    ) -> None:
        self._parts = parts
        self._me = parts.runtime.address
        self._db = parts.runtime.db
        self._unchecked = unchecked
        self._reread = reread
        self._first_round, self._read_at = reread or (0, self._me)
        self._order = order.Order(self._db)
        self._waiting_room = StrangerQuota(self._db)
        self._open = parts.channels.opener()
        self._is_contact = cache(parts.contacts.__contains__)
        self._hears = cache(parts.contacts.hears)
        self._is_rekeyed = cache(parts.signers.was_rekeyed)
        self._is_blocked = cache(parts.contacts.is_blocked)
        self._may_need_psk = cache(parts.classic.has_had_psk)
        self._deliver_requests = cache(self._deliver_waiting_requests)
        self._written_to: dict[str, bool] = {}
        self._open_groups: set[tuple[str, object]] = set()

    def take(self, payments: list[Payment]) -> None:
        mail = list(filter(is_mail, payments))
        envelopes = self._parts.classic.open_all(
            [payment for payment in mail if is_envelope(payment) and self._admits(payment)]
        )
        for payment in mail:
            if payment.amount > MIN_FEE and self._is_blocked(payment.sender):
                report_kept(payment)
            try:
                if not is_envelope(payment):
                    self._take_sealed(payment)
                elif opened := envelopes.get(payment.txid):
                    self._take_classic(opened)
            except BadData as error:
                report_skipped(payment, error)
        self._save()

    def take_held(self, payments: list[Payment]) -> None:
        """Try envelopes again that were held, and so have been counted already."""
        for opened in sorted(self._parts.classic.open_all(payments).values(), key=_place):
            self._take_classic(opened)

    def release_overdue(self, through: int) -> None:
        for arrival in self._order.overdue(through):
            self._file(arrival)
        self._save()

    def _save(self) -> None:
        self._order.save()
        self._waiting_room.save(self._read_at)

    def _is_counted(self, sender: str) -> bool:
        return sender != self._me and not self._is_contact(sender)

    def _is_behind(self, sender: str) -> bool:
        """Whether earlier mail of this contact's is still on the chain, waiting to be fetched."""
        return self._is_contact(sender) and self._waiting_room.is_left_out(sender)

    def _must_wait(self, sender: str, round_: int) -> bool:
        """Whether a sender that is heard has to wait. If so, its note is noted as left out."""
        is_behind = self._is_behind(sender)
        if must_wait := is_behind or sender in self._unchecked:
            self._waiting_room.leave_out(sender, round_, read_again=not is_behind)
        return must_wait

    def _may_open(self, payment: Payment) -> bool:
        sender, round_ = payment.sender, payment.round
        if sender == self._me:
            return True
        if not self._hears(sender, payment.time):
            return self._waiting_room.has_room(sender, round_)
        return not self._must_wait(sender, round_) and (
            self._is_contact(sender) or self._waiting_room.has_room_for_answer(sender, round_)
        )

    def _admits(self, envelope: Payment) -> bool:
        """Whether to open a classic envelope. The parts of a long text go in or out together."""
        sender, group = envelope.sender, envelope.fields.get("grp")
        if envelope.round < self._first_round or (self._reread and sender == self._me):
            return False
        if self._is_blocked(sender):
            return sender in self._parts.classic.shared  # whose counters must be followed
        if (sender, group) not in self._open_groups and not self._may_open(envelope):
            return False
        if group:
            self._open_groups.add((sender, group))
        if self._is_counted(sender):
            self._waiting_room.count(sender, len(envelope.encode()), rows=_ENVELOPE_ROWS)
        return True

    def _take_classic(self, opened: Opened) -> None:
        arrival, notes = StoredMessage.of(opened), len(opened.payments)
        is_heard = not arrival.is_repeat(self._db) and self._file(arrival) == "new"
        if is_heard and self._is_counted(arrival.sender):  # an awaited answer is no load
            size = sum(len(payment.encode()) for payment in opened.payments)
            rows = notes * _ENVELOPE_ROWS
            self._waiting_room.count(arrival.sender, -size, notes=-notes, rows=-rows)

    def _take_sealed(self, payment: Payment) -> None:
        sender, room = payment.sender, self._waiting_room
        if not payment.signature:
            raise BadData("The message is not signed by its sender's own key")
        on_kept = room.took_piece if self._is_counted(sender) else None
        if not (whole := assemble(self._db, self._read_at, payment, on_kept)):
            return
        payments, body = whole
        if body.startswith(ROOM_HEADER) and sender == self._me:
            self._parts.rooms.keys.recover(payments, body)
            return  # our own post, which is read at the room's address
        header, is_wanted = channel.Header.decode(body), payment.round >= self._first_round
        if not header.sealed_key and (not is_wanted or self._lacks_key(payment, header.id)):
            return
        frame = self._open(payments, body)
        if header.sealed_key and self._is_counted(sender):
            room.took_channel(sender, header.id)
        if not is_wanted:
            return
        if not (in_order := self._is_put_in_order(sender)):
            room.took_unordered(sender, frame)
        if not self._is_blocked(sender) and (payload := self._decode(payment, frame.payload)):
            arrival = StoredMessage.of(Opened(Mode.CHANNEL, payments, payload, frame))
            is_heard = self._file_sealed(arrival, in_order) == "new"
            if is_compressed(frame.payload) and self._is_counted(sender) and not is_heard:
                room.count(sender, 0, notes=0, unpacked=payload.unpacked_bytes)

    def _lacks_key(self, payment: Payment, id_: bytes) -> bool:
        """Whether the channel's key may have made way for others. If so, it is looked for."""
        peer = payment.receiver if payment.sender == self._me else payment.sender
        has_key = "SELECT 1 FROM channels WHERE (peer, id) = (?, ?)"
        db = self._db
        if self._reread or not overflow.lost_key(db, peer) or db.value(has_key, peer, id_):
            return False
        if not self._is_blocked(peer):
            self._waiting_room.leave_out(peer, payment.round, read_again=True)
        return True

    def _decode(self, payment: Payment, encoded: bytes) -> Payload | None:
        """One compressed note can hold a mebibyte, so a stranger is charged for unpacking it."""
        sender = payment.sender
        if not (is_compressed(encoded) and self._is_counted(sender)):
            return Payload.decode(encoded)
        if not self._may_open(payment):
            return None
        try:
            return Payload.decode(encoded)
        except BadData:
            self._waiting_room.count(sender, 0, unpacked=MAX_BODY_BYTES)
            raise

    def _file_sealed(self, arrival: StoredMessage, in_order: bool) -> str | None:
        """Returns the state in which it was stored, if it was."""
        sender = arrival.sender
        is_left_out = sender in self._unchecked or self._is_behind(sender)
        if not in_order or (is_left_out and arrival.kind in USER_KINDS):  # it is put in order later
            return None if arrival.is_repeat(self._db) else self._file(arrival)
        states = [self._file(due) for due in self._order.admit(arrival)]
        return states[0] if states else None

    def _is_put_in_order(self, sender: str) -> bool:
        return not self._is_counted(sender) or (
            self._was_written_to(sender)
            and not self._is_blocked(sender)
            and not self._waiting_room.is_left_out(sender)  # or the gap would never close
            and self._waiting_room.may_come_early(sender)
        )

    def _file(self, arrival: StoredMessage) -> str | None:
        """Returns the state in which it was stored, if it was.

        What another home may have handled is sorted out later, by `OtherHomes`.
        """
        if self._is_blocked(arrival.sender) or arrival.kind in (Kind.ROSTER, Kind.ENTRY):
            return None  # those kinds belong in rooms
        try:
            state, lacks_psk = self._judge(arrival)
        except BadData as error:
            report_skipped(arrival, error)
            return None
        if state:
            arrival.store(self._db, state)
            if lacks_psk:
                self._parts.classic.hold_unkeyed(arrival)
        return state

    def _judge(self, arrival: StoredMessage) -> tuple[str | None, bool]:
        """Its first state, or None to leave it out, and whether it lacks a pre-shared key."""
        sender, kind = arrival.sender, arrival.kind
        if kind == Kind.INVITE:
            return self._judge_invitation(arrival)
        if sender == self._me:
            self._written_to.pop(arrival.receiver, None)
            return "done", False
        if kind == Kind.ASK:  # which `agent/tasks` refuses if it lacks a pre-shared key
            return (None if self._was_answered(arrival) else "asked"), False
        if kind == Kind.ANSWER:  # which counts only for a request that went the same way
            return "done", False
        lacks_psk = self._lacks_psk(arrival)
        if kind not in USER_KINDS and not lacks_psk:
            return "done", False
        is_admitted = arrival.mode in CLASSIC_MODES  # before it was opened
        if not is_admitted and self._must_wait(sender, arrival.round):
            return None, False
        if not (lacks_psk or self._is_rekeyed(sender)) and self._is_heard(arrival):
            self._deliver_requests(sender)  # which a new contact sent before this
            return "new", False
        if self._is_rekeyed(sender) and self._is_contact(sender):
            line = "%s has been rekeyed, so its mail waits for `reinstate` and `accept`."
            log.warning(line, sender)
        if not (is_admitted or self._make_room(arrival)):
            return None, False
        return "request" if kind in USER_KINDS else "held", lacks_psk

    def _judge_invitation(self, arrival: StoredMessage) -> tuple[str | None, bool]:
        keys, sender = self._parts.rooms.keys, arrival.sender
        if self._is_counted(sender) and not self._waiting_room.has_room(sender, arrival.round):
            return None, False
        if self._is_counted(sender):  # before it is read, so that one that is no good counts too
            self._waiting_room.count(sender, len(arrival.payload))
        invitation = Invitation.decode(Payload.decode(arrival.payload).body)
        if self._is_counted(sender):
            self._waiting_room.count(sender, 0, notes=0, rows=1 + len(invitation.earlier))
        keys.check(sender, invitation)
        if sender != self._me and self._lacks_psk(arrival) and not keys.is_next_key(invitation):
            return "held", True
        keys.accept(invitation)
        return "done", False

    def _make_room(self, arrival: StoredMessage) -> bool:
        sender = arrival.sender
        if not self._is_counted(sender):
            return True
        if has_room := self._waiting_room.has_room(sender, arrival.round):
            self._waiting_room.count(sender, len(arrival.payload))
        return has_room

    def _is_heard(self, arrival: StoredMessage) -> bool:
        sender = arrival.sender
        if self._is_contact(sender):
            return True
        if self._reread:  # what it sent before this key first wrote to it is no answer
            query = (
                "SELECT min(round) FROM messages"
                f" WHERE (sender, receiver) = (?, ?) AND {IS_USER_KIND}"
            )
            if arrival.round < (self._db.value(query, self._me, sender) or arrival.round + 1):
                return False
        return self._parts.contacts.admit(sender, arrival.time)

    def _deliver_waiting_requests(self, sender: str) -> None:
        if self._parts.classic.held.is_unsettled(sender):
            self._parts.contacts.hear_requests(sender)

    def _lacks_psk(self, arrival: StoredMessage) -> bool:
        return (
            arrival.mode != Mode.PSK
            and self._may_need_psk(arrival.sender)
            and self._parts.classic.insists(arrival.sender, arrival.round)
        )

    def _was_answered(self, request: StoredMessage) -> bool:
        """A request that is read again may have been refused, and its row deleted since."""
        query = "SELECT 1 FROM messages WHERE reply_to = ? AND sender = ? AND kind = 'answer'"
        return bool(self._reread and self._db.value(query, request.txid, self._me))

    def _was_written_to(self, address: str) -> bool:
        if address not in self._written_to:
            query = f"SELECT 1 FROM messages WHERE sender = ? AND receiver = ? AND {IS_USER_KIND}"
            self._written_to[address] = bool(self._db.value(f"{query} LIMIT 1", self._me, address))
        return self._written_to[address]


def _place(opened: Opened) -> tuple[int, int]:
    return opened.payments[-1].round, opened.payments[-1].offset
