"""Mail with a Falcon account, whose notes hold no signature of its own."""

import asyncio
import base64
import json
import os
import re
import time

import msgpack
import pytest
from aiohttp import web
from algosdk import encoding
from algosdk.v2client.algod import AlgodClient
from pydantic import BaseModel

from algochat import Identity, Network, NodeUnavailable
from algochat.agent.receiving import rereading
from algochat.chain import http, reader, stripped
from algochat.chain.connection import connect
from algochat.delegation import revocation
from algochat.wire import channel, classic, hybrid, request, sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.places import DIRECTORY, bulletin
from localnet import Faults
from tests.falcon import FalconWallet
from tests.peers.clients import Client, texts
from tests.support import balance, funded, indexed, note_limit, on_chain, pay, raises

OLD = Faults(indexer_omits_falcon=True)
OLD_AND_PRUNED = Faults(indexer_omits_falcon=True, keep_blocks=40)


class FalconClient(Client):
    def __init__(self, net):
        self.wallet = FalconWallet()
        super().__init__(net, Identity.from_seed(self.wallet.seed))
        self.address = self.wallet.address

    async def post(self, to, note, **fields):
        def send():
            algod = AlgodClient(self.net.token, self.net.algod_url)
            params = algod.suggested_params()
            txn = {
                "type": "pay",
                "snd": self.wallet.raw,
                "rcv": encoding.decode_address(to),
                "fee": 3000,
                "fv": params.first,
                "lv": params.last,
                "gen": params.gen,
                "gh": base64.b64decode(params.gh),
                "note": note,
            }
            signed = msgpack.packb(self.wallet.sign(txn | fields))
            return algod.send_raw_transaction(base64.b64encode(signed))

        return await asyncio.to_thread(send)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)
    monkeypatch.setattr(rereading, "GAP_RETRY_SECONDS", 0)


@pytest.fixture
async def fay(network):
    if await note_limit(network) == 1024:
        pytest.skip("v41 has no Falcon accounts")
    client = FalconClient(network)
    await network.fund(client.address, 10_000_000)
    await client.announce()
    return client


def blocks_asked(relay):
    """All but block 0, which shows the indexer's network."""
    return [path for path in relay.paths if re.fullmatch(r"/v2/blocks/[1-9]\d*", path)]


async def read(network, address):
    async with connect(Network.of(network)) as chain:
        batches = chain.reader.oldest_first(address, 0, await chain.latest_round())
        found = [payment async for batch in batches for payment in batch.payments]
        return [payment.is_authentic(chain.genesis.hash) for payment in found]


async def test_a_conversation(network, fay, alice):
    alice.trust(fay.address)
    await fay.say(alice, "hello")
    message = await alice.receive(timeout=30)
    assert (message.sender, message.text) == (fay.address, "hello")
    await message.reply("welcome")
    before = await balance(network, fay)
    receipt = await alice.send(fay.address, "thanks", pay="1 ALGO")
    assert (receipt.fee_microalgos, await balance(network, fay)) == (1000, before + 1_000_000)
    [(_, reply), (_, thanks)] = await fay.mail()
    assert (json.loads(reply)["text"], thanks) == ("welcome", "thanks")


@pytest.mark.parametrize("faults", [Faults(), OLD], ids=["current", "old"])
async def test_its_key_is_found_in_history(network, fay, start, faults):
    await network.advance(10)
    network.faults = faults
    alice = await start("alice")
    await alice.send(fay.address, "first")
    assert await fay.mail() == [(None, "first")]


@pytest.mark.parametrize("faults", [Faults(), OLD], ids=["current", "old"])
async def test_mail_that_came_while_it_was_away(network, fay, start, faults):
    identity = await funded(network)
    await write_before_start(network, fay, identity, "one", "two")
    network.faults = faults
    alice = await start("alice", identity=identity)
    assert [request.text for request in await alice.requests()] == ["one", "two"]


async def write_before_start(network, fay, identity, *messages):
    for text in messages:
        note = classic.seal(text.encode(), fay.keys, identity.classic_key).encode()
        await fay.post(identity.address, note)
    await network.advance(50)
    await indexed(network)


@pytest.mark.parametrize(
    "faults", [Faults(), OLD, OLD_AND_PRUNED], ids=["current", "old", "pruned"]
)
async def test_hybrid_mail_both_ways(network, fay, start, faults):
    identity = await funded(network)
    await fay.post(fay.address, b"ACPQ\x01" + fay.keys.kem_key, fee=3017)
    recipient = hybrid.Recipient(identity.classic_key, identity.kem_key)
    handshake, session = hybrid.offer(fay.keys, recipient)
    await fay.post(identity.address, handshake, fee=3135)
    await network.advance(50)
    await fay.post(identity.address, hybrid.seal(session, b"hello"))
    await indexed(network)
    network.faults = faults
    alice = await start("alice", identity=identity)
    alice.trust(fay.address)
    if faults.keep_blocks:  # the handshake cannot be verified yet
        assert await texts(alice) == []
        network.faults = OLD
    assert await texts(alice) == ["hello"]
    assert (await alice.peer_key(fay.address)).verified
    await alice.send(fay.address, "welcome")
    found = await on_chain(network, address=fay.address)
    answer, offer = (txn["note"] for txn in found if txn["sender"] == alice.address)
    theirs = hybrid.accept(fay.keys, offer, is_own=False)
    assert hybrid.unseal(theirs, hybrid.Envelope.decode(answer)) == b"welcome"


async def test_a_held_envelope_keeps_its_signature(fay, alice):
    alice.trust(fay.address)
    await fay.say(alice, "secret", key := os.urandom(32))
    assert await texts(alice) == []
    encoded = base64.urlsafe_b64encode(key).decode().rstrip("=")
    alice.add_psk(f"algochat-psk://v1?addr={fay.address}&psk={encoded}")
    assert await texts(alice) == ["secret"]


async def test_an_account_that_is_rekeyed_to_falcon_is_not_heard(network, fay, peer, alice):
    alice.trust(peer.address)
    await pay(network, peer.identity, peer.address, rekey_to=fay.address)
    sender = encoding.decode_address(peer.address)
    await fay.post(alice.address, peer.seal(alice, "forged"), snd=sender)
    assert await texts(alice) == []


async def test_mail_waits_when_no_node_shows_its_signature(network, fay, peer, start, caplog):
    identity = await funded(network)
    await write_before_start(network, fay, identity, "one")
    network.faults = OLD_AND_PRUNED
    alice = await start("alice", identity=identity)
    alice.trust(fay.address)
    alice.trust(peer.address)
    await fay.say(alice, "two")
    await peer.say(alice, "not held up")
    assert await texts(alice) == ["not held up"]
    assert "Use an indexer that knows Falcon accounts" in caplog.text
    with raises(NodeUnavailable, "history_gap", "omits the Falcon signature"):
        await alice.send(fay.address, "hello")
    network.faults = Faults(keep_blocks=40)
    assert sorted(await texts(alice)) == ["not held up", "one", "two"]


async def test_only_rounds_with_a_falcon_note_cost_a_block(network, relay, fay):
    sender, address = await funded(network), Identity.generate().address
    for number in range(5):
        await pay(network, sender, address, bytes([number + 1]))
        await fay.post(address, b"")
        await fay.post(DIRECTORY, b"junk")
    await fay.post(address, b"note")
    assert await read(relay, address) == [True] * 11
    assert blocks_asked(relay) == []
    network.faults = OLD
    assert await read(relay, address) == [True, False] * 5 + [True]
    assert await read(relay, DIRECTORY) == [False] * 5
    assert len(blocks_asked(relay)) == 1


async def test_dropped_blocks_are_not_asked_for_one_by_one(network, relay, fay):
    address = Identity.generate().address
    for _ in range(100):
        await fay.post(address, b"junk")
    network.faults = OLD_AND_PRUNED
    assert await read(relay, address) == [False] * 60 + [True] * 40
    assert len(blocks_asked(relay)) <= 40 + 5 + 7  # those kept, one five times, and a search


@pytest.mark.quiet_chain
@pytest.mark.parametrize("lie", [{}, {"note": "bGll"}], ids=["stripped", "invented"])
async def test_a_lying_indexer_costs_one_block(network, relay, monkeypatch, lie):
    monkeypatch.setattr(reader, "MAX_BLOCKS", 0)  # as on a long chain
    sender, address = await funded(network), Identity.generate().address
    for number in range(20):
        await pay(network, sender, address, bytes([number + 1]))
    await indexed(network)

    async def lying(request, forward):
        page = json.loads((await forward()).body)
        for row in page.get("transactions", ()):
            row |= lie | {"signature": {}}
        return web.json_response(page)

    relay.indexer = lying
    with raises(NodeUnavailable, "bad_node", "does not agree"):
        await read(relay, address)
    assert len(blocks_asked(relay)) == 1


async def test_a_row_given_with_and_without_its_signature_is_read_once(network, relay, fay):
    address = Identity.generate().address
    await fay.post(address, b"note")
    await network.advance(10)
    await indexed(network)

    async def doubling(request, forward):
        page = json.loads((await forward()).body)
        if rows := page.get("transactions"):
            rows += [row | {"signature": {}} for row in rows]
        return web.json_response(page)

    relay.indexer = doubling
    assert await read(relay, address) == [True]


async def test_a_stranger_s_waiting_mail_comes_when_it_is_trusted(network, fay, start):
    identity = await funded(network)
    await write_before_start(network, fay, identity, "one")
    network.faults = OLD_AND_PRUNED
    alice = await start("alice", identity=identity)
    assert await alice.requests() == []
    network.faults = Faults(keep_blocks=40)
    alice.trust(fay.address)
    assert await texts(alice) == ["one"]


class Text(BaseModel):
    text: str


async def shout(args: Text):
    return args.text.upper()


async def test_a_paid_request_that_is_refused_is_refunded(network, fay, start):
    shop = await start("shop")
    shop.add_task("shout", Text, shout, public=True, price="0.1 ALGO")
    await shop.idle()
    route = sealed.Route(shop.genesis_hash, fay.address, shop.address)
    seal = channel.offer(fay.keys, route, os.urandom(16), shop.identity.hybrid_key)
    ask = request.Ask(task="shout", arguments=b"{}", deadline_ms=int(time.time() + 60) * 1000)
    frame = sealed.Frame(os.urandom(8), 0, 100_000, Payload(Kind.ASK, ask.encode()).encode())
    [note] = seal.seal(route, frame, 4096)
    before = await balance(network, fay)
    await fay.post(shop.address, note, amt=100_000, fee=3100)
    await shop.idle()
    assert before - await balance(network, fay) == 3100 + 1000  # its own fee, and the refund's


async def test_a_dropped_note_to_someone_else_holds_up_no_mail(network, fay, start, monkeypatch):
    monkeypatch.setattr(stripped, "RECHECK_SECONDS", 0)
    identity = await funded(network)
    await fay.post(Identity.generate().address, b"not for alice")
    await network.advance(50)
    await fay.announce()
    await write_before_start(network, fay, identity, "one")
    network.faults = OLD_AND_PRUNED
    alice = await start("alice", identity=identity)
    network.faults = Faults(indexer_omits_falcon=True, keep_blocks=80)
    await fay.say(alice, "two")
    alice.trust(fay.address)
    assert await texts(alice) == ["one", "two"]


async def test_junk_at_a_bulletin_costs_no_block(network, relay, fay, alice, start):
    rounds = set()
    for _ in range(5):
        await fay.post(bulletin(alice.address), revocation.PREFIX + b"junk")
        rounds.add(f"/v2/blocks/{network.round}")
    await network.advance(10)
    await indexed(network)
    network.faults = OLD
    bob = await start("bob", network=relay)
    await bob.send(alice.address, "hello")
    assert not rounds & set(relay.paths)
