"""One connection to a network, shared by all the agents of an event loop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

import aiohttp

from algochat.chain.algod import Account, Algod, Params
from algochat.chain.follower import Follower
from algochat.chain.heights import HeightChecker, Heights
from algochat.chain.indexer import Indexer
from algochat.chain.network import Network
from algochat.chain.pace import Pace
from algochat.chain.reader import Reader
from algochat.wire.payment import Genesis

_MAX_CONNECTIONS = 10  # what a free public node allows at once


class Chain:
    """The clients for one network. Get one from `connect`."""

    def __init__(self, network: Network, http: aiohttp.ClientSession, params: Params) -> None:
        self.network = network
        self.genesis = params.genesis
        self.http = http
        self.pace = pace = Pace(paced=network.paced)
        self.algod = Algod(http, network.algod_url, network.token, pace)
        self.indexer = Indexer(
            http, network.indexer_url, network.token_for("indexer"), pace, self.genesis
        )
        self.follower = Follower(self.algod, params)
        self.reader = Reader(self.follower, self.indexer)
        self.users = 0  # the `connect` blocks that are open
        self._heights = HeightChecker(self.algod, self.indexer, self.follower)

    async def latest_round(self) -> int:
        """The round that algod reports just now."""
        await self.follower.params()
        return self.follower.round

    async def now(self, at_least: int = 0) -> int:
        """The current round, for checking grants and keys: algod's, if nothing shows a later one.

        `at_least` is a round known to exist, such as the one that confirmed a request. Raises
        NodeUnavailable with the code `node_behind` if algod is behind, catching up or stalled.
        """
        return await self._heights.round(at_least)

    async def heights(self) -> Heights:
        """The round that algod has reached, and the one that the indexer has.

        Raises `node_behind` only if algod is catching up or stalled.
        """
        return await self._heights.heights()

    async def account(self, address: str, at_least: int = 0) -> Account:
        """An account, from a node that has reached `at_least` and every round seen so far.

        Raises NodeUnavailable with the code `node_behind` if the node does not get there in time.
        """
        return await self._heights.account(address, at_least)

    async def time(self) -> int:
        """The timestamp of algod's newest block."""
        return await self.follower.time_of(await self.latest_round())

    @property
    def known_time(self) -> int:
        """The timestamp of the newest block seen so far, or 0 if there has been none."""
        return self.follower.known_time

    async def close(self) -> None:
        await self._heights.close()
        await self.indexer.close()
        await self.follower.close()
        await self.http.close()


_open: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[tuple[Network, Genesis], Chain]]
_open = WeakKeyDictionary()


@asynccontextmanager
async def connect(network: Network) -> AsyncIterator[Chain]:
    """Open the network's Chain, or share the one that this event loop has open.

    Raises NodeUnavailable if algod does not answer.
    """
    chains = _open.setdefault(asyncio.get_running_loop(), {})
    async with _session() as probe:
        pace = next((chain.pace for chain in chains.values() if chain.network == network), Pace())
        params = await Algod(probe, network.algod_url, network.token, pace).params()
    key = (network, params.genesis)
    chain = chains[key] = chains.get(key) or Chain(network, _session(), params)
    chain.follower.saw(params.last_round)
    chain.users += 1
    try:
        yield chain
    finally:
        chain.users -= 1
        if not chain.users:
            del chains[key]
            await chain.close()


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_MAX_CONNECTIONS))
