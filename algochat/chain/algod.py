"""The algod routes that we use."""

import asyncio
from typing import Annotated, NamedTuple

from msgspec import Meta

from algochat.address import decode_address
from algochat.chain.blocks import Block, decode_block
from algochat.chain.fees import Tariff
from algochat.chain.http import Number, Service, Shape, retry_bad_answers
from algochat.errors import BadData
from algochat.wire.payment import Genesis

_LONG_POLL_SECONDS = 75  # algod answers wait-for-block after 60 at the latest
_SMALL_BLOCK_BYTES = 256 << 10  # takes about a millisecond to read, so it needs no thread


class Status(Shape):
    """How far a node has got, and whether it is still catching up."""

    last_round: Number
    catchup_time: int = 0  # nanoseconds
    catchpoint: str = ""  # set while the node loads a snapshot of the ledger
    time_since_last_round: int | None = None  # nanoseconds, or 0 if it has seen none since starting


class _GenesisFile(Shape):
    """The one field that we read of a network's genesis file."""

    devmode: bool = False


class Params(Shape):
    """What a node says a new transaction needs: the network, the fees and the current round."""

    consensus_version: str
    fee: Number
    min_fee: Number
    genesis_id: Annotated[str, Meta(pattern=r"\A[ -~]{1,64}\Z")]
    genesis_hash: Annotated[bytes, Meta(min_length=32, max_length=32)]
    last_round: Number

    @property
    def genesis(self) -> Genesis:
        return Genesis(self.genesis_id, self.genesis_hash)

    @property
    def tariff(self) -> Tariff:
        return Tariff(self.consensus_version, self.min_fee, self.fee)


class Account(Shape):
    """An account's balance and, if it was rekeyed, the address that now signs for it."""

    amount: Number
    min_balance: Number
    auth_addr: str | None = None
    round: Number = 0  # the node's last round when it answered

    def __post_init__(self) -> None:
        if self.auth_addr is not None:
            decode_address(self.auth_addr)

    @property
    def spendable(self) -> int:
        return self.amount - self.min_balance


class Asset(Shape):
    """Who made an asset, and under what name."""

    creator: str
    name: str = ""
    unit_name: str = ""
    total: int = 0


class AssetAnswer(Shape):
    """algod's answer about an asset."""

    params: Asset


class Pending(Shape):
    """What became of a submitted transaction. Both fields are empty while it is in the pool."""

    confirmed_round: Number = 0
    pool_error: str = ""


class Rejection(NamedTuple):
    """A node's refusal of a submitted group."""

    reason: str
    retried: bool  # an earlier attempt may have been accepted


class Algod:
    """A client for one Algorand node."""

    def __init__(self, http: Service) -> None:
        self._http = http

    async def params(self) -> Params:
        return await self._http.get("/v2/transactions/params", Params)

    async def status(self) -> Status:
        return await self._http.get("/v2/status", Status)

    async def is_dev_mode(self) -> bool:
        """Whether the network makes a block only when it gets a transaction."""
        return (await self._http.get("/genesis", _GenesisFile)).devmode

    async def account(self, address: str) -> Account:
        return await self._http.get(f"/v2/accounts/{address}", Account, {"exclude": "all"})

    async def asset(self, asset_id: int) -> Asset | None:
        """The asset, or None if it was never made or has been destroyed."""
        response = await self._http.request(f"/v2/assets/{asset_id}", allow=(404,))
        return self._http.parse(response, AssetAnswer).params if response.status == 200 else None

    async def wait_for_block_after(self, round_: int) -> int:
        """The node's last round, once that is past `round_` or the node's wait has timed out."""
        path = f"/v2/status/wait-for-block-after/{round_}"
        response = await self._http.long_poll(path, _LONG_POLL_SECONDS)
        return (self._http.parse(response, Status) if response else await self.status()).last_round

    async def submit(self, group: bytes) -> Rejection | None:
        """Offer one signed group. The same bytes can land only once, so this is safe to repeat."""
        response = await self._http.request("/v2/transactions", body=group, allow=(400,))
        if response.status == 200 or "already in ledger" in response.message:
            return None
        return Rejection(response.message, response.retried)

    async def pending(self, txid: str) -> Pending | None:
        """None if the transaction is in neither this node's pool nor its recent blocks."""
        response = await self._http.request(f"/v2/transactions/pending/{txid}", allow=(404,))
        return self._http.parse(response, Pending) if response.status == 200 else None

    async def has_block(self, round_: int) -> bool:
        """Whether the node still keeps an old block."""
        query = {"format": "msgpack", "header-only": "true"}
        response = await self._http.request(f"/v2/blocks/{round_}", query=query, allow=(404,))
        return response.status == 200

    async def block(self, round_: int, *, header_only: bool = False) -> Block:
        """Fetch a block that is known to exist.

        A 404 is retried, since another node behind the same URL may get the block later.
        """
        query = {"format": "msgpack"} | ({"header-only": "true"} if header_only else {})

        async def ask() -> Block:
            response = await self._http.request(f"/v2/blocks/{round_}", query=query, retry=(404,))
            try:
                if len(response.body) <= _SMALL_BLOCK_BYTES:
                    return decode_block(response.body, round_)
                return await asyncio.to_thread(decode_block, response.body, round_)
            except BadData as error:
                raise self._http.bad_answer(f"a bad block {round_}: {error.message}") from None

        return await retry_bad_answers(ask)
