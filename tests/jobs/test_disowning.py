"""A worker's owner stops a caller's work by blocking it, or by distrusting its root."""

import pytest

from algochat import Refused, Rule
from tests.jobs.crew import record, seen
from tests.support import raises


def block(crew):
    crew.worker.block(crew.lead.address)


def distrust(crew):
    crew.worker.distrust_root(crew.ada.address)


@pytest.mark.parametrize("disown", [block, distrust])
async def test_running_work_is_stopped(crew, disown):
    await seen(job := await crew.start(), "running")
    disown(crew)
    await seen(await crew.worker.jobs.get(job.id), "cancelled", code="revoked")
    assert crew.gate.log == ["started", "stopped"]
    assert record(crew.worker)[-1] == ("interrupted", "revoked")
    if disown is distrust:
        with raises(Refused, "revoked", "no longer trusts"):
            await job.result(timeout=30)


async def test_other_callers_work_goes_on(crew, start):
    await seen(job := await crew.start(), "running")
    crew.worker.trust_root((other := await start("other")).address)
    crew.worker.distrust_root(other.address)
    crew.worker.block(other.address)
    await crew.gate.call.require("build")
    crew.gate.open.set()
    assert await job.result(timeout=30) == "built"


async def test_a_blocked_callers_job_leaves_review_and_never_starts(crew):
    crew.worker.set_policy([Rule(scope="build", action="review", approvers=[crew.ada.address])])
    await seen(job := await crew.start(), "approval")
    block(crew)
    await seen(await crew.worker.jobs.get(job.id), "cancelled")
    await crew.worker.idle()
    assert (crew.gate.log, await crew.ada.reviews()) == ([], [])


async def test_a_task_that_must_finish_can_spend_nothing_more_for_a_blocked_caller(crew):
    crew.serve(crew.gate.work, must_finish=True)
    await seen(await crew.start(), "running")
    block(crew)
    with raises(Refused, "revoked", "blocked"):
        await crew.gate.call.spend(1)
    assert crew.gate.log == ["started"]
