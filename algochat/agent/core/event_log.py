"""Stores each event in the transaction that makes its change, and reads events back in order.

So an event exists exactly when its change does, and every process on the home sees the same ones.
"""

from collections import deque
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Self

import msgspec

from algochat.agent.core.runtime import Runtime
from algochat.errors import AlgoChatError, BadInput
from algochat.events import Event
from algochat.store.database import Database

MAX_KEPT = 50_000  # about 12 MB, and more messages than a full block can hold
_PAGE = 500  # events that are read at a time
_NEWEST = "(SELECT max(number) FROM events)"
_KINDS = {kind.__name__: kind for kind in Event.__subclasses__()}


def publish(runtime: Runtime, event: Event) -> None:
    """Store an event, and wake those who wait for its class. Call this in a transaction."""
    _store(runtime, type(event), "?", msgspec.json.encode(event).decode())


def publish_rows(
    runtime: Runtime, kind: type[Event], rows: str, *values: object, **fields: str
) -> None:
    """Publish an event for each row, several times faster than one by one.

    `rows` is a query from its FROM on, and `fields` has the SQL for each of the event's fields.
    """
    pairs = "".join(f", '{name}', {sql}" for name, sql in fields.items())
    now = datetime.now(UTC).isoformat()
    _store(runtime, kind, f"json_object('time', ?{pairs}) {rows}", now, *values)


def _store(runtime: Runtime, kind: type[Event], select: str, *values: object) -> None:
    insert = f"INSERT INTO events (kind, fields) SELECT '{kind.__name__}', {select}"
    if runtime.db.run(insert, *values):
        runtime.db.run(f"DELETE FROM events WHERE number <= {_NEWEST} - ?", MAX_KEPT)
        runtime.notify(Event, kind)


class EventStream:
    """Iterates over the events after a given number, or from `begin`. A wait is safe to cancel."""

    def __init__(self, after: int | None) -> None:
        self._after = after
        self._runtime: Runtime | None = None
        self._last_read = 0
        self._page = deque[Event]()

    def begin(self, runtime: Runtime) -> None:
        """Raises BadInput if the home has had no event with the number that was given."""
        after, newest = self._after, runtime.db.value(f"SELECT {_NEWEST}") or 0
        if after is not None and not (type(after) is int and 0 <= after <= newest):
            message = f"This home has had {newest:,} events, so none has the number {after!r}"
            raise BadInput("no_event", message, "Give an event's `number`, or leave `after` out")
        self._runtime, self._last_read = runtime, newest if after is None else after

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if (runtime := self._runtime) is None:
            raise AlgoChatError("not_running", "The agent is not running", "Enter it first")
        if not self._page:
            self._page = await runtime.until(partial(self._read_page, runtime.db), on=[Event])
        return self._page.popleft()

    def _read_page(self, db: Database) -> deque[Event] | None:
        query = "SELECT number, kind, fields FROM events WHERE number > ? ORDER BY number LIMIT ?"
        if not (rows := db.rows(query, self._last_read, _PAGE)):
            return None
        if missed := rows[0]["number"] - self._last_read - 1:
            self._last_read += missed
            raise AlgoChatError(
                "events_missed",
                f"{missed:,} events were dropped unread, since a home keeps {MAX_KEPT:,}",
                "Look at the agent's present state, and then read on",
            )
        self._last_read = rows[-1]["number"]
        return deque(
            replace(msgspec.json.decode(fields, type=_KINDS[kind]), number=number)
            for number, kind, fields in rows
        )
