"""Mail and grants go by one rule for an account that was rekeyed, and then handed back."""

import asyncio

import pytest
from aiohttp import web

from algochat import Identity, NoKey
from algochat.agent.peers import signers
from algochat.chain import http, reader
from algochat.wire.places import bulletin
from localnet import Faults
from tests.support import indexed, pay, raw_client

pytestmark = pytest.mark.quiet_chain


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    """As on a long chain, where the blocks reach back only a little."""
    monkeypatch.setattr(reader, "MAX_BLOCKS", 5)
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


async def rekey_and_undo(network, agent):
    other = Identity.generate()
    await pay(network, agent.identity, agent.address, rekey_to=other.address)
    await pay(network, agent.identity, agent.address, rekey_to=agent.address, signer=other)


async def down(request, forward):
    return web.Response(status=503)


@pytest.fixture
async def latecomer(network, relay, alice, start):
    """A contact of alice's who starts after her rekeying, and saw none of its blocks."""
    await rekey_and_undo(network, alice)
    await network.advance(10)
    await indexed(network)
    bob = await start("bob", network=relay)
    bob.trust(alice.address)
    return bob


@pytest.fixture
async def check(relay, latecomer):
    """What checks accounts for a rekeying, in a second process on the latecomer's home."""
    async with raw_client(relay, latecomer.identity) as client:
        yield client.signers


@pytest.mark.parametrize("filters_off", [False, True])
async def test_it_is_not_written_to(network, alice, latecomer, filters_off):
    network.faults = Faults(filters_off=filters_off)
    with pytest.raises(NoKey) as caught:
        await latecomer.send(alice.address, "secret")
    assert caught.value.code == "rekeyed"
    latecomer.reinstate(alice.address)
    await latecomer.send(alice.address, "welcome back")


async def test_its_first_message_is_not_heard(alice, latecomer):
    await alice.send(latecomer.address, "it is me")
    assert [message.text for message in await latecomer.requests()] == ["it is me"]


async def test_a_sender_who_was_never_checked_waits_for_the_indexer(network, relay, alice, check):
    relay.indexer = down
    assert await check.prepare([alice.address], network.round) == {alice.address}
    relay.indexer = None
    assert await check.prepare([alice.address], network.round) == set()
    assert check.was_rekeyed(alice.address)


async def test_a_slow_history_holds_up_only_its_own_sender(
    network, relay, alice, check, start, monkeypatch
):
    async def stall(request, forward):
        if request.query.get("address") == alice.address:
            await released.wait()
        return await forward()

    monkeypatch.setattr(signers, "PREPARE_SECONDS", 0.5)
    carol = await start("carol")
    relay.indexer, released = stall, asyncio.Event()
    assert await check.prepare([alice.address, carol.address], network.round) == {alice.address}
    released.set()
    while await check.prepare([alice.address], network.round):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert check.was_rekeyed(alice.address)


async def test_followed_blocks_show_it_with_no_request(network, relay, alice, start):
    bob = await start("bob", network=relay)
    searched = set()

    async def record(request, forward):
        searched.add(request.query.get("address"))
        return await forward()

    async with raw_client(relay, bob.identity) as client:
        check = client.signers
        await network.advance(10)
        await bob.idle()
        await check.prepare([alice.address], network.round)
        relay.paths.clear()
        relay.indexer = record
        for number in range(100):  # more than the blocks that are kept
            await (rekey_and_undo(network, alice) if number == 3 else network.advance())
            await bob.idle()
        assert await check.prepare([alice.address], network.round) == set()
        assert check.was_rekeyed(alice.address)
    blocks = [path for path in relay.paths if path.startswith("/v2/blocks")]
    assert len(blocks) == len(set(blocks))
    assert not [path for path in relay.paths if path.startswith("/v2/accounts")]
    assert searched - {None} == {bulletin(alice.address)}  # which might have explained it


async def test_rounds_skipped_in_an_outage_are_read_later(
    network, relay, alice, start, monkeypatch
):
    monkeypatch.setattr(signers, "RETRY_SECONDS", 0)
    bob = await start("bob", network=relay)
    await bob.send(alice.address, "first")
    await bob.__aexit__()
    await rekey_and_undo(network, alice)
    await network.advance(10)
    await indexed(network)
    await bob.__aenter__()
    relay.indexer = down
    await bob.send(alice.address, "a peer that was checked before outlasts an outage")
    relay.indexer = None
    with pytest.raises(NoKey) as caught:
        await bob.send(alice.address, "secret")
    assert caught.value.code == "rekeyed"
