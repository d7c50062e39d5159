"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from algochat.agent.core.runtime import Runtime, Subject, log
from algochat.agent.messages.homes import HANDOVER, OtherHomes
from algochat.agent.messages.message import Message
from algochat.agent.messages.stored import State
from algochat.agent.messages.unread import Unread
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.receiving.history import History
from algochat.agent.receiving.peer_checks import CheckSchedule
from algochat.agent.sending.replies import Replies
from algochat.errors import AlgoChatError, NodeUnavailable, StoreUnavailable
from algochat.events import MessageHeard

Handler = Callable[[Message], Awaitable[object]]

_MAIL: tuple[Subject, ...] = (MessageHeard, HANDOVER)
_STANDBY_SECONDS = 1.0  # between looks at whether another process has let go of the lock
_NEW_CONTACT_SECONDS = 1.0  # how long past its timeout `receive` waits for a contact's check
_ALL = -1  # SQLite's "no limit"


class Inbox:
    """Gives messages to `receive`, `unread`, `listen` and the program's handler."""

    def __init__(
        self,
        runtime: Runtime,
        homes: OtherHomes,
        unread: Unread,
        history: History,
        replies: Replies,
        outbox: Outbox,
        checks: CheckSchedule,
    ) -> None:
        self._runtime = runtime
        self._lock = runtime.db.handling_lock
        self._homes = homes
        self._unread = unread
        self._history = history
        self._replies = replies
        self._outbox = outbox
        self._checks = checks
        self._servers = 0

    @property
    def busy(self) -> bool:
        """Whether a handler of this process has work in hand, or waiting."""
        return bool(self._servers) and (self._any_ready() or self._unread.any_handling())

    async def receive(
        self, timeout: float | None, sender: str | None, reply_to: str | None
    ) -> Message:
        def take() -> Message | None:
            self._recover()
            self._homes.refuse_if_stood_down()
            if not self._homes.may_hand_over():
                return None
            return next(iter(self._claim(State.DONE, 1, sender, reply_to)), None)

        fix = "Check that the sender is a contact: strangers' messages wait as requests"
        until = partial(self._runtime.until, take, timeout, on=_MAIL, awaited="message", fix=fix)
        started = time.monotonic()
        try:
            message = await until()
        except TimeoutError:  # a new contact's mail has come already, and waits for its check
            await self._checks.contacts(_NEW_CONTACT_SECONDS, retry=False)
            message = await until(started=started)
        self._replies.handed_over(message)
        return message

    async def listen(self) -> AsyncIterator[Message]:
        runtime, unread = self._runtime, self._unread
        ids, mark = await runtime.store(unread.waiting)
        while True:
            await runtime.read(self._homes.may_hand_over)  # which sorts out what is in doubt
            for id_ in ids:
                for row in unread.if_still_heard(id_):
                    yield self._history.to_message(row)
            ids, mark = await runtime.until(partial(unread.heard_after, mark), on=_MAIL)

    async def watch_lock(self) -> NoReturn:
        """Wake the waiters at intervals, in case the lock's holder has died or left."""
        while True:
            await asyncio.sleep(_STANDBY_SECONDS)
            if self._unread.any_handling() or self.busy:
                self._runtime.notify(HANDOVER)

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
            self._unread.finish()

    async def serve(self, handler: Handler) -> NoReturn:
        self._servers += 1
        try:
            await self._serve(handler)
        finally:
            self._servers -= 1

    async def _serve(self, handler: Handler) -> NoReturn:
        def take() -> list[Message] | None:
            self._homes.refuse_if_stood_down()
            return self._begin(1) or None

        runtime, retried = self._runtime, None
        while True:
            [message] = await runtime.until(take, on=_MAIL)
            with self._handling():
                outage = await self._handle(handler, message)
                # An outage earns one more try, once it is over.
                if again := outage and retried != message.txid:
                    retried = message.txid
                    await runtime.retry(runtime.chain.latest_round)
                await runtime.store(self._unread.put_back if again else self._unread.finish)
            await asyncio.sleep(0)  # a backlog must not starve the rest of the program

    async def _handle(self, handler: Handler, message: Message) -> bool:
        """Run the handler. Returns whether an outage stopped it before it sent anything."""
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
                self._unread.put_back()
                messages = self._claim(State.HANDLING, limit)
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
            self._runtime.notify(HANDOVER)

    def _recover(self) -> None:
        if self._unread.any_handling() and self._lock.acquire():
            try:
                self._unread.put_back()
            finally:
                self._lock.release()

    def _any_ready(self) -> bool:
        return not self._homes.has_stood_down and self._unread.any_ready()

    def _claim(
        self, state: State, limit: int, sender: str | None = None, reply_to: str | None = None
    ) -> list[Message]:
        parents = self._outbox.txids_of(reply_to) if reply_to else ()
        rows = self._unread.claim(state, limit, sender, parents)
        return list(map(self._history.to_message, rows))
