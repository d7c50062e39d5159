"""An idle agent searches the indexer once a block, and follows blocks only when it should."""

import asyncio
import json
import math
from contextlib import AsyncExitStack

import msgpack
import pytest
from aiohttp import web
from pydantic import BaseModel

from algochat import Agent, BadInput, Identity, Network, Refused, Timeout
from algochat.agent.messages import order
from algochat.chain import watcher
from algochat.chain.connection import connect
from algochat.chain.cost import daily_cost
from algochat.chain.indexer import Search
from algochat.wire.payment import Genesis
from council import Council, Seat
from localnet import Faults, Localnet
from tests.council.minds import Fixed
from tests.support import MAINNET, Relay, eventually, funded, indexed, pay, raises

BLOCK_SECONDS = 0.1


class Nothing(BaseModel):
    pass


class Rig:
    """A real-money network whose agents behind the relay have their requests recorded."""

    def __init__(self, net, relay, chain, stack):
        self.net, self.relay, self.watcher, self.stack = net, relay, chain.watcher, stack
        self.chain = chain
        self.searched = []  # the address of each of the watcher's searches
        self.false_round = None
        self.is_down = False
        relay.indexer = self._indexer

    async def start(self, name, network=None, **options):
        identity, network = await funded(self.net), network or self.relay
        agent = Agent(name, identity=identity, network=network, budget="5 ALGO", **options)
        return await self.stack.enter_async_context(agent)

    async def pair(self, **options):
        """An agent behind the relay that has gone idle, and a contact that is not behind it."""
        agent, peer = await self.start("idle", **options), await self.start("peer", self.net)
        agent.trust(peer.address)
        peer.trust(agent.address)
        await self.settle()
        return agent, peer

    async def settle(self):
        """Wait until the agents behind the relay are searching, and forget their requests."""
        await eventually(lambda: self.watcher.is_searching)
        await self.blocks(5)
        self.relay.paths.clear()
        self.searched.clear()

    async def blocks(self, count):
        goal = self.net.round + count
        await eventually(lambda: self.net.round >= goal)

    def count(self, path):
        return sum(each.startswith(path) for each in self.relay.paths)

    async def _indexer(self, request, forward):
        if self.is_down:
            return web.Response(status=403)
        answer = await forward()
        if "address" in request.query and "max-round" not in request.query:
            self.searched.append(request.query["address"])
        if self.false_round:
            body = json.loads(answer.body)
            body |= {key: self.false_round for key in ("round", "current-round") if key in body}
            return web.json_response(body)
        return answer


@pytest.fixture
async def rig(monkeypatch):
    monkeypatch.setattr(watcher, "USUAL_BLOCK_SECONDS", BLOCK_SECONDS)
    monkeypatch.setattr(watcher, "MIN_BLOCK_SECONDS", BLOCK_SECONDS)
    monkeypatch.setattr(watcher, "DISTRUST_SECONDS", 1)
    monkeypatch.setattr(watcher, "LINGER_SECONDS", 0.2)
    async with (
        Localnet(real_money=True, block_time=BLOCK_SECONDS) as net,
        Relay(net) as relay,
        connect(Network.of(relay)) as chain,
        AsyncExitStack() as stack,
    ):
        yield Rig(net, relay, chain, stack)


async def test_an_idle_agent_makes_one_search_a_block_and_little_else(rig):
    agent, peer = await rig.pair()
    first = rig.net.round
    await rig.blocks(50)
    assert set(rig.searched) == {agent.address}
    assert len(rig.searched) <= (rig.net.round - first) * 1.1
    assert rig.count("/v2/blocks") == rig.count("/v2/status") == 0
    assert 1 <= rig.count("/v2/transactions/params") <= 3
    assert set(rig.relay.paths) == {"/v2/transactions", "/v2/transactions/params"}
    # One search may be between the two records as they are cleared or counted.
    assert abs(rig.relay.paths.count("/v2/transactions") - len(rig.searched)) <= 1
    assert rig.chain.follower.round > first

    await peer.send(agent.address, "hello")
    assert (await agent.receive(timeout=10)).text == "hello"
    assert rig.count("/v2/blocks") == 0


async def test_agents_of_one_process_share_the_search_of_a_room(rig):
    agent, peer = await rig.pair()
    other = await rig.start("other")
    other.trust(peer.address)
    room = await peer.create_room([agent.address, other.address])
    await room.post("first")
    assert [(await each.receive(timeout=10)).text for each in (agent, other)] == ["first"] * 2
    await rig.settle()
    await rig.blocks(10)
    assert rig.searched.count(room.address) == pytest.approx(
        rig.searched.count(agent.address), abs=1
    )

    await room.remove([other.address])
    await room.post("moved")
    assert (await agent.receive(timeout=10)).text == "moved"
    await rig.blocks(5)
    await room.post("later")
    assert (await agent.receive(timeout=10)).text == "later"
    assert rig.count("/v2/blocks") == 0


async def test_a_stranger_cannot_cause_the_switch(rig, monkeypatch):
    agent, peer = await rig.pair()
    modes = []

    @peer.task(contacts=True)
    async def inner(args: Nothing):
        modes.append(rig.watcher.is_searching)

    @agent.task(public=True)
    async def public(args: Nothing):
        await agent.ask(peer.address, "inner")
        modes.append(rig.watcher.is_searching)

    await agent.idle()
    stranger = await rig.start("stranger", rig.net)
    await rig.settle()
    monkeypatch.setattr(watcher, "LINGER_SECONDS", math.inf)
    await stranger.send(agent.address, "junk")
    for _ in range(watcher.MAX_SEARCHES_A_BLOCK + 1):
        await (await stranger.create_room([agent.address])).post("junk")
    await rig.blocks(5)
    assert rig.count("/v2/blocks") == rig.count("/v2/status") == 0
    assert set(rig.searched) == {agent.address}

    await stranger.ask(agent.address, "public")
    assert modes == [True, True]
    assert rig.watcher.is_searching


@pytest.mark.parametrize("side", ["asks", "serves"])
async def test_blocks_are_followed_during_a_job_and_no_longer(rig, side):
    agent, peer = await rig.pair()
    caller, worker = (agent, peer) if side == "asks" else (peer, agent)
    worker.trust_root(caller.address)

    @worker.task(scope="work")
    async def work(args: Nothing):
        await rig.blocks(3)
        return rig.watcher.is_searching

    grant = caller.grant(caller.address, ["work"], expires="1h")
    assert await caller.ask(worker.address, "work", grant=grant) is False
    await eventually(lambda: rig.watcher.is_searching)


async def test_a_prompt_wait_for_a_post_follows_blocks_for_a_limited_time(rig, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_HURRY_SECONDS", 0.5)
    agent, peer = await rig.pair()
    room = await peer.create_room([agent.address], invite=False)
    joined = await agent.join_room(room.ticket)
    await rig.settle()
    waiting = asyncio.ensure_future(anext(joined.posts(prompt=True)))
    await eventually(lambda: not rig.watcher.is_searching)
    await rig.settle()
    await room.post("at last")
    assert (await waiting).text == "at last"


async def test_many_addresses_use_blocks(rig):
    agent, _ = await rig.pair()
    rooms = [await agent.create_room([]) for _ in range(watcher.MAX_SEARCHES_A_BLOCK)]
    await eventually(lambda: not rig.watcher.is_searching)
    rooms[0].leave()
    await eventually(lambda: rig.watcher.is_searching)


async def test_a_slower_poll_makes_fewer_searches_and_allows_more_addresses(rig, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_POLL", "1s")
    agent, peer = await rig.pair()
    for _ in range(watcher.MAX_SEARCHES_A_BLOCK):
        await agent.create_room([])
    await rig.settle()
    await rig.blocks(20)
    assert 1 <= rig.searched.count(agent.address) <= 4
    await peer.send(agent.address, "hello")
    assert (await agent.receive(timeout=10)).text == "hello"
    assert rig.count("/v2/blocks") == 0


def test_a_bad_poll_is_refused(monkeypatch):
    with raises(BadInput, "bad_duration", "poll"):
        Agent("alice", poll="often")
    monkeypatch.setenv("ALGOCHAT_POLL", "0s")
    with raises(BadInput, "bad_duration", "ALGOCHAT_POLL"):
        Agent("alice")


@pytest.mark.parametrize("fault", ["frozen", "trailing", "down", "frozen at a false round"])
async def test_mail_comes_from_blocks_until_the_indexer_recovers(rig, fault):
    agent, peer = await rig.pair()
    await peer.send(agent.address, "before")
    assert (await agent.receive(timeout=10)).text == "before"
    rig.is_down = fault == "down"
    rig.false_round = 10**9 if "false" in fault else None
    rig.net.faults = Faults(
        indexer_lag_seconds=math.inf if "frozen" in fault else 0,
        indexer_lag_rounds=1000 if fault == "trailing" else 0,
    )
    await peer.send(agent.address, "during")
    assert (await agent.receive(timeout=10)).text == "during"
    assert not rig.watcher.is_searching

    rig.is_down, rig.false_round, rig.net.faults = False, None, Faults()
    await rig.settle()
    await peer.send(agent.address, "after")
    assert (await agent.receive(timeout=10)).text == "after"


async def test_a_slow_poll_loses_nothing_that_the_indexer_has_pruned_since(rig):
    agent, peer = await rig.pair(poll="3s")
    rig.net.faults = Faults(indexer_keeps_rounds=5)
    await eventually(lambda: rig.searched)
    await peer.send(agent.address, "soon pruned")
    assert (await agent.receive(timeout=15)).text == "soon pruned"


async def test_a_slow_poll_keeps_the_order_of_mail(rig, monkeypatch):
    agent, _ = await rig.pair(poll="1h")
    relay = await rig.stack.enter_async_context(Relay(rig.net))
    sender, held = await rig.start("sender", relay), []
    agent.trust(sender.address)
    await sender.send(agent.address, "open")

    async def hold_the_first(request, forward):
        if request.method == "POST":
            held.append(await request.read())
            if held[-1] == held[0]:
                return web.json_response({"txId": "?"})
        return await forward()

    relay.algod = hold_the_first
    first = asyncio.ensure_future(sender.send(agent.address, "first"))
    await eventually(lambda: held)
    await sender.send(agent.address, "second")
    assert [message.text for message in await agent.history()] == ["open"]
    relay.algod = None
    await first
    monkeypatch.setattr(order, "WAIT_SECONDS", 0)
    for text in ("open", "first", "second"):
        assert (await agent.receive(timeout=10)).text == text


@pytest.mark.parametrize("follows_blocks", [True, False])
async def test_a_rekeying_just_before_trust_is_seen(rig, follows_blocks):
    agent, _ = await rig.pair(poll="1h")
    stranger = await rig.start("stranger", rig.net)
    with rig.watcher.hurry(follows_blocks):
        await stranger.send(agent.address, "checked")
        await agent.requests()
        await stranger.send(agent.address, "written with a stolen key")
        await agent.history()
        await pay(rig.net, stranger.identity, agent.address, rekey_to=Identity.generate().address)
        await rig.blocks(5)
        agent.trust(stranger.address)
        with raises(Timeout, "timeout"):
            await agent.receive(timeout=1)


async def test_trust_waits_for_a_node_that_cannot_give_its_round(rig):
    agent, _ = await rig.pair()
    stranger = await rig.start("stranger", rig.net)
    await stranger.send(agent.address, "checked")
    await agent.requests()
    await stranger.send(agent.address, "written with a stolen key")
    await agent.history()
    await pay(rig.net, stranger.identity, stranger.address, rekey_to=Identity.generate().address)
    await rig.blocks(2)

    async def over_quota(request, forward):
        return web.json_response({"message": "Daily quota exceeded"}, status=403)

    rig.relay.algod = over_quota
    agent.trust(stranger.address)
    with raises(Timeout, "timeout"):
        await agent.receive(timeout=1)
    rig.relay.algod = None
    await agent.history()
    with raises(Timeout, "timeout"):
        await agent.receive(timeout=0.5)


async def test_an_idle_worker_sees_a_revocation_at_once(rig):
    agent, peer = await rig.pair(poll="1h")
    agent.trust_root(peer.address)
    grant = peer.grant(peer.address, ["work"], expires="1h")
    await agent.check_grant(peer.address, grant, "work")
    await peer.revoke(grant)
    with raises(Refused, "revoked"):
        await agent.check_grant(peer.address, grant, "work")
    assert rig.watcher.is_searching


async def test_an_idle_caller_with_a_slow_clock_is_in_time(rig):
    agent, _ = await rig.pair(poll="1h")
    relay = await rig.stack.enter_async_context(Relay(rig.net))
    worker, last_undated = await rig.start("worker", relay), rig.net.round
    worker.trust_root(agent.address)

    @worker.task(scope="work")
    async def work(args: Nothing):
        return "done"

    async def date_ahead(request, forward):
        answer = await forward()
        if request.path.startswith("/v2/blocks/") and answer.status == 200:
            body = msgpack.unpackb(answer.body)
            body["block"]["ts"] += 600 if body["block"]["rnd"] > last_undated else 0
            return web.Response(body=msgpack.packb(body))
        return answer

    rig.relay.algod = relay.algod = date_ahead
    await rig.blocks(5)
    grant = agent.grant(agent.address, ["work"], expires="1h")
    assert await agent.ask(worker.address, "work", grant=grant) == "done"


async def test_a_council_of_agents_that_were_idle(rig):
    chair, person = await rig.pair()
    seats = [await rig.start(name) for name in ("ann", "ben")]
    for seat in seats:
        seat.trust_root(person.address)
        await rig.stack.enter_async_context(Seat(seat, Fixed("yes")))
    grant = person.grant(chair.address, ["council:test"], expires="1h")
    await rig.settle()
    council = Council(chair, [seat.address for seat in seats], name="test", grant=grant, rounds=1)
    transcript = await council.decide("?", options=("yes", "no"))
    assert transcript.outcome.verdict == "yes"
    await transcript.check_chain(rig.relay)
    await eventually(lambda: rig.watcher.is_searching)


@pytest.mark.parametrize(
    "faults",
    [
        Faults(indexer_lag_rounds=2, short_pages=0.5),
        Faults(indexer_lag_seconds=0.25, trailing_node=0.3, server_errors=0.05),
    ],
    ids=["lagging indexer", "balancer"],
)
async def test_mail_comes_once_and_in_order_across_switches(rig, faults):
    agent, peer = await rig.pair()
    room = await peer.create_room([agent.address])
    rig.net.faults = faults
    for number in range(6):
        with rig.watcher.hurry(number % 2 == 1):
            await asyncio.gather(peer.send(agent.address, str(number)), room.post(str(number)))
        await eventually(lambda: rig.watcher.is_searching)
    mail = [await agent.receive(timeout=10) for _ in range(12)]
    for place in (None, room.address):
        assert [message.text for message in mail if message.room == place] == list("012345")
    with raises(Timeout, "timeout"):
        await agent.receive(timeout=0.5)


async def test_no_search_ends_at_round_zero(network, relay):
    """A real indexer takes `max-round=0` for no bound."""
    bounds = []

    async def record(request, forward):
        bounds.append(request.query.get("max-round"))
        return await forward()

    relay.indexer = record
    async with connect(Network.of(relay)) as chain:
        search = Search(Identity.generate().address, after=0, through=0)
        assert [page async for page in chain.indexer.pages(search)] == []
    assert bounds
    assert "0" not in bounds


@pytest.mark.parametrize(
    "options", [{"block_time": BLOCK_SECONDS}, {"real_money": True}], ids=["local", "on demand"]
)
async def test_a_localnet_is_followed_by_its_blocks(options, monkeypatch):
    monkeypatch.setattr(watcher, "USUAL_BLOCK_SECONDS", 0.01)
    async with Localnet(**options) as net, connect(Network.of(net)) as chain:
        with chain.watcher.watch(lambda: [Identity.generate().address]):
            for _ in range(20):
                await asyncio.sleep(0.01)
                assert not chain.watcher.is_searching


@pytest.mark.parametrize("seconds", [0.5, 2.7, 2.8, 4.5])
def test_the_block_time_is_learned(seconds, monkeypatch):
    now = 0.0
    monkeypatch.setattr(watcher.time, "monotonic", lambda: now)
    clock = watcher.BlockClock()
    clock.restart(0)
    for _ in range(30):
        now += 111
        clock.read(int(now / seconds))
    assert clock.seconds == pytest.approx(seconds, rel=0.005)


def test_the_daily_cost_follows_the_addresses_and_the_poll():
    mainnet = Genesis(*MAINNET)
    one, slow = daily_cost(mainnet, 1, None), daily_cost(mainnet, 50, 60)
    assert one.requests == 31_628
    assert one.megabytes < 35
    assert slow.requests == 50 * 1440 + 2 * 771
    assert daily_cost(mainnet, 6, None).megabytes is None
    assert daily_cost(Genesis("dockernet-v1", bytes(32)), 1, None).megabytes is None


async def test_no_history_is_searched_from_the_first_round_twice(network, relay, alice, tmp_path):
    searched = []

    async def record(request, forward):
        if request.query.get("min-round") == "1" and "next" not in request.query:
            searched.append(request.query["address"])
        return await forward()

    relay.indexer = record
    silent = Identity.generate().address
    await network.advance(10)
    await indexed(network)
    options = {"network": relay, "identity": Identity.generate(), "home": tmp_path}
    async with Agent("bob", **options) as bob:
        await bob.send(alice.address, "hello")
        assert await bob.card(silent) is None
        assert len(searched) == len(set(searched)) == 5
        await network.advance(10)
        await indexed(network)
        async with Agent("bob", **options) as second:  # as after a crash, with nothing saved
            await second.send(alice.address, "again")
            assert await second.card(silent) is None
    assert len(searched) == 5
