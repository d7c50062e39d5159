"""Bounds what strangers' requests, answers and notices take in the store. The oldest go first."""

import asyncio
from typing import NamedTuple, NoReturn

from algochat.agent.core.runtime import Runtime
from algochat.agent.tasks.eviction import KNOWN
from algochat.chain.fees import MIN_FEE
from algochat.store.database import Database


class Space(NamedTuple):
    rows: int
    size: int  # bytes


FOR_STRAYS = Space(1000, 16 << 20)  # which were looked at, and earned nothing
FOR_WAITING = Space(10_000, 128 << 20)  # requests that no worker has taken, and perhaps none will
_PAUSE_SECONDS = 1
_ROW_BYTES = 1024  # for a row's other fields, which all have a limit, and its indexes
# A root, a contact, a delegate and a buyer who would be owed a refund are no strangers.
_WAITING = (
    f"state = 'asked' AND task IS NOT NULL AND amount <= {MIN_FEE} AND sender NOT IN {KNOWN}"
    " AND coalesce(root, '') NOT IN (SELECT address FROM roots)"
)


async def keep_trimmed(runtime: Runtime) -> NoReturn:
    db, seen = runtime.db, None

    def changed() -> tuple[int | None, ...] | None:
        query = "SELECT max(id), count(*) FROM messages WHERE state = 'stray'"
        sorted_ = "SELECT id FROM messages WHERE state = 'asked' AND task IS NOT NULL"
        newest = (*db.rows(query)[0], db.value(f"{sorted_} ORDER BY id DESC LIMIT 1"))
        return newest if any(newest) and newest != seen else None

    def trim() -> None:
        _trim(db, "state = 'stray'", FOR_STRAYS)
        _trim(db, _WAITING, FOR_WAITING)

    while True:
        seen = await runtime.until(changed)
        await runtime.store(trim, from_chain=True)
        await asyncio.sleep(_PAUSE_SECONDS)


def _trim(db: Database, which: str, space: Space) -> None:
    db.run(
        "DELETE FROM messages WHERE id IN (SELECT id FROM (SELECT id,"
        " row_number() OVER newest AS number,"
        f" sum(length(payload) + {_ROW_BYTES}) OVER newest AS size"
        f" FROM messages WHERE {which} WINDOW newest AS (ORDER BY id DESC))"
        " WHERE number > ? OR size > ?)",
        *space,
    )
