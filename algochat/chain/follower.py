"""Follows algod's newest round, and fetches each block once for all who want it."""

import asyncio
from collections import OrderedDict
from functools import partial

from algochat.chain.algod import Algod, Block, Params
from algochat.errors import AlgoChatError, NodeUnavailable

CACHED_BLOCKS = 64
RETRY_SECONDS = 1.0
_PARALLEL_FETCHES = 2  # what a free public node allows


class Follower:
    """Polls only while someone waits, with one request however many do."""

    def __init__(self, algod: Algod, params: Params) -> None:
        self.genesis = params.genesis
        self.round = params.last_round
        self._algod = algod
        self._poll: asyncio.Task[None] | None = None
        self._asking: asyncio.Task[Params] | None = None
        self._blocks: OrderedDict[int, asyncio.Task[Block]] = OrderedDict()
        self._fetches = asyncio.Semaphore(_PARALLEL_FETCHES)
        self._tasks: set[asyncio.Task[object]] = set()

    async def params(self) -> Params:
        """Ask algod now, in one request for all who ask at this moment."""
        if self._asking is None:
            self._asking = asyncio.create_task(self._ask())
            self._own(self._asking)
        return await asyncio.shield(self._asking)

    async def _ask(self) -> Params:
        """This also corrects `round`, so that one wrong answer does not stick."""
        self._asking, known = None, self.round
        params = await self._algod.params()
        self._check_network(params.genesis == self.genesis)
        if params.last_round < known:
            self.round = params.last_round
        self.saw(params.last_round)
        return params

    def saw(self, round_: int) -> None:
        self.round = max(self.round, round_)

    async def wait_past(self, round_: int) -> None:
        while self.round <= round_:
            if self._poll is None or self._poll.done():
                self._poll = asyncio.create_task(self._advance(self.round))
                self._own(self._poll)
            await asyncio.shield(self._poll)

    def has_block(self, round_: int) -> bool:
        return round_ in self._blocks

    async def block(self, round_: int) -> Block:
        fetch = self._blocks.get(round_)
        if fetch is None:
            fetch = self._blocks[round_] = asyncio.create_task(self._fetch(round_))
            fetch.add_done_callback(partial(self._forget_failure, round_))
            self._own(fetch)
            if len(self._blocks) > CACHED_BLOCKS:
                self._blocks.popitem(last=False)
        return await asyncio.shield(fetch)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _advance(self, known: int) -> None:
        """`known` is fixed by the waiter: `round` may rise before this starts, past its block."""
        self.saw(await self._algod.wait_for_block_after(known))
        if self.round <= known:  # an idle localnet, a node that does not wait, or a reset
            await self.params()
            if self.round <= known:
                await asyncio.sleep(RETRY_SECONDS / 10)

    async def _fetch(self, round_: int) -> Block:
        async with self._fetches:
            block = await self._algod.block(round_)
        self._check_network(block.genesis_hash == self.genesis.hash)
        return block

    def _forget_failure(self, round_: int, fetch: asyncio.Task[Block]) -> None:
        if fetch.cancelled() or isinstance(fetch.exception(), NodeUnavailable):
            self._blocks.pop(round_, None)

    def _own(self, task: asyncio.Task[object]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # Waiters get the error through their shields; when all have left, nobody needs it.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())

    def _check_network(self, is_same: bool) -> None:
        if not is_same:
            message = "The node now serves another network, or its localnet was reset"
            raise AlgoChatError("network_changed", message, "Start the agent again")
