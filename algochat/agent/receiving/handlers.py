"""Runs the program's handler on each new message, for several conversations at once.

A *conversation* is one sender's private mail, or all the posts of one room. Its messages are
handled one at a time, in order. A room is not split by author, since a post may answer another's,
and since a later home takes an answer to mean that all before it in the room was handled.

One process of a home runs handlers at a time: it holds the handling lock while any is at work.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import NoReturn

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.messages.homes import HANDOVER, OtherHomes
from algochat.agent.messages.message import Message
from algochat.agent.messages.unread import Unread
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.receiving.history import History
from algochat.agent.receiving.inbox import MAIL, Inbox
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.replies import Replies
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, StoreUnavailable

Handler = Callable[[Message], Awaitable[object]]

CONCURRENCY = 32  # conversations at once, unless the program says otherwise
MAX_CONCURRENCY = 1000
_STANDBY_SECONDS = 1.0  # between looks at whether another process has let go of the lock

_is_handler = ContextVar("is_handler", default=False)  # or code that a handler has started


def check_concurrency(limit: int) -> None:
    if type(limit) is not int or not 1 <= limit <= MAX_CONCURRENCY:
        message = f"`concurrency` is a whole number from 1 to {MAX_CONCURRENCY:,}"
        raise BadInput("bad_limit", message, "Give 1 to handle one message at a time")


class Handlers:
    """The runs of the program's handler in this process."""

    def __init__(
        self,
        runtime: Runtime,
        homes: OtherHomes,
        unread: Unread,
        outbox: Outbox,
        replies: Replies,
        rooms: RoomTable,
        history: History,
        inbox: Inbox,
    ) -> None:
        self._runtime = runtime
        self._homes = homes
        self._unread = unread
        self._outbox = outbox
        self._replies = replies
        self._rooms = rooms
        self._history = history
        self._inbox = inbox
        self._servers = 0
        self._has_work = False  # and so holds the handling lock
        self._is_draining = False
        self._retried: set[str] = set()  # the messages that have had their one more try

    @property
    def busy(self) -> bool:
        """Whether a handler of this process has work in hand, or waiting."""
        takes_mail = bool(self._servers) and not self._is_draining
        return self._has_work or (
            takes_mail and (self._inbox.any_ready() or self._unread.any_handling())
        )

    async def watch_lock(self) -> NoReturn:
        """Wake the waiters at intervals, in case the lock's holder has died or left."""
        while True:
            await asyncio.sleep(_STANDBY_SECONDS)
            if self._unread.any_handling() or self.busy:
                self._runtime.notify(HANDOVER)

    async def serve(self, handler: Handler, limit: int) -> NoReturn:
        """Handle mail until cancelled, which cancels the handlers at work."""

        def take_lock() -> bool | None:
            self._homes.refuse_if_stood_down()
            return (self._may_take() and self._inbox.take_lock()) or None

        self._servers += 1
        try:
            while True:
                await self._runtime.until(take_lock, on=MAIL)
                with self._inbox.holding_lock():
                    await self._work(handler, limit)
                await asyncio.sleep(0)  # a backlog must not starve the rest of the program
        finally:
            self._servers -= 1

    async def drain(self) -> None:
        """Take no more mail, and wait for the handlers at work, unless one of them is asking."""
        self._is_draining = True
        if not _is_handler.get():
            await self._runtime.until(lambda: not self._has_work or None, on=[HANDOVER])

    async def _work(self, handler: Handler, limit: int) -> None:
        """Run handlers until none is at work and none can start."""
        runtime = self._runtime
        running: dict[str, asyncio.Task[None]] = {}  # by conversation

        def step() -> bool | None:
            for conversation in [each for each, task in running.items() if task.done()]:
                running.pop(conversation).result()
            for conversation, id_, message in self._claim(set(running), limit - len(running)):
                task = asyncio.create_task(self._handle(handler, id_, message))
                task.add_done_callback(lambda _: runtime.notify(HANDOVER))
                running[conversation] = task
            return not running or None

        self._has_work = True
        try:
            await runtime.until(step, on=MAIL)
        finally:
            for task in running.values():
                task.cancel()
            try:  # no other process may have their messages while they still run
                await asyncio.gather(*running.values(), return_exceptions=True)
            finally:
                self._has_work = False

    def _may_take(self) -> bool:
        return not (self._is_draining or self._inbox.has_awaited_mail())

    def _claim(self, busy: set[str], count: int) -> list[tuple[str, int, Message]]:
        """Take the next message of up to `count` other conversations, the longest waiting first."""
        if not (count and self._may_take() and self._homes.may_hand_over()):
            return []
        if not self._choose(busy, count):  # which needs no lock on the store
            return []
        with self._runtime.db.transaction():
            return [
                (conversation, id_, self._history.to_message(self._unread.start(id_)))
                for conversation, id_ in self._choose(busy, count).items()
            ]

    def _choose(self, busy: set[str], count: int) -> dict[str, int]:
        chosen: dict[str, int] = {}
        heads = self._unread.heads() if busy or count > 1 else self._unread.oldest()
        for id_, place in heads:
            conversation = self._rooms.id_of(place) or place  # a room may have several addresses
            if conversation not in busy:
                chosen.setdefault(conversation, id_)
            if len(chosen) == count:
                break
        return chosen

    async def _handle(self, handler: Handler, id_: int, message: Message) -> None:
        runtime, unread = self._runtime, self._unread
        _is_handler.set(True)
        if await self._call(handler, message) and message.txid not in self._retried:
            self._retried.add(message.txid)  # an outage earns one more try, once it is over
            await runtime.retry(runtime.chain.latest_round)
            await runtime.store(partial(unread.put_back, id_))
        else:
            self._retried.discard(message.txid)
            await runtime.store(partial(unread.finish, id_))

    async def _call(self, handler: Handler, message: Message) -> bool:
        """Run the handler. Returns whether an outage stopped it before it sent anything."""
        signed = self._outbox.count_signed()
        try:
            with self._replies.answering(message.sender, message):
                await handler(message)
        except AlgoChatError as error:
            log.warning("The handler stopped on %s: %s", message.txid, error)
            return isinstance(error, NodeUnavailable | StoreUnavailable) and not signed.count
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("The handler awaited something that was cancelled, on %s", message.txid)
        except Exception:
            log.exception("The handler failed on %s", message.txid)
        return False
