"""Finds out which network an indexer serves, and which of its rounds.

An indexer may have been started late, or may delete old transactions, and no answer says so. But
deleting leaves the block headers, and each header counts all the transactions up to its round. So
nothing is missing after a round if its count equals the count just before the oldest transaction
that the indexer still has. That transaction is the first row of the indexer's primary key, so it
is cheap to ask for.
"""

import asyncio

from algochat.chain.http import Number, Service, Shape
from algochat.chain.sharing import SharedRequests
from algochat.errors import BadInput, NodeUnavailable
from algochat.wire.payment import Genesis

_CACHED_COUNTS = 64


class _Header(Shape):
    """A block's header. `txn_counter` counts all the transactions up to and including it."""

    genesis_id: str
    genesis_hash: bytes
    txn_counter: int = 0


class _Row(Shape):
    """The round and the network of one transaction."""

    confirmed_round: Number
    genesis_hash: bytes = b""


class _OldestPage(Shape):
    """A page that holds only the indexer's oldest transaction, if it has any."""

    current_round: Number
    transactions: list[_Row]


class Coverage:
    """Checks that an indexer serves our network, and has all the rounds that a search needs."""

    def __init__(self, http: Service, genesis: Genesis, searching: asyncio.Semaphore) -> None:
        self._http = http
        self._genesis = genesis
        self._searching = searching
        self._requests = SharedRequests()
        self._is_our_network = False
        self._counting = asyncio.Lock()
        self._counts: dict[int, int] = {}  # by round

    async def check_network(self, round_: int) -> None:
        """Raise BadInput if the indexer serves another network. It should have block `round_`."""
        if self._is_our_network:
            return
        if await self._count(0) is None and await self._count(round_) is None:
            raise self._http.bad_answer("no block header to show which network it serves")

    async def first_round(self, after: int) -> int:
        """The round from which nothing is missing. That is `after` + 1 unless there is a gap."""
        before = await self._requests.fresh(self._oldest_round, self._searching) - 1
        if before <= after:
            return after + 1
        count = await self._count(before)
        if count == 0 or (count is not None and count == await self._count(after)):
            return after + 1
        return before + 1

    async def check_rounds(self, after: int) -> None:
        """Raises NodeUnavailable unless the indexer has every transaction after that round."""
        if (first := await self.first_round(after)) > after + 1:
            raise NodeUnavailable(
                "history_gap",
                f"{self._http.name} has no transactions from before round {first}, "
                f"and those from round {after + 1} are needed",
                "Use an indexer that keeps the whole history",
            )

    async def close(self) -> None:
        await self._requests.close()

    async def _oldest_round(self) -> int:
        page = await self._http.get("/v2/transactions", _OldestPage, {"limit": 1})
        if any(row.genesis_hash not in (b"", self._genesis.hash) for row in page.transactions):
            raise self._http.bad_answer("transactions from another network")
        return min([page.current_round + 1, *(row.confirmed_round for row in page.transactions)])

    async def _count(self, round_: int) -> int | None:
        """The transactions up to a round, or None if the indexer has no header for it."""
        if round_ not in self._counts:
            async with self._counting:
                if round_ not in self._counts and (header := await self._header(round_)):
                    if len(self._counts) >= _CACHED_COUNTS:
                        self._counts.clear()
                    self._counts[round_] = header.txn_counter
        return self._counts.get(round_)

    async def _header(self, round_: int) -> _Header | None:
        path, query = f"/v2/blocks/{round_}", {"header-only": "true"}
        response = await self._http.request(path, query=query, allow=(404,))
        if response.status == 404:
            return None
        header = self._http.parse(response, _Header)
        if header.genesis_hash == self._genesis.hash:
            self._is_our_network = True
            return header
        if self._is_our_network:  # it has been right before, so this may be one stray answer
            raise self._http.bad_answer("a block from another network")
        raise BadInput(
            "wrong_indexer",
            f"{self._http.name} serves another network ({header.genesis_id[:64]}) than the "
            f"Algorand node does ({self._genesis.id}): their genesis hashes differ",
            "Give the URLs of a node and an indexer of the same network",
        )
