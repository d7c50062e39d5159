"""A person, a lead and two workers in four processes: a job through kills, and stopping a tree.

`python -m tests.jobs.drill` runs it all on `mainnet-like` at MainNet's pace, in some ten minutes.
It prints the notes that the job took and the blocks that each stop took. The person uses the
command line, and the three agents are the programs of `team.py`.
"""

import asyncio
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from algochat import Agent
from localnet import Localnet
from tests.jobs.person import PATIENCE_SECONDS, Person
from tests.jobs.team import NAMES
from tests.support import on_chain

BLOCKS_A_LEVEL = 5  # the most that a stop may take


class Drill:
    """Runs the programs of `team.py`, and keeps each line that they print with its round."""

    def __init__(self, network, folder, show):
        self.network, self.folder, self.show = network, folder, show
        self.urls = (
            f"{network.algod_url},{network.indexer_url},{network.kmd_url},token={network.token}"
        )
        self.ada = Person(Path(folder, "ada"), self.urls, lambda *w: show(network.round, *w))
        self.addresses = {}
        self.lines = []
        self._processes, self._readers = {}, []
        self._printed = asyncio.Condition()

    async def introduce(self):
        """Make the four keys, and have each agent trust the person and whoever asks it."""
        ada = (await self.ada.run("init", "ada", "--person", "--unattended"))["address"]
        agents = {n: Agent(n, home=Path(self.folder, n), network=self.network) for n in NAMES}
        async with AsyncExitStack() as stack:
            await asyncio.gather(*map(stack.enter_async_context, agents.values()))
            self.addresses = {"ada": ada} | {name: each.address for name, each in agents.items()}
            for agent in agents.values():
                agent.trust(ada, name="ada")
                agent.trust_root(ada)
            for name in ("builder", "deployer"):
                agents["lead"].trust(self.addresses[name], name=name)
        await self.ada.run("contact", "add", self.addresses["lead"], "lead")

    async def launch(self, name):
        since = len(self.lines)
        self._processes[name] = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.jobs.team", name, self.folder, self.urls),
            cwd=Path(__file__).parents[2],
            stdout=subprocess.PIPE,
        )
        self._readers.append(asyncio.create_task(self._read(name, process)))
        await self.seen(f"{name}: ready", since)

    async def kill(self, name):
        process = self._processes.pop(name)
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def restart(self, name):
        """Kill a program and start it again. Returns the number of the next line after the kill."""
        await self.kill(name)
        since = len(self.lines)
        await self.launch(name)
        return since

    async def close(self):
        self.ada.leave()
        for name in list(self._processes):
            await self.kill(name)
        await asyncio.gather(*self._readers)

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
        notes = {}
        for name, address in self.addresses.items():
            sent = await on_chain(self.network, address=address, address_role="sender")
            notes[name] = sum(txn["confirmed-round"] in rounds for txn in sent)
        return notes

    async def _read(self, name, process):
        async for line in process.stdout:
            self.lines.append((self.network.round, f"{name}: {line.decode().strip()}"))
            self.show(*self.lines[-1])
            async with self._printed:
                self._printed.notify_all()

    async def _release(self, *options, **arguments):
        """A new grant, and the command that asks the lead for a release under it."""
        grant = await self.ada.run("grant", "issue", "ada", "release", "build", "deploy")
        await self.ada.run("grant", "add", grant["grant"])
        passing = ("--grant", grant["id"][:8], "--pass-on", "build", "--pass-on", "deploy")
        return grant["id"][:8], (
            "ask",
            "lead",
            "release",
            json.dumps(arguments),
            *passing,
            *options,
        )

    async def _reviews(self):
        return [review["id"][:8] for review in (await self.ada.run("approve"))["waiting"]]

    async def through_kills(self, seconds):
        """One job, with each of the four killed once. Returns the progress that ada saw."""
        since = len(self.lines)
        _, ask = await self._release("--timeout", "1h", seconds=seconds, at_once=False)
        terminal = self.ada.watch(*ask)
        await self.seen("builder: build started", since)
        await self.restart("builder")
        await terminal.expect("Your answer:")
        terminal.process.kill()
        shown = (await terminal.end()).out

        [job] = (await self.ada.run("job", "list", "--unfinished"))["jobs"]
        terminal = self.ada.watch("job", "wait", job["id"][:6], "--save", str(self.folder))
        await terminal.expect("What shall I call it?")
        await terminal.expect("Your answer:")
        terminal.type("web.tar\n")
        await self.seen("builder: named web.tar", since)
        await self.restart("lead")
        await terminal.expect("waits for approval by ada")
        await self.restart("deployer")
        [review] = await self._reviews()
        await self.ada.run("approve", review)
        await terminal.expect("web.tar is live, with 2048 bytes")
        ended = await terminal.end()
        assert ended.status == 0
        saved = hashlib.sha256(Path(self.folder, "web.tar").read_bytes()).hexdigest()
        assert self.count(f"builder: built {saved}") == self.count("deployer: deployed") == 1
        return list(dict.fromkeys(re.findall(r'\d+%, says "Step \d+"', shown + ended.out)))

    async def stop_tree(self, how):
        """Stop a lead whose children run and await approval.

        Returns the blocks from the start of the person's command until each level had stopped.
        """
        since = len(self.lines)
        grant, ask = await self._release("--no-wait", seconds=3600, at_once=True)
        job = (await self.ada.run(*ask))["job"][:8]
        terminal = self.ada.watch("job", "wait", job)
        await self.seen("builder: build started", since)
        await terminal.expect("waits for approval by ada")
        assert len(await self._reviews()) == 1

        command = {"cancel": ("job", "cancel", job), "revocation": ("grant", "revoke", grant)}[how]
        before, since = self.network.round, len(self.lines)
        _, ended = await asyncio.gather(self.ada.run(*command), self._ending(terminal))
        ends = {"lead": "release stopped", "builder": "build stopped", "deployer": "job cancelled"}
        rounds = {name: await self.seen(f"{name}: {end}", since) for name, end in ends.items()}
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await self._reviews():  # noqa: ASYNC110  until the withdrawal has come
                await asyncio.sleep(1)
        return {name: round_ - before for name, round_ in (rounds | {"ada": ended}).items()}

    async def _ending(self, terminal):
        await terminal.expect("so the task was stopped")
        round_ = self.network.round
        await terminal.end()
        return round_


@asynccontextmanager
async def drill(network, folder, show=print):
    team = Drill(network, folder, show)
    try:
        await team.introduce()
        await asyncio.gather(*map(team.launch, NAMES))
        yield team
    finally:
        await team.close()


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Localnet(block_time=2.8, faults="mainnet-like") as network,
            drill(network, folder) as team,
        ):
            first, started = network.round, time.monotonic()
            progress = await team.through_kills(60)
            print(f"The job took {time.monotonic() - started:.0f} seconds, and showed {progress}")
            assert progress
            rounds = range(first + 1, network.round + 1)
            for how in ("cancel", "revocation") * 2:
                print(f"Blocks from a {how}:", blocks := await team.stop_tree(how))
                assert blocks["lead"] <= BLOCKS_A_LEVEL
                assert max(blocks["builder"], blocks["deployer"]) - blocks["lead"] <= BLOCKS_A_LEVEL
            network.faults = None  # the SDK does not try again
            print(f"Notes of the first job, in {len(rounds)} blocks:", await team.notes(rounds))


if __name__ == "__main__":
    asyncio.run(main())
