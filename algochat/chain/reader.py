"""Reads an address's payments with no gap and no double, whatever the indexer's lag.

The indexer serves the rounds that it says it has, and algod's blocks serve the rest. A read that
cannot reach the round that was asked for raises, so "nothing found" always means nothing is there.
"""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from algochat.address import decode_address, encode_address
from algochat.chain.follower import CACHED_BLOCKS, Follower
from algochat.chain.indexer import Indexer, Search, behind
from algochat.errors import NodeUnavailable
from algochat.wire.payment import Payment

MAX_BLOCKS = 1000  # a node that is not archival keeps about this many
MAX_SPOOL_BYTES = 1 << 30  # about a million short messages
_SPOOL_MEMORY_BYTES = 4 << 20
_CHEAPER_THAN_A_SEARCH = 4  # blocks


class Batch(NamedTuple):
    """All the payments, in ledger order, from the end of the last batch up to a round."""

    payments: list[Payment]
    through: int


class Reader:
    def __init__(self, follower: Follower, indexer: Indexer) -> None:
        self._follower = follower
        self._indexer = indexer
        self._can_filter = True

    async def oldest_first(self, address: str, after: int, through: int) -> AsyncIterator[Batch]:
        try:
            async for batch in self._indexed(address, after, await self._seam(after, through)):
                after = batch.through
                yield batch
        except NodeUnavailable:
            if through - after > MAX_BLOCKS:
                raise
        for round_ in range(after + 1, through + 1):
            yield Batch(await self._in_block(address, round_), round_)

    async def newest_first(
        self, address: str, through: int, *, after: int = 0
    ) -> AsyncIterator[Payment]:
        """Only the payments."""
        async for page in self._newest_first(Search(address, after, through)):
            for payment in page:
                if payment.kind == "pay":
                    yield payment

    async def rekeyings(self, address: str, after: int, through: int) -> list[str]:
        """Each signer that the address handed itself to in these rounds, oldest first."""

        async def find(search: Search) -> list[str]:
            return [
                encode_address(payment.fields["rekey"])
                async for page in self._newest_first(search)
                for payment in page
                if "rekey" in payment.fields and payment.sender == address
            ][::-1]

        if self._can_filter:
            try:
                return await find(Search(address, after, through, rekeys_only=True))
            except NodeUnavailable as error:
                if error.code != "node_error":
                    raise
                self._can_filter = "disabled parameter" not in error.message
        return await find(Search(address, after, through))

    async def _newest_first(self, search: Search) -> AsyncIterator[list[Payment]]:
        seam = await self._seam(search.after, search.through)
        for round_ in range(search.through, seam, -1):
            yield (await self._in_block(search.address, round_))[::-1]
        if seam > search.after:
            search = search._replace(through=seam)
            async for page, _ in self._indexer.pages(search):
                yield self._indexer.read(page, search, self._follower.genesis.hash)

    async def _seam(self, after: int, through: int) -> int:
        """The last round to take from the indexer."""
        if through - after <= CACHED_BLOCKS:
            missing = sum(not self._follower.has_block(r) for r in range(after + 1, through + 1))
            if missing <= _CHEAPER_THAN_A_SEARCH:
                return after
        indexed = await self._indexer.round()
        seam = max(after, min(indexed, through))
        if through - seam > MAX_BLOCKS:
            raise behind(indexed, through)
        return seam

    async def _in_block(self, address: str, round_: int) -> list[Payment]:
        block = await self._follower.block(round_)
        return list(block.payments.get(decode_address(address), ()))

    async def _indexed(self, address: str, after: int, through: int) -> AsyncIterator[Batch]:
        """Turn the indexer's order round. Pages wait on disk, so memory does not grow.

        When too much is waiting, the newer rounds are put aside and fetched again after the older.
        """
        spans = [Search(address, after, through)] if after < through else []
        while spans:
            search = spans.pop()
            with SpooledTemporaryFile(_SPOOL_MEMORY_BYTES) as spool:
                places = []
                async for page, oldest in self._indexer.pages(search):
                    places.append((spool.tell(), spool.write(page)))
                    if spool.tell() > MAX_SPOOL_BYTES:
                        if not search.after < oldest < search.through:
                            raise self._indexer.endless()
                        spans += search._replace(after=oldest), search._replace(through=oldest)
                        break
                else:
                    async for batch in self._replay(spool, places, search):
                        yield batch

    async def _replay(
        self, spool: IO[bytes], places: list[tuple[int, int]], search: Search
    ) -> AsyncIterator[Batch]:
        held: list[Payment] = []
        for start, length in reversed(places):
            spool.seek(start)
            held += self._indexer.read(spool.read(length), search, self._follower.genesis.hash)
            held.sort(key=attrgetter("round", "offset"))
            if start and held and held[0].round < (last := held[-1].round):
                whole = bisect_left(held, last, key=attrgetter("round"))  # the next page has more
                yield Batch(held[:whole], last - 1)
                del held[:whole]
                await asyncio.sleep(0)
        yield Batch(held, search.through)
