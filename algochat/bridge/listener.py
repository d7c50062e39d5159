"""Stores what listed users say, whether it is heard live or found in Discord's history.

Each new connection first reads the history from a stored cursor, and live messages wait behind
that. So the cursor never passes a message that is not stored. Each message's id is remembered, so
one that is read again is passed over.
"""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from algochat import Agent, File, printable
from algochat.attachment import MAX_FILE_BYTES
from algochat.bridge.link import Heard, Link, Rejected, id_at, time_of
from algochat.bridge.pace import MINUTE, Rate, log, patiently
from algochat.bridge.poster import Poster
from algochat.bridge.records import KEEP_SECONDS, Book, Origin, Post, Said
from algochat.bridge.user import User
from algochat.bridge.wording import code

_OVERLAP_SECONDS = 300  # read again before the cursor, since clocks and ids are not exactly in step
_THREAD_NAME = 45  # characters, of the 100 that Discord allows


class Listener:
    """Decides which messages are for the agent, and hands each to its user."""

    def __init__(
        self, agent: Agent, link: Link, poster: Poster, users: Mapping[int, User], per_minute: int
    ) -> None:
        self._link, self._poster, self._users = link, poster, users
        self._per_minute = per_minute
        self._rates = {id_: Rate(per_minute) for id_ in users}
        self._queue = asyncio.Queue[Heard | None]()  # with None for a new connection
        self._cursor = Book(agent, "cursor", float)
        self._threads = Book(agent, "threads", int)  # the first mention in each
        self.seen = Book(agent, "seen", Origin)

    def connected(self) -> None:
        self._queue.put_nowait(None)

    def hear(self, heard: Heard) -> None:
        self._queue.put_nowait(heard)

    def edited(self, heard: Heard) -> None:
        if origin := self.seen.get(heard.id):
            notice = Post(card="An edit is not passed on. Send it as a new message.")
            self._poster.say(f"edit/{heard.id}", heard.user, origin, notice)

    async def run(self) -> None:
        while True:
            heard = await self._queue.get()
            await patiently(partial(self._take_live, heard) if heard else self._catch_up)

    async def _take_live(self, heard: Heard) -> None:
        await self._take(heard)
        self._advance(time_of(heard.id))

    async def _catch_up(self) -> None:
        started = time.time()
        listed = min(user.since for user in self._users.values())
        cursor = (self._cursor.get("time") or 0) - _OVERLAP_SECONDS
        after = max(cursor, listed, started - KEEP_SECONDS)
        missed, newest = await self._link.missed(id_at(after))
        for heard in missed:
            if time_of(heard.id) >= self._users[heard.user].since:
                await self._take(heard)
        self._advance(min(time_of(newest), started))
        log.info("Connected to Discord")

    def _advance(self, seconds: float) -> None:
        if seconds > (self._cursor.get("time") or 0) + MINUTE:
            self._cursor["time"] = seconds

    async def _take(self, heard: Heard) -> None:
        is_in_our_thread = heard.id > (self._threads.get(heard.place) or heard.id)
        if not (heard.is_addressed or is_in_our_thread) or self.seen.get(heard.id):
            return
        said_at, rate = time_of(heard.id), self._rates[heard.user]
        if rate.wait(said_at):
            origin = Origin(heard.user)  # since a flood is to start no threads
            text = f"You are over the limit of {self._per_minute} messages a minute."
            notice = Post(card=f"{text} Those past it were not passed on.")
            self._poster.say(f"limit/{heard.user}/{said_at // MINUTE}", heard.user, origin, notice)
        else:
            origin = await self._place(heard)
            if (files := await self._download(heard, origin)) is not None:
                place, text, reply_to = origin.place, heard.text, heard.reply_to
                said = Said(id=heard.id, place=place, text=text, files=files, reply_to=reply_to)
                self._users[heard.user].pass_on(said)
            rate.count(said_at)
        self.seen[heard.id] = origin

    async def _place(self, heard: Heard) -> Origin:
        """Where its answer goes. A mention in the channel gets a thread."""
        place = heard.place
        if place == self._link.channel:
            name = printable(" ".join(heard.text.split()))[:_THREAD_NAME] or "Conversation"
            try:
                await self._link.start_thread(place := heard.id, name)
            except Rejected as error:
                log.warning("Message %s gets no thread, so its answer is direct: %s", place, error)
                return Origin(heard.user)
        if place != heard.user and not self._threads.get(place):
            self._threads[place] = heard.id
        return Origin(place, heard.id)

    async def _download(self, heard: Heard, origin: Origin) -> tuple[File, ...] | None:
        """Fetch its files now, as their links expire. None if one is too large or is gone."""
        files = []
        for attachment in heard.attachments:
            why = "is over 1 MiB"
            if attachment.size <= MAX_FILE_BYTES:
                try:
                    files.append(await self._link.download(attachment))
                    continue
                except Rejected:
                    why = "cannot be fetched"
            notice = Post(card=f"Nothing was sent, because {code(attachment.filename)} {why}.")
            self._poster.say(f"said/{heard.id}", heard.user, origin, notice)
            return None
        return tuple(files)
