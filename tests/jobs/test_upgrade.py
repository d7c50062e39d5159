"""Jobs that were under way when the release with database version 5 was killed."""

import asyncio
import os
import sys
from subprocess import PIPE

import pytest

from algochat import Agent, Pending, TaskFailed
from tests.jobs.crew import seen
from tests.peers.test_release_0_2 import unpack
from tests.support import funded, raises

# It leaves two jobs in review and one running, and prints their ids.
PROGRAM = """
import asyncio, os, sys
import algochat, pydantic

class Target(pydantic.BaseModel):
    target: str

async def main(network, home, *seeds):
    ada, worker = (
        algochat.Agent(name, network=network, home=f"{home}/{name}",
                       identity=algochat.Identity.from_seed(bytes.fromhex(seed)))
        for name, seed in zip(("ada", "worker"), seeds)
    )
    async with ada, worker:
        worker.trust_root(ada.address)
        rule = algochat.Rule(scope="build:app", action="review", approvers=[ada.address])
        worker.set_policy([rule])

        @worker.task(scope="build:{target}")
        async def build(args: Target) -> str:
            await asyncio.Event().wait()

        print(algochat.__file__)
        for target in ("app", "app", "web"):
            try:
                await ada.ask(worker.address, "build", {"target": target}, timeout=3)
            except algochat.Timeout as late:
                print(late.request, flush=True)
        os._exit(0)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_they_go_on_after_the_upgrade(network, tmp_path):
    release, keys = unpack("44f701c", tmp_path / "code"), [await funded(network) for _ in "aw"]
    urls = f"{network.algod_url},{network.indexer_url},token={network.token}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", PROGRAM, urls, tmp_path, *(key.seed.hex() for key in keys)),
        cwd=release,
        env=os.environ | {"PYTHONPATH": str(release)},
        stdout=PIPE,
    )
    path, approved, cancelled, running = (await process.communicate())[0].decode().split()
    assert path.startswith(str(release))

    ada, worker = (
        Agent(name, network=network, identity=key, home=tmp_path / name)
        for name, key in zip(("ada", "worker"), keys, strict=True)
    )

    @worker.task(scope="build:{target}")
    async def build(target: str) -> str:
        return f"built {target}"

    async with ada, worker:
        with pytest.raises(Pending) as pending:
            await ada.wait(approved, timeout=1)
        assert pending.value.approvers == (ada.address,)
        with raises(TaskFailed, "interrupted"):
            await ada.wait(running)
        await worker.idle()
        await (job := await ada.jobs.get(cancelled)).cancel()
        await seen(job, "cancelled")
        await worker.idle()
        [review] = await ada.reviews()
        await ada.approve(review)
        assert await ada.wait(approved) == "built app"
