"""Jobs between this release and 0.2.0, which runs in a process of its own."""

import asyncio
import os
import sys
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from algochat import BadInput, Call, Rule
from tests.jobs.crew import Gate, Nothing, seen
from tests.peers.test_release_0_2 import release  # noqa: F401
from tests.support import funded, raises, sent_by

# It serves a task for a root, and asks that root for each task that it reads from its input.
PROGRAM = """
import asyncio, sys
import algochat, pydantic

class Target(pydantic.BaseModel):
    target: str

async def main(network, seed, home, root):
    identity = algochat.Identity.from_seed(bytes.fromhex(seed))
    async with algochat.Agent("old", network=network, identity=identity, home=home) as agent:
        agent.trust_root(root)
        agent.set_policy([algochat.Rule(scope="build:app", action="review", approvers=[root])])

        @agent.task(scope="build:{target}")
        async def build(args: Target) -> str:
            return f"built {args.target}"

        print(algochat.__file__, flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            task, grant = line.split()
            try:
                print(await agent.ask(root, task, grant=grant), flush=True)
            except algochat.AlgoChatError as error:
                print(type(error).__name__, error.code, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
async def old(release, network, alice, tmp_path):  # noqa: F811
    identity = await funded(network)
    urls = f"{network.algod_url},{network.indexer_url},token={network.token}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM, urls, identity.seed.hex(), tmp_path, alice.address),
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdin=PIPE,
        stdout=PIPE,
    )

    async def ask(task, grant):
        process.stdin.write(f"{task} {grant}\n".encode())
        return (await process.stdout.readline()).decode().strip()

    try:
        assert (await process.stdout.readline()).decode().startswith(str(release))
        yield SimpleNamespace(address=identity.address, ask=ask)
    finally:
        process.kill()
        await process.communicate()


async def test_it_serves_and_its_review_shows(old, alice):
    job = await alice.start(old.address, "build", {"target": "web"})
    assert (await job.result(timeout=60), job.state) == ("built web", "done")
    job = await alice.start(old.address, "build", {"target": "app"})
    assert (await seen(job, "approval")).approvers == (alice.address,)
    with raises(BadInput, "old_peer"):
        await job.cancel()
    await alice.approve(*await alice.reviews())
    assert await job.result(timeout=60) == "built app"


async def test_it_asks_and_is_sent_no_status(network, old, alice, bob, prompt):
    async def slow(call: Call) -> str:
        await call.progress("Compiling")
        await asyncio.sleep(1.5)
        return "built"

    async def curious(call: Call) -> str:
        return await call.question("Which?")

    gate = Gate()
    alice.trust_root(bob.address)
    alice.set_policy([Rule(scope="reviewed", action="review", approvers=[bob.address])])
    for name, function in {"slow": slow, "reviewed": slow, "curious": curious}.items():
        alice.task(name=name, scope=name)(function)
    alice.add_task("endless", Nothing, gate.work, scope="endless")
    grant, events = bob.grant(old.address, ["slow", "reviewed", "curious", "endless"]), bob.events()

    before = len(await sent_by(network, alice))
    assert await old.ask("slow", grant) == "built"
    assert len(await sent_by(network, alice)) == before + 1
    assert await old.ask("curious", grant) == "TaskFailed cannot_ask"

    asking = asyncio.create_task(old.ask("reviewed", grant))
    await bob.approve((await anext(events)).review)
    assert await asking == "built"

    asking = asyncio.create_task(old.ask("endless", grant))
    await gate.reached()
    await bob.revoke(grant)
    assert (await asking, gate.log) == ("Refused revoked", ["started", "stopped"])
