"""Months offline, several processes, and a kill at each step of a rotation and of a deletion."""

import asyncio
import itertools
import shutil
import time
from pathlib import Path

from algochat import Network
from algochat.agent.keys.upkeep import KEPT_ROUNDS, KEPT_SECONDS
from algochat.wire import epoch
from tests.secrecy.conftest import DAY
from tests.secrecy.process import KILLED
from tests.secrecy.test_channels import exchange
from tests.support import sent_by, spawn


async def run_bob(world, *, home=None, step=0, after="", text=""):
    """Returns whether it was killed."""
    process = await spawn(
        *("python", "-m", "tests.secrecy.process", time.time(), step, after),
        *(Network.of(world.net).as_text(), world.phrases["bob"].text(), home or world.home("bob")),
        *(world.running["alice"].address, text),
        cwd=Path(__file__).parents[2],
    )
    _, errors = await process.communicate()
    assert process.returncode in (0, KILLED), errors.decode()
    return process.returncode == KILLED


def secret_files(home):
    return [path for folder in home.rglob("*.epochs") for path in folder.iterdir()]


async def unread(agent):
    await agent.idle()
    with agent.unread() as messages:
        return sorted(message.text for message in messages)


async def test_a_receiver_that_is_away_for_sixty_days_loses_nothing(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await alice.create_room([bob.address])
    await exchange(alice, bob, "Goodbye")
    await world.stop("bob")
    sent = []
    for day in range(60):
        [alice] = await world.next_day("alice")
        sent += [f"Mail {day}", f"Post {day}"]
        await alice.send(bob.address, sent[-2])
        await (await alice.rooms())[0].post(sent[-1])
    assert alice.keys.status().old_keys == 0

    bob = await world.start("bob")
    [bob] = await world.next_day("bob")  # it deletes its old key before the program takes any mail
    assert (await unread(bob), bob.keys.status().old_keys) == (sorted(sent), 0)
    assert len((await bob.rooms())[0].addresses) >= 8  # one for each week


async def test_four_processes_rotate_once(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    await exchange(alice, bob, "Monday")
    await bob.idle()
    await world.stop("bob")
    await world.passes(DAY)
    await asyncio.gather(*(run_bob(world, text=text) for text in "abcd"))
    assert await unread(alice) == list("abcd")
    notes = [txn["note"] for txn in await sent_by(world.net, bob)]
    assert sum(note.startswith(epoch.PREFIX) for note in notes) == 2


async def test_a_kill_at_each_step_of_a_rotation_loses_nothing(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    for step in itertools.count():
        await exchange(alice, bob, f"Before {step}")
        before = bob.keys.status().epoch
        await world.stop("bob")
        await world.passes(DAY)
        was_killed = await run_bob(world, step=step, after="add")
        await alice.send(bob.address, f"Meanwhile {step}")
        await world.passes(3601)
        bob = await world.start("bob")
        assert (await unread(bob), bob.keys.status().epoch > before) == (
            [f"Meanwhile {step}"],
            True,
        )
        await world.passes(-3601)
        if not was_killed:
            break
    assert step > 6
    await world.passes(KEPT_SECONDS + 3601, KEPT_ROUNDS)
    await world.start("bob")
    assert len(secret_files(world.home("bob"))) == 1  # with none left over from a try that failed


async def test_a_kill_at_each_step_of_a_deletion_loses_nothing_and_leaves_no_key(world):
    alice, bob = await world.start("alice"), await world.start("bob")
    room = await alice.create_room([bob.address])
    await exchange(alice, bob, "Monday")
    await bob.keys.rotate()
    await world.stop("bob")
    await world.passes(KEPT_SECONDS, KEPT_ROUNDS)
    await alice.send(bob.address, "Mail")
    await room.post("Post")
    for step in itertools.count():
        home = shutil.copytree(world.home("bob"), world.home(f"bob-{step}"))
        was_killed = await run_bob(world, home=home, step=step, after="give_up")
        await room.post(f"Post {step}")
        later = [f"Post {n}" for n in range(step + 1)]
        assert await unread(await world.start("bob", home=home)) == ["Mail", "Post", *later]
        assert len(secret_files(home)) == 1
        await world.stop("bob")
        if not was_killed:
            break
    assert step > 3
