"""The messages that wait for the program, from `new` through `handling` to `done`."""

import json
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.homes import HANDOVER, IS_CAUGHT_UP
from algochat.agent.messages.stored import State
from algochat.agent.messages.table import LAST_HEARD
from algochat.agent.peers.contacts import BLOCKED

_IS_READY = f"state = 'new' AND {IS_CAUGHT_UP}"
_IS_WANTED = f"""
    {_IS_READY} AND (?1 IS NULL OR sender = ?1)
    AND (?2 = '[]' OR reply_to IN (SELECT value FROM json_each(?2)))
    AND (?3 = '[]' OR receiver IN (SELECT value FROM json_each(?3)))
"""
_IS_IN_HAND = "state = 'handling' AND id = coalesce(?, id)"
_PLACE = "iif(mode = 'room', receiver, sender)"  # as the index spells it
_WAITING = "FROM messages INDEXED BY messages_waiting WHERE state = 'new'"
# This steps from one place to the next in the index, so a long backlog costs no more than one row.
_HEADS = f"""
    WITH RECURSIVE places (place) AS (
        VALUES ('') UNION ALL
        SELECT (SELECT {_PLACE} {_WAITING} AND {_PLACE} > place ORDER BY {_PLACE} LIMIT 1)
        FROM places WHERE place IS NOT NULL)
    SELECT id, place FROM places CROSS JOIN messages
        ON id = (SELECT id {_WAITING} AND {_PLACE} = place AND {IS_CAUGHT_UP} ORDER BY id LIMIT 1)
    ORDER BY id
"""


class Wanted(NamedTuple):
    """Which messages to take. A field that is empty allows any."""

    sender: str | None = None
    reply_to: Sequence[str] = ()  # each id that the message which they must answer has had
    receivers: Sequence[str] = ()

    def values(self) -> tuple[str | None, ...]:
        return self.sender, json.dumps(self.reply_to), json.dumps(self.receivers)


ANY = Wanted()


class Unread:
    """The inbox's queue. Each change is atomic, so two processes cannot take one message."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def any_ready(self, wanted: Wanted = ANY) -> bool:
        """Whether `claim` would find a message."""
        query = f"SELECT 1 FROM messages WHERE {_IS_WANTED} LIMIT 1"
        return bool(self._db.value(query, *wanted.values()))

    def any_handling(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM messages WHERE state = 'handling' LIMIT 1"))

    def claim(self, state: State, limit: int, wanted: Wanted = ANY) -> list[sqlite3.Row]:
        """Move the oldest messages that are ready to `state`, and return them in order."""
        rows = self._db.rows(
            "UPDATE messages SET state = ?4 WHERE id IN"
            f" (SELECT id FROM messages WHERE {_IS_WANTED} ORDER BY id LIMIT ?5) RETURNING *",
            *(*wanted.values(), state.value, limit),
        )
        return sorted(rows, key=lambda row: row["id"])

    def heads(self) -> list[sqlite3.Row]:
        """The id and place of the first message that is ready from each place, oldest first.

        A message's *place* is its room's address, or else its sender.
        """
        return self._db.rows(_HEADS)

    def oldest(self) -> list[sqlite3.Row]:
        """The first of `heads`, which is quicker to find."""
        query = f"SELECT id, {_PLACE} FROM messages WHERE {_IS_READY} ORDER BY id LIMIT 1"
        return self._db.rows(query)

    def start(self, id_: int) -> sqlite3.Row:
        """Move a message to `handling`. Call this in the transaction that found it ready."""
        update = "UPDATE messages SET state = 'handling' WHERE id = ? RETURNING *"
        return self._db.rows(update, id_)[0]

    def finish(self, id_: int | None = None) -> None:
        """Put what was being handled in the history: one message, or all."""
        self._db.run(f"UPDATE messages SET state = 'done' WHERE {_IS_IN_HAND}", id_)

    def put_back(self, id_: int | None = None) -> None:
        """Offer again what was being handled, marked `redelivered`: one message, or all."""
        update = f"UPDATE messages SET state = 'new', redelivered = 1 WHERE {_IS_IN_HAND}"
        if self._db.run(update, id_):
            self._runtime.notify(HANDOVER)

    # For listening, which takes nothing

    def waiting(self) -> tuple[list[int], int]:
        """The ids of the new messages, and a mark for `heard_after`."""
        rows = self._db.rows("SELECT id FROM messages WHERE state = 'new' ORDER BY id")
        return [id_ for (id_,) in rows], self._db.value(f"SELECT {LAST_HEARD}")

    def heard_after(self, mark: int) -> tuple[list[int], int] | None:
        """The ids of any messages that reached the inbox after `mark`, and the next mark."""
        query = "SELECT id, heard FROM messages WHERE heard > ? ORDER BY heard, id"
        rows = self._db.rows(query, mark)
        return ([row["id"] for row in rows], rows[-1]["heard"]) if rows else None

    def if_still_heard(self, id_: int) -> list[sqlite3.Row]:
        """The message, unless it is pruned, its sender is blocked or another home handled it."""
        return self._db.rows(
            f"SELECT * FROM messages WHERE id = ? AND NOT is_pruned AND sender NOT IN {BLOCKED}"
            " AND (state != 'done' OR redelivered OR round > (SELECT round FROM doubt))",
            id_,
        )
