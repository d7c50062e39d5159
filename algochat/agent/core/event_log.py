"""Stores each event in the transaction that makes its change, and reads events back in order.

So an event exists exactly when its change does, and every process on the home sees the same ones.
"""

from collections import deque
from dataclasses import replace
from typing import Self

import msgspec

from algochat.agent.core.runtime import Runtime
from algochat.errors import AlgoChatError, BadInput
from algochat.events import Event

MAX_KEPT = 50_000  # about 12 MB, and more messages than a full block can hold
_PAGE = 500  # events that are read, or deleted, at a time
_KINDS = {kind.__name__: kind for kind in Event.__subclasses__()}


def publish(runtime: Runtime, event: Event) -> None:
    """Store an event, and wake those who wait for its class. Call this in a transaction."""
    insert = "INSERT INTO events (kind, fields) VALUES (?, ?) RETURNING number"
    number = runtime.db.value(insert, type(event).__name__, msgspec.json.encode(event))
    if number % _PAGE == 0:
        runtime.db.run("DELETE FROM events WHERE number <= ?", number - MAX_KEPT)
    runtime.notify(type(event), Event)


class EventStream:
    """Iterates over the events after a given number, or from now. A wait is safe to cancel."""

    def __init__(self, runtime: Runtime, after: int | None) -> None:
        newest = runtime.db.value("SELECT max(number) FROM events") or 0
        if after is not None and not (type(after) is int and 0 <= after <= newest):
            message = f"This home has had {newest:,} events, so none has the number {after!r}"
            raise BadInput("no_event", message, "Give an event's `number`, or leave `after` out")
        self._runtime = runtime
        self._last_read: int = newest if after is None else after
        self._page = deque[Event]()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._page:
            self._page = await self._runtime.until(self._read_page, on=[Event])
        return self._page.popleft()

    def _read_page(self) -> deque[Event] | None:
        query = "SELECT number, kind, fields FROM events WHERE number > ? ORDER BY number LIMIT ?"
        if not (rows := self._runtime.db.rows(query, self._last_read, _PAGE)):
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
