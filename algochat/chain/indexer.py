"""The indexer routes that we use. They need none of its optional filters."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, NamedTuple

import aiohttp
from pydantic import Field

from algochat.address import decode_address
from algochat.chain.http import Number, Response, Service, Shape
from algochat.chain.pace import Pace
from algochat.errors import BadInput, NodeUnavailable
from algochat.wire.payment import Payment

PAGE_SIZE = 1000
_MAX_EMPTY_PAGES = 100  # in a row

Amount = Annotated[int, Field(ge=0, lt=2**56)]
Unsigned = Annotated[int, Field(ge=0, lt=2**64)]


class _Health(Shape):
    round: Number


class _Transfer(Shape):
    receiver: str
    amount: Amount
    close_remainder_to: str | None = None
    close_amount: Amount = 0


class _AssetParams(Shape):
    """Under the short names that a transaction has for them, and in its order."""

    am: bytes = Field(b"", alias="metadata-hash")
    an: bytes = Field(b"", alias="name-b64")
    au: bytes = Field(b"", alias="url-b64")
    c: str = Field("", alias="clawback")
    dc: Unsigned = Field(0, alias="decimals")
    df: bool = Field(False, alias="default-frozen")
    f: str = Field("", alias="freeze")
    m: str = Field("", alias="manager")
    r: str = Field("", alias="reserve")
    t: Unsigned = Field(0, alias="total")
    un: bytes = Field(b"", alias="unit-name-b64")

    def fields(self) -> dict[str, object]:
        fields: dict[str, object] = {}
        for name, value in self:
            if name in ("an", "au", "un"):
                value = value.decode(errors="surrogateescape")
            elif value and isinstance(value, str):
                value = decode_address(value)
            if value and value != bytes(32):
                fields[name] = value
        return fields


class _AssetConfig(Shape):
    asset_id: Unsigned = 0
    params: _AssetParams | None = None


class _Signature(Shape):
    sig: bytes = b""


class Transaction(Shape):
    id: Annotated[str, Field(pattern="^[A-Z2-7]{52}$")]
    tx_type: str
    sender: str
    fee: Amount
    first_valid: Unsigned
    last_valid: Unsigned
    confirmed_round: Number
    round_time: Number = 0
    intra_round_offset: Number = 0
    genesis_id: str = ""
    genesis_hash: bytes = b""
    note: bytes = b""
    group: bytes = b""
    lease: bytes = b""
    rekey_to: str | None = None
    auth_addr: str | None = None
    signature: _Signature | None = None
    payment_transaction: _Transfer | None = None
    asset_config_transaction: _AssetConfig | None = None
    created_asset_index: Number = 0

    def payment(self) -> Payment:
        """A payment or an asset's configuration as it was signed, and of other kinds the head."""
        fields = {
            "type": self.tx_type,
            "snd": decode_address(self.sender),
            "fee": self.fee,
            "fv": self.first_valid,
            "lv": self.last_valid,
            "gen": self.genesis_id,
            "gh": self.genesis_hash,
            "grp": self.group,
            "lx": self.lease,
            "note": self.note,
        }
        if self.rekey_to:
            fields["rekey"] = decode_address(self.rekey_to)
        if transfer := self.payment_transaction:
            fields["rcv"], fields["amt"] = decode_address(transfer.receiver), transfer.amount
            if transfer.close_remainder_to:
                fields["close"] = decode_address(transfer.close_remainder_to)
        elif config := self.asset_config_transaction:
            fields["caid"], fields["apar"] = (
                config.asset_id,
                config.params and config.params.fields(),
            )
        payment = Payment(
            fields,
            self.signature.sig if self.signature and not self.auth_addr else b"",
            self.confirmed_round,
            self.intra_round_offset,
            self.round_time,
            transfer.close_amount if transfer else 0,
            self.created_asset_index,
            self.id,
        )
        if not (transfer or self.asset_config_transaction):
            payment.txid = self.id
        return payment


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


class _Found(Shape):
    transaction: Transaction


class Indexer:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str, pace: Pace) -> None:
        self._http = Service(session, "indexer", url, {"X-Indexer-API-Token": token}, pace)
        self._paging = asyncio.Semaphore(pace.searches)

    async def round(self) -> int:
        return (await self._http.get("/health", _Health)).round

    async def confirmed_round(self, txid: str) -> int | None:
        response = await self._http.request(f"/v2/transactions/{txid}", allow=(404,))
        if response.status == 404:
            return None
        return self._http.parse(response, _Found).transaction.confirmed_round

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
