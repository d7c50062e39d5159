"""Jobs that start jobs."""

import asyncio

import pytest

from algochat import BadInput, Call, Rule, TaskFailed
from tests.jobs.crew import Nothing, record, restart, seen
from tests.support import eventually, raises


def lead_with(crew, then, *, detach=False, **options):
    """Give the lead a task that starts a build, and `then` does something with that job."""

    async def plan(args: Nothing, call: Call):
        crew.child = await crew.lead.start(
            crew.worker.address, "build", grant=call.passed, detach=detach
        )
        return await then(crew.child)

    crew.lead.add_task("plan", Nothing, plan, scope="plan", **options)


async def start_plan(crew):
    crew.top = crew.ada.grant(crew.ada.address, ["plan", "build"])
    return await crew.ada.start(crew.lead.address, "plan", grant=crew.top, pass_on="build")


def require_approval(crew, **options):
    rule = Rule(scope="build", action="review", approvers=[crew.ada.address], **options)
    crew.worker.set_policy([rule])


async def result(child):
    return await child.result()


@pytest.mark.parametrize("how", ["cancelled", "revoked"])
async def test_stopping_a_parent_stops_its_child(crew, how):
    lead_with(crew, result)
    job = await start_plan(crew)
    await crew.gate.reached()
    await (job.cancel() if how == "cancelled" else crew.ada.revoke(crew.top))
    await seen(job, code=how)
    [child] = await (await crew.lead.jobs.get(job.id)).children()
    await seen(child, "cancelled")
    assert (child.parent, crew.gate.log) == (job.id, ["started", "stopped"])


async def test_a_parent_that_fails_takes_back_its_childs_review(crew):
    async def fail(child):
        await seen(child, "approval")
        await crew.gate.open.wait()
        raise ValueError

    require_approval(crew)
    lead_with(crew, fail)
    job = await start_plan(crew)
    assert (await seen(job, "approval")).approvers == (crew.ada.address,)
    [review] = await crew.ada.reviews()
    crew.gate.open.set()
    await seen(job, "failed")
    await seen(crew.child, "cancelled")
    await crew.worker.idle()
    assert await crew.ada.reviews() == []
    with raises(BadInput, "withdrawn"):
        await crew.ada.approve(review)
    assert (crew.gate.log, record(crew.worker)[-1]) == ([], ("refused", "cancelled"))


async def test_a_parent_runs_again_once_its_child_is_approved(crew):
    require_approval(crew)
    lead_with(crew, result)
    await seen(job := await start_plan(crew), "approval")
    await crew.ada.approve(*await crew.ada.reviews())
    assert (await seen(job, "running")).approvers == ()
    crew.gate.open.set()
    assert await job.result(timeout=30) == "built"


async def test_a_child_that_dies_under_review_pauses_its_parents_timeout_no_longer(crew):
    require_approval(crew, within="6s")
    lead_with(crew, result, timeout=4)
    await seen(job := await start_plan(crew), "approval")
    await crew.worker.__aexit__()
    with raises(TaskFailed, "task_timeout"):
        await job.result(timeout=40)


@pytest.mark.parametrize("detach", [False, True])
async def test_a_parent_that_returns_leaves_only_a_detached_child(crew, detach):
    lead_with(crew, lambda child: crew.gate.reached(), detach=detach)
    await (await start_plan(crew)).result(timeout=30)
    await crew.lead.idle()
    if detach:
        assert not (await crew.child.refresh()).cancel_asked
        crew.gate.open.set()
    await seen(crew.child, "done" if detach else "cancelled")


async def test_the_child_of_a_lead_that_was_stopped_is_cancelled_at_its_next_start(crew):
    lead_with(crew, result)
    job = await start_plan(crew)
    await crew.gate.reached()
    await restart(crew.lead)
    await seen(job, "failed", code="interrupted")
    await eventually(lambda: crew.gate.log == ["started", "stopped"])


async def test_a_pulled_calls_children_are_those_under_its_grant(crew):
    crew.lead.add_task("plan", Nothing, None, scope="plan")
    await start_plan(crew)
    call = await crew.lead.next_task(30)
    child = await crew.lead.start(crew.worker.address, "build", grant=call.passed)
    other = await crew.start()
    await call.finish()
    await seen(child, "cancelled")
    assert (child.parent, other.parent, (await other.refresh()).is_final) == (call.id, None, False)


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


async def test_a_task_that_is_not_async_has_children_too(crew):
    loop = asyncio.get_running_loop()

    @crew.lead.task(scope="plan")
    def plan() -> str:
        return asyncio.run_coroutine_threadsafe(crew.start(), loop).result().id

    child = await crew.lead.jobs.get(await crew.ada.ask(crew.lead.address, "plan"))
    await seen(child, "cancelled")
