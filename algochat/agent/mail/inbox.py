"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.mail.arrival import LAST_HEARD
from algochat.agent.mail.message import Message
from algochat.agent.session import log
from algochat.errors import AlgoChatError, NodeUnavailable

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

Handler = Callable[[Message], Awaitable[object]]

_PUT_BACK = "UPDATE messages SET state = 'new', redelivered = 1 WHERE state = 'handling'"
_AUDIBLE = "id = ? AND sender NOT IN (SELECT address FROM blocked)"
_ALL = -1  # SQLite's "no limit"


class Inbox:
    def __init__(self, parts: "Parts") -> None:
        self._session = parts.session
        self._db = parts.session.db
        self._lock = parts.session.db.handling_lock
        self._history = parts.history
        self._replies = parts.replies
        self._outbox = parts.outbox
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

        fix = "Check that the sender is a contact: strangers' messages wait as requests"
        message = await self._session.until(take, timeout, awaited="message", fix=fix)
        self._replies.handed_over(message)
        return message

    async def listen(self) -> AsyncIterator[Message]:
        db = self._db
        with db.transaction():
            last = db.value(f"SELECT {LAST_HEARD}")
            rows = db.rows("SELECT id FROM messages WHERE state = 'new' ORDER BY id")
        later = "SELECT id, heard FROM messages WHERE heard > ? ORDER BY heard, id"
        while True:
            for row in rows:
                for stored in db.rows(f"SELECT * FROM messages WHERE {_AUDIBLE}", row["id"]):
                    yield self._history.message(stored)
            rows = await self._session.until(lambda: db.rows(later, last) or None)  # noqa: B023
            last = rows[-1]["heard"]

    def wake_standby(self) -> None:
        """A process that held the lock may have died or left, which nothing else would show."""
        if self._any("handling") or self.busy:
            self._session.notify()

    @contextmanager
    def unread(self, limit: int | None) -> Iterator[list[Message]]:
        """The oldest new messages, which are put back if the block raises."""
        if not (messages := self._begin(limit or _ALL)):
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
                signed = self._outbox.signed
                try:
                    await handler(message)
                except NodeUnavailable as error:
                    # An outage earns one more try, unless that could send something twice.
                    log.warning("The handler stopped on %s: %s", message.txid, error)
                    if not message.redelivered and self._outbox.signed == signed:
                        await session.persist(session.chain.latest_round)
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
            self._lock.release(for_now=True)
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
