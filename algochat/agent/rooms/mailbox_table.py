"""What is known of the rooms that AlgoChat 1.6 clients run: their logs and their keys.

A key is delivered by mail, and names its room's mailbox. That is only a claim, so the delivery
waits until the log at the mailbox has been read. A room gets its row in `rooms` with its first
true key. Its `owner` there is its *host*: whoever gave that key, or later a contact who gave one.
"""

from collections.abc import Iterator
from typing import NamedTuple

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.peers.contacts import BLOCKED, CONTACTS, Contacts
from algochat.agent.rooms.table import CONTACTS_ADDRESSES, ROOMS_CHANGED, RoomTable
from algochat.wire.payment import MAX_VALIDITY_ROUNDS
from algochat.wire.places import mailbox_room
from algochat.wire.room_log import JOINS, NOW, Entry, Place, RoomLog, Seat
from algochat.wire.room_post import Delivery
from algochat.wire.room_record import Record

MAX_DEPTH = 4  # channels within channels. Clients are known to make only one level.

_BY_CONTACT = f"sender IN {CONTACTS} AND sender NOT IN {BLOCKED}"
_AWAITED = f"(SELECT room FROM deliveries WHERE {_BY_CONTACT})"
_HAS_LOG = "EXISTS (SELECT 1 FROM room_records WHERE room = mailboxes.room)"


class Unproved(NamedTuple):
    """A change to a room that others may accept, and whose signature cannot be checked here."""

    round: int
    txid: str


class MailboxTable:
    """The owner of `mailboxes`, `deliveries`, `room_keys` and `room_records`.

    Call what changes them in a transaction.
    """

    def __init__(self, runtime: Runtime, contacts: Contacts, rooms: RoomTable) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._me = runtime.address
        self._contacts = contacts
        self._rooms = rooms
        self._logs: dict[str, RoomLog] = {}

    def address(self, room: str) -> str | None:
        """The room's mailbox, or None if it is not such a room."""
        return self._column("address", room)

    def parent(self, room: str) -> str | None:
        return self._column("parent", room)

    def lineage(self, room: str) -> list[str]:
        """The room, and then each room that it is a channel of."""
        parent = self.parent(room)
        return [room, *self.lineage(parent)] if parent else [room]

    def unproved(self, room: str) -> Unproved | None:
        """The change past which the room cannot be followed. It may be in a channel's parent."""
        query = "SELECT unproved_round, unproved FROM mailboxes WHERE room = ? AND unproved NOTNULL"
        rows = (row for each in self.lineage(room) for row in self._db.rows(query, each))
        return min(map(Unproved._make, rows), default=None)

    def set_unproved(self, room: str, change: Unproved) -> None:
        update = "UPDATE mailboxes SET unproved_round = ?, unproved = ? WHERE room = ?"
        self._db.run(update, *change, room)

    def at(self, mailbox: str) -> str:
        """The room at that address whose key this agent has."""
        query = "SELECT room FROM mailboxes JOIN room_keys USING (room) WHERE address = ?"
        return str(self._db.value(query, mailbox))

    def with_id(self, room_id: bytes) -> list[str]:
        """The rooms that a contact says have this id. Anyone can copy an id, so no others count."""
        by_contact = f"room IN {CONTACTS_ADDRESSES} OR room IN {_AWAITED}"
        query = f"SELECT room FROM mailboxes WHERE room_id = ? AND ({by_contact})"
        return [room for (room,) in self._db.rows(query, room_id)]

    def find_parent(self, creation: Entry) -> str | None:
        """The oldest room that allows this channel, and whose true key a contact has given."""
        made = [
            (self.known_log(room).creation.place, room)
            for room in self.with_id(creation.record.parent_id)
            if self._rooms.knows(room)
            and len(self.lineage(room)) <= MAX_DEPTH
            and self.known_log(room).allows_channel(creation)
        ]
        return min(made)[1] if made else None

    def room_id(self, room: str) -> bytes:
        return bytes(self._db.value("SELECT room_id FROM mailboxes WHERE room = ?", room))

    # The log

    def log(self, room: str) -> RoomLog | None:
        """The fold of the stored records, or None before the first. It is kept between calls."""
        known = self._logs.get(room)
        query = "SELECT * FROM room_records WHERE room = ? AND number >= ? ORDER BY number"
        rows = self._db.rows(query, room, len(known.entries) - 1 if known else 0)
        if known and not (rows and rows.pop(0)["txid"] in known.entries):  # it was rolled back
            del self._logs[room]
            return self.log(room)
        for row in rows:
            place, record = (row["round"], row["position"]), Record.decode(row["note"])
            entry = Entry(row["txid"], row["sender"], place, record)
            if known:
                known.add(entry)
            else:
                known = self._logs[room] = RoomLog(entry)
        return known

    def add_record(self, room: str, entry: Entry, note: bytes, parent: str | None) -> RoomLog:
        """Store an entry that the room's log allows, and return the log with it."""
        before = self.log(room)
        if not before:
            self._db.run("UPDATE mailboxes SET parent = ? WHERE room = ?", parent, room)
        self._db.run(
            "INSERT INTO room_records VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(room, len(before.entries) if before else 0, entry.txid, entry.sender),
            *(*entry.place, note),
        )
        return self.known_log(room)

    def known_log(self, room: str) -> RoomLog:
        """The log of a room that is known to have one, as all do that have a key."""
        known = self.log(room)
        assert known
        return known

    def own_seat(self, room: str, place: Place = NOW) -> Seat | None:
        """This agent's membership. In a channel, it ends with that of the parent."""
        known, parent = self.log(room), self.parent(room)
        if not known or (parent and not self.own_seat(parent, place)):
            return None
        return known.seat(self._me, place)

    # Keys

    def key(self, room: str, epoch: int) -> bytes | None:
        query = "SELECT key FROM room_keys WHERE (room, epoch) = (?, ?)"
        sealed = self._db.value(query, room, epoch)
        return self._db.unseal(sealed) if sealed else None

    def is_next_key(self, plaintext: bytes) -> bool:
        """Whether the delivery is for a room that this agent has joined already."""
        delivery = Delivery.decode(plaintext)
        return self._rooms.knows(mailbox_room(delivery.mailbox, delivery.room_id))

    def receive(self, sender: str, round_: int, plaintext: bytes) -> None:
        """Keep a delivery until its room has been read."""
        delivery = Delivery.decode(plaintext)
        if delivery.mailbox == self._me or self._rooms.knows(delivery.mailbox):
            log.warning("Skipped a key from %s for a room at an address with another use.", sender)
            return
        room = mailbox_room(delivery.mailbox, delivery.room_id)
        insert = "INSERT OR IGNORE INTO mailboxes (room, address, room_id) VALUES (?, ?, ?)"
        self._db.run(insert, room, delivery.mailbox, delivery.room_id)
        insert = "INSERT INTO deliveries VALUES (NULL, ?, ?, ?, ?, ?)"
        self._db.run(insert, room, sender, round_, delivery.record, self._db.seal(plaintext))
        self._runtime.notify(ROOMS_CHANGED)

    def awaited(self) -> list[str]:
        """The rooms that must be read to judge a contact's delivery."""
        return [room for (room,) in self._db.rows(f"SELECT DISTINCT room FROM {_AWAITED}")]

    def cited(self, room: str) -> set[str]:
        """The records that contacts' waiting deliveries cite."""
        query = f"SELECT record FROM deliveries WHERE room = ? AND {_BY_CONTACT}"
        return {record for (record,) in self._db.rows(query, room)}

    def has_deliveries(self, room: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM deliveries WHERE room = ? LIMIT 1", room))

    def newest_delivery(self) -> tuple[object, ...]:
        """A value that changes whenever a delivery is added."""
        query = "SELECT id, plaintext FROM deliveries ORDER BY id DESC LIMIT 1"
        return tuple(map(tuple, self._db.rows(query)))

    def due(self, room: str, through: int) -> list[int]:
        """The ids of the deliveries that can be judged, given the log up to that round.

        One whose record is missing waits for as long as a transaction can take to land, unless its
        sender is known to be unable to make one.
        """
        known = self.log(room)
        entries, staff = (known.entries, known.staff) if known else ({}, None)
        query = "SELECT id, sender, round, record FROM deliveries WHERE room = ? ORDER BY id"
        return [
            id_
            for id_, sender, round_, record in self._db.rows(query, room)
            if record in entries
            or through >= round_ + (0 if staff and sender not in staff else MAX_VALIDITY_ROUNDS)
        ]

    def judge_deliveries(self, room: str, through: int) -> Iterator[int]:
        """Keep the first true key of each epoch, and yield the epoch of each that is true."""
        known = self.log(room)
        for id_ in self.due(room, through):
            take = "DELETE FROM deliveries WHERE id = ? RETURNING sender, plaintext"
            [(sender, sealed)] = self._db.rows(take, id_)
            delivery = Delivery.decode(self._db.unseal(sealed))
            self._runtime.notify(ROOMS_CHANGED)
            if (
                known
                and known.state.room_id == delivery.room_id
                and known.gives_key(delivery.record, sender, delivery.epoch, self._me)
            ):
                is_added = known.entries[delivery.record].record.op in JOINS
                self._keep(room, sender, delivery, is_added=is_added)
                yield delivery.epoch
            elif sender in self._contacts or (known and sender in known.staff):
                line = "Skipped a key from %s for the room at %s, whose log does not bear it out."
                log.warning(line, sender, delivery.mailbox)

    def drop_deliveries(self, sender: str) -> None:
        rooms = self._db.rows("DELETE FROM deliveries WHERE sender = ? RETURNING room", sender)
        self._db.run_many(
            f"DELETE FROM mailboxes WHERE room = ?1 AND NOT {_HAS_LOG}"
            " AND NOT EXISTS (SELECT 1 FROM deliveries WHERE room = ?1)",
            map(tuple, rooms),
        )

    def _keep(self, room: str, sender: str, delivery: Delivery, *, is_added: bool) -> None:
        insert = "INSERT OR IGNORE INTO room_keys VALUES (?, ?, ?)"
        self._db.run(insert, room, delivery.epoch, self._db.seal(delivery.key))
        host = self._rooms.owner(room) if self._rooms.knows(room) else None
        if host is None or (sender in self._contacts and host not in self._contacts):
            self._rooms.set_host(room, sender)
        if is_added and sender in self._contacts:  # nothing else rejoins a room that was left
            self._rooms.set_invited(room, True)

    def _column(self, name: str, room: str) -> str | None:
        value: str | None = self._db.value(f"SELECT {name} FROM mailboxes WHERE room = ?", room)
        return value
