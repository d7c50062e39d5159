"""Release 0.2.0, taken from this repository's history and run in a process of its own."""

import asyncio
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from algochat import Agent, BadInput, File
from tests.peers.clients import hiding
from tests.support import funded, note_limit, raises, sent_by

COMMIT = "85740d4"
# It writes to the peer, waits for the answer, and says what it found.
PROGRAM = """
import asyncio, json, sys
import algochat

async def main(network, seed, home, peer, publish):
    identity = algochat.Identity.from_seed(bytes.fromhex(seed))
    options = dict(network=network, identity=identity, home=home, publish=bool(publish))
    async with algochat.Agent("old", **options) as agent:
        try:
            receipt = await agent.send(peer, "from 0.2.0")
        except algochat.AlgoChatError as error:
            return print(json.dumps(error.code))
        answer, key = await agent.receive(60), await agent.peer_key(peer)
        found = [algochat.__file__, key.fingerprint, key.verified]
        print(json.dumps([*found, receipt.mode, answer.mode, answer.text or answer.content.hex()]))

asyncio.run(main(*sys.argv[1:]))
"""


def unpack(commit, folder, *more):
    """Put the code of a release in the folder."""
    command = ["git", "archive", commit, "algochat", "localnet", *more]
    try:
        archive = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("This copy has no history to take a release from")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack(COMMIT, tmp_path_factory.mktemp("release"))


@pytest.fixture
async def old(release, network, tmp_path):
    identity = await funded(network)

    async def write_to(peer, *, publish=True, through=network):
        urls = f"{through.algod_url},{through.indexer_url},token={network.token}"
        arguments = (urls, identity.seed.hex(), tmp_path, peer.address, "yes" if publish else "")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", PROGRAM, *arguments),
            cwd=release,
            env=os.environ | {"PYTHONPATH": str(release)},
            stdout=subprocess.PIPE,
        )
        return json.loads((await process.communicate())[0])

    write_to.identity, write_to.address = identity, identity.address
    return write_to


async def answer(agent):
    message = await agent.receive(60)
    await message.reply(f"to '{message.text}'")


@pytest.mark.parametrize("has_card", [True, False])
async def test_it_finds_our_keys_and_we_converse(network, release, old, peer, start, has_card):
    alice = await start("alice", publish=has_card)
    alice.trust(old.address)
    await alice.send(peer.address, "without a card, this announces the keys")
    (path, *found), _ = await asyncio.gather(old(alice, publish=has_card), answer(alice))
    mode = "channel" if has_card else "classic"
    assert path.startswith(str(release))
    assert found == [alice.fingerprint, True, mode, mode, "to 'from 0.2.0'"]


async def test_it_still_sees_the_mark_of_a_card_that_is_hidden(network, relay, old, alice):
    await network.advance(1100)
    relay.indexer = hiding(b"algochat/card")
    assert await old(alice, through=relay) == "card_hidden"


async def test_its_home_announces_what_is_new_once_after_the_upgrade(network, old, alice, tmp_path):
    alice.trust(old.address)
    await asyncio.gather(old(alice), answer(alice))
    before = len(await sent_by(network, old))
    for _ in range(2):
        async with Agent("old", network=network, identity=old.identity, home=tmp_path):
            added = [len(txn["note"]) for txn in await sent_by(network, old)][:-before]
            keys = [1253, 228, 96, 99] if await note_limit(network) > 1024 else [228, 99]
            assert added[::-1][: len(keys)] == keys
            assert 1400 < sum(added[::-1][len(keys) :]) < 1500  # its card, which names `task/2`


async def test_it_is_sent_no_cancel(old, alice):
    alice.trust(old.address)
    await asyncio.gather(old(alice), answer(alice))
    job, before = await alice.start(old.address, "build"), alice.spending()
    with raises(BadInput, "old_peer"):
        await job.cancel()
    assert alice.spending() == before


async def test_it_gets_the_bytes_of_a_file(old, alice):
    async def attach():
        await (await alice.receive(60)).reply(File("café.bin", b"\xca\xfe"))

    alice.trust(old.address)
    found, _ = await asyncio.gather(old(alice), attach())
    assert found[-1] == "cafe"


# It asks for a file, and then serves a task that sends it back with the one that it is given.
FILES = """
import asyncio, sys
import algochat, pydantic

class Given(pydantic.BaseModel):
    document: dict

async def main(network, home, peer):
    async with algochat.Agent("old", network=network, home=home) as agent:
        @agent.task(contacts=True)
        async def both(args: Given):
            return [args.document, await agent.ask(peer, "make")]

        agent.trust(peer)
        print(agent.address, flush=True)
        await agent.receive(60)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_files_reach_its_tasks_and_its_requests_as_json(network, release, alice, tmp_path):
    given, made = File("given", os.urandom(500)), File("made", os.urandom(500))
    alice.task(name="make", contacts=True)(lambda: made)
    urls = f"{network.algod_url},{network.indexer_url},{network.kmd_url},token={network.token}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", FILES, urls, tmp_path, alice.address),
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdout=subprocess.PIPE,
    )
    try:
        alice.trust(old := (await process.stdout.readline()).decode().strip())
        assert await alice.ask(old, "both", {"document": given}) == [given, made]
    finally:
        process.kill()
        await process.wait()


async def test_it_is_not_asked_for_receipts(old, alice):
    alice.trust(old.address)
    await asyncio.gather(old(alice), answer(alice))
    before = alice.spending()
    [report] = await alice.jobs.reports(alice.grant(old.address, ["build"]))
    assert (report.address, report.status) == (old.address, "old_release")
    assert alice.spending() == before


async def test_its_home_starts_with_no_budget_for_the_upgrade(network, old, alice, tmp_path):
    alice.trust(old.address)
    await asyncio.gather(old(alice), answer(alice))
    options = {"identity": old.identity, "home": tmp_path, "budget": "0.001 ALGO"}
    async with Agent("old", network=network, **options) as agent:
        assert "task/2" not in (await agent.card(old.address)).protocols


@pytest.mark.parametrize("scope", ["read:café.md", "read:50% done.md"])
async def test_it_is_sent_no_grant_that_it_would_drop_in_silence(old, alice, bob, scope):
    alice.trust(old.address)
    await asyncio.gather(old(alice), answer(alice))
    held = bob.grant(alice.address, ["read:docs", scope])
    before = alice.spending()
    with raises(BadInput, "bad_scope", "0.2.0"):
        await alice.ask(old.address, "read", {"path": "docs/a"}, grant=held, timeout=5)
    with raises(BadInput, "bad_scope", "0.2.0"):
        await alice.send_grant(alice.grant(old.address, [scope]))
    assert alice.spending() == before
    await alice.send_grant(alice.grant(old.address, ["read:docs"]))
    await alice.send_grant(alice.grant(bob.address, [scope]))
