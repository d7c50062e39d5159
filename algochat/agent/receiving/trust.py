"""What becomes of an address's waiting mail when the user trusts it, blocks it or gives its key.

Each change is one transaction, over the tables of several layers.
"""

import time
from collections import Counter
from collections.abc import Callable

from algochat.agent.classic.held import HeldEnvelopes
from algochat.agent.classic.psk import PreSharedKeys
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.known_keys import KnownKeys
from algochat.agent.messages.message import Mode
from algochat.agent.messages.requests import MessageRequests
from algochat.agent.peers.contacts import Contacts
from algochat.agent.receiving.quota import StrangerQuota
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels
from algochat.agent.tasks.job_mail import JobMail
from algochat.errors import BadInput
from algochat.store.database import Database
from algochat.wire.payload import Kind, Payload


class KeyTrust:
    """Takes the user's word on a peer's keys, and frees the mail that was waiting for it."""

    def __init__(
        self,
        db: Database,
        requests: MessageRequests,
        keys: ClassicKeys,
        psk: PreSharedKeys,
        held: HeldEnvelopes,
        rooms: RoomTable,
        mailboxes: MailboxTable,
    ) -> None:
        self._db = db
        self._requests = requests
        self._keys = keys
        self._psk = psk
        self._held = held
        self._rooms = rooms
        self._mailboxes = mailboxes

    def accept_key(self, address: str, fingerprint: str) -> None:
        with self._db.transaction():
            self._keys.accept(address, fingerprint)
            self._held.ask_for_check(address)

    def share(self, address: str, key: bytes | None) -> None:
        """Give or remove a pre-shared key. The same key again changes nothing."""
        with self._db.transaction():
            self._psk.set(address, key)
            if key and self._held.has_any(address):
                self._held.ask_for_check(address)
            if key is None:
                self.excuse_psk(address)

    def excuse_psk(self, address: str) -> None:
        """Treat what came without the key like any other mail. Call this in a transaction."""
        if excused := self._requests.excuse_psk(address):
            self._held.ask_for_check(address)
        for row in excused:
            if row["kind"] == Kind.INVITE:
                body = Payload.decode(self._db.unseal(row["payload"])).body
                if row["mode"] == Mode.HYBRID:
                    self._mailboxes.receive(address, row["round"], body)
                else:
                    self._rooms.accept(body)

    def waiting(self) -> dict[str, int]:
        """How many messages from each address wait for a key, or came without the shared one."""
        counts = Counter(self._held.counts()) + Counter(self._requests.count_lacking_psk())
        return dict(sorted(counts.items()))


class Trust:
    """Adds and blocks contacts."""

    def __init__(
        self,
        db: Database,
        contacts: Contacts,
        requests: MessageRequests,
        known_keys: KnownKeys,
        held: HeldEnvelopes,
        channels: Channels,
        hearing: Hearing,
        job_mail: JobMail,
        keys: KeyTrust,
        new_quota: Callable[[], StrangerQuota],
    ) -> None:
        self._db = db
        self._contacts = contacts
        self._requests = requests
        self._known_keys = known_keys
        self._held = held
        self._channels = channels
        self._hearing = hearing
        self._job_mail = job_mail
        self._keys = keys
        self._new_quota = new_quota

    def add(self, address: str, name: str | None) -> None:
        with self._db.transaction():
            self._add(address, name)

    def move(self, old: str, new: str) -> None:
        """Give an account's new address its name, and its block. Call this in a transaction.

        A block never passes to a contact or a root, whose stolen key may have agreed to the move.
        """
        contacts = self._contacts
        if self._db.owner in (old, new):
            return
        if contacts.is_blocked(old) and not contacts.is_contact_or_root(new):
            contacts.block(new)
        if contacts.is_listed(old):
            name = contacts.name_of(new) or contacts.name_of(old)
            contacts.unlist(old)
            self._add(new, name)

    def _add(self, address: str, name: str | None) -> None:
        is_new = address not in self._contacts
        self._contacts.add(address, name)
        if is_new and address in self._contacts:
            self._new_quota().welcome(address)
            self._channels.mark_used(address, int(time.time()))
        self._hear_if_checked(address)
        if (  # nobody checks a stranger's key or account, so that is still to be done
            self._known_keys.is_unpinned(address)
            or (is_new and self._held.has_any(address))
            or self._requests.any_from(address)
            or self._hearing.rooms_waiting_for(address)
        ):
            self._held.ask_for_check(address)

    def accept(self, address: str, name: str | None) -> None:
        self._contacts.refuse_if_blocked(address)
        if not self._requests.is_waiting(address):
            fix = "See who is waiting with `requests`, or add it as a contact all the same"
            raise BadInput("no_request", f"No request from {address} is waiting", fix)
        self.add(address, name)
        with self._db.transaction():
            self._keys.excuse_psk(address)
            self._hear_if_checked(address, even_doubted=True)

    def rename(self, address: str, name: str) -> None:
        if not self._contacts.is_listed(address):
            raise BadInput("no_contact", f"{address} is not a contact", "Add it, with that name")
        self.add(address, name)

    def block(self, address: str) -> None:
        with self._db.transaction():
            quota = self._new_quota()
            self._contacts.block(address)
            self._requests.drop_blocked(address)
            self._job_mail.refuse_blocked(address)
            quota.forget(address)
            if quota.is_stranger(address):  # so none of its rooms was ever read
                self._hearing.drop_invitations(address)
            self._hearing.silence(address)
            self._held.drop_from(address)
            if not self._contacts.is_listed(address):
                self._known_keys.forget(address)

    def _hear_if_checked(self, address: str, *, even_doubted: bool = False) -> None:
        if self._requests.are_checked(address):
            is_unpinned = self._known_keys.is_unpinned(address)
            self._requests.hear(address, stop_at_classic=is_unpinned, even_doubted=even_doubted)
