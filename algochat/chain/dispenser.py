"""Free money on a localnet.

AlgoKit's LocalNet and ours both keep a rich account, the dispenser, in kmd (Algorand's wallet
service). When ours is shared with a team it does not expose kmd. It has a faucet instead: a route
that signs payments from the dispenser on request.
"""

import asyncio
import json
import secrets
from typing import Annotated, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from msgspec import Meta, field

from algochat.chain.connection import Chain
from algochat.chain.http import Number, Service, Shape
from algochat.chain.network import is_local
from algochat.chain.settle import Settlement, SignedGroup
from algochat.errors import BadInput, NodeUnavailable, SendFailed
from algochat.identity import SEED_BYTES, Identity
from algochat.units import MICROALGOS_PER_ALGO, format_amount
from algochat.wire.payment import MAX_GROUP, Transfer, sign_group, window

_WALLET = "unencrypted-default-wallet"
_REHEARSAL_ID = "rehearsal-v1"  # our localnet, when its money is to count as real
_POOL_ATTEMPTS = 50
_GATHER_SECONDS = 0.25
_KMD_SECONDS = 120  # It unlocks a wallet for one process at a time, and many may be waiting.
_NO_SUCH_ROUTE = (403, 404)  # from algod, or from a gateway that passes only algod's routes
_Address = Annotated[str, Meta(pattern=r"\A[A-Z2-7]{58}\Z")]
M = TypeVar("M", bound=Shape)


class _Wallet(Shape):
    """One of kmd's wallets."""

    id: str
    name: str


class Wallets(Shape):
    """kmd's list of its wallets."""

    wallets: list[_Wallet]


class _Handle(Shape):
    """The token with which kmd lets us use a wallet that we have opened."""

    wallet_handle_token: str = field(name="wallet_handle_token")


class _Keys(Shape):
    """The addresses in a wallet."""

    addresses: Annotated[list[_Address], Meta(min_length=1, max_length=100)]


class _Key(Shape):
    """An exported private key, which starts with its seed."""

    private_key: bytes = field(name="private_key")


class _Signed(Shape):
    """A payment that the faucet has signed, for us to submit."""

    txid: Annotated[str, Meta(pattern=r"\A[A-Z2-7]{52}\Z")]
    last_valid: Number
    signed: bytes


async def top_up(chain: Chain, address: str) -> None:
    """On a localnet, an account that has under 1 ALGO to spend gets 1,000."""
    if (
        is_local(chain.genesis)
        and (await chain.algod.account(address)).spendable < MICROALGOS_PER_ALGO
    ):
        await dispense(chain, address, 1000 * MICROALGOS_PER_ALGO)


async def dispense(chain: Chain, address: str, microalgos: int) -> bool:
    """Pay `address` and wait for the block. False if the network has no dispenser for us."""
    if not (is_local(chain.genesis) or chain.genesis.id == _REHEARSAL_ID):
        return False
    try:
        if chain.services.kmd:
            await _dispensers.setdefault(chain, _Dispenser()).pay(chain, _Gift(address, microalgos))
        elif group := await _from_faucet(chain.services.algod, address, microalgos):
            await _settle(Settlement(chain, group, fresh=True))
        else:
            return False
    except SendFailed as error:
        if error.code != "cannot_pay":
            raise
        message = f"The dispenser cannot give {format_amount(microalgos)} to {address}"
        fix = "Ask for no more than it holds, and at least the 0.1 ALGO that a new account needs"
        raise BadInput("bad_amount", message, fix) from None
    return True


class _Gift(NamedTuple):
    """A payment that is wanted from the dispenser."""

    address: str
    microalgos: int


class _Dispenser:
    """Pays from kmd's richest account, for all the agents of one Chain.

    It unlocks the wallet once, since a real kmd is slow to do so on purpose. Gifts that are asked
    for together go in one group, since a network in dev mode makes a block of each group.
    """

    def __init__(self) -> None:
        self._key: asyncio.Task[Identity] | None = None
        self._gifts: list[_Gift] = []  # those of the newest group, until it is signed
        self._newest: asyncio.Task[None] | None = None  # pays that group

    async def pay(self, chain: Chain, gift: _Gift) -> None:
        if not (self._newest and 0 < len(self._gifts) < MAX_GROUP):
            self._gifts = []
            paying = self._gather_and_pay(chain, self._gifts, self._newest)
            self._newest = chain.services.requests.start(paying)
        self._gifts.append(gift)
        gifts = self._gifts
        try:
            await asyncio.shield(self._newest)
        except SendFailed as error:
            if error.code != "cannot_pay" or len(gifts) == 1:
                raise
            await self._pay(chain, [gift])  # The amount that was refused may be someone else's.

    async def _gather_and_pay(
        self, chain: Chain, gifts: list[_Gift], previous: asyncio.Task[None] | None
    ) -> None:
        try:
            await self._identity(chain)
            if previous and not previous.done():  # Agents are arriving, so more may be coming.
                await asyncio.sleep(_GATHER_SECONDS)
        finally:
            if self._gifts is gifts:
                self._gifts = []
        await self._pay(chain, gifts)

    async def _pay(self, chain: Chain, gifts: list[_Gift]) -> None:
        identity, params = await self._identity(chain), await chain.follower.params()
        transfers = []
        for address, microalgos in gifts:
            note = b"algochat/fund1:b" + secrets.token_bytes(8)  # or a repeat would be a duplicate
            transfers.append(Transfer(address, note, params.tariff.fee(len(note)), microalgos))
        payments = sign_group(identity, transfers, chain.genesis, *window(params.last_round))
        await _settle(Settlement(chain, SignedGroup.of(payments), fresh=True))

    async def _identity(self, chain: Chain) -> Identity:
        key = self._key = self._key or chain.services.requests.start(_richest_account(chain))
        try:
            return await asyncio.shield(key)
        except NodeUnavailable:
            if self._key is key:
                self._key = None
            raise


_dispensers: WeakKeyDictionary[Chain, _Dispenser] = WeakKeyDictionary()


async def _settle(settlement: Settlement) -> None:
    """Retry while the pool is full, so that a localnet with that fault still funds its agents."""
    for attempts_left in reversed(range(_POOL_ATTEMPTS)):
        try:
            await settlement.run()
            return
        except NodeUnavailable as error:
            if error.code != "pool_full" or not attempts_left:
                raise
        await asyncio.sleep(0.1)


async def _from_faucet(faucet: Service, address: str, microalgos: int) -> SignedGroup | None:
    path = f"/localnet/faucet/{address}/{microalgos}"
    response = await faucet.request(path, allow=(400, *_NO_SUCH_ROUTE))
    if response.status in _NO_SUCH_ROUTE:
        return None
    if response.status == 400:
        message = f"The faucet refused: {response.message[:200]}"
        raise BadInput("bad_amount", message, "Ask for less")
    payment = faucet.parse(response, _Signed)
    return SignedGroup(payment.txid, payment.last_valid, payment.signed)


async def _richest_account(chain: Chain) -> Identity:
    kmd = chain.services.kmd
    assert kmd

    async def post(path: str, shape: type[M], **fields: str) -> M:
        body = json.dumps(fields).encode()
        return kmd.parse(await kmd.request(f"/v1/{path}", body=body, seconds=_KMD_SECONDS), shape)

    wallets = {wallet.name: wallet.id for wallet in (await kmd.get("/v1/wallets", Wallets)).wallets}
    if _WALLET not in wallets:
        raise kmd.bad_answer(f"no wallet named {_WALLET}")
    opened = await post("wallet/init", _Handle, wallet_id=wallets[_WALLET], wallet_password="")
    handle = {"wallet_handle_token": opened.wallet_handle_token}
    addresses = (await post("key/list", _Keys, **handle)).addresses
    _, richest = max([((await chain.algod.account(a)).amount, a) for a in addresses])
    key = await post("key/export", _Key, address=richest, wallet_password="", **handle)
    await post("wallet/release", Shape, **handle)
    return Identity.from_seed(key.private_key[:SEED_BYTES])
