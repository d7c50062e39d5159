"""Searching a large directory, and looking up the card or keys of a peer with a long history."""

import asyncio
import base64
import random
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from tempfile import TemporaryDirectory

from aiohttp import web
from algosdk.v2client.indexer import IndexerClient

from algochat import Agent, Identity, Network
from algochat.chain.connection import Chain, connect
from algochat.wire.announcement import announcements
from algochat.wire.card import LISTING_PREFIX, make_card
from algochat.wire.payment import MAX_GROUP, Transfer, sign_group
from algochat.wire.places import DIRECTORY, bulletin
from bench.harness import ALGOCHAT, Finding, LeftOut, Row, fresh, localnet, prose, stopwatch
from bench.networks import Setup
from tests.support import Relay

RUNS = 5
SKILLS = [f"skill-{number}" for number in range(40)]
FEE = 2000  # enough for any note here


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    if setup.given:
        yield LeftOut("All of this topic", "its listings would fill the directory for good")
        return
    size = 5000 if setup.quick else 50_000
    with TemporaryDirectory() as home:
        async with localnet("--block-time", "0.2") as net, connect(net) as chain:
            async with fresh(net) as bank:
                pass
            await enlist(chain, bank.identity, range(size // 10))
            small = await repeated(net, home, bank.identity)
            await enlist(chain, bank.identity, range(size // 10, size))
            async for row in searching(net, home, bank.identity, size, small):
                yield row
            yield await card_requests(net, chain, bank.identity, size // 10)
        async with localnet() as net, connect(net) as chain:
            yield await key_requests(net, chain, home, size // 10)


async def post(chain: Chain, sender: Identity, transfers: Sequence[Transfer]) -> None:
    for start in range(0, len(transfers), MAX_GROUP):
        batch = transfers[start : start + MAX_GROUP]
        group = sign_group(sender, batch, chain.genesis, chain.follower.round)
        rejection = await chain.algod.submit(b"".join(payment.encode() for payment in group))
        assert rejection is None, rejection


async def confirm(chain: Chain) -> None:
    await chain.follower.wait_past(await chain.latest_round())


async def enlist(chain: Chain, bank: Identity, numbers: range) -> None:
    """Each has an account of its own. One in ten is junk: noise, or a listing with no card."""
    for start in range(0, len(numbers), 500):
        agents = {number: Identity.generate() for number in numbers[start : start + 500]}
        payer = await rich(chain, bank)
        await post(chain, payer, [Transfer(a.address, b"", FEE, 110_000) for a in agents.values()])
        for number, agent in agents.items():
            skills = tuple(random.Random(number).sample(SKILLS, 3))
            card = make_card(agent, 1, f"agent-{number}", prose(200, number), skills)
            notes = [(DIRECTORY, card.listing_note())]
            if number % 20 == 0:
                notes = [(DIRECTORY, LISTING_PREFIX + secrets.token_bytes(300))]
            elif number % 10:
                notes += [(bulletin(agent.address), note) for note in card.notes(4096)]
            await post(chain, agent, [Transfer(to, note, FEE) for to, note in notes])
        await confirm(chain)


async def rich(chain: Chain, bank: Identity) -> Identity:
    if (await chain.algod.account(bank.address)).spendable > 100_000_000:
        return bank
    async with fresh(chain.network) as agent:  # which the dispenser funds
        return agent.identity


async def repeated(net: Network, home: str, me: Identity) -> list[float]:
    """Milliseconds for a search by skill, one by words and one by name, all made before."""
    samples: list[float] = []
    async with Agent("searcher", network=net, identity=me, home=home, publish=False) as agent:
        for _ in range(RUNS + 1):
            with stopwatch(samples, 1e-3):
                assert len(await agent.find(skill=SKILLS[0], limit=20)) == 20
                assert len(await agent.find("object value", limit=10)) == 10
                assert len(await agent.find(name="agent-77")) == 1
    return samples[1:]


async def searching(
    net: Network, home: str, me: Identity, size: int, small: list[float]
) -> AsyncIterator[Row]:
    first, scans = list[float](), list[float]()
    async with fresh(net) as agent:
        with stopwatch(first):
            assert len(await agent.find(skill=SKILLS[0])) == 50
    with stopwatch(scans):
        assert await asyncio.to_thread(plain_scan, net, SKILLS[0].encode())
    where = f"{size:,} listings"
    yield Row(f"First search of {where}", "s", first, "an unchecked scan", scans)

    large = await repeated(net, home, me)
    scanning = [scans[0] * 1e3] * RUNS
    yield Row(f"Three repeated searches of {where}", "ms", large, "one scan", scanning)
    yield Row(f"Three repeated searches of {where}", "ms", large, "a tenth", small)

    async def command(samples: list[float], *arguments: str) -> None:
        where = ("--home", home, "--network", f"{net.algod_url},{net.indexer_url},{net.kmd_url}")
        with stopwatch(samples, 1e-3):
            process = await asyncio.create_subprocess_exec(
                ALGOCHAT, *arguments, *where, stdout=asyncio.subprocess.DEVNULL, env=environment
            )
            assert await process.wait() == 0

    environment = {"ALGOCHAT_MNEMONIC": me.mnemonic()}
    finds, inboxes = list[float](), list[float]()
    for _ in range(RUNS):
        await command(finds, "find", "--skill", SKILLS[0], "--limit", "20")
        await command(inboxes, "inbox")
    yield Row(f"`algochat find` in {where}", "ms", finds, "`algochat inbox`", inboxes)


def plain_scan(net: Network, skill: bytes) -> int:
    """Page through the directory with py-algorand-sdk, checking and keeping nothing."""
    indexer, token, found = IndexerClient(net.token, net.indexer_url), None, 0
    while True:
        page = indexer.search_transactions(address=DIRECTORY, limit=1000, next_page=token)
        found += sum(skill in base64.b64decode(txn["note"]) for txn in page["transactions"])
        if not (token := page.get("next-token")):
            return found


async def card_requests(net: Network, chain: Chain, bank: Identity, history: int) -> Row:
    async with fresh(net) as busy, fresh(net) as quiet:
        pass
    payments = [Transfer(busy.address, str(number).encode(), FEE) for number in range(history)]
    await post(chain, await rich(chain, bank), payments)
    await confirm(chain)
    counts = []
    async with Relay(net) as relay, fresh(relay) as reader:
        for agent in (busy, quiet):
            relay.paths.clear()
            assert await reader.card(agent.address)
            counts.append([sum(path == "/v2/transactions" for path in relay.paths)])
    work = f"Searches for a card behind {history:,} transactions"
    return Row(work, "requests", counts[0], "a new agent's", counts[1], at_most=1)


async def key_requests(net: Network, chain: Chain, home: str, history: int) -> Row:
    """Each send is from a new start, and follows more rounds than blocks at hand could cover."""
    me, peer = Identity.generate(), Identity.generate()
    async with Agent("peer", network=net, identity=peer, publish=False):
        notes = announcements(peer, 4096, has_card=False)
        await post(chain, peer, [Transfer(peer.address, note, FEE) for note in notes])
    counts = list[int]()

    async def count(request: web.Request, forward: Callable[[], Awaitable[object]]) -> object:
        is_for_keys = request.query.get("address") in (peer.address, bulletin(peer.address))
        counts[-1] += is_for_keys and "rekey-to" not in request.query
        return await forward()

    async with Relay(net) as relay:
        relay.indexer = count
        for turn in range(2):
            traffic = [Transfer(peer.address, b"%d %d" % (turn, n), FEE) for n in range(history)]
            await post(chain, peer, traffic)
            counts.append(0)
            async with Agent("writer", network=relay, identity=me, home=home) as writer:
                assert (await writer.send(peer.address, "Hello")).mode == "hybrid"
    work = f"Searches for keys behind {history:,} transactions, on a later hybrid send"
    return Row(work, "requests", counts[1:], "the first send", counts[:1], at_most=0)
