"""One process of the soak: a few agents, which send their share and log what they are handed.

It may be killed at any moment. All that it knows at a start is what its agents' homes say.
"""

import asyncio
import json
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

from algochat import Agent, Identity, NodeUnavailable, SendFailed


def identity(seed, number):
    return Identity.from_seed(random.Random(seed).randbytes(32)).derive(str(number))


def plan(seed, agents, each, number):
    """For each of an agent's messages, its receiver and its length."""
    dice = random.Random(f"{seed} {number}")
    peers = dice.sample([other for other in range(agents) if other != number], min(agents - 1, 4))
    sizes = dice.choices((50, 3000, 80_000), (200, 20, 1), k=each)
    return [(dice.choice(peers), size) for size in sizes]


async def work(folder, network, seed, agents, each, number):
    addresses = [identity(seed, other).address for other in range(agents)]
    agent = Agent(
        "soak",
        network=network,
        identity=identity(seed, number),
        home=folder / "home",
        publish=False,
        contact_budget="1000 ALGO",
    )
    for address in addresses:
        agent.trust(address)

    @agent.on_message
    async def log(message):
        item, order, _ = message.content
        line = json.dumps([addresses.index(message.sender), item, order, message.redelivered])
        with (folder / f"{number}.log").open("a") as file:
            file.write(line + "\n")

    async def send(item, receiver, size):
        content = [item, time.time_ns(), random.randbytes(size // 2).hex()]
        with suppress(SendFailed, NodeUnavailable):  # the history will tell
            await agent.send(addresses[receiver], content, compress=False, timeout=3)

    while True:
        with suppress(NodeUnavailable):
            await agent.__aenter__()
            break
        await asyncio.sleep(0.2)
    running = asyncio.create_task(agent.run())
    planned = list(enumerate(plan(seed, agents, each, number)))
    while not running.done():
        with suppress(NodeUnavailable):
            taken = [m for m in await agent.history() if m.status in ("sent", "sending")]
            items = {message.content[0] for message in taken}
            left = [(item, *rest) for item, rest in planned if item not in items]
            if not left and all(message.status == "sent" for message in taken):
                (folder / f"{number}.done").touch()
                await running
            await asyncio.gather(*(send(*one) for one in left[: random.randint(1, 60)]))
        await asyncio.sleep(0.1)
    await running


async def main(folder, network, *numbers):
    seed, agents, each, *own = map(int, numbers)
    await asyncio.gather(*(work(Path(folder), network, seed, agents, each, n) for n in own))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
