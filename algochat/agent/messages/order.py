"""Puts each writer's messages back in the order in which they were sent.

Groups in flight can confirm out of order. A message that has overtaken another waits for it, but
not for long: the other may have expired. A *writer* is one run of a sending process, which numbers
its messages to each receiver from zero. Those messages are a *stream*.
"""

import time
from collections.abc import Iterator

import msgpack

from algochat.agent.messages.listing import LISTED_ROUND
from algochat.agent.messages.stored import StoredMessage
from algochat.agent.messages.table import MessageTable
from algochat.store.database import Database
from algochat.wire.payment import MAX_VALIDITY_ROUNDS
from algochat.wire.record import unpack

# A message waits until both have passed. A sender replaces a stuck group by rounds, and these are
# enough to do so twice. The seconds are for a chain that makes rounds only on demand.
WAIT_SECONDS, WAIT_ROUNDS = 45.0, 30
MAX_AHEAD = 20_000  # numbers; a sender has fewer messages than this in flight to one receiver

# For other tables' queries: the receivers for which a message of the sender `?` is waiting.
RECEIVERS_OF_EARLY = "(SELECT receiver FROM early WHERE sender = ?)"

Stream = tuple[str, str, bytes | None]
_OF_STREAM = "WHERE (sender, receiver, writer) = (?, ?, ?)"


class Order:
    """Reorders messages in one transaction. End with `save`. It owns `early` and `streams`."""

    def __init__(self, db: Database, messages: MessageTable) -> None:
        self._messages = messages
        self._db = db
        self._due: dict[Stream, int] = {}
        self._any_early = db.value("SELECT 1 FROM early LIMIT 1") is not None

    def admit(self, message: StoredMessage) -> Iterator[StoredMessage]:
        """Yield the messages that can be stored now that this one has come, in order."""
        stream = (message.sender, message.receiver, message.writer)
        ahead = message.sequence - self._next_number(stream)
        if self._any_early and message.sequence == ahead == 0:
            # A new writer waits for all before it, so what is missing has failed or is stuck.
            query = "SELECT DISTINCT writer FROM early WHERE (sender, receiver) = (?, ?)"
            for (writer,) in self._db.rows(query, *stream[:2]):
                if writer != message.writer:
                    self._next_number(before := (*stream[:2], writer))
                    yield from self._release(before, 2**32, self._last_place(before))
        if ahead < 0:
            if not self._messages.is_repeat(message):
                yield message
        elif ahead:
            self._any_early = True
            row = (
                message.sequence,
                message.round,
                time.time(),
                self._db.seal(msgpack.packb(message)),
            )
            self._db.run("INSERT OR IGNORE INTO early VALUES (?, ?, ?, ?, ?, ?, ?)", *stream, *row)
            if ahead > MAX_AHEAD:
                yield from self._release(stream, message.sequence, self._last_place(stream))
        else:
            self._due[stream] += 1
            yield message
            if self._any_early:
                yield from self._release(stream, 0, (message.round, message.position))

    def overdue(self, through: int, rounds: int) -> Iterator[StoredMessage]:
        """The messages that have waited long enough, given that all up to a round is read."""
        for sender, receiver, writer, last in overdue_streams(self._db, through, rounds):
            self._next_number(stream := (sender, receiver, writer))
            yield from self._release(stream, last, self._last_place(stream))

    def save(self) -> None:
        rows = ((*stream, due) for stream, due in self._due.items())
        self._db.run_many("INSERT OR REPLACE INTO streams VALUES (?, ?, ?, ?)", rows)

    def _next_number(self, stream: Stream) -> int:
        if stream not in self._due:
            self._due[stream] = max(
                self._db.value(f"SELECT due FROM streams {_OF_STREAM}", *stream) or 0,
                self._db.value(f"SELECT max(sequence) + 1 FROM messages {_OF_STREAM}", *stream)
                or 0,
            )
        return self._due[stream]

    def _last_place(self, stream: Stream) -> tuple[int, int]:
        query = f"SELECT {LISTED_ROUND}, position FROM messages {_OF_STREAM}"
        rows = self._db.rows(f"{query} ORDER BY sequence DESC LIMIT 1", *stream)
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    def _release(
        self, stream: Stream, last: int, place: tuple[int, int]
    ) -> Iterator[StoredMessage]:
        """Yield the waiting messages up to number `last`, and any that follow with no gap.

        None is listed before `place`, the round and position of the message that they follow.
        """
        take = (
            f"DELETE FROM early WHERE rowid = (SELECT rowid FROM early {_OF_STREAM}"
            " AND sequence <= ? ORDER BY sequence LIMIT 1) RETURNING message"
        )
        while sealed := self._db.value(take, *stream, max(last, self._due[stream])):
            message = StoredMessage(*unpack(self._db.unseal(sealed)))
            self._due[stream] = max(self._due[stream], message.sequence + 1)
            place = max(place, (message.round, message.position))
            yield message._replace(listed_round=place[0], position=place[1])


def overdue_streams(
    db: Database, through: int, rounds: int = 0
) -> list[tuple[str, str, bytes, int]]:
    """Each stream that has waited its time and so many rounds, and its last number that has."""
    too_old = through - MAX_VALIDITY_ROUNDS
    rows = db.rows(
        "SELECT sender, receiver, writer, max(sequence) FROM early"
        " WHERE (since <= ? AND round <= ?) OR round <= ? GROUP BY sender, receiver, writer",
        *(time.time() - WAIT_SECONDS, through - rounds, too_old),
    )
    return [tuple(row) for row in rows]


def skip_to(db: Database, sender: str, writer: bytes, sequence: int) -> None:
    """Record a message that bypassed `Order`, so that the next one does not wait for it.

    Only the sender's newest stream is remembered.
    """
    stream = (sender, db.owner, writer)
    db.run("DELETE FROM streams WHERE (sender, receiver) = (?, ?) AND writer != ?", *stream)
    db.run(
        "INSERT INTO streams VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET due = max(due, excluded.due)",
        *(*stream, sequence + 1),
    )


def forget_streams(db: Database, sender: str, *, if_over: int = 0) -> None:
    """Forget how far a sender's streams have got. Its stored messages still show that."""
    if db.value("SELECT count(*) FROM streams WHERE sender = ?", sender) > if_over:
        db.run("DELETE FROM streams WHERE sender = ?", sender)


def waiting_from(db: Database, sender: str) -> tuple[int, int]:
    """How many of a sender's messages wait for earlier ones, and their bytes."""
    query = "SELECT count(*), total(length(message)) FROM early WHERE sender = ?"
    [(count, size)] = db.rows(query, sender)
    return count, size
