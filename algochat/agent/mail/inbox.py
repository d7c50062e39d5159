"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from algochat.agent.mail.history import History
from algochat.agent.mail.message import Message
from algochat.agent.session import Session, log
from algochat.errors import AlgoChatError, NodeUnavailable

Handler = Callable[[Message], Awaitable[object]]

_PUT_BACK = "UPDATE messages SET state = 'new', redelivered = 1 WHERE state = 'handling'"
_ALL = -1  # SQLite's "no limit"


class Inbox:
    def __init__(self, session: Session, history: History) -> None:
        self._session = session
        self._db = session.db
        self._lock = session.db.handling_lock
        self._history = history

    async def receive(self, timeout: float | None) -> Message:
        def take() -> Message | None:
            self._recover()
            return next(iter(self._claim("done", 1)), None)

        fix = "Check that the sender is a contact: strangers' messages wait in `requests()`"
        return await self._session.until(take, timeout, awaited="message", fix=fix)

    @contextmanager
    def unread(self) -> Iterator[list[Message]]:
        """All new messages, which are put back if the block raises."""
        if not (messages := self._begin(_ALL)):
            yield []
            return
        with self._handling():
            yield messages

    async def serve(self, handler: Handler) -> NoReturn:
        session = self._session
        while True:
            [message] = await session.until(lambda: self._begin(1) or None)
            with self._handling():
                try:
                    await handler(message)
                except NodeUnavailable as error:
                    # An outage earns one more try. With more, one message could block the rest.
                    log.warning("The handler stopped on %s: %s", message.txid, error)
                    await session.persist(session.chain.latest_round)
                    if not message.redelivered:
                        self._db.run(_PUT_BACK)
                except AlgoChatError as error:
                    log.warning("The handler stopped on %s: %s", message.txid, error)
                except Exception:
                    log.exception("The handler failed on %s", message.txid)
            await asyncio.sleep(0)  # a backlog must not starve the rest of the program

    def _begin(self, limit: int) -> list[Message]:
        """Claim messages for `_handling`. If there are any, the lock is held."""
        self._recover()
        if not self._any("new") or not self._lock.acquire():
            return []
        self._db.run(_PUT_BACK)
        if not (messages := self._claim("handling", limit)):
            self._lock.release()
        return messages

    @contextmanager
    def _handling(self) -> Iterator[None]:
        try:
            yield
            self._db.run("UPDATE messages SET state = 'done' WHERE state = 'handling'")
        finally:
            self._lock.release()
            self._session.notify()

    def _recover(self) -> None:
        if self._any("handling") and self._lock.acquire():
            try:
                self._db.run(_PUT_BACK)
            finally:
                self._lock.release()

    def _any(self, state: str) -> bool:
        return bool(self._db.value("SELECT 1 FROM messages WHERE state = ? LIMIT 1", state))

    def _claim(self, state: str, limit: int) -> list[Message]:
        rows = self._db.rows(
            "UPDATE messages SET state = ? WHERE id IN"
            " (SELECT id FROM messages WHERE state = 'new' ORDER BY id LIMIT ?) RETURNING *",
            state,
            limit,
        )
        return [self._history.message(row) for row in sorted(rows, key=lambda row: row["id"])]
