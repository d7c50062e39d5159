"""Posts each message on Discord once, and keeps cards up to date.

- A post has a key, and is stored before it is tried. Its key is remembered once it is posted, so
  handing over the same post again does nothing, or edits its card.
- Each place has one post on its way at a time, and the bot posts nothing else there. So a post
  whose try was cut off has arrived if, and only if, the bot has a message after the one before it.
- An agent's text and the bridge's cards have a rate each, so a flood holds up no review.
"""

import asyncio
import hashlib
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from algochat import Agent
from algochat.bridge.link import Link, Rejected, id_at
from algochat.bridge.pace import Rate, log, patiently
from algochat.bridge.records import Book, Origin, Post

POSTS_PER_MINUTE = 30  # in one place, of text and of cards each. Discord takes about 60.
MAX_WAITING = 200  # of an agent's posts for one place
CLOSED_SECONDS = 60.0  # between tries at a user who takes no direct messages
_CLOCK_SECONDS = 300  # that this machine's clock may be ahead of Discord's


class _Waiting(msgspec.Struct, frozen=True, kw_only=True):
    number: int  # which keeps the order
    user: int
    to: Origin
    post: Post
    after: int | None = None  # set once it is tried: the bot's last message there until then


class Poster:
    """The messages that wait for Discord, and where the others went."""

    def __init__(
        self,
        agent: Agent,
        link: Link,
        users: Collection[int],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._link, self._spawn, self._address = link, spawn, agent.address
        self._waiting = Book(agent, "waiting", _Waiting)
        self.posted = Book(agent, "posted", Origin)  # by key
        self.last = Book(agent, "last", int)  # the bot's newest message in each place
        # For each place, the keys that wait there in order, and whether each is a card.
        self._queues: dict[int, dict[str, bool]] = {}
        self._changed = defaultdict[int, asyncio.Event](asyncio.Event)
        self._rates = defaultdict[tuple[int, bool], Rate](lambda: Rate(POSTS_PER_MINUTE))
        self._tried: dict[int, str] = {}  # the key that each place must settle first
        self._held_up: dict[int, str] = {}  # the last key that each user's settings turned away
        stored = sorted(self._waiting.items(), key=lambda item: item[1].number)
        self._numbers = itertools.count(stored[-1][1].number + 1 if stored else 0)
        for key, waiting in stored:
            if waiting.user in users:
                self._queue(key, waiting)

    def say(self, key: str, user: int, to: Origin, *posts: Post) -> None:
        """Post these, unless that was done under this key."""
        is_full = list(self._queues.get(to.place, {}).values()).count(False) >= MAX_WAITING
        if is_full and any(post.text for post in posts) and not self._knows(f"{key}/0"):
            log.warning("%s is not posted, as too many posts wait for user %s", key, user)
            text = "The agent is writing too much, so some of it is left out here."
            notice = Post(card=f"{text} The bridge's operator can read it in the history.")
            self.say(f"flood/{to.place}/{time.time() // 3600}", user, to, notice)
            return
        for number, post in enumerate(posts):
            if not self._knows(part := f"{key}/{number}"):
                self._store(part, _Waiting(number=next(self._numbers), user=user, to=to, post=post))

    def show(self, key: str, user: int, to: Origin, card: Post) -> None:
        """Post a card, or edit the one with this key. Only the newest that waits is shown."""
        if waiting := self._waiting.get(key := f"{key}/0"):
            self._store(key, replace(waiting, post=card))
        else:
            to = self.posted.get(key) or to
            self._store(key, _Waiting(number=next(self._numbers), user=user, to=to, post=card))

    def message_of(self, key: str) -> int | None:
        posted = self.posted.get(f"{key}/0")
        return posted.message if posted else None

    def _knows(self, key: str) -> bool:
        return bool(self.posted.get(key) or self._waiting.get(key))

    def _store(self, key: str, waiting: _Waiting) -> None:
        self._waiting[key] = waiting
        self._queue(key, waiting)

    def _queue(self, key: str, waiting: _Waiting) -> None:
        if (place := waiting.to.place) not in self._queues:
            self._queues[place] = {}
            self._spawn(self._work(place))
        self._queues[place][key] = bool(waiting.post.card)
        if waiting.after is not None and not self.posted.get(key):
            self._tried[place] = key
        self._changed[place].set()

    async def _work(self, place: int) -> None:
        queue, changed = self._queues[place], self._changed[place]
        while queue:
            now = time.monotonic()
            waits = {key: self._rates[place, is_card].wait(now) for key, is_card in queue.items()}
            key = self._tried.get(place) or min(waits, key=waits.__getitem__)
            if not (pause := waits[key]):
                self._rates[place, queue[key]].count(now)
                pause = await patiently(partial(self._deliver, place, key))
            if pause:
                changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await changed.wait()
        del self._queues[place], self._changed[place]

    async def _deliver(self, place: int, key: str) -> float:
        """Deal with one post. Returns how long to wait, if it has to be tried again."""
        waiting = self._now(key)
        try:
            shown = await self._put(key, waiting)
        except Rejected as error:
            if error.is_about_place and not self.posted.get(key):
                return self._turn_away(key, error)
            log.warning("Discord refused a message for user %s: %s", waiting.user, error)
            if not (waiting.post.card or self.posted.get(key)):
                notice = Post(card="Discord refused to show one of the agent's messages.")
                self.say(f"refused/{key}", waiting.user, waiting.to, notice)
            self.posted[key] = self.posted.get(key) or Origin(place)
            shown = waiting.post
        self._tried.pop(place, None)
        if self._now(key).post == shown:  # or else a newer card has taken its place
            self._waiting.remove(key)
            del self._queues[place][key]
        return 0

    async def _put(self, key: str, waiting: _Waiting) -> Post:
        link, place, post = self._link, waiting.to.place, waiting.post
        posted = self.posted.get(key)
        if not posted and waiting.after is not None:
            if message := await link.own_message_after(place, waiting.after):
                self._note_posted(key, posted := Origin(place, message))
        elif not posted:
            after = max(self.last.get(place) or 0, id_at(time.time() - _CLOCK_SECONDS))
            self._store(key, replace(waiting, after=after))
        if not posted:
            nonce = hashlib.sha256(f"{self._address} {place} {key}".encode()).hexdigest()[:24]
            self._note_posted(key, Origin(place, await link.post(waiting.to, post, nonce)))
        elif post.card and posted.message:
            await link.edit(place, posted.message, post)
        return post

    def _note_posted(self, key: str, posted: Origin) -> None:
        self.last[posted.place] = posted.message or 0
        self.posted[key] = posted

    def _turn_away(self, key: str, error: Rejected) -> float:
        """What a thread will not take goes to its user alone. Nothing goes the other way."""
        waiting = self._now(key)
        user, place = waiting.user, waiting.to.place
        if place == user:
            fix = "They must allow direct messages from the server's members"
            if self._held_up.get(user) != key:
                log.warning("Messages wait for user %s: %s. %s.", user, error, fix)
            self._held_up[user] = key
            return CLOSED_SECONDS
        log.warning("Thread %s takes no message, so it goes to user %s: %s", place, user, error)
        self._store(key, replace(waiting, to=Origin(user), after=None))
        self._tried.pop(place, None)
        del self._queues[place][key]
        return 0

    def _now(self, key: str) -> _Waiting:
        waiting = self._waiting.get(key)
        assert waiting
        return waiting
