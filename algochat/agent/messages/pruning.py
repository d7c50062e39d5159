"""Removes the content of old mail, and gives the space back to the disk.

A pruned message keeps the rest of its row: its id, its ends, its place and its thread. Those refuse
it if it is read again, keep its sender's order, count replies and tell who was written to.
"""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages.listing import IS_LISTED
from algochat.agent.messages.table import IS_ENVELOPE
from algochat.errors import BadInput, StoreUnavailable
from algochat.store.notebook import NOTEBOOK_KEYS
from algochat.units import parse_duration, to_datetime

STEP = 250  # rows that one transaction looks at, so that other writers wait only for a moment
_PAUSE_SECONDS = 0.01  # between transactions, or another process would never find the lock free


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed, or in a dry run would remove, of the mail from `before` that time."""

    before: datetime
    messages: int
    content_bytes: int
    kept: int  # as old as those, but unread or still needed
    freed_bytes: int  # by which the home's database shrank


# A program that finds a message unfinished looks for its own answer, so as not to answer twice.
# A handler that is run again compares its payment with the content of those that were made.
# A long text may go as several envelopes in one block, of which only the last pays.
_MAY_GO = f"""
    state = 'done' AND txid NOT IN {NOTEBOOK_KEYS} AND NOT (sender = ?4 AND (amount OR EXISTS (
        SELECT 1 FROM messages AS last WHERE {IS_ENVELOPE} AND amount AND +round = messages.round
            AND (sender, receiver, time) = (?4, messages.receiver, messages.time)
    ) OR EXISTS (
        SELECT 1 FROM messages AS parent WHERE txid = messages.reply_to
            AND (state != 'done' OR txid IN {NOTEBOOK_KEYS}))))
"""


async def prune(
    runtime: Runtime,
    rooms: str,
    age: str | timedelta,
    others: Callable[[int], None],
    *,
    dry_run: bool,
) -> Pruned:
    """Prune private mail, and the posts at the addresses that the query `rooms` gives.

    `others` removes what other tables hold from before a Unix time.
    """
    seconds = parse_duration(age)
    if re.fullmatch(r"\s*\d+\s*[mM]\s*", str(age)):
        message = "An m means minutes, which would remove nearly all mail if you meant months"
        raise BadInput("bad_duration", message, 'Write it like "180d", or "6min"')
    db, before = runtime.db, max(int(time.time()) - seconds, 0)
    is_old = (
        f"id > ?1 AND id <= ?2 AND time < ?3 AND {IS_LISTED}"
        f" AND (mode != 'room' OR receiver IN {rooms})"
    )

    def step(after: int) -> tuple[int, int, int]:
        """How many of the next rows are old, how many of those go, and their size."""
        values = (after, after + STEP, before, db.owner)
        [(old, gone, size)] = db.rows(
            "SELECT count(*), total(goes), total(goes * size) FROM ("
            f" SELECT {_MAY_GO} AS goes, length(payload) + coalesce(length(proof), 0) AS size"
            f" FROM messages NOT INDEXED WHERE {is_old})",
            *values,
        )
        if gone and not dry_run:
            update = "UPDATE messages NOT INDEXED SET is_pruned = 1, payload = x'', proof = NULL"
            db.run(f"{update} WHERE {is_old} AND {_MAY_GO}", *values)
        return old, int(gone), int(size)

    size_before, counts = db.size, [(0, 0, 0)]
    for after in range(0, db.value("SELECT max(id) FROM messages") or 0, STEP):
        counts.append(await runtime.store(partial(step, after), STORE_SECONDS))
        await asyncio.sleep(_PAUSE_SECONDS)
    old, gone, size = map(sum, zip(*counts, strict=True))
    if not dry_run:
        await runtime.store(partial(others, before), STORE_SECONDS)
        # An earlier call may have been cut off between the two halves of the work.
        await _shrink(runtime, rewrite=bool(gone or db.value("PRAGMA freelist_count")))
    return Pruned(to_datetime(before), gone, size, old - gone, max(size_before - db.size, 0))


async def _shrink(runtime: Runtime, *, rewrite: bool) -> None:
    try:
        await runtime.retry(partial(runtime.db.shrink, rewrite=rewrite), STORE_SECONDS)
    except StoreUnavailable as error:
        message = f"The old mail is out of the history, but still on the disk. {error.message}"
        raise StoreUnavailable(error.code, message, f"{error.fix}. Then prune again") from error
