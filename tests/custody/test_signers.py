"""An account that was rekeyed to a key that its owner holds."""

import base64

import msgpack
import pytest
from algosdk import encoding

from algochat import Agent, BadInput, Identity, NoKey, SendFailed
from algochat.store.keystore import Entry, Keystore
from algochat.wire.payment import Genesis, Payment, Transfer, sign_group
from localnet import Faults
from tests.custody.conftest import show_as_signed_by, talk
from tests.support import eventually, funded, indexed, raises, sdk_sign


def test_the_bytes_are_the_sdks():
    account, key = Identity.generate(), Identity.generate()
    genesis, transfer = Genesis("net", b"g" * 32), Transfer(key.address, b"note", 1000)
    [payment] = sign_group(account.with_signer(key), [transfer], genesis, 5)
    txn = encoding.msgpack_decode(base64.b64encode(payment.encode()).decode()).transaction
    assert payment.encode() == base64.b64decode(encoding.msgpack_encode(sdk_sign(txn, key)))
    read = Payment.decode(payment.encode())
    assert (read.signer, read.is_signed(genesis.hash)) == (key.address, True)
    assert not read.is_authentic(genesis.hash)
    swapped = msgpack.unpackb(payment.encode()) | {"sgnr": b"k" * 32}
    assert not Payment.from_signed(swapped).is_signed(genesis.hash)


@pytest.mark.parametrize("source", ["home", "python"])
async def test_an_account_that_was_rekeyed_before_its_first_card_just_works(blank, bob, source):
    blank.stolen = await funded(blank.network)
    key = await blank.rekey()
    options = {"identity": blank.stolen.with_signer(key)} if source == "python" else {}
    if source == "home":
        blank.store(blank.stolen)
        Keystore(blank.folder / "alice").add("cold", key, None)
    async with blank.agent(skills=["review"], **options) as alice:
        alice.trust(bob.address)
        bob.trust(alice.address, "alice")
        await talk(alice, bob)
        await alice.memory.set("plan", "Friday", on_chain=True)
        await alice.send(bob.address, "classic too", classic=True)
        assert (await bob.receive(10)).text == "classic too"
        assert alice.address in [card.address for card in await bob.find(skill="review")]
    await blank.network.advance(10)  # so that the restore reads the indexer
    await indexed(blank.network)
    async with blank.agent("fresh", identity=blank.stolen.with_signer(key)) as restored:
        assert await restored.memory.get("plan") == "Friday"
        assert "I am" in [each.text for each in await restored.history()]


async def test_an_established_account_is_followed_on_the_users_word(plain, bob):
    key = await plain.rekey()
    Keystore(plain.folder / "alice").add("cold", key, None)
    async with plain.agent() as alice:
        for text in ("one", "two"):
            await alice.send("bob", text)
        await bob.idle()
        assert bob.signers() == {alice.address: None}
        assert (await bob.requests(), len(await bob.history())) == ([], 2)
        with raises(NoKey, "rekeyed"):
            await bob.send("alice", "secret")
        await bob.confirm_signer(alice.address, key.address)
        assert [(await bob.receive(10)).text for _ in range(2)] == ["one", "two"]
        await talk(alice, bob)


async def test_a_confirmed_signer_that_runs_no_agent_is_not_written_to(plain, bob):
    """Its owner may have rekeyed because the seed, which opens its mail, was stolen."""
    await bob.confirm_signer(plain.address, (await plain.rekey()).address)
    with raises(NoKey, "rekeyed", "card"):
        await bob.send("alice", "secret")


async def test_the_recovery_key_vouches_for_a_signer(story, bob):
    with raises(BadInput, "wrong_signer"):
        await story.recover(keep_signer=True)
    Keystore(story.folder / "alice").add("cold", key := await story.rekey(), None)
    done = await story.recover(keep_signer=True)
    assert (done.action, done.signer) == ("vouch", key.address)
    async with story.agent() as alice:
        await talk(alice, bob)
    assert not any(each.doubted for each in await bob.history())
    assert (await story.recover()).action == "finish"


async def test_a_running_agent_takes_up_its_new_signer(plain, bob):
    key = Identity.generate()
    Keystore(plain.folder / "alice").add("cold", key, None)
    async with plain.agent() as alice:
        await plain.rekey(key)
        await eventually(lambda: alice.identity.signer.address == key.address)
        await alice.send("bob", "no restart")
        await bob.confirm_signer(alice.address, key.address)
        assert (await bob.receive(10)).text == "no restart"


async def test_an_agent_does_not_sign_with_a_persons_key(plain):
    person = Entry.seal(await plain.rekey(), None, "person")
    Keystore(plain.folder / "alice").write("ada", person)
    async with plain.agent() as alice:
        with raises(SendFailed, "rekeyed"):
            await alice.send("bob", "hello")


async def test_a_first_card_does_not_lift_the_suspension_of_a_known_account(blank, bob):
    blank.stolen = await funded(blank.network)
    bob.trust(blank.stolen.address, "alice")
    async with blank.agent(identity=blank.stolen, publish=False) as alice:
        await alice.send(bob.address, "with no card", classic=True)
    await bob.receive(10)
    async with blank.agent("thief", identity=blank.stolen.with_signer(await blank.rekey())):
        with raises(NoKey, "rekeyed"):
            await bob.send("alice", "secret")


async def test_a_node_cannot_name_a_signer(network, relay, plain):
    """The node shows Alice's real message as signed by its own key."""
    forger, carol = Identity.generate(), Agent("carol", network=relay)
    carol.trust(plain.address)
    async with carol:
        pass
    async with plain.agent() as alice:
        forged = await alice.send(carol.address, "re-signed by the node")
    changed = await show_as_signed_by(plain.stolen.with_signer(forger), forged, network, relay)
    async with carol:
        await carol.idle()
        assert changed
        assert (await carol.history(), await carol.requests(), carol.signers()) == ([], [], {})


async def test_a_new_signer_pays_enough_under_congestion(story, bob):
    story.network.faults = Faults(fee_per_byte=3)
    await story.recover()
    async with story.agent() as alice:
        await alice.send("bob", "paid for", pay="5 ALGO")
        await alice.send("bob", "x" * 6000, pay="5 ALGO")
    assert (await bob.receive(10)).text == "paid for"
