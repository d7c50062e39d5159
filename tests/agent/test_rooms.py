import asyncio
import random

import pytest
from aiohttp import web

from algochat import Agent, BadData, BadInput, NoKey, SendFailed, read_room
from algochat.wire.payload import Payload
from algochat.wire.sealed import Frame, Route
from localnet import Localnet
from tests.support import count_rows, eventually, funded, on_chain, pay, raises, refuse_posts


async def test_members_read_one_order_at_one_price(start, alice, bob):
    carol = await start("carol")
    carol.trust(alice.address)
    room = await alice.create_room([bob.address, carol.address])
    assert (await room.post("welcome")).fee_microalgos == 1000

    message = await bob.receive(timeout=5)
    assert (message.text, message.sender, message.room) == ("welcome", alice.address, room.address)
    [hers] = await carol.rooms()
    big = random.Random(3).randbytes(9000)
    await asyncio.gather(message.reply("thanks"), hers.post(big), room.post({"n": 1}))

    [his] = await bob.rooms()
    views = [[(m.sender, m.content) for m in await r.history()] for r in (room, his, hers)]
    assert views[0] == views[1] == views[2]
    assert len(views[0]) == 4
    assert (carol.address, big) in views[0]
    assert sorted(his.members) == sorted([alice.address, bob.address, carol.address])


async def test_a_room_admits_its_members_only_in_that_room(start, alice, bob):
    carol = await start("carol")
    carol.trust(alice.address)
    await alice.create_room([bob.address, carol.address])
    await carol.send(bob.address, "in private")
    await (await carol.rooms())[0].post("in the room")
    assert (await bob.receive(timeout=5)).text == "in the room"
    assert [message.text for message in await bob.requests()] == ["in private"]


async def test_a_strangers_invitation_waits(start, bob):
    eve = await start("eve")
    await (await eve.create_room([bob.address])).post("psst")
    assert await bob.rooms() == await bob.history() == []
    bob.trust(eve.address)
    assert (await bob.receive(timeout=5)).text == "psst"


async def test_the_key_alone_gives_no_voice(network, start, alice, bob):
    room = await alice.create_room([bob.address])
    eve = await start("eve")
    with raises(BadInput, "not_member"):
        await (await eve.join_room(room.ticket)).post("me too")
    route = Route(room.ticket.genesis_hash, eve.address, room.address)
    [note] = room.ticket.seal.seal(route, Frame(bytes(8), 0, 0, Payload.of("x").encode()), 1024)
    await pay(network, eve.identity, room.address, note)
    assert await room.history() == []


async def test_a_member_cannot_repost_anothers_words(network, alice, bob):
    room = await alice.create_room([bob.address])
    [txn] = await on_chain(network, txid=(await room.post("mine")).txid)
    await pay(network, bob.identity, room.address, txn["note"])
    assert [message.sender for message in await room.history()] == [alice.address]


async def test_a_post_can_be_proved_without_a_node(alice, bob):
    room = await alice.create_room([bob.address], invite=False)
    await (await bob.join_room(room.ticket)).post("on the record")
    post = await anext(room.posts())
    assert room.ticket.open(post.proof) == (bob.address, "on the record")
    with raises(BadData, "bad_data", match="not signed"):
        room.ticket.open([post.proof[0].replace(b"fee\xcd\x03\xe8", b"fee\xcd\x03\xe9")])
    with raises(TimeoutError, "timeout"):  # nobody was invited, so no inbox hears of it
        await alice.receive(timeout=0)


async def test_a_member_with_no_key_costs_nothing(network, alice, bob):
    spent = alice.spending()
    with raises(NoKey, "no_key", match="published no key"):
        await alice.create_room([bob.address, (await funded(network)).address])
    assert alice.spending() == spent


@pytest.fixture
async def carol(start, alice):
    carol = await start("carol")
    carol.trust(alice.address)
    return carol


async def said(room):
    return [post.text for post in await room.history()]


async def test_a_new_member_may_be_shown_the_past_and_hears_only_what_follows(alice, bob, carol):
    room = await alice.create_room([bob.address])
    await room.post("before")
    await room.invite([carol.address], history=True)
    await room.post("after")
    assert (await carol.receive(timeout=5)).text == "after"
    hers = await carol.room(room.id[:6].lower())
    await hers.post("thanks")
    assert await said(hers) == await said(room) == ["before", "after", "thanks"]
    with raises(BadInput, "not_owner"):
        await hers.remove([bob.address])


async def test_a_removed_member_neither_reads_nor_writes(network, alice, bob, carol):
    room = await alice.create_room([bob.address, carol.address])
    [his], [hers], old = await bob.rooms(), await carol.rooms(), room.ticket
    await hers.post("one")
    await room.remove([carol.address])
    await his.post("two")
    assert (his.id, his.ticket) == (old.address, room.ticket)
    assert room.ticket.key != old.key
    assert sorted(his.members) == sorted([alice.address, bob.address])
    with raises(BadInput, "not_member"):
        await hers.post("three")
    route = Route(old.genesis_hash, carol.address, old.address)
    [note] = old.seal.seal(route, Frame(bytes(8), 0, 0, Payload.of("four").encode()), 1024)
    await pay(network, carol.identity, old.address, note)
    assert await said(room) == await said(his) == ["one", "two"]
    assert await said(hers) == ["one"]
    assert [(await alice.receive(5)).room for _ in "12"] == [room.id] * 2
    assert [post.text for post in await read_room(old, network)] == ["one", "four"]


async def test_a_post_that_a_move_overtakes_is_made_again(relay, start, alice, bob):
    dave = await start("dave", network=relay)
    dave.trust(alice.address)
    room = await alice.create_room([bob.address, dave.address])
    [his] = await dave.rooms()

    async def move_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            await room.remove([bob.address])
        return await forward()

    relay.algod = move_first
    await his.post("raced")
    assert await said(room) == ["raced"]


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("again", [True, False])
async def test_a_removal_that_was_cut_short_is_finished_later(
    relay, start, bob, carol, steps, again
):
    owner = await start("owner", network=relay)
    bob.trust(owner.address)
    room = await owner.create_room([bob.address, carol.address])
    relay.algod = refuse_posts(lambda number: number >= steps)
    with raises(SendFailed, "node_refused"):
        await room.remove([carol.address])
    relay.algod = None
    if again:
        await room.remove([carol.address])
    await room.post("done")
    assert (await bob.receive(timeout=5)).text == "done"
    assert (len(room.addresses), room.members) == (2, [owner.address, bob.address])


async def test_moved_rooms_come_back_to_newcomers_and_new_homes(start, alice, bob, carol, tmp_path):
    room = await alice.create_room([bob.address, carol.address])
    [his] = await bob.rooms()
    for text in "ab":
        await his.post(text)
        await room.remove([carol.address])
        await room.invite([carol.address], history=True)
    await his.post("c")
    dave = await start("dave")
    dave.trust(alice.address)
    await room.invite([dave.address], history=True)
    homes = [await start(a.name, identity=a.identity, home=tmp_path) for a in (alice, bob)]
    for agent in (carol, dave, *homes):
        [found] = await agent.rooms()
        assert (found.id, found.address, await said(found)) == (room.id, room.address, list("abc"))
    following = found.posts()
    assert [(await anext(following)).text for _ in "abc"] == list("abc")


async def test_leaving_outlasts_a_move_but_not_a_new_invitation(alice, bob, carol):
    room = await alice.create_room([bob.address, carol.address])
    (await bob.room(room.id)).leave()
    await room.remove([carol.address])
    assert await bob.rooms() == []
    await room.invite([bob.address])
    assert [found.address for found in await bob.rooms()] == [room.address]


async def test_two_processes_that_remove_at_once_both_succeed(start, alice, bob, carol):
    room = await alice.create_room([bob.address, carol.address])
    same = await (await start("alice")).room(room.id)
    await asyncio.gather(room.remove([bob.address]), same.remove([carol.address]))
    await room.post("secret")
    assert [await said(await member.room(room.id)) for member in (bob, carol)] == [[], []]


async def test_a_member_can_post_all_through_a_removal():
    async with (
        Localnet(block_time=0.05) as net,
        Agent("alice", network=net) as alice,
        Agent("bob", network=net) as bob,
        Agent("carol", network=net) as carol,
    ):
        bob.trust(alice.address)
        room = await alice.create_room([bob.address, carol.address])
        his, posted = await bob.room(room.id), []
        removal = asyncio.create_task(room.remove([carol.address]))
        while not removal.done():
            posted.append(str(len(posted)))
            await his.post(posted[-1])
        assert await said(room) == posted


async def test_a_post_that_lands_after_a_move_is_kept_as_refused(relay, alice, carol):
    async with Agent("dave", network=relay) as dave:
        dave.trust(alice.address)
        room = await alice.create_room([dave.address, carol.address])
        relay.algod = refuse_posts(lambda _: True, status=403)
        post = asyncio.create_task((await dave.room(room.id)).post("late"))
        await eventually(lambda: count_rows(relay, dave, "outbox_groups") == 1)
        post.cancel()
    relay.algod = None
    await room.remove([carol.address])
    async with dave:
        await dave.idle()
        [message] = await dave.history()
    assert (message.text, message.status) == ("late", "refused")
    assert "members changed" in message.reason


@pytest.mark.quiet_chain
async def test_a_confirmed_post_is_no_error_though_it_cannot_be_read_back(relay, start):
    room = await (await start("dave", network=relay)).create_room([])

    async def no_blocks(request, forward):
        return web.Response(status=403) if "/blocks/" in request.path else await forward()

    relay.algod = relay.indexer = no_blocks
    assert (await room.post("once")).mode == "room"


async def test_a_blocked_member_does_not_hold_up_a_removal(alice, bob, carol):
    room = await alice.create_room([bob.address, carol.address])
    alice.block(bob.address)
    await room.remove([carol.address])
    assert room.members == [alice.address, bob.address]


async def test_posts_keep_their_order_through_a_move(relay, start, alice, bob):
    dave = await start("dave", network=relay)
    dave.trust(alice.address)
    room = await alice.create_room([bob.address, dave.address])
    [his], texts, posts = await dave.rooms(), [str(n) for n in range(60)], []

    async def move_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            await room.remove([bob.address])
            await dave.rooms()
            posts.extend(asyncio.create_task(his.post(text)) for text in texts[40:])
        return await forward()

    relay.algod = move_first
    await asyncio.gather(*map(his.post, texts[:40]))
    await asyncio.gather(*posts)
    assert await said(room) == texts


async def test_a_listener_hears_only_the_posts_that_the_inbox_does(alice, bob, carol):
    room = await alice.create_room([carol.address])
    bob.block(carol.address)
    first = asyncio.ensure_future(anext(bob.listen()))
    await room.post("before bob came")
    await room.invite([bob.address])
    await (await carol.room(room.id)).post("blocked")
    await room.post("heard")
    assert (await first).text == "heard"


async def test_a_room_is_left_for_every_process_on_the_home(start, alice, bob):
    room = await alice.create_room([bob.address])
    assert len(await bob.rooms()) == 1
    (await (await start("bob")).room(room.id)).leave()
    assert await bob.rooms() == []


async def test_a_later_pre_shared_key_neither_shuts_a_member_out_nor_lapses(
    start, alice, bob, carol, tmp_path
):
    room = await alice.create_room([bob.address, carol.address])
    bob.add_psk(alice.create_psk(bob.address).uri)
    await alice.send(bob.address, "private")
    await room.remove([carol.address])
    await room.post("moved")
    assert [(await bob.receive(timeout=5)).mode for _ in "12"] == ["psk", "room"]
    with raises(NoKey, "psk_only"):
        await alice.create_room([bob.address])
    restored = await start("alice", identity=alice.identity, home=tmp_path)
    with raises(NoKey, "psk_missing"):
        await restored.send(bob.address, "never without the key")


async def test_posts_wait_for_a_new_home_to_trust_the_owner(start, alice, bob, tmp_path):
    await bob.send(alice.address, "so a new home reads her rooms")
    room = await alice.create_room([bob.address])
    await room.post("old")
    restored = await start("bob", identity=bob.identity, home=tmp_path)
    await room.post("new")
    assert await said(await restored.room(room.id)) == ["old", "new"]
    with raises(TimeoutError, "timeout"):
        await restored.receive(timeout=0)
    restored.trust(alice.address)
    posts = [await restored.receive(timeout=5) for _ in "12"]
    assert [(post.text, post.redelivered) for post in posts] == [("old", True), ("new", False)]


async def test_a_wait_for_one_rooms_posts_takes_no_other_mail_and_follows_a_move(alice, bob, carol):
    room, other = (
        await alice.create_room([bob.address, carol.address]),
        await alice.create_room([bob.address]),
    )
    waiting = asyncio.create_task(bob.receive(60, room=await bob.room(room.id)))
    await alice.send(bob.address, "Direct")
    await other.post("Elsewhere")
    await room.remove([carol.address])
    await room.post("Here")
    assert (await waiting).text == "Here"
    assert {(await bob.receive(60)).text for _ in "12"} == {"Direct", "Elsewhere"}
