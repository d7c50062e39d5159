"""One listed user: passes on what they said, and posts the mail that their identity gets."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from algochat import AlgoChatError, BadData, File, Message, events
from algochat.bridge import wording
from algochat.bridge.jobs import UserJobs
from algochat.bridge.link import Press
from algochat.bridge.pace import MINUTE, is_outage, log, patiently
from algochat.bridge.poster import Poster
from algochat.bridge.records import Book, Origin, Post, Said
from algochat.bridge.reviews import UserReviews
from algochat.bridge.sending import Sender
from algochat.notify.review_notice import ReviewNotice

_COMMAND = re.compile(r"!(help|tasks|run|answer|cancel)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)
_MAIL_AT_ONCE = 20
_MAX_STRANGERS_LOGGED = 100


class User:
    """One loop does all of a user's work, so an answer is never read before its question is noted.

    `known` gives the name of each agent whose reviews are shown. `since` is when the user was
    listed: what they said before that is not heard.
    """

    def __init__(
        self,
        id_: int,
        name: str,
        since: float,
        sender: Sender,
        poster: Poster,
        known: Callable[[], Mapping[str, str]],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self.id, self.name, self.since, self.agent = id_, name, since, sender.agent
        self._sender, self._poster, self._known = sender, poster, known
        self._peer_name = known()[sender.peer]
        self._jobs = UserJobs(id_, sender, poster, self._peer_name, spawn)
        self.reviews = UserReviews(id_, name, sender, poster, known)
        self.origins = Book(self.agent, "origins", Origin)  # of each message that was sent
        self._events = self.agent.events()
        self._has_work = asyncio.Event()
        self._strangers: set[str] = set()

    def pass_on(self, said: Said) -> None:
        if not (self._sender.unsent.get(said.id) or self.origins.get(said.id)):
            self._sender.unsent[said.id] = said
        self.wake()

    def press(self, press: Press) -> str | None:
        self.wake()
        return self.reviews.press(press)

    def wake(self) -> None:
        self._has_work.set()

    async def watch(self) -> None:
        """Wake `run` at the events that bear on it."""
        while True:
            try:
                event = await anext(self._events)
            except AlgoChatError as error:
                if error.code != "events_missed":
                    raise
                event = events.ReviewWithdrawn(review="", receiver=self._sender.peer)
            if isinstance(event, events.MessageHeard):
                self.wake()
            elif isinstance(event, events.ReviewOpened | events.ReviewWithdrawn):
                self._note_review(event.receiver)

    def _note_review(self, receiver: str) -> None:
        if receiver in self._known():
            self.reviews.has_news = True
            self.wake()
        elif receiver not in self._strangers and len(self._strangers) < _MAX_STRANGERS_LOGGED:
            self._strangers.add(receiver)
            line = "%s is shown no review from %s, which is not among the file's `receivers`"
            log.warning(line, self.name, receiver)

    async def run(self) -> None:
        self._jobs.resume()
        while True:
            self._has_work.clear()
            deadline = await patiently(self._work)
            with suppress(TimeoutError):
                seconds = min(deadline - time.time(), MINUTE) if deadline else MINUTE
                async with asyncio.timeout(seconds):
                    await self._has_work.wait()

    async def _work(self) -> float | None:
        for address in self._known().keys() - self.agent.contacts().keys() - {self.agent.address}:
            self.agent.trust(address)
        if said := next((said for _, said in self._sender.unsent.items()), None):
            await self._deal_with(said)
            self.wake()
        if self.reviews.has_news:
            await self.reviews.look()
        with self.agent.unread(limit=_MAIL_AT_ONCE) as messages:
            for message in messages:
                self._post(message)
                self.wake()
        deadline = await self.reviews.settle()
        if self.reviews.has_news:
            self.wake()
        return deadline

    async def _deal_with(self, said: Said) -> None:
        try:
            await self._obey(said)
        except AlgoChatError as error:
            if is_outage(error):
                notice = Post(card="The network is not answering. This goes on when it is back.")
                self._poster.say(f"late/{said.id}", self.id, said.origin, notice)
                raise
            log.warning("Message %s of %s failed: %s", said.id, self.name, error)
            what = "Only a part of that was sent." if said.parts_sent else "That was not done."
            self._poster.say(f"said/{said.id}", self.id, said.origin, wording.problem(what, error))
        self.origins[said.id] = said.origin
        self._sender.unsent.remove(said.id)

    async def _obey(self, said: Said) -> None:
        command = _COMMAND.fullmatch(said.text)
        if command and (name := command[1].lower()) != "help":
            await getattr(self._jobs, name)(said, command[2] or "")
        elif command or not (said.text or said.files):
            self._poster.say(f"said/{said.id}", self.id, said.origin, Post(card=wording.HELP))
        elif not said.files and await self._is_answer(said):
            await self._jobs.answer(said, said.text)
        else:
            parts: list[str | File] = [said.text, *said.files] if said.text else [*said.files]
            for part in parts[said.parts_sent :]:
                txid = await self._sender.send(said, part)
                self.origins[txid] = said.origin
                said.parts_sent, said.mark = said.parts_sent + 1, None
                self._sender.unsent[said.id] = said
                log.info("Message %s of %s went as %s", said.id, self.name, txid)

    async def _is_answer(self, said: Said) -> bool:
        """It is decided once, since the question may have closed by the next try."""
        if said.is_answer is None:
            said.is_answer = await self._jobs.is_answer(said)
        return said.is_answer

    def _post(self, message: Message) -> None:
        """An answer goes where it was asked for, and all else to the user alone."""
        if notice := ReviewNotice.read(message):
            self.reviews.notice(notice, message.sender)
        elif message.sender != self._sender.peer or message.room:
            log.info("%s for %s is not the agent's direct mail", message.txid, self.name)
        else:
            try:
                posts = wording.from_agent(self._peer_name, message.file or message.content)
            except (BadData, RecursionError):
                posts = [Post(card="The agent sent something that cannot be read.")]
            origin = self.origins.get(message.reply_to) or Origin(self.id)
            self._poster.say(f"mail/{message.txid}", self.id, origin, *posts)
