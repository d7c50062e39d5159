"""Limits the requests to one service: how many at once, how often, and when it says to slow down.

Each kind of request waits in a lane of its own, so a long queue of one kind holds up no other. A
request keeps its place while it is retried. However many wait, only those few can be refused.
"""

import asyncio
import random
import time
from enum import Enum, auto

# Nodely's free tier allows 45 requests and 5 submissions a second, and one search at a time.
SECONDS_BETWEEN_REQUESTS = 1 / 40
_SECONDS_BETWEEN_SUBMISSIONS = 1 / 4.5
_UNPACED_SEARCHES = 8

# After an HTTP 429 nothing starts for a moment, and the gap between requests doubles. Each answer
# then shrinks the gap a little, so the rate settles near a limit that nobody has told us.
_SHORTEST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 0.1, 2.0
_SHORTEST_GAP_SECONDS, _LONGEST_GAP_SECONDS = 0.004, 0.25
_GAP_KEPT = 0.97


class Lane(Enum):
    """A kind of request."""

    READ = auto()  # anything else that is asked of algod or kmd
    SUBMIT = auto()
    POLL = auto()  # a wait for the next block
    INDEX = auto()  # anything that is asked of the indexer


_PLACES = {Lane.READ: 16, Lane.SUBMIT: 8, Lane.POLL: 2, Lane.INDEX: 16}
_PACED_PLACES = {Lane.READ: 4, Lane.SUBMIT: 2, Lane.POLL: 1, Lane.INDEX: 3}  # Nodely allows 10


class _Spacing:
    """Keeps requests apart, in the order of their arrival."""

    def __init__(self, least_gap: float) -> None:
        self.next = 0.0  # the time before which none may start
        self._least_gap = least_gap
        self._gap = 0.0  # learned from refusals
        self._turn = asyncio.Lock()

    async def wait(self) -> None:
        async with self._turn:
            while (early := self.next - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(early)
            self.next = time.monotonic() + max(self._least_gap, self._gap)

    def widen(self) -> None:
        doubled = 2 * max(self._gap, self._least_gap, _SHORTEST_GAP_SECONDS)
        self._gap = min(doubled, _LONGEST_GAP_SECONDS)

    def narrow(self) -> None:
        self._gap = self._gap * _GAP_KEPT if self._gap > _SHORTEST_GAP_SECONDS else 0


class Pace:
    """The limits that all requests to one service share.

    With `paced` it keeps within a free public node's limits from the start, counting the requests
    of the Pace that it is `beside` too. A refusal slows only its own service, so that an indexer
    whose quota is gone stops no send. `searches` is how many searches may run at once.
    """

    def __init__(self, *, paced: bool = False, beside: "Pace | None" = None) -> None:
        self.is_public = paced
        self.searches = 1 if paced else _UNPACED_SEARCHES
        places = _PACED_PLACES if paced else _PLACES
        self.lanes = {lane: asyncio.Semaphore(count) for lane, count in places.items()}
        gap = SECONDS_BETWEEN_REQUESTS if paced else 0
        self._provider: _Spacing = beside._provider if beside else _Spacing(gap)
        self._requests = _Spacing(gap)
        self._submissions = _Spacing(_SECONDS_BETWEEN_SUBMISSIONS if paced else 0)
        self._slowed_at = 0.0
        self._hold_seconds = _SHORTEST_HOLD_SECONDS

    async def wait(self, lane: Lane) -> None:
        """Return when a request that has its place in a lane may be sent."""
        if lane is Lane.SUBMIT:
            await self._submissions.wait()
        await self._requests.wait()
        await self._provider.wait()

    def answered(self, lane: Lane) -> None:
        self._hold_seconds = _SHORTEST_HOLD_SECONDS
        self._spacing(lane).narrow()

    def refused(self, lane: Lane, sent_at: float, retry_after: float) -> None:
        """Slow down after a 429. Requests that were under way together count as one refusal."""
        if sent_at >= self._slowed_at:
            self._slowed_at = time.monotonic()
            self._spacing(lane).widen()
            # The chance part keeps processes that were refused together from returning together.
            retry_after = max(retry_after, self._hold_seconds * random.uniform(0.5, 1))
            self._hold_seconds = min(self._hold_seconds * 2, _LONGEST_HOLD_SECONDS)
        self.hold(retry_after)

    def hold(self, seconds: float) -> None:
        """Let no request start for this long."""
        self._requests.next = max(self._requests.next, time.monotonic() + seconds)

    def _spacing(self, lane: Lane) -> _Spacing:
        return self._submissions if lane is Lane.SUBMIT else self._requests
