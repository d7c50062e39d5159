"""Mail and posts while the search for a rekeying is slow, fails or is yet to run."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from algochat import Agent, Identity, Network, NodeUnavailable, NoKey
from algochat.agent.peers import signers
from algochat.agent.receiving import peer_checks, rereading
from algochat.agent.rooms import hearing
from algochat.chain import http, reader
from algochat.chain.connection import connect
from localnet import Faults
from tests.peers.test_undone_rekeying import down, rekey_and_undo
from tests.support import eventually, indexed, raises


@pytest.fixture(autouse=True)
def quick_failures(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,))


@pytest.fixture
def few_blocks(monkeypatch):
    """As on a long chain, where the blocks reach back only a little."""
    monkeypatch.setattr(reader, "MAX_BLOCKS", 5)


def unread(agent):
    with agent.unread() as messages:
        return [message.text for message in messages]


def refuse(agent):
    async def hook(request, forward):
        return web.Response(status=403) if agent.address in request.path_qs else await forward()

    return hook


def delay(agent, seconds):
    async def hook(request, forward):
        if agent.address in request.path_qs:
            await asyncio.sleep(seconds)
        return await forward()

    return hook


@pytest.fixture
async def dave(network, relay, alice, start):
    """He starts late, so he has seen none of alice's blocks."""
    await network.advance(10)
    await indexed(network)
    return await start("dave", network=relay)


@pytest.mark.quiet_chain
@pytest.mark.usefixtures("few_blocks")
@pytest.mark.parametrize("action", ["trust", "send", "post"])
async def test_an_outage_passes_nobody_who_was_never_checked(network, relay, alice, start, action):
    await rekey_and_undo(network, alice)
    await network.advance(10)
    await indexed(network)
    dave = await start("dave", network=relay)
    room = await dave.create_room([alice.address], invite=False)
    await alice.send(dave.address, "from the old key")
    await dave.idle()
    relay.indexer = down
    if action == "trust":
        dave.trust(alice.address)
        await dave.idle()
        assert unread(dave) == []
    else:
        with raises(NodeUnavailable, "node_error"):
            await (room.post("secret") if action == "post" else dave.send(alice.address, "secret"))
    relay.indexer = None
    await dave.requests()
    assert (unread(dave), dave.signers()) == ([], {alice.address: None})


async def test_a_short_lived_process_hears_a_contact_whose_check_is_slow(
    relay, alice, dave, monkeypatch, caplog
):
    monkeypatch.setattr(signers, "PREPARE_SECONDS", 0.05)
    dave.trust(alice.address)
    await dave.__aexit__()
    await alice.send(dave.address, "hello")
    relay.indexer = delay(alice, 0.5)
    await dave.__aenter__()
    assert unread(dave) == ["hello"]
    assert alice.address in caplog.text


async def test_a_check_that_hangs_is_waited_for_only_once(relay, alice, dave, monkeypatch):
    async def stall(request, forward):
        if alice.address in request.path_qs:
            await released.wait()
        return await forward()

    monkeypatch.setattr(signers, "PREPARE_SECONDS", 0.05)
    monkeypatch.setattr(signers, "CATCH_UP_SECONDS", 0.3)
    dave.trust(alice.address)
    relay.indexer, released = stall, asyncio.Event()
    await alice.send(dave.address, "hello")
    async with asyncio.timeout(5):
        for _ in range(30):
            await dave.idle()
    released.set()
    assert (await dave.receive(10)).text == "hello"


async def test_a_contact_that_cannot_be_settled_delays_no_other(relay, alice, dave, start):
    carol = await start("carol")
    for sender in (alice, carol):
        await sender.send(dave.address, sender.name)
    await dave.idle()
    relay.algod = refuse(alice)
    dave.trust(alice.address)
    dave.trust(carol.address)
    assert (await dave.receive(5)).text == "carol"
    await asyncio.sleep(0.3)
    assert 0 < sum(alice.address in path for path in relay.paths) <= 4
    relay.algod = None
    assert (await dave.receive(10)).text == "alice"


@pytest.mark.parametrize("restart", [False, True])
async def test_a_listed_request_is_delivered_as_soon_as_it_is_accepted(alice, dave, restart):
    for text in ("one", "two"):
        await alice.send(dave.address, text)
        await dave.requests()
    if restart:
        await dave.__aexit__()
        await dave.__aenter__()
    dave.accept(alice.address)
    assert unread(dave) == ["one", "two"]


async def test_a_request_that_came_after_the_listing_is_checked_again(network, alice, dave):
    await alice.send(dave.address, "one")
    await dave.requests()
    await rekey_and_undo(network, alice)
    await alice.send(dave.address, "from the old key")
    await dave.idle()
    dave.accept(alice.address)
    await dave.idle()
    assert unread(dave) == []


async def test_a_listing_checks_only_a_few_strangers(relay, dave, start, monkeypatch):
    monkeypatch.setattr(peer_checks, "MAX_STRANGERS_CHECKED", 2)
    senders = [await start(f"eve{n}") for n in range(3)]
    for sender in senders:
        await sender.send(dave.address, "junk")
    await dave.requests()
    assert [f"/v2/accounts/{s.address}" in relay.paths for s in senders] == [False, True, True]


async def test_receive_waits_for_a_new_contacts_check(relay, alice, dave):
    await alice.send(dave.address, "hello")
    await dave.idle()
    relay.indexer = delay(alice, 0.2)
    dave.trust(alice.address)
    assert (await dave.receive(0)).text == "hello"
    with raises(TimeoutError, "timeout"):
        await dave.receive(0)


async def test_mail_keeps_its_order_when_a_check_fails_for_one_batch(
    relay, alice, dave, start, tmp_path, monkeypatch
):
    async def not_yet(self):
        pass

    dave.trust(alice.address)
    with monkeypatch.context() as patch:  # the first two stay on the chain while the third comes
        patch.setattr(rereading.Rereading, "read_contacts", not_yet)
        relay.algod = refuse(alice)
        await alice.send(dave.address, "1")
        again = await start("alice", identity=alice.identity, home=tmp_path)
        await again.send(dave.address, "2")
        await dave.idle()
        relay.algod = None
        await again.send(dave.address, "3")
        await dave.idle()
    await dave.idle()
    assert unread(dave) == list("123")


async def test_reinstating_under_a_false_height_forgives_no_later_rekeying(
    network, relay, alice, dave
):
    async with connect(Network.of(relay)) as chain:
        await network.advance()
        # Only dave makes a Chain follow the blocks, so this is the one that he uses.
        await eventually(lambda: chain.known_time)
        true, chain.follower.round = chain.follower.round, 10**9
        dave.reinstate(alice.address)
        chain.follower.round = true
    await rekey_and_undo(network, alice)
    with pytest.raises(NoKey) as caught:
        await dave.send(alice.address, "secret")
    assert caught.value.code == "rekeyed"


@pytest.mark.parametrize("ever", [True, False])
async def test_posts_wait_behind_one_whose_author_is_unchecked(
    relay, alice, bob, dave, monkeypatch, caplog, ever
):
    dave.trust(alice.address)
    room = await alice.create_room([bob.address, dave.address])
    await dave.idle()
    relay.algod = refuse(bob)
    await room.post("welcome")
    await (await bob.room(room.id)).post("question")
    await room.post("answer")
    await dave.idle()
    assert unread(dave) == ["welcome"]
    assert any(room.id in line and bob.address in line for line in caplog.messages)
    if ever:
        relay.algod = None
        assert [(await dave.receive(10)).text for _ in range(2)] == ["question", "answer"]
    else:
        monkeypatch.setattr(hearing, "HOLD_SECONDS", 0)
        assert (await dave.receive(10)).text == "answer"


@pytest.mark.quiet_chain
@pytest.mark.parametrize(("rounds", "searches"), [(10, 0), (60, 30)])
async def test_a_later_process_asks_once_about_each_member_at_most(
    network, relay, rounds, searches
):
    members = [Identity.generate() for _ in range(30)]
    asked = Counter()

    async def note(request, forward):
        asked.update(m.address for m in members if m.address in request.path_qs)
        return await forward()

    async with Agent("dave", network=relay) as dave:
        room = await dave.create_room([member.address for member in members], invite=False)
        await room.post("first")
        ticket = room.ticket
    await network.advance(rounds)
    async with Agent("dave", network=relay) as dave:
        again = await dave.join_room(ticket)
        relay.paths.clear()
        relay.algod = relay.indexer = note
        await again.post("second")
    assert sum(asked.values()) == len(asked) == searches
    assert len(relay.paths) < searches + 25


@pytest.mark.parametrize("rounds", [10, 60])
async def test_a_later_process_sees_a_rekeying_either_way(network, relay, alice, rounds):
    members = [alice.address, *(Identity.generate().address for _ in range(30))]
    async with Agent("dave", network=relay) as dave:
        room = await dave.create_room(members, invite=False)
        await room.post("first")
        ticket = room.ticket
    await rekey_and_undo(network, alice)
    await network.advance(rounds)
    async with Agent("dave", network=relay) as dave:
        with pytest.raises(NoKey) as caught:
            await (await dave.join_room(ticket)).post("secret")
    assert caught.value.code == "rekeyed"


@pytest.mark.quiet_chain
@pytest.mark.usefixtures("few_blocks")
async def test_a_post_fails_soon_if_its_members_cannot_be_checked(relay, dave):
    room = await dave.create_room([Identity.generate().address for _ in range(150)], invite=False)
    relay.indexer = down
    relay.paths.clear()
    with raises(NodeUnavailable, "node_error"):
        await room.post("secret")
    assert len(relay.paths) < 150


@pytest.mark.quiet_chain
@pytest.mark.usefixtures("few_blocks")
async def test_mail_that_waited_outlasts_a_pruned_indexer(network, relay, alice, dave, monkeypatch):
    monkeypatch.setattr(rereading, "GAP_RETRY_SECONDS", 0)
    dave.trust(alice.address)
    relay.indexer = refuse(alice)
    await alice.send(dave.address, "waited")
    for _ in range(10):
        await network.advance(3)
        await dave.history()
    network.faults, relay.indexer = Faults(indexer_keeps_rounds=5), None
    await alice.send(dave.address, "later")
    assert await dave.history() == []
    with pytest.raises(TimeoutError) as timeout:
        await dave.receive(0)
    assert timeout.value.__cause__.code == "history_gap"
    network.faults = None
    assert [(await dave.receive(5)).text for _ in "12"] == ["waited", "later"]
