"""Who is heard in a room, and who can read it."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from algochat import Agent, Identity, NoKey, SendFailed
from algochat.wire.payload import Payload
from localnet import Faults
from tests.support import eventually, pay, post_raw, raises, refuse_posts


@pytest.fixture
async def carol(start, alice):
    carol = await start("carol")
    carol.trust(alice.address)
    return carol


async def said(agent, room):
    return [post.text for post in await (await agent.room(room.id)).history()]


async def heard(agent):
    await agent.idle()
    with agent.unread() as messages:
        return [message.text for message in messages]


async def rekey(network, agent, *, undo=False):
    other = Identity.generate()
    await pay(network, agent.identity, agent.address, rekey_to=other.address)
    if undo:
        await pay(network, agent.identity, agent.address, signer=other, rekey_to=agent.address)


async def test_a_restored_home_reads_a_room_that_it_left_and_does_not_hear_it(
    start, alice, bob, tmp_path
):
    room = await alice.create_room([bob.address])
    await (his := await bob.room(room.id)).post("bye")
    his.leave()
    bob.block(alice.address)
    restored = await start("bob", identity=bob.identity, home=tmp_path)
    await room.post("again")
    assert await said(restored, room) == ["bye", "again"]
    assert await heard(restored) == []
    restored.trust(alice.address)
    assert await heard(restored) == ["again"]


async def test_a_restored_owner_hears_the_members_that_it_names(start, alice, bob, carol, tmp_path):
    room = await alice.create_room([bob.address, carol.address])
    alice.block(carol.address)
    restored = await start("alice", identity=alice.identity, home=tmp_path)
    hers = await restored.room(room.id)
    await hers.post("back")
    for member in (bob, carol):
        await (await member.room(room.id)).post(member.name)
    assert await heard(restored) == []
    restored.trust(bob.address)
    assert await heard(restored) == ["bob"]
    await hers.invite([carol.address])
    assert await heard(restored) == ["carol"]


async def test_blocking_an_owner_silences_its_rooms(alice, bob, carol):
    room = await alice.create_room([bob.address, carol.address])
    hers = await carol.room(room.id)
    await hers.post("waiting")
    await bob.idle()
    bob.block(alice.address)
    await hers.post("later")
    assert await heard(bob) == []
    bob.unblock(alice.address)
    await hers.post("unblocked")
    assert await heard(bob) == ["unblocked"]


@pytest.mark.parametrize("undo", [False, True])
async def test_a_rekeyed_members_seed_reads_no_more(network, alice, bob, carol, undo):
    room = await alice.create_room([bob.address, carol.address])
    hers = await carol.room(room.id)
    await hers.post("before")
    await rekey(network, bob, undo=undo)
    with pytest.raises(NoKey) as refusal:
        await hers.post("refused")
    assert refusal.value.code == "rekeyed"
    await asyncio.gather(room.post("one"), room.post("two"))
    await hers.post("three")
    assert room.members == [alice.address, carol.address]
    assert await said(carol, room) == ["before", "one", "two", "three"]
    assert await said(bob, room) == ["before"]


async def test_a_room_joined_by_ticket_is_not_moved_from_under_its_members(network, alice, bob):
    room = await alice.create_room([bob.address], invite=False)
    await rekey(network, bob)
    with pytest.raises(NoKey) as refusal:
        await room.post("secret")
    assert (refusal.value.code, len(room.addresses)) == ("rekeyed", 1)


@pytest.mark.quiet_chain
async def test_a_post_asks_nothing_about_members_that_the_blocks_show_unchanged(relay, start):
    dave = await start("dave", network=relay)
    room = await dave.create_room([Identity.generate().address for _ in range(20)], invite=False)
    await room.post("first")
    relay.paths.clear()
    for _ in range(3):
        await room.post("more")
    assert [path for path in relay.paths if any(m in path for m in room.members[1:])] == []
    assert len(relay.paths) < 3 * 10


@pytest.mark.parametrize("in_room", [False, True])
async def test_mail_from_a_rekeying_that_was_undone_is_not_heard(network, alice, bob, in_room):
    room = await alice.create_room([bob.address])
    await rekey(network, alice, undo=True)
    await (room.post("stolen") if in_room else alice.send(bob.address, "stolen"))
    assert await heard(bob) == []
    assert [message.text for message in await bob.history()] == ["stolen"]


async def test_a_request_is_checked_for_a_rekeying_when_its_sender_is_trusted(network, alice, bob):
    await rekey(network, bob, undo=True)
    await bob.send(alice.address, "stolen")
    await alice.idle()
    alice.trust(bob.address)
    assert await heard(alice) == []
    assert [message.text for message in await alice.requests()] == ["stolen"]


async def test_mail_waits_while_its_sender_cannot_be_checked(relay, start, alice, carol):
    dave = await start("dave", network=relay)
    dave.trust(alice.address)
    dave.trust(carol.address)
    await carol.send(dave.address, "checked")
    assert await heard(dave) == ["checked"]

    async def hide_alice(request, forward):
        return web.Response(status=403) if alice.address in request.path_qs else await forward()

    relay.algod = hide_alice
    await alice.send(dave.address, "waits")
    await carol.send(dave.address, "passes")
    assert (await dave.receive(10)).text == "passes"
    relay.algod = None
    assert (await dave.receive(10)).text == "waits"


async def test_another_home_hands_out_the_key_that_is_owed(relay, start, bob, carol, tmp_path):
    owner = await start("owner", network=relay)
    bob.trust(owner.address)
    room = await owner.create_room([bob.address, carol.address])
    relay.algod = refuse_posts(lambda number: number >= 2)
    with raises(SendFailed, "node_refused"):
        await room.remove([carol.address])
    restored = await start("owner", identity=owner.identity, home=tmp_path)
    again = await restored.room(room.id)
    await again.post("after")
    assert await said(bob, room) == ["after"]
    before = restored.spending().transactions
    await again.post("and nobody is told twice")
    assert restored.spending().transactions == before + 1


async def test_a_member_that_was_blocked_for_two_moves_catches_up(start, alice, bob, carol):
    dave = await start("dave")
    room = await alice.create_room([bob.address, carol.address, dave.address])
    alice.block(bob.address)
    for member in (carol, dave):
        await room.remove([member.address])
        await room.post(member.name)
    assert await said(bob, room) == []
    alice.unblock(bob.address)
    await room.post("after")
    assert await said(bob, room) == ["carol", "dave", "after"]


async def test_a_post_pays_no_member(network, alice, bob):
    room = await alice.create_room([bob.address])
    await post_raw(network, alice, room, Payload.of("paid"), amount=2_000_000)
    assert (await bob.receive(5)).amount_microalgos == 0


async def test_a_post_is_compressed_only_if_asked(alice):
    room, text = await alice.create_room([]), "again and " * 2000
    assert (await room.post(text)).transactions > 1
    assert (await room.post(text, compress=True)).transactions == 1


async def test_a_new_room_needs_no_history_from_before_it(network, alice, bob):
    await alice.send(bob.address, "hello")
    assert await heard(bob) == ["hello"]
    await network.advance(100)
    await asyncio.gather(alice.idle(), bob.idle())
    network.faults = Faults(indexer_keeps_rounds=20, keep_blocks=20)
    room = await alice.create_room([bob.address])
    await room.post("welcome")
    assert await heard(bob) == await said(alice, room) == ["welcome"]


async def test_a_room_whose_invitations_failed_is_not_made_twice(relay, start, bob):
    owner = await start("owner", network=relay)
    bob.trust(owner.address)
    relay.algod = refuse_posts(lambda number: number >= 1)
    with pytest.raises(SendFailed) as failure:
        await owner.create_room([bob.address])
    assert failure.value.code == "not_invited"
    relay.algod = None
    [room] = await owner.rooms()
    await room.post("at last")
    assert await heard(bob) == ["at last"]


@pytest.mark.parametrize("action", ["create", "post"])
async def test_a_store_that_is_locked_once_the_note_is_sent_loses_nothing(relay, tmp_path, action):
    async with Agent("dave", network=relay, home=tmp_path) as dave:
        room = await dave.create_room([])
        [path] = tmp_path.rglob(f"{dave.address}.db")
        with closing(sqlite3.connect(path, isolation_level=None)) as other:

            async def lock(request, forward):
                if request.method == "POST":
                    relay.algod = None
                    other.execute("BEGIN IMMEDIATE")
                return await forward()

            relay.algod = lock
            call = asyncio.create_task(
                room.post("one") if action == "post" else dave.create_room([])
            )
            await eventually(lambda: other.in_transaction)
            await asyncio.sleep(0.5)
        await call
        assert len(await dave.rooms()) == (1 if action == "post" else 2)
        await room.post("two")
        assert await said(dave, room) == (["one", "two"] if action == "post" else ["two"])


async def test_a_restored_owner_is_told_once_why_a_member_is_not_heard(
    start, alice, bob, tmp_path, caplog
):
    room = await alice.create_room([bob.address])
    restored = await start("alice", identity=alice.identity, home=tmp_path)
    for text in ("one", "two"):
        await (await bob.room(room.id)).post(text)
        assert await heard(restored) == []
    assert sum(room.id in line and bob.address in line for line in caplog.messages) == 1


async def test_inviting_one_member_invites_no_holder_of_a_ticket(network, start, alice, bob, carol):
    dave = await start("dave")
    room = await alice.create_room([bob.address, dave.address], invite=False)
    await room.invite([carol.address])
    await room.post("after")
    assert await heard(carol) == ["after"]
    assert await bob.rooms() == []
    await rekey(network, dave)
    with pytest.raises(NoKey) as refusal:  # a move would leave bob behind
        await room.post("secret")
    assert (refusal.value.code, len(room.addresses)) == ("rekeyed", 1)
