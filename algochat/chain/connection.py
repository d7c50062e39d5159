"""One connection to a network, shared by all the agents of an event loop."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from algochat.chain.algod import Account, Algod, Params
from algochat.chain.endpoint import Role
from algochat.chain.follower import Follower
from algochat.chain.heights import HeightChecker, Heights
from algochat.chain.http import Service, decode, new_session
from algochat.chain.indexer import Health, Indexer
from algochat.chain.network import Network
from algochat.chain.pace import Pace
from algochat.chain.reader import Reader
from algochat.chain.route import proxy_for
from algochat.chain.sharing import SharedRequests
from algochat.chain.stripped import StrippedSignatures
from algochat.chain.watcher import Watcher
from algochat.errors import NodeUnavailable


class Services:
    """The HTTP clients for one network's URLs. They outlast a reset of the chain behind those."""

    def __init__(self, network: Network) -> None:
        endpoints = {role: network.endpoint(role) for role in Role}
        proxies = {role: proxy_for(endpoint) for role, endpoint in endpoints.items()}
        self.network = network
        self._session = new_session()

        def service(role: Role, pace: Pace) -> Service:
            return Service(self._session, endpoints[role], pace, proxies[role])

        self.algod = service(Role.ALGOD, Pace(paced=network.paced))
        self.indexer = service(Role.INDEXER, Pace(paced=network.paced, beside=self.algod.pace))
        self.kmd = service(Role.KMD, Pace()) if network.kmd_url else None
        self.requests = SharedRequests()

    async def greet(self) -> Params:
        """Ask algod which chain it serves, in one request for all who ask at this moment."""
        return await self.requests.fresh(self._greet)

    async def close(self) -> None:
        await self.requests.close()
        await self._session.close()

    async def _greet(self) -> Params:
        try:
            return await Algod(self.algod).params()
        except NodeUnavailable as error:
            if error.code in ("bad_token", "node_error") and await self._is_indexer(self.algod):
                raise self.algod.diagnosis.of_other_role(Role.INDEXER) from None
            raise

    async def _is_indexer(self, service: Service) -> bool:
        """Both algod and the indexer answer /health without a token, and only one with a round."""
        with suppress(NodeUnavailable):
            response = await service.request("/health", allow=tuple(range(400, 600)))
            return decode(response.body, Health) is not None
        return False


class Chain:
    """The clients for one chain. Get one from `connect`."""

    def __init__(self, services: Services, params: Params) -> None:
        self.services = services
        self.network = services.network
        self.genesis = params.genesis
        self.algod = Algod(services.algod)
        self.indexer = Indexer(services.indexer, self.genesis)
        self.follower = Follower(self.algod, params)
        stripped = StrippedSignatures(self.algod, self.follower)
        self.reader = Reader(self.follower, self.indexer, stripped)
        self.watcher = Watcher(self.algod, self.indexer, self.follower, self.reader)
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
        """A time that the chain is known to have reached, or 0 if no block has been seen."""
        return self.follower.known_time

    async def close(self) -> None:
        await self.watcher.close()
        await self._heights.close()
        await self.indexer.close()
        await self.follower.close()


T = TypeVar("T", Services, Chain)

# What is open, under its event loop and its key, and how many blocks are using each.
_open: dict[Hashable, Any] = {}
_users: Counter[Hashable] = Counter()


@asynccontextmanager
async def connect(network: Network, genesis_hash: bytes | None = None) -> AsyncIterator[Chain]:
    """Open the network's Chain, or share the one that this event loop has open.

    Raises NodeUnavailable if algod does not answer. With a `genesis_hash` it is not asked, and the
    Chain is good only for opening what is stored under that hash.
    """
    async with _shared(network, lambda: Services(network)) as services:
        params = _unasked(genesis_hash) if genesis_hash else await services.greet()
        async with _shared((network, params.genesis), lambda: Chain(services, params)) as chain:
            chain.follower.saw(params.last_round)
            yield chain


def _unasked(genesis_hash: bytes) -> Params:
    unknown: dict[str, Any] = {"consensus_version": "", "fee": 0, "min_fee": 0, "last_round": 0}
    return Params(genesis_id="unknown", genesis_hash=genesis_hash, **unknown)


@asynccontextmanager
async def _shared(key: Hashable, make: Callable[[], T]) -> AsyncIterator[T]:
    """Make one thing for all the blocks that ask for `key`, and close it when the last ends."""
    key = asyncio.get_running_loop(), key
    if key not in _open:
        _open[key] = make()
    _users[key] += 1
    try:
        yield _open[key]
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key]
            await _open.pop(key).close()
