"""Folds the records at a mailbox into the room that they describe, as every member must.

A record that breaks a rule changes nothing. Posts and a channel's records are judged by how the
room stood at their place on the chain, so the log remembers when each thing changed.
"""

from bisect import bisect_right
from collections import defaultdict
from operator import itemgetter
from typing import Generic, NamedTuple, TypeVar

from algochat.wire.room_record import NO_PARENT, NO_RECORD, NOBODY, Bot, Joining, Op, Record

T = TypeVar("T")

Place = tuple[int, int]  # a round, and a position in it
NOW: Place = (2**64, 0)

MAX_PENDING = 256
JOINS = (Op.ADD, Op.ACCEPT, Op.ADD_BOT)
NEW_EPOCH = (Op.TRANSFER, Op.REMOVE, Op.REKEY)
_OWNER_ONLY = (Op.APPOINT, Op.DISMISS, Op.TRANSFER)


class Entry(NamedTuple):
    """A record, and the transaction that carried it."""

    txid: str
    sender: str
    place: Place
    record: Record


class Seat(NamedTuple):
    """A membership."""

    bot: Bot | None = None


class RoomLog:
    """A room, from its first record on. `allows` judges the next record, and `add` applies it."""

    def __init__(self, creation: Entry) -> None:
        self.creation = creation
        self.head = creation  # the last entry other than a request
        self.entries = {creation.txid: creation}  # by transaction id, in order
        self.pending: set[str] = set()  # those who have asked to join
        self.members = {creation.sender: Seat()}  # in the order in which they joined
        self._heads = _Timeline[Record]()
        self._seats = defaultdict[str, _Timeline[Seat]](_Timeline)
        self._heads.set(creation.place, creation.record)
        self._seats[creation.sender].set(creation.place, Seat())

    @property
    def state(self) -> Record:
        """The room's id, epoch, name, owner and admins, as they are now."""
        return self.head.record

    @property
    def staff(self) -> frozenset[str]:
        return self.state.admins | {self.state.owner}

    def state_at(self, place: Place) -> Record | None:
        return self._heads.at(place)

    def seat(self, address: str, place: Place = NOW) -> Seat | None:
        """The address's membership at that place, if it had one."""
        return self._seats[address].at(place) if address in self._seats else None

    def has_stayed(self, address: str, since: Place) -> bool:
        """Whether the address has been a member from that place until now, without a break."""
        return address in self._seats and None not in self._seats[address].since(since)

    @staticmethod
    def allows_creation(entry: Entry, mailbox: str, parent: "RoomLog | None" = None) -> bool:
        """Whether the entry makes a room at a mailbox that has none. A channel needs its parent."""
        record, sender = entry.record, entry.sender
        if record.parent_id != NO_PARENT and not (parent and parent.allows_channel(entry)):
            return False
        return (
            (record.op, record.previous, record.subject) == (Op.CREATE, NO_RECORD, NOBODY)
            and (record.epoch, record.owner, record.admins) == (1, sender, frozenset())
            and record.members in (None, {sender})
            and record.mailbox == mailbox != sender
        )

    def allows_channel(self, creation: Entry) -> bool:
        """Whether this room can be the parent of the channel that has this first record."""
        record, state = creation.record, self.state_at(creation.place)
        return (
            state is not None
            and (state.room_id, state.owner) == (record.parent_id, creation.sender)
            and state.room_id != record.room_id
            and state.mailbox != record.mailbox
        )

    def allows(self, entry: Entry, parent: "RoomLog | None" = None) -> bool:
        """Whether the entry may come next. A channel needs its parent."""
        return (
            entry.txid not in self.entries
            and entry.sender != self.state.mailbox
            and self._follows(entry.record)
            and self._is_entitled(entry.sender, entry.record)
            and self._suits_subject(entry.record)
            and (self.state.parent_id == NO_PARENT or _suits_parent(entry, parent))
            and entry.record == self._expected(entry.record)
        )

    def add(self, entry: Entry) -> None:
        """Apply an entry that `allows` has passed."""
        record, subject = entry.record, entry.record.subject
        self.entries[entry.txid] = entry
        if record.op is Op.REQUEST:
            self.pending.add(subject)
            return
        self.head = entry
        self._heads.set(entry.place, record)
        if record.op in (*JOINS, Op.DECLINE):
            self.pending.discard(subject)
        if record.op in (*JOINS, Op.SET_BOT):
            self.members[subject] = Seat(record.bot)
        elif record.op is Op.REMOVE:
            del self.members[subject]
        else:
            return
        self._seats[subject].set(entry.place, self.members.get(subject))

    def gives_key(self, txid: str, sender: str, epoch: int, member: str) -> bool:
        """Whether that entry entitles its sender to hand the member this epoch's key."""
        if not (entry := self.entries.get(txid)):
            return False
        record = entry.record
        return (
            (entry.sender, record.epoch) == (sender, epoch)
            and (record.op in NEW_EPOCH or (record.op in JOINS and record.subject == member))
            and self.seat(member, entry.place) is not None
        )

    def _follows(self, record: Record) -> bool:
        if record.op is not Op.REQUEST:
            return record.previous == self.head.txid
        cited = self.entries.get(record.previous)  # a request may cite any past head
        return cited is not None and cited.record.op is not Op.REQUEST

    def _is_entitled(self, sender: str, record: Record) -> bool:
        if record.op is Op.REQUEST:
            return sender == record.subject
        is_admin = sender in self.state.admins and record.op not in _OWNER_ONLY
        return is_admin or sender == self.state.owner

    def _suits_subject(self, record: Record) -> bool:
        state, subject = self.state, record.subject
        seat, is_pending = self.members.get(subject), subject in self.pending
        is_outsider = seat is None and subject != state.mailbox
        is_person = seat == Seat() and subject != state.owner
        has_place = state.joining is Joining.ON_REQUEST and len(self.pending) < MAX_PENDING
        return {
            Op.CREATE: False,
            Op.APPOINT: is_person and subject not in state.admins,
            Op.DISMISS: subject in state.admins,
            Op.TRANSFER: is_person,
            Op.ADD: is_outsider,
            Op.REQUEST: is_outsider and has_place and not is_pending,
            Op.ACCEPT: is_pending,
            Op.DECLINE: is_pending,
            Op.REMOVE: seat is not None and subject != state.owner,
            Op.ADD_BOT: is_outsider and subject != NOBODY,
            Op.SET_BOT: seat is not None and seat.bot is not None,
        }.get(record.op, subject == NOBODY)

    def _expected(self, record: Record) -> Record:
        """The record, with each field that describes the room as its operation would leave it."""
        state, op, subject = self.state, record.op, {record.subject}
        admins, members = state.admins, None
        if op is Op.APPOINT:
            admins |= subject
        elif op in (Op.DISMISS, Op.TRANSFER, Op.REMOVE):
            admins -= subject
        if record.members is not None:
            members = frozenset(self.members)
            members |= subject if op in JOINS else set()
            members -= subject if op is Op.REMOVE else set()
        return record._replace(
            room_id=state.room_id,
            mailbox=state.mailbox,
            parent_id=state.parent_id,
            epoch=state.epoch + (op in NEW_EPOCH),
            name=(record if op is Op.RENAME else state).name,
            joining=(record if op is Op.SET_POLICY else state).joining,
            owner=record.subject if op is Op.TRANSFER else state.owner,
            admins=admins,
            members=members,
        )


def _suits_parent(entry: Entry, parent: RoomLog | None) -> bool:
    """A channel keeps its owner, and takes only its parent's members, and bots as bots."""
    op = entry.record.op
    if parent is None or op is Op.TRANSFER:
        return False
    if op not in (*JOINS, Op.REQUEST):
        return True
    seat = parent.seat(entry.record.subject, entry.place)
    return seat is not None and (seat.bot is not None) == (op is Op.ADD_BOT)


class _Timeline(Generic[T]):
    """A value that changes at places on the chain."""

    def __init__(self) -> None:
        self._changes: list[tuple[Place, T | None]] = []

    def set(self, place: Place, value: T | None) -> None:
        self._changes.append((place, value))

    def since(self, place: Place) -> list[T | None]:
        """The value at that place, and each later one."""
        later = self._changes[bisect_right(self._changes, place, key=itemgetter(0)) :]
        return [self.at(place), *(value for _, value in later)]

    def at(self, place: Place) -> T | None:
        count = bisect_right(self._changes, place, key=itemgetter(0))
        return self._changes[count - 1][1] if count else None
