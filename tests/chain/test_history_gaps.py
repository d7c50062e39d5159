"""An indexer that has dropped old transactions never passes for one that found nothing."""

import pytest
from aiohttp import web

from algochat import Agent, Network, NodeUnavailable, Refused
from algochat.chain import http, reader
from algochat.chain.connection import connect
from algochat.wire.places import DIRECTORY
from localnet import Faults
from tests.support import funded, pay

pytestmark = pytest.mark.localnet_only("an injected fault")


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    """As on a long chain, where the blocks reach back only a little."""
    monkeypatch.setattr(reader, "MAX_BLOCKS", 10)
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


async def prune(network, kept=20):
    """Drop every transaction so far."""
    await network.advance(kept + 1)
    network.faults = Faults(indexer_keeps_rounds=kept)


async def notes(chain, after):
    batches = chain.reader.oldest_first(DIRECTORY, after, await chain.latest_round())
    return [payment.note async for batch in batches for payment in batch.payments]


async def code(attempt, kind=NodeUnavailable):
    with pytest.raises(kind) as caught:
        await attempt
    return caught.value.code


async def test_only_a_read_that_misses_a_transaction_is_a_gap(network):
    sender = await funded(network)
    await pay(network, sender, DIRECTORY, b"old")
    dropped = network.round
    async with connect(Network.of(network)) as chain:
        await network.advance(30)
        assert (await notes(chain, 0), await chain.reader.first_round()) == ([b"old"], 1)
        await prune(network)
        assert await code(notes(chain, 0)) == "history_gap"  # with no transaction left at all
        await pay(network, sender, DIRECTORY, b"new")
        assert await code(notes(chain, dropped - 1)) == "history_gap"
        assert await notes(chain, dropped) == [b"new"]
        assert await chain.reader.first_round() == network.round


@pytest.mark.localnet_only("a fresh chain")
async def test_empty_rounds_at_the_start_are_no_gap(network):
    await network.advance(50)
    await pay(network, await funded(network), DIRECTORY, b"first")
    async with connect(Network.of(network)) as chain:
        assert (await notes(chain, 0), await chain.reader.first_round()) == ([b"first"], 1)


async def test_an_indexer_that_started_late_has_a_gap(network, relay):
    async def no_old_headers(request, forward):
        if request.path.startswith("/v2/blocks/") and int(request.path.split("/")[-1]) < begun:
            return web.json_response({"message": "block not found"}, status=404)
        return await forward()

    sender = await funded(network)
    await prune(network)
    await pay(network, sender, DIRECTORY, b"new")
    relay.indexer, begun = no_old_headers, network.round
    await network.advance(15)
    async with connect(Network.of(relay)) as chain:
        assert await code(notes(chain, 0)) == "history_gap"
        assert await notes(chain, begun - 1) == [b"new"]


@pytest.mark.parametrize(("blocks", "verdict"), [(10, "stale"), (1000, "revoked")])
async def test_a_dropped_revocation_is_never_not_revoked(
    network, relay, start, monkeypatch, blocks, verdict
):
    monkeypatch.setattr(reader, "MAX_BLOCKS", blocks)
    human, lead, worker = [await start(name, network=relay) for name in ("human", "lead", "worker")]
    worker.trust_root(human.address)
    grant = human.grant(lead.address, ["edit"], expires="30d")
    await human.revoke(grant)
    await prune(network, kept=100)
    assert await code(worker.check_grant(lead.address, grant, "edit"), Refused) == verdict


async def test_a_dropped_card_is_never_no_card(network, alice, start):
    bob = await start("bob")
    await prune(network, kept=100)
    assert await code(bob.card(alice.address)) == "history_gap"


async def test_a_home_whose_cursors_are_in_the_kept_rounds_works_as_before(network, alice):
    async with Agent("bob", network=network) as bob:
        bob.trust(alice.address)
        await alice.send(bob.address, "before")
        await bob.receive(timeout=5)
        await prune(network, kept=100)
        await bob.idle()
    await alice.send(bob.address, "after")
    await network.advance(80)
    async with bob:
        await (await bob.receive(timeout=5)).reply("answer")
    assert (await alice.receive(timeout=5)).text == "answer"


async def test_new_agents_publish_and_write_to_each_other(network, relay, start):
    await funded(network)
    await prune(network, kept=100)
    alice = await start("alice")
    await network.advance(20)
    bob = await start("bob", network=relay)
    alice.trust(bob.address)
    await bob.send(alice.address, "hello")
    assert (await alice.receive(timeout=5)).text == "hello"


async def test_a_card_posted_over_a_gap_replaces_the_hidden_ones(network, start, tmp_path):
    reader_ = await start("reader")
    async with Agent("bob", network=network, description="one") as bob:
        await bob.publish(description="two")
        assert (await reader_.card(bob.address)).description == "two"
    await pay(network, bob.identity, reader_.address, close_remainder_to=reader_.address)
    await prune(network, kept=100)
    await start("bob", identity=bob.identity, home=tmp_path / "empty", description="three")
    assert (await reader_.card(bob.address)).description == "three"


async def test_a_key_that_has_been_used_is_not_restored_over_a_gap(network, start, tmp_path):
    async with Agent("bob", network=network) as bob:
        pass
    await prune(network, kept=100)
    assert await code(start("bob", identity=bob.identity, home=tmp_path / "empty")) == "history_gap"
