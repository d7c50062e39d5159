"""A person, a lead and a worker, with tasks that wait until a test lets them go on."""

import asyncio
from contextlib import aclosing

from pydantic import BaseModel

from algochat import Call


class Nothing(BaseModel):
    pass


class Gate:
    """A task that records how far it gets."""

    def __init__(self):
        self.entered, self.open = asyncio.Event(), asyncio.Event()
        self.log = []

    async def work(self, args: Nothing, call: Call) -> str:
        self.call = call
        self.log.append("started")
        self.entered.set()
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.log.append("stopped")
            raise
        self.log.append("finished")
        return "built"

    async def reached(self):
        await asyncio.wait_for(self.entered.wait(), 30)


class Crew:
    def __init__(self, ada, lead, worker):
        self.ada, self.lead, self.worker = ada, lead, worker
        for agent in (lead, worker):
            agent.trust_root(ada.address)
        self.grant = ada.grant(lead.address, ["build"])
        self.gate = Gate()
        self.serve(self.gate.work)

    def serve(self, function, **options):
        self.worker.add_task("build", Nothing, function, scope="build", **options)

    async def start(self, **options):
        return await self.lead.start(self.worker.address, "build", grant=self.grant, **options)


async def seen(job, state=None, **fields):
    """The first update that has this state and these fields."""
    wanted = fields | ({"state": state} if state else {})
    async with asyncio.timeout(30), aclosing(job.updates()) as updates:
        async for update in updates:
            if all(getattr(update, name) == value for name, value in wanted.items()):
                return update
    raise AssertionError(f"It ended with {job.latest}")


def record(agent):
    return [(decision.outcome, decision.code) for decision in agent.audit()]


async def restart(agent):
    await agent.__aexit__()
    await agent.__aenter__()
