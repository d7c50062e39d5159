"""Stores messages, and answers questions about what has been said.

The files beside this one move messages from one `State` to the next: `requests`, `posts`, `unread`
and `homes`. No code outside this folder names the table.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.messages.message import ENVELOPE_MODES, Message, Mode, Reply, Status
from algochat.agent.messages.stored import IS_USER_KIND, USER_KINDS, State, StoredMessage
from algochat.agent.peers.doubts import is_doubted
from algochat.store.database import Database
from algochat.units import to_datetime
from algochat.wire.payload import Kind, Payload
from algochat.wire.record import unpack

# Other clients may not say what they answer, so what comes this soon after ours joins its thread.
CLASSIC_THREAD_SECONDS = 120

UNFILED_MAIL = Topic("A request, an answer or a notice waits to be filed")

STORED_TXIDS = "(SELECT txid FROM messages)"  # for other tables' queries
# `heard` numbers messages in the order in which they reached the inbox.
LAST_HEARD = "(SELECT coalesce(max(heard), 0) FROM messages WHERE heard IS NOT NULL)"

_COLUMNS = (*StoredMessage._fields, "thread", "lacks_psk", "state")
_INSERT = (
    f"INSERT OR IGNORE INTO messages ({', '.join(_COLUMNS)}, heard)"
    f" VALUES ({', '.join('?' * len(_COLUMNS))},"
    f" iif(?{len(_COLUMNS)} = 'new', {LAST_HEARD} + 1, NULL))"
)
IS_ENVELOPE = "mode IN ('classic', 'psk', 'hybrid')"  # as the index spells it
_FROM_TO = "FROM messages WHERE sender = ?1 AND receiver = ?2"


def reply_topic(request: str) -> Topic:
    return Topic(f"An answer or a notice about {request} has come")


class MessageTable:
    """Stores and finds every message that was read from the chain, whether sent or received."""

    def __init__(self, runtime: Runtime, homes: OtherHomes) -> None:
        self._homes = homes
        self._runtime = runtime
        self._db = runtime.db
        self._me = runtime.address

    def add(
        self, message: StoredMessage, state: State, *, lacks_psk: bool = False, by_bot: bool = False
    ) -> bool:
        """Store a message in its first state. False if it is there. Call this in a transaction."""
        sealed, thread = self._db.seal(message.payload), self._thread_for(message, by_bot)
        if state in (State.UNFILED, State.HELD):
            self._runtime.notify(UNFILED_MAIL, reply_topic(message.reply_to or ""))
        row = (*message[:-2], sealed, int(message.forward_secret), thread, int(lacks_psk))
        return bool(self._db.run(_INSERT, *row, state.value))

    def publish_heard(self, added: Iterable[StoredMessage]) -> None:
        """Call this with the private messages that a transaction has added as `new`."""
        caught_up = self._homes.caught_up_round(self._me)
        if txids := [each.txid for each in added if each.round <= caught_up]:
            self._homes.publish_heard("txid IN (SELECT value FROM json_each(?))", json.dumps(txids))

    def hear(self, condition: str, *values: object) -> None:
        """Move the messages that meet a condition to the inbox. Call this in a transaction."""
        number = self._db.value(f"SELECT {LAST_HEARD} + 1")
        update = f"UPDATE messages SET state = 'new', heard = {number} WHERE {condition}"
        if self._db.run(update, *values):
            self._homes.publish_heard("heard = ?", number)

    def delete(self, ids: Iterable[int]) -> None:
        self._db.run_many("DELETE FROM messages WHERE id = ?", ((id_,) for id_ in ids))

    def is_repeat(self, message: StoredMessage) -> bool:
        """Whether it is stored already, perhaps from another transaction with the same note."""
        return bool(
            self._db.value(
                "SELECT 1 FROM messages WHERE txid = ?"
                " OR (sender, receiver, writer, sequence) = (?, ?, ?, ?)",
                *(message.txid, message.sender, message.receiver, message.writer, message.sequence),
            )
        )

    def thread_of(self, txid: str) -> str | None:
        """The id of the message at the start of this one's chain of replies."""
        thread: str | None = self._db.value("SELECT thread FROM messages WHERE txid = ?", txid)
        return thread

    def receiver_of(self, txid: str) -> str | None:
        receiver: str | None = self._db.value("SELECT receiver FROM messages WHERE txid = ?", txid)
        return receiver

    def payload(self, row: sqlite3.Row) -> Payload:
        """Unseal and decode a row's payload, which was checked as it came. Raises BadData."""
        return Payload.decode(self._db.unseal(row["payload"]), is_checked=True)

    # What this key has had to do with a peer

    def has_written_to(self, peer: str, kinds: Sequence[Kind] = USER_KINDS) -> bool:
        query = f"SELECT 1 {_FROM_TO} AND kind IN (SELECT value FROM json_each(?3)) LIMIT 1"
        return bool(self._db.value(query, self._me, peer, json.dumps(kinds)))

    def first_round_written_to(self, peer: str) -> int | None:
        query = f"SELECT min(round) {_FROM_TO} AND {IS_USER_KIND}"
        round_: int | None = self._db.value(query, self._me, peer)
        return round_

    def has_written_between(self, peer: str, after: int, through: int) -> bool:
        query = f"SELECT 1 {_FROM_TO} AND round > ?3 AND round <= ?4 AND {IS_USER_KIND} LIMIT 1"
        return bool(self._db.value(query, self._me, peer, after, through))

    def count_envelopes(self, peer: str, time: int, round_: int) -> int:
        """How many envelopes have passed either way with a peer after a block."""
        query = f"SELECT count(*) {_FROM_TO} AND {IS_ENVELOPE} AND time >= ?3 AND round > ?4"
        ways = ((self._me, peer), (peer, self._me))
        return sum(self._db.value(query, *ends, time, round_) for ends in ways)

    def last_psk_round(self, peer: str, through: int) -> int | None:
        """The round of the last message under a pre-shared key, in either direction."""
        round_: int | None = self._db.value(
            f"SELECT max(round) FROM messages WHERE {IS_ENVELOPE} AND mode = 'psk'"
            " AND (sender, receiver) IN (VALUES (?1, ?2), (?2, ?1)) AND round <= ?3",
            *(self._me, peer, through),
        )
        return round_

    def last_time_from(self, peer: str) -> int | None:
        time: int | None = self._db.value(f"SELECT max(time) {_FROM_TO}", peer, self._me)
        return time

    def paid_to(self, peer: str, microalgos: int, round_: int | None) -> list[Payload]:
        """What this key sent with that amount, in that round.

        A long text may go as several messages, of which the last pays. So they are also joined.
        """
        query = f"SELECT payload, amount, mode {_FROM_TO} AND round = ?3 ORDER BY position"
        rows = self._db.rows(query, self._me, peer, round_)
        paid = [self.payload(row) for row in rows if row["amount"] == microalgos]
        pieces = [self.payload(row).body for row in rows if row["mode"] in ENVELOPE_MODES]
        return [*paid, Payload(Kind.TEXT, b"".join(pieces))] if paid and pieces else paid

    # Task requests, answers and notices

    def unfiled(self, limit: int, kind: Kind | None = None) -> list[sqlite3.Row]:
        query = "SELECT * FROM messages WHERE state = 'unfiled' AND kind = coalesce(?, kind)"
        return self._db.rows(f"{query} ORDER BY id LIMIT ?", kind, limit)

    def sent_about_tasks(self, after: int, limit: int) -> list[sqlite3.Row]:
        """The first of this key's requests and notices whose row ids are above `after`."""
        return self._db.rows(
            "SELECT id, receiver, kind, payload FROM messages INDEXED BY messages_with_grants"
            " WHERE kind IN ('ask', 'notice') AND sender = ? AND id > ? ORDER BY id LIMIT ?",
            *(self._me, after, limit),
        )

    def mark_filed(self, id_: int) -> None:
        self._db.run("UPDATE messages SET state = 'done' WHERE id = ?", id_)

    def discard_unfiled_requests(self, sender: str) -> list[sqlite3.Row]:
        """Put them in the history with no job, and return the id and amount of each."""
        return self._db.rows(
            "UPDATE messages SET state = 'done'"
            " WHERE state = 'unfiled' AND kind = 'ask' AND sender = ? RETURNING txid, amount",
            sender,
        )

    def find(self, txid: str, sender: str) -> sqlite3.Row | None:
        rows = self._db.rows("SELECT * FROM messages WHERE txid = ? AND sender = ?", txid, sender)
        return rows[0] if rows else None

    def answer_to(self, request: str, sender: str) -> sqlite3.Row | None:
        """The first answer that the sender gave to a task request."""
        return self._reply(request, sender, Kind.ANSWER, "id")

    def newest_notice(self, request: str, sender: str) -> sqlite3.Row | None:
        return self._reply(request, sender, Kind.NOTICE, "id DESC")

    def count_replies(self, request: str, sender: str, kind: Kind, before: int = 2**62) -> int:
        """Count the sender's replies of one kind to a request, with row ids below `before`."""
        query = (
            "SELECT count(*) FROM messages WHERE (reply_to, sender, kind) = (?, ?, ?) AND id < ?"
        )
        return int(self._db.value(query, request, sender, kind, before))

    def _reply(self, request: str, sender: str, kind: Kind, order: str) -> sqlite3.Row | None:
        query = "SELECT * FROM messages WHERE (reply_to, sender, kind) = (?, ?, ?)"
        rows = self._db.rows(f"{query} ORDER BY {order} LIMIT 1", request, sender, kind)
        return rows[0] if rows else None

    def _thread_for(self, message: StoredMessage, by_bot: bool) -> str:
        if thread := message.reply_to and self.thread_of(message.reply_to):
            return thread
        if message.mode in ENVELOPE_MODES and message.sender == self._me:
            # Each piece of a long text may get an answer, so it joins the piece before it. Only
            # hybrid text has its round to itself: in other modes, only a reply's thread is joined.
            thread = self._db.value(
                f"SELECT iif(mode = 'hybrid' OR thread != txid, thread, NULL) {_FROM_TO}"
                f" AND {IS_ENVELOPE} AND (time, round) = (?3, ?4) ORDER BY id DESC LIMIT 1",
                *(self._me, message.receiver, message.time, message.round),
            )
        elif message.mode in ENVELOPE_MODES:
            thread = self._db.value(
                f"SELECT thread {_FROM_TO} AND {IS_ENVELOPE} AND time > ?3"
                " ORDER BY time DESC, id DESC LIMIT 1",
                *(self._me, message.sender, message.time - CLASSIC_THREAD_SECONDS),
            )
        elif by_bot and message.sender != self._me:  # it may be answering our newest post
            thread = self._db.value(
                f"SELECT iif(time > ?3, thread, NULL) {_FROM_TO}"
                " ORDER BY writer DESC, sequence DESC LIMIT 1",
                *(self._me, message.receiver, message.time - CLASSIC_THREAD_SECONDS),
            )
        return thread or message.txid


def to_message(db: Database, row: sqlite3.Row, reply: Reply, room: str | None = None) -> Message:
    """A row as programs see it. `room` is the id of a post's room."""
    status: Status = "request" if row["state"] == State.REQUEST else "received"
    return Message(
        sender=row["sender"],
        receiver=row["receiver"],
        room=room,
        txid=row["txid"],
        round=row["round"],
        time=to_datetime(row["time"]),
        mode=Mode(row["mode"]),
        status="sent" if row["sender"] == db.owner else status,
        reason=None,
        reply_to=row["reply_to"],
        amount_microalgos=row["amount"],
        redelivered=bool(row["redelivered"]),
        forward_secret=bool(row["forward_secret"]),
        doubted=is_doubted(db, row["sender"], row["round"]),
        proof=unpack(row["proof"]) if row["proof"] else (),
        _payload=db.unseal(row["payload"]),
        _reply=reply,
    )
