"""Works out which round it is now, from all the evidence that there is.

An honest algod may be behind, and would then hide a revocation. So its round counts only when it is
neither catching up nor stalled, and has reached every round that something else has shown. The
answer is always a round that algod itself reports. The indexer's round is not remembered, so an
indexer that reports too high a round does harm only for as long as it goes on doing so.
"""

import asyncio
import time
from typing import NamedTuple

from algochat.chain.algod import Account, Algod, Status
from algochat.chain.follower import Follower
from algochat.chain.indexer import Indexer
from algochat.chain.sharing import SharedRequests
from algochat.errors import NodeUnavailable

WAIT_SECONDS = 3.0  # about a block, for algod to catch up and for the indexer to answer
STALLED_SECONDS = 30  # ten blocks
PAUSE_SECONDS = 0.2


class Heights(NamedTuple):
    """The last round that each of the two services has."""

    algod: int
    indexer: int  # 0 if it gave no answer


class HeightChecker:
    """Waits briefly for algod to be up to date, and raises `node_behind` if it is not."""

    def __init__(self, algod: Algod, indexer: Indexer, follower: Follower) -> None:
        self._algod = algod
        self._indexer = indexer
        self._follower = follower
        self._requests = SharedRequests()
        self._is_dev_mode: bool | None = None

    async def round(self, at_least: int) -> int:
        known = self._follower.round
        status, indexed = await self._ask_both()
        return await self._wait(status, max(indexed, at_least), known)

    async def heights(self) -> Heights:
        status, indexed = await self._ask_both()
        return Heights(await self._wait(status, 0, 0), indexed)

    async def account(self, address: str, at_least: int) -> Account:
        follower = self._follower
        known, deadline = follower.round, time.monotonic() + WAIT_SECONDS
        while True:
            account = await self._algod.account(address)
            follower.reported(account.round, min(known, follower.round))
            if account.round >= (needed := max(at_least, min(known, follower.round))):
                return account
            await _pause(deadline, account.round, f"the chain has reached round {needed}")

    async def close(self) -> None:
        await self._requests.close()

    async def _ask_both(self) -> tuple[Status, int]:
        fresh = self._requests.fresh
        return await asyncio.gather(fresh(self._status), fresh(self._indexed))

    async def _status(self) -> Status:
        known = self._follower.round
        status = await self._algod.status()
        self._follower.reported(status.last_round, known)
        return status

    async def _indexed(self) -> int:
        """The indexer's round, or 0 if it is down, since live mail must go on without it."""
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                return await self._indexer.round()
        except (NodeUnavailable, TimeoutError):
            return 0

    async def _wait(self, status: Status, needed: int, known: int) -> int:
        """Return algod's round once it is healthy and has reached both `needed` and `known`.

        `known` is the follower's round from before. If the follower lowers that, the lower one
        counts.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        while fault := await self._fault(status, max(needed, min(known, self._follower.round))):
            await _pause(deadline, status.last_round, fault)
            status = await self._requests.fresh(self._status)
        return status.last_round

    async def _fault(self, status: Status, needed: int) -> str | None:
        """Why algod's round cannot be relied on, as the end of a sentence, or None if it can."""
        if status.catchup_time or status.catchpoint:
            return "is catching up"
        if status.last_round < needed:
            return f"the chain has reached round {needed}"
        idle = status.time_since_last_round
        if idle is None or 0 < idle <= STALLED_SECONDS * 10**9:
            return None
        if self._is_dev_mode is None:
            self._is_dev_mode = await self._algod.is_dev_mode()
        if self._is_dev_mode:
            return None
        return "has had no block " + (f"for {idle // 10**9} seconds" if idle else "since starting")


async def _pause(deadline: float, round_: int, fault: str) -> None:
    """Give algod a moment to recover, or raise `node_behind` if the deadline has passed."""
    if time.monotonic() > deadline:
        message = f"The Algorand node is at round {round_}, and {fault}"
        fix = "Try again when it has caught up, or use another node"
        raise NodeUnavailable("node_behind", message, fix)
    await asyncio.sleep(PAUSE_SECONDS)
