"""Bounds what those who are not contacts can put in the store, and loses none of it.

There are three kinds of thing, and junk of one kind takes no room from another:

- Messages and invitations wait for the user's trust. Each sender has a quota, and so has each of
  three pools: for roots, for the other addresses that this agent knows, and for all the rest. Past
  a quota they are left on the chain, and `overflow` says from which round.
- Channel keys and the pieces of long messages are needed before anyone can tell what a sender
  wants. So they are always taken, and the oldest make way. Those can be read again too.
- Requests, answers and notices are always stored. `agent/tasks` bounds them.
"""

from functools import cache, partial
from typing import NamedTuple

from algochat.agent.core.runtime import log
from algochat.agent.messages.stored import IS_USER_KIND, StoredMessage, report_kept
from algochat.agent.receiving import overflow
from algochat.chain.fees import MIN_FEE
from algochat.store.database import Database
from algochat.wire.sealed import Frame


class Load(NamedTuple):
    notes: int
    size: int  # bytes


MAX_FROM_ONE = Load(10_000, 32 << 20)
MAX_FROM_ALL = Load(50_000, 128 << 20)  # in each pool
MAX_PIECE_BYTES = 128 << 20  # about 25 full blocks, and a message of 1 MiB lands within 10
MAX_CHANNELS = 50_000
MAX_CHANNELS_FROM_ONE = 32  # an honest peer opens one, or a few if its processes start together
MAX_STREAMS_FROM_ONE = 64
MAX_EARLY_FROM_ONE = 1000  # a sender has 256 messages in flight at the most
ROW_BYTES = 1024  # the most that a row takes beside its content, with its indexes

_POOL = ""  # in place of a sender, for a pool's total
_WHICH_POOL = f"""
    SELECT CASE WHEN ?2 IN (SELECT address FROM roots) THEN 'roots'
    WHEN EXISTS (SELECT 1 FROM messages WHERE sender = ?1 AND receiver = ?2
            AND ({IS_USER_KIND} OR kind IN ('ask', 'invite')))
        OR ?2 IN (SELECT address FROM expected)
        OR EXISTS (SELECT 1 FROM members WHERE address = ?2)
        OR EXISTS (SELECT 1 FROM rooms JOIN cursors USING (address) WHERE owner = ?2)
    THEN 'known' ELSE 'others' END
"""


def _pool_of(db: Database, address: str) -> str:
    return str(db.value(_WHICH_POOL, db.owner, address))


def is_known(db: Database, address: str) -> bool:
    """Whether it is a root, shares a room with this agent, or is one that it chose to write to.

    Anyone can get an answer to a request, so that does not count.
    """
    return _pool_of(db, address) != "others"


class StrangerQuota:
    """It lasts for one transaction, which must end with `save`. Contacts are never passed to it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._pool_of = cache(partial(_pool_of, db))
        self.may_come_early = cache(self._may_come_early)
        self.is_left_out = cache(lambda sender: overflow.first_round(db, sender) is not None)
        self._senders_of_pieces: set[str] = set()
        self._has_left_out = False

    def is_known(self, sender: str) -> bool:
        return self._pool_of(sender) != "others"

    def has_room(self, sender: str, round_: int) -> bool:
        """Whether one more of the sender's notes may wait. If not, it is noted as left out."""
        is_full = self._is_over(sender, MAX_FROM_ONE) or self._is_pool_full(sender)
        is_behind = self.is_left_out(sender)
        if is_full and not is_behind:
            log.warning("Mail from %s is left on the chain until it is a contact", sender)
        if is_full or is_behind:  # so that this note does not pass those that were left before
            self.leave_out(sender, round_, read_again=not is_full)
        return not (is_full or is_behind)

    def has_room_for_answer(self, sender: str, round_: int) -> bool:
        """The same, for a sender that is heard. Only its own junk, twice over, keeps it out."""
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
            self._db.run(
                "UPDATE pieces SET total = length(payment) + ? + (SELECT coalesce(max(total), 0)"
                " FROM pieces WHERE total IS NOT NULL) WHERE rowid = ?",
                *(ROW_BYTES, rowid),
            )

    def took_channel(self, peer: str, id_: bytes) -> None:
        """Keep a peer's first channels and its newest, and of all strangers' the newest."""
        db, half = self._db, MAX_CHANNELS_FROM_ONE // 2
        ids = db.rows("SELECT id FROM channels WHERE peer = ? ORDER BY rowid", peer)
        evicted = [(peer, old) for (old,) in ids[half:-half]]
        insert = "INSERT INTO strangers_channels (peer, id) VALUES (?, ?) RETURNING number"
        number = db.value(insert, peer, id_)
        oldest = "DELETE FROM strangers_channels WHERE number <= ? RETURNING peer, id"
        for opener, old in db.rows(oldest, number - MAX_CHANNELS):
            if not (is_known(db, opener) or _is_contact(db, opener)):
                evicted.append((opener, old))
                db.run("DELETE FROM streams WHERE sender = ?", opener)
        for opener, old in evicted:
            db.run("DELETE FROM channels WHERE (peer, id) = (?, ?)", opener, old)
            overflow.note_lost_key(db, opener)

    def took_unordered(self, sender: str, frame: Frame) -> None:
        """Note how far its newest writer has got, or its next message would wait for lost ones."""
        db, stream = self._db, (sender, self._db.owner, frame.writer)
        db.run("DELETE FROM streams WHERE (sender, receiver) = (?, ?) AND writer != ?", *stream)
        db.run(
            "INSERT INTO streams VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET due = max(due, excluded.due)",
            *(*stream, frame.sequence + 1),
        )

    def save(self, read_at: str) -> None:
        """Pieces make way only now, so a message that came whole in one batch is never cut."""
        db = self._db
        for sender in self._senders_of_pieces:
            self._evict_pieces(
                "rowid IN (SELECT rowid FROM (SELECT rowid,"
                " sum(length(payment) + ?) OVER (ORDER BY rowid DESC) AS size"
                " FROM pieces WHERE (read_at, sender) = (?, ?)) WHERE size > ?)",
                (ROW_BYTES, read_at, sender, MAX_FROM_ONE.size),
                read_again=False,
            )
        if self._senders_of_pieces:
            oldest = "total <= (SELECT max(total) FROM pieces WHERE total IS NOT NULL) - ?"
            self._evict_pieces(oldest, (MAX_PIECE_BYTES,), read_again=True)
        if self._has_left_out:
            overflow.trim(db)

    def _evict_pieces(self, which: str, values: tuple[object, ...], *, read_again: bool) -> None:
        db = self._db
        delete = f"DELETE FROM pieces WHERE {which} RETURNING sender, round"
        for sender, round_ in set(map(tuple, db.rows(delete, *values))):
            if not db.value("SELECT 1 FROM blocked WHERE address = ?", sender):
                self.leave_out(sender, round_, read_again=read_again)

    def _may_come_early(self, sender: str) -> bool:
        """Whether there is room to put the sender's messages in order. This also makes room."""
        db, theirs = self._db, "WHERE sender = ?"
        if db.value(f"SELECT count(*) FROM streams {theirs}", sender) > MAX_STREAMS_FROM_ONE:
            db.run(f"DELETE FROM streams {theirs}", sender)  # stored messages show the same
        [(notes, size)] = db.rows(
            f"SELECT count(*), total(length(message)) FROM early {theirs}", sender
        )
        return bool(notes < MAX_EARLY_FROM_ONE and size < MAX_FROM_ONE.size)

    def _is_over(self, sender: str, limit: Load) -> bool:
        query = (
            "SELECT total(notes) >= ? OR total(size + unpacked) >= ? FROM loads WHERE sender = ?"
        )
        return bool(self._db.value(query, *limit, sender))

    def _is_pool_full(self, sender: str) -> bool:
        query = "SELECT notes >= ? OR size >= ? FROM loads WHERE (sender, pool) = (?, ?)"
        return bool(self._db.value(query, *MAX_FROM_ALL, _POOL, self._pool_of(sender)))


def welcome(db: Database, contact: str) -> None:
    """Call this in the transaction that makes a new contact."""
    _free_share(db, contact)
    db.run("UPDATE pieces SET total = NULL WHERE (read_at, sender) = (?, ?)", db.owner, contact)
    overflow.welcome(db, contact)
    if overflow.first_round(db, contact) is not None:  # what is read again is put in order afresh
        db.run("DELETE FROM streams WHERE sender = ?", contact)


def forget(db: Database, blocked: str) -> None:
    """Call this in the transaction that blocks an address. What it left on the chain is dropped."""
    paid = "FROM messages WHERE state = 'asked' AND sender = ? AND amount > ?"
    for row in db.rows(f"SELECT {', '.join(StoredMessage._fields)} {paid}", blocked, MIN_FEE):
        report_kept(StoredMessage(*row))
    _free_share(db, blocked)
    db.run("DELETE FROM overflow WHERE sender = ?", blocked)
    db.run("DELETE FROM pieces WHERE (read_at, sender) = (?, ?)", db.owner, blocked)
    if not (is_known(db, blocked) or _is_contact(db, blocked)):  # so none of its rooms was read
        db.run("DELETE FROM messages WHERE kind = 'invite' AND sender = ?", blocked)
        db.run("DELETE FROM rooms WHERE owner = ? AND invited AND NOT posted", blocked)


def _free_share(db: Database, sender: str) -> None:
    shares = "DELETE FROM loads WHERE sender = ? RETURNING notes, size, pool"
    for notes, size, pool in db.rows(shares, sender):
        update = "UPDATE loads SET notes = notes - ?, size = size - ?"
        db.run(f"{update} WHERE (sender, pool) = (?, ?)", notes, size, _POOL, pool)


def _is_contact(db: Database, address: str) -> bool:
    return bool(db.value("SELECT 1 FROM contacts WHERE address = ?", address))
