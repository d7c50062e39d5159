"""Free money on a localnet.

AlgoKit's LocalNet and ours both keep a rich account, the dispenser, in kmd (Algorand's wallet
service). When ours is shared with a team it does not expose kmd. It has a faucet instead: a route
that signs payments from the dispenser on request.
"""

import asyncio
import json
import secrets
from typing import Annotated, TypeVar

from msgspec import Meta, field

from algochat.chain.connection import Chain
from algochat.chain.http import Number, Service, Shape
from algochat.chain.network import is_local
from algochat.chain.settle import Settlement, SignedGroup
from algochat.errors import BadInput, NodeUnavailable, SendFailed
from algochat.identity import SEED_BYTES, Identity
from algochat.units import MICROALGOS_PER_ALGO, format_amount
from algochat.wire.payment import Transfer, sign_group, window

_WALLET = "unencrypted-default-wallet"
_REHEARSAL_ID = "rehearsal-v1"  # our localnet, when its money is to count as real
_POOL_ATTEMPTS = 50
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
    source = _from_wallet if chain.network.kmd_url else _from_faucet
    if not (group := await source(chain, address, microalgos)):
        return False
    try:
        await _settle(Settlement(chain, group, fresh=True))
    except SendFailed as error:
        if error.code != "cannot_pay":
            raise
        message = f"The dispenser cannot give {format_amount(microalgos)} to {address}"
        fix = "Ask for no more than it holds, and at least the 0.1 ALGO that a new account needs"
        raise BadInput("bad_amount", message, fix) from None
    return True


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


async def _from_faucet(chain: Chain, address: str, microalgos: int) -> SignedGroup | None:
    network = chain.network
    faucet = Service(chain.http, "faucet", network.algod_url, {"X-Algo-API-Token": network.token})
    response = await faucet.request(f"/localnet/faucet/{address}/{microalgos}", allow=(400, 404))
    if response.status == 404:
        return None
    if response.status == 400:
        message = f"The faucet refused: {response.message[:200]}"
        raise BadInput("bad_amount", message, "Ask for less")
    payment = faucet.parse(response, _Signed)
    return SignedGroup(payment.txid, payment.last_valid, payment.signed)


async def _from_wallet(chain: Chain, address: str, microalgos: int) -> SignedGroup:
    dispenser = await _richest_account(chain)
    params = await chain.follower.params()
    note = b"algochat/fund1:b" + secrets.token_bytes(8)  # or a repeat would be a duplicate
    transfer = Transfer(address, note, params.tariff.fee(len(note)), microalgos)
    return SignedGroup.of(
        sign_group(dispenser, [transfer], chain.genesis, *window(params.last_round))
    )


async def _richest_account(chain: Chain) -> Identity:
    network = chain.network
    kmd = Service(
        chain.http, "kmd", network.kmd_url or "", {"X-KMD-API-Token": network.token_for("kmd")}
    )

    async def post(path: str, shape: type[M], **fields: str) -> M:
        return kmd.parse(await kmd.request(f"/v1/{path}", body=json.dumps(fields).encode()), shape)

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
