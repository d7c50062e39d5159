"""The time that the A2A gateway adds to a job.

The worker has a process of its own, and so has `algochat a2a serve`. This process calls the worker
in turn with an agent, and through the gateway with the A2A SDK's client.
"""

import asyncio
import json
import os
import statistics
import sys
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx
from a2a.client import Client, ClientConfig, create_client
from a2a.types import Message, Role, SendMessageRequest, TaskState

from algochat import Agent, File
from algochat.a2a.parts import to_parts
from bench.files import weigh
from bench.harness import ALGOCHAT, Finding, LeftOut, Remark, Row, fresh, stopwatch
from bench.networks import NEEDS_INSTANT_BLOCKS, Setup

TARGET_MS = 10
WORK = {  # each one's size in bytes, how many jobs run at once, and how many samples are taken
    "A small job": (100, 1, 200),
    "A job with a 1 MiB file": ((1 << 20) - 1000, 1, 15),  # which leaves room for the request
    "100 small jobs at once": (100, 100, 5),
}


async def measure(setup: Setup) -> AsyncIterator[Finding]:
    if setup.given:
        yield LeftOut("the gateway", NEEDS_INSTANT_BLOCKS)
        return
    added = []
    async with setup.network() as net, fresh(net) as caller, AsyncExitStack() as stack:
        urls = f"{net.algod_url},{net.indexer_url},{net.kmd_url}"
        async with (
            Agent("gateway", network=urls) as served,
            Agent("worker", network=urls) as worker,
        ):
            worker.trust(served.address)
            worker.trust(caller.address)
        await stack.enter_async_context(running(sys.executable, "-m", __name__, urls))

        async def direct(arguments: dict[str, Any]) -> None:
            job = await caller.start(worker.address, "weigh", arguments)
            await job.result(timeout=600)

        async with gateway(urls, worker.address) as client:

            async def through(arguments: dict[str, Any]) -> None:
                parts = to_parts({"task": "weigh", "arguments": arguments})
                message = Message(message_id=str(uuid.uuid4()), role=Role.ROLE_USER, parts=parts)
                async for response in client.send_message(SendMessageRequest(message=message)):
                    assert response.task.status.state == TaskState.TASK_STATE_COMPLETED, response

            for work, (size, at_once, samples) in WORK.items():
                count = max(samples // 5, 1) if setup.quick else samples
                ours, theirs = await in_turn(through, direct, size=size, jobs=at_once, count=count)
                extra = statistics.median(a - b for a, b in zip(ours, theirs, strict=True))
                added.append(extra / at_once)
                usual = statistics.median(theirs)
                most = round(1 + TARGET_MS * at_once / usual, 2)
                yield Row(
                    f"{work}, through the gateway", "ms", ours, "direct", theirs, at_most=most
                )
    figures = ", ".join(f"{ms:.1f}" for ms in added)
    yield Remark(
        f"Each target is {TARGET_MS} ms more for each job. Row by row, it added {figures}."
    )


async def in_turn(
    *ways: Callable[[dict[str, Any]], Awaitable[None]], size: int, jobs: int, count: int
) -> list[list[float]]:
    """Each way's samples. The first of each opens the channel, and is left out."""
    samples: list[list[float]] = [[] for _ in ways]
    for _ in range(count + 1):
        for way, times in zip(ways, samples, strict=True):
            arguments = {"file": File("sample.bin", os.urandom(size))}
            with stopwatch(times, 1e-3):
                await asyncio.gather(*(way(arguments) for _ in range(jobs)))
    return [times[1:] for times in samples]


@asynccontextmanager
async def gateway(urls: str, worker: str) -> AsyncIterator[Client]:
    command = ("a2a", "serve", worker, "--port", "0", "--as", "gateway", "--network", urls)
    async with running(ALGOCHAT, *command, "--json") as first_line:
        ready = json.loads(first_line)
        token = await asyncio.to_thread(Path(ready["token_file"]).read_text)
        headers = {"Authorization": f"Bearer {token.strip()}"}
        async with httpx.AsyncClient(headers=headers, timeout=600, trust_env=False) as http:
            config = ClientConfig(streaming=False, httpx_client=http)
            yield await create_client(ready["url"], config)


@asynccontextmanager
async def running(*command: str | Path) -> AsyncIterator[bytes]:
    """Run a program for a block, which gets its first line."""
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        assert process.stdout
        first_line = await process.stdout.readline()
        rest = asyncio.create_task(process.stdout.read())  # or a full pipe would stop it
        yield first_line
    finally:
        process.terminate()
        await process.wait()
    await rest


async def serve(urls: str) -> None:
    worker = Agent("worker", network=urls)
    worker.task(contacts=True)(weigh)
    async with worker:
        print("ready", flush=True)
        await worker.run()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
