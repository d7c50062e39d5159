"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import asyncio
import sqlite3
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from algochat.agent.core.runtime import log
from algochat.agent.messages.homes import IS_CAUGHT_UP
from algochat.agent.messages.message import Message
from algochat.agent.messages.stored import LAST_HEARD
from algochat.errors import AlgoChatError, NodeUnavailable, StoreUnavailable

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

Handler = Callable[[Message], Awaitable[object]]

_PUT_BACK = "UPDATE messages SET state = 'new', redelivered = 1 WHERE state = 'handling'"
# Not from a blocked sender, and not handled by another home.
_AUDIBLE = (
    "id = ? AND sender NOT IN (SELECT address FROM blocked)"
    " AND (state != 'done' OR redelivered OR round > (SELECT round FROM doubt))"
)
_DONE = "UPDATE messages SET state = 'done' WHERE state = 'handling'"
_READY = f"state = 'new' AND {IS_CAUGHT_UP}"
_NEW_CONTACT_SECONDS = 1.0  # past its timeout, that `receive` waits for a new contact's check
_ALL = -1  # SQLite's "no limit"


class Inbox:
    def __init__(self, parts: "Parts") -> None:
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self._lock = parts.runtime.db.handling_lock
        self._homes = parts.homes
        self._history = parts.history
        self._replies = parts.replies
        self._outbox = parts.outbox
        self._settling = parts.classic.settling
        self._servers = 0

    @property
    def busy(self) -> bool:
        """Whether a handler of this process has work in hand, or waiting."""
        return bool(self._servers) and (self._any_ready() or self._any_handling())

    async def receive(
        self, timeout: float | None, sender: str | None, reply_to: str | None
    ) -> Message:
        def take() -> Message | None:
            self._recover()
            self._homes.insist_on_serving()
            if not self._homes.may_hand_over():
                return None
            return next(iter(self._claim("done", 1, sender, reply_to)), None)

        fix = "Check that the sender is a contact: strangers' messages wait as requests"
        until = partial(self._runtime.until, take, timeout, awaited="message", fix=fix)
        started = time.monotonic()
        try:
            message = await until()
        except TimeoutError:  # a new contact's mail has come already, and waits for its check
            await self._settling.contacts(_NEW_CONTACT_SECONDS, retry=False)
            message = await until(started=started)
        self._replies.handed_over(message)
        return message

    async def listen(self) -> AsyncIterator[Message]:
        db, runtime = self._db, self._runtime

        def waiting() -> tuple[int, list[sqlite3.Row]]:
            rows = db.rows("SELECT id FROM messages WHERE state = 'new' ORDER BY id")
            return db.value(f"SELECT {LAST_HEARD}"), rows

        last, rows = await runtime.store(waiting)
        later = "SELECT id, heard FROM messages WHERE heard > ? ORDER BY heard, id"
        while True:
            await runtime.until(lambda: self._homes.may_hand_over() or True)
            for row in rows:
                for stored in db.rows(f"SELECT * FROM messages WHERE {_AUDIBLE}", row["id"]):
                    yield self._history.message(stored)
            rows = await runtime.until(lambda: db.rows(later, last) or None)  # noqa: B023
            last = rows[-1]["heard"]

    def wake_standby(self) -> None:
        """A process that held the lock may have died or left, which nothing else would show."""
        if self._any_handling() or self.busy:
            self._runtime.notify()

    @contextmanager
    def unread(self, limit: int | None) -> Iterator[list[Message]]:
        """The oldest new messages, which are put back if the block raises."""
        if not (messages := self._begin(limit or _ALL)):
            yield []
            return
        senders = Counter(message.sender for message in messages)
        with self._handling():
            for message in messages:
                self._replies.handed_over(message, alone=senders[message.sender] == 1)
            yield messages
            self._db.run(_DONE)

    async def serve(self, handler: Handler) -> NoReturn:
        self._servers += 1
        try:
            await self._serve(handler)
        finally:
            self._servers -= 1

    async def _serve(self, handler: Handler) -> NoReturn:
        def take() -> list[Message] | None:
            self._homes.insist_on_serving()
            return self._begin(1) or None

        runtime, retried = self._runtime, None
        while True:
            [message] = await runtime.until(take)
            with self._handling():
                outage = await self._handle(handler, message)
                # An outage earns one more try, once it is over.
                if again := outage and retried != message.txid:
                    retried = message.txid
                    await runtime.retry(runtime.chain.latest_round)
                await runtime.store(partial(self._db.run, _PUT_BACK if again else _DONE))
            await asyncio.sleep(0)  # a backlog must not starve the rest of the program

    async def _handle(self, handler: Handler, message: Message) -> bool:
        """Whether the node or the store stopped the handler before it had sent anything."""
        signed = self._outbox.signed
        try:
            with self._replies.answering(message.sender, message):
                await handler(message)
        except AlgoChatError as error:
            log.warning("The handler stopped on %s: %s", message.txid, error)
            is_outage = isinstance(error, NodeUnavailable | StoreUnavailable)
            return is_outage and self._outbox.signed == signed
        except Exception:
            log.exception("The handler failed on %s", message.txid)
        return False

    def _begin(self, limit: int) -> list[Message]:
        """Claim messages for `_handling`. If there are any, the lock is held."""
        self._recover()
        messages: list[Message] = []
        if self._homes.may_hand_over() and self._any_ready() and self._lock.acquire():
            try:
                self._db.run(_PUT_BACK)
                messages = self._claim("handling", limit)
            finally:
                if not messages:
                    self._lock.release()
        return messages

    @contextmanager
    def _handling(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._lock.release()
            self._runtime.notify()

    def _recover(self) -> None:
        if self._any_handling() and self._lock.acquire():
            try:
                self._db.run(_PUT_BACK)
            finally:
                self._lock.release()

    def _any_handling(self) -> bool:
        return bool(self._db.value("SELECT 1 FROM messages WHERE state = 'handling' LIMIT 1"))

    def _any_ready(self) -> bool:
        query = f"SELECT 1 FROM messages WHERE {_READY} LIMIT 1"
        return not self._homes.has_stood_down and bool(self._db.value(query))

    def _claim(
        self, state: str, limit: int, sender: str | None = None, reply_to: str | None = None
    ) -> list[Message]:
        rows = self._db.rows(
            "UPDATE messages SET state = ?1 WHERE id IN (SELECT id FROM messages"
            f" WHERE {_READY} AND (?3 IS NULL OR sender = ?3) AND (?4 IS NULL OR reply_to = ?4)"
            " ORDER BY id LIMIT ?2) RETURNING *",
            *(state, limit, sender, reply_to),
        )
        return [self._history.message(row) for row in sorted(rows, key=lambda row: row["id"])]
