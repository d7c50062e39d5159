"""What is known of the rooms that AlgoChat 1.6 clients run: their logs and their keys.

A key is delivered by mail, and names its room's mailbox. That is only a claim, so the delivery
waits until the log at the mailbox has been read. A room gets its row in `rooms` with its first
true key. Its `owner` there is its *host*: whoever gave that key, or later a contact who gave one.
"""

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.peers.contacts import BLOCKED, CONTACTS, Contacts
from algochat.agent.rooms.table import ROOMS_CHANGED, RoomTable
from algochat.wire.payment import MAX_VALIDITY_ROUNDS
from algochat.wire.places import mailbox_room
from algochat.wire.room_log import JOINS, NOW, Entry, Place, RoomLog, Seat
from algochat.wire.room_post import Delivery
from algochat.wire.room_record import Record

MAX_PARENTS = 4  # mailboxes that are tried as a channel's parent. An honest id has one.

_AWAITED = f"(SELECT room FROM deliveries WHERE sender IN {CONTACTS} AND sender NOT IN {BLOCKED})"
_HAS_LOG = "EXISTS (SELECT 1 FROM room_records WHERE room = mailboxes.room)"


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

    def unproved(self, room: str) -> str | None:
        return self._column("unproved", room)

    def set_unproved(self, room: str, txid: str | None) -> None:
        self._db.run("UPDATE mailboxes SET unproved = ? WHERE room = ?", txid, room)

    def at(self, mailbox: str) -> str:
        """The room at that address whose key this agent has."""
        query = "SELECT room FROM mailboxes JOIN room_keys USING (room) WHERE address = ?"
        return str(self._db.value(query, mailbox))

    def with_id(self, room_id: bytes) -> list[str]:
        """The rooms that are said to have this id: first those with a log, then contacts'."""
        rows = self._db.rows(
            f"SELECT room FROM mailboxes WHERE room_id = ? ORDER BY {_HAS_LOG} DESC,"
            f" room IN {_AWAITED} DESC, rowid LIMIT ?",
            *(room_id, MAX_PARENTS),
        )
        return [room for (room,) in rows]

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
        insert = "INSERT INTO deliveries VALUES (NULL, ?, ?, ?, ?)"
        self._db.run(insert, room, sender, round_, self._db.seal(plaintext))
        self._runtime.notify(ROOMS_CHANGED)

    def awaited(self) -> list[str]:
        """The rooms that must be read to judge a contact's delivery."""
        return [room for (room,) in self._db.rows(f"SELECT DISTINCT room FROM {_AWAITED}")]

    def has_deliveries(self, room: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM deliveries WHERE room = ? LIMIT 1", room))

    def newest_delivery(self) -> tuple[object, ...]:
        """A value that changes whenever a delivery is added."""
        query = "SELECT id, plaintext FROM deliveries ORDER BY id DESC LIMIT 1"
        return tuple(map(tuple, self._db.rows(query)))

    def due(self, room: str, through: int) -> list[tuple[int, str, Delivery]]:
        """The deliveries that can be judged, given the log up to that round: id, sender and all.

        One whose record is missing waits for as long as a transaction can take to land.
        """
        known, due = self.log(room), []
        query = "SELECT id, sender, round, plaintext FROM deliveries WHERE room = ? ORDER BY id"
        for id_, sender, round_, sealed in self._db.rows(query, room):
            delivery = Delivery.decode(self._db.unseal(sealed))
            is_overdue = through > round_ + MAX_VALIDITY_ROUNDS
            if is_overdue or (known and delivery.record in known.entries):
                due.append((id_, sender, delivery))
        return due

    def judge_deliveries(self, room: str, through: int) -> None:
        """Keep the first true key of each epoch, and drop the deliveries that are false."""
        known = self.log(room)
        for id_, sender, delivery in self.due(room, through):
            self._db.run("DELETE FROM deliveries WHERE id = ?", id_)
            if (
                known
                and known.state.room_id == delivery.room_id
                and known.gives_key(delivery.record, sender, delivery.epoch, self._me)
            ):
                is_added = known.entries[delivery.record].record.op in JOINS
                self._keep(room, sender, delivery, is_added=is_added)
            else:
                line = "Skipped a key from %s for the room at %s, whose log does not bear it out."
                log.warning(line, sender, delivery.mailbox)
            self._runtime.notify(ROOMS_CHANGED)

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
        if is_added:  # a new key alone does not rejoin a room that we have left
            self._rooms.set_invited(room, True)

    def _column(self, name: str, room: str) -> str | None:
        value: str | None = self._db.value(f"SELECT {name} FROM mailboxes WHERE room = ?", room)
        return value
