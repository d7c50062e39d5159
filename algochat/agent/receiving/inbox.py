"""Hands each new message to the program once, in order.

A message is `handling` only while some process holds the home's handling lock. So whoever finds
such a message and can take the lock knows that its handler has died, and puts it back.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from algochat.agent.core.runtime import Runtime, Subject
from algochat.agent.messages.homes import HANDOVER, OtherHomes
from algochat.agent.messages.message import Message
from algochat.agent.messages.stored import State
from algochat.agent.messages.unread import ANY, Unread, Wanted
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.receiving.history import History
from algochat.agent.receiving.peer_checks import CheckSchedule
from algochat.agent.sending.replies import Replies
from algochat.events import MessageHeard

MAIL: tuple[Subject, ...] = (MessageHeard, HANDOVER)  # after which there may be some to take
_NEW_CONTACT_SECONDS = 1.0  # how long past its timeout `receive` waits for a contact's check
_ALL = -1  # SQLite's "no limit"


class Inbox:
    """Gives messages to `receive`, `unread` and `listen`, and keeps the handling lock."""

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
        self._awaited: list[Callable[[], Wanted]] = []  # by each `receive` that waits

    async def receive(
        self,
        timeout: float | None,
        sender: str | None,
        reply_to: str | None,
        receivers: Callable[[], Sequence[str]],
    ) -> Message:
        def wanted() -> Wanted:  # During the wait a send may be signed again, and a room may move.
            return Wanted(sender, self._outbox.txids_of(reply_to) if reply_to else (), receivers())

        def take() -> Message | None:
            self._recover()
            self._homes.refuse_if_stood_down()
            if not self._homes.may_hand_over():
                return None
            return next(iter(self._claim(State.DONE, 1, wanted())), None)

        fix = "Check that the sender is a contact: strangers' messages wait as requests"
        until = partial(self._runtime.until, take, timeout, on=MAIL, awaited="message", fix=fix)
        started = time.monotonic()
        self._awaited.append(wanted)
        try:
            message = await until()
        except TimeoutError:  # a new contact's mail has come already, and waits for its check
            await self._checks.contacts(_NEW_CONTACT_SECONDS, retry=False)
            message = await until(started=started)
        finally:
            self._awaited.remove(wanted)
            self._runtime.notify(HANDOVER)
        self._replies.handed_over(message)
        return message

    def has_awaited_mail(self) -> bool:
        """Whether a `receive` of this process is about to take a message, ahead of any handler."""
        return any(self._unread.any_ready(wanted()) for wanted in self._awaited)

    async def listen(self) -> AsyncIterator[Message]:
        runtime, unread = self._runtime, self._unread
        ids, mark = await runtime.store(unread.waiting)
        while True:
            await runtime.read(self._homes.may_hand_over)  # which sorts out what is in doubt
            for id_ in ids:
                for row in unread.if_still_heard(id_):
                    yield self._history.to_message(row)
            ids, mark = await runtime.until(partial(unread.heard_after, mark), on=MAIL)

    @contextmanager
    def unread(self, limit: int | None) -> Iterator[list[Message]]:
        """The oldest new messages, which are put back if the block raises."""
        if not self.take_lock():
            yield []
            return
        with self.holding_lock():
            messages = self._claim(State.HANDLING, limit or _ALL)
            senders = Counter(message.sender for message in messages)
            for message in messages:
                self._replies.handed_over(message, alone=senders[message.sender] == 1)
            yield messages
            self._unread.finish()

    def take_lock(self) -> bool:
        """Take the handling lock if it is free and mail is ready. Then enter `holding_lock`."""
        self._recover()
        if not (self._homes.may_hand_over() and self.any_ready() and self._lock.acquire()):
            return False
        try:
            self._unread.put_back()
        except BaseException:
            self._lock.release()
            raise
        return True

    @contextmanager
    def holding_lock(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._lock.release()
            self._runtime.notify(HANDOVER)

    def any_ready(self) -> bool:
        return not self._homes.has_stood_down and self._unread.any_ready()

    def _recover(self) -> None:
        if self._unread.any_handling() and self._lock.acquire():
            try:
                self._unread.put_back()
            finally:
                self._lock.release()

    def _claim(self, state: State, limit: int, wanted: Wanted = ANY) -> list[Message]:
        rows = self._unread.claim(state, limit, wanted)
        return list(map(self._history.to_message, rows))
