"""What memory's calls cost at 100,000 entries, against 1,000."""

import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime

from algochat import Agent, Network
from algochat.agent.memory.entry import Entry
from algochat.agent.memory.table import OWN
from bench.harness import Row, prose
from bench.networks import Setup
from tests.support import raw_client

SMALL = 1000
TEXT_BYTES = 200
CALLS = 200
ABOUT_THE_SAME = 1.5

Work = Callable[[Agent, int], Awaitable[object]]


def key(number: int) -> str:
    """Ten keys share each prefix that ends in a slash, at any size."""
    return f"project-{number // 10}/note-{number % 10}"


def text(number: int) -> str:
    return f"{prose(TEXT_BYTES, number)} ticket{number}x"


WORKS: dict[str, tuple[Work, float | None]] = {
    "Fetch by key": (lambda agent, n: agent.memory.get(key(n)), ABOUT_THE_SAME),
    "Fetch 10 by prefix": (lambda agent, n: agent.memory.list(key(n)[:-6]), ABOUT_THE_SAME),
    "Fetch a page of 10 from all": (
        lambda agent, n: agent.memory.list(limit=10, after=key(n)),
        ABOUT_THE_SAME,
    ),
    "Search for a rare word": (lambda agent, n: agent.memory.search(f"ticket{n}x"), None),
    "Replace an entry": (lambda agent, n: agent.memory.set(key(n), text(n)), None),
}


async def measure(setup: Setup) -> AsyncIterator[Row]:
    large = 10_000 if setup.quick else 100_000
    async with (
        setup.network() as network,
        Agent("memory-small", network=network) as few,
        Agent("memory-large", network=network) as many,
    ):
        await fill(network, few, SMALL)
        await fill(network, many, large)
        for name, (work, target) in WORKS.items():
            ours, theirs = [], []
            for seed in range(3 if setup.quick else 7):
                ours.append(await micros(work, many, large, seed))
                theirs.append(await micros(work, few, SMALL, seed))
            title = f"{name}, of {large:,} entries"
            yield Row(title, "µs CPU", ours, f"of {SMALL:,}", theirs, at_most=target)
        ours = [await question(many) for _ in range(3)]
        theirs = [await question(few) for _ in range(3)]
        title = f"Search for six common words, of {large:,} entries"
        yield Row(title, "ms CPU", ours, f"of {SMALL:,}", theirs)


async def fill(network: Network, agent: Agent, count: int) -> None:
    """Write as `set` does, in random order, but many to a transaction."""
    now = datetime.now(UTC)
    numbers = random.Random(count).sample(range(count), count)
    async with raw_client(network, agent.identity) as client:
        table = client.entries
        for start in range(0, count, 5000):
            entries = (Entry(key(n), text(n), agent.address, now) for n in numbers[start:][:5000])
            with client.runtime.db.transaction():
                table.write({table.slot(OWN, entry.key): entry for entry in entries})


async def question(agent: Agent) -> float:
    start = time.process_time()
    await agent.memory.search("what is the name of the file")
    return (time.process_time() - start) * 1e3


async def micros(work: Work, agent: Agent, count: int, seed: int) -> float:
    """The CPU time of one call, on entries picked at random."""
    numbers = random.Random(seed).sample(range(count), CALLS)
    start = time.process_time()
    for number in numbers:
        await work(agent, number)
    return (time.process_time() - start) / CALLS * 1e6
