"""What the tests share: other parties, and ways to look at what an agent has done.

The parties are a wallet that is not our code, a client that makes none of `Agent`'s checks, and a
node that can misbehave.
"""

import asyncio
import base64
import itertools
import json
import sqlite3
import sys
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from algosdk import mnemonic, transaction
from algosdk.atomic_transaction_composer import AccountTransactionSigner
from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient

from algochat import AlgoChatError, Identity, Network
from algochat.agent.outbox.budget import SpendingLimits
from algochat.agent.sending.sender import Options
from algochat.agent.settings import chosen_home, find_home
from algochat.agent.wiring import Program, open_services
from algochat.chain.connection import connect
from localnet.ledger import CONSENSUS
from tests.given_network import GivenNetwork, skip_for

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


async def note_limit(net):
    """The bytes that a note can hold: 1,024 under consensus v41, and 4,096 under v42."""
    status = await asyncio.to_thread(AlgodClient(net.token, net.algod_url).status)
    return 1024 if status["last-version"] == CONSENSUS["v41"].version else 4096


async def genesis_id(net):
    return (await asyncio.to_thread(AlgodClient(net.token, net.algod_url).suggested_params)).gen


async def indexed(net):
    """Wait until the indexer has every round so far. A Localnet's lags only when it is told to."""
    if isinstance(net, GivenNetwork):
        indexer, latest = IndexerClient(net.token, net.indexer_url), net.round
        async with asyncio.timeout(120):
            while (await asyncio.to_thread(indexer.health))["round"] < latest:  # noqa: ASYNC110
                await asyncio.sleep(0.05)


async def on_chain(net, **filters):
    """What an outsider finds with py-algorand-sdk, with the notes as bytes."""
    if not filters and isinstance(net, GivenNetwork):
        skip_for("a count of the whole chain")
    await indexed(net)
    indexer = IndexerClient(net.token, net.indexer_url)
    found = await asyncio.to_thread(indexer.search_transactions, limit=10_000, **filters)
    return [txn | {"note": base64.b64decode(txn.get("note", ""))} for txn in found["transactions"]]


async def sent_by(net, agent):
    return await on_chain(net, address=agent.address, address_role="sender")


async def fees_paid(net, *agents):
    """The microalgos that the ledger has charged these agents."""
    return sum([txn["fee"] for agent in agents for txn in await sent_by(net, agent)])


async def balance(net, agent):
    algod = AlgodClient(net.token, net.algod_url)
    return (await asyncio.to_thread(algod.account_info, agent.address))["amount"]


@asynccontextmanager
async def raw_client(net, identity, *, home=None, budget=None, contact_budget=None):
    """Open a key's home as a second process would, and yield the layers below `Agent`.

    It can send what `Agent` never would, and does nothing unasked. Budgets are in microALGO.
    """
    home = home or chosen_home(None) or net.state_dir or find_home(None)
    program = Program(SpendingLimits.of(budget, contact_budget), max_replies=0)
    async with (
        connect(Network.of(net)) as chain,
        open_services(identity, chain, home, program) as services,
    ):
        yield services


async def send_raw(net, sender, receiver, payload, **options):
    """Send any payload from an agent's home, and return its receipt."""
    async with raw_client(net, sender.identity) as client:
        return await client.sender.send(receiver.address, payload, Options(**options))


async def post_raw(net, member, room, payload, **options):
    """Post any payload in a room from an agent's home."""
    async with raw_client(net, member.identity) as client:
        await client.sender.post(room.ticket, payload, Options(**options))


def store_of(net, agent):
    """The SQLite file of an agent that was given no home of its own."""
    [path] = net.state_dir.rglob(f"{agent.address}.db")
    return path


def stored(net, agent, query):
    """The first column of a query's rows, read from the agent's SQLite file."""
    with closing(sqlite3.connect(store_of(net, agent))) as db:
        return [row[0] for row in db.execute(query)]


def count_rows(net, agent, table, condition="1"):
    return stored(net, agent, f"SELECT count(*) FROM {table} WHERE {condition}")[0]


def version_2_schema():
    """SQL that makes an empty store as release 0.2.0 did."""
    scripts = sorted(Path(str(files("algochat.store")), "migrations").glob("[12][.-]*sql"))
    return "".join(path.read_text() for path in scripts) + "PRAGMA user_version = 2;"


@contextmanager
def raises(cls, code, match=None):
    """As `pytest.raises`, for an error with this code.

    `match` is for a figure or name that the user needs, or for one of a code's several causes.
    """
    with pytest.raises(cls, match=match) as caught:
        yield caught
    assert caught.value.code == code


def logged_codes(caplog):
    """The code of each error that a line of the log reports."""
    values = (value for record in caplog.records for value in record.args)
    return [value.code for value in values if isinstance(value, AlgoChatError)]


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
    """Stands in front of a network. Set `algod` or `indexer` to step in on their requests.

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
            try:
                return await (hook(request, forward) if hook else forward())
            except pytest.skip.Exception:  # the test is skipped when it ends, so let it end
                return await forward()

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        server = await self._stack.enter_async_context(TestServer(app))
        return str(server.make_url(""))


async def unreachable_for_posts(request, forward):
    """A Relay's hook under which no submission reaches the node."""
    return web.Response(status=503) if request.method == "POST" else await forward()


def refuse_posts(chosen, status=400):
    """A Relay's hook that refuses the submissions whose numbers, from 0, are `chosen`."""
    numbers = itertools.count()

    async def hook(request, forward):
        if request.method == "POST" and chosen(next(numbers)):
            return web.json_response({"message": "TransactionPool.Remember: no"}, status=status)
        return await forward()

    return hook
