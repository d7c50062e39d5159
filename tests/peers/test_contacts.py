from algochat import Agent, BadInput
from tests.peers.clients import texts
from tests.support import raises


async def test_a_request_is_accepted_and_the_contact_renamed_and_removed(peer, alice):
    with raises(BadInput, "no_request"):
        alice.accept(peer.address)
    await peer.say(alice, "may I?")
    [request] = await alice.requests()
    alice.accept(request.sender, "pat")
    assert (await alice.receive(timeout=30)).text == "may I?"
    alice.rename_contact("pat", "patricia")
    assert alice.contacts() == {peer.address: "patricia"}
    alice.remove_contact("patricia")
    await peer.say(alice, "and now?")
    assert [message.text for message in await alice.requests()] == ["and now?"]
    with raises(BadInput, "no_contact"):
        alice.rename_contact(peer.address, "pat")


async def test_one_name_never_leads_to_a_guess(start, alice, tmp_path, skill):
    twins = [await start("bob", home=tmp_path / n, skills=[skill]) for n in "12"]
    found = await alice.find(name="Bob", skill=skill)
    assert {card.address for card in found} == {twin.address for twin in twins}
    with raises(BadInput, "bad_address", match="neither an address nor the name of a contact"):
        await alice.send("bob", "which?")
    alice.trust(twins[0].address, "bob")
    alice.trust(twins[1].address, "other")
    for attempt in (alice.trust, alice.rename_contact):
        with raises(BadInput, "name_taken", match="bob"):
            attempt(twins[1].address, "bob")


async def test_a_blocked_address_is_not_heard_found_or_written_to(start, peer, alice, skill):
    bob = await start("bob", skills=[skill])
    await peer.say(alice, "a request")
    await alice.requests()
    alice.trust(bob.address, "bob")
    alice.block("bob")
    alice.block(peer.address)
    alice.trust(bob.address)  # as a program's settings would at each start
    await bob.send(alice.address, "this opens the channel")
    await bob.create_room([alice.address])
    await peer.say(alice, "another")
    assert await alice.history() == await alice.rooms() == await alice.find(skill=skill) == []
    assert (alice.contacts(), alice.blocked()) == ({}, {peer.address: None, bob.address: "bob"})
    with raises(BadInput, "blocked"):
        await alice.send("bob", "hello")

    alice.unblock("bob")
    await bob.send(alice.address, "in the same channel")
    assert (await alice.receive(timeout=30)).text == "in the same channel"


async def test_blocking_stops_mail_that_is_waiting(alice, bob):
    await alice.send(bob.address, "unread")
    assert await texts(bob) == ["unread"]
    bob.block(alice.address)
    with bob.unread() as unread:
        assert unread == []


async def test_contacts_are_declared_before_entry(network, peer, eve):
    alice = Agent("alice", network=network)
    alice.trust(peer.address, "pat")
    alice.rename_contact("pat", "patricia")
    alice.block(eve.address)
    with raises(BadInput, "bad_address", match="58 characters"):
        alice.block(eve.address[1:])
    async with alice:
        assert alice.contacts() == {peer.address: "patricia"}
        assert list(alice.blocked()) == [eve.address]


async def test_requests_in_two_modes_are_delivered_in_the_order_sent(start, alice):
    carol = await start("carol")
    for text in ("one", "two", "three"):
        await carol.send(alice.address, text, classic=text == "two")
    await alice.requests()
    alice.accept(carol.address)
    assert [(await alice.receive(timeout=30)).text for _ in range(3)] == ["one", "two", "three"]
