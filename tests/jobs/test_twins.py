"""A second home leaves alone a job that the first has said it is running."""

import asyncio

import pytest

from algochat import Agent, TaskFailed
from algochat.agent.tasks.table import LAST_SECONDS, TWIN_SECONDS
from tests.delegation.conftest import clock
from tests.jobs.crew import Nothing, seen
from tests.support import raises

__all__ = ["clock"]


@pytest.fixture
def twin(network, crew, tmp_path):
    twin = Agent("worker", network=network, identity=crew.worker.identity, home=tmp_path / "twin")
    twin.trust_root(crew.ada.address)
    for home in (twin, crew.worker):
        home.add_task("build", Nothing, crew.gate.work, scope="build")
        home.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    return twin


@pytest.mark.parametrize("is_paid", [False, True])
async def test_it_is_neither_ended_nor_refunded(crew, twin, clock, is_paid):
    await crew.worker.idle()
    buying = {"max_price": "2 ALGO", "start_within": 60}
    job = await (
        crew.lead.start(crew.worker.address, "sell", **buying) if is_paid else crew.start()
    )
    await seen(job, "running")
    clock.shift(60 - LAST_SECONDS + 1)
    async with twin:
        await asyncio.sleep(1.5)  # in which it looks at the deadlines
        await twin.idle()
        crew.gate.open.set()
        assert await job.result(timeout=30) == "built"
    assert crew.gate.log == ["started", "finished"]


async def test_it_is_ended_once_that_home_has_long_been_silent(crew, twin, clock):
    await seen(job := await crew.start(), "running")
    await crew.worker.__aexit__()
    async with twin:
        await twin.idle()
        clock.shift(TWIN_SECONDS + 5)
        with raises(TaskFailed, "interrupted"):
            await job.result(timeout=30)
    assert crew.gate.log == ["started", "stopped"]
