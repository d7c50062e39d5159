"""Follows a home's events, and tells each target of those that it wants.

Each target has its own place in the events, which is stored once it has been told. So it is told in
order, and at least once, across restarts, and one that is down holds up no other.
"""

import asyncio
import hashlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Self

import msgspec

from algochat.agent.agent import Agent
from algochat.errors import AlgoChatError, BadInput, StoreUnavailable
from algochat.events import Event, ReviewOpened
from algochat.notify.forwarding import Forwarding
from algochat.notify.news import kind_of
from algochat.notify.table import Notify
from algochat.notify.target import NotTold, Target
from algochat.notify.webhook import Webhook

log = logging.getLogger("algochat.notify")

FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS = 1.0, 60.0  # between tries, doubling
GIVE_UP_SECONDS = 24 * 3600  # after an event, when it is no longer news
STRANGERS_AN_HOUR = 20  # reviews, since anyone can ask an agent for an approval
_SAVE_EVERY = 1000  # events that a target does not want


class Place(msgspec.Struct):
    """How far a target has been told. Events from before `since` are older than the target."""

    since: float
    number: int = 0


class Notifier:
    """Tells `targets` for as long as it is entered, inside its agent. Raises BadInput.

    `on_told` gets a line for each event that a target has taken.
    """

    def __init__(
        self,
        agent: Agent,
        targets: Iterable[Notify],
        *,
        on_told: Callable[[str], object] = lambda line: None,
    ) -> None:
        tellers = [_Teller(agent, table, on_told) for table in targets]
        if len({teller.key for teller in tellers}) < len(tellers):
            raise BadInput("bad_notify", "Two notifications go to the same place", "Make them one")
        self._tellers = tellers
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        places = [teller.begin() for teller in self._tellers]
        runs = (teller.run(place) for teller, place in zip(self._tellers, places, strict=True))
        self._tasks = list(map(asyncio.create_task, runs))
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class _Teller:
    """Tells one target."""

    def __init__(self, agent: Agent, table: Notify, on_told: Callable[[str], object]) -> None:
        self._agent, self._table, self._on_told = agent, table, on_told
        self._target: Target
        if table.to:
            approver = agent.resolve(table.approver) if table.approver else None
            self._target = Forwarding(agent, agent.resolve(table.to), approver)
        else:
            self._target = Webhook(agent, table)
        self.key = hashlib.sha256(self._target.key.encode()).hexdigest()
        self._strangers = deque[float](maxlen=STRANGERS_AN_HOUR)  # when each one's review came

    def begin(self) -> Place:
        stored = self._agent.notebook("notify/1").get(self.key)
        place = msgspec.json.decode(stored, type=Place) if stored else Place(time.time())
        if not stored:
            self._save(place)
        return place

    async def run(self, place: Place) -> None:
        try:
            async for event in self._events(place):
                kind = kind_of(event)
                is_wanted = kind and self._table.wants(kind) and await self._is_news(event, place)
                if kind and is_wanted:
                    await self._tell(kind, event)
                place.number = event.number
                if is_wanted or event.number % _SAVE_EVERY == 0:
                    self._save(place)
                    await asyncio.sleep(0)
        except Exception as error:
            if getattr(error, "code", None) != "not_running":
                log.exception("%s is no longer told of anything", self._target.name)
        finally:
            await self._target.close()

    async def _events(self, place: Place) -> AsyncIterator[Event]:
        try:
            stream = self._agent.events(after=place.number)
        except BadInput:  # The home was restored, and numbers its events afresh.
            place.number, place.since = 0, time.time()
            stream = self._agent.events(after=0)
        while True:
            try:
                yield await anext(stream)
            except AlgoChatError as error:
                if error.code != "events_missed":
                    raise
                if place.number:
                    log.warning("%s missed some events: %s", self._target.name, error.message)

    async def _is_news(self, event: Event, place: Place) -> bool:
        """A review that still waits is news to a new target, however old it is."""
        happened = event.time.timestamp()
        if not isinstance(event, ReviewOpened):
            return happened >= max(place.since, time.time() - GIVE_UP_SECONDS)
        if happened < max(place.since, time.time() - GIVE_UP_SECONDS):
            try:
                await self._agent.review(event.review)
            except BadInput:
                return False
            except AlgoChatError:  # The node is down, and it may still wait.
                pass
        return self._is_within_ration(event)

    def _is_within_ration(self, event: ReviewOpened) -> bool:
        agent, times, now = self._agent, self._strangers, event.time.timestamp()
        if event.receiver in (agent.address, *agent.contacts(), *agent.roots()):
            return True
        if len(times) == STRANGERS_AN_HOUR and now - times[0] < 3600:
            return False
        times.append(now)
        return True

    async def _tell(self, kind: str, event: Event) -> None:
        name, pause, said = self._target.name, FIRST_PAUSE_SECONDS, ""
        give_up = max(event.time.timestamp() + GIVE_UP_SECONDS, time.time() + LAST_PAUSE_SECONDS)
        while True:
            try:
                if await self._target.tell(kind, event):
                    self._on_told(f"{name} was told of {kind}")
                return
            except NotTold as problem:
                why = str(problem).rstrip(".")
                if not problem.may_pass or time.time() >= give_up:
                    log.warning("%s was not told of %s. %s.", name, kind, why)
                    return
                if why != said:
                    log.warning("%s is not yet told of %s. %s. Still trying.", name, kind, why)
                said = why
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_PAUSE_SECONDS)

    def _save(self, place: Place) -> None:
        with suppress(StoreUnavailable):  # At worst, an event is told again.
            self._agent.notebook("notify/1")[self.key] = msgspec.json.encode(place)
