"""Reading back a long queue: it trails the sending, but holds up no mail and skips no check."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from algochat import Agent
from algochat.agent.outbox import submit, trailing
from algochat.agent.receiving import quota, receiver
from localnet import Localnet
from tests.support import Relay, count_rows, eventually, indexed, pay

GROUPS = 10  # in each block
EACH = 16 * GROUPS
TRAILING_ROUNDS = 2
BLOCKS = TRAILING_ROUNDS + 2


class Queue:
    """Carol's long queue to Bob, on a chain that makes a block only when it is told to."""

    def __init__(self, net, relay, carol, bob):
        self.net, self.relay, self.carol, self.bob = net, relay, carol, bob
        self.texts = [str(number) for number in range(EACH * BLOCKS)]
        self.sends = [asyncio.ensure_future(carol.send(bob.address, t)) for t in self.texts]
        self.blocks = 0

    async def until_pooled(self):
        groups = GROUPS * min(self.blocks + 1, BLOCKS)
        await eventually(lambda: self.relay.paths.count("/v2/transactions") == groups)
        await self.carol.afford(1)  # by now the last answer has come too

    async def land_block(self):
        await self.net.advance()
        self.blocks += 1
        await asyncio.gather(*self.sends[: EACH * self.blocks])
        await self.until_pooled()

    def read_back(self):
        return count_rows(self.net, self.carol, "messages", f"receiver = '{self.bob.address}'") - 1


@pytest.fixture
async def queue(tmp_path, monkeypatch):
    async with (
        Localnet(directory=tmp_path) as net,
        Agent("carol", network=net) as carol,
        Agent("bob", network=net) as bob,
    ):
        carol.trust(bob.address)
        bob.trust(carol.address)
        await carol.send(bob.address, "open")
        await bob.receive(timeout=5)
    monkeypatch.setattr(submit, "MAX_BYTES_IN_FLIGHT", EACH * 500)
    monkeypatch.setattr(trailing, "MANY_UNREAD", EACH)
    monkeypatch.setattr(trailing, "TRAILING_ROUNDS", TRAILING_ROUNDS)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        net = await enter(Localnet(directory=tmp_path, block_time=3600))
        relay = await enter(Relay(net))
        await net.advance()
        carol, bob = await enter(Agent("carol", network=relay)), Agent("bob", network=net)
        queue = Queue(net, relay, carol, await enter(bob))
        await queue.until_pooled()
        yield queue
        for send in queue.sends:
            send.cancel()


async def test_reading_trails_by_a_few_rounds_and_then_catches_up(queue):
    for blocks in range(1, BLOCKS):
        await queue.land_block()
        if blocks <= TRAILING_ROUNDS:
            assert queue.read_back() == 0
    await eventually(lambda: queue.read_back() == EACH)
    await queue.land_block()
    await queue.net.advance()
    await eventually(lambda: queue.read_back() == len(queue.texts))
    assert count_rows(queue.net, queue.carol, "outbox") == 0
    for agent in (queue.carol, queue.bob):
        assert [message.text for message in await agent.history()] == ["open", *queue.texts]


async def test_the_history_does_not_wait_for_the_queue(queue):
    await queue.land_block()
    sent = [message.text for message in await queue.carol.history() if message.status == "sent"]
    assert sent == ["open", *queue.texts[:EACH]]


async def test_mail_does_not_wait_for_the_queue(queue):
    await queue.land_block()
    mail = asyncio.ensure_future(queue.bob.send(queue.carol.address, "urgent"))
    await eventually(lambda: count_rows(queue.net, queue.bob, "outbox"))
    await asyncio.sleep(0.3)  # for it to reach the pool
    assert queue.read_back() == 0
    await queue.land_block()
    await mail
    await eventually(lambda: count_rows(queue.net, queue.carol, "messages", "state = 'new'"))
    assert queue.read_back() == 2 * EACH


async def test_what_a_wallet_spends_meanwhile_is_counted_at_once(queue):
    await queue.land_block()
    txid = await pay(queue.net, queue.carol.identity, queue.bob.address, amount=7)
    await queue.land_block()
    await eventually(lambda: count_rows(queue.net, queue.carol, "spending", f"txid = '{txid}'"))


@pytest.mark.quiet_chain
@pytest.mark.parametrize("reader", ["alice", "bob"])
async def test_a_false_signature_in_a_large_batch_is_not_believed(
    network, relay, alice, bob, tmp_path, monkeypatch, reader
):
    """Nor does a new home of the sender's key believe it, since that home did not sign it."""

    async def forge(request, forward):
        page = json.loads((await forward()).body)
        for row in page.get("transactions", ()):
            if row["id"] == receipts[1].txid:
                row["signature"]["sig"] = "A" * 86 + "=="
        return web.json_response(page)

    monkeypatch.setattr(receiver, "MANY_PAYMENTS", 0)
    receipts = [await alice.send(bob.address, text) for text in ("true", "forged")]
    await network.advance(100)  # so that the blocks are no longer at hand
    await indexed(network)
    relay.indexer = forge
    identity, peer = (alice.identity, bob) if reader == "alice" else (bob.identity, alice)
    again = Agent(reader, network=relay, identity=identity, home=tmp_path / "new")
    again.trust(peer.address)
    async with again:
        assert [message.text for message in await again.history()] == ["true"]


async def test_a_receipts_id_finds_its_message_before_that_is_read_back(queue):
    await queue.land_block()
    receipt = await queue.sends[0]
    early = queue.carol.message(receipt.txid[:20])
    assert queue.read_back() == 0
    await queue.carol.history()
    late = queue.carol.message(receipt.txid)
    assert (early.text, early.status, early.round) == (late.text, late.status, late.round)


async def test_a_sender_who_is_trusted_during_a_read_is_checked_for_a_rekeying(
    network, relay, alice, bob
):
    async def trust_meanwhile(request, forward):
        if request.path.endswith(alice.address):  # which is being checked
            carol.trust(bob.address)
        return await forward()

    async with Agent("carol", network=relay) as carol:
        pass
    await alice.send(carol.address, "from a contact")
    await bob.send(carol.address, "from a key that is given up")
    await pay(network, bob.identity, bob.address, rekey_to=alice.address)
    await network.advance(100)  # so that both come in one search
    await indexed(network)
    relay.algod = trust_meanwhile
    async with carol.offline():
        carol.trust(alice.address)
        assert [message.sender for message in await carol.requests()] == [bob.address]
        assert (await carol.receive(5)).sender == alice.address


async def test_a_sender_who_is_trusted_while_its_old_mail_is_read_again_is_checked(
    network, relay, alice, bob, monkeypatch
):
    async def trust_meanwhile(request, forward):
        if request.query.get("address") == bob.address and not is_trusted.is_set():
            carol.trust(bob.address)
            is_trusted.set()
        return await forward()

    async def check_slowly(request, forward):
        if request.path.endswith(bob.address):
            await asyncio.sleep(0.5)
        return await forward()

    is_trusted, usual = asyncio.Event(), quota.MAX_FROM_ONE
    monkeypatch.setattr(quota, "MAX_FROM_ONE", usual._replace(notes=1))
    async with Agent("carol", network=relay) as carol:
        for text in ("stored", "left on the chain"):
            await bob.send(carol.address, text)
        await carol.idle()
    monkeypatch.setattr(quota, "MAX_FROM_ONE", usual)
    await bob.send(carol.address, "behind that")
    await pay(network, bob.identity, bob.address, rekey_to=alice.address)
    await network.advance(100)
    await indexed(network)
    relay.indexer, relay.algod = trust_meanwhile, check_slowly
    async with carol:
        await is_trusted.wait()
        await eventually(lambda: not count_rows(network, carol, "overflow"))
        assert len(await carol.requests()) == 3
