"""Which round it is, when algod may be behind, catching up, stalled or wrong."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web
from algosdk.v2client.algod import AlgodClient

from algochat import Network, NodeUnavailable
from algochat.chain import follower, heights, http
from algochat.chain.connection import connect
from localnet import Faults
from tests.support import funded, indexed

SECOND = 10**9

pytestmark = pytest.mark.quiet_chain


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(heights, "WAIT_SECONDS", 0.4)
    monkeypatch.setattr(heights, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


@pytest.fixture
async def top(network):
    """The last round when the test begins."""
    await network.advance(20)
    await indexed(network)
    return network.round


@pytest.fixture
async def chain(relay, top):
    async with connect(Network.of(relay)) as chain:
        yield chain


def answering(changes, times=None):
    """A Relay's hook that changes fields in the answers to some paths, so many times."""
    count = itertools.count()

    async def hook(request, forward):
        response = await forward()
        fields = next((new for path, new in changes.items() if request.path.startswith(path)), None)
        if fields is None or (times is not None and next(count) >= times):
            return response
        return web.json_response(json.loads(response.body) | fields)

    return hook


async def code(attempt):
    with pytest.raises(NodeUnavailable) as caught:
        await attempt
    return caught.value.code


async def test_now_waits_for_algod_to_reach_the_indexer(network, relay, chain, top):
    await network.advance(2)
    await indexed(network)
    relay.algod = answering({"/v2/status": {"last-round": top}}, times=3)
    assert await chain.now() == top + 2


async def test_an_algod_that_stays_behind_the_indexer_is_refused(network, relay, chain, top):
    await network.advance(2)
    await indexed(network)
    relay.algod = answering({"/v2/status": {"last-round": top}})
    assert await code(chain.now()) == "node_behind"
    assert await chain.heights() == (top, top + 2)


async def test_a_requests_round_is_evidence_too(chain, top):
    assert await chain.now(at_least=top) == top
    assert await code(chain.now(at_least=top + 1)) == "node_behind"


async def test_a_node_that_is_catching_up_is_refused_though_its_indexer_agrees(network, chain):
    network.faults = Faults(catching_up_rounds=2, indexer_lag_rounds=2)
    await network.advance(10)
    assert await code(chain.now()) == await code(chain.heights()) == "node_behind"


@pytest.mark.parametrize("idle", [60 * SECOND, 0], ids=["for a minute", "since it started"])
async def test_a_node_with_no_new_block_is_stalled_unless_in_dev_mode(relay, chain, idle, top):
    status = {"/v2/status": {"time-since-last-round": idle}}
    relay.algod = answering(status)
    assert await chain.now() == top
    relay.algod = answering(status | {"/genesis": {"devmode": False}})
    async with connect(Network(relay.algod_url, relay.indexer_url, "another")) as public:
        assert await code(public.now()) == "node_behind"


@pytest.mark.parametrize("seconds", [0, 5], ids=["down", "hung"])
async def test_now_needs_no_indexer(relay, chain, seconds, top):
    async def fail(request, forward):
        await asyncio.sleep(seconds)
        return web.Response(status=503)

    relay.indexer = fail
    async with asyncio.timeout(3):
        assert (await chain.now(), await chain.heights()) == (top, (top, 0))


async def test_one_false_height_from_the_indexer_does_no_lasting_harm(relay, chain, top):
    relay.indexer = answering({"/health": {"round": 10**9}}, times=1)
    assert await code(chain.now()) == "node_behind"
    assert await chain.now() == chain.follower.round == top


@pytest.mark.parametrize("ahead", [2, 10**9])
async def test_one_false_height_from_algod_does_not_stick(relay, chain, monkeypatch, ahead, top):
    false_round = top + ahead
    monkeypatch.setattr(follower, "DOUBT_SECONDS", 0.05)
    relay.algod = answering({"/v2/transactions/params": {"last-round": false_round}}, times=1)
    assert await chain.latest_round() == false_round
    assert await chain.now() == chain.follower.round == top


async def test_a_balancers_slower_node_does_not_take_the_round_back(relay, chain, top):
    relay.algod = answering({"/v2/transactions/params": {"last-round": top - 2}}, times=1)
    assert await chain.latest_round() == top


async def test_callers_at_one_moment_share_their_requests(relay, chain, top):
    await chain.now()
    relay.paths.clear()
    assert await asyncio.gather(*(chain.now() for _ in range(50))) == [top] * 50
    assert sorted(relay.paths) == ["/health", "/v2/status"]


async def test_an_account_is_not_taken_from_a_node_that_is_behind(network, relay, chain, top):
    address = (await funded(network)).address
    old = {"/v2/accounts": {"round": top, "amount": 0}}
    relay.algod = answering(old, times=2)
    assert (await chain.account(address, top + 1)).amount == 10_000_000
    relay.algod = answering(old)
    assert await code(chain.account(address, top + 1)) == "node_behind"


async def test_a_block_that_is_late_at_one_node_is_asked_for_again(network, relay, chain, top):
    async def late(request, forward):
        relay.algod = None
        return web.json_response({"message": "not yet"}, status=404)

    address = (await funded(network)).address
    relay.algod = late
    [batch] = [batch async for batch in chain.reader.oldest_first(address, top, top + 1)]
    assert [payment.amount for payment in batch.payments] == [10_000_000]


@pytest.mark.localnet_only("a moved clock")
async def test_the_chains_time_is_its_newest_blocks(network, chain):
    assert chain.known_time == 0
    before = await chain.time()
    await asyncio.to_thread(
        AlgodClient(network.token, network.algod_url).set_timestamp_offset, 3600
    )
    await network.advance()
    await chain.follower.block(3)
    assert chain.known_time == before
    assert await chain.time() == chain.known_time >= before + 3600
