"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from algochat.agent.mail.history import IS_MAIL, History
from algochat.agent.mail.message import Message
from algochat.agent.mail.replies import Replies
from algochat.agent.session import Session, log
from algochat.errors import AlgoChatError, NodeUnavailable

Handler = Callable[[Message], Awaitable[object]]

_PUT_BACK = "UPDATE messages SET state = 'new', redelivered = 1 WHERE state = 'handling'"
_ALL = -1  # SQLite's "no limit"


class Inbox:
    def __init__(self, session: Session, history: History, replies: Replies) -> None:
        self._session = session
        self._db = session.db
        self._lock = session.db.handling_lock
        self._history = history
        self._replies = replies
        self._servers = 0

    @property
    def busy(self) -> bool:
        """Whether a handler of this process has work in hand, or waiting."""
        return bool(self._servers) and (self._any("new") or self._any("handling"))

    async def receive(
        self, timeout: float | None, sender: str | None, reply_to: str | None
    ) -> Message:
        def take() -> Message | None:
            self._recover()
            return next(iter(self._claim("done", 1, sender, reply_to)), None)

        fix = "Check that the sender is a contact: strangers' messages wait in `requests()`"
        message = await self._session.until(take, timeout, awaited="message", fix=fix)
        self._replies.handed_over(message)
        return message

    async def listen(self) -> AsyncIterator[Message]:
        session = self._session
        waiting = "SELECT * FROM messages WHERE state = 'new' AND id <= ? ORDER BY id"
        later = (
            "SELECT * FROM messages WHERE id > ? AND sender != ? AND state != 'request'"
            f" AND {IS_MAIL} ORDER BY id LIMIT 100"
        )
        last = self._db.value("SELECT max(id) FROM messages") or 0
        for row in self._db.rows(waiting, last):
            yield self._history.message(row)

        def more() -> list[sqlite3.Row] | None:
            return self._db.rows(later, last, session.address) or None

        while rows := await session.until(more):
            for row in rows:
                last = row["id"]
                yield self._history.message(row)

    @contextmanager
    def unread(self) -> Iterator[list[Message]]:
        """All new messages, which are put back if the block raises."""
        if not (messages := self._begin(_ALL)):
            yield []
            return
        with self._handling():
            for message in messages:
                self._replies.handed_over(message)
            yield messages

    async def serve(self, handler: Handler) -> NoReturn:
        self._servers += 1
        try:
            await self._serve(handler)
        finally:
            self._servers -= 1

    async def _serve(self, handler: Handler) -> NoReturn:
        session = self._session
        while True:
            [message] = await session.until(lambda: self._begin(1) or None)
            with self._handling(), self._replies.answering(message.sender, message):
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

    def _claim(
        self, state: str, limit: int, sender: str | None = None, reply_to: str | None = None
    ) -> list[Message]:
        rows = self._db.rows(
            "UPDATE messages SET state = ?1 WHERE id IN (SELECT id FROM messages"
            " WHERE state = 'new' AND (?3 IS NULL OR sender = ?3) AND (?4 IS NULL OR reply_to = ?4)"
            " ORDER BY id LIMIT ?2) RETURNING *",
            *(state, limit, sender, reply_to),
        )
        return [self._history.message(row) for row in sorted(rows, key=lambda row: row["id"])]
