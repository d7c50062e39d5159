"""Reads an address's payments with none missing or repeated, whatever the indexer's lag.

The indexer serves the rounds that it says it has, and algod's blocks serve the rest. A read that
cannot reach the round that was asked for raises, so "nothing found" always means nothing is there.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from operator import attrgetter
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from algochat.address import decode_address
from algochat.chain.blocks import Rekeying
from algochat.chain.follower import Follower
from algochat.chain.indexer import Indexer, Search, behind
from algochat.chain.stripped import StrippedSignatures, lacks_signature
from algochat.errors import NodeUnavailable
from algochat.wire.payment import Payment

MAX_BLOCKS = 1000  # a node that is not archival keeps about this many
MAX_SPOOL_BYTES = 1 << 30  # about a million short messages
_SPOOL_MEMORY_BYTES = 4 << 20
_CHEAPER_THAN_A_SEARCH = 4  # blocks
_INDEXER_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.5)  # about a block in all
_MAX_DOUBTED_ROUNDS = 64  # the most blocks that a read takes in place of a doubted indexer

Checked = Callable[[Payment], bool]  # whether the caller will check this payment's signature


class Batch(NamedTuple):
    """All the payments, in ledger order, from the end of the last batch up to a round."""

    payments: list[Payment]
    through: int


class Reader:
    """Joins the indexer's history and algod's recent blocks into one record of an address.

    The watcher sets two things. With `spares_blocks`, the indexer is preferred even for one round,
    and is given a moment to get it. With `doubted_after`, it has claimed rounds that algod
    lacks, so blocks are preferred for all that follows that round.
    """

    def __init__(self, follower: Follower, indexer: Indexer, stripped: StrippedSignatures) -> None:
        self._follower = follower
        self._indexer = indexer
        self._stripped = stripped
        self.spares_blocks = False
        self.doubted_after: int | None = None
        self._empty: dict[str, range] = {}  # the last rounds that were searched in vain

    def found_nothing(self, address: str, after: int, through: int) -> None:
        """Record that the indexer has nothing in these rounds, so that it is not asked again."""
        self._empty[address] = range(after + 1, through + 1)

    async def first_round(self) -> int:
        """The round from which the indexer can be read: 1 unless it has dropped older ones."""
        await self._indexer.round()
        return await self._indexer.first_round()

    async def oldest_first(
        self, address: str, after: int, through: int, checked: Checked | None = None
    ) -> AsyncIterator[Batch]:
        """Yield the address's transactions in the rounds after `after`, up to `through`.

        A caller that checks only some signatures says which, and the rest may be `is_stripped`.
        """
        if after < through and after + 1 in (empty := self._empty.get(address, range(0))):
            yield Batch([], after := min(through, empty[-1]))
        failure = None
        try:
            async for batch in self._indexed(
                address, after, await self._last_from_indexer(after, through)
            ):
                async for part in self._with_signatures(address, batch, checked):
                    after = part.through
                    yield part
        except NodeUnavailable as error:
            failure = error
        with _falling_back(failure, through - after):
            for round_ in range(after + 1, through + 1):
                yield Batch(await self._in_block(address, round_), round_)

    async def newest_first(
        self, address: str, through: int, *, after: int = 0
    ) -> AsyncGenerator[Payment, None]:
        """Yield the address's payments, and no other kind of transaction.

        If the indexer lacks old rounds, the newer payments are yielded before `history_gap` is
        raised. What others sent to the address may be `is_stripped`.
        """
        async for page in self._newest_first(Search(address, after, through)):
            for payment in page:
                if payment.is_stripped and payment.sender == address:
                    [payment] = await self._stripped.restore(address, [payment], [payment])
                if payment.kind == "pay":
                    yield payment

    async def prepare_rekeyings(self, afters: Sequence[int], through: int) -> None:
        """Fetch blocks ahead of several calls of `rekeyings`, where that saves requests.

        `afters` has the `after` of each call to come.
        """
        has, spent = self._follower.rekeyings.has, 0
        oldest = max(min(afters), through - MAX_BLOCKS)
        missing = [round_ for round_ in range(oldest + 1, through + 1) if not has(round_)]
        fewest = _CHEAPER_THAN_A_SEARCH + 1 if self.spares_blocks else 1
        # Each further account that the blocks serve saves one search, and may need older blocks.
        for served, after in enumerate(sorted(afters, reverse=True), 1):
            blocks = len(missing) - bisect_right(missing, after)
            if after >= oldest and blocks <= served and served >= fewest:
                spent = blocks
        with suppress(NodeUnavailable):  # then the searches are made
            for round_ in islice(reversed(missing), spent):
                await self._follower.block(round_)

    async def rekeyings(
        self, address: str, after: int, through: int
    ) -> AsyncIterator[tuple[str, int]]:
        """Each signer that the address was rekeyed to in these rounds, and when, in no set order.

        Rounds whose blocks have been followed cost no request.
        """
        log = self._follower.rekeyings
        for round_ in self._few_missing(after, through, log.has) or ():
            await self._follower.block(round_)
        unseen = next((r for r in range(through, after, -1) if not log.has(r)), after)
        for found in log.signers(address, range(through, unseen, -1)):
            yield found
        through = unseen
        async for page in self._newest_first(Search(address, after, through, rekeys_only=True)):
            for payment in page:
                if (rekeying := Rekeying.of(payment)) and rekeying.account == address:
                    yield rekeying.signer, payment.round

    async def _newest_first(self, search: Search) -> AsyncIterator[list[Payment]]:
        address, after, unread, _ = search
        # `given` holds the ids already yielded from the round `unread`, which may be partly read.
        failure, given = None, set()
        try:
            boundary = await self._last_from_indexer(after, unread)
            while unread > boundary:
                yield (await self._in_block(address, unread))[::-1]
                unread -= 1
            if boundary > after:
                search = search._replace(through=boundary)
                async for data, oldest in self._indexer.pages(search):
                    page = self._indexer.read(data, search, self._follower.genesis.hash)
                    yield page
                    unread, given = oldest, {p.txid for p in page if p.round == oldest}
            return
        except NodeUnavailable as error:
            failure = error
        with _falling_back(failure, search.through - after):
            for round_ in range(unread, after, -1):
                block = await self._in_block(address, round_)
                yield [payment for payment in reversed(block) if payment.txid not in given]

    async def _last_from_indexer(self, after: int, through: int) -> int:
        """The last round to take from the indexer. Later ones come from algod's blocks."""
        if self._few_missing(after, through, self._follower.has_block) is not None:
            return after
        indexed = await self._indexer.round_for(through)
        for pause in _INDEXER_PAUSES:
            if indexed != through - 1 or not self.spares_blocks:
                break
            await asyncio.sleep(pause)
            indexed = await self._indexer.round_for(through)
        if self.doubted_after is not None:
            indexed = min(indexed, max(self.doubted_after, through - _MAX_DOUBTED_ROUNDS))
        boundary = max(after, min(indexed, through))
        if through - boundary > MAX_BLOCKS:
            raise behind(indexed, through)
        return boundary

    def _few_missing(
        self, after: int, through: int, has: Callable[[int], bool]
    ) -> list[int] | None:
        """The rounds that are not at hand, or None if a search costs less than their blocks."""
        most = 0 if self.spares_blocks else _CHEAPER_THAN_A_SEARCH
        missing = (round_ for round_ in range(through, after, -1) if not has(round_))
        few = list(islice(missing, most + 1))
        return few if len(few) <= most else None

    async def _in_block(self, address: str, round_: int) -> list[Payment]:
        block = await self._follower.block(round_)
        return list(block.payments.get(decode_address(address), ()))

    async def _indexed(self, address: str, after: int, through: int) -> AsyncIterator[Batch]:
        """Yield oldest first what the indexer gives newest first.

        The pages wait in a temporary file, so memory does not grow. If that file gets too large,
        the search is split in two: the older rounds are read first, and the newer are fetched
        again.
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
                            raise self._indexer.endless_paging()
                        spans += search._replace(after=oldest), search._replace(through=oldest)
                        break
                else:
                    async for batch in self._replay(spool, places, search):
                        yield batch

    async def _with_signatures(
        self, address: str, batch: Batch, checked: Checked | None
    ) -> AsyncIterator[Batch]:
        """Split a batch before each round that needs its block, so that a failure loses no work."""
        payments = batch.payments
        if any(map(attrgetter("is_stripped"), payments)):
            payments = []
            for round_, run in groupby(batch.payments, attrgetter("round")):
                needed = list(filter(checked, of_round := list(run)))
                if any(map(lacks_signature, needed)) and payments:
                    yield Batch(payments, round_ - 1)
                    payments = []
                payments += await self._stripped.restore(address, of_round, needed)
        yield Batch(payments, batch.through)

    async def _replay(
        self, spool: IO[bytes], places: list[tuple[int, int]], search: Search
    ) -> AsyncIterator[Batch]:
        """Read the stored pages from the last to the first, in batches that end on whole rounds."""
        held: list[Payment] = []
        for start, length in reversed(places):
            spool.seek(start)
            held += self._indexer.read(spool.read(length), search, self._follower.genesis.hash)
            held.sort(key=attrgetter("round", "offset"))
            if start and held and held[0].round < (last := held[-1].round):
                whole = bisect_left(held, last, key=attrgetter("round"))  # the next page has more
                yield Batch(_without_repeats(held[:whole]), last - 1)
                del held[:whole]
                await asyncio.sleep(0)
        yield Batch(_without_repeats(held), search.through)


def _without_repeats(payments: list[Payment]) -> list[Payment]:
    """Drop rows that an indexer served twice.

    The signature is part of the comparison, so a forged copy cannot displace the real one.
    """
    first: dict[tuple[str, bytes, str], Payment] = {}
    for payment in payments:
        first.setdefault((payment.txid, payment.signature, payment.signer), payment)
    return list(first.values())


@contextmanager
def _falling_back(failure: NodeUnavailable | None, blocks: int) -> Iterator[None]:
    """Wrap the reading of blocks in place of a search that ended in `failure`, if one did.

    If there are too many blocks, or they fail too, it is the search's failure that is raised.
    """
    if failure and blocks > MAX_BLOCKS:
        raise failure
    try:
        yield
    except NodeUnavailable as error:
        raise failure or error from None
