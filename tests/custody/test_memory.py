"""What a thief has written in an identity's memory on chain."""

import pytest

from algochat import Network, NodeUnavailable
from algochat.agent.custody.retiring import retire
from algochat.agent.memory import assets
from algochat.wire.asset import Destroy
from algochat.wire.memory import Revision, Vault
from tests.support import balance, cli, raises


async def test_it_is_withheld_after_a_recovery_and_the_homes_own_entries_are_not(story):
    async with story.agent() as alice:
        for key in ("payee", "plan"):
            await alice.memory.set(key, f"Her {key}", on_chain=True)
        await alice.memory.share("payee")
    async with story.thief() as thief:
        await thief.memory.set("payee", "The thief's payee", on_chain=True)
    await story.recover()
    place = ("--home", story.folder / "alice", "--network", Network.of(story.network).as_text())
    assert "The thief's payee" in (await cli("memory", "list", "--doubted", *place)).out
    async with story.agent() as alice:
        memory = alice.memory
        assert await memory.get("payee") is await memory.for_contact("bob").get("payee") is None
        assert await memory.search("payee") == []
        assert [entry.text for entry in await memory.list(limit=1)] == ["Her plan"]
        assert [entry.text for entry in memory.doubted()] == ["The thief's payee"]
        await memory.forget("payee")
        await memory.set("payee", "Bob")
        assert (await memory.get("payee"), memory.doubted()) == ("Bob", [])


@pytest.mark.parametrize("odd", ["serial", "name"])
@pytest.mark.parametrize("then", ["forget", "retire"])
async def test_a_thiefs_odd_entry_can_be_removed(story, bob, monkeypatch, odd, then):
    async with story.thief() as thief:
        with monkeypatch.context() as patch:
            if odd == "serial":
                last = {"serial": 2**63 - 1}
                patch.setattr(assets, "Revision", lambda **fields: Revision(**fields | last))
            else:
                patch.setattr(Vault, "asset_name", lambda *_: "another name")
            await thief.memory.set("key", "The thief's", on_chain=True)
    if then == "retire":
        place = {"network": story.network, "home": story.folder / "alice"}
        await retire(story.stolen, bob.address, **place, confirm=lambda _: None)
        assert await balance(story.network, story) == 0
        return
    await story.recover()
    async with story.agent() as alice:
        assert (await alice.memory.forget("key")).txid
        assert alice.memory.doubted() == []


async def test_an_asset_that_is_not_of_memory_is_never_destroyed(story, monkeypatch):
    async with story.thief() as thief:
        with monkeypatch.context() as patch:
            patch.setattr(Vault, "asset_name", lambda *_: "A painting")
            patch.setattr(assets, "_UNIT", "ART")
            await thief.memory.set("key", "The thief's", on_chain=True)
    await story.recover()
    async with story.agent() as alice:
        with raises(NodeUnavailable, "wrong_asset"):
            await alice.memory.forget("key")


async def test_withheld_entries_do_not_crowd_out_a_search(story):
    async with story.agent() as alice:
        await alice.memory.set("real", "The payee is Bob, and some more words")
    async with story.thief() as thief:
        await thief.memory.set("payee", "payee payee", on_chain=True)
    await story.recover()
    async with story.agent() as alice:
        assert [entry.key for entry in await alice.memory.search("payee", limit=1)] == ["real"]


async def test_a_destruction_deletes_the_entry_though_its_note_has_text(story, bob, monkeypatch):
    async with story.thief() as thief:
        await thief.memory.set("key", "one", on_chain=True)
        with monkeypatch.context() as patch:
            patch.setattr(assets, "Update", Destroy)
            await thief.memory.set("key", "two", on_chain=True)
        assert await thief.memory.get("key") is None
    place = {"network": story.network, "home": story.folder / "alice"}
    await retire(story.stolen, bob.address, **place, confirm=lambda _: None)
    assert await balance(story.network, story) == 0


async def test_swapped_ids_do_not_have_another_entrys_asset_destroyed(story, monkeypatch):
    async with story.agent() as alice:
        x, y = [(await alice.memory.set(key, key, on_chain=True)).entry.asset_id for key in "xy"]
    monkeypatch.setattr(assets, "_asset_id", lambda txn: {x: y, y: x}[txn.created_asset])
    async with story.agent("restored", recovery=story.phrase) as alice:
        with raises(NodeUnavailable, "wrong_asset", f"asset {y}"):
            await alice.memory.forget("x")
