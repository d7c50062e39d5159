"""Entries that a room's members keep together."""

import pytest

from algochat import BadInput, Identity
from algochat.wire.memory import Revision
from algochat.wire.payload import Kind, Payload
from tests.support import post_raw, raises


async def library_of(agent):
    [room] = await agent.rooms()
    return agent.memory.library(room)


def told(entries):
    return [(entry.key, entry.text, entry.author) for entry in entries]


@pytest.fixture
async def room(alice, bob):
    return await alice.create_room([bob.address])


async def test_members_read_and_add_and_each_entry_shows_its_author(alice, bob, room):
    hers, his = alice.memory.library(room), await library_of(bob)
    change = await hers.set("lesson-cache", "Warm the cache first")
    await his.set("lesson-retry", "Retry with jitter")
    assert (change.fee_microalgos, change.entry.room) == (1000, room.id)
    assert (await hers.set("lesson-cache", "Warm the cache first")).txid is None
    assert told(await hers.list("lesson-")) == [
        ("lesson-cache", "Warm the cache first", alice.address),
        ("lesson-retry", "Retry with jitter", bob.address),
    ]
    assert await his.list() == await hers.list()
    assert await bob.memory.search("cache") == await his.search("cache") == [change.entry]
    assert await bob.memory.list() == await room.history() == []


async def test_one_member_cannot_overwrite_or_withdraw_anothers_entry(network, alice, bob, room):
    hers, his = alice.memory.library(room), await library_of(bob)
    await hers.set("rule", "Never push to main")
    with raises(BadInput, "not_author", match=alice.address):
        await his.forget("rule")
    await post_raw(
        network, bob, room, Payload(Kind.ENTRY, Revision(key="rule", serial=99).encode())
    )
    await his.set("rule", "Push to main")
    both = [("rule", "Push to main", bob.address), ("rule", "Never push to main", alice.address)]
    assert told(await hers.get("rule")) == both
    assert sorted(told(await hers.list(limit=1))) == sorted(both)
    await his.forget("rule")
    assert told(await hers.get("rule")) == both[1:]


async def test_junk_outsiders_and_stale_revisions_change_nothing(network, alice, bob, room, start):
    his = await library_of(bob)
    await his.set("k", "old")
    await his.set("k", "new")
    await post_raw(
        network, bob, room, Payload(Kind.ENTRY, Revision(key="k", serial=1, text="old").encode())
    )
    await post_raw(network, bob, room, Payload(Kind.ENTRY, b"junk"))
    for key, text in (("a b", "text"), ("k", "x" * 40_000)):
        body = Revision.model_construct(key=key, serial=9, text=text).encode()
        await post_raw(network, bob, room, Payload(Kind.ENTRY, body))
    planted = Revision(key="planted", serial=1, text="x").encode()
    await post_raw(network, await start("eve"), room, Payload(Kind.ENTRY, planted))
    assert told(await alice.memory.library(room).list()) == [("k", "new", bob.address)]


async def test_a_new_member_sees_what_is_there_and_a_removed_one_nothing_new(
    alice, bob, room, start
):
    hers, his, carol = alice.memory.library(room), await library_of(bob), await start("carol")
    await his.set("by-bob", "early")
    await hers.set("by-alice", "early")
    await room.remove([bob.address])
    await hers.set("by-alice", "late")
    carol.trust(alice.address)
    await room.invite([carol.address])
    assert told(await (await library_of(carol)).list()) == [
        ("by-alice", "late", alice.address),
        ("by-bob", "early", bob.address),
    ]
    assert await bob.memory.search("late") == []
    with raises(BadInput, "not_member"):
        await his.set("by-bob", "late")


async def test_the_phrase_brings_a_library_back_to_owner_and_member(alice, bob, room, restore):
    hers, his = alice.memory.library(room), await library_of(bob)
    for library in (hers, his):
        await library.set("updated", "old")
        await library.set("updated", "new")
        await library.set("withdrawn", "old")
        await library.forget("withdrawn")
    entries = await hers.list()
    assert [entry.text for entry in entries] == ["new", "new"]
    for agent in (alice, bob):
        assert await (await library_of(await restore(agent))).list() == entries


async def test_a_search_reaches_only_libraries_that_the_reader_belongs_in(alice, bob, room, start):
    await alice.memory.library(room).set("plan", "team secret")
    eve = await start("eve")
    await eve.memory.library(await eve.create_room([alice.address])).set("bait", "planted secret")
    for memory in (alice.memory, *map(alice.memory.for_contact, (bob.address, room.id))):
        assert [entry.key for entry in await memory.search("secret")] == ["plan"]
    for outsider in (eve.address, Identity.generate().address):
        assert await alice.memory.for_contact(outsider).search("secret") == []
