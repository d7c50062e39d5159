"""Follows algod's newest round, and fetches each block once for all who want it."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from algochat.chain.algod import Algod, Params
from algochat.chain.blocks import Block, Rekeying
from algochat.chain.sharing import SharedRequests
from algochat.errors import AlgoChatError, NodeUnavailable

CACHED_BLOCKS = 64
CACHED_BYTES = 64 << 20  # about five full blocks
RETRY_SECONDS = 1.0
_PARALLEL_FETCHES = 2  # what a free public node allows
_BALANCER_SPREAD_ROUNDS = 8  # a balancer drops a node that falls further behind than a few rounds
DOUBT_SECONDS = 2.0  # how long answers must stay lower before the known round comes down
_MAX_LOG_ENTRIES = 40_000  # rounds and rekeyings together: about a day of a quiet chain, in 4 MiB


class _Stamp(NamedTuple):
    """The round and the timestamp of a block, and when it was fetched, by `time.monotonic`."""

    round: int
    time: int
    fetched: float


class RekeyingLog:
    """Remembers the rekeyings in fetched blocks, long after the blocks have left the cache.

    A running agent can then tell that a peer's account is unchanged without asking anyone.
    """

    def __init__(self) -> None:
        self._rounds: OrderedDict[int, Sequence[Rekeying]] = OrderedDict()
        self._entries = 0

    def add(self, round_: int, rekeyings: Sequence[Rekeying]) -> None:
        if round_ not in self._rounds:
            self._rounds[round_] = rekeyings
            self._entries += 1 + len(rekeyings)
        while self._entries > _MAX_LOG_ENTRIES:
            self._entries -= 1 + len(self._rounds.popitem(last=False)[1])

    def has(self, round_: int) -> bool:
        return round_ in self._rounds

    def signers(self, account: str, rounds: range) -> list[tuple[str, int]]:
        """Each signer that the account was rekeyed to in `rounds`, which the log must have."""
        return [(r.signer, at) for at in rounds for r in self._rounds[at] if r.account == account]


class Follower:
    """Tracks algod's newest round, and caches recent blocks.

    It polls only while someone waits for a block, and all who wait share one request.

    `round` is the highest that algod has reported. The nodes behind a load balancer differ by a
    round or two, so one lower answer does not bring it down. It does come down when it is far above
    an answer, or when the answers stay lower, so that a false height does not stick.
    """

    def __init__(self, algod: Algod, params: Params) -> None:
        self.genesis = params.genesis
        self.round = params.last_round
        self.known_time = 0  # a time that the chain is known to have reached
        self._newest = _Stamp(-1, 0, 0.0)
        self.rekeyings = RekeyingLog()
        self._doubted_since: float | None = None
        self._is_stale = False
        self._algod = algod
        self._poll: asyncio.Task[None] | None = None
        self._blocks: OrderedDict[int, asyncio.Task[Block]] = OrderedDict()
        self._headers: dict[int, asyncio.Task[Block]] = {}  # those on their way
        self._fetches = asyncio.Semaphore(_PARALLEL_FETCHES)
        self._requests = SharedRequests()

    async def params(self) -> Params:
        """Ask algod now, in one request for all who ask at this moment."""
        return await self._requests.fresh(self._ask)

    async def recent_round(self) -> int:
        """`round`, to within a block.

        While nobody follows the blocks, that takes a request, which may raise NodeUnavailable.
        """
        if self._is_stale:
            await self.params()
        return self.round

    async def _ask(self) -> Params:
        known = self.round
        params = await self._algod.params()
        self._check_network(params.genesis == self.genesis)
        self.reported(params.last_round, known)
        return params

    def reported(self, last_round: int, known: int) -> None:
        """Update `round` from algod's answer. `known` is what `round` was when algod was asked."""
        if last_round < known:
            self._doubted_since = self._doubted_since or time.monotonic()
            lasting = time.monotonic() - self._doubted_since > DOUBT_SECONDS
            if lasting or known - last_round > _BALANCER_SPREAD_ROUNDS:
                self.round = last_round
                self._newest = self._newest._replace(round=-1)
        self.saw(last_round)

    def saw(self, round_: int) -> None:
        self._is_stale = False
        if round_ >= self.round:
            self.round, self._doubted_since = round_, None

    async def wait_past(self, round_: int) -> None:
        while self.round <= round_:
            if self._poll is None or self._poll.done():
                self._poll = self._requests.start(self._advance(self.round))
            await asyncio.shield(self._poll)

    def has_block(self, round_: int) -> bool:
        return round_ in self._blocks

    async def block(self, round_: int) -> Block:
        fetch = self._blocks.get(round_)
        if fetch is None:
            fetch = self._blocks[round_] = self._requests.start(self._fetch(round_))
            fetch.add_done_callback(partial(self._forget_failure, round_))
        self._blocks.move_to_end(round_)
        block = await asyncio.shield(fetch)
        self._trim(sparing=round_)
        return block

    async def time_of(self, round_: int) -> int:
        if round_ == self._newest.round:
            return self._newest.time
        if round_ in self._blocks:
            return (await self.block(round_)).time
        if round_ not in self._headers:
            self._headers[round_] = self._requests.start(self._fetch(round_, header_only=True))
            self._headers[round_].add_done_callback(lambda _: self._headers.pop(round_))
        return (await asyncio.shield(self._headers[round_])).time

    def skip_block(self) -> None:
        """Note that a block has probably come unseen: `known_time` moves on, and `round` is old."""
        self._is_stale = True
        if (newest := self._newest).time:
            self.known_time = newest.time + int(time.monotonic() - newest.fetched)

    async def close(self) -> None:
        await self._requests.close()

    async def _advance(self, known: int) -> None:
        """Wait for the block after `known`.

        The waiter passes `known`, since `round` may reach the awaited block before this task
        starts.
        """
        self.saw(await self._algod.wait_for_block_after(known))
        if self.round <= known:  # an idle localnet, a node that does not wait, or a reset
            await self.params()
            if self.round <= known:
                await asyncio.sleep(RETRY_SECONDS / 10)

    async def _fetch(self, round_: int, *, header_only: bool = False) -> Block:
        async with self._fetches:
            block = await self._algod.block(round_, header_only=header_only)
        self._check_network(block.genesis_hash == self.genesis.hash)
        if not header_only:
            self.rekeyings.add(round_, block.rekeyings)
        if round_ >= self._newest.round:
            self._newest, self.known_time = _Stamp(round_, block.time, time.monotonic()), block.time
        return block

    def _trim(self, sparing: int) -> None:
        """Bring the cache within its limits, beginning with what has been unused for longest.

        Decoded payments go before blocks do, since they can be had again without a request.
        """
        while len(self._blocks) > CACHED_BLOCKS:
            self._blocks.popitem(last=False)
        held = {
            round_: fetch.result().payments
            for round_, fetch in self._blocks.items()
            if fetch.done() and not (fetch.cancelled() or fetch.exception())
        }
        excess = sum(payments.size for payments in held.values()) - CACHED_BYTES
        held.pop(sparing, None)
        for payments in held.values():
            if excess > 0:
                excess -= payments.shrink()
        for round_, payments in held.items():
            if excess > 0:
                excess -= payments.size
                del self._blocks[round_]

    def _forget_failure(self, round_: int, fetch: asyncio.Task[Block]) -> None:
        if fetch.cancelled() or isinstance(fetch.exception(), NodeUnavailable):
            self._blocks.pop(round_, None)

    def _check_network(self, is_same: bool) -> None:
        if not is_same:
            message = "The node now serves another network, or its localnet was reset"
            raise AlgoChatError("network_changed", message, "Start the agent again")
