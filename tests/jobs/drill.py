"""A person, a lead and two workers in four processes: a job through kills, and stopping a tree.

`python -m tests.jobs.drill` runs it all on `mainnet-like` at MainNet's pace, in some ten minutes.
It prints the notes that the job took and the blocks that each stop took.
"""

import asyncio
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from algochat import Agent
from localnet import Localnet
from tests.jobs.team import NAMES
from tests.support import sent_by

PATIENCE_SECONDS = 300


class Drill:
    """Runs the programs of `team.py`, and keeps each line that they print with its round."""

    def __init__(self, network, folder, agents, show):
        self.network, self.folder, self.agents, self.show = network, folder, agents, show
        self.lines = []
        self._processes, self._readers = {}, []
        self._printed = asyncio.Condition()

    async def launch(self, name):
        net, since = self.network, len(self.lines)
        urls = f"{net.algod_url},{net.indexer_url},{net.kmd_url},token={net.token}"
        self._processes[name] = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.jobs.team", name, self.folder, urls),
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._readers.append(asyncio.create_task(self._read(name, process)))
        await self.seen(f"{name}: ready", since)

    async def kill(self, name):
        process = self._processes.pop(name)
        if process.returncode is None:
            process.kill()
        await process.wait()
        process.stdin.close()

    async def restart(self, name):
        """Kill a program and start it again. Returns the number of the next line after the kill."""
        await self.kill(name)
        since = len(self.lines)
        await self.launch(name)
        return since

    async def close(self):
        for name in list(self._processes):
            await self.kill(name)
        await asyncio.gather(*self._readers)

    def order(self, words):
        """Tell the person what to do. Returns the number of the next line."""
        self._processes["ada"].stdin.write(f"{words}\n".encode())
        return len(self.lines)

    async def seen(self, start, since):
        """The round of the first line that starts so."""

        def rounds():
            return [round_ for round_, line in self.lines[since:] if line.startswith(start)]

        async with asyncio.timeout(PATIENCE_SECONDS), self._printed:
            return (await self._printed.wait_for(rounds))[0]

    def count(self, start):
        return sum(line.startswith(start) for _, line in self.lines)

    async def notes(self, rounds):
        """How many transactions each of the four sent in these rounds."""
        return {
            name: sum(txn["confirmed-round"] in rounds for txn in await sent_by(self.network, who))
            for name, who in self.agents.items()
        }

    async def _read(self, name, process):
        async for line in process.stdout:
            self.lines.append((self.network.round, f"{name}: {line.decode().strip()}"))
            self.show(*self.lines[-1])
            async with self._printed:
                self._printed.notify_all()

    async def through_kills(self, seconds):
        """One job, with each of the four killed once."""
        since = self.order(f"start {seconds}")
        await self.seen("builder: build started", since)
        await self.restart("builder")
        await self.seen("ada: job question", since)
        await self.seen("ada: job question What shall I call it?", await self.restart("ada"))
        await self.seen("builder: named web.tar", self.order("answer web.tar"))
        since = await self.restart("lead")
        await self.seen("ada: job approval", since)
        await self.restart("deployer")
        await self.seen("ada: result web.tar is live, with 2048 bytes", self.order("approve"))
        assert self.count("deployer: deployed") == self.count("ada: ReviewOpened") == 1

    async def stop_tree(self, how):
        """Stop a lead whose children run and await approval. Returns the blocks until each end."""
        since = self.order("start 3600 at-once")
        for line in ("builder: build started", "ada: ReviewOpened", "ada: job approval"):
            await self.seen(line, since)
        before, since = self.network.round, self.order(how)
        ends = ("lead: release stopped", "builder: build stopped", "ada: ReviewWithdrawn")
        code = {"cancel": "cancelled", "revoke": "revoked"}[how]
        ends += (f"ada: job cancelled {code}",)
        return {line: await self.seen(line, since) - before for line in ends}


@asynccontextmanager
async def drill(network, folder, show=print):
    agents = {name: Agent(name, home=Path(folder, name), network=network) for name in NAMES}
    async with AsyncExitStack() as stack:
        await asyncio.gather(*map(stack.enter_async_context, agents.values()))
        for name, contact in [("ada", "lead"), ("lead", "builder"), ("lead", "deployer")]:
            agents[name].trust(agents[contact].address, name=contact)
            agents[contact].trust(agents["ada"].address, name="ada")
            agents[contact].trust_root(agents["ada"].address)
    running = Drill(network, folder, agents, show)
    try:
        await asyncio.gather(*map(running.launch, NAMES))
        yield running
    finally:
        await running.close()


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Localnet(block_time=2.8, faults="mainnet-like") as network,
            drill(network, folder) as team,
        ):
            first = network.round
            await team.through_kills(60)
            rounds = range(first + 1, network.round + 1)
            for how in ("cancel", "revoke") * 2:
                print(f"Blocks from a {how}:", await team.stop_tree(how))
            network.faults = None  # the SDK does not try again
            print(f"Notes of the first job, in {len(rounds)} blocks:", await team.notes(rounds))


if __name__ == "__main__":
    asyncio.run(main())
