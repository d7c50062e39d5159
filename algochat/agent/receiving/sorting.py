"""Decides what a message that has been opened must wait for, and stores it in that state."""

from functools import cache

from algochat.agent.classic.held import HeldEnvelopes
from algochat.agent.classic.psk import PreSharedKeys
from algochat.agent.core.runtime import log
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.messages.message import ENVELOPE_MODES, Mode
from algochat.agent.messages.requests import MessageRequests
from algochat.agent.messages.stored import USER_KINDS, State, StoredMessage, report_skipped
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving.quota import StrangerQuota
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.table import RoomTable
from algochat.errors import BadData
from algochat.wire.payload import Kind, Payload
from algochat.wire.room import Invitation

# A message's first state, or None to leave it out, and whether it lacks a pre-shared key.
_Judgement = tuple[State | None, bool]


class Sorter:
    """Sorts the messages of one transaction. `OtherHomes` later judges those in doubt."""

    def __init__(
        self,
        address: str,
        contacts: Contacts,
        signers: Signers,
        messages: MessageTable,
        requests: MessageRequests,
        known_keys: KnownKeys,
        psk: PreSharedKeys,
        held: HeldEnvelopes,
        rooms: RoomTable,
        mailboxes: MailboxTable,
        quota: StrangerQuota,
        *,
        is_rereading: bool,
    ) -> None:
        self._me = address
        self._contacts = contacts
        self._messages = messages
        self._requests = requests
        self._known_keys = known_keys
        self._psk = psk
        self._held = held
        self._rooms = rooms
        self._mailboxes = mailboxes
        self._quota = quota
        self._is_rereading = is_rereading
        self._heard: list[StoredMessage] = []
        self._is_rekeyed = cache(signers.was_rekeyed)
        self._is_doubted = cache(signers.is_doubted)
        self._may_need_psk = cache(psk.may_be_required)
        self._deliver_requests_once = cache(self._deliver_requests)

    def store(self, message: StoredMessage) -> State | None:
        """Store a message in the state that it must wait in. Returns that state, if stored."""
        if message.kind in (Kind.ROSTER, Kind.ENTRY):
            return None  # those kinds belong in rooms
        try:
            state, lacks_psk = self._judge(message)
        except BadData as error:
            report_skipped(message, error)
            return None
        if state:
            if self._messages.add(message, state, lacks_psk=lacks_psk) and state is State.NEW:
                self._heard.append(message)
            if lacks_psk:
                line = (
                    "%s sent %s without the pre-shared key,"
                    " so it is held until you `accept` that address."
                )
                log.warning(line, message.sender, message.txid)
        return state

    def save(self) -> None:
        """Call this at the end of the transaction."""
        self._messages.publish_heard(self._heard)
        self._heard.clear()  # this object is freed late, since its caches refer back to it

    def _judge(self, message: StoredMessage) -> _Judgement:
        sender, kind = message.sender, message.kind
        if kind == Kind.INVITE:
            return self._judge_invitation(message)
        if sender == self._me:
            return State.DONE if kind in USER_KINDS else State.UNFILED, False
        if kind == Kind.ASK:  # which `tasks` refuses if it lacks a pre-shared key
            return None if self._was_answered(message) else State.UNFILED, False
        if kind == Kind.ANSWER:  # which counts only for a request that went the same way
            return State.UNFILED, False
        lacks_psk = self._lacks_psk(message)
        if kind == Kind.NOTICE and not lacks_psk:
            return State.UNFILED, False
        is_admitted = message.mode in ENVELOPE_MODES  # the quota was applied before it was opened
        if not is_admitted and self._quota.must_wait(sender, message.round):
            return None, False
        is_suspect = self._is_rekeyed(sender) or self._is_doubted(sender, message.round)
        if not (lacks_psk or is_suspect) and self._is_heard(message):
            self._deliver_requests_once(sender)  # which a new contact sent before this
            return State.NEW, False
        if self._is_rekeyed(sender) and not self._quota.is_counted(sender):
            line = "%s has been rekeyed, so its mail waits for `trust signer` and `accept`."
            log.warning(line, sender)
        if not (is_admitted or self._make_room(message)):
            return None, False
        return State.REQUEST if kind in USER_KINDS else State.HELD, lacks_psk

    def _judge_invitation(self, message: StoredMessage) -> _Judgement:
        sender = message.sender
        if message.mode == Mode.HYBRID:  # a key delivery, counted before it was opened
            return self._judge_delivery(message)
        if not self._make_room(message):  # before it is read, so that a bad one counts too
            return None, False
        invitation = Invitation.decode(body := Payload.decode(message.payload).body)
        if self._quota.is_counted(sender):
            self._quota.count(sender, 0, notes=0, rows=1 + len(invitation.earlier))
        self._rooms.check(sender, invitation)
        lacks_psk = sender != self._me and self._lacks_psk(message)
        if lacks_psk and not self._rooms.is_next_key(invitation):
            self._rooms.hold(body)
            return State.HELD, True
        self._rooms.accept(body)
        return State.DONE, False

    def _judge_delivery(self, message: StoredMessage) -> _Judgement:
        sender, plaintext = message.sender, Payload.decode(message.payload).body
        if sender != self._me:
            if self._lacks_psk(message) and not self._mailboxes.is_next_key(plaintext):
                return State.HELD, True
            self._mailboxes.receive(sender, message.round, plaintext)
        return State.DONE, False

    def _make_room(self, message: StoredMessage) -> bool:
        sender = message.sender
        if not self._quota.is_counted(sender):
            return True
        if has_room := self._quota.has_room(sender, message.round):
            self._quota.count(sender, len(message.payload))
        return has_room

    def _is_heard(self, message: StoredMessage) -> bool:
        """Whether it is a contact's, or an answer that was admitted, which it then uses up."""
        sender = message.sender
        if not self._quota.is_counted(sender):
            return True
        if self._is_rereading:  # what it sent before this key first wrote to it is no answer
            first = self._messages.first_round_written_to(sender)
            if first is None or message.round < first:
                return False
        return self._contacts.take_answer(sender, message.time)

    def _deliver_requests(self, sender: str) -> None:
        if self._held.awaits_check(sender):
            self._requests.hear(sender, stop_at_classic=self._known_keys.is_unpinned(sender))

    def _lacks_psk(self, message: StoredMessage) -> bool:
        return (
            message.mode != Mode.PSK
            and self._may_need_psk(message.sender)
            and self._psk.is_required(message.sender, message.round)
        )

    def _was_answered(self, request: StoredMessage) -> bool:
        """Whether a reread request has had its answer. Its own row may have been deleted."""
        return self._is_rereading and bool(self._messages.answer_to(request.txid, self._me))
