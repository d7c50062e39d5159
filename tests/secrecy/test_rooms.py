"""Rooms whose key steps forward: newcomers, absent members, moves and restores."""

import secrets

import pytest

from algochat import BadInput, SendFailed, Ticket
from algochat.agent.sending.sender import Options, Sealing
from algochat.wire.payload import Kind, Payload
from algochat.wire.ratchet import MAX_STEP, STEP_ROUNDS, Ratchet
from algochat.wire.room import Roster
from tests.secrecy.conftest import DAY
from tests.support import fees_paid, raises, raw_client


async def said(agent):
    [room] = await agent.rooms()
    return [post.text for post in await room.history()]


async def start_all(world, *names, **options):
    return [await world.start(name, **options) for name in names]


@pytest.mark.parametrize("protected", [True, False])
async def test_a_newcomer_reads_the_library_and_earlier_posts_only_if_the_owner_says(
    world, protected
):
    alice, bob, carol, dave, eve = await start_all(
        world, "alice", "bob", "carol", "dave", "eve", protected=protected
    )
    room = await alice.create_room([bob.address, eve.address])
    await room.post("First")
    await alice.memory.library(room).set("rule", "Be brief")
    await room.remove([eve.address])
    await room.post("Second")
    await room.invite([carol.address])
    await room.invite([dave.address], history=True)
    await (await bob.rooms())[0].post("Third")

    assert await said(carol) == ["Third"]
    assert await said(dave) == await said(bob) == ["First", "Second", "Third"]
    [hers] = await carol.rooms()
    assert hers.id == room.id
    assert [entry.text for entry in await carol.memory.library(hers).list()] == ["Be brief"]

    await room.invite([carol.address])  # again, as after she had left
    carol = await world.start(
        "carol", home=world.home("new"), recovery=world.phrases["carol"] if protected else None
    )
    assert await said(carol) == ["Third"]


async def test_one_who_was_removed_and_comes_back_reads_nothing_of_the_time_between(world):
    alice, bob = await start_all(world, "alice", "bob")
    room = await alice.create_room([bob.address])
    await room.post("With bob")
    await room.remove([bob.address])
    await room.post("Without bob")
    await room.invite([bob.address])
    await room.post("With bob again")
    assert await said(bob) == ["With bob", "With bob again"]


async def test_a_post_is_forward_secret_until_an_unprotected_member_joins(world):
    alice, bob = await start_all(world, "alice", "bob")
    carol = await world.start("carol", protected=False)
    room = await alice.create_room([bob.address])
    await room.post("Among the protected")
    await room.invite([carol.address])
    await room.post("With carol")
    await room.remove([carol.address])
    await room.post("Without her")
    posts = await (await bob.rooms())[0].history()
    assert [post.forward_secret for post in posts] == [True, False, True]


async def test_a_ticket_room_hides_its_posts_by_moving_or_says_why_not(world):
    alice, bob, carol = await start_all(world, "alice", "bob", "carol")
    room = await alice.create_room([bob.address], invite=False)
    assert "ratchet" not in room.ticket.model_dump()
    await room.post("Under the one key")
    with raises(BadInput, "shared_history"):
        await room.invite([carol.address])
    await room.invite([carol.address], history=True)
    assert await said(carol) == ["Under the one key"]


async def test_the_ticket_of_a_stepped_room_opens_posts_for_days_and_with_no_node(world):
    alice, bob, reader = await start_all(world, "alice", "bob", "reader")
    room = await alice.create_room([bob.address])
    await room.post("Monday")
    ticket = Ticket.model_validate_json(room.ticket.model_dump_json())
    await (await reader.join_room(ticket)).history()
    alice, reader = await world.next_day("alice", "reader")
    await (await alice.rooms())[0].post("Tuesday")
    posts = await (await reader.join_room(ticket.with_ratchet(None))).history()
    assert [ticket.open(post.proof).content for post in posts] == ["Monday", "Tuesday"]


async def test_the_phrase_restores_an_owners_and_a_members_rooms(world):
    alice, bob = await start_all(world, "alice", "bob")
    await alice.create_room([bob.address])
    alone = (await alice.create_room([])).id
    for day in range(3):
        for room in await alice.rooms():
            await room.post(f"Day {day}")
        await world.passes(4 * DAY)
        alice, bob = await world.next_day("alice", "bob")
    days = ["Day 0", "Day 1", "Day 2"]
    before = {room.id: room.addresses for room in await alice.rooms()}
    assert len(before[alone]) == 2

    for name in ("alice", "bob"):
        await world.start(name, home=world.home(f"new-{name}"), recovery=world.phrases[name])
    assert await said(world.running["bob"]) == days
    rooms = await world.running["alice"].rooms()
    assert {room.id: room.addresses for room in rooms} == before
    for room in rooms:
        await room.post("Day 3")
        assert [post.text for post in await room.history()] == [*days, "Day 3"]


async def test_an_invitation_that_waits_for_days_loses_no_post(world):
    alice, bob = await world.start("alice"), await world.start("bob", trusting=False)
    await (await alice.create_room([bob.address])).post("Monday")
    await bob.keys.rotate()
    alice, bob = await world.next_day("alice", "bob")
    assert bob.keys.status().old_keys == 0
    bob.trust(alice.address)
    assert await said(bob) == ["Monday"]


async def test_an_unprotected_owner_never_pays_to_move(world):
    alice, bob = await start_all(world, "alice", "bob", protected=False)
    room = await alice.create_room([bob.address])
    await world.passes(30 * DAY, 3 * STEP_ROUNDS)
    before = await fees_paid(world.net, alice)
    await room.post("A month later")
    assert (await fees_paid(world.net, alice) - before, await said(bob)) == (
        1000,
        ["A month later"],
    )


async def test_a_move_that_could_not_be_finished_is_not_begun(world, caplog):
    alice, bob = await start_all(world, "alice", "bob")
    await alice.create_room([bob.address])
    await world.passes(8 * DAY)
    alice = await world.start("alice", budget="0.003 ALGO")
    [room] = await alice.rooms()
    await room.post("Still here")
    assert (len(room.addresses), await said(bob)) == (1, ["Still here"])
    assert "keeps its old key" in caplog.text


async def test_a_step_that_is_far_ahead_is_skipped_without_the_work(world, caplog):
    alice, bob = await start_all(world, "alice", "bob")
    room = await alice.create_room([bob.address])
    far = Sealing(Ratchet(step=MAX_STEP, key=bytes(32)).seal(room.address))
    roster = Payload(Kind.ROSTER, Roster(members=(bob.address,), step=90_000).encode())
    async with raw_client(world.net, alice.identity, home=world.home("alice")) as client:
        await client.sender.post_at(room.address, far, Payload.of("Far"), Options(), None)
        await client.sender.post(room.ticket, roster)
    await room.post("Near")
    assert await said(bob) == ["Near"]
    assert "has not reached" in caplog.text
    assert "too many steps ahead" in caplog.text


async def test_an_invitation_held_for_a_psk_can_be_accepted_a_day_later(world):
    alice, bob = await start_all(world, "alice", "bob")
    bob.create_psk(alice.address)
    await world.net.advance(1)
    await (await alice.create_room([bob.address])).post("Monday")
    await bob.idle()
    alice, bob = await world.next_day("alice", "bob")
    assert bob.held() == {alice.address: 1}
    bob.accept(alice.address)
    await (await alice.rooms())[0].post("Tuesday")
    assert await said(bob) == ["Monday", "Tuesday"]


async def test_history_can_be_given_afterwards(world):
    alice, bob, carol = await start_all(world, "alice", "bob", "carol")
    room = await alice.create_room([bob.address])
    await room.post("First")
    await room.invite([carol.address])
    assert await said(carol) == []
    await room.invite([carol.address], history=True)
    assert await said(carol) == ["First"]


async def test_forward_secret_posts_are_not_shared_with_an_unprotected_newcomer(world):
    alice, bob = await start_all(world, "alice", "bob")
    carol = await world.start("carol", protected=False)
    room = await alice.create_room([bob.address])
    await room.post("Among the protected")
    with raises(BadInput, "shared_history", "forward secret"):
        await room.invite([carol.address], history=True)
    assert carol.address not in room.members


async def test_no_weekly_move_cuts_off_a_member_that_the_owner_has_blocked(world):
    alice, bob, carol = await start_all(world, "alice", "bob", "carol")
    await alice.create_room([bob.address, carol.address])
    alice.block(bob.address)
    await world.passes(8 * DAY)
    await (await alice.rooms())[0].post("Next week")
    await (await carol.rooms())[0].post("By carol")
    assert bob.address in (await carol.rooms())[0].members
    assert await said(bob) == ["Next week", "By carol"]


async def test_posts_that_came_while_a_room_was_not_followed_are_opened_by_the_phrase(world):
    alice, bob = await start_all(world, "alice", "bob")
    room = await alice.create_room([bob.address])
    assert await said(bob) == []
    bob.remove_contact(alice.address)
    await world.stop("bob")
    await room.post("Unheard")
    await world.start("bob", trusting=False)
    [bob] = await world.next_day("bob")
    bob.trust(alice.address)
    assert (await said(bob), bob.keys.sealed()) == ([], {room.address: 1})
    bob = await world.start("bob", recovery=world.phrases["bob"])
    assert ((await bob.receive(10)).text, bob.keys.sealed()) == ("Unheard", {})


async def test_pruning_removes_the_posts_that_a_newcomer_could_not_open(world):
    alice, bob, carol = await start_all(world, "alice", "bob", "carol")
    room = await alice.create_room([bob.address])
    await room.post(secrets.token_bytes(200_000))
    await room.invite([carol.address])
    assert await said(carol) == []
    await world.passes(3600)
    assert (await carol.prune("5min")).freed_bytes > 200_000


async def test_a_handlers_invitations_keep_to_the_contacts_share(world):
    asker, *others = await start_all(world, "asker", "b", "c", "d", protected=False)
    host = await world.start("host", protected=False, contact_budget="0.005 ALGO")
    before = await fees_paid(world.net, host)
    with host.on_behalf_of(asker.address):
        await host.create_room([other.address for other in others])
        with raises(SendFailed, "sponsor_limit"):
            await host.create_room([other.address for other in others])
    assert await fees_paid(world.net, host) - before <= 5000
