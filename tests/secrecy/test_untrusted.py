"""A node that hides a rotation or gives false rounds, and mail that is late or was left unread."""

import asyncio

from aiohttp import web

from algochat import BadInput, Identity, NodeUnavailable, NoKey, RecoveryPhrase, SendFailed
from algochat.agent.keys import upkeep
from algochat.agent.receiving import quota
from algochat.wire import epoch
from algochat.wire.places import bulletin
from tests.secrecy.conftest import DAY
from tests.secrecy.test_channels import exchange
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
