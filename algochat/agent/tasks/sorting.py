"""Notes what each new request asks for, so that workers and the trimming can choose by query."""

import asyncio
import sqlite3
from contextlib import suppress
from typing import NoReturn

from algochat.agent.core.runtime import Runtime
from algochat.agent.tasks.authority import Authority
from algochat.delegation.check import decode
from algochat.delegation.grant import Grant
from algochat.delegation.hidden import reveal
from algochat.errors import BadData
from algochat.store.database import Database
from algochat.wire.payload import Payload
from algochat.wire.request import MAX_TIMEOUT_SECONDS, Ask

_BATCH = 50
_UNSORTED = "FROM messages INDEXED BY messages_unsorted WHERE state = 'asked' AND task IS NULL"


class Sorter:
    def __init__(self, runtime: Runtime, authority: Authority) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._authority = authority

    @property
    def busy(self) -> bool:
        return bool(self._db.value(f"SELECT 1 {_UNSORTED} LIMIT 1"))

    async def follow(self) -> NoReturn:
        while True:
            await self._runtime.until(lambda: self.busy or None)
            await self._runtime.store(self._sort, from_chain=True)
            self._runtime.notify()
            await asyncio.sleep(0)

    def shown(self, ask: Ask, caller: str) -> list[Grant]:
        """The well-formed grants in a request, with those hidden under a root that is trusted."""
        runtime, grants = self._runtime, []
        revealed = reveal(ask.hidden, self._authority.roots(), caller, runtime.address)
        for data in filter(None, (ask.grant, *ask.others, *revealed)):
            with suppress(BadData):
                grants.append(decode(data, runtime.genesis_hash))
        return grants

    def _sort(self) -> None:
        for row in self._db.rows(f"SELECT * {_UNSORTED} ORDER BY id LIMIT {_BATCH}"):
            ask, caller = read_ask(self._db, row), row["sender"]
            deadline = min(-(-ask.deadline_ms // 1000), row["time"] + MAX_TIMEOUT_SECONDS)
            roots = [
                grant.root
                for grant in self.shown(ask, caller)
                if row["time"] < grant.links[-1].expires
                and self._authority.was_granted(grant, caller)
            ]
            trusted = self._authority.roots() if roots[1:] else ()
            root = max(roots, key=trusted.__contains__, default=None)
            self._db.run(
                "UPDATE messages SET task = ?, deadline = ?, root = ? WHERE id = ?",
                *(ask.task, deadline, root, row["id"]),
            )


def read_ask(db: Database, row: sqlite3.Row) -> Ask:
    """One that is malformed asks for no task, so that a payment with it is still refunded."""
    try:
        return Ask.decode(Payload.decode(db.unseal(row["payload"])).body)
    except BadData:
        return Ask(task="", arguments=b"", deadline_ms=0)
