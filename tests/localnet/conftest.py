"""A small client that shares no code with the localnet: the SDK spells its addresses and hashes."""

import base64
import os
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import msgpack
import pytest
from algosdk import encoding
from nacl.signing import SigningKey

from localnet import Localnet
from tests.support import indexed


class Wallet:
    def __init__(self):
        self.key = SigningKey.generate()
        self.raw = bytes(self.key.verify_key)
        self.address = encoding.encode_address(self.raw)


class Reply(NamedTuple):
    status: int
    body: object

    @property
    def message(self):
        return self.body["message"]


class Wire:
    """Builds transactions as plain maps, so that a test can also build wrong ones."""

    @staticmethod
    def canonical(fields):
        return {key: fields[key] for key in sorted(fields) if fields[key]}

    def message(self, txn):
        return b"TX" + msgpack.packb(self.canonical(txn))

    def txid(self, txn):
        return base64.b32encode(encoding.checksum(self.message(txn))).decode().rstrip("=")

    def group(self, txns):
        ids = [encoding.checksum(self.message(txn)) for txn in txns]
        group_id = encoding.checksum(b"TG" + msgpack.packb({"txlist": ids}))
        return [txn | {"grp": group_id} for txn in txns]

    def sign(self, txn, signer):
        return self.canonical(
            {
                "sgnr": signer.raw if signer.raw != txn.get("snd") else None,
                "sig": signer.key.sign(self.message(txn)).signature,
                "txn": self.canonical(txn),
            }
        )


class Client(Wire):
    def __init__(self, net, http):
        self.net = net
        self.http = http

    def check_refusal(self, reply, our_words):
        """Any node gives a 400 for what is malformed. A real one does so in Go's words."""
        assert reply.status == 400
        if isinstance(self.net, Localnet):
            assert our_words in reply.message

    async def request(self, method, url, **options):
        async with self.http.request(method, url, **options) as response:
            if response.content_type == "application/msgpack":
                body = msgpack.unpackb(
                    await response.read(), strict_map_key=False, unicode_errors="surrogateescape"
                )
                return Reply(response.status, body)
            if response.content_type != "application/json":
                return Reply(response.status, await response.text())
            return Reply(response.status, await response.json())

    async def algod(self, path, params=None):
        headers = {"X-Algo-API-Token": self.net.token}
        return await self.request("GET", self.net.algod_url + path, params=params, headers=headers)

    async def indexer(self, path, params=None):
        await indexed(self.net)
        headers = {"X-Indexer-API-Token": self.net.token}
        url = self.net.indexer_url + path
        return await self.request("GET", url, params=params, headers=headers)

    async def post(self, data):
        headers = {"X-Algo-API-Token": self.net.token}
        url = self.net.algod_url + "/v2/transactions"
        return await self.request("POST", url, data=data, headers=headers)

    async def send(self, *signed):
        return await self.post(b"".join(map(msgpack.packb, signed)))

    async def round(self):
        return (await self.algod("/v2/status")).body["last-round"]

    async def account(self, wallet):
        return (await self.algod(f"/v2/accounts/{wallet.address}")).body

    async def wallet(self, microalgos=10_000_000):
        wallet = Wallet()
        if microalgos:
            await self.net.fund(wallet.address, microalgos)
        return wallet

    async def payment(self, sender, receiver, **fields):
        params = (await self.algod("/v2/transactions/params")).body
        return {
            "type": "pay",
            "snd": sender.raw,
            "rcv": receiver.raw,
            "fee": 1000,
            "fv": params["last-round"],
            "lv": params["last-round"] + 1000,
            "gen": params["genesis-id"],
            "gh": base64.b64decode(params["genesis-hash"]),
            "note": os.urandom(8),
        } | fields

    async def create_asset(self, creator, **params):
        txid = await self.act(creator, type="acfg", apar=self.canonical(params))
        return (await self.algod(f"/v2/transactions/pending/{txid}")).body["asset-index"]

    async def act(self, sender, **fields):
        """Send a transaction of another type, which must be accepted."""
        return await self.pay(sender, sender, rcv=None, **fields)

    async def pay(self, sender, receiver, *, signer=None, **fields):
        """Make a payment that must be accepted, and return its id."""
        txn = await self.payment(sender, receiver, **fields)
        reply = await self.send(self.sign(txn, signer or sender))
        assert reply == (200, {"txId": self.txid(txn)})
        return reply.body["txId"]


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture
def new_wallet():
    return Wallet


@pytest.fixture
async def start():
    """Start a Localnet with the given options, and return a client for it."""
    async with AsyncExitStack() as stack:

        async def start(**options):
            net = await stack.enter_async_context(Localnet(**options))
            return Client(net, await stack.enter_async_context(aiohttp.ClientSession()))

        yield start


@pytest.fixture
async def client(network):
    """A client of a new Localnet, or with --algochat-network of a node that may be a real one."""
    async with aiohttp.ClientSession() as http:
        yield Client(network, http)


@pytest.fixture
async def ours(start):
    """A client of a new Localnet whatever the option, for what a real node does differently."""
    return await start()


@pytest.fixture
async def before(client):
    """The last round before the test. Name it ahead of the fixtures that make rounds."""
    return await client.round()


@pytest.fixture
async def counted(client, before):
    """The count of transactions in the header of that round."""
    return (await client.algod(f"/v2/blocks/{before}")).body["block"]["tc"]


@pytest.fixture
async def alice(client):
    return await client.wallet()


@pytest.fixture
async def bob(client):
    return await client.wallet()
