"""Both orders of the rekeying race, and a thief's recovery key."""

import asyncio
import copy
import shutil

import pytest
from aiohttp import web

from algochat import (
    Agent,
    BadInput,
    Call,
    Identity,
    NodeUnavailable,
    NoKey,
    RecoveryPhrase,
    Refused,
    SendFailed,
    recover,
)
from algochat.agent import passphrases
from algochat.agent.custody import recovering
from algochat.chain import http
from algochat.chain.algod import Algod
from algochat.store.keystore import Keystore
from algochat.wire.payment import decode_group
from algochat.wire.places import bulletin
from localnet import Faults, Localnet
from tests.custody.conftest import Story, introduce, show_as_signed_by, succession, talk
from tests.support import (
    MAINNET,
    balance,
    cli,
    eventually,
    funded,
    pay,
    raises,
    raw_client,
    sent_by,
)


async def test_the_owner_is_first(story, bob):
    async with story.thief() as thief:
        await thief.send("bob", "send me money")
        assert not (await bob.receive(10)).doubted
        await thief.keys.rotate()
        await thief.publish(description="Pay the thief")
    done = await story.recover()
    assert (done.action, done.address, done.is_followed) == ("rekey", story.address, True)
    assert done.signer == story.phrase.successor(1, bob.genesis_hash).address
    async with story.agent() as alice:
        await talk(alice, bob)
    assert bob.signers() == {story.address: done.signer}
    marks = {each.text: each.doubted for each in await bob.history("alice")}
    assert (marks["send me money"], marks["I am"], marks["are you there?"]) == (True, False, False)
    assert (await bob.card("alice")).description == "Reviews code"
    async with raw_client(story.network, story.stolen, home=story.folder / "thief") as thief:
        await thief.key_upkeep.before_reading(None, take_over=True)
        await thief.catch_up()
        read = [each.text for each in thief.history.all(None, None)]
        assert read == ["hello", "hello to you", "send me money"]
        with raises(SendFailed, "rekeyed"):
            await thief.outbox.post([(bob.address, b"hi")], await thief.outbox.prices.ask())


async def test_the_thief_is_first(story, bob):
    key = await story.rekey()
    with raises(NoKey, "rekeyed"):
        await bob.send("alice", "secret")
    async with story.thief(identity=story.stolen.with_signer(key)) as thief:
        await thief.send("bob", "I have a new key")
    done = await story.recover()
    assert (done.action, done.address) == (
        "move",
        story.phrase.successor(1, bob.genesis_hash).address,
    )
    await eventually(lambda: bob.contacts() == {done.address: "alice"})  # he was told
    async with story.agent() as alice:
        assert (alice.address, alice.contacts()) == (done.address, {bob.address: "bob"})
        await talk(alice, bob)
    with raises(NoKey, "moved", done.address):
        await bob.send(story.address, "to the old address")
    with raises(NoKey, "moved"):
        await bob.account.pay(story.address, "1 ALGO")
    assert bob.keys.departed() == {story.address: done.address}
    assert "I have a new key" not in [each.text for each in await bob.history()]
    assert sorted(Keystore(story.folder / "alice").addresses().values()) == sorted(
        [story.address, done.address]
    )


@pytest.mark.parametrize("thief_first", [False, True])
async def test_the_new_card_is_the_last_that_this_home_posted(story, bob, thief_first):
    async with story.agent() as alice:
        await alice.publish(description="Now audits contracts", skills=["audit"])
    async with story.thief() as thief:
        await thief.publish(description="Pay the thief")
    async with story.agent():  # which reads the thief's card
        pass
    if thief_first:
        await story.rekey()
    card = await bob.card((await story.recover()).address)
    assert (card.description, card.skills) == ("Now audits contracts", ("audit",))


@pytest.mark.parametrize("home", ["alice", "fresh"])
@pytest.mark.parametrize("thief_first", [False, True])
async def test_after_a_move_it_recovers_the_stolen_account_on_another_network(
    story, monkeypatch, thief_first, home
):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        there = copy.copy(story)
        there.network = net
        await net.fund(story.address, 5_000_000)
        async with there.agent(budget="1 ALGO"):
            pass
        await story.rekey()
        moved = await story.recover(home)
        heir = story.phrase.successor(1, MAINNET[1]).address
        if thief_first:
            await there.rekey()
            await net.fund(heir, 150_000)
        done = await there.recover(home)
        kept = f"alice-{heir[:8]}", heir, "move"
        rekeyed = f"alice-stolen-{story.address[:8]}", story.address, "rekey"
        assert done.stolen == story.address
        assert (done.name, done.address, done.action) == (kept if thief_first else rekeyed)
        for each in (there, story):
            assert (await each.recover(home)).action == "finish"
        assert Keystore(story.folder / home).addresses()["alice"] == moved.address
        place = {"network": net, "home": story.folder / home, "budget": "1 ALGO"}
        async with Agent(done.name, **place) as alice:
            await alice.publish(description="Back")


async def test_a_note_from_a_failed_group_does_not_spoil_the_retry(story, bob, relay):
    async def refuse(request, forward):
        if request.method != "POST":
            return await forward()
        notes.append(decode_group(await request.read())[-1].note)
        return web.json_response({"message": "overspend"}, status=400)

    notes, relay.algod = [], refuse
    with pytest.raises(SendFailed):
        await recover("alice", story.phrase, network=relay, home=story.folder / "alice")
    await pay(story.network, await funded(story.network), bulletin(story.address), notes[0])
    for _ in range(2):  # Bob reads the note, and then sees that no rekeying came with it
        await story.network.advance(2)
        with pytest.raises(NoKey):
            await bob.send("alice", "meanwhile")
    assert bob.signers() == {story.address: None}
    assert (await story.recover()).action == "rekey"
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_what_the_old_key_left_in_the_outbox_is_not_signed_again(
    story, bob, relay, monkeypatch
):
    async def swallow(request, forward):
        if request.method != "POST":
            return await forward()
        return web.json_response({"txId": decode_group(await request.read())[0].txid})

    async def is_dev_mode(_):
        return False  # so that a send has a short window, as on a real network

    monkeypatch.setattr(Algod, "is_dev_mode", is_dev_mode)
    async with Agent("alice", network=relay, home=story.folder / "alice") as alice:
        relay.algod = swallow
        with raises(SendFailed, "outcome_unknown"):
            await alice.send("bob", "under the stolen keys", timeout=0)
    await story.network.advance(100)
    await story.recover()
    async with story.agent() as alice:
        await talk(alice, bob)
        states = {each.text: each.status for each in await alice.history()}
    assert states["under the stolen keys"] == "expired"
    assert "under the stolen keys" not in [each.text for each in await bob.history()]


async def test_a_contact_who_was_not_told_follows_at_its_next_send(story, start):
    carol = await start("carol")
    carol.trust(story.address, "alice")
    await story.rekey()
    await story.recover()
    await carol.send("alice", "found you")
    async with story.agent() as alice:
        assert [each.text for each in await alice.requests()] == ["found you"]


async def test_a_rekeying_that_is_overtaken_says_so_and_the_next_run_moves(story, bob, relay):
    async def overtake(request, forward):
        if request.method == "POST" and not shown:
            shown.append(await story.rekey())
        return await forward()

    shown, relay.algod = [], overtake
    with raises(SendFailed, "lost_race"):
        await recover("alice", story.phrase, network=relay, home=story.folder / "alice")
    # The thief's node saw the text, and posts it before and after the move.
    note = succession(
        story.address, story.phrase, story.phrase.successor(1, bob.genesis_hash), bob, moves=False
    )
    await pay(story.network, other := await funded(story.network), bulletin(story.address), note)
    with raises(NoKey, "rekeyed"):
        await bob.send("alice", "secret")
    assert (await story.recover()).action == "move"
    await pay(story.network, other, bulletin(story.address), note)
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_what_the_thief_sent_waits_for_a_peer_that_was_away(story, start, tmp_path):
    carol = Agent("carol", network=story.network)
    carol.trust(story.address, "alice")
    async with carol, story.agent() as alice:
        await carol.idle()
    async with story.agent() as alice:
        await alice.send(carol.address, "honest")
    await asyncio.sleep(6)  # a localnet's blocks have the clock's time
    async with story.thief() as thief:
        await thief.send(carol.address, "forged")
    await story.recover(since="4s")
    async with story.agent() as alice:
        await alice.send(carol.address, "I am back")
    async with carol:
        assert [(await carol.receive(10)).text for _ in range(2)] == ["honest", "I am back"]
        assert [(each.text, each.doubted) for each in await carol.requests()] == [("forged", True)]
        carol.accept(story.address)
        assert (await carol.receive(10)).doubted


async def test_a_stranger_hears_from_the_new_signer(story, start):
    await story.recover()
    carol = await start("carol")
    async with story.agent() as alice:
        await alice.send(carol.address, "new here")
    async with asyncio.timeout(15):
        while not (requests := await carol.requests()):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    assert [(each.text, each.doubted) for each in requests] == [("new here", False)]


async def test_a_thiefs_recovery_only_suspends_the_account(plain, bob):
    theirs = RecoveryPhrase.generate()
    async with plain.thief() as thief:
        await thief.keys.protect(theirs)
    await bob.send("alice", "still fine")
    taken = await plain.recover("thief", theirs)
    assert not taken.is_followed
    with raises(NoKey, "rekeyed"):
        await bob.send("alice", "secret")
    assert (bob.signers(), bob.contacts()) == ({plain.address: None}, {plain.address: "alice"})


async def test_a_thiefs_later_recovery_key_does_nothing(story, bob):
    theirs = RecoveryPhrase.generate()
    async with story.thief() as thief:
        await thief.keys.protect(theirs, replace=True)
    done = await story.recover()
    note = succession(
        story.address, theirs, theirs.successor(9, bob.genesis_hash), bob, generation=9
    )
    await pay(story.network, await funded(story.network), bulletin(story.address), note)
    async with story.agent() as alice:
        await talk(alice, bob)
    assert bob.signers() == {story.address: done.signer}


@pytest.mark.parametrize("thief_first", [False, True])
async def test_an_upgraded_identity_is_followed_once_its_key_is_confirmed(plain, bob, thief_first):
    async with plain.agent() as alice:
        await alice.keys.protect(plain.phrase)
    async with plain.thief() as thief:
        await thief.keys.protect(RecoveryPhrase.generate(), replace=True)
    if thief_first:
        await plain.rekey()
    plain.store(Identity(plain.stolen.seed), "fresh")
    done = await plain.recover("fresh")
    assert not done.is_followed
    with raises(NoKey, "rekeyed"):
        await bob.send("alice", "secret")
    with raises(BadInput, "wrong_fingerprint"):
        await bob.keys.confirm_recovery_key("alice", "0000 0000 0000 0000")
    await bob.keys.confirm_recovery_key("alice", done.fingerprint.lower())
    async with plain.agent("fresh") as alice:
        alice.trust(bob.address)
        await talk(alice, bob)
    if thief_first:
        async with plain.agent("restored", recovery=plain.phrase) as restored:
            assert restored.address == done.address


@pytest.mark.parametrize("thief_first", [False, True])
async def test_a_fresh_home_recovers_and_the_phrase_alone_restores(story, bob, thief_first):
    shutil.rmtree(story.folder / "alice")
    if thief_first:
        await story.rekey()
    done = await story.recover("fresh")
    async with story.agent("fresh") as alice:
        alice.trust(bob.address)
        await talk(alice, bob)
    async with story.agent("restored", recovery=story.phrase) as alice:
        assert (alice.address, alice.identity.signer.address) == (done.address, done.signer)
        assert "I am" in [each.text for each in await alice.history()]
        await alice.send(bob.address, "restored")
    assert (await bob.receive(10)).text == "restored"


@pytest.mark.parametrize("thief_first", [False, True])
async def test_running_it_again_sends_nothing_and_a_second_theft_can_be_told(
    story, bob, thief_first
):
    if thief_first:
        await story.rekey()
    first = await story.recover()
    before = await sent_by(story.network, first)
    assert (await story.recover()).action == "finish"
    assert await sent_by(story.network, first) == before
    second = await story.recover(again=True)
    assert (second.address, second.signer) == (
        first.address,
        story.phrase.successor(2, bob.genesis_hash).address,
    )
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_nobody_writes_to_it_until_a_run_that_was_cut_short_is_finished(
    story, bob, relay, monkeypatch
):
    async def fail_after_the_rekeying(request, forward):
        if request.path.startswith("/v2/accounts") and posts:
            return web.Response(status=503)
        if request.method == "POST":
            posts.append(request)
        return await forward()

    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,))
    posts, relay.algod = [], fail_after_the_rekeying
    with pytest.raises(NodeUnavailable):
        await recover("alice", story.phrase, network=relay, home=story.folder / "alice")
    with raises(NoKey, "rekeyed", "finish"):
        await bob.send("alice", "secret")
    assert (await story.recover()).action == "finish"
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_a_wrong_phrase_or_a_refusal_changes_nothing(story):
    def decline(plan):
        raise BadInput("declined", "No", "Say yes")

    file = story.folder / "alice" / "identities" / "alice.json"
    before = file.read_bytes(), await sent_by(story.network, story)
    with raises(BadInput, "wrong_phrase", story.address):
        await story.recover(phrase=RecoveryPhrase.generate())
    with raises(BadInput, "wrong_phrase", "no account"):
        await story.recover("fresh", RecoveryPhrase.generate())
    with raises(BadInput, "declined"):
        await story.recover(confirm=decline)
    assert (file.read_bytes(), await sent_by(story.network, story)) == before
    assert not Keystore(story.folder / "fresh").entries()


async def test_an_account_that_the_thief_closed_is_funded_by_way_of_the_next_key(
    story, bob, monkeypatch
):
    async def no_dispenser(chain, address):
        pass

    monkeypatch.setattr(recovering, "top_up", no_dispenser)
    await pay(story.network, story.stolen, bob.address, close_remainder_to=bob.address)
    next_key = story.phrase.successor(1, bob.genesis_hash)
    with raises(SendFailed, "insufficient_funds", "0.15 ALGO") as caught:
        await story.recover()
    assert next_key.address in caught.value.fix
    await story.network.fund(next_key.address, 150_000)
    assert (await story.recover()).action == "rekey"
    assert await balance(story.network, next_key) == 0
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_the_new_key_is_under_the_passphrase_and_not_under_the_stolen_seed(
    story, bob, monkeypatch
):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    await story.recover()
    keystore, signer = Keystore(story.folder / "alice"), story.phrase.successor(1, bob.genesis_hash)
    assert signer.seed.hex() not in (story.folder / "alice/identities/alice.json").read_text()
    assert keystore.load("alice", "correct horse").key_for(signer.address).seed == signer.seed


async def test_nothing_new_is_sealed_under_the_stolen_seed(story, bob):
    async with story.agent() as alice:
        await alice.memory.set("old", "known to the thief", on_chain=True)
    await story.recover()
    async with story.agent() as alice:
        with raises(NoKey, "stolen_key"):
            await alice.send("bob", "secret", classic=True)
        with raises(NoKey, "stolen_key"):
            await bob.send("alice", "secret", classic=True)
        with raises(BadInput, "stolen_key"):
            await alice.memory.set("new", "secret", on_chain=True)
        await alice.memory.forget("old")
        assert await alice.memory.get("old") is None


async def test_the_old_keys_grants_end_and_a_root_needs_the_users_word(story, bob, start):
    worker, started, stopped = await start("worker"), asyncio.Event(), asyncio.Event()
    worker.trust_root(story.address)

    @worker.task(scope="work")
    async def work(forever: bool, call: Call) -> str:
        started.set()
        try:
            await asyncio.sleep(60 if forever else 0)
        finally:
            stopped.set()
        return "done"

    async with story.thief() as thief:
        old = thief.grant(bob.address, ["work"])
    job = await bob.start(worker.address, "work", {"forever": True}, grant=old)
    await asyncio.wait_for(started.wait(), 10)
    done = await story.recover()
    await asyncio.wait_for(stopped.wait(), 10)
    with pytest.raises(Exception, match="revoked"):
        await job.result(timeout=10)
    assert await bob.is_revoked(old)
    async with story.agent() as alice:
        new = alice.grant(bob.address, ["work"])
    with raises(Refused, "rekeyed"):
        await worker.check_grant(bob.address, new, "work")
    await worker.keys.confirm_recovery_key(story.address, done.fingerprint)
    assert await bob.ask(worker.address, "work", {"forever": False}, grant=new) == "done"
    with raises(Refused, "bad_signature"):
        await worker.check_grant(bob.address, old, "work")
    async with story.agent() as alice:
        await alice.revoke(new)
    with raises(Refused, "revoked"):
        await worker.check_grant(bob.address, new, "work")


async def test_a_delegate_is_followed_and_its_thiefs_request_is_refused(story, bob, start):
    worker, calls = Agent("worker", network=story.network), []
    worker.trust_root(bob.address)

    @worker.task(scope="work")
    async def work(who: str) -> str:
        calls.append(who)
        return "done"

    async with worker:
        grant = bob.grant(story.address, ["work"])
    async with story.thief() as thief:
        await thief.start(worker.address, "work", {"who": "thief"}, grant=grant)
    await story.recover()
    helper = await start("helper")
    async with worker, story.agent() as alice:
        narrower = alice.narrow(helper.address, ["work"], parent=grant)
        assert await helper.ask(worker.address, "work", {"who": "helper"}, grant=narrower) == "done"
        assert await alice.ask(worker.address, "work", {"who": "alice"}, grant=grant) == "done"
    assert calls == ["helper", "alice"]


async def test_a_root_that_has_moved_is_no_root_until_the_user_says_so(story, bob):
    bob.trust_root(story.address)
    await story.rekey()
    done = await story.recover()
    await eventually(lambda: done.address in bob.contacts())
    assert list(bob.roots()) == [story.address]


async def test_a_block_follows_a_move(story, bob):
    bob.block("alice")
    await story.rekey()
    done = await story.recover()
    await eventually(lambda: done.address in bob.blocked())


async def test_an_upgraded_identity_restores_from_both_phrases(plain, bob):
    async with plain.agent() as alice:
        await alice.keys.protect(plain.phrase)
    await bob.keys.confirm_recovery_key("alice", (await plain.recover()).fingerprint)
    await bob.send("alice", "before the restore")
    done = await plain.recover(again=True)
    plain.store(Identity(plain.stolen.seed), "restored")
    async with plain.agent("restored", recovery=plain.phrase) as alice:
        alice.trust(bob.address)
        assert (await alice.history())[-1].text == "before the restore"
    async with plain.agent("restored") as alice:
        assert alice.identity.signer.address == done.signer
        await talk(alice, bob)


async def test_it_recovers_on_a_real_network_with_no_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        story = Story(net, tmp_path)
        await net.fund(story.address, 1_000_000)
        async with story.agent(identity=story.stolen, budget="0.5 ALGO"):
            pass
        before = await balance(net, story)
        done = await story.recover("fresh")
        assert before - await balance(net, story) < 10_000
        assert Keystore(tmp_path / "fresh").entry("alice").is_protected
        async with story.agent("fresh", budget="0.5 ALGO") as alice:
            assert alice.identity.signer.address == done.signer


@pytest.mark.parametrize("thief_first", [False, True])
async def test_it_holds_with_an_indexer_that_lags_and_a_node_that_trails(tmp_path, thief_first):
    async with Localnet(block_time=0.2) as net, Agent("bob", network=net) as bob:
        story = Story(net, tmp_path)
        story.store(story.stolen)
        await introduce(story, bob)
        if thief_first:
            await story.rekey()
            await net.advance(5)
        net.faults = Faults(indexer_lag_rounds=8, trailing_node=0.3, filters_off=True)
        done = await story.recover()
        assert (await story.recover()).action == "finish"
        async with story.agent() as alice:
            assert alice.identity.signer.address == done.signer
            await talk(alice, bob)


async def test_a_node_cannot_bring_the_stolen_key_back(story, relay):
    """The node shows a message of the new signer's as signed by the old key, which it has."""
    carol = Agent("carol", network=relay)
    carol.trust(story.address)
    async with carol:
        pass
    await story.recover()
    async with story.agent() as alice:
        sent = await alice.send(carol.address, "re-signed by the node")
    changed = await show_as_signed_by(story.stolen, sent, story.network, relay)
    async with carol:
        await carol.idle()
        assert changed
        assert (await carol.history(), await carol.requests()) == ([], [])


async def test_a_recovered_approver_counts_once_the_user_has_confirmed_it(story, bob, start):
    worker = await start("worker")
    worker.trust_root(bob.address)
    await story.recover()

    @worker.task(scope="work")
    async def work() -> str:
        return "done"

    async with story.agent() as alice:
        alice.trust(worker.address)
        grant = bob.grant(bob.address, ["work"], approvers=[alice.address])
        job = await bob.start(worker.address, "work", grant=grant)
        async with asyncio.timeout(10):
            while not (reviews := await alice.reviews()):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        await alice.approve(reviews[0])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(job.result(), 2)
        await worker.confirm_signer(alice.address, alice.identity.signer.address)
        second = await bob.start(worker.address, "work", grant=grant)
        async with asyncio.timeout(10):
            while not (new := [r for r in await alice.reviews() if r.request == second.id]):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        await alice.approve(new[0])
        assert await second.result(timeout=10) == "done"


async def test_a_second_recovery_in_an_empty_home_uses_no_key_of_the_stolen_home(
    story, monkeypatch
):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        there = copy.copy(story)
        there.network = net
        await net.fund(story.address, 5_000_000)
        async with there.agent(budget="1 ALGO"):
            pass
        signers = [(await each.recover()).signer for each in (there, story)]
        loot = Keystore(story.folder / "alice").load("alice", "correct horse")
        assert all(map(loot.key_for, signers))
        assert not loot.key_for((await there.recover("clean", again=True)).signer)


async def test_a_payment_to_the_old_address_does_not_divert_a_recovery(story, monkeypatch, caplog):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    await story.rekey()
    moved = await story.recover()
    async with Localnet(genesis=MAINNET) as net:  # where only the new address was ever used
        story.network = net
        await net.fund(moved.address, 5_000_000)
        async with story.agent(budget="1 ALGO"):
            pass
        await net.fund(story.address, 1_000_000)
        done = await story.recover(again=True)
        assert (done.stolen, done.action) == (moved.address, "rekey")
        assert f"{story.address} is not recovered" in caplog.text


@pytest.fixture
async def there(story, monkeypatch):
    """The same account on a second network, after it has moved on the first."""
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    async with Localnet(genesis=MAINNET) as net:
        there = copy.copy(story)
        there.network = net
        await net.fund(story.address, 5_000_000)
        async with there.agent(budget="1 ALGO"):
            pass
        await story.rekey()
        await story.recover()
        yield there


async def test_a_payment_to_the_new_address_does_not_divert_a_second_recovery(story, there, caplog):
    await there.recover()
    moved = Keystore(story.folder / "alice").addresses()["alice"]
    await there.network.fund(moved, 1_000_000)
    done = await there.recover(again=True)
    assert (done.address, done.action) == (story.address, "rekey")
    assert "is not recovered" not in caplog.text
    async with there.agent(budget="1 ALGO"):  # now the new address is in use there too
        pass
    assert (await there.recover(again=True)).address == moved
    assert f"{story.address} is not recovered" in caplog.text


async def test_a_live_key_is_not_stored_under_the_stolen_name(story, there):
    await there.rekey()
    heir = story.phrase.successor(1, MAINNET[1]).address
    await there.network.fund(heir, 200_000)
    stolen, home = f"alice-stolen-{story.address[:8]}", story.folder / "alice"
    before = Keystore(home).addresses()
    for action in ("move", "finish"):
        done = await recover(stolen, story.phrase, network=there.network, home=home)
        assert (done.action, done.name) == (action, f"alice-{heir[:8]}")
        assert Keystore(home).addresses() == before | {done.name: heir}


@pytest.mark.parametrize("is_own", [False, True])
async def test_export_calls_a_key_stolen_only_if_its_name_has_its_own_address(story, is_own):
    key, home = Identity.generate(), story.folder / "alice"
    name = f"alice-stolen-{(key if is_own else story).address[:8]}"
    passphrases.store(Keystore(home), name, key, None, "agent", "passphrase")
    shown = await cli("identity", "export", "--yes", "--as", name, "--home", home)
    assert key.mnemonic() in shown.out
    assert ("stolen words" in shown.err) == is_own
