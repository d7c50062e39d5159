"""Bounds what those who are not contacts can put in the store, and loses none of it.

There are three kinds of thing, and junk of one kind takes no room from another:

- Messages and invitations wait for the user's trust. Each sender has a quota, and so has each of
  three pools: for roots, for the other addresses that this agent knows, and for all the rest. Past
  a quota they are left on the chain, and `overflow` says from which round.
- The keys of channels and sessions, and the pieces of long messages, are needed before anyone can
  tell what a sender wants. So they are always taken, and the oldest make way. Those can be read
  again too.
- MessageRequests, answers and notices are always stored. `tasks.quota` bounds them.
"""

from collections.abc import Collection, Iterable
from functools import cache, partial
from typing import NamedTuple

from algochat.agent.classic.sessions import Sessions
from algochat.agent.core.runtime import log
from algochat.agent.messages import order, pieces
from algochat.agent.messages.stored import USER_KINDS
from algochat.agent.messages.table import MessageTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.receiving import overflow
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels
from algochat.store.database import Database
from algochat.wire.payload import Kind


class Load(NamedTuple):
    """How much room some mail takes."""

    notes: int
    size: int  # bytes


MAX_FROM_ONE = Load(10_000, 32 << 20)
MAX_FROM_ALL = Load(50_000, 128 << 20)  # in each pool
MAX_PIECE_BYTES = 128 << 20  # about 25 full blocks, and a message of 1 MiB lands within 10
MAX_CHANNELS = 50_000  # and sessions, which count as channels
MAX_CHANNELS_FROM_ONE = 32  # an honest peer opens one, or a few if its processes start together
MAX_STREAMS_FROM_ONE = 64
MAX_EARLY_FROM_ONE = 1000  # past this, its messages come in the order in which they landed
ROW_BYTES = 1024  # the most that a row takes beside its content, with its indexes

_POOL = ""  # in place of a sender, for a pool's total


class StrangerQuota:
    """Applies the quotas for one transaction. It owns `loads` and `strangers_channels`.

    Messages from `unchecked` senders, who may have been rekeyed, are left on the chain for now.
    """

    def __init__(
        self,
        db: Database,
        contacts: Contacts,
        messages: MessageTable,
        channels: Channels,
        sessions: Sessions,
        rooms: RoomTable,
        unchecked: Collection[str] = (),
    ) -> None:
        self._db = db
        self._contacts = contacts
        self._messages = messages
        self._channels = channels
        self._sessions = sessions
        self._rooms = rooms
        self._unchecked = unchecked
        self._senders_of_pieces: set[str] = set()
        self._has_left_out = False
        # Nothing else can change these during the transaction, so each is asked once.
        self._is_contact = cache(contacts.__contains__)
        self._hears = cache(contacts.hears)
        self._pool_of = cache(self._find_pool)
        self.may_come_early = cache(self._may_come_early)
        self.has_lost_key = cache(partial(overflow.lost_key, db))
        self.is_left_out = cache(lambda sender: overflow.first_round(db, sender) is not None)

    def is_counted(self, sender: str) -> bool:
        """Whether the quotas apply to this sender."""
        return sender != self._db.owner and not self._is_contact(sender)

    def is_known(self, address: str) -> bool:
        """Whether it is a root, shares a room with this agent, or was written to by choice."""
        return self._pool_of(address) != "others"

    def is_waiting(self, sender: str) -> bool:
        """Whether a sender that is heard must wait, for its check or for its earlier mail."""
        return sender in self._unchecked or self._is_behind(sender)

    def must_wait(self, sender: str, round_: int) -> bool:
        """As `is_waiting`, and if so its note in that round is recorded as left out."""
        if is_waiting := self.is_waiting(sender):
            self.leave_out(sender, round_, read_again=not self._is_behind(sender))
        return is_waiting

    def may_open(self, sender: str, round_: int, time: int) -> bool:
        """Whether to open a note that takes room or time to open. If not, it is left out."""
        if sender == self._db.owner:
            return True
        if not self._hears(sender, time):
            return self.has_room(sender, round_)
        return not self.must_wait(sender, round_) and (
            self._is_contact(sender) or self._has_room_for_answer(sender, round_)
        )

    def has_room(self, sender: str, round_: int) -> bool:
        """Whether one more of the sender's notes may wait. If not, it is noted as left out."""
        is_full = self._is_over(sender, MAX_FROM_ONE) or self._is_pool_full(sender)
        is_behind = self.is_left_out(sender)
        if is_full and not is_behind:
            log.warning("Mail from %s is left on the chain until it is a contact", sender)
        if is_full or is_behind:  # so that this note does not pass those that were left before
            self.leave_out(sender, round_, read_again=not is_full)
        return not (is_full or is_behind)

    def _has_room_for_answer(self, sender: str, round_: int) -> bool:
        """As `has_room`, for a sender that is heard: twice the quota, and no pool's limit."""
        if is_full := self._is_over(sender, Load(*(2 * limit for limit in MAX_FROM_ONE))):
            self.leave_out(sender, round_, read_again=False)
        return not is_full

    def count(
        self, sender: str, size: int, *, notes: int = 1, rows: int = 1, unpacked: int = 0
    ) -> None:
        """Count what has been stored, or with negative numbers take it off again.

        `unpacked` bytes take time and no room, so they count against the sender and not its pool.
        """
        self._db.run(
            "INSERT INTO loads VALUES (?1, ?3, ?4, ?5, ?6), (?2, ?3, ?4, ?5, 0)"
            " ON CONFLICT DO UPDATE"
            " SET notes = notes + ?4, size = size + ?5, unpacked = unpacked + excluded.unpacked",
            *(sender, _POOL, self._pool_of(sender), notes, size + rows * ROW_BYTES, unpacked),
        )

    def leave_out(self, sender: str, round_: int, *, read_again: bool) -> None:
        self._has_left_out = True
        overflow.add(self._db, sender, round_)
        self.is_left_out.cache_clear()
        if read_again:
            overflow.ask_to_read(self._db, sender, first=self.is_known(sender))

    def took_piece(self, sender: str, rowid: int) -> None:
        self._senders_of_pieces.add(sender)
        if not self.is_known(sender):
            pieces.count_as_strangers(self._db, rowid, ROW_BYTES)

    def took_key(self, peer: str, id_: bytes, kept: list[bytes]) -> None:
        """Keep a peer's first keys and its newest, and of all strangers' the newest.

        `kept` has the ids of its channels, or of its sessions, oldest first.
        """
        db, half = self._db, MAX_CHANNELS_FROM_ONE // 2
        evicted = [(peer, old) for old in kept[half:-half]]
        insert = "INSERT INTO strangers_channels (peer, id) VALUES (?, ?) RETURNING number"
        number = db.value(insert, peer, id_)
        oldest = "DELETE FROM strangers_channels WHERE number <= ? RETURNING peer, id"
        for opener, old in db.rows(oldest, number - MAX_CHANNELS):
            if self.is_stranger(opener):
                evicted.append((opener, old))
                order.forget_streams(db, opener)
        for opener, old in evicted:
            self._channels.forget(opener, old)
            self._sessions.forget(opener, old)
            self.note_lost_key(opener)

    def note_lost_key(self, peer: str) -> None:
        overflow.note_lost_key(self._db, peer)
        self.has_lost_key.cache_clear()

    def is_stranger(self, address: str) -> bool:
        """Whether it is neither known nor a contact, not even a blocked one."""
        return self._find_pool(address) == "others" and not self._contacts.is_listed(address)

    def save(self, read_at: str) -> None:
        """Trim what is over the limits. Call this last, so that no whole message is cut."""
        db = self._db
        for sender in self._senders_of_pieces:
            dropped = pieces.trim_sender(db, read_at, sender, MAX_FROM_ONE.size, ROW_BYTES)
            self._leave_out_pieces(dropped, read_again=False)
        if self._senders_of_pieces:
            self._leave_out_pieces(pieces.trim_strangers(db, MAX_PIECE_BYTES), read_again=True)
        if self._has_left_out:
            overflow.trim(db)

    def welcome(self, contact: str) -> None:
        """Free a new contact's share, and have what it left on the chain read."""
        self._free_share(contact)
        pieces.count_as_contacts(self._db, contact)
        overflow.welcome(self._db, contact)
        if overflow.first_round(self._db, contact) is not None:
            order.forget_streams(self._db, contact)  # what is read again is put in order afresh

    def forget(self, blocked: str) -> None:
        """Free a blocked address's share, and give up what it left on the chain."""
        self._free_share(blocked)
        overflow.remove(self._db, blocked)
        pieces.drop_from(self._db, blocked)

    def _find_pool(self, address: str) -> str:
        if self._contacts.is_root(address):
            return "roots"
        # Anyone can get an answer to a request, so answers do not count as writing to someone.
        is_known = (
            self._messages.has_written_to(address, (*USER_KINDS, Kind.ASK, Kind.INVITE))
            or self._contacts.was_expected(address)
            or self._rooms.shares_room_with(address)
        )
        return "known" if is_known else "others"

    def _is_behind(self, sender: str) -> bool:
        """Whether earlier mail of this contact's is still on the chain, waiting to be fetched."""
        return self._is_contact(sender) and self.is_left_out(sender)

    def _leave_out_pieces(self, dropped: Iterable[tuple[str, int]], *, read_again: bool) -> None:
        for sender, round_ in dropped:
            if not self._contacts.is_blocked(sender):
                self.leave_out(sender, round_, read_again=read_again)

    def _may_come_early(self, sender: str) -> bool:
        """Whether there is room to put the sender's messages in order. This also makes room."""
        order.forget_streams(self._db, sender, if_over=MAX_STREAMS_FROM_ONE)
        count, size = order.waiting_from(self._db, sender)
        return count < MAX_EARLY_FROM_ONE and size < MAX_FROM_ONE.size

    def _is_over(self, sender: str, limit: Load) -> bool:
        query = (
            "SELECT total(notes) >= ? OR total(size + unpacked) >= ? FROM loads WHERE sender = ?"
        )
        return bool(self._db.value(query, *limit, sender))

    def _is_pool_full(self, sender: str) -> bool:
        query = "SELECT notes >= ? OR size >= ? FROM loads WHERE (sender, pool) = (?, ?)"
        return bool(self._db.value(query, *MAX_FROM_ALL, _POOL, self._pool_of(sender)))

    def _free_share(self, sender: str) -> None:
        shares = "DELETE FROM loads WHERE sender = ? RETURNING notes, size, pool"
        for notes, size, pool in self._db.rows(shares, sender):
            update = "UPDATE loads SET notes = notes - ?, size = size - ?"
            self._db.run(f"{update} WHERE (sender, pool) = (?, ?)", notes, size, _POOL, pool)
