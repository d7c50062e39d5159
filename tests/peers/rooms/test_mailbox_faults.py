"""A 1.6 client's room, with strangers, former staff, and nodes that lack or trail the chain."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from aiohttp import web

from algochat import Agent, BadInput, Identity, NodeUnavailable, NoKey, SendFailed
from algochat.chain import heights
from algochat.wire.payload import Payload
from algochat.wire.payment import decode_group
from localnet import Faults
from tests.peers.current_client import CurrentClient, Op, Room, frame
from tests.peers.current_client.room_log import State, draft
from tests.peers.rooms.looking import inbox, only_room, texts
from tests.support import Relay, count_rows, eventually, funded, pay, post_raw, raises, refuse_posts

OLD_AND_PRUNED = Faults(indexer_omits_falcon=True, keep_blocks=20)


async def test_a_stranger_cannot_pose_as_a_channels_parent(network, alice, owner, other):
    parent = await owner.create_room()
    added = await parent.add(alice.address, deliver=False)
    await copy_of(parent, other, alice)
    channel = await owner.create_room("ops", parent=parent)
    await channel.add(alice.address)
    await channel.post("In the channel")
    assert await alice.rooms() == []
    assert count_rows(network, alice, "room_records") == 0  # the stranger's mailbox is not read
    await parent.deliver(alice.address, added)
    assert await inbox(alice) == ["In the channel"]


async def copy_of(room, by, member):
    """Another room with the same id."""
    copy = Room(by, room.id, Identity.generate().address)
    await copy.do(Op.CREATE)
    await copy.add(member.address)


async def test_a_contacts_copy_of_a_parent_does_not_lose_the_channel(alice, owner, other):
    alice.trust(other.address)
    parent = await owner.create_room()
    added = await parent.add(alice.address, deliver=False)
    await copy_of(parent, other, alice)
    channel = await owner.create_room("ops", parent=parent)
    await channel.add(alice.address)
    await channel.post("In the channel")
    assert await inbox(alice) == []
    await parent.deliver(alice.address, added)
    assert await inbox(alice) == ["In the channel"]


@pytest.mark.parametrize("has_copy", [False, True])
async def test_a_channel_that_lacks_its_parent_is_not_searched_again(
    network, relay, start, owner, other, has_copy
):
    carol, parent = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    await parent.add(carol.address, deliver=False)
    if has_copy:
        carol.trust(other.address)
        await copy_of(parent, other, carol)
    channel, searched = await owner.create_room("ops", parent=parent), []
    await channel.add(carol.address)
    await network.advance(100)
    await carol.idle()
    end = network.round

    async def note(request, forward):
        if int(request.query.get("max-round", 0)) > end:  # others began before it was known
            searched.append(request.query.get("address", "") + request.path)
        return await forward()

    relay.indexer = note
    for _ in range(3):
        await network.advance()
        await carol.idle()
    assert [each for each in searched if channel.mailbox in each] == []


async def test_a_key_from_outside_the_staff_does_not_wait_for_a_record(
    network, alice, theirs, other
):
    await theirs.seen_by(other).deliver(alice.address, "A" * 52, key=os.urandom(32))
    await alice.idle()
    assert count_rows(network, alice, "deliveries") == 0


async def change_unproved(network, room, op, subject):
    """Have an admin whose account another key signs for make a change."""
    admin, signer = await funded(network), Identity.generate()
    await room.add(admin.address, deliver=False)
    await room.do(Op.APPOINT, admin.address)
    await pay(network, admin, admin.address, rekey_to=signer.address)
    before = await room.state()
    await pay(network, admin, room.mailbox, draft(before, op, subject).encode(), signer=signer)
    assert (await room.state()).head != before.head
    return before


async def test_a_removal_that_cannot_be_checked_is_not_undone(network, alice, theirs, other):
    await theirs.add(other.address)
    await theirs.do(Op.APPOINT, other.address)
    await theirs.post("Before")
    before = await change_unproved(network, theirs, Op.REMOVE, other.address)
    await other.pay(theirs.mailbox, draft(before, Op.RENAME, name="mine").encode())
    await theirs.seen_by(other).post("After my removal", epoch=1)
    with raises(NoKey, "unproved_record"):
        await (await only_room(alice)).post("Which the removed admin could read")
    assert await inbox(alice) == ["Before"]


async def test_a_channel_stops_where_its_parent_cannot_be_followed(network, alice, theirs, other):
    channel, late = await theirs.client.create_room("ops", parent=theirs), await funded(network)
    await theirs.add(other.address)
    for member in (alice, other):
        await channel.add(member.address)
    await channel.post("Before")
    await change_unproved(network, theirs, Op.ADD, late.address)
    await channel.add(late.address, deliver=False)  # which only the parent's new state allows
    await channel.remove(other.address, deliver=False)
    await channel.seen_by(other).post("After my removal", epoch=1)
    [ops] = [room for room in await alice.rooms() if room.parent]
    with raises(NoKey, "unproved_record"):
        await ops.post("Which the removed member could read")
    assert await inbox(alice) == ["Before"]


async def test_a_node_that_hides_a_removal_by_trailing_gets_no_post(
    network, relay, owner, other, tmp_path, monkeypatch
):
    monkeypatch.setattr(heights, "WAIT_SECONDS", 0.3)
    async with Agent("carol", network=relay, home=tmp_path) as carol:
        carol.trust(owner.address)
        theirs = await owner.create_room()
        for member in (carol, other):
            await theirs.add(member.address)
        room, old = await only_room(carol), network.round

        async def trail(request, forward):
            if "wait-for-block" in request.path:
                await forward()
            if not request.path.startswith(("/v2/status", "/v2/transactions/params")):
                return await forward()
            return web.json_response(json.loads((await forward()).body) | {"last-round": old})

        relay.algod = trail
        await network.advance()  # which ends the long poll
        old = network.round
        await theirs.remove(other.address)
        with raises(NodeUnavailable, "node_behind"):
            await asyncio.wait_for(room.post("Secret"), 10)
        relay.algod = None
    assert await texts(theirs.seen_by(other)) == []


@pytest.fixture
async def carol(relay, owner, tmp_path):
    """A stopped agent. Behind the relay, it shares no blocks with those that are running."""
    start = partial(Agent, "carol", network=relay, home=tmp_path)
    async with start() as carol:
        carol.trust(owner.address)
    return Stopped(carol.address, start)


class Stopped(NamedTuple):
    address: str
    start: Callable[[], Agent]


@pytest.mark.localnet_only("faults")
async def test_a_members_stripped_post_does_not_stop_the_room(network, carol, owner, caplog):
    theirs, falcon = await owner.create_room(), await CurrentClient.new(network, falcon=True)
    await theirs.add(carol.address)
    await theirs.add(falcon.address, deliver=False)
    await theirs.seen_by(falcon).post("Too old to check", key=theirs.made_keys[1])
    await network.advance(50)
    await theirs.seen_by(falcon).post("Checked in its block", key=theirs.made_keys[1])
    network.faults = OLD_AND_PRUNED
    async with carol.start() as agent:
        room = await only_room(agent)
        await room.post("Mine")
        assert await texts(room) == ["Checked in its block", "Mine"]
    assert "omits the Falcon signature" in caplog.text


@pytest.mark.localnet_only("faults")
async def test_a_stripped_record_holds_the_room_until_a_better_node(network, carol, owner):
    theirs, falcon = await owner.create_room(), await CurrentClient.new(network, falcon=True)
    await theirs.add(falcon.address, deliver=False)
    await theirs.do(Op.APPOINT, falcon.address)
    await theirs.seen_by(falcon).do(Op.RENAME, name="renamed")
    await network.advance(50)
    await theirs.add(carol.address)
    await theirs.post("In the room")
    await owner.send(carol.address, "Direct")
    network.faults = OLD_AND_PRUNED
    async with asyncio.timeout(20), carol.start() as agent:  # nothing else waits for the room
        assert (await inbox(agent), await agent.rooms()) == (["Direct"], [])
        network.faults = Faults()
        assert (await inbox(agent), (await only_room(agent)).name) == (["In the room"], "renamed")


@pytest.mark.localnet_only("faults")
async def test_a_room_older_than_the_indexer_waits_for_a_better_one(network, carol, owner, other):
    old = await owner.create_room("old")
    await network.advance(100)
    await other.pay(old.mailbox, creation(old, other))
    await owner.send(carol.address, "Direct")
    async with carol.start() as agent:
        assert await inbox(agent) == ["Direct"]
    young = await owner.create_room("young")
    for room in (old, young):
        await room.add(carol.address)
    await old.post("In the old room")
    network.faults = Faults(indexer_keeps_rounds=50, keep_blocks=50)
    async with carol.start() as agent:
        assert (await only_room(agent)).name == "young"
    network.faults = Faults()
    async with carol.start() as agent:
        assert await inbox(agent) == ["In the old room"]


def creation(room, by):
    """A second first record, which only a reader who lacks the real one would take."""
    return draft(State(room.id, room.mailbox), Op.CREATE, owner=by.address).encode()


async def test_posts_from_while_it_had_left_stay_out_of_the_inbox(network, carol, owner):
    theirs = await owner.create_room()
    await theirs.add(carol.address)
    async with carol.start() as agent:
        (await only_room(agent)).leave()
    await theirs.rekey()
    await theirs.post("Unheard")
    await theirs.remove(carol.address)
    await theirs.add(carol.address)
    await theirs.post("Heard")
    await network.advance(10)
    async with carol.start() as agent:
        assert await inbox(agent) == ["Heard"]


async def test_a_post_that_lands_as_the_parent_removes_us_is_sent(relay, start, owner):
    carol, parent = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    await parent.add(carol.address)
    channel = await owner.create_room("ops", parent=parent)
    await channel.add(carol.address)
    team, ops = sorted(await carol.rooms(), key=lambda room: bool(room.parent))

    async def remove_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            await parent.remove(carol.address)
            await team.history()
        return await forward()

    relay.algod = remove_first
    await ops.post("Last words")
    assert await texts(ops) == await texts(channel) == ["Last words"]
    with raises(BadInput, "not_member"):
        await ops.post("Still here?")


async def test_a_post_that_was_refused_takes_none_of_a_bots_rate(relay, start, owner):
    carol, theirs = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    await theirs.add_bot(carol.address, replies=1, seconds=600)
    room, relay.algod = await only_room(carol), refuse_posts(lambda number: number == 0)
    with raises(SendFailed, "node_refused"):
        await room.post("Refused")
    await room.post("Sent")
    assert (await texts(theirs), await room.rate_wait() > 0) == (["Sent"], True)


async def test_a_bots_handler_is_not_given_another_bots_post(alice, owner, other):
    theirs = await owner.create_room()
    for bot in (alice, other):
        await theirs.add_bot(bot.address, mode=2)
    await theirs.seen_by(other).post("Beep")
    await theirs.post("Hello")
    assert await inbox(alice) == ["Hello"]


async def test_long_replies_do_not_outrun_the_limit_on_a_thread(start, owner, other):
    carol, theirs = await start("carol", max_replies=2), await owner.create_room()
    carol.trust(owner.address)
    await theirs.add(carol.address)
    await theirs.add_bot(other.address, mode=2)
    for _ in range(2):
        await theirs.seen_by(other).post("Echo")
        await (await carol.receive(timeout=10)).reply("a" * 5000)
    await theirs.seen_by(other).post("Echo")
    with raises(SendFailed, "reply_limit"):
        await (await carol.receive(timeout=10)).reply("a" * 5000)


async def test_two_processes_and_a_restart_never_share_a_counter(network, owner, tmp_path):
    theirs = await owner.create_room()
    async with (
        Agent("carol", network=network, home=tmp_path) as one,
        Agent("carol", network=network, home=tmp_path) as two,
    ):
        one.trust(owner.address)
        await theirs.add(one.address)
        rooms = [await only_room(one), await only_room(two)]
        await asyncio.gather(*(rooms[n % 2].post(str(n)) for n in range(20)))
    async with Agent("carol", network=network, home=tmp_path) as again:
        await (await only_room(again)).post("20")
        assert len(await again.history()) == 21
    assert sorted(post.counter for post in await theirs.posts()) == list(range(21))


async def test_a_blocked_member_is_not_heard_and_a_blocked_host_silences_the_room(
    alice, owner, theirs, other
):
    await theirs.add(other.address)
    alice.block(other.address)
    await theirs.seen_by(other).post("Blocked")
    await theirs.post("Heard")
    assert await inbox(alice) == ["Heard"]
    alice.unblock(other.address)
    alice.block(owner.address)
    await theirs.seen_by(other).post("Silenced")
    assert await inbox(alice) == []


@pytest.mark.parametrize("whose", ["theirs", "ours"])
async def test_a_members_post_cannot_pass_for_the_answer_to_private_mail(
    network, alice, bob, theirs, other, start, whose
):
    carol = await start("carol")
    bob.trust(alice.address)
    asked = await alice.send(bob.address, "Shall I pay?")
    if whose == "theirs":
        await theirs.add(other.address)
        await theirs.seen_by(other).post(frame("Yes", reply_to=asked.txid))
    else:
        room = await alice.create_room([carol.address])
        await post_raw(network, carol, room, Payload.of("Yes", asked.txid))
    await alice.idle()
    await (await bob.receive(timeout=10)).reply("No")
    assert (await alice.receive(timeout=10, reply_to=asked.txid)).text == "No"
    assert (await alice.receive(timeout=10)).text == "Yes"


async def test_a_post_cannot_answer_private_mail_that_has_yet_to_land(
    relay, start, bob, owner, other
):
    carol, theirs = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    for member in (carol, other):
        await theirs.add(member.address)
    room = await only_room(carol)

    async def answer_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            txid = decode_group(await request.read())[0].txid
            await theirs.seen_by(other).post(frame("Yes", reply_to=txid))
            await room.history()
        return await forward()

    relay.algod = answer_first
    await carol.send(bob.address, "Shall I pay?")
    post = await carol.receive(timeout=10)
    assert (post.text, post.reply_to) == ("Yes", None)


async def test_a_stranger_cannot_bring_back_a_room_that_was_left(alice, theirs, other):
    await theirs.add(other.address)
    await theirs.do(Op.APPOINT, other.address)
    (await only_room(alice)).leave()
    await theirs.seen_by(other).remove(alice.address)
    await theirs.seen_by(other).add(alice.address)
    await theirs.rekey()  # a contact's key, for whose sake the room is read
    await theirs.post("Unheard")
    assert (await inbox(alice), await alice.rooms()) == ([], [])


async def test_whom_a_post_mentions_is_sealed_and_pruned_like_its_text(
    network, alice, theirs, other, time_machine
):
    await theirs.add(other.address)
    await theirs.post(f"Ask @{other.address}")
    assert (await alice.receive(timeout=10)).mentions == (other.address,)
    assert count_rows(network, alice, "mentions", f"instr(addresses, '{other.address}')") == 0
    time_machine.move_to(time.time() + 7200)
    assert ((await alice.prune("1h")).messages, count_rows(network, alice, "mentions")) == (1, 0)


async def test_a_forged_copy_of_a_record_does_not_end_the_room(network, relay, carol, owner):
    theirs = await owner.create_room()
    await theirs.add(carol.address)
    renamed = await theirs.do(Op.RENAME, name="renamed")
    await theirs.post("Hello")
    await network.advance(50)

    async def add_copies(request, forward):
        page = json.loads((await forward()).body)
        for row in list(page.get("transactions", ())):
            if row["id"] == renamed:
                copy, at = row | {"auth-addr": carol.address}, page["transactions"].index(row)
                page["transactions"][at : at + 1] = copy, row, copy
        return web.json_response(page)

    relay.indexer = add_copies
    async with carol.start() as agent:
        assert (await inbox(agent), (await only_room(agent)).name) == (["Hello"], "renamed")


async def test_a_channel_is_not_judged_by_a_parent_that_is_less_far_read(
    network, relay, carol, owner, other, tmp_path
):
    """Two processes begin on a channel. The one that finds its parent has read less far."""
    parent = await owner.create_room()
    await parent.add(carol.address)
    channel = await owner.create_room("ops", parent=parent)
    async with carol.start() as agent:
        (await only_room(agent)).leave()  # so that only its channel has it read
    await channel.add(carol.address)
    is_over, home = asyncio.Event(), SimpleNamespace(state_dir=tmp_path)

    async def start_and_hold(relay, stack):
        """Start a process, and hold its search of the channel. It sees no later rounds."""
        await network.advance(50)
        is_held, go_on, end = asyncio.Event(), asyncio.Event(), network.round

        async def hold(request, forward):
            if int(request.query.get("max-round", 0)) > end:
                await is_over.wait()
            if channel.mailbox in str(request.url):
                is_held.set()
                await go_on.wait()
            return await forward()

        relay.indexer = hold
        starting = asyncio.create_task(stack.enter_async_context(carol.start(network=relay)))
        await is_held.wait()
        return starting, go_on

    async with asyncio.timeout(30), Relay(network) as second, AsyncExitStack() as stack:
        one, let_one_go = await start_and_hold(relay, stack)
        for room in (parent, channel):
            await room.add(other.address)
        two, let_two_go = await start_and_hold(second, stack)
        let_one_go.set()
        await eventually(lambda: count_rows(home, agent, "room_records") == 4)
        let_two_go.set()
        members = (await only_room(await two)).members
        is_over.set()
        await one
    assert other.address in members
