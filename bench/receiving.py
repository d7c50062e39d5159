"""Catching up, following live, and sitting idle."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from tempfile import TemporaryDirectory

import aiohttp

from algochat import Agent, Identity, Message, Network
from algochat.wire.payload import Payload
from algochat.wire.payment import Transfer, sign_group
from algochat.wire.sealed import Frame, Route
from bench.harness import ALGOCHAT, Finding, LeftOut, Row, fresh, prose, stopwatch
from bench.networks import NEEDS_INSTANT_BLOCKS, Setup
from bench.rivals import Plain, typescript
from tests.support import Relay, raw_client

RUNS = 3


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    count = 2000 if setup.quick else 10_000
    async with setup.network() as net:
        async for row in catching_up(net, count):
            yield row
        if not setup.has_timed_blocks:
            yield await latency(net, 50 if setup.quick else 200)
            yield await idling(net, 50 if setup.quick else 500)
        async for row in growth(net, count):
            yield row
    if setup.has_timed_blocks:
        yield LeftOut("From a block to the handler", NEEDS_INSTANT_BLOCKS)
        yield LeftOut("Requests of idle agents", "it makes its 20 blocks by submitting to them")


async def mailbox(net: Network, count: int, mode: str) -> tuple[Identity, Identity]:
    """A sender, and a reader for whom so many messages of 200 bytes are waiting."""
    async with fresh(net) as bob:
        pass
    async with fresh(net) as alice:
        send = partial(alice.send, bob.address, classic=mode == "classic")
        if mode == "room":
            send = (await alice.create_room([bob.address])).post
        for start in range(0, count, 2000):
            await asyncio.gather(*(send(prose(200, n)) for n in range(start, start + 2000)))
    return alice.identity, bob.identity


async def catch_up(net: Network, pair: tuple[Identity, Identity], count: int) -> float:
    """Microseconds for each message, from an empty home until all are opened and stored."""
    samples: list[float] = []
    with TemporaryDirectory() as home:
        agent = Agent("bob", network=net, identity=pair[1], home=home, publish=False)
        agent.trust(pair[0].address)
        async with AsyncExitStack() as stack:
            with stopwatch(samples, count * 1e-6):
                await stack.enter_async_context(agent)
            assert len(await agent.history()) == count
    return samples[0]


async def catching_up(net: Network, count: int) -> AsyncIterator[Row]:
    pairs = {mode: await mailbox(net, count, mode) for mode in ("channel", "classic", "room")}
    ours: dict[str, list[float]] = {mode: [] for mode in pairs}
    plain, ts = list[float](), list[float]()
    sender, reader = pairs["classic"]
    for _ in range(RUNS):
        for mode, pair in pairs.items():
            ours[mode].append(await catch_up(net, pair, count))
        with stopwatch(plain, count * 1e-6):
            assert len(Plain(net, reader).read()) == count
        ts.append(await typescript(net, reader, sender, count=count) / count * 1e6)
    work = f"Catching up on {count:,} {{}} messages, each"
    yield Row(work.format("channel"), "µs", ours["channel"], "plain", plain, at_least=2)
    yield Row(work.format("channel"), "µs", ours["channel"], "ts-algochat", ts, at_least=10)
    yield Row(work.format("classic"), "µs", ours["classic"], "plain", plain)
    yield Row(work.format("room"), "µs", ours["room"], "plain", plain)


async def growth(net: Network, count: int) -> AsyncIterator[Row]:
    pairs = {size: await mailbox(net, size, "channel") for size in (count, count * 10)}
    times: dict[int, list[float]] = {size: [] for size in pairs}
    for _ in range(RUNS):
        for size, pair in pairs.items():
            times[size].append(await catch_up(net, pair, size))
    few, many = times.values()
    beside = f"{count:,}"
    yield Row(f"Catching up on {count * 10:,}, each", "µs", many, beside, few, at_most=1.3)
    few, many = ([peak_megabytes(net, pair)] for pair in pairs.values())
    work = f"Peak memory of the command line for {count * 10:,}"
    yield Row(work, "MB", many, beside, few, at_most=1.3)


def peak_megabytes(net: Network, pair: tuple[Identity, Identity]) -> float:
    peak = 0
    with TemporaryDirectory() as home:
        settings = {"ALGOCHAT_MNEMONIC": pair[1].mnemonic(), "ALGOCHAT_HOME": home}
        settings["ALGOCHAT_NETWORK"] = net.as_text()
        for words in (("contact", "add", pair[0].address), ("history", "--limit", "1")):
            command = [sys.executable, "-c", _PEAK, ALGOCHAT, *words]
            done = subprocess.run(
                command, env=os.environ | settings, check=True, capture_output=True
            )
            peak = max(peak, int(done.stdout))
    return peak / 1024


# A child's peak starts from its parent's size, so a small process stands between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


async def latency(net: Network, count: int) -> Row:
    """From the submission that makes a block, until a handler runs or the block is fetched."""
    async with fresh(net) as bob:
        pass
    async with fresh(net) as alice:
        bob.trust(alice.address)
        await alice.send(bob.address, "Opens the channel")
    async with raw_client(net, alice.identity) as client:
        seal, chain = client.channels.seal_for(bob.address), client.runtime.chain
    assert seal
    route, arrived = Route(chain.genesis.hash, alice.address, bob.address), asyncio.Queue[float]()
    headers = {"X-Algo-API-Token": net.token}
    async with aiohttp.ClientSession(net.algod_url, headers=headers) as http:

        async def last_round() -> int:
            async with http.get("/v2/status") as response:
                return int((await response.json())["last-round"])

        async def bare() -> None:
            round_ = await last_round()
            while True:
                async with http.get(f"/v2/status/wait-for-block-after/{round_}") as response:
                    round_ = (await response.json())["last-round"]
                async with http.get(f"/v2/blocks/{round_}?format=msgpack") as response:
                    await response.read()
                arrived.put_nowait(time.perf_counter())

        async def median_millis() -> float:
            writer, samples = os.urandom(8), []
            for n in range(count):
                frame = Frame(writer, n, 0, Payload.of(prose(200, n)).encode())
                transfer = Transfer(bob.address, seal.seal(route, frame, 4096)[0], 1000)
                [payment] = sign_group(
                    alice.identity, [transfer], chain.genesis, await last_round()
                )
                await asyncio.sleep(0.01)  # until the listener is waiting again
                start = time.perf_counter()
                async with http.post("/v2/transactions", data=payment.encode()):
                    samples.append(await arrived.get() - start)
            return statistics.median(samples) * 1000

        @bob.on_message
        async def handle(message: Message) -> None:
            arrived.put_nowait(time.perf_counter())

        ours, theirs = list[float](), list[float]()
        for _ in range(RUNS):
            async with bob:
                with bob.unread():
                    listening = asyncio.create_task(bob.run())
                ours.append(await median_millis())
                listening.cancel()
            listening = asyncio.create_task(bare())
            theirs.append(await median_millis())
            listening.cancel()
    return Row("From a block to the handler", "ms", ours, "bare requests", theirs, at_most=2)


async def idling(net: Network, agents: int) -> Row:
    """The requests that 20 blocks of other people's traffic cause."""
    async with fresh(net) as other:
        client = Plain(net, other.identity)
    counts = []
    for size in (1, agents):
        async with Relay(net) as relay, AsyncExitStack() as stack:
            for _ in range(size):
                await stack.enter_async_context(fresh(relay))
            await asyncio.sleep(1)
            relay.paths.clear()
            for _ in range(20):
                await asyncio.to_thread(client.send, other.identity, "To itself")
                await asyncio.sleep(0.25)
            counts.append([len(relay.paths)])
    return Row(
        f"Requests of {agents} idle agents", "requests", counts[1], "one", counts[0], at_most=1
    )
