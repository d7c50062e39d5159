"""Whose key is whose: finding it, pinning it, and telling a copy from the original."""

import asyncio
import math

import pytest
from aiohttp import web

from algochat import Agent, BadInput, Identity, NodeUnavailable, NoKey
from algochat.agent.classic import opening
from algochat.agent.discovery import classic_keys
from localnet import Faults
from tests.peers.clients import Client, texts
from tests.support import count_rows, raises, raw_client, sent_by


@pytest.mark.parametrize(("form", "verified"), [(form, form in "BD") for form in "ABCD"])
async def test_each_announcement_is_found_and_only_a_signature_verifies(eve, alice, form, verified):
    await eve.announce(form)
    await eve.post(eve.address, b"a profile of more than thirty-two bytes, not a key")
    key = await alice.peer_key(eve.address)
    assert (key.fingerprint, key.verified) == (eve.fingerprint, verified)
    await alice.send(eve.address, "hello")
    assert await eve.mail() == [(None, "hello")]


async def test_a_key_from_an_envelope_is_verified_only_once_it_is_signed(eve, alice):
    await eve.say(alice, "hi")
    assert not (await alice.peer_key(eve.address)).verified
    await eve.announce("D")
    assert (await alice.peer_key(eve.address)).verified


async def test_a_key_is_found_however_deep(peer, eve, alice, monkeypatch):
    monkeypatch.setattr(classic_keys, "LOOK_FURTHER", 10)
    await peer.post(peer.address, bytes(range(32)))  # which only looks like a bare key
    await eve.flood(peer.address, 1100)
    await alice.send(peer.address, "hello")
    assert await peer.mail() == [(None, "hello")]


async def test_a_key_is_used_at_once_while_the_indexer_lags(network, eve, start, alice):
    await network.advance(80)
    network.faults = Faults(indexer_lag_seconds=math.inf)
    await eve.announce()
    carol = await start("carol")
    assert (await alice.send(eve.address, "hello")).mode == "classic"
    assert (await alice.send(carol.address, "hello")).mode == "channel"


async def test_a_key_that_cannot_be_encrypted_to_costs_nothing(eve, alice):
    await eve.post(eve.address, b"\1" + bytes(31))  # of small order, and kept by an indexer
    spent = alice.spending()
    with raises(NoKey, "no_key", match="nothing can be encrypted to"):
        await alice.send(eve.address, "hello")
    assert alice.spending() == spent


@pytest.mark.parametrize("announces", [None, "own", "copied"])
@pytest.mark.parametrize("trusted", ["neither", "author", "copier", "both"])
async def test_a_reposted_envelope_is_not_credited(peer, eve, alice, announces, trusted):
    for client, role in ((peer, "author"), (eve, "copier")):
        if trusted in (role, "both"):
            alice.trust(client.address)
    if announces:
        eve.keys = peer.keys if announces == "copied" else eve.keys
        await eve.announce("D")
    await eve.post(alice.address, await peer.say(alice, "4711"))
    await alice.requests()
    assert [(m.sender, m.text) for m in await alice.history()] == [(peer.address, "4711")]


async def test_a_copier_that_writes_first_does_not_take_the_key(network, peer, eve):
    async with Agent("alice", network=network) as alice:
        eve.keys = peer.keys
        await eve.announce("D")
        await eve.say(alice, "mine")
        assert [message.text for message in await alice.requests()] == ["mine"]
        alice.trust(peer.address)
    await eve.post(alice.address, await peer.say(alice, "4711"))
    async with alice:
        assert [(m.sender, m.text) for m in await alice.history()] == [(peer.address, "4711")]
        assert (await alice.peer_key(peer.address)).also_claimed_by == (eve.address,)
        assert not (await alice.peer_key(eve.address)).verified
        with raises(NoKey, "key_copied", match=peer.address):
            await alice.send(eve.address, "for eve")


async def test_a_copier_that_was_heard_first_gains_nothing_while_the_author_waits(
    network, peer, eve
):
    async with Agent("alice", network=network) as alice:
        eve.keys = peer.keys
        await eve.announce("D")
        alice.trust(eve.address)
        await alice.peer_key(eve.address)
    await eve.post(alice.address, await peer.say(alice, "4711"))
    async with alice:
        await alice.requests()
        assert [(m.sender, m.text) for m in await alice.history()] == [(peer.address, "4711")]


async def test_an_author_is_heard_when_a_copy_lands_just_before(network, peer, eve):
    async with Agent("alice", network=network) as alice:
        alice.trust(peer.address)
        await alice.peer_key(peer.address)
    await eve.post(alice.address, note := peer.seal(alice, "4711"))
    await peer.post(alice.address, note)
    async with alice:
        message = await alice.receive(timeout=30)
        assert (message.sender, await alice.history()) == (peer.address, [message])


async def test_the_user_can_overrule_who_showed_a_key_first(peer, eve, alice):
    owner, copier = eve, peer  # the copy got on chain first
    owner.keys = copier.keys
    await owner.announce()
    await alice.peer_key(copier.address)
    with raises(NoKey, "key_copied"):
        await alice.send(owner.address, "hello")
    alice.accept_key(owner.address, owner.fingerprint)
    await alice.send(owner.address, "hello")
    with raises(NoKey, "key_copied"):
        await alice.send(copier.address, "hello")


async def test_our_own_envelope_and_key_are_not_credited_to_another(network, peer, alice):
    await alice.send(peer.address, "ours")
    await peer.post(alice.address, (await sent_by(network, alice))[0]["note"])
    assert await texts(alice) == []
    mirror = await Client.new(network)
    mirror.keys = alice.identity
    await mirror.announce("D")
    with raises(NoKey, "key_copied"):
        await alice.send(mirror.address, "hello")


@pytest.mark.parametrize("trusted", ["before", "after"])
async def test_an_envelope_under_a_key_that_is_not_the_senders_own(eve, alice, trusted):
    await eve.announce("D")
    if trusted == "before":
        alice.trust(eve.address)
    eve.keys = Identity.generate()
    await eve.say(alice, "someone else's")
    await alice.history()
    alice.trust(eve.address)
    eve.keys = eve.identity
    await eve.say(alice, "her own")
    assert (await alice.receive(timeout=30)).text == "her own"
    assert [message.text for message in await alice.history()] == ["her own"]


@pytest.mark.parametrize("shown_in", ["announcement", "message"])
async def test_a_changed_key_is_reported_and_waits_for_the_user(peer, alice, caplog, shown_in):
    alice.trust(peer.address, "pat")
    await alice.send("pat", "hello")
    old, peer.keys = peer.fingerprint, Identity.generate()
    await (peer.announce("D") if shown_in == "announcement" else peer.say(alice, "new phone"))
    spent = alice.spending()
    with raises(NoKey, "key_changed", match=f"from {old} to {peer.fingerprint}"):
        await alice.send("pat", "secret")
    key = await alice.peer_key("pat")
    assert (key.fingerprint, key.changed_to) == (old, peer.fingerprint)
    assert (await texts(alice), alice.spending()) == ([], spent)
    assert peer.fingerprint in caplog.text

    with raises(BadInput, "wrong_fingerprint"):
        alice.accept_key("pat", "0000 0000 0000 0000")
    alice.accept_key("pat", peer.fingerprint.lower().replace(" ", ":"))
    assert await texts(alice) == (["new phone"] if shown_in == "message" else [])
    await alice.send("pat", "welcome")
    key = await alice.peer_key("pat")
    assert (key.fingerprint, key.verified) == (peer.fingerprint, shown_in == "announcement")


async def test_a_card_with_another_key_is_a_change_too(peer, start, alice):
    peer.keys = Identity.generate()
    await peer.announce("D")
    await alice.send(peer.address, "hello")
    upgraded = await start("upgraded", identity=peer.identity)
    with raises(NoKey, "key_changed"):
        await alice.send(peer.address, "secret")
    alice.accept_key(peer.address, peer.fingerprint)
    await alice.send(peer.address, "to the old key")
    assert (await peer.mail())[-1] == (None, "to the old key")
    alice.accept_key(peer.address, upgraded.fingerprint)
    assert (await alice.send(peer.address, "secret")).mode == "channel"
    assert (await alice.peer_key(peer.address)).verified


async def test_a_strangers_mail_causes_no_look_up(network, relay, peer, start):
    alice = await start("alice", network=relay)
    asked = []

    async def note(request, forward):
        asked.append(request.query.get("address"))
        return await forward()

    relay.indexer = note
    await network.advance(80)
    await peer.say(alice, "hello")
    await alice.idle()
    assert set(asked) <= {None, alice.address}
    for _ in range(2):  # listing it costs one search for rekeyings, once
        assert [message.text for message in await alice.requests()] == ["hello"]
        assert asked.count(peer.address) == 1


async def test_a_slow_look_up_holds_only_that_senders_mail(
    network, relay, peer, start, monkeypatch
):
    monkeypatch.setattr(opening, "PREPARE_SECONDS", 0.01)
    await network.advance(80)
    alice, bob = await start("alice", network=relay), await start("bob")
    alice.trust(peer.address)
    alice.trust(bob.address)
    answer = asyncio.Event()

    async def stall(request, forward):
        if request.query.get("address") == peer.address:
            await answer.wait()
        return await forward()

    relay.indexer = stall
    await peer.say(alice, "one")
    await peer.say(alice, "two")
    await bob.send(alice.address, "quick")
    assert (await alice.receive(timeout=30)).text == "quick"
    answer.set()
    assert [(await alice.receive(timeout=30)).text for _ in range(2)] == ["one", "two"]


async def test_known_peers_outlast_an_indexer_outage(
    network, relay, peer, eve, start, monkeypatch, skill
):
    monkeypatch.setattr("algochat.chain.http.BACKOFF_SECONDS", (0,))
    alice, bob = await start("alice", network=relay), await start("bob", skills=[skill])
    await alice.peer_key(peer.address)
    await alice.find(skill=skill)
    async with raw_client(relay, alice.identity) as client:
        await client.signers.check([peer.address, bob.address], network.round)
    with raises(NoKey, "no_key", match="published no key"):
        await alice.send(eve.address, "hello")

    async def down_for_others(request, forward):
        is_own = request.query.get("address", alice.address) == alice.address
        return await forward() if is_own else web.Response(status=503)

    relay.indexer = down_for_others
    await network.advance(1100)  # more than algod's blocks can stand in for
    assert (await alice.send(peer.address, "hello")).mode == "classic"
    assert (await alice.send(bob.address, "hello")).mode == "channel"
    for attempt in (alice.send(eve.address, "hello"), alice.find(skill=skill)):
        with raises(NodeUnavailable, "node_error"):
            await attempt


async def test_an_owner_whose_key_was_shown_first_by_another_loses_no_mail(eve, alice):
    """Its key is the same on every network, so another can learn it before it arrives."""
    owner = await Client.new(eve.net)
    eve.keys = owner.keys
    await eve.say(alice, "squatting")
    alice.trust(owner.address)
    await owner.say(alice, "one")
    assert await texts(alice) == []
    await owner.say(alice, "two")
    assert await texts(alice) == []
    alice.accept_key(owner.address, owner.fingerprint)
    assert (await texts(alice), alice.held()) == (["one", "two"], {})


async def test_a_copy_that_lands_first_does_not_reorder_the_authors_mail(network, peer, eve):
    async with Agent("alice", network=network) as alice:
        alice.trust(peer.address)
        await alice.peer_key(peer.address)
    await eve.post(alice.address, note := peer.seal(alice, "one"))
    await peer.post(alice.address, note)
    await peer.say(alice, "two")
    async with alice:
        assert [(await alice.receive(timeout=30)).text for _ in range(2)] == ["one", "two"]


async def test_an_envelope_that_is_no_message_leaves_nothing_in_the_store(network, eve, alice):
    await eve.say(alice, '{"type":"key-publish"}')
    await alice.history()
    assert count_rows(network, alice, "key_claims", f"address = '{eve.address}'") == 0


async def test_a_copiers_dispute_reads_neither_sides_history(network, relay, peer, eve, start):
    alice = await start("alice", network=relay)
    alice.trust(peer.address)
    await alice.peer_key(peer.address)
    known_by, asked = network.round, []

    async def note(request, forward):
        if request.query.get("address") in (peer.address, eve.address):
            asked.append((request.query["address"], int(request.query["max-round"]) <= known_by))
        return await forward()

    await network.advance(80)
    await alice.history()
    relay.indexer, eve.keys = note, peer.keys
    await eve.say(alice, "mine")
    assert await alice.requests() == []
    assert set(asked) <= {(eve.address, True)}
    assert (await alice.peer_key(peer.address)).also_claimed_by == (eve.address,)
