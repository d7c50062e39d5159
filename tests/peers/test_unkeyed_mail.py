"""What a contact with a pre-shared key sends without it is held."""

import pytest
from pydantic import BaseModel

from algochat import Agent, Refused


class Nothing(BaseModel):
    pass


async def heard(agent):
    await agent.idle()
    with agent.unread() as messages:
        return [message.text for message in messages]


@pytest.mark.parametrize("classic", [False, True])
@pytest.mark.parametrize("release", ["accept", "remove_psk"])
async def test_it_is_held_until_the_user_releases_it(alice, bob, classic, release):
    await alice.send(bob.address, "before the key")
    link = bob.create_psk(alice.address)
    await alice.send(bob.address, "without", classic=classic)
    alice.add_psk(link)
    await alice.send(bob.address, "with")
    await bob.idle()
    bob.trust(alice.address)
    bob.add_psk(link, peer=alice.address)
    assert await heard(bob) == ["before the key", "with"]
    assert [message.text for message in await bob.requests()] == ["without"]
    assert bob.held() == {alice.address: 1}
    getattr(bob, release)(alice.address)
    assert (await heard(bob), bob.held()) == (["without"], {})


async def test_an_invitation_and_a_grant_are_held_too(alice, bob):
    bob.create_psk(alice.address)
    room = await alice.create_room([bob.address])
    await room.post("by the back door")
    await alice.send_grant(alice.grant(bob.address, ["edit"]))
    assert (await heard(bob), await bob.rooms(), bob.grants()) == ([], [], [])
    assert bob.held() == {alice.address: 2}
    bob.accept(alice.address)
    assert await heard(bob) == ["by the back door"]
    assert len(bob.grants()) == 1


async def test_a_request_is_refused(start, alice):
    worker = await start("worker")

    @worker.task(contacts=True)
    async def ping(_: Nothing):
        return "pong"

    worker.create_psk(alice.address)
    with pytest.raises(Refused) as refusal:
        await alice.ask(worker.address, "ping", timeout=10)
    assert refusal.value.code == "psk_only"


@pytest.mark.parametrize("first", ["alice", "bob"])
@pytest.mark.parametrize("declared", [False, True])
async def test_a_restored_home_goes_by_its_history(network, alice, bob, tmp_path, first, declared):
    alice.add_psk(link := bob.create_psk(alice.address))
    writer, reader = (alice, bob) if first == "alice" else (bob, alice)
    await writer.send(reader.address, "with")
    alice.remove_psk(bob.address)
    await alice.send(bob.address, "before the restore")
    restored = Agent("bob", network=network, identity=bob.identity, home=tmp_path)
    restored.trust(alice.address)
    if declared:
        restored.add_psk(link, peer=alice.address)
    async with restored:
        await alice.send(bob.address, "after it")
        assert set(await heard(restored)) <= {"with"}
        assert [m.text for m in await restored.requests()] == ["before the restore", "after it"]
