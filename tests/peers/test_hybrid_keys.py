"""Announcing the ML-KEM key, finding others', and never stepping down to classic mail unasked."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from aiohttp import web

from algochat import Agent, Identity, NodeUnavailable, NoKey
from algochat.address import decode_address
from algochat.agent.classic import hybrid_sealing
from algochat.wire.announcement import kem_announcement, kem_key_shown_by
from algochat.wire.payment import Payment
from localnet import Faults, Localnet
from tests.peers.clients import HybridClient, hiding
from tests.support import MAINNET, funded, on_chain, raises, sent_by, store_of
from tests.wire.test_hybrid import OURS, upstream


async def to_self(network, agent):
    """The lengths of its notes to itself, oldest first."""
    sent = reversed(await sent_by(network, agent))
    return [len(t["note"]) for t in sent if t["payment-transaction"]["receiver"] == agent.address]


def forget_announcing(network, agent):
    """Leave the store as the upgrade from a release with no ML-KEM key does."""
    with closing(sqlite3.connect(store_of(network, agent))) as db, db:
        db.execute("UPDATE announced SET has_kem_key = 0")


@pytest.fixture
def fail_fast(monkeypatch):
    monkeypatch.setattr("algochat.chain.http.BACKOFF_SECONDS", (0,))


@pytest.mark.parametrize("source", ["upstream", "ours"])
def test_the_announcement_of_an_ml_kem_key(source):
    case = OURS["announcement"] if source == "ours" else upstream("announcement")
    identity, note = Identity(bytes.fromhex(case["seed"])), bytes.fromhex(case["signed_note"])
    own, other = decode_address(identity.address), bytes.fromhex(case["other_address"])

    def shown(note, sender=own, receiver=own):
        return kem_key_shown_by(Payment({"snd": sender, "rcv": receiver, "note": note}, b""))

    assert kem_announcement(identity) == note
    assert shown(note) == shown(note[:1189]) == identity.kem_key
    for wrong in (note[:-1], note + b"\0", note[:1188], b"ACPQ\x02" + note[5:], note[:-1] + b"?"):
        assert shown(wrong) is None
    assert shown(note, other, other) is shown(note, receiver=other) is None


@pytest.mark.parametrize(
    ("consensus", "with_card", "without"),
    [("v42", [1253, 228, 96, 99], [1253, 228, 96]), ("v41", [228, 99], [228, 96])],
)
async def test_what_is_announced_and_in_which_order(consensus, with_card, without):
    async with Localnet(consensus=consensus) as net:
        for _ in range(2):  # a second start posts nothing
            async with Agent("alice", network=net) as alice:
                assert await to_self(net, alice) == with_card
        assert len({txn["group"] for txn in await sent_by(net, alice)}) == 1
        async with Agent("bob", network=net, publish=False) as bob:
            client = await HybridClient.new(net)
            await client.post(client.address, client.keys.classic_key)
            assert (await bob.send(client.address, "hello")).mode == "classic"
            assert await to_self(net, bob) == without


async def test_an_agent_that_lacks_the_key_announces_once_if_its_budget_allows(caplog):
    async with Localnet(genesis=MAINNET) as net:
        again = partial(Agent, "alice", network=net, identity=await funded(net))
        async with again(budget="1 ALGO") as alice:
            await alice.idle()
        forget_announcing(net, alice)
        for budget in (None, "9000 microALGO"):
            caplog.clear()
            async with again(budget=budget):
                assert "may not find this agent's keys" in caplog.text
        async with again(budget="1 ALGO", publish=False):
            assert len(await to_self(net, alice)) == 4
        for _ in range(2):
            async with again(budget="1 ALGO") as alice:
                assert await to_self(net, alice) == [1253, 228, 96, 99] * 2
                assert alice.spending().microalgos == 5068 + 4023


async def test_a_card_comes_first_and_classic_only_when_asked(raven, alice, bob):
    assert (await alice.send(bob.address, "hello")).mode == "channel"
    assert (await alice.send(raven.address, "hello")).mode == "hybrid"
    assert (await alice.send(raven.address, "hello", classic=True)).mode == "classic"
    with raises(NoKey, "classic_only"):
        await alice.send(raven.address, b"a file")
    async with Agent("raven", network=raven.net, identity=raven.identity):
        assert await alice.card(raven.address)
    assert (await alice.send(raven.address, "hello")).mode == "channel"


async def test_a_classic_peer_that_upgrades_gets_hybrid_mail(network, raven, peer, alice):
    assert (await alice.send(peer.address, "hello")).mode == "classic"
    await HybridClient(network, peer.identity).announce()
    assert (await alice.send(peer.address, "hello")).mode == "hybrid"


@pytest.mark.parametrize("form", "ACD")
async def test_an_unsigned_key_is_found_however_deep(network, raven, eve, alice, form):
    client = await HybridClient.new(network)
    await client.post(client.address, kem_announcement(client.keys)[:1189])
    await eve.flood(client.address, 1100)
    await eve.post(client.address, kem_announcement(eve.keys)[:1189])
    await client.post(client.address, kem_announcement(eve.keys))  # signed by another
    await client.announce_classic(form)
    receipt = await alice.send(client.address, "hello")
    assert await client.mail() == [(receipt.txid, "hello")]


async def test_a_key_that_is_not_valid_stops_the_send(raven, alice):
    await raven.post(raven.address, b"ACPQ\x01" + b"\xff" * 1184)
    with raises(NoKey, "no_key", match="nothing can be encrypted"):
        await alice.send(raven.address, "hello")


async def test_a_changed_classic_key_ends_the_session(raven, alice):
    await alice.send(raven.address, "hello")
    raven.keys = Identity.generate()
    await raven.say(alice, "under a new key")
    await alice.idle()
    with raises(NoKey, "key_changed"):
        await alice.send(raven.address, "hello")
    await raven.post(raven.address, kem_announcement(raven.keys)[:1189])
    alice.accept_key(raven.address, raven.fingerprint)
    assert (await alice.receive(30)).text == "under a new key"
    await alice.send(raven.address, "hello")
    _, handshake, *_ = await sent_by(raven.net, alice)
    assert handshake["note"][34:66] == raven.keys.classic_key


async def test_a_send_in_a_session_searches_for_no_key(network, raven, relay, start):
    async with Agent("alice", network=relay) as alice:
        await alice.send(raven.address, "hello")
    await network.advance(1100)  # more than algod's blocks can stand in for
    alice, searches = await start("alice", network=relay), []

    async def record(request, forward):
        is_for_others = request.query.get("address", alice.address) != alice.address
        if is_for_others and "rekey-to" not in request.query:
            searches.append(request.query)
        return await forward()

    relay.indexer = record
    assert (await alice.send(raven.address, "after a restart")).transactions == 1
    assert searches == []
    other = await HybridClient.new(network)
    with raises(NoKey, "no_key"):
        await alice.send(other.address, "hello")
    assert searches


@pytest.mark.parametrize("evidence", ["to us", "to another"])
async def test_an_indexer_that_hides_the_key_gets_no_classic_mail(
    network, raven, relay, start, bob, evidence
):
    if evidence == "to another":
        await raven.say(bob, "hello")
    await network.advance(1100)
    carol = await start("carol", network=relay)
    relay.indexer = hiding(b"ACPQ")
    if evidence == "to us":
        assert (await carol.send(raven.address, "nothing shows better")).mode == "classic"
        await raven.say(carol, "hello")
        await carol.idle()
    with raises(NoKey, "hybrid_key_missing"):
        await carol.send(raven.address, "hello")
    relay.indexer = None
    assert (await carol.send(raven.address, "hello")).mode == "hybrid"


async def test_a_restored_home_is_not_stepped_down(network, raven, relay, start, alice, tmp_path):
    await alice.send(raven.address, "hello")
    await network.advance(1100)
    again = await start("alice", identity=alice.identity, home=tmp_path, network=relay)
    relay.indexer = hiding(b"ACPQ")
    with raises(NoKey, "hybrid_key_missing"):
        await again.send(raven.address, "hello")


async def test_a_failed_search_is_not_taken_for_a_classic_client(
    network, raven, relay, start, fail_fast
):
    alice = await start("alice", network=relay)
    alice.trust(raven.address)
    await raven.post(alice.address, raven.seal(alice, "classic, which pins its key"))
    await alice.receive(30)
    await network.advance(1100)

    async def down(request, forward):
        is_search = request.query.get("address") == raven.address
        return web.Response(status=503) if is_search else await forward()

    relay.indexer = down
    with raises(NodeUnavailable, "node_error"):
        await alice.send(raven.address, "hello")
    assert not [
        t for t in await on_chain(network, address=raven.address) if t["sender"] == alice.address
    ]


@pytest.mark.localnet_only("a lagging indexer")
async def test_a_key_that_the_indexer_has_not_reached_is_found(network, raven, peer, alice):
    assert (await alice.send(peer.address, "hello")).mode == "classic"
    network.faults = Faults(indexer_lag_rounds=20)
    await HybridClient(network, peer.identity).announce()
    await network.advance(10)
    assert (await alice.send(peer.address, "hello")).mode == "hybrid"


@pytest.mark.localnet_only("a pruned indexer")
async def test_a_handshake_that_a_pruned_indexer_still_shows_stops_classic_mail(
    network, raven, alice, bob
):
    await network.advance(1100)
    await raven.say(bob, "hello")
    await alice.send(raven.address, "this once", classic=True)
    await alice.idle()
    network.faults = Faults(indexer_keeps_rounds=50)
    with raises(NodeUnavailable, "history_gap"):
        await alice.send(raven.address, "hello")


async def test_a_card_whose_key_is_refused_does_not_end_hybrid_mail(
    network, raven, alice, monkeypatch
):
    monkeypatch.setattr(hybrid_sealing, "SESSION_ROUNDS", 0)
    client = await HybridClient.new(network)
    client.keys = Identity.generate()
    await client.post(client.address, kem_announcement(client.keys)[:1189])
    await client.announce_classic()
    await alice.send(client.address, "before")
    async with Agent("client", network=network, identity=client.identity):
        await alice.card(client.address)
    alice.accept_key(client.address, client.fingerprint)
    receipt = await alice.send(client.address, "after")
    assert (await client.mail())[-1] == (receipt.txid, "after")


def searches_for(relay, address):
    """A list that gets the first round of each search of the address's payments."""
    firsts = []

    async def record(request, forward):
        if request.query.get("address") == address and "rekey-to" not in request.query:
            firsts.append(int(request.query.get("min-round", 0)))
        return await forward()

    relay.indexer = record
    return firsts


async def test_rounds_that_showed_no_key_are_not_searched_at_every_start(network, peer, relay):
    firsts, starts = searches_for(relay, peer.address), []
    for _ in range(3):
        firsts.clear()
        await network.advance(20)
        starts.append(network.round)
        async with Agent("alice", network=relay) as alice:
            await alice.send(peer.address, "hello")
    assert min(firsts) >= starts[1]


@pytest.mark.localnet_only("a pruned indexer")
async def test_a_pruned_history_is_not_searched_for_every_send(network, peer, relay, start):
    async with Agent("alice", network=network) as alice:
        await alice.send(peer.address, "as an earlier release did", classic=True)
        await network.advance(1100)
        await alice.send(peer.address, "and lately", classic=True)
    network.faults = Faults(indexer_keeps_rounds=50)
    alice, firsts = await start("alice", network=relay), searches_for(relay, peer.address)
    for is_first in (True, False):
        firsts.clear()
        assert (await alice.send(peer.address, "hello")).mode == "classic"
        assert (1 in firsts) == is_first


async def test_processes_that_start_together_announce_once(network, raven, start):
    processes = [await start("alice", publish=False) for _ in range(3)]
    await asyncio.gather(*(each.send(raven.address, "hello") for each in processes))
    assert await to_self(network, processes[0]) == [1253, 228, 96]


async def test_an_announcement_that_a_crash_left_unsent_is_not_made_twice(network, raven, relay):
    async with Agent("alice", network=network) as alice:
        await alice.idle()
    forget_announcing(network, alice)
    posted = asyncio.Event()

    async def hold(request, forward):
        if request.method == "POST":
            posted.set()
            return web.Response(status=503)
        return await forward()

    relay.algod = hold
    starting = asyncio.create_task(Agent("alice", network=relay).__aenter__())
    await posted.wait()
    starting.cancel()
    await asyncio.wait([starting])
    async with Agent("alice", network=network):
        assert await to_self(network, alice) == [1253, 228, 96, 99] * 2


async def test_an_unsigned_key_from_another_client_does_not_stand_for_ours(network, raven, alice):
    await alice.idle()
    forget_announcing(network, alice)
    await HybridClient(network, alice.identity).post(
        alice.address, kem_announcement(alice.identity)[:1189]
    )
    async with Agent("alice", network=network):
        assert (await to_self(network, alice))[-5:] == [1189, 1253, 228, 96, 99]


async def test_a_key_that_one_indexer_hid_is_found_through_the_next(
    network, raven, relay, start, bob
):
    await network.advance(1100)
    carol = await start("carol", network=relay)
    relay.indexer = hiding(b"ACPQ")
    assert (await carol.send(raven.address, "nothing shows better")).mode == "classic"
    await raven.say(bob, "hello")
    with raises(NoKey, "hybrid_key_missing"):
        await carol.send(raven.address, "hello")
    relay.indexer = None
    assert (await carol.send(raven.address, "hello")).mode == "hybrid"


async def test_classic_mail_that_was_asked_for_once_does_not_go_on_in_an_outage(
    network, raven, peer, relay, start, fail_fast
):
    alice = await start("alice", network=relay)
    await alice.send(raven.address, "this once", classic=True)
    await alice.send(peer.address, "which finds no ML-KEM key")
    await network.advance(1100)
    await alice.idle()

    async def down(request, forward):
        is_search = request.query.get("address") in (raven.address, peer.address)
        is_down = is_search and "rekey-to" not in request.query
        return web.Response(status=503) if is_down else await forward()

    relay.indexer = down
    with raises(NodeUnavailable, "node_error"):
        await alice.send(raven.address, "hello")
    assert (await alice.send(peer.address, "hello")).mode == "classic"


async def test_a_card_whose_key_is_refused_gets_no_classic_answer_to_hybrid_mail(
    network, raven, alice
):
    client = await HybridClient.new(network)
    client.keys = Identity.generate()
    await client.announce_classic()
    alice.trust(client.address)
    await client.say(alice, "hello")
    message = await alice.receive(30)
    async with Agent("client", network=network, identity=client.identity):
        await alice.card(client.address)
    alice.accept_key(client.address, client.fingerprint)
    with raises(NoKey, "hybrid_key_missing"):
        await message.reply("hello")


@pytest.mark.localnet_only("a pruned indexer")
@pytest.mark.parametrize("has_card", [False, True])
async def test_a_pruned_indexer_does_not_stop_an_announcement(
    network, raven, start, tmp_path, has_card
):
    alice = await start("alice", publish=False)
    await alice.peer_key(raven.address)
    await network.advance(1100)
    if has_card:
        await start("alice", identity=alice.identity, home=tmp_path)
    await alice.idle()
    forget_announcing(network, alice)
    network.faults = Faults(indexer_keeps_rounds=50)
    await alice.send(raven.address, "hello")
    network.faults = Faults()
    expected = [1253, 228, 96, 99] * 2 if has_card else [1253, 228, 96]
    assert await to_self(network, alice) == expected
