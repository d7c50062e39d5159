"""Spaces out the requests to one provider, and holds them all back when it says to."""

import asyncio
import time

# Nodely's free tier allows 45 requests and 5 submissions a second, and one search at a time.
SECONDS_BETWEEN_REQUESTS = 1 / 40
_SECONDS_BETWEEN_SUBMISSIONS = 1 / 4.5
_UNPACED_SEARCHES = 8


class Pace:
    """The rate limit that all requests to one provider share.

    With `paced` it keeps within a free public node's limits. `searches` is how many of the
    indexer's searches may run at once.
    """

    def __init__(self, *, paced: bool = False) -> None:
        self.searches = 1 if paced else _UNPACED_SEARCHES
        self._paced = paced
        self._turns = {False: asyncio.Lock(), True: asyncio.Lock()}
        self._next = {False: 0.0, True: 0.0}  # for any request, and for a submission

    async def wait(self, *, submission: bool) -> None:
        if submission and self._paced:
            await self._take_turn(True, _SECONDS_BETWEEN_SUBMISSIONS)
        await self._take_turn(False, SECONDS_BETWEEN_REQUESTS if self._paced else 0)

    def hold(self, seconds: float) -> None:
        """Let no request start for this long, as a provider asks with HTTP 429."""
        self._next[False] = max(self._next[False], time.monotonic() + seconds)

    async def _take_turn(self, submission: bool, spacing: float) -> None:
        async with self._turns[submission]:
            while (early := self._next[submission] - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(early)
            self._next[submission] = time.monotonic() + spacing
