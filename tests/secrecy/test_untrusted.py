"""A node that hides a rotation or gives false rounds, and mail that is late or was left unread."""

import asyncio
import json

import pytest
from aiohttp import web

from algochat import BadInput, Identity, NodeUnavailable, NoKey, RecoveryPhrase, SendFailed
from algochat.agent.keys import upkeep
from algochat.agent.receiving import quota
from algochat.wire import channel, epoch, pieces
from algochat.wire.payload import Payload
from algochat.wire.places import bulletin
from algochat.wire.sealed import Frame, Route
from localnet import Faults
from tests.peers.clients import hiding as hiding_notes
from tests.secrecy.conftest import DAY
from tests.secrecy.test_channels import exchange
from tests.secrecy.test_rooms import said, start_all
from tests.support import Relay, eventually, pay, raises, sent_by


def hiding(address):
    """A Relay's hook for an indexer that has nothing new for an address."""

    async def hook(request, forward):
        is_hidden = address in str(request.url)
        return await (forward(**{"note-prefix": "/w=="}) if is_hidden else forward())

    return hook


async def test_mail_under_a_hidden_rotation_is_counted_and_the_phrase_opens_it(world):
    async with Relay(world.net) as relay:
        alice, bob = await world.start("alice"), await world.start("bob")
        await exchange(alice, bob, "Monday")
        await world.stop("alice")
        [bob] = await world.next_day("bob")
        await world.stop("bob")
        world.clock.shift(-DAY)  # so that alice keeps her own key
        relay.indexer = hiding(bulletin(bob.address))
        alice = await world.start("alice", network=relay)
        await alice.send(bob.address, "To the old key")

        bob = await world.start("bob")
        assert bob.keys.sealed() == {alice.address: 1}
        alice = await world.start("alice", network=relay)  # and reads the channel that bob opened
        await alice.send(bob.address, "To the new key")
        assert (await bob.receive(10)).text == "To the new key"

        await alice.keys.rotate()
        with raises(NoKey, "key_hidden"):
            await alice.send(bob.address, "Never to the old key again")
        await world.stop("alice")

    bob = await world.start("bob", recovery=world.phrases["bob"])
    assert ((await bob.receive(10)).text, bob.keys.sealed()) == ("To the old key", {})


async def test_a_node_that_hides_every_epoch_gets_no_mail_sealed_to_the_seed(world):
    bob = await world.start("bob")
    await world.net.advance(1100)
    async with Relay(world.net) as relay:
        relay.indexer = hiding_notes(epoch.PREFIX)
        alice = await world.start("alice", protected=False, network=relay)
        with raises(NoKey, "key_hidden"):
            await alice.send(bob.address, "Hello")
        await world.stop("alice")


async def test_nothing_is_signed_while_a_protected_peers_bulletin_cannot_be_read(world):
    async def down(request, forward):
        is_read = "/v2/blocks/" in request.path or bulletin(bob.address) in str(request.url)
        return web.json_response({}, status=400) if is_read else await forward()

    async with Relay(world.net) as relay:
        alice, bob = await world.start("alice"), await world.start("bob")
        await exchange(alice, bob, "Monday")
        await world.stop("alice")
        await world.passes(0, 100)
        alice = await world.start("alice", network=relay)
        relay.algod = relay.indexer = down
        count = len(await sent_by(world.net, alice))
        with raises(NodeUnavailable, "node_error"):
            await alice.send(bob.address, "Tuesday")
        assert len(await sent_by(world.net, alice)) == count
        await world.stop("alice")


async def test_a_message_that_waited_past_its_key_is_not_signed_again(world):
    """The second waits behind the first, which the node holds for longer than a key is kept."""
    held, release = asyncio.Event(), asyncio.Event()

    async def hold(request, forward):
        if request.method == "POST":
            held.set()
            await release.wait()
        return await forward()

    async with Relay(world.net) as relay:
        alice, bob = await world.start("alice", network=relay), await world.start("bob")
        await exchange(alice, bob, "Monday")
        relay.algod = hold
        first = asyncio.create_task(alice.send(bob.address, "First", pay="1 ALGO"))
        await held.wait()
        second = asyncio.create_task(alice.send(bob.address, "Second", pay="1 ALGO"))
        await asyncio.sleep(0.3)
        await world.net.advance(epoch.LANDING_ROUNDS + 1)
        await alice.history()
        release.set()
        for send in (first, second):
            with raises(SendFailed, "expired"):
                await send
        assert [m.status for m in await alice.history()][-2:] == ["expired", "expired"]
        await alice.send(bob.address, "Third")
        assert (await bob.receive(10)).text == "Third"
        await world.stop("alice")


async def test_a_thief_cannot_use_up_the_numbers_and_its_own_key_stops_the_home(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    protection, place = RecoveryPhrase.generate().protection, bulletin(bob.address)

    async def post_epoch(number):
        note = epoch.EpochNote.of(
            number, Identity.generate(), protection, bob.genesis_hash, bob.address
        )
        await pay(world.net, Identity(world.seeds["bob"]), place, *note.notes(4096))

    await post_epoch(2**64 - 1)
    assert await exchange(alice, bob, "It does not count") == {True}
    await post_epoch(world.net.round)
    with raises(BadInput, "recovery_needed", "stolen"):
        await bob.receive(10)


async def test_a_strangers_overflow_keeps_no_key_alive_and_the_phrase_opens_it(world, monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ONE", quota.Load(2, 1 << 20))
    bob, stranger = await world.start("bob"), await world.start("stranger", trusting=False)
    for n in range(4):
        await stranger.send(bob.address, f"{n}")
    await bob.keys.rotate()
    [bob] = await world.next_day("bob")
    assert bob.keys.status().old_keys == 0

    monkeypatch.setattr(upkeep, "CHECK_SECONDS", 0.02)
    bob.trust(stranger.address)
    await bob.idle()
    await eventually(lambda: bob.keys.sealed() == {stranger.address: 2})
    bob = await world.start("bob", recovery=world.phrases["bob"])
    assert [(await bob.receive(10)).text for _ in range(4)] == ["0", "1", "2", "3"]


def behind(rounds):
    """One node behind a load balancer is a block or two late."""

    async def hook(request, forward):
        answer = await forward()
        if not request.path.endswith("/transactions/params"):
            return answer
        params = json.loads(answer.body)
        params["last-round"] -= rounds
        return web.json_response(params)

    return hook


async def test_a_node_that_trails_the_first_roster_shows_no_post_to_a_newcomer(world):
    async with Relay(world.net) as relay:
        alice = await world.start("alice", network=relay)
        bob, carol = await start_all(world, "bob", "carol")
        room = await alice.create_room([bob.address])
        relay.algod = behind(2)
        await room.post("Before carol")
        relay.algod = None
        await room.invite([carol.address])
        seen = await said(carol)
        await world.stop("alice")
    assert seen == []


async def test_a_node_that_trails_a_roster_hides_no_later_post_from_a_newcomer(world):
    async with Relay(world.net) as relay:
        alice = await world.start("alice", network=relay)
        bob, carol = await start_all(world, "bob", "carol")
        room = await alice.create_room([bob.address])
        await room.invite([carol.address])
        relay.algod = behind(2)
        await room.post("Welcome, carol")
        relay.algod = None
        seen = await said(carol)
        await world.stop("alice")
    assert seen == ["Welcome, carol"]


@pytest.mark.parametrize("ahead", [0, 2])
async def test_a_channel_that_a_thief_opens_with_no_note_stops_the_home(world, ahead):
    alice, bob = await start_all(world, "alice", "bob")
    await world.net.advance(2)
    [note] = [
        t["note"] for t in await sent_by(world.net, alice) if t["note"].startswith(epoch.PREFIX)
    ]
    hers = epoch.EpochNote.decode(pieces.join(epoch.PREFIX, [note]))
    route = Route(bob.genesis_hash, bob.address, alice.address)
    epochs = (bob.keys.status().epoch + ahead, hers.number)
    seal = channel.offer(Identity.generate(), route, bytes(16), hers.hybrid_key, epochs)
    notes = seal.seal(route, Frame(bytes(8), 0, 0, Payload.of("Hi").encode()), 4096)
    await pay(world.net, Identity(world.seeds["bob"]), alice.address, *notes)
    with raises(BadInput, "recovery_needed", "stolen"):
        await bob.receive(10)

    assert (await alice.receive(10)).text == "Hi"
    bob = await world.start("bob", recovery=world.phrases["bob"])  # which must end that channel
    assert await exchange(alice, bob, "For bob alone") == {True}


async def post_invalid_epoch(world, name):
    agent = world.running[name]
    await world.stop(name)
    await world.net.advance(2)
    note = epoch.EpochNote(world.net.round, b"\xff" * 1216, bytes(1168))
    await pay(world.net, Identity(world.seeds[name]), bulletin(agent.address), *note.notes(4096))


async def test_a_members_invalid_epoch_does_not_stop_the_owner_posting(world):
    alice, bob, carol = await start_all(world, "alice", "bob", "carol")
    room = await alice.create_room([bob.address, carol.address])
    await post_invalid_epoch(world, "bob")
    await world.passes(8 * DAY)
    await room.post("Next week")
    assert (len(room.addresses), await said(carol)) == (2, ["Next week"])
    with raises(NoKey, "no_key", bob.address):
        await alice.send(bob.address, "Hello")


async def test_an_idle_contact_can_be_written_to_through_a_pruned_indexer(world):
    await world.net.fund(Identity.generate().address, 100_000)
    await world.net.advance(4000)
    alice, bob = await start_all(world, "alice", "bob")
    await exchange(alice, bob, "Monday")
    world.net.faults = Faults(keep_blocks=1000, indexer_keeps_rounds=4000)
    for _ in range(10):  # both run often enough to miss nothing of their own
        await world.stop("alice", "bob")
        await world.net.fund(Identity.generate().address, 100_000)  # others use the chain too
        await world.net.advance(1000)
        alice, bob = await start_all(world, "alice", "bob")
    await alice.send(bob.address, "Later")
    assert (await bob.receive(10)).text == "Later"
