"""Protecting an identity, rotating its keys, and restoring it."""

import asyncio
import shutil

import pytest

from algochat import Agent, BadInput, RecoveryPhrase, SendFailed
from algochat.agent.keys import upkeep
from algochat.store.keystore import Keystore
from algochat.wire import epoch
from localnet import Localnet
from tests.secrecy.conftest import DAY
from tests.support import eventually, fees_paid, raises, sent_by


async def texts(agent):
    return [message.text for message in await agent.history()]


async def exchange(alice, bob, text):
    """One message each way. Returns whether each is forward secret, as both ends see it."""
    receipt = await alice.send(bob.address, text)
    sent, heard = alice.message(receipt.txid), await bob.receive(10)
    await heard.reply(f"Re: {text}")
    answer = await alice.receive(10)
    assert (heard.text, answer.text) == (text, f"Re: {text}")
    return {message.forward_secret for message in (sent, heard, answer)}


async def test_mail_is_forward_secret_only_if_both_ends_are_protected(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    carol, dave = [await world.start(name, protected=False) for name in ("carol", "dave")]
    assert await exchange(alice, bob, "Both") == {True}
    assert await exchange(alice, carol, "Only the opener") == {False}
    assert await exchange(dave, bob, "Only the receiver") == {False}
    assert await exchange(carol, dave, "Neither") == {False}
    assert (alice.keys.status().protected, carol.keys.status().protected) == (True, False)


async def test_an_idle_agent_pays_nothing_and_a_stranger_cannot_make_it_pay(world):
    alice, stranger = await world.start("alice"), await world.start("stranger", trusting=False)
    before = await fees_paid(world.net, alice)
    await stranger.send(alice.address, "Pay to rotate")
    for _ in range(2):
        [alice] = await world.next_day("alice")
    assert await fees_paid(world.net, alice) == before

    alice.trust(stranger.address)
    assert (await alice.receive(10)).text == "Pay to rotate"
    [alice] = await world.next_day("alice")
    assert await fees_paid(world.net, alice) == before + 1140


async def test_an_active_day_costs_one_rotation_and_one_opening(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    for day in range(3):
        before = len(await sent_by(world.net, alice)), await fees_paid(world.net, alice)
        alice, bob = await world.next_day("alice", "bob")
        for _ in range(3):
            await alice.send(bob.address, "Hello")
            await bob.receive(10)
        assert len(await sent_by(world.net, alice)) - before[0] == 3 + bool(day)
        assert await fees_paid(world.net, alice) - before[1] == 3000 + 52 + 1140 * bool(day)


async def test_a_running_agent_rotates_and_deletes_by_itself(world, monkeypatch):
    monkeypatch.setattr(upkeep, "CHECK_SECONDS", 0.02)
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Monday")
    first = bob.keys.status().epoch
    await world.passes(DAY)
    await eventually(lambda: bob.keys.status().epoch > first)

    await world.passes(upkeep.KEPT_SECONDS)  # the clock alone is not enough
    await asyncio.sleep(0.1)
    assert bob.keys.status().old_keys == 1
    await world.passes(-upkeep.KEPT_SECONDS, upkeep.KEPT_ROUNDS + 10)  # nor are the rounds
    await bob.idle()
    await asyncio.sleep(0.1)
    assert bob.keys.status().old_keys == 1
    await world.passes(upkeep.KEPT_SECONDS)
    await eventually(lambda: bob.keys.status().old_keys == 0)
    assert await exchange(alice, bob, "Tuesday") == {True}
    assert await texts(bob) == ["Monday", "Re: Monday", "Tuesday", "Re: Tuesday"]


async def test_protecting_moves_contacts_over_at_once(world):
    alice, bob = [await world.start(name, protected=False) for name in ("alice", "bob")]
    assert await exchange(alice, bob, "Before") == {False}
    for name, agent in (("alice", alice), ("bob", bob)):
        await agent.keys.protect(world.phrases[name])
    assert await exchange(alice, bob, "After") == {True}

    fees = await fees_paid(world.net, bob)
    await bob.keys.protect(world.phrases["bob"])
    assert await fees_paid(world.net, bob) == fees
    with raises(BadInput, "protected"):
        await bob.keys.protect(RecoveryPhrase.generate())


@pytest.mark.parametrize("protected", [True, False])
async def test_a_peer_with_no_card_can_still_be_answered_days_later(world, protected):
    shop = await world.start("shop")
    client = await world.start("client", protected=protected, publish=False)
    await client.send(shop.address, "Order")
    await shop.receive(10)
    for _ in range(2):
        [shop] = await world.next_day("shop")
        await shop.send(client.address, {"not": "text, so only a channel will do"})
        assert (await client.receive(10)).forward_secret == protected


async def test_a_stored_key_stays_protected_on_another_network(world, network):
    phrase, home = RecoveryPhrase.generate(), world.home("stored")
    async with Agent("stored", network=world.net, home=home) as agent:
        await agent.keys.protect(phrase)
    assert Keystore(home).load("stored", None).protection == phrase.protection
    async with Agent("stored", network=network, home=home) as agent:
        assert agent.keys.status().epoch


async def test_a_failed_rotation_changes_nothing(world):
    alice = await world.start("alice", protected=False)
    alice = await world.start("alice", budget="0.001 ALGO")
    with raises(SendFailed, "over_budget"):
        await alice.keys.protect(world.phrases["alice"])
    assert not alice.keys.status().protected
    with raises(BadInput, "not_protected"):
        await alice.keys.rotate()


async def test_with_no_budget_to_rotate_the_old_key_stays_and_mail_is_read(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Monday")
    first = bob.keys.status().epoch
    await world.stop("bob")
    await world.passes(DAY)
    bob = await world.start("bob", budget="0.001 ALGO")
    assert (bob.keys.status().epoch, bob.keys.status().is_due) == (first, True)
    assert [trouble.code for trouble in bob.troubles()] == ["not_rotated"]
    await alice.send(bob.address, "Tuesday")
    assert (await bob.receive(10)).text == "Tuesday"


async def test_the_phrase_restores_all_history_and_locks_the_old_home_out(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    for day in ("Monday", "Tuesday"):
        await exchange(alice, bob, day)
        await exchange(bob, alice, day.upper())
        alice, bob = await world.next_day("alice", "bob")
    history = await bob.history()
    await world.stop("bob")

    new_home, phrase = world.home("new"), world.phrases["bob"]
    with raises(BadInput, "recovery_needed"):
        await world.start("bob", home=new_home)
    with raises(BadInput, "wrong_phrase"):
        await world.start("bob", home=new_home, recovery=RecoveryPhrase.generate())
    bob = await world.start("bob", home=new_home, identity=None, recovery=phrase)
    await bob.idle()
    assert [(m.txid, m.text, m.forward_secret) for m in await bob.history()] == [
        (m.txid, m.text, True) for m in history
    ]
    with bob.unread():
        pass
    assert await exchange(alice, bob, "Wednesday") == {True}
    with raises(BadInput, "recovery_needed"):
        await world.start("bob")

    await world.passes(upkeep.KEPT_SECONDS, upkeep.KEPT_ROUNDS)
    bob = await world.start("bob", home=new_home)
    assert bob.keys.status().old_keys == 0


async def test_an_identity_that_was_protected_later_restores_from_both_phrases(world):
    alice, bob = await world.start("alice"), await world.start("bob", protected=False)
    await exchange(alice, bob, "Before")
    await bob.keys.protect(phrase := world.phrases["bob"])
    await exchange(alice, bob, "After")
    expected = await texts(bob)
    with raises(BadInput, "wrong_phrase", "25 words too"):
        await world.start("bob", home=world.home("a"), identity=None, recovery=phrase)
    bob = await world.start("bob", home=world.home("b"), recovery=phrase)
    assert await texts(bob) == expected
    assert bob.keys.status().protected


async def test_a_new_phrase_replaces_the_old_from_then_on(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Before")
    await bob.keys.protect(new := RecoveryPhrase.generate(), replace=True)
    await exchange(alice, bob, "After")
    [bob] = await world.next_day("bob")  # whose identity still names the old phrase
    with raises(BadInput, "wrong_phrase", "newest"):
        await world.start("bob", home=world.home("a"), recovery=world.phrases["bob"])
    bob = await world.start("bob", home=world.home("b"), recovery=new)
    assert await texts(bob) == ["After", "Re: After"]
    assert bob.keys.sealed() == {alice.address: 2}
    bob = await world.start("bob", home=world.home("b"), recovery=world.phrases["bob"])
    assert (len(await texts(bob)), bob.keys.sealed()) == (4, {})
    await bob.keys.rotate()
    await world.start("bob", home=world.home("c"), recovery=new)


async def test_a_copy_of_the_database_alone_asks_for_the_phrase(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Monday")
    await world.stop("bob")
    shutil.copytree(
        world.home("bob"), world.home("copy"), ignore=shutil.ignore_patterns("*.epochs")
    )
    await alice.send(bob.address, "While it moved")
    with raises(BadInput, "recovery_needed"):
        await world.start("bob", home=world.home("copy"))
    bob = await world.start("bob", home=world.home("copy"), recovery=world.phrases["bob"])
    assert (await bob.receive(10)).text == "While it moved"


async def test_an_older_database_beside_the_newer_keys_needs_no_phrase(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Monday")
    await world.stop("bob")
    [path] = world.home("bob").rglob("*.db")
    old = path.read_bytes()
    await (await world.start("bob")).keys.rotate()
    await world.stop("bob")
    await alice.send(bob.address, "Under the new key")
    path.write_bytes(old)
    assert (await (await world.start("bob")).receive(10)).text == "Under the new key"


async def test_short_notes_take_three_fees_for_a_rotation():
    async with Localnet(consensus="v41") as net:
        alice, bob = (
            Agent(name, network=net, identity=RecoveryPhrase.generate().identity())
            for name in ("alice", "bob")
        )
        async with alice, bob:
            bob.trust(alice.address)
            assert (await bob.keys.rotate()).fee_microalgos == 3000
            assert len(epoch.note_sizes(1024)) == 3
            assert await exchange(alice, bob, "Hello") == {True}


async def test_a_job_is_answered_across_rotations(world):
    alice, bob = await world.start("alice"), await world.start("bob")

    @alice.task(public=True)
    async def slow() -> str:
        """Rotates."""
        await alice.keys.rotate()
        await bob.keys.rotate()
        return "done"

    assert await bob.ask(alice.address, "slow", timeout=20) == "done"
