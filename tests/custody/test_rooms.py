"""Rooms with a member, or an owner, whose key was stolen."""

import pytest

from algochat import BadData, Identity, NoKey, SendFailed
from tests.support import raises, sent_by


async def texts(room):
    return [post.text for post in await room.history()]


@pytest.fixture
async def carol(start, bob):
    carol = await start("carol")
    carol.trust(bob.address)
    return carol


@pytest.mark.parametrize("thief_first", [False, True])
async def test_a_room_moves_and_keeps_its_recovered_member(story, bob, carol, thief_first):
    room = await bob.create_room(["alice", carol.address])
    async with story.thief() as thief:
        await (await thief.room(room.id)).post("from the thief")
    stolen = room.ticket.address
    if thief_first:
        await story.rekey()
    done = await story.recover()
    with raises(NoKey, "rekeyed" if thief_first else "stolen_key"):
        await (await carol.room(room.id)).post("too soon")
    await room.post("under a new key")
    assert room.ticket.address != stolen
    async with story.agent() as alice:
        [hers] = await alice.rooms()
        await hers.post("I am back")
        assert (await texts(hers))[-2:] == ["under a new key", "I am back"]
    await (theirs := await carol.room(room.id)).post("welcome")
    assert set(theirs.members) == {bob.address, carol.address, done.address}
    posts = await theirs.history()
    assert [post.text for post in posts if post.doubted] == ["from the thief"]
    assert [post.text for post in posts[-2:]] == ["I am back", "welcome"]


async def test_a_recovered_owner_moves_its_room_but_not_with_the_thiefs_guest(story, bob, start):
    guest = await start("guest")
    guest.trust(story.address)
    async with story.agent() as alice:
        id_ = (await alice.create_room(["bob"])).id
    async with story.thief() as thief:
        await (await thief.room(id_)).invite([guest.address])
    await story.recover()
    async with story.agent() as alice:
        room = await alice.room(id_)
        with raises(NoKey, "stolen_key", guest.address):
            await room.post("secret")
        await room.remove([guest.address])
        await room.post("secret")
    assert await texts(await bob.room(id_)) == ["secret"]
    await (await bob.room(id_)).post("heard")
    assert await texts(await guest.room(id_)) == []


async def test_an_identity_that_was_recovered_before_it_joined_holds_nobody_up(story, bob, carol):
    room = await bob.create_room([carol.address])
    await story.recover()
    await room.invite(["alice"])
    await (await carol.room(room.id)).post("hello")
    async with story.agent() as alice:
        await (await alice.room(room.id)).post("hello too")
    post = (await (await carol.room(room.id)).history())[-1]
    assert (post.text, post.doubted) == ("hello too", False)
    with pytest.raises(BadData, match="only the chain"):
        room.ticket.open(post.proof)


async def test_a_new_signer_keeps_out_of_rooms_that_must_verify_offline(story, bob):
    await story.recover()
    room = await bob.create_room(["alice"], invite=False)
    async with story.agent() as alice:
        before, joined = await sent_by(story.network, alice), await alice.join_room(room.ticket)
        with raises(NoKey, "rekeyed"):
            await joined.post("a vote")
        with raises(NoKey, "rekeyed"):
            await alice.create_room([Identity.generate().address], invite=False)
        assert await sent_by(story.network, alice) == before


async def test_a_spent_share_does_not_keep_a_moved_member_out(story, start, carol):
    owner = await start("owner", contact_budget="0 ALGO")
    owner.trust(story.address, "alice")
    owner.trust(carol.address)
    room = await owner.create_room(["alice", carol.address])
    await story.rekey()
    done = await story.recover()
    with raises(SendFailed, "sponsor_limit"), owner.on_behalf_of(carol.address):
        await room.post("for Carol")
    assert set(room.members) == {owner.address, carol.address, done.address}
