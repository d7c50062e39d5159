"""A protected identity's backup does not undo its forward secrecy."""

import asyncio
from io import BytesIO

import pytest

from algochat import Agent, BadInput, Identity, RecoveryPhrase
from algochat.store.backup_file import SealedFile
from tests.secrecy.test_channels import exchange
from tests.secrecy.thief import Thief, copy_of
from tests.support import Relay, balance, eventually, raises, unreachable_for_posts


@pytest.fixture
def file(tmp_path):
    return tmp_path / "bob.backup"


async def restore(world, file, phrase):
    """Bob, with nothing but the file and that phrase."""
    await world.stop("bob")
    bob = Agent("bob", network=world.net, home=world.home("new"))
    await bob.backups.restore(file, phrase)
    return bob


@pytest.fixture(autouse=True)
def passphrase(monkeypatch):
    monkeypatch.setenv("ALGOCHAT_PASSPHRASE", "correct horse")
    monkeypatch.setattr("algochat.store.keystore.MEMORY_BYTES", 1 << 13)


@pytest.mark.parametrize("born_protected", [True, False])
async def test_the_file_and_the_recovery_phrase_bring_back_all(world, file, born_protected):
    alice, bob = await world.start("alice"), await world.start("bob", protected=born_protected)
    await bob.keys.protect(phrase := world.phrases["bob"])
    await exchange(alice, bob, "Monday")
    room = (await alice.create_room([bob.address])).id
    await bob.idle()
    assert (await bob.backups.save(file)).protected
    for _ in range(2):  # the old home goes on, and deletes the keys of the backup's day
        alice, bob = await world.next_day("alice", "bob")
        await bob.send(alice.address, "Still here")
    await alice.send(bob.address, "Unread")
    await (await alice.room(room)).post("Unread post")
    history = [message.txid for message in await bob.history()]

    with raises(BadInput, "wrong_phrase", "Give the recovery phrase"):
        await restore(world, file, Identity(world.seeds["bob"]))
    with raises(BadInput, "wrong_phrase", "does not open"):
        await restore(world, file, RecoveryPhrase.generate())
    async with await restore(world, file, phrase) as bob:
        assert [message.txid for message in await bob.history()] == history
        assert {(await bob.receive(5)).text for _ in range(2)} == {"Unread", "Unread post"}
        await alice.send(bob.address, "Welcome back")
        assert (await bob.receive(5)).forward_secret
    with raises(BadInput, "recovery_needed"):
        await world.start("bob")
    assert not any(phrase.text()[9:30].encode() in data for data in copy_of(world.home("new")))


async def test_even_its_plaintext_has_no_key_to_the_chain_and_no_pruned_mail(world, file):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Pruned")
    await world.passes(600)
    await bob.prune("5min")
    await exchange(alice, bob, "Kept")
    await bob.backups.save(file)
    await exchange(alice, bob, "Later")
    plaintext = b"".join(SealedFile(BytesIO(file.read_bytes())).chunks(world.phrases["bob"]))
    thief = Thief(world.seeds["bob"], [plaintext])
    texts = " ".join(await thief.read(world.net, bob.genesis_hash))
    assert ("Kept" in texts, "Pruned" in texts, "Later" in texts) == (True, False, False)
    assert len(thief.epochs) == 1  # the seed


async def test_once_holds_when_a_backups_payment_lands_late_from_the_old_home(world):
    payee = Identity.generate()

    async def pay_and_stop_before_it_is_taken(agent, stored):
        relay.algod = unreachable_for_posts
        paying = asyncio.create_task(agent.account.pay(payee.address, "1 ALGO", once="rent"))
        await eventually(lambda: len(agent.account.unsettled()) == stored)
        paying.cancel()

    async with Relay(world.net) as relay:
        bob = await world.start("bob", protected=False, network=relay)
        await pay_and_stop_before_it_is_taken(bob, 1)
        await bob.backups.save(file := world.folder / "bob.backup")
        await world.stop("bob")
        new = Agent("bob", network=relay, home=world.home("new"))
        await new.backups.restore(file, bob.identity)
        await world.net.advance(600)
        async with new:
            await pay_and_stop_before_it_is_taken(new, 2)
        relay.algod = None
        await world.start("bob")  # which submits its own copy
        await world.stop("bob")
        await world.net.advance(500)  # so that one's lease has lapsed
        async with new:
            await new.idle()
    assert await balance(world.net, payee) == 1_000_000
