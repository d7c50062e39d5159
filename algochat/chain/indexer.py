"""The indexer routes that we use. They need none of its optional filters."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp

from algochat.chain.http import Number, Response, Service, Shape
from algochat.chain.indexed import Transaction
from algochat.chain.pace import Pace
from algochat.errors import BadInput, NodeUnavailable
from algochat.wire.payment import Payment

PAGE_SIZE = 1000
_MAX_EMPTY_PAGES = 100  # in a row


class _Health(Shape):
    round: Number


class Page(Shape):
    transactions: list[Transaction]


class _Place(Shape):
    confirmed_round: Number


class _Outline(Shape):
    """As much of a page as it takes to ask for the next."""

    current_round: Number
    transactions: list[_Place]
    next_token: str = ""


class Search(NamedTuple):
    """An address's transactions in the rounds after `after`, up to `through`."""

    address: str
    after: int
    through: int
    rekeys_only: bool = False  # an optional filter, which the indexer may refuse


class Indexer:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str, pace: Pace) -> None:
        self._http = Service(session, "indexer", url, {"X-Indexer-API-Token": token}, pace)
        self._paging = asyncio.Semaphore(pace.searches)

    async def round(self) -> int:
        return (await self._http.get("/health", _Health)).round

    async def pages(self, search: Search) -> AsyncIterator[tuple[bytes, int]]:
        """Each page, newest first, and its oldest round. `read` gives what is in one."""
        query: dict[str, str | int] = {
            "address": search.address,
            "min-round": search.after + 1,
            "max-round": search.through,
            "limit": PAGE_SIZE,
        }
        if search.rekeys_only:
            query["rekey-to"] = "true"
        tokens, empty = set(), 0
        while True:
            async with self._paging:
                response = await self._http.request("/v2/transactions", query=query)
            page = self._http.parse(response, _Outline)
            if page.current_round < search.through:  # another server behind the same name
                raise behind(page.current_round, search.through)
            if page.transactions:
                yield response.body, page.transactions[-1].confirmed_round
            # Inner transactions make pages short, so only the lack of a token is the end.
            if not page.next_token or (page.next_token in tokens and not page.transactions):
                return
            empty = 0 if page.transactions else empty + 1
            if page.next_token in tokens or empty > _MAX_EMPTY_PAGES:
                raise self.endless()
            tokens.add(page.next_token)
            query["next"] = page.next_token

    def read(self, page: bytes, search: Search, genesis_hash: bytes) -> list[Payment]:
        """What the address sent, and the payments that it got, newest first."""
        transactions = self._http.parse(Response(200, page, False), Page).transactions
        if any(txn.genesis_hash not in (b"", genesis_hash) for txn in transactions):
            raise self._http.nonsense("transactions from another network")
        address, after, through, _ = search
        try:
            return [
                txn.payment()
                for txn in transactions
                if after < txn.confirmed_round <= through
                and (
                    txn.sender == address
                    or (txn.payment_transaction and txn.payment_transaction.receiver == address)
                )
            ]
        except BadInput:
            raise self._http.nonsense("a transaction that does not parse") from None

    def endless(self) -> NodeUnavailable:
        return self._http.nonsense("pages that lead nowhere")


def behind(indexed: int, needed: int) -> NodeUnavailable:
    message = f"The indexer has reached round {indexed}, and round {needed} is needed"
    return NodeUnavailable("indexer_behind", message, "Try again when it has caught up")
