"""Bounds what strangers' requests, answers and notices take in the store. The oldest go first."""

import asyncio
from typing import NamedTuple, NoReturn

from algochat.agent.session import Session
from algochat.store.database import Database


class Space(NamedTuple):
    rows: int
    size: int  # bytes


FOR_STRAYS = Space(1000, 16 << 20)  # which were looked at, and earned nothing
FOR_WAITING = Space(10_000, 128 << 20)  # requests that no worker has taken, and perhaps none will
_PAUSE_SECONDS = 1
_WAITING = (
    "state = 'asked' AND sender NOT IN"
    " (SELECT address FROM contacts UNION SELECT address FROM roots)"
)


async def keep_trimmed(session: Session) -> NoReturn:
    db, seen = session.db, None

    def changed() -> tuple[int, ...] | None:
        query = "SELECT max(id) FROM messages WHERE state = ?"
        newest = tuple(db.value(query, state) or 0 for state in ("stray", "asked"))
        return newest if any(newest) and newest != seen else None

    while True:
        seen = await session.until(changed)
        _trim(db, "state = 'stray'", FOR_STRAYS)
        _trim(db, _WAITING, FOR_WAITING)
        await asyncio.sleep(_PAUSE_SECONDS)


def _trim(db: Database, which: str, space: Space) -> None:
    db.run(
        "DELETE FROM messages WHERE id IN (SELECT id FROM (SELECT id,"
        " row_number() OVER newest AS number, sum(length(payload)) OVER newest AS size"
        f" FROM messages WHERE {which} WINDOW newest AS (ORDER BY id DESC))"
        " WHERE number > ? OR size > ?)",
        *space,
    )
