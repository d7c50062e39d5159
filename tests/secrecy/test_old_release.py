"""Release 0.2.0, in a process of its own, as a protected agent's peer, member and council seat."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from algochat import Agent, RecoveryPhrase
from council import Council, LocalSeat, verify
from tests.council.minds import OPTIONS, Fixed
from tests.peers.test_release_0_2 import COMMIT, unpack

# It answers all mail and posts, and sits on councils, until it is told to stop.
PROGRAM = """
import asyncio, json, sys
import algochat, council

class Yes:
    label = "yes"
    async def speak(self, view): return council.Position(choice="yes", confidence=1, reason="So")
    async def review(self, view): return []
    async def vote(self, view): return council.Ballot(ranking=("yes",), confidence=1, reason="So")

async def main(network, home, peer):
    agent = algochat.Agent("old", network=network, home=home)
    async with agent, council.Seat(agent, Yes()):
        agent.trust(peer)
        agent.trust_root(peer)
        print(json.dumps(agent.address), flush=True)
        while (message := await agent.receive(60)).text != "Stop":
            if message.text == "Make a room":
                await (await agent.create_room([peer])).post("In its own room")
            elif isinstance(message.content, dict):
                await message.reply(council.verify(message.content["transcript"]).verdict)
            else:
                await message.reply(f"Got {message.text}")

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack(COMMIT, tmp_path_factory.mktemp("release"), "council")


@pytest.fixture
async def alice(start):
    return await start("alice", identity=RecoveryPhrase.generate().identity())


@pytest.fixture
async def old(release, network, alice, tmp_path):
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url},token={network.token}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM, urls, tmp_path / "old", alice.address),
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdout=subprocess.PIPE,
    )
    try:
        process.address = json.loads(await process.stdout.readline())
        alice.trust(process.address)
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def heard(agent):
    message = await agent.receive(30)
    return message.text, message.forward_secret


async def test_as_a_peer_it_goes_on_through_rotations_and_is_not_called_forward_secret(alice, old):
    for text in ("Before", "After"):
        await alice.send(old.address, text)
        assert await heard(alice) == (f"Got {text}", False)
        await alice.keys.rotate()


async def test_as_a_member_it_keeps_the_room_to_one_key_and_reads_no_earlier_post(
    alice, old, start
):
    bob = await start("bob")
    room = await alice.create_room([bob.address])
    await room.post("Before it came")
    await room.invite([old.address])
    await room.post("Welcome")
    assert await heard(alice) == ("Got Welcome", False)

    await alice.keys.rotate()  # a move would heal nothing while it is there
    await room.post("Again")
    assert (await heard(alice), len(room.addresses)) == (("Got Again", False), 2)

    carol = await start("carol")
    carol.trust(alice.address)
    await room.invite([carol.address])
    await room.post("With carol")
    assert await heard(alice) == ("Got With carol", False)
    posts = await (await carol.rooms())[0].history()
    assert [post.text for post in posts] == ["With carol", "Got With carol"]


async def test_its_own_room_works_and_its_home_gains_forward_secrecy(network, alice, old, tmp_path):
    await alice.send(old.address, "Make a room")
    await (await alice.receive(30)).reply("Thanks")
    assert await heard(alice) == ("Got Thanks", False)
    await alice.send(old.address, "Stop")
    assert await old.wait() == 0

    async with Agent("old", network=network, home=tmp_path / "old") as upgraded:
        await upgraded.keys.protect(RecoveryPhrase.generate())
        await upgraded.send(alice.address, "By channel")
        assert await heard(alice) == ("By channel", True)
        [room] = await upgraded.rooms()
        await room.post("In the room")
        assert await heard(alice) == ("In the room", True)
        texts = [post.text for post in await room.history()]
        assert texts == ["In its own room", "Thanks", "Got Thanks", "In the room"]


async def test_as_a_seat_it_votes_and_verifies_a_protected_chairs_transcript(alice, old):
    council = Council(alice, [old.address, LocalSeat("ann", Fixed("yes"))], name="test")
    transcript = (await council.decide("Well?", options=OPTIONS)).to_json()
    assert (verify(transcript).verdict, verify(transcript).partial) == ("yes", False)
    await alice.send(old.address, {"transcript": transcript})
    assert await heard(alice) == ("yes", False)
