"""Other parties for the tests: a wallet that is not our code, and a node that can misbehave."""

import asyncio
import base64
import itertools
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from algosdk import mnemonic, transaction
from algosdk.atomic_transaction_composer import AccountTransactionSigner
from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient

from algochat import Identity

MAINNET = ("mainnet-v1.0", base64.b64decode("wGHE2Pwdvd7S12BL5FaOP20EGYesN73ktiC1qzkkit8="))
TESTNET = ("testnet-v1.0", base64.b64decode("SGO1GKSzyE7IEPItTxCByw9x8FmnrCDexi9/cOUJOiI="))


async def funded(net, microalgos=10_000_000):
    identity = Identity.generate()
    await net.fund(identity.address, microalgos)
    return identity


def sdk_sign(txn, identity):
    signer = AccountTransactionSigner(mnemonic.to_private_key(identity.mnemonic()))
    return signer.sign_transactions([txn], [0])[0]


async def pay(net, sender, receiver, note=b"", amount=0, *, signer=None, **fields):
    """Send a payment with py-algorand-sdk."""

    def send():
        algod = AlgodClient(net.token, net.algod_url)
        params = algod.suggested_params()
        params.flat_fee, params.fee = True, 2000 if len(note) > 1024 else 1000
        txn = transaction.PaymentTxn(sender.address, params, receiver, amount, **fields)
        txn.note = note
        return algod.send_transaction(sdk_sign(txn, signer or sender))

    return await asyncio.to_thread(send)


async def on_chain(net, **filters):
    """What an outsider finds with py-algorand-sdk, with the notes as bytes."""
    indexer = IndexerClient(net.token, net.indexer_url)
    found = await asyncio.to_thread(indexer.search_transactions, limit=10_000, **filters)
    return [txn | {"note": base64.b64decode(txn.get("note", ""))} for txn in found["transactions"]]


async def sent_by(net, agent):
    return await on_chain(net, address=agent.address, address_role="sender")


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def spawn(program, *arguments, **streams):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE) | streams
    return await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name(program), *map(str, arguments), **pipes
    )


async def cli(*arguments, stdin=b"", program="algochat"):
    """Run the installed command as a process of its own."""
    process = await spawn(program, *arguments)
    out, err = await process.communicate(stdin)
    return Run(process.returncode, out.decode(), err.decode())


async def eventually(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Relay:
    """Stands in front of a localnet. Set `algod` or `indexer` to step in on their requests.

    Each is called with the request and a coroutine function that forwards it.
    """

    def __init__(self, net):
        self._net = net
        self.token, self.kmd_url, self.state_dir = net.token, net.kmd_url, net.state_dir
        self.algod = self.indexer = None
        self.paths = []

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        self._http = await self._stack.enter_async_context(aiohttp.ClientSession())
        self.algod_url = await self._serve("algod", self._net.algod_url)
        self.indexer_url = await self._serve("indexer", self._net.indexer_url)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _serve(self, service, target):
        async def handle(request):
            self.paths.append(request.path)
            body = await request.read()

            async def forward(**changes):
                async with self._http.request(
                    request.method,
                    target + request.path,
                    params=dict(request.query) | changes,
                    data=body or None,
                    headers={"Authorization": f"Bearer {self.token}"},
                ) as answer:
                    return web.Response(status=answer.status, body=await answer.read())

            hook = getattr(self, service)
            return await (hook(request, forward) if hook else forward())

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        server = await self._stack.enter_async_context(TestServer(app))
        return str(server.make_url(""))


def refuse_posts(chosen, status=400):
    """A Relay's hook that refuses the submissions whose numbers, from 0, are `chosen`."""
    numbers = itertools.count()

    async def hook(request, forward):
        if request.method == "POST" and chosen(next(numbers)):
            return web.json_response({"message": "TransactionPool.Remember: no"}, status=status)
        return await forward()

    return hook
