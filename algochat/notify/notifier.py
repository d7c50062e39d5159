"""Follows a home's events, and tells each target of those that it wants.

Each target has two places in the events, one for reviews and one for the rest. A place is stored
once its event has been told, so each sort is told in order, and at least once, across restarts. A
review waits behind no other sort of event, and a target that is down holds up no other.
"""

import asyncio
import hashlib
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Self

import msgspec

from algochat.address import parse_address
from algochat.agent.agent import Agent
from algochat.errors import AlgoChatError, BadInput, StoreUnavailable
from algochat.events import Event, ReviewOpened, ReviewWithdrawn
from algochat.notify.forwarding import Forwarding
from algochat.notify.news import KINDS, kind_of
from algochat.notify.table import Notify
from algochat.notify.target import NotTold, Target
from algochat.notify.webhook import Webhook
from algochat.store.keystore import is_name

log = logging.getLogger("algochat.notify")

FIRST_PAUSE_SECONDS, LAST_PAUSE_SECONDS = 1.0, 60.0  # between tries, doubling
GIVE_UP_SECONDS = 24 * 3600  # after an event, when it is no longer news
STRANGERS_AN_HOUR = 20  # reviews, since anyone can ask an agent for an approval
_SAVE_EVERY = 1000  # events that a target does not want
_REVIEWS = {kind for kind in KINDS if kind.startswith("review.")}
_SORTS = {"reviews": _REVIEWS, "others": set(KINDS) - _REVIEWS}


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
        tellers = [_Teller(agent, table, sort, on_told) for table in targets for sort in _SORTS]
        if len({teller.key for teller in tellers}) < len(tellers):
            raise BadInput("bad_notify", "Two notifications go to the same place", "Make them one")
        self._tellers = [teller for teller in tellers if teller.kinds]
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
    """Tells one target of one sort of event."""

    def __init__(
        self, agent: Agent, table: Notify, sort: str, on_told: Callable[[str], object]
    ) -> None:
        self._agent, self._on_told = agent, on_told
        self.kinds = set(filter(table.wants, _SORTS[sort]))
        self._target: Target
        if table.to:
            approver = _address(agent, table.approver) if table.approver else None
            self._target = Forwarding(agent, _address(agent, table.to), approver)
        else:
            self._target = Webhook(agent, table)
        self.key = hashlib.sha256(f"{sort} {self._target.key}".encode()).hexdigest()
        # For each kind of event, the times of those that strangers caused.
        self._strangers = defaultdict[str, deque[float]](lambda: deque(maxlen=STRANGERS_AN_HOUR))

    def begin(self) -> Place:
        stored = self._agent.notebook("notify/1").get(self.key)
        place = msgspec.json.decode(stored, type=Place) if stored else Place(time.time())
        if not stored:
            self._save(place)
        return place

    async def run(self, place: Place) -> None:
        """Only the agent's stop ends this. After any other error it goes on from `place`."""
        pauses, said = _pauses(), ""
        try:
            while True:
                try:
                    await self._follow(place)
                except Exception as error:  # noqa: BLE001
                    if getattr(error, "code", None) == "not_running":
                        return
                    if (why := _safe_words(error)) != said:
                        log.warning("Events wait for %s. %s. Still trying.", self._target.name, why)
                    said = why
                await asyncio.sleep(next(pauses))
        finally:
            await self._target.close()

    async def _follow(self, place: Place) -> None:
        async for event in self._events(place):
            kind, was_told = kind_of(event) or "", False
            is_wanted = kind in self.kinds and await self._is_news(event, place)
            if is_wanted and self._is_within_ration(kind, event):
                was_told = await self._tell(kind, event, place)
            place.number = event.number
            if is_wanted or event.number % _SAVE_EVERY == 0:
                self._save(place)
                await asyncio.sleep(0)
            if was_told:
                self._on_told(f"{self._target.name} was told of {kind}")

    async def _events(self, place: Place) -> AsyncIterator[Event]:
        try:
            stream = self._agent.events(after=place.number)
        except BadInput as error:
            if error.code != "no_event":
                raise
            place.number, place.since = 0, time.time()  # A restored home numbers events afresh.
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
        """A review that still waits is news, however old it is."""
        if event.time.timestamp() >= max(place.since, time.time() - GIVE_UP_SECONDS):
            return True
        if not isinstance(event, ReviewOpened):
            return False
        try:
            await self._agent.review(event.review)
        except AlgoChatError as error:  # If the node or the store is down, it may still wait.
            return isinstance(error, StoreUnavailable) or not isinstance(error, BadInput)
        return True

    def _is_within_ration(self, kind: str, event: Event) -> bool:
        if not isinstance(event, ReviewOpened | ReviewWithdrawn):
            return True
        agent, times, now = self._agent, self._strangers[kind], event.time.timestamp()
        if event.receiver in (agent.address, *agent.contacts(), *agent.roots()):
            return True
        if len(times) == STRANGERS_AN_HOUR and now - times[0] < 3600:
            return False
        times.append(now)
        return True

    async def _tell(self, kind: str, event: Event, place: Place) -> bool:
        """Try for as long as the event is news. Returns whether the target took it."""
        name, pauses, said = self._target.name, _pauses(), ""
        while True:
            try:
                return await self._target.tell(kind, event)
            except Exception as error:  # noqa: BLE001
                why = _safe_words(error)
                may_pass = isinstance(error, NotTold) and error.may_pass
            if not (may_pass and await self._is_news(event, place)):
                log.warning("%s was not told of %s. %s.", name, kind, why)
                return False
            if why != said:
                log.warning("%s is not yet told of %s. %s. Still trying.", name, kind, why)
            said = why
            await asyncio.sleep(next(pauses))

    def _save(self, place: Place) -> None:
        with suppress(StoreUnavailable):  # At worst, an event is told again.
            self._agent.notebook("notify/1")[self.key] = msgspec.json.encode(place)


def _address(agent: Agent, who: str) -> str:
    """Only a contact's name needs the agent to be running, so a file can be checked before that."""
    return agent.resolve(who) if is_name(who) else parse_address(who)


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(2 * pause, LAST_PAUSE_SECONDS)


def _safe_words(error: Exception) -> str:
    """A library's own words may have the webhook's whole URL."""
    is_ours = isinstance(error, NotTold | AlgoChatError)
    return str(error).rstrip(".") if is_ours else f"It failed with {type(error).__name__}"
