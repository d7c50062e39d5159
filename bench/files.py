"""What a file costs in fees and in time, in a message and in a task."""

import os
from collections.abc import AsyncIterator

from algochat import Agent, File
from bench.harness import Finding, Row, fresh, stopwatch
from bench.networks import Setup

SIZES = {"1 KB": 1000, "100 KB": 100_000, "1 MB": 1_000_000}


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    async with setup.network() as net:
        for label, size in SIZES.items():
            async with fresh(net) as alice, fresh(net) as bob:
                bob.trust(alice.address)
                bob.task(contacts=True)(weigh)
                await alice.send(bob.address, "This opens the channel")
                await bob.receive(60)
                for row in await compare(alice, bob, label, size, 1 if setup.quick else 3):
                    yield row


async def weigh(file: File) -> int:
    return len(file.data)


async def compare(alice: Agent, bob: Agent, label: str, size: int, samples: int) -> list[Row]:
    """The bytes are random, so nothing is gained by compressing them."""
    file = File("report.pdf", os.urandom(size))
    as_message: list[float] = []
    as_argument: list[float] = []
    for _ in range(samples):
        with stopwatch(as_message, 1e-3):
            await alice.send(bob.address, file)
            await bob.receive(60)
        before = alice.spending()[1]
        with stopwatch(as_argument, 1e-3):
            await alice.ask(bob.address, "weigh", {"file": file}, timeout=600)
    fee, bare = alice.spending()[1] - before, await alice.price(file.data)
    return [
        Row(f"Fees for {label} as an argument", "µALGO", [fee], "bare bytes", [bare]),
        Row(f"Time for {label} as an argument", "ms", as_argument, "in a message", as_message),
    ]
