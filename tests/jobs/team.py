"""The three agents of `drill.py`: a lead, a builder and a deployer.

Run one as `python -m tests.jobs.team NAME FOLDER NETWORK`. It prints a line for each thing that it
does.
"""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from algochat import Agent, Call, File, Rule
from algochat.events import JobChanged

NAMES = ("lead", "builder", "deployer")
STEPS = 20


def say(*words):
    print(*words, flush=True)


@asynccontextmanager
async def noted(what):
    say(what, "started")
    try:
        yield
    except asyncio.CancelledError:
        say(what, "stopped")
        raise


def lead(agent):
    @agent.task(scope="release", repeatable=True)
    async def release(seconds: float, at_once: bool, call: Call) -> dict:
        async with noted("release"):
            build = await agent.start("builder", "build", {"seconds": seconds}, grant=call.passed)
            built = File("empty", b"") if at_once else await relay(build, call)
            deploy = await agent.start("deployer", "deploy", {"built": built}, grant=call.passed)
            return {"status": await deploy.result(), "built": built}

    async def relay(job, call):
        async for update in job.updates():
            if update.state == "question":
                await job.answer(await call.question(update.text))
            elif update.text:
                await call.progress(update.text, fraction=update.fraction)
        return await job.result(returns=File)


def builder(agent):
    @agent.task(scope="build", repeatable=True)
    async def build(seconds: float, call: Call) -> File:
        async with noted("build"):
            for step in range(STEPS):
                if step == STEPS // 2:
                    say("named", name := await call.question("What shall I call it?"))
                await call.progress(f"Step {step}", fraction=step / STEPS)
                await asyncio.sleep(seconds / STEPS)
            say("built", (built := File(name, os.urandom(2048))).sha256)
            return built


def deployer(agent):
    agent.set_policy([Rule(scope="deploy", action="review", approvers=["ada"])])

    @agent.task(scope="deploy")
    async def deploy(*, built: File) -> str:
        say("deployed", built.name)
        return f"{built.name} is live, with {len(built.data)} bytes"


async def main(name, folder, network):
    agent = Agent(name, home=Path(folder, name), network=network)
    {"lead": lead, "builder": builder, "deployer": deployer}[name](agent)
    async with agent:
        events = agent.events()
        say("ready")
        async for event in events:
            if isinstance(event, JobChanged) and event.role == "served":
                say("job", event.state)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
