"""The messages that wait for the program, from `new` through `handling` to `done`."""

import json
import sqlite3
from collections.abc import Sequence

from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.homes import HANDOVER, IS_CAUGHT_UP
from algochat.agent.messages.stored import State
from algochat.agent.messages.table import LAST_HEARD
from algochat.agent.peers.contacts import BLOCKED

_IS_READY = f"state = 'new' AND {IS_CAUGHT_UP}"


class Unread:
    """The inbox's queue. Each change is one statement, so two processes cannot take one message."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def any_ready(self) -> bool:
        return bool(self._db.value(f"SELECT 1 FROM messages WHERE {_IS_READY} LIMIT 1"))

    def any_handling(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM messages WHERE state = 'handling' LIMIT 1"))

    def claim(
        self, state: State, limit: int, sender: str | None = None, reply_to: Sequence[str] = ()
    ) -> list[sqlite3.Row]:
        """Move the oldest messages that are ready to `state`, and return them in order.

        `reply_to` has each id that the message which they must answer has had.
        """
        rows = self._db.rows(
            "UPDATE messages SET state = ?1 WHERE id IN (SELECT id FROM messages"
            f" WHERE {_IS_READY} AND (?3 IS NULL OR sender = ?3)"
            " AND (?4 = '[]' OR reply_to IN (SELECT value FROM json_each(?4)))"
            " ORDER BY id LIMIT ?2) RETURNING *",
            *(state.value, limit, sender, json.dumps(reply_to)),
        )
        return sorted(rows, key=lambda row: row["id"])

    def finish(self) -> None:
        self._db.run("UPDATE messages SET state = 'done' WHERE state = 'handling'")

    def put_back(self) -> None:
        """Offer again what was being handled, marked `redelivered`."""
        update = "UPDATE messages SET state = 'new', redelivered = 1 WHERE state = 'handling'"
        if self._db.run(update):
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
        """The message, unless its sender has been blocked or another home has handled it."""
        return self._db.rows(
            f"SELECT * FROM messages WHERE id = ? AND sender NOT IN {BLOCKED}"
            " AND (state != 'done' OR redelivered OR round > (SELECT round FROM doubt))",
            id_,
        )
