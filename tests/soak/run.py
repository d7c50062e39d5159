"""Sends messages among agents through every fault, while their processes and the node are killed.

The seed fixes the messages, the faults and whom to kill. When each blow lands is up to the machine.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path

from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient

from algochat import Agent, Network
from tests.soak import worker
from tests.support import spawn

ALWAYS = "filters-off,short-pages=0.3,lost-replies=0.1,rate-limited=0.01,server-errors=0.03"
IN_TURN = (
    "indexer-lag-seconds=1,pool-full=0.1",
    "fee-per-byte=3,keep-blocks=50",
    "indexer-lag-rounds=20,over-quota=0.03",
)
FUNDS = 1_000_000_000  # what the dispenser gives each agent


class Soak:
    def __init__(self, folder, seed, agents, messages, processes):
        self.folder, self.seed, self.agents, self.each = folder, seed, agents, messages // agents
        self.shares = [range(first, agents, processes) for first in range(processes)]
        self.dice, self.faults = random.Random(seed), cycle(IN_TURN)
        self.running, self.kills = {}, Counter()

    async def run(self, seconds_between_kills, patience):
        """Returns a summary, or raises AssertionError."""
        try:
            await self.start_node("none")
            await self.with_each_agent(lambda *_: None, publish=True)
            await self.restart("node")
            for number in range(len(self.shares)):
                await self.start_worker(number)
            async with asyncio.timeout(patience):
                victims = cycle(self.dice.sample(list(self.running), len(self.running)))
                while not self.is_done():
                    await asyncio.sleep(self.dice.uniform(0.5, 1.5) * seconds_between_kills)
                    await self.restart(next(victims))
                for name in list(self.running):
                    await self.kill(name)
            await self.start_node("none")
            self.check_logs()
            fees = sum(await self.with_each_agent(self.check_fees, publish=False))
        finally:
            for name in list(self.running):
                await self.kill(name)
        again = sum(line[3] for number in range(self.agents) for line in self.log(number))
        return {
            "messages": self.each * self.agents,
            "fees": fees,
            "redelivered": again,
        } | self.kills

    async def start_node(self, faults):
        options = ("--free-ports", "--dir", self.folder / "chain", "--block-time", 0.1)
        options += ("--faults", faults, "--seed", self.dice.randrange(1000))
        node = self.running["node"] = await spawn("algochat", "localnet", "run", *options)
        self.network = (await node.stderr.readline()).decode().split()[-1]

    async def start_worker(self, number):
        arguments = (self.folder, self.network, self.seed, self.agents, self.each)
        with (self.folder / "errors").open("a") as errors:
            self.running[number] = await spawn(
                "python", worker.__file__, *arguments, *self.shares[number], stderr=errors
            )

    async def kill(self, name):
        process = self.running.pop(name)
        assert process.returncode is None, (self.folder / "errors").read_text()[-3000:]
        process.kill()
        await process.communicate()

    async def restart(self, name):
        await self.kill(name)
        self.kills["node kills" if name == "node" else "agent kills"] += 1
        if name == "node":
            await self.start_node(f"{ALWAYS},{next(self.faults)}")
        else:
            await self.start_worker(name)

    def log(self, number):
        path = self.folder / f"{number}.log"
        return (
            [json.loads(line) for line in path.read_text().split("\n")[:-1]]
            if path.exists()
            else []
        )

    def is_done(self):
        got = {(s, item) for number in range(self.agents) for s, item, *_ in self.log(number)}
        sent = len(list(self.folder.glob("*.done")))
        return sent == self.agents and len(got) == self.each * self.agents

    def check_logs(self):
        wanted = defaultdict(set)
        for sender in range(self.agents):
            for item, (to, _) in enumerate(worker.plan(self.seed, self.agents, self.each, sender)):
                wanted[to].add((sender, item))
        for number in range(self.agents):
            seen, latest = set(), Counter()
            for sender, item, order, redelivered in self.log(number):
                if order == latest[sender] and redelivered:
                    continue  # its handler was killed, and it says so
                assert (sender, item) not in seen, f"{number} got {item} from {sender} twice"
                assert order > latest[sender], f"{number} got {item} from {sender} out of order"
                seen.add((sender, item))
                latest[sender] = order
            assert seen == wanted[number]

    def check_fees(self, agent, history):
        """Ours, the ledger's and the balance agree, and no note was paid for twice."""
        net, sent, token = Network.of(self.network), [], None
        indexer = IndexerClient(net.token, net.indexer_url)
        while True:
            page = indexer.search_transactions(address=agent.address, next_page=token)
            sent += [txn for txn in page["transactions"] if txn["sender"] == agent.address]
            if not (token := page.get("next-token")):
                break
        fees = sum(txn["fee"] for txn in sent)
        assert agent.spending() == (len(sent), fees)
        assert (
            AlgodClient(net.token, net.algod_url).account_info(agent.address)["amount"]
            == FUNDS - fees
        )
        assert len({txn["note"] for txn in sent}) == len(sent)
        assert sum(message.status == "sent" for message in history) == self.each
        return fees

    async def with_each_agent(self, action, *, publish):
        options = {"network": self.network, "home": self.folder / "home", "publish": publish}
        results = []
        async with AsyncExitStack() as stack:
            for number in range(self.agents):
                agent = Agent("soak", identity=worker.identity(self.seed, number), **options)
                await stack.enter_async_context(agent)
                results.append(action(agent, await agent.history()))
        return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--agents", type=int, default=20)
    options, start = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), options.seed, options.agents, options.messages, processes=4)
        summary = asyncio.run(soak.run(seconds_between_kills=1.5, patience=3600))
    print(f"None lost, doubled or reordered in {time.monotonic() - start:.0f} s:", summary)
