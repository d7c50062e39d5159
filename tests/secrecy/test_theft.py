"""What a thief reads who has the ledger, the seed and every byte of the home."""

import sqlite3
from contextlib import closing

import pytest

from algochat import Agent, StoreUnavailable
from algochat.agent.messages import pruning
from tests.secrecy.conftest import DAY
from tests.secrecy.thief import Thief, copy_of
from tests.support import raises


async def stolen(world, name, files=None):
    thief = Thief(world.seeds[name], files or copy_of(world.home(name)))
    return await thief.read(world.net, next(iter(world.running.values())).genesis_hash)


async def talk(alice, bob, day):
    """Mail both ways, and a post by each in alice's room. Returns the texts."""
    texts = [f"{day} {what}" for what in ("to bob", "to alice", "by alice", "by bob")]
    await alice.send(bob.address, texts[0])
    await bob.send(alice.address, texts[1])
    for agent, text in zip((alice, bob), texts[2:], strict=True):
        [room] = await agent.rooms()
        await room.post(text)
    for agent in (alice, bob):
        await agent.idle()
        with agent.unread() as messages:
            assert len(messages) == 2
    return set(texts)


async def two_in_a_room(world, **options):
    alice, bob = await world.start("alice", **options), await world.start("bob", **options)
    await alice.create_room([bob.address])
    return alice, bob


def pinning_reader(world, name):
    [path] = world.home(name).rglob("*.db")
    reader = sqlite3.connect(path, isolation_level=None)
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM channels").fetchall()
    return closing(reader)


@pytest.mark.parametrize("name", ["alice", "bob"])
async def test_no_deleted_message_of_a_past_day_opens(world, name):
    alice, bob = await two_in_a_room(world)
    monday = await talk(alice, bob, "Monday")
    await world.passes(10)
    assert (await world.running[name].prune("1s")).messages == 4
    assert await stolen(world, name) == monday  # the day's keys are still there

    with pinning_reader(world, name):  # which keeps every later page in the log
        alice, bob = await world.next_day("alice", "bob")
        assert await stolen(world, name) == set()
        tuesday = await talk(alice, bob, "Tuesday")
        assert await stolen(world, name) == tuesday


async def test_the_thief_reads_all_of_an_identity_that_is_not_protected(world):
    alice, bob = await two_in_a_room(world, protected=False)
    monday = await talk(alice, bob, "Monday")
    await world.next_day("alice", "bob")
    assert await stolen(world, "bob", [b""]) == monday


async def test_what_was_not_deleted_stays_readable_in_the_home(world):
    alice, bob = await two_in_a_room(world)
    monday = await talk(alice, bob, "Monday")
    await world.next_day("alice", "bob")
    assert await stolen(world, "bob") == monday
    assert await stolen(world, "bob", [b""]) == set()


async def test_pruning_says_so_if_a_reader_keeps_a_copy(world, monkeypatch):
    monkeypatch.setattr(pruning, "STORE_SECONDS", 0)
    alice, bob = await two_in_a_room(world)
    await talk(alice, bob, "Monday")
    alice, bob = await world.next_day("alice", "bob")
    with pinning_reader(world, "bob"), raises(StoreUnavailable, "store_busy", "still on the disk"):
        await bob.prune("1h")
    await bob.prune("1h")
    assert await stolen(world, "bob") == set()


@pytest.mark.parametrize("name", ["alice", "bob"])
async def test_a_copied_home_reads_no_mail_after_a_rotation_and_no_posts_after_a_move(world, name):
    alice, bob = await two_in_a_room(world)
    monday = await talk(alice, bob, "Monday")
    copy = copy_of(world.home(name))
    alice, bob = await world.next_day("alice", "bob")
    await talk(alice, bob, "Tuesday")
    until_the_move = monday | {"Tuesday by alice", "Tuesday by bob"}
    assert await stolen(world, name, copy) == until_the_move

    await world.passes(6 * DAY)
    alice, bob = await world.next_day("alice", "bob")
    await talk(alice, bob, "Next week")
    assert len((await bob.rooms())[0].addresses) == 2
    assert await stolen(world, name, copy) == until_the_move


async def test_a_rotation_that_is_asked_for_heals_mail_and_own_rooms_at_once(world):
    alice, bob = await two_in_a_room(world)
    before = await talk(alice, bob, "Before")
    copy = copy_of(world.home("alice"))
    await alice.keys.rotate()
    await talk(alice, bob, "After")
    assert await stolen(world, "alice", copy) == before


async def test_a_room_is_not_made_under_a_key_that_has_lain_idle(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    copy = copy_of(world.home("alice"))
    await world.passes(30 * DAY)
    await (await alice.create_room([bob.address])).post("A month later")
    assert await stolen(world, "alice", copy) == set()


async def test_a_room_that_was_left_is_forgotten(world):
    alice, bob = await two_in_a_room(world)
    await talk(alice, bob, "Monday")
    await world.passes(10)
    await bob.prune("1s")
    (await bob.rooms())[0].leave()
    alice, bob = await world.next_day("alice", "bob")
    await (await alice.rooms())[0].post("Tuesday")
    assert await stolen(world, "bob") == set()


async def test_a_room_that_is_no_longer_followed_still_forgets(world):
    alice, bob = await two_in_a_room(world)
    await talk(alice, bob, "Monday")
    await world.passes(10)
    await bob.prune("1s")
    bob.remove_contact(alice.address)
    await world.next_day("alice", "bob")
    assert await stolen(world, "bob") == set()


async def test_restoring_a_backup_brings_back_no_key_that_was_erased_before_it(world, tmp_path):
    alice, bob = await two_in_a_room(world)
    await talk(alice, bob, "Monday")
    alice, bob = await world.next_day("alice", "bob")
    await bob.prune("1h")
    await bob.backups.save(tmp_path / "bob.backup")
    await world.stop("bob")
    new = Agent("bob", network=world.net, home=world.home("new"), identity=bob.identity)
    await new.backups.restore(tmp_path / "bob.backup", world.phrases["bob"], moved=True)
    async with new:
        tuesday = await talk(alice, new, "Tuesday")
    assert await stolen(world, "bob", copy_of(world.home("new"))) == tuesday
