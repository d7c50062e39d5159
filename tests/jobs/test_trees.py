"""Jobs that start jobs."""

import asyncio

from algochat import BadInput, Call
from tests.jobs.crew import Nothing
from tests.support import raises


async def test_a_job_that_has_ended_starts_no_other(crew):
    left_running = []

    async def later():
        await crew.gate.open.wait()
        with raises(BadInput, "parent_ended"):
            await crew.start()
        return await crew.start(detach=True)

    @crew.lead.task(scope="plan")
    async def plan(args: Nothing, call: Call) -> None:
        left_running.append(asyncio.create_task(later()))

    await crew.ada.ask(crew.lead.address, "plan")
    crew.gate.open.set()
    detached = await left_running[0]
    assert (await detached.result(timeout=30), detached.parent) == ("built", None)
