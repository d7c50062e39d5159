"""Sends mail, invoices and tasks through every fault, while agents and the node are killed.

Some agents also lose their homes: each starts again from its key or its recovery phrase, or from
an older copy. Those that are protected rotate their keys every few seconds.
The seed fixes the messages, the faults and whom to kill. When each blow lands is up to the machine.
On a network that is given, the only faults are the kills and what the restart command does.
"""

import argparse
import asyncio
import math
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle, islice
from pathlib import Path

from algochat import AlgoChatError, Network
from tests.soak import checks
from tests.soak.nodes import GivenNode, OwnNode, free_network, wait_for_indexer
from tests.soak.plan import Plan
from tests.support import spawn

# What is done to a responder's home at a kill. Every other responder begins with the last.
HOME_STEPS = ("restore", "copy", "backup")
COUNTED = ("already paid", "ran", "interrupted", "rotated")
# Three of MainNet's blocks. Each process then lives for several sends, which take two blocks each.
SECONDS_BETWEEN_KILLS_ON_A_GIVEN_NETWORK = 8


class Soak:
    def __init__(self, folder, seed, agents, messages, processes, node=None):
        """Each process has its share of the agents that send, and one responder."""
        self.plan = plan = Plan(folder, seed, agents, processes, messages // agents)
        self.shares = [[*range(n, agents, processes), agents + n] for n in range(processes)]
        self.home_steps = {
            number: islice(cycle(HOME_STEPS), 2 * (number % 2), None)
            for number in plan.everyone[agents:]
        }
        self.dice = random.Random(seed)
        self.node = node or OwnNode(folder / "chain", self.dice)
        self.running, self.blows = {}, Counter()

    async def run(self, seconds_between_kills, max_seconds, kills=math.inf):
        """Returns a summary, or raises AssertionError."""
        plan, self.deadline = self.plan, time.monotonic() + max_seconds
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.node.stop)
            stack.push_async_callback(self.kill_all)
            await self.node.calm()
            async with self.agents(publish=True):
                pass
            for number in self.home_steps:
                shutil.copytree(plan.home(number), self.copy_of_home(number))
            if self.node.can_restart:
                await self.restart("node")
            for number in range(len(self.shares)):
                await self.start_worker(number)
            await self.storm(seconds_between_kills, kills)
            await self.finish()
            await self.kill_all()
            checks.check_logs(plan)
            await self.node.calm()
            fees = await self.check_ledger()
        entries = [entry for n in plan.everyone for entry in plan.log(n, "got", *COUNTED)]
        events = Counter(entry["event"] for entry in entries)
        return {
            **Counter(item.kind for item in plan.items),
            "fees": fees,
            "redelivered": sum(entry.get("redelivered", False) for entry in entries),
            **{event: events[event] for event in COUNTED},
            **self.blows,
        }

    async def storm(self, seconds_between_kills, kills):
        names = [*["node"] * self.node.can_restart, *self.running]
        victims = cycle(self.dice.sample(names, len(names)))
        while self.blows["agent kills"] + self.blows["node kills"] < kills:
            # On a busy machine, processes must still live long enough to do some work.
            pause = max(seconds_between_kills, 1.5 * self.node.seconds_to_start)
            await asyncio.sleep(self.dice.uniform(0.5, 1.5) * pause)
            if self.is_done():
                return
            await self.restart(next(victims))
            if self.node.is_in_outage:  # one process starts during it, and then it ends
                await self.restart(next(victims))
                await asyncio.sleep(pause)
                await self.restart("node")

    async def finish(self):
        """The faults go on, but a process is killed only so that its responder loses a home."""
        while not self.is_done():
            for number in self.never_lost():
                await self.restart(number - self.plan.senders)
            await asyncio.sleep(0.2)

    def is_done(self):
        self.node.check_alive()
        for process in self.running.values():
            self.check_alive(process)
        left = checks.unfinished(self.plan) or self.never_lost()
        assert time.monotonic() < self.deadline, f"still waiting for {left!s:.3000}"
        return not left

    def check_alive(self, process):
        assert process.returncode is None, (self.plan.folder / "errors").read_text()[-3000:]

    async def start_worker(self, number):
        plan, network = self.plan, self.node.network
        arguments = (plan.folder, network, plan.seed, plan.senders, plan.responders, plan.each)
        with (plan.folder / "errors").open("a") as errors:
            self.running[number] = await spawn(
                *("python", "-m", "tests.soak.worker", *arguments, *self.shares[number]),
                stderr=errors,
                cwd=Path(__file__).parents[2],
            )

    async def kill(self, name):
        self.check_alive(process := self.running.pop(name))
        process.kill()
        await process.communicate()

    async def kill_all(self):
        async with AsyncExitStack() as stack:  # so that one failure spares no other process
            for name in self.running:
                stack.push_async_callback(self.kill, name)

    async def restart(self, name):
        self.blows["node kills" if name == "node" else "agent kills"] += 1
        if name == "node":
            await self.node.restart()
            return
        await self.kill(name)
        if self.has_left_a_trace(responder := self.shares[name][-1]):
            self.change_home(responder, next(self.home_steps[responder]))
        await self.start_worker(name)

    def has_left_a_trace(self, number):
        """Whether a responder has paid an invoice that it first got since its home was changed.

        Only then can an older copy tell from the chain that it is out of date. Waiting for this
        also lets each new home get somewhere, however slow the machine is.
        """
        before, since = set(), set()
        for entry in self.plan.log(number, "got", *HOME_STEPS):
            if entry["event"] == "got":
                since.add(tuple(entry["key"]))
            else:
                before, since = before | since, set()
        return bool((since - before) & checks.paid_by(self.plan, number))

    def never_lost(self):
        """The responders that could have lost a home, and have not yet."""
        return [
            number
            for number in self.home_steps
            if not self.plan.log(number, *checks.LOSSES) and self.has_left_a_trace(number)
        ]

    def change_home(self, number, step):
        home, copy = self.plan.home(number), self.copy_of_home(number)
        source, target = (home, copy) if step == "copy" else (copy, home)
        shutil.rmtree(target)
        if step != "restore":
            shutil.copytree(source, target)
        self.plan.record(number, step, answered=sorted(checks.paid_by(self.plan, number)))
        self.blows[step] += 1

    def copy_of_home(self, number):
        return self.plan.folder / f"copy-{number}"

    async def check_ledger(self):
        network, fees = Network.of(self.node.network), 0
        async with self.agents(publish=False) as agents:
            # Requests whose callers were killed may still be on their way, and then their answers.
            for _ in range(2):
                await asyncio.gather(*(agent.idle() for agent in agents))
            await wait_for_indexer(network)
            for number, agent in enumerate(agents):
                history = await agent.history()
                assert not agent.keys.sealed(), f"{number} has mail that it cannot open"
                fees += checks.check_ledger(self.plan, number, network, agent, history)
        return fees

    @asynccontextmanager
    async def agents(self, *, publish):
        plan = self.plan
        agents = [plan.agent(n, self.node.network, publish=publish) for n in plan.everyone]
        async with AsyncExitStack() as stack:
            async with asyncio.TaskGroup() as group:  # Together they wait for the same blocks.
                for agent in agents:
                    group.create_task(stack.enter_async_context(agent))
            yield agents


async def main(options):
    node, pause, max_seconds = None, 1.5, options.messages / 10
    if options.network:
        node = GivenNode(await free_network(options.network), options.restart_command)
        pause, max_seconds = SECONDS_BETWEEN_KILLS_ON_A_GIVEN_NETWORK, max_seconds + 600
    start, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"Logs and homes are in {folder}, which stays unless the run passes.", flush=True)
    soak = Soak(folder, options.seed, options.agents, options.messages, 4, node)
    summary = await soak.run(options.seconds_between_kills or pause, max_seconds)
    shutil.rmtree(folder)
    print(f"None lost, doubled or reordered in {time.monotonic() - start:.0f} s:", summary)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--agents", type=int, default=20)
    parser.add_argument(
        "--network",
        help="ALGOD_URL,INDEXER_URL,KMD_URL[,token=TOKEN] of a private network to run on",
    )
    parser.add_argument(
        "--restart-command",
        metavar="COMMAND",
        help="a shell command that restarts that network's node on the same chain, and then ends",
    )
    parser.add_argument("--seconds-between-kills", type=float, metavar="SECONDS")
    options = parser.parse_args()
    if options.restart_command and not options.network:
        parser.error("--restart-command needs --network")
    try:
        asyncio.run(main(options))
    except AlgoChatError as error:
        parser.exit(1, f"error: {error}\n")
