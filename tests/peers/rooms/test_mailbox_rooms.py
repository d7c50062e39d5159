"""Agents in the rooms and channels that a client of AlgoChat 1.6 runs."""

import asyncio
import os
import time
from base64 import b64decode

from algosdk import mnemonic

from algochat import Agent, BadInput, Bot, BotMode, Identity, MailboxRoom, NoKey, SendFailed
from algochat.wire.places import bulletin
from tests.peers.current_client import CurrentClient, Op, Room, frame
from tests.peers.current_client.room_log import draft
from tests.peers.rooms.looking import inbox, only_room, texts
from tests.support import count_rows, fees_paid, funded, pay, raises


async def test_an_agent_that_a_contact_adds_hears_posts_and_answers(alice, owner, other):
    theirs = await owner.create_room("Zürich")
    await theirs.post("Before alice came")
    await theirs.add(alice.address)
    hello = await theirs.post(frame("😀 @al @x", {"@al": alice.address, "@x": other.address}))
    heard = await alice.receive(timeout=10)  # with no call that catches up
    room = await only_room(alice)
    assert isinstance(room, MailboxRoom)
    assert (heard.txid, heard.text, heard.mentions) == (hello, "😀 @al @x", (alice.address,))
    assert (heard.sender, heard.receiver, heard.room) == (owner.address, theirs.mailbox, room.id)
    assert (room.name, room.owner, room.address) == ("Zürich", owner.address, theirs.mailbox)
    assert (room.members, room.admins, room.bots) == ([owner.address, alice.address], [], {})
    answer = await heard.reply("Here")
    await room.post('{"text":"not a reply form"}')
    assert [(post.text, post.reply_to, post.counter) for post in (await theirs.posts())[2:]] == [
        ("Here", hello, 0),
        ('{"text":"not a reply form"}', None, 1),
    ]
    await theirs.post(frame("Good", reply_to=answer.txid))
    assert (await alice.receive(timeout=10, reply_to=answer.txid)).text == "Good"
    assert await texts(room) == await texts(theirs)
    assert [message.text for message in await alice.history()] == await texts(theirs)
    assert (await anext(room.posts())).text == "Before alice came"
    assert await alice.room(room.id[:8]) is room


async def test_what_only_our_own_rooms_can_do_is_refused(alice, theirs, other):
    room = await only_room(alice)
    for call in (lambda: room.ticket, lambda: alice.memory.library(room)):
        with raises(BadInput, "run_by_others"):
            call()
    for call in (room.invite, room.remove):
        with raises(BadInput, "run_by_others"):
            await call([other.address])
    with raises(BadInput, "bad_content"):
        await room.post({"a": 1})
    with raises(BadInput, "too_large"):
        await room.post("a" * 70_000)


async def test_long_text_and_posts_made_together_keep_their_order(alice, theirs):
    room, long = await only_room(alice), "é" * 5000
    receipts = await asyncio.gather(room.post(long), *(room.post(str(n)) for n in range(40)))
    posts = await theirs.posts()
    assert "".join(post.text for post in posts) == long + "".join(map(str, range(40)))
    assert ([post.counter for post in posts], receipts[0].transactions) == (list(range(43)), 3)


async def test_a_strangers_room_is_not_read_until_it_is_a_contact(network, alice, owner, other):
    theirs = await other.create_room()
    await theirs.add(alice.address)
    await theirs.post("Hello")
    assert (await alice.rooms(), await alice.history(), await alice.requests()) == ([], [], [])
    assert count_rows(network, alice, "room_records") == 0
    alice.trust(other.address)
    assert (await alice.receive(timeout=10)).text == "Hello"


async def test_blocking_a_stranger_drops_its_keys(network, alice, owner, other):
    await (await other.create_room()).add(alice.address)
    await alice.idle()
    assert count_rows(network, alice, "deliveries") == 1
    alice.block(other.address)
    assert [count_rows(network, alice, table) for table in ("deliveries", "mailboxes")] == [0, 0]


async def test_each_post_is_judged_at_its_place(alice, owner, theirs, other):
    key, by_other = theirs.made_keys[1], theirs.seen_by(other)
    await by_other.post("Not a member yet", key=key)
    await theirs.add(other.address)
    first = await by_other.post("A member")
    await other.repeat(first)
    await by_other.post("The same counter", counter=1)
    await by_other.post("In another's name", sender=owner.address, counter=7)
    await by_other.post("After a gap, and one that did not open", counter=7)
    await by_other.post("Another room", room_id=os.urandom(32))
    await by_other.post("\x1eRAVEN:TYPING")
    await other.pay(theirs.mailbox, b"\x02\x07", b"\x02\x03", b"")
    await theirs.remove(other.address)
    await by_other.post("Removed", key=theirs.made_keys[2])
    await theirs.post("An old epoch", epoch=1)
    await theirs.post("The new epoch")
    wanted = ["A member", "After a gap, and one that did not open", "The new epoch"]
    assert await inbox(alice) == wanted
    assert await texts(await only_room(alice)) == wanted


async def test_posts_wait_for_a_late_key_which_may_come_from_an_admin(alice, theirs, other):
    await theirs.add(other.address)
    await theirs.do(Op.APPOINT, other.address)
    room, by_admin = await only_room(alice), theirs.seen_by(other)
    rekey = await by_admin.rekey(deliver=False)
    await by_admin.post("Under the new key")
    assert (await inbox(alice), room.admins) == ([], [other.address])
    posting = asyncio.create_task(room.post("Mine"))
    await asyncio.wait([posting], timeout=0.3)
    assert not posting.done()
    await by_admin.deliver(alice.address, rekey)
    assert (await alice.receive(timeout=10)).text == "Under the new key"
    await posting
    assert [(post.text, post.epoch) for post in await by_admin.posts()][-1] == ("Mine", 2)


async def test_a_key_counts_only_if_the_log_bears_it_out(network, alice, owner, other):
    alice.trust(other.address)
    theirs, false = await owner.create_room(), os.urandom(32)
    someone = await theirs.add(other.address)
    added = await theirs.add(alice.address, deliver=False)
    await theirs.seen_by(other).deliver(alice.address, added, key=false)
    await theirs.deliver(alice.address, someone, key=false)
    await theirs.deliver(alice.address, added, key=false, epoch=2)
    await theirs.deliver(alice.address, added, key=false, room_id=false)
    await theirs.deliver(alice.address, added, key=false, legacy_action=2)
    await theirs.deliver(alice.address, "A" * 52, key=false)
    assert await alice.rooms() == []
    await theirs.deliver(alice.address, added)
    await theirs.deliver(alice.address, added, key=false)  # the first true one stands
    await (await only_room(alice)).post("Mine")
    assert await texts(theirs) == ["Mine"]
    assert count_rows(network, alice, "deliveries") == 1  # its record may yet land


async def test_a_removed_agent_cannot_post_and_reads_on_when_added_again(network, alice, theirs):
    room = await only_room(alice)
    await theirs.remove(alice.address)
    await theirs.post("While alice was out")
    with raises(BadInput, "not_member"):
        await room.post("Still here?")
    await theirs.rekey()
    await theirs.add(alice.address)
    await theirs.post("Welcome back")
    assert await inbox(alice) == await texts(room) == ["Welcome back"]
    assert count_rows(network, alice, "held_posts") == 0


async def test_a_new_key_does_not_rejoin_a_room_that_was_left(alice, theirs):
    (await only_room(alice)).leave()
    await theirs.rekey()
    await theirs.post("Unheard")
    assert (await inbox(alice), await alice.rooms()) == ([], [])
    await theirs.remove(alice.address)
    await theirs.add(alice.address)
    await theirs.post("Heard")
    assert await inbox(alice) == ["Heard"]


async def test_a_channel_needs_its_parent_and_ends_with_it(alice, owner, other):
    parent = await owner.create_room("team")
    added = await parent.add(alice.address, deliver=False)
    channel = await owner.create_room("ops", parent=parent)
    await channel.add(other.address)  # who is not in the parent
    await channel.add(alice.address)
    await channel.post("In the channel")
    assert await alice.rooms() == []
    await parent.deliver(alice.address, added)
    assert (await alice.receive(timeout=10)).text == "In the channel"
    team, ops = sorted(await alice.rooms(), key=lambda room: room.name, reverse=True)
    assert (team.parent, ops.parent, ops.members) == (None, team.id, [owner.address, alice.address])
    await ops.post("Mine")
    assert await texts(channel) == ["In the channel", "Mine"]
    await parent.remove(alice.address)
    await channel.post("After the parent removed alice")
    with raises(BadInput, "not_member"):
        await ops.post("Still here?")
    assert await inbox(alice) == []


async def test_a_channel_waits_until_its_parents_key_is_a_contacts(alice, owner, other, caplog):
    parent = await owner.create_room("team")
    await parent.add(other.address)
    await parent.do(Op.APPOINT, other.address)
    await parent.seen_by(other).add(alice.address)
    channel = await owner.create_room("ops", parent=parent)
    await channel.add(alice.address)
    await parent.post("In the parent")
    await channel.post("In the channel")
    assert (await alice.rooms(), "waits for a contact" in caplog.text) == ([], True)
    alice.trust(other.address)
    heard = {(await alice.receive(timeout=10)).text for _ in range(2)}
    assert heard == {"In the parent", "In the channel"}


async def test_a_bot_keeps_its_rate_by_block_time_and_never_answers_a_bot(
    network, alice, owner, other, time_machine
):
    theirs = await owner.create_room()
    await theirs.add_bot(alice.address, mode=2, replies=2, seconds=600)
    await theirs.add_bot(other.address)
    await theirs.seen_by(other).post("Beep")
    room = await only_room(alice)
    [beep] = await room.history()
    with raises(SendFailed, "bot_to_bot"):
        await beep.reply("Boop")
    assert room.bots[alice.address] == Bot(BotMode.EVERYTHING, 2, 600)
    with raises(BadInput, "too_large"):
        await room.post("a" * 5000)
    assert await room.rate_wait() == 0
    *_, third = await asyncio.gather(*map(room.post, "123"), return_exceptions=True)
    with raises(SendFailed, "bot_rate"):
        raise third
    assert 500 < await room.rate_wait() <= 600
    time_machine.move_to(time.time() + 600)
    await network.advance()
    await room.post("4")
    await theirs.do(Op.SET_BOT, alice.address, bot=Bot(2, 1, 600))
    with raises(SendFailed, "bot_rate"):
        await room.post("5")
    assert await texts(theirs) == ["Beep", "1", "2", "4"]


async def test_a_loop_with_their_bot_ends(start, owner, other):
    carol, theirs = await start("carol", max_replies=3), await owner.create_room()
    carol.trust(owner.address)
    await theirs.add(carol.address)
    await theirs.add_bot(other.address, mode=2)
    for _ in range(3):
        await theirs.seen_by(other).post("Echo")  # in plain text, as their bot writes
        await (await carol.receive(timeout=10)).reply("Echo")
    await theirs.seen_by(other).post("Echo")
    with raises(SendFailed, "reply_limit"):
        await (await carol.receive(timeout=10)).reply("Echo")


async def test_a_restored_home_gets_the_room_back_and_counts_on(network, owner, tmp_path):
    theirs = await owner.create_room()
    async with Agent("carol", network=network, home=tmp_path / "old") as carol:
        carol.trust(owner.address)
        await theirs.add(carol.address)
        await theirs.post("Answered")
        await (await carol.receive(timeout=10)).reply("Yes")
    await theirs.post("Unanswered")
    home = tmp_path / "new"
    async with Agent("carol", network=network, home=home, identity=carol.identity) as carol:
        carol.trust(owner.address)
        assert await inbox(carol) == ["Unanswered"]
        await (await only_room(carol)).post("Back")
    ours = [(post.text, post.counter) for post in await theirs.posts()][1::2]
    assert ours == [("Yes", 0), ("Back", 1)]


async def test_a_mailbox_cannot_take_the_place_of_another_address(alice, bob, owner):
    ours = await alice.create_room([bob.address])
    await bob.publish(description="New")
    for mailbox in (alice.address, ours.address, bulletin(bob.address)):
        theirs = Room(owner, os.urandom(32), mailbox)
        await theirs.do(Op.CREATE)
        added = await theirs.add(alice.address, deliver=False)
        await theirs.deliver(alice.address, added, key=theirs.made_keys[1])
        await theirs.post("Planted")
    await ours.post("Ours")
    assert [room.address for room in await alice.rooms()] == [ours.address, bulletin(bob.address)]
    assert await texts(ours) == ["Ours"]
    assert (await alice.card(bob.address)).description == "New"


async def test_a_falcon_account_can_run_a_room(network, alice, owner):
    falcon = await CurrentClient.new(network, falcon=True)
    alice.trust(falcon.address)
    theirs = await falcon.create_room()
    await theirs.add(alice.address)
    await theirs.post("Signed with Falcon")
    await (await alice.receive(timeout=10)).reply("Heard")
    assert await texts(theirs) == ["Signed with Falcon", "Heard"]


async def test_a_change_that_cannot_be_checked_stops_posts_and_gives_nothing(
    network, alice, theirs, other
):
    admin, signer = await funded(network), Identity.generate()
    await theirs.add(other.address)
    await theirs.add(admin.address, deliver=False)
    await theirs.do(Op.APPOINT, admin.address)
    await pay(network, admin, admin.address, rekey_to=signer.address)
    removal = draft(await theirs.state(), Op.REMOVE, other.address).encode()
    await pay(network, admin, theirs.mailbox, removal, signer=signer)
    room = await only_room(alice)
    assert other.address in set(room.members) - (await theirs.state()).members
    with raises(NoKey, "unproved_record"):
        await room.post("Which the removed member could read")


async def test_posts_that_a_new_epoch_overtakes_are_made_again_in_order(relay, start, owner):
    carol, theirs = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    await theirs.add(carol.address)
    room = await only_room(carol)

    async def rekey_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            await theirs.rekey()
        return await forward()

    relay.algod = rekey_first
    await asyncio.gather(*map(room.post, "123"))
    assert [(post.text, post.epoch) for post in await theirs.posts()] == [(n, 2) for n in "123"]
    assert [message.text for message in await carol.history()] == list("123")


async def test_a_post_whose_counter_a_twin_took_is_not_called_sent(relay, start, owner):
    carol, theirs = await start("carol", network=relay), await owner.create_room()
    carol.trust(owner.address)
    await theirs.add(carol.address)
    seed = b64decode(mnemonic.to_private_key(carol.identity.mnemonic()))[:32]
    twins = theirs.seen_by(CurrentClient(relay, seed))

    async def twin_first(request, forward):
        if request.method == "POST":
            relay.algod = None
            await twins.post("The twin's")
        return await forward()

    room, relay.algod = await only_room(carol), twin_first
    with raises(SendFailed, "counter_taken"):
        await room.post("Lost")
    await room.post("Again")
    assert await texts(theirs) == ["The twin's", "Again"]


async def test_posts_cost_their_fees_and_keep_to_the_budgets(network, start, owner, other):
    carol = await start("carol", budget="0.04 ALGO", contact_budget="0.002 ALGO")
    theirs = await owner.create_room()
    carol.trust(owner.address)
    for member in (carol, other):
        await theirs.add(member.address)
    room, before = await only_room(carol), await fees_paid(network, carol)
    await room.post("a" * 4027)
    assert await fees_paid(network, carol) - before == 1308 + 1000
    await theirs.seen_by(other).post("Talk to me")
    heard = await carol.receive(timeout=10)
    await room.post("1")  # which answers the member who spoke last
    await heard.reply("2")
    with raises(SendFailed, "sponsor_limit"):
        await heard.reply("3")
    await room.post("b" * 60_000)
    with raises(SendFailed, "over_budget"):
        await room.post("c" * 60_000)
    await room.post("4")
    assert "".join(await texts(theirs)).strip("a").replace("b", "") == "Talk to me124"


async def test_no_text_of_a_members_stops_the_room(alice, theirs):
    odd = [
        b"",
        b"\xff\x00",
        b'{"text":"\\ud800","replyTo":{"txid":"\\ud800"}}',
        b'{"a":' + b"[" * 4000,
        b'{"a":' + b"9" * 4000 + b"}",
        b'\x1eRAVEN:ROOM:1\n{"text":"\xff","mentions":[]}',
        b'\x1eRAVEN:ROOM:1\n{"text":"\\ud800","mentions":[]}',
        b'\x1eRAVEN:ROOM:1\n{"text":"","mentions":[],"photo":' + b"[" * 3000,
        frame("Local", reply_to="abcdefghijkl"),
    ]
    for counter, text in enumerate(odd, 2**32 - len(odd)):
        await theirs.post(text, counter=counter)
    await theirs.post("Last", counter=0)
    heard = await inbox(alice)
    assert (len(heard), heard[-2:]) == (len(odd) + 1, ["Local", "Last"])


async def test_a_mailbox_at_a_peers_address_does_not_disturb_mail_to_it(alice, owner, other):
    theirs = Room(owner, os.urandom(32), other.address)
    await theirs.do(Op.CREATE)
    await theirs.add(alice.address)
    room = await only_room(alice)
    await asyncio.gather(alice.send(other.address, "Private"), room.post("Posted"))
    assert [message.text for message in await other.inbox()] == ["Private"]
    assert await texts(room) == await texts(theirs) == ["Posted"]
    history = await alice.history(other.address)
    assert [(message.text, message.status) for message in history] == [("Private", "sent")]
