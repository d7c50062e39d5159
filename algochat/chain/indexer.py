"""The indexer routes that we use. They need none of its optional filters.

No answer counts until the indexer has shown that it serves algod's network. A page that cannot be
right is refused whole: to drop one row and read on would lose a message or a revocation.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from algochat.chain.coverage import Coverage
from algochat.chain.http import Number, Response, Service, Shape, TooLarge, retry_bad_answers
from algochat.chain.indexed import Transaction
from algochat.chain.sharing import SharedRequests
from algochat.errors import BadData, BadInput, NodeUnavailable
from algochat.wire.payment import Genesis, Payment, check_window

PAGE_SIZE = 1000
# A page of the largest notes is 6 MiB. But if an application's inner payment touches an address,
# the indexer gives the whole call, so strangers can make a page as large as they like.
MAX_PAGE_BYTES = 16 << 20
_SHRINK_FACTOR = 32  # two steps lead from a full page to one row
_HEALTH_SECONDS = 1.0  # how long searches share one answer about the indexer's round
_PEEK_SECONDS = 8  # mail waits this long for a hung indexer, and then comes from blocks
_MAX_EMPTY_PAGES = 100  # in a row


class Health(Shape):
    """The last round that the indexer has."""

    round: Number


class Page(Shape):
    """A page of search results, read in full."""

    transactions: list[Transaction]


class _Rounds(Shape):
    """The round in which a transaction is reported, and the rounds in which it is valid."""

    confirmed_round: Number
    first_valid: Number
    last_valid: Number


class PageOutline(Shape):
    """As much of a page as it takes to check its rounds, and to ask for the next."""

    current_round: Number
    transactions: list[_Rounds]
    next_token: str = ""


class Search(NamedTuple):
    """An address's transactions in the rounds after `after`, up to `through`."""

    address: str
    after: int
    through: int
    rekeys_only: bool = False  # an optional filter, which the indexer may refuse


class Peek(NamedTuple):
    """Whether an address has a transaction after some round, and the indexer's last round."""

    has_news: bool
    round: int


class Indexer:
    """A client for one indexer, which searches the history of an address."""

    def __init__(self, http: Service, genesis: Genesis) -> None:
        self._http = http
        self._paging = asyncio.Semaphore(http.pace.searches)
        self._coverage = Coverage(self._http, genesis, self._paging)
        self._can_filter = True
        self._requests = SharedRequests()
        self._round, self._round_until = 0, 0.0

    async def round(self) -> int:
        """The indexer's last round. Raises BadInput if it serves another network."""
        round_ = (await self._http.get("/health", Health)).round
        await self._coverage.check_network(round_)
        self._remember(round_)
        return round_

    async def round_for(self, needed: int) -> int:
        """The indexer's last round, from a recent answer if that had reached `needed`.

        A recent answer is safe to reuse, since each page of a search is checked as well.
        """
        if self._round >= needed and time.monotonic() < self._round_until:
            return self._round
        return await self._requests.fresh(self.round)

    async def peek(self, address: str, after: int) -> Peek:
        """Look for any transaction after that round, in one small request.

        Call `round` first, to check the network. A "no" holds only if `check_rounds` passes.
        """
        query: dict[str, str | int] = {"address": address, "min-round": after + 1, "limit": 1}
        async with self._paging:
            response = await self._http.request(
                "/v2/transactions", query=query, seconds=_PEEK_SECONDS
            )
        page = self._http.parse(response, PageOutline)
        self._remember(page.current_round)
        return Peek(bool(page.transactions or page.next_token), page.current_round)

    async def check_rounds(self, after: int) -> None:
        """Raises `history_gap` unless the indexer still has every transaction after that round."""
        await self._coverage.check_rounds(after)

    async def first_round(self) -> int:
        """A round from which the indexer has every transaction: 1 if it lacks none."""
        return await self._coverage.first_round(0)

    async def pages(self, search: Search) -> AsyncIterator[tuple[bytes, int]]:
        """Yield each page's bytes and its oldest round, newest first. `read` parses a page.

        If the indexer lacks the oldest rounds, this raises `history_gap` after the last page.
        """
        await self._coverage.check_network(search.through)
        if search.through <= search.after:  # and the indexer would take `max-round=0` for no bound
            return
        token, limit, newest = "", PAGE_SIZE, search.through
        tokens, empty = set(), 0
        while True:
            try:
                ask = partial(self._page, search, token, limit, newest)
                body, page = await retry_bad_answers(ask)
            except NodeUnavailable as error:
                search, limit = self._ask_for_less(search, limit, error)
                continue
            if len(body) * 4 < MAX_PAGE_BYTES:
                limit = min(limit * 2, PAGE_SIZE)
            if page.transactions:
                newest = page.transactions[-1].confirmed_round
                yield body, newest
            # Inner transactions make pages short, so only the lack of a token is the end.
            if not (token := page.next_token) or (token in tokens and not page.transactions):
                break
            empty = 0 if page.transactions else empty + 1
            if token in tokens or empty > _MAX_EMPTY_PAGES:
                raise self.endless_paging()
            tokens.add(token)
        await self.check_rounds(search.after)  # last, as it may prune during the search

    def read(self, page: bytes, search: Search, genesis_hash: bytes) -> list[Payment]:
        """What the address sent, and the payments that it got, newest first."""
        transactions = self._http.parse(Response(200, page, False), Page).transactions
        if any(txn.genesis_hash not in (b"", genesis_hash) for txn in transactions):
            raise self._http.bad_answer("transactions from another network")
        address = search.address
        try:
            return [
                txn.payment()
                for txn in transactions
                if txn.sender == address
                or (txn.payment_transaction and txn.payment_transaction.receiver == address)
            ]
        except BadInput:
            raise self._http.bad_answer("a transaction that does not parse") from None

    def endless_paging(self) -> NodeUnavailable:
        return self._http.bad_answer("pages that lead nowhere")

    async def close(self) -> None:
        await self._requests.close()
        await self._coverage.close()

    def _remember(self, round_: int) -> None:
        self._round, self._round_until = round_, time.monotonic() + _HEALTH_SECONDS

    async def _page(
        self, search: Search, token: str, limit: int, newest: int
    ) -> tuple[bytes, PageOutline]:
        query: dict[str, str | int] = {
            "address": search.address,
            "min-round": search.after + 1,
            # The indexer stores a block's rows before it counts the block as done.
            "max-round": search.through,
            "limit": limit,
        }
        if token:
            query["next"] = token
        if search.rekeys_only and self._can_filter:
            query["rekey-to"] = "true"
        async with self._paging:
            max_bytes = MAX_PAGE_BYTES if limit > 1 else None
            response = await self._http.request(
                "/v2/transactions", query=query, max_bytes=max_bytes
            )
        page = self._http.parse(response, PageOutline)
        if page.current_round < search.through:  # another server behind the same URL
            raise behind(page.current_round, search.through)
        try:
            for row in page.transactions:
                check_window(row.confirmed_round, row.first_valid, row.last_valid)
                if not search.after < row.confirmed_round <= newest:
                    raise BadData(f"A transaction of round {row.confirmed_round} is out of place")
                newest = row.confirmed_round
        except BadData as error:
            raise self._http.bad_answer(f"a bad page: {error.message}") from None
        return response.body, page

    def _ask_for_less(
        self, search: Search, limit: int, error: NodeUnavailable
    ) -> tuple[Search, int]:
        """An easier search and page size to try after `error`. Raises it if there is none."""
        gave_up = error.code in ("node_error", "node_unreachable")
        if gave_up and search.rekeys_only:
            self._can_filter &= "disabled parameter" not in error.message
            return search._replace(rekeys_only=False), limit
        if limit > 1 and (gave_up or isinstance(error, TooLarge)):
            return search, max(limit // _SHRINK_FACTOR, 1)
        raise error


def behind(indexed: int, needed: int) -> NodeUnavailable:
    message = f"The indexer has reached round {indexed}, and round {needed} is needed"
    return NodeUnavailable("indexer_behind", message, "Try again when it has caught up")
