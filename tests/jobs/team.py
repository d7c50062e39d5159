"""The four programs of `drill.py`: a person, a lead, a builder and a deployer.

Run one as `python -m tests.jobs.team NAME FOLDER NETWORK`. It prints a line for each thing that it
does, and the person takes orders as lines on its input.
"""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from algochat import Agent, Call, File, Rule
from algochat.events import ReviewOpened, ReviewWithdrawn

NAMES = ("ada", "lead", "builder", "deployer")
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
    async def release(seconds: float, at_once: bool, call: Call) -> str:
        async with noted("release"):
            build = await agent.start("builder", "build", {"seconds": seconds}, grant=call.passed)
            built = File("empty", b"") if at_once else await relay(build, call)
            deploy = await agent.start("deployer", "deploy", {"built": built}, grant=call.passed)
            return await deploy.result()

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
            return File(name, os.urandom(2048))


def deployer(agent):
    agent.set_policy([Rule(scope="deploy", action="review", approvers=["ada"])])

    @agent.task(scope="deploy")
    async def deploy(*, built: File) -> str:
        say("deployed", built.name)
        return f"{built.name} is live, with {len(built.data)} bytes"


async def person(agent):
    """Follow any unfinished job, as after a restart, and carry out orders."""

    async def follow(job):
        async for update in job.updates():
            say("job", update.state, update.code or update.text)
        if job.state == "done":
            say("result", await job.result())

    async def watch(events):
        async for event in events:
            if isinstance(event, ReviewOpened | ReviewWithdrawn):
                say(type(event).__name__)

    async with asyncio.TaskGroup() as group:
        group.create_task(watch(agent.events()))
        for job in await agent.jobs.list(unfinished=True):
            group.create_task(follow(job))
        while True:
            match (await asyncio.to_thread(input)).split():
                case ["start", seconds, *at_once]:
                    grant = agent.grant(agent.address, ["release", "build", "deploy"])
                    arguments = {"seconds": float(seconds), "at_once": bool(at_once)}
                    job = await agent.start(
                        "lead", "release", arguments, grant=grant, pass_on=["build", "deploy"]
                    )
                    group.create_task(follow(job))
                case ["answer", text]:
                    await job.answer(text)
                case ["approve"]:
                    await agent.approve(*await agent.reviews())
                case ["cancel"]:
                    await job.cancel()
                case ["revoke"]:
                    await agent.revoke(grant)


async def main(name, folder, network):
    agent = Agent(name, home=Path(folder, name), network=network)
    if name != "ada":
        {"lead": lead, "builder": builder, "deployer": deployer}[name](agent)
    async with agent:
        say("ready")
        await (person(agent) if name == "ada" else agent.run())


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
