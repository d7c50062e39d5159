"""Turns what comes to a mailbox into a room's log and its stored posts.

A post is judged when it is read, by how the room stood at its place on the chain. It is then held
until its epoch's key is here, which is usually at once.
"""

import sqlite3
from collections import Counter
from functools import cache

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.messages.message import Mode
from algochat.agent.messages.stored import State, StoredMessage, report_skipped
from algochat.agent.rooms.mailbox_counters import PostCounters
from algochat.agent.rooms.mailbox_table import MailboxTable, Unproved
from algochat.agent.rooms.opening import NEW_POSTS, PostOpener
from algochat.agent.rooms.table import ROOMS_CHANGED, RoomTable
from algochat.chain.stripped import unverifiable
from algochat.errors import BadData
from algochat.wire import room_post, room_text
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.room_log import NEW_EPOCH, Entry, RoomLog
from algochat.wire.room_post import POST, Header
from algochat.wire.room_record import NO_PARENT, RECORD, Op, Record

_PAGE = 256  # held posts that are in memory at once


class ParentUnread(Exception):
    """The channel with this first record cannot be judged until its parent has been read."""

    def __init__(self, creation: Entry) -> None:
        self.creation = creation


class RecordStripped(Exception):
    """Only a better node can show a record's signature. `Runtime.store` would retry its error."""

    def __init__(self, record: Payment) -> None:
        self.error = unverifiable(record)


class MailboxOpener:
    """Takes in a mailbox's records and posts. It owns `held_posts` and `mentions`."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        rooms: RoomTable,
        mailboxes: MailboxTable,
        counters: PostCounters,
        opener: PostOpener,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._cursors = cursors
        self._rooms = rooms
        self._mailboxes = mailboxes
        self._counters = counters
        self._opener = opener

    def absorb(self, room: str, through: int, payments: list[Payment]) -> None:
        """Take in the next payments of a read up to `through`. Raises either of the above."""
        mailbox, known = self._mailboxes.address(room), self._mailboxes.log(room)
        head, stop = known and known.head, self._mailboxes.unproved(room)
        room_id = self._mailboxes.room_id(room)
        if parent := self._mailboxes.parent(room):  # which another read may just have found
            self._require_read(parent, self._mailboxes.known_log(room).creation, through)
        for payment in self._without_forged_copies(payments):
            if stop and payment.round >= stop.round:
                break
            if payment.kind == "pay" and payment.receiver == mailbox:
                try:
                    if payment.note.startswith(RECORD):
                        known = self._take_record(room, known, payment, through)
                        stop = self._mailboxes.unproved(room)
                    elif known and payment.note.startswith(POST + room_id):
                        self._hold(room, known, payment)
                except BadData as error:
                    if known and payment.sender in known.members:  # others' junk is not news
                        report_skipped(payment, error)
        if known and known.head is not head:
            self._rooms.set_roster(room, known.members, closing=False)
            self._runtime.notify(ROOMS_CHANGED)
        self.settle(room, 0)

    def settle(self, room: str, through: int) -> None:
        """Judge the deliveries by the log up to that round, and open the posts that have a key."""
        held = self._db.rows(
            "SELECT DISTINCT epoch FROM held_posts WHERE room = ? ORDER BY 1", room
        )
        for (epoch,) in held:
            self._open_held(room, epoch)
        # One at a time, since a later delivery may rejoin a room that was left.
        for epoch in self._mailboxes.judge_deliveries(room, through):
            self._open_held(room, epoch)

    def mentions(self, txid: str) -> tuple[str, ...]:
        sealed = self._db.value("SELECT addresses FROM mentions WHERE txid = ?", txid)
        return tuple(self._db.unseal(sealed).decode().split()) if sealed else ()

    def _take_record(
        self, room: str, known: RoomLog | None, payment: Payment, through: int
    ) -> RoomLog | None:
        record = Record.decode(payment.note)
        entry = Entry(payment.txid, payment.sender, (payment.round, payment.offset), record)
        parent = self._mailboxes.parent(room) if known else self._find_parent(room, entry, through)
        above = self._mailboxes.log(parent) if parent else None
        if known:
            is_allowed = known.allows(entry, above)
        else:
            is_allowed = RoomLog.allows_creation(entry, payment.receiver, above)
        if not is_allowed:
            return known
        # A request gives nothing by itself. To skip one would be to reject its acceptance too.
        if record.op is not Op.REQUEST:
            if payment.is_stripped:
                raise RecordStripped(payment)
            if not payment.is_authentic(self._runtime.genesis_hash):
                self._mailboxes.set_unproved(room, Unproved(payment.round, payment.txid))
                line = "Room %s cannot be followed past %s, which %s did not sign with its own key."
                log.warning(line, room, payment.txid, payment.sender)
                return known
        if known and record.op in NEW_EPOCH and self._runtime.address not in known.members:
            # The epoch that ends here is one whose key will never come.
            self._db.run(
                "DELETE FROM held_posts WHERE (room, epoch) = (?, ?)", room, known.state.epoch
            )
        return self._mailboxes.add_record(room, entry, payment.note, parent)

    def _find_parent(self, room: str, entry: Entry, through: int) -> str | None:
        """The room of which this record would make a channel. Raises ParentUnread."""
        record = entry.record
        is_ours = (record.op, record.room_id) == (Op.CREATE, self._mailboxes.room_id(room))
        if record.parent_id in (NO_PARENT, record.room_id) or not is_ours:
            return None
        if not (parent := self._mailboxes.find_parent(entry)):
            raise ParentUnread(entry)
        self._require_read(parent, entry, through)
        return parent

    def _require_read(self, parent: str, creation: Entry, through: int) -> None:
        if self._cursors.position(parent) < through:
            raise ParentUnread(creation)

    def _without_forged_copies(self, payments: list[Payment]) -> list[Payment]:
        """An indexer may give a transaction twice, and one copy may lack its true signature."""
        copies, genesis_hash = Counter(each.txid for each in payments), self._runtime.genesis_hash
        return [p for p in payments if copies[p.txid] == 1 or p.is_authentic(genesis_hash)]

    def _hold(self, room: str, known: RoomLog, payment: Payment) -> None:
        header, state = Header.decode(payment.note), known.state
        is_own = payment.sender == self._runtime.address
        counts = payment.sender in known.members and header[:2] == (state.room_id, state.epoch)
        if not (is_own or counts):
            return
        if payment.is_stripped:  # to wait for a better node would let any member stop the room
            raise BadData(unverifiable(payment).message)
        if not payment.is_authentic(self._runtime.genesis_hash):
            raise BadData("The post is not signed by its sender's own key")
        if is_own:
            self._counters.landed(room, header, payment.time)
        if counts:
            self._db.run(
                "INSERT INTO held_posts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(room, header.epoch, payment.txid, payment.round, payment.offset, payment.time),
                *(payment.sender, payment.note),
            )

    def _open_held(self, room: str, epoch: int) -> None:
        if not (key := self._mailboxes.key(room, epoch)):
            return
        oldest = "SELECT id FROM held_posts WHERE (room, epoch) = (?, ?) ORDER BY id LIMIT ?"
        take = f"DELETE FROM held_posts WHERE id IN ({oldest}) RETURNING *"
        known, is_audible = self._mailboxes.known_log(room), self._rooms.is_audible(room)
        may_be_heard = cache(self._opener.may_be_heard)
        while rows := self._db.rows(take, room, epoch, _PAGE):
            for row in sorted(rows, key=lambda row: row["id"]):
                self._open(known, key, row, is_audible and may_be_heard(row["sender"]))
        self._runtime.notify(NEW_POSTS)

    def _open(self, known: RoomLog, key: bytes, row: sqlite3.Row, is_heard: bool) -> None:
        room, sender, place = row["room"], row["sender"], (row["round"], row["position"])
        header = Header.decode(row["note"])
        post = StoredMessage(
            **{name: row[name] for name in ("txid", "round", "position", "time", "sender")},
            receiver=room,
            mode=Mode.ROOM,
            kind=Kind.NOTICE,  # control data is kept unseen, so that its counter stays used
            writer=header.epoch.to_bytes(4),
            sequence=header.counter,
            amount=0,
            reply_to=None,
            proof=None,
            listed_round=None,
            payload=Payload(Kind.NOTICE, b"").encode(),
        )
        try:
            said = room_text.decode(room_post.unseal(key, sender, row["note"]))
        except BadData as error:
            report_skipped(post, error)
            return
        if said:
            payload = Payload.of(said.text, said.reply_to)
            post = post._replace(
                kind=payload.kind, reply_to=payload.reply_to, payload=payload.encode()
            )
        own_seat, seat = self._mailboxes.own_seat(room, place), known.seat(sender, place)
        is_bot = bool(seat and seat.bot)
        # A bot never answers a bot, so its program is not handed such a post.
        is_news = said and is_heard and own_seat and not (own_seat.bot and is_bot)
        state = State.DEFERRED if is_news else State.DONE
        if self._opener.add(post, state, by_bot=is_bot) and said:
            members = [address for address in said.mentions if known.seat(address, place)]
            if members:
                sealed = self._db.seal(" ".join(members).encode())
                self._db.run("INSERT INTO mentions VALUES (?, ?)", post.txid, sealed)
