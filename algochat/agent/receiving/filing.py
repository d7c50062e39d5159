"""Opens the notes that come to the agent's own address, and puts each sender's in order.

A bad note is reported and skipped. Sealed notes are always opened, because only that shows whether
one is a request or an answer. An envelope is never either, and nor is compressed content. Opening
those takes room or time, so it is done only for a sender that has room.
"""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple, Protocol

from algochat.agent.classic.opening import ClassicOpener, is_envelope
from algochat.agent.classic.sessions import Sessions
from algochat.agent.core.runtime import log
from algochat.agent.epochs.table import Epochs, KeyDeleted
from algochat.agent.messages import order
from algochat.agent.messages.message import Mode
from algochat.agent.messages.pieces import assemble
from algochat.agent.messages.stored import (
    USER_KINDS,
    Opened,
    State,
    StoredMessage,
    report_kept,
    report_skipped,
)
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving import sealed_mail
from algochat.agent.receiving.quota import StrangerQuota
from algochat.agent.receiving.sorting import Sorter
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels, ForeignOpening
from algochat.chain.fees import MIN_FEE
from algochat.chain.stripped import unverifiable
from algochat.errors import BadData
from algochat.store.database import Database
from algochat.wire import channel, hybrid, sealed
from algochat.wire.payload import MAX_BODY_BYTES, Kind, Payload, is_compressed
from algochat.wire.payment import Payment
from algochat.wire.room import is_post

_ENVELOPE_ROWS = 2  # one for the envelope, and one for what is noted about its key


class Reread(NamedTuple):
    """Says that the payments are old ones of one peer, which are being read again."""

    first_round: int  # before this, only the keys of channels and sessions are wanted
    pieces: str  # the name under which their pieces are kept, apart from those of new mail


def is_mail(payment: Payment) -> bool:
    is_sealed = payment.note.startswith(sealed.PREFIX[:1]) and payment.sender != payment.receiver
    return payment.kind == "pay" and (is_sealed or is_envelope(payment))


class NewFiling(Protocol):
    """Makes the `Filing` for one transaction. `unchecked` is as for `StrangerQuota`."""

    def __call__(
        self, unchecked: Collection[str] = (), reread: Reread | None = None
    ) -> "Filing": ...


class Filing:
    """Opens and stores the mail of one transaction, during which its look-ups are cached."""

    def __init__(
        self,
        db: Database,
        contacts: Contacts,
        signers: Signers,
        messages: MessageTable,
        classic: ClassicOpener,
        sessions: Sessions,
        epochs: Epochs,
        channels: Channels,
        rooms: RoomTable,
        quota: StrangerQuota,
        sorter: Sorter,
        reread: Reread | None,
    ) -> None:
        self._db = db
        self._me = db.owner
        self._contacts = contacts
        self._signers = signers
        self._messages = messages
        self._classic = classic
        self._sessions = sessions
        self._epochs = epochs
        self._channels = channels
        self._rooms = rooms
        self._quota = quota
        self._sorter = sorter
        self._reread = reread
        self._first_round, self._read_at = reread or (0, self._me)
        self._order = order.Order(db, messages)
        self._open = channels.opener()
        self._has_ended_key = cache(signers.has_ended_key)
        self._is_blocked = cache(contacts.is_blocked)
        self._written_to: dict[str, bool] = {}
        self._used: set[int] = {0}  # epochs that need not be marked so
        self._open_groups: set[tuple[str, object]] = set()

    def take(self, payments: list[Payment], signed_here: Collection[str] = ()) -> None:
        """`signed_here` has the ids of those that this home is known to have signed."""
        mail = [p for p in payments if is_mail(p) and not (p.is_stripped and self._leave_out(p))]
        mail = list(filter(self._has_known_key, mail))
        envelopes = self._open_envelopes(list(filter(is_envelope, mail)))
        for payment in mail:
            if payment.amount > MIN_FEE and self._is_blocked(payment.sender):
                report_kept(payment.sender, payment.amount, payment.txid)
            try:
                if not is_envelope(payment):
                    self._take_sealed(payment, signed_here)
                elif opened := envelopes.get(payment.txid):
                    self._take_classic(opened)
            except BadData as error:
                report_skipped(payment, error)
        self._save()

    def take_held(self, payments: list[Payment]) -> None:
        """Try envelopes again that were held, and so have been counted already."""
        ready, behind = [], set()
        for payment in payments:
            if self._lacks_session(payment):  # so it is read again, with all that follows it
                behind.add(self._peer_of(payment))
            elif payment.sender not in behind:
                ready.append(payment)
        for opened in sorted(self._classic.open_all(ready).values(), key=_place):
            self._take_classic(opened)
        self._save()

    def release_overdue(self, through: int, rounds: int) -> None:
        for message in self._order.overdue(through, rounds):
            self._file(message)
        self._save()

    def _save(self) -> None:
        self._order.save()
        self._sorter.save()
        self._quota.save(self._read_at)

    def _open_envelopes(self, payments: list[Payment]) -> dict[str, Opened]:
        """Take the handshakes and open the rest. Only then may any session have to make way."""
        admitted, begun = [], []
        for payment in payments:
            if payment.note.startswith(hybrid.HANDSHAKE):
                try:
                    if id_ := self._sessions.take(payment):
                        begun.append((payment.sender, id_))
                except BadData as error:
                    report_skipped(payment, error)
            elif self._admits(payment):
                admitted.append(payment)
        opened = self._classic.open_all(admitted)
        for sender, id_ in begun:
            if self._quota.is_counted(sender):
                self._quota.took_key(sender, id_, self._sessions.ids_from(sender))
        return opened

    def _leave_out(self, stripped: Payment) -> bool:
        """Leave mail on the chain whose signature no node shows now, since another may show it."""
        sender = stripped.sender
        if self._is_blocked(sender) or stripped.round < self._first_round:
            return False
        if not self._quota.is_left_out(sender):
            log.warning("Mail from %s is left on the chain. %s", sender, unverifiable(stripped))
        self._quota.leave_out(sender, stripped.round, read_again=False)
        return True

    def _has_known_key(self, payment: Payment) -> bool:
        """Whether its key signs for its sender. If not, it is read again after a look."""
        sender = payment.sender
        if not (payment.other_key or self._has_ended_key(sender)) or self._signers.accepts(payment):
            return True
        if self._is_blocked(sender) or payment.round < self._first_round:
            return False
        if sender == self._me or (self._reread and not self._signers.awaits_evidence(payment)):
            report_skipped(payment, BadData("Its key is not one that signs for its sender"))
            return False
        if self._reread:
            line = "Mail from %s is left on the chain until you confirm its signer with `%s`."
            log.warning(line, sender, "algochat trust signer")
        self._quota.leave_out(sender, payment.round, read_again=not self._reread)
        return False

    def _admits(self, envelope: Payment) -> bool:
        """Whether to open an envelope. The parts of a long text go in or out together."""
        sender, group = envelope.sender, envelope.fields.get("grp")
        if envelope.round < self._first_round or self._lacks_session(envelope):
            return False
        if self._reread and sender == self._me:  # ours were left out only for want of a session
            return envelope.note.startswith(hybrid.PREFIXES)
        if self._is_blocked(sender):
            return self._classic.follows_counters_of(sender)
        if (sender, group) not in self._open_groups and not self._may_open(envelope):
            return False
        if group:
            self._open_groups.add((sender, group))
        if self._quota.is_counted(sender):
            self._quota.count(sender, len(envelope.encode()), rows=_ENVELOPE_ROWS)
        return True

    def _take_classic(self, opened: Opened) -> None:
        message, notes = StoredMessage.of(opened), len(opened.payments)
        is_heard = not self._messages.is_repeat(message) and self._file(message) is State.NEW
        if is_heard and self._quota.is_counted(message.sender):  # an awaited answer is no load
            size = sum(len(payment.encode()) for payment in opened.payments)
            rows = notes * _ENVELOPE_ROWS
            self._quota.count(message.sender, -size, notes=-notes, rows=-rows)

    def _take_sealed(self, payment: Payment, signed_here: Collection[str]) -> None:
        sender, quota = payment.sender, self._quota
        if not payment.signature:
            raise BadData("The message is not signed by its sender's own key")
        on_kept = quota.took_piece if self._quota.is_counted(sender) else None
        if not (whole := assemble(self._db, self._read_at, payment, on_kept)):
            return
        payments, body = whole
        if is_post(body) and sender == self._me:
            self._rooms.recover(payments, body)
            return  # our own post, which is read at the room's address
        header, is_wanted = channel.Header.decode(body), payment.round >= self._first_round
        if not header.sealed_key and (not is_wanted or self._lacks_key(payment, header.id)):
            return
        try:
            frame, ends = self._open(payments, body, signed_here)
        except ForeignOpening:  # whose receiver would now write to a thief
            if not self._reread:
                self._epochs.pass_foreign_opening()
            raise
        except KeyDeleted:
            frame = None
            if is_wanted and not self._is_blocked(sender):
                sealed_mail.add(self._db, self._peer_of(payment), payments[0].round)
        if header.sealed_key and self._quota.is_counted(sender):
            quota.took_key(sender, header.id, self._channels.ids(sender))
        if not (frame and is_wanted):
            return
        # A stranger's mail is no use of an epoch, since that would make this agent pay to rotate.
        if ends.own not in self._used and (not quota.is_counted(sender) or quota.is_known(sender)):
            self._used.add(ends.own)
            self._epochs.mark_used(ends.own, payment.time)
        if not (in_order := self._is_put_in_order(sender)):
            order.skip_to(self._db, sender, frame.writer, frame.sequence)
        if not self._is_blocked(sender) and (payload := self._decode(payment, frame.payload)):
            message = StoredMessage.of(Opened(Mode.CHANNEL, payments, payload, frame, all(ends)))
            if payload.kind is Kind.INVITE:
                message = message._replace(
                    payload=self._rooms.for_keeping(payload, ends.own).encode()
                )
            is_heard = self._file_sealed(message, in_order) is State.NEW
            if is_compressed(frame.payload) and self._quota.is_counted(sender) and not is_heard:
                quota.count(sender, 0, notes=0, unpacked=payload.unpacked_bytes)

    def _lacks_key(self, payment: Payment, id_: bytes) -> bool:
        """Whether the channel's key may have made way for others. If so, it is looked for."""
        peer = self._peer_of(payment)
        if self._reread or not self._quota.has_lost_key(peer) or self._channels.has(peer, id_):
            return False
        self._read_again(peer, payment.round)
        return True

    def _lacks_session(self, payment: Payment) -> bool:
        """As `_lacks_key`. Earlier releases also read past handshakes, which stay in use."""
        if self._reread or not self._sessions.lacks(payment):
            return False
        if self._contacts.hears(peer := self._peer_of(payment)):
            self._quota.note_lost_key(peer)
        if is_lost := self._quota.has_lost_key(peer):
            self._read_again(peer, payment.round)
        return is_lost

    def _read_again(self, peer: str, round_: int) -> None:
        if not self._is_blocked(peer):
            self._quota.leave_out(peer, round_, read_again=True)

    def _peer_of(self, payment: Payment) -> str:
        return payment.receiver if payment.sender == self._me else payment.sender

    def _decode(self, payment: Payment, encoded: bytes) -> Payload | None:
        """Decode a payload. A note can unpack to a mebibyte, so a stranger's quota pays."""
        sender = payment.sender
        if not (is_compressed(encoded) and self._quota.is_counted(sender)):
            return Payload.decode(encoded)
        if not self._may_open(payment):
            return None
        try:
            return Payload.decode(encoded)
        except BadData:
            self._quota.count(sender, 0, unpacked=MAX_BODY_BYTES)
            raise

    def _file_sealed(self, message: StoredMessage, in_order: bool) -> State | None:
        """Store a channel's message, in order if need be. Returns its state, if stored."""
        sender = message.sender
        is_left_out = self._quota.is_waiting(sender)
        if not in_order or (is_left_out and message.kind in USER_KINDS):  # it is put in order later
            return None if self._messages.is_repeat(message) else self._file(message)
        states = [self._file(due) for due in self._order.admit(message)]
        return states[0] if states else None

    def _is_put_in_order(self, sender: str) -> bool:
        return not self._quota.is_counted(sender) or (
            self._was_written_to(sender)
            and not self._is_blocked(sender)
            and not self._quota.is_left_out(sender)  # or the gap would never close
            and self._quota.may_come_early(sender)
        )

    def _file(self, message: StoredMessage) -> State | None:
        """Store a message unless its sender is blocked. Returns its state, if stored."""
        if message.sender == self._me:
            self._written_to.pop(message.receiver, None)
        return None if self._is_blocked(message.sender) else self._sorter.store(message)

    def _may_open(self, payment: Payment) -> bool:
        return self._quota.may_open(payment.sender, payment.round, payment.time)

    def _was_written_to(self, address: str) -> bool:
        if address not in self._written_to:
            self._written_to[address] = self._messages.has_written_to(address)
        return self._written_to[address]


def _place(opened: Opened) -> tuple[int, int]:
    return opened.payments[-1].round, opened.payments[-1].offset
