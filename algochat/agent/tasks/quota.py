"""Bounds what strangers' requests, answers and notices take in the store. The oldest go first."""

import asyncio
from typing import NamedTuple, NoReturn

from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.messages.table import MessageTable
from algochat.agent.tasks.table import JOB_WAITING, NEWEST_UNTAKEN, STRANGERS_JOBS


class Space(NamedTuple):
    """How much room some messages may take."""

    rows: int
    size: int  # bytes


FOR_DISPOSABLE = Space(1000, 16 << 20)  # messages that were looked at, and earned nothing
FOR_WAITING = Space(10_000, 128 << 20)  # requests that no worker has taken, and perhaps none will
PAUSE_SECONDS = 1  # between trimmings
_ROW_BYTES = 1024  # for a row's other fields, which all have a limit, and its indexes
_MORE_DISPOSABLE = Topic("Another message may be deleted")


class RequestQuota:
    """Deletes the messages that do not fit, and their jobs with them. It owns `disposable`."""

    def __init__(self, runtime: Runtime, messages: MessageTable) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._messages = messages

    def mark_disposable(self, message: int, size: int) -> None:
        """Keep the message with this row id only while there is room."""
        self._db.run("INSERT OR IGNORE INTO disposable VALUES (?, ?)", message, size)
        self._runtime.notify(_MORE_DISPOSABLE)

    async def keep_trimmed(self) -> NoReturn:
        """Delete the excess as it arises, with pauses, since finding it reads every row."""
        runtime, seen = self._runtime, None

        def changed() -> tuple[int | None, ...] | None:
            newest = (
                *self._db.rows("SELECT max(message), count(*) FROM disposable")[0],
                self._db.value(NEWEST_UNTAKEN),
            )
            return newest if any(newest) and newest != seen else None

        while True:
            seen = await runtime.until(changed, on=[_MORE_DISPOSABLE, JOB_WAITING])
            if await runtime.read(self._excess):
                await runtime.store(lambda: self._messages.delete(self._excess()), from_chain=True)
            await asyncio.sleep(PAUSE_SECONDS)

    def _excess(self) -> list[int]:
        return [*self._over("disposable", FOR_DISPOSABLE), *self._over(STRANGERS_JOBS, FOR_WAITING)]

    def _over(self, rows: str, space: Space) -> list[int]:
        """The messages among `rows` that do not fit, when the newest are kept."""
        over = self._db.rows(
            "SELECT message FROM (SELECT message, row_number() OVER newest AS number,"
            f" sum(size + {_ROW_BYTES}) OVER newest AS total"
            f" FROM {rows} WINDOW newest AS (ORDER BY message DESC))"
            " WHERE number > ? OR total > ?",
            *space,
        )
        return [message for (message,) in over]
