"""Retiring an identity, and the rule that only two commands can rekey or close an account."""

import ast
import asyncio
from pathlib import Path

import pytest
from algosdk import transaction
from algosdk.v2client.algod import AlgodClient

import algochat
import council
from algochat import Agent, BadInput, Identity, NoKey, RecoveryPhrase, SendFailed
from algochat.agent.custody.retiring import retire
from algochat.store.keystore import Keystore
from tests.custody.conftest import talk
from tests.support import balance, fees_paid, raises, sdk_sign, sent_by

ROOT = Path(algochat.__file__).parents[1]


async def retired(story, to, confirm=lambda plan: None):
    home = story.folder / "alice"
    identity = Keystore(home).load("alice", None)
    return await retire(identity, to.address, network=story.network, home=home, confirm=confirm)


@pytest.mark.parametrize("was_recovered", [False, True])
async def test_its_money_goes_and_its_peers_are_told(story, bob, start, was_recovered):
    carol, heir = Agent("carol", network=story.network), Identity.generate()
    carol.trust(story.address)
    async with carol, story.agent() as alice:
        await alice.memory.set("plan", "Friday", on_chain=True)
        await alice.memory.for_contact("bob").set("likes", "tea", on_chain=True)
    if was_recovered:
        await story.recover()
    async with story.agent() as alice:
        grant = alice.grant(bob.address, ["work"])
        await alice.send(carol.address, "goodbye")
    held = await balance(story.network, story) + await fees_paid(story.network, story)
    done = await retired(story, heir)
    assert (done.entries, await balance(story.network, story)) == (2, 0)
    assert done.microalgos == held - await fees_paid(story.network, story)
    assert done.microalgos == await balance(story.network, heir)
    for peer in (bob, await start("newcomer")):
        with raises(NoKey, "retired"):
            await peer.send(story.address, "anyone there?")
        assert story.address not in [card.address for card in await peer.find(skill="review")]
    assert await bob.is_revoked(grant)
    async with carol:
        assert (await carol.receive(10)).text == "goodbye"


async def test_it_stays_retired_when_the_account_is_funded_again(plain, bob):
    heir = Identity.generate()
    await retired(plain, heir)
    assert (await retired(plain, heir)).microalgos == 0
    with raises(SendFailed, "retired"):
        await plain.agent().__aenter__()  # and the localnet has funded it again
    async with plain.agent(publish=False) as alice:
        assert len(await alice.history()) == 2
        with raises(SendFailed, "retired"):
            await alice.send("bob", "I am back")
    with raises(NoKey, "retired"):
        await bob.send("alice", "are you?")
    assert (await retired(plain, heir)).microalgos > 0
    assert await balance(plain.network, plain) == 0


async def test_the_recovery_key_undoes_a_thiefs_retirement(story, bob):
    await retired(story, Identity.generate())
    with raises(NoKey, "retired"):
        await bob.send("alice", "are you there?")
    await story.recover()
    async with story.agent() as alice:
        await talk(alice, bob)


async def test_what_would_stop_it_halfway_is_refused_first(plain, bob):
    def decline(plan):
        raise BadInput("declined", f"{plan.entries} entry", "Say yes")

    def make_asset():
        algod = AlgodClient(plain.network.token, plain.network.algod_url)
        txn = transaction.AssetCreateTxn(plain.address, algod.suggested_params(), 1, 0, False)
        transaction.wait_for_confirmation(
            algod, algod.send_transaction(sdk_sign(txn, plain.stolen))
        )

    async with plain.agent() as alice:
        await alice.memory.set("plan", "Friday", on_chain=True)
    before = len(await sent_by(plain.network, plain))
    with raises(BadInput, "bad_address"):
        await retired(plain, plain)
    with raises(BadInput, "declined", "1 entry"):
        await retired(plain, bob, decline)
    await asyncio.to_thread(make_asset)
    with raises(BadInput, "not_empty"):
        await retired(plain, bob)
    await plain.rekey()
    with raises(BadInput, "wrong_signer"):
        await retired(plain, bob)
    assert len(await sent_by(plain.network, plain)) == before + 2


def sources():
    for package in (algochat, council):
        for path in Path(package.__file__).parent.rglob("*.py"):
            yield path.relative_to(ROOT).as_posix(), list(ast.walk(ast.parse(path.read_text())))


def writes_the_field(node):
    """Whether it puts a rekeying or a closing into a transaction: ours, or the SDK's."""
    fields = {"rekey", "close", "aclose"}
    match node:
        case ast.Dict(keys=keys):
            return any(isinstance(key, ast.Constant) and key.value in fields for key in keys)
        case ast.Subscript(slice=ast.Constant(value=key), ctx=ast.Store()):
            return key in fields
        case ast.keyword(arg=name):
            return name in {
                "rekey",
                "rekey_to",
                "close_to",
                "close_remainder_to",
                "close_assets_to",
            }
    return False


def test_nothing_else_can_sign_a_rekeying_or_a_closing():
    writers = {path for path, nodes in sources() if any(map(writes_the_field, nodes))}
    custody = {f"algochat/agent/custody/{n}.py" for n in ("signing", "recovering", "retiring")}
    assert writers == {*custody, "algochat/chain/indexed.py"}  # which rebuilds others' to verify
    importers = {
        path
        for path, nodes in sources()
        for node in nodes
        if isinstance(node, ast.ImportFrom) and "custody" in (node.module or "")
    }
    outside = {path for path in importers if "agent/custody/" not in path}
    assert outside == {"algochat/__init__.py", "algochat/cli/custody.py"}


def test_no_model_is_given_either_command():
    for path, nodes in sources():
        named = {node.value for node in nodes if isinstance(node, ast.Constant)}
        if named & {"identity recover", "identity retire"}:
            assert path == "algochat/cli/custody.py"  # and not in a list of tools


async def test_a_thiefs_own_epoch_does_not_prevent_it(plain, bob):
    async with plain.thief() as thief:
        await thief.keys.protect(RecoveryPhrase.generate())
    await retired(plain, bob)
    assert await balance(plain.network, plain) == 0


async def test_it_closes_to_no_address_that_would_lose_the_money(story, tmp_path):
    await story.rekey()
    await story.recover()
    async with Agent("carol", network=story.network, home=tmp_path / "carol") as carol:
        pass
    before = await balance(story.network, carol)
    place = {"network": story.network, "home": tmp_path / "carol", "confirm": lambda _: None}
    with raises(NoKey, "moved"):
        await retire(carol.identity, story.address, **place)
    with raises(BadInput, "bad_address", "zero"):
        await retire(carol.identity, "A" * 52 + "Y5HFKQ", **place)
    assert await balance(story.network, carol) == before
