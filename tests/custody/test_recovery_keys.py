"""Which recovery key counts for an account, and what the user's word does to that."""

import json

import pytest
from aiohttp import web

from algochat import Agent, Identity, NoKey, RecoveryPhrase
from algochat.wire.card import make_card
from algochat.wire.places import bulletin
from tests.custody.conftest import succession, talk
from tests.given_network import skip_for
from tests.support import funded, indexed, note_limit, pay, raises


@pytest.fixture
def theirs():
    """The thief's phrase."""
    return RecoveryPhrase.generate()


@pytest.fixture
def say(network, bob):
    """Post a succession from some other account, and have Bob read it."""

    async def say(account, phrase, heir, **terms):
        terms.setdefault("valid", (network.round, network.round + 1000))
        note, other = succession(account, phrase, heir, bob, **terms), await funded(network)
        await pay(network, other, bulletin(account), note)
        await pay(network, other, bob.address, note)
        await bob.idle()

    return say


async def post_card(network, key, phrase, signer=None):
    if await note_limit(network) < 4096:
        skip_for("a card in one note")
    fields = {"recovery_key": phrase.protection.recovery_key, "signer": signer and signer.address}
    [note] = make_card(key, 1, "alice", "", ()).model_copy(update=fields).notes(4096)
    await pay(network, key, bulletin(key.address), note, signer=signer)


@pytest.mark.parametrize("writes_after", [False, True])
async def test_the_first_card_of_a_known_account_names_none(blank, bob, theirs, say, writes_after):
    key = await funded(blank.network)
    bob.trust(key.address, "alice")
    async with blank.agent(identity=key, publish=False) as alice:
        await alice.send(bob.address, "with no card", classic=True)
        await bob.receive(10)
        await post_card(blank.network, key, theirs)
        if writes_after:
            await alice.send(bob.address, "any classic message", classic=True)
            await bob.receive(10)
    await say(key.address, theirs, theirs.successor(1, bob.genesis_hash))
    assert bob.contacts() == {key.address: "alice"}


async def test_confirming_a_signer_makes_no_key_count(story, bob, theirs, say):
    done, signer = (
        await story.recover(),
        story.phrase.successor(1, bob.genesis_hash),
    )  # which is stolen too
    await post_card(story.network, story.stolen, theirs, signer)
    await say(story.address, theirs, signer, moves=False)
    await bob.confirm_signer(story.address, done.signer)
    again = await story.recover(again=True)
    await say(story.address, theirs, theirs.successor(3, bob.genesis_hash), generation=3)
    assert bob.contacts() == {story.address: "alice"}
    assert bob.signers() == {story.address: again.signer}


async def test_a_confirmed_signer_overrules_the_first_card(blank, bob, theirs, say, caplog):
    key = blank.stolen = await funded(blank.network)
    bob.trust(key.address, "alice")
    await post_card(blank.network, key, theirs)
    cold = await blank.rekey()
    await bob.confirm_signer(key.address, cold.address)
    await say(key.address, theirs, theirs.successor(1, bob.genesis_hash))
    assert (bob.contacts(), bob.signers()) == ({key.address: "alice"}, {key.address: cold.address})
    assert "trust recovery" in caplog.text


@pytest.mark.parametrize("beforehand", [False, True])
async def test_a_confirmed_key_counts_whatever_signer_was_confirmed(story, bob, beforehand):
    async with story.agent() as alice:
        fingerprint = alice.keys.status().fingerprint
    if beforehand:
        await bob.keys.confirm_recovery_key("alice", fingerprint)
    await bob.confirm_signer(story.address, (await story.rekey()).address)  # the thief's
    done = await story.recover()
    await bob.idle()
    if not beforehand:
        assert bob.contacts() == {story.address: "alice"}
        await bob.keys.confirm_recovery_key("alice", fingerprint)
    assert bob.contacts() == {done.address: "alice"}


async def test_a_later_key_cannot_suspend_a_confirmed_signer(plain, bob, theirs, say):
    await post_card(plain.network, plain.stolen, theirs)
    cold = await plain.rekey()
    await bob.confirm_signer(plain.address, cold.address)
    await say(plain.address, theirs, theirs.successor(1, bob.genesis_hash))
    assert bob.signers() == {plain.address: cold.address}


@pytest.mark.parametrize("thief_first", [False, True])
async def test_a_key_that_is_on_no_card_can_be_confirmed(blank, bob, thief_first):
    blank.store(blank.stolen)
    bob.trust(blank.address, "alice")
    async with blank.agent(publish=False) as alice:
        await alice.send(bob.address, "hello", classic=True)
    await bob.receive(10)
    if thief_first:
        await blank.rekey()
    done = await blank.recover()
    await bob.keys.confirm_recovery_key(blank.address, done.fingerprint)
    async with blank.agent() as alice:
        alice.trust(bob.address)
        await talk(alice, bob)


async def test_a_succession_counts_only_in_its_valid_rounds(story, bob, say):
    heir = story.phrase.successor(1, bob.genesis_hash)
    for valid in ((1, 2), (story.network.round + 900, story.network.round + 950)):
        await say(story.address, story.phrase, heir, valid=valid)
        assert bob.contacts() == {story.address: "alice"}
    await say(story.address, story.phrase, heir)
    assert bob.contacts() == {heir.address: "alice"}


async def test_no_account_moves_to_a_key_that_has_ended(story, bob, start, theirs, say):
    await story.recover()
    async with story.agent() as alice:
        await talk(alice, bob)
    spammer = await start("spammer", identity=theirs.identity())
    bob.block(spammer.address)
    await say(spammer.address, theirs, story.stolen)
    assert (list(bob.blocked()), bob.keys.departed()) == ([spammer.address], {})


async def test_a_block_does_not_pass_to_a_contact(bob, start, theirs, say):
    spammer, friend = await start("spammer", identity=theirs.identity()), Identity.generate()
    bob.trust(friend.address, "friend")
    bob.block(spammer.address)
    await say(spammer.address, theirs, friend)
    assert bob.keys.departed() == {spammer.address: friend.address}
    assert (list(bob.blocked()), bob.contacts()) == ([spammer.address], {friend.address: "friend"})


async def test_a_confirmed_key_displaces_one_that_a_node_showed_as_first(
    story, bob, relay, theirs, say
):
    async def hide_the_first_card(request, forward):
        body = json.loads((await forward()).body)
        if request.query.get("address") == bulletin(story.address):
            rows = body["transactions"]
            body["transactions"] = [row for row in rows if row["confirmed-round"] > honest]
        return web.json_response(body)

    honest = (await bob.send("alice", "hello again")).round
    await post_card(story.network, story.stolen, theirs)
    await story.network.advance(100)  # so that no block is asked for
    await indexed(story.network)
    relay.indexer = hide_the_first_card
    async with Agent("carol", network=relay) as carol:
        carol.trust(story.address, "alice")
        await carol.card("alice")
        relay.indexer = lambda request, forward: forward()
        done = await story.recover()
        with raises(NoKey, "rekeyed"):  # as the thief's key counts for her, and not the owner's
            await carol.send("alice", "secret")
        await carol.keys.confirm_recovery_key("alice", done.fingerprint)
        await say(story.address, theirs, theirs.successor(1, bob.genesis_hash))
        await carol.card("alice")
        assert carol.contacts() == {story.address: "alice"}
        assert carol.signers() == {story.address: done.signer}
