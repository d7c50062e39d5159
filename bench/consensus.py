"""Rates and waits on a network whose blocks come on a timer, as they do with real consensus."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection

from pydantic import BaseModel

from algochat import Agent, Identity, Message, Network, draft_grant
from bench.councils import Speaker, seated
from bench.harness import Finding, LeftOut, Remark, Row, Wait, fresh, prose, stopwatch
from bench.networks import (
    MAINNET_BLOCK_SECONDS,
    NEEDS_TIMED_BLOCKS,
    Setup,
    describe,
    last_round,
)
from bench.rivals import post_without_waiting

QUEUED = 40_000
TEXT_BYTES = 200
BLOCKS_UNTIL_IDLE = 4  # of quiet, before an agent counts as idle


class Edit(BaseModel):
    """The argument of the job that is timed."""

    path: str


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    if setup.given and not setup.has_timed_blocks:
        yield LeftOut("All of this topic", NEEDS_TIMED_BLOCKS)
        return
    options = ("--block-time", str(MAINNET_BLOCK_SECONDS), "--faults", "late-inclusion")
    async with setup.network(*options) as net:
        node = setup.given or await describe(net)
        assert node.block_seconds
        first_round, start = await last_round(net), time.perf_counter()
        async for row in rates(net, QUEUED // 20 if setup.quick else QUEUED):
            yield row
        async for wait in waits(net, node.block_seconds, 1 if setup.quick else 3):
            yield wait
        pace = (time.perf_counter() - start) / (await last_round(net) - first_round)
    ours = "" if setup.given else "our localnet, which answers as "
    yield Remark(f"Measured on {ours}{node._replace(block_seconds=pace)}.")


async def rates(net: Network, many: int) -> AsyncIterator[Row]:
    """From the first call until the last message is in a block. The receiver is not running."""
    few, cpu = many // 10, []
    async with fresh(net) as bob, fresh(net) as rival, fresh(net) as alice:
        await alice.send(bob.address, "Opens the channel")
    for count in (few, many):
        texts = [prose(TEXT_BYTES, seed) for seed in range(count)]
        ours, theirs = list[float](), list[float]()
        with stopwatch(theirs, count):
            await asyncio.to_thread(post_without_waiting, net, rival.identity, bob.identity, texts)
        async with alice:
            start = time.process_time()
            with stopwatch(ours, count):
                await asyncio.gather(*(alice.send(bob.address, text) for text in texts))
            await alice.idle()  # The CPU figure includes reading all of them back.
            cpu.append([(time.process_time() - start) / count * 1e6])
        work, target = f"Messages confirmed, {count:,} queued", 2 if count == QUEUED else None
        yield Row(work, "a second", ours, "plain, never waiting", theirs, target, is_rate=True)
    yield Row(f"CPU for each of {many:,}", "µs", cpu[1], f"of {few:,}", cpu[0], at_most=1.3)


async def waits(net: Network, block_seconds: float, samples: int) -> AsyncIterator[Wait]:
    async def timed(work: str, *steps: Callable[[], Awaitable[object]], rest: int = 0) -> Wait:
        """A step ends just after a block, so the next ones are spread over the gap between two."""
        seconds, blocks = list[float](), list[int]()
        for number, step in enumerate(steps):
            await asyncio.sleep(block_seconds * (rest + (number + 0.5) / len(steps)))
            before = await last_round(net)
            with stopwatch(seconds):
                await step()
            blocks.append(await last_round(net) - before)
        return Wait(work, seconds, blocks)

    alice, *strangers = (fresh(net) for _ in range(samples + 1))
    await asyncio.gather(*map(publish, (alice, *strangers)))
    async with elsewhere(net, alice.address) as (bob, handled), alice:
        sends = [partial(alice.send, stranger.address, "Hello") for stranger in strangers]
        yield await timed("A first message, until it is confirmed", *sends)
        yield await timed("A later send, until it is confirmed", *sends)

        async def deliver() -> None:
            await asyncio.gather(alice.send(bob.address, "Hello"), handled())

        await deliver()
        work = "Mail to an idle agent, until its handler runs"
        yield await timed(work, *[deliver] * samples, rest=BLOCKS_UNTIL_IDLE)
        grant = draft_grant(
            bob.address, alice.address, ["edit:auth"], genesis_hash=alice.genesis_hash
        ).sign(bob)
        ask = partial(alice.ask, bob.address, "edit", Edit(path="auth/form.py"), grant=grant)
        yield await timed("A job under a grant, until its result", *[ask] * samples)

    async def council(seats: int) -> Wait:
        minds = [Speaker("yes" if n else "no") for n in range(seats)]
        async with seated(net, minds, rounds=1) as (decide, _):
            return await timed(f"A council of {seats} instant seats, with one discussion", decide)

    for wait in await asyncio.gather(council(3), council(5)):  # Both only wait for blocks.
        yield wait


async def publish(agent: Agent) -> None:
    async with agent:
        pass


@asynccontextmanager
async def elsewhere(
    net: Network, contact: str
) -> AsyncIterator[tuple[Identity, Callable[[], Awaitable[None]]]]:
    """Run an agent in another process, where it cannot learn of blocks from the sender's reads.

    Yields its identity, and a function that waits until its handler has been given a message.
    """
    identity, processes = Identity.generate(), get_context("spawn")
    ours, theirs = processes.Pipe(duplex=False)
    process = processes.Process(target=_serve, args=(net, identity.seed, contact, theirs))
    with ours:
        with theirs:  # With our copy closed, the death of the process ends the wait.
            process.start()
        try:
            signalled = partial(asyncio.to_thread, ours.recv)
            await signalled()
            yield identity, signalled
        finally:
            process.kill()
            await asyncio.to_thread(process.join)


def _serve(net: Network, seed: bytes, contact: str, pipe: Connection) -> None:
    """Signal once when the agent is running, and then once for each message."""
    agent = Agent("bob", network=net, identity=Identity.from_seed(seed))
    agent.trust(contact)
    agent.trust_root(agent.address)

    @agent.on_message
    async def handle(message: Message) -> None:
        pipe.send(None)

    @agent.task(scope="edit:{path}")
    async def edit(args: Edit) -> str:
        return args.path

    async def run() -> None:
        async with agent:
            pipe.send(None)
            await agent.run()

    asyncio.run(run())
