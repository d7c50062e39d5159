"""Cancelling a job, and revoking its grant."""

import asyncio
import threading

import pytest

from algochat import Agent, BadInput, Call, Identity, Refused, Rule, TaskFailed
from algochat.agent.grants import checks
from algochat.events import ReviewWithdrawn
from tests.jobs.crew import Nothing, record, restart, seen
from tests.support import balance, eventually, raises

ALLOWED = ("allowed", None)


def require_approval(crew, scope="build"):
    crew.worker.set_policy([Rule(scope=scope, action="review", approvers=[crew.ada.address])])


async def withdrawal(events):
    async with asyncio.timeout(30):
        return await anext(event async for event in events if isinstance(event, ReviewWithdrawn))


async def test_a_cancel_stops_running_work(crew):
    job = await crew.start()
    await crew.gate.reached()
    await job.cancel()
    with raises(TaskFailed, "cancelled", "may be partly done"):
        await job.result(timeout=30)
    assert job.state == (await crew.worker.jobs.get(job.id)).state == "cancelled"
    assert crew.gate.log == ["started", "stopped"]
    assert record(crew.worker) == [ALLOWED, ("interrupted", "cancelled")]
    before = crew.lead.spending()
    await job.cancel()
    assert crew.lead.spending() == before


async def test_a_revocation_stops_running_work(crew):
    job = await crew.start()
    await crew.gate.reached()
    await crew.ada.revoke(crew.grant)
    with raises(Refused, "revoked", "may be partly done") as caught:
        await job.result(timeout=30)
    assert (job.state, caught.value.link) == ("cancelled", 1)
    assert crew.gate.log == ["started", "stopped"]
    assert record(crew.worker) == [ALLOWED, ("interrupted", "revoked")]


@pytest.mark.parametrize("code", ["despite_cancel", "despite_revocation"])
async def test_a_task_that_must_finish_does(crew, code):
    crew.serve(crew.gate.work, must_finish=True)
    job = await crew.start()
    await crew.gate.reached()
    assert not crew.gate.call.stop_asked
    await (job.cancel() if code == "despite_cancel" else crew.ada.revoke(crew.grant))
    await seen(job, "running", finishing=True)
    assert crew.gate.call.stop_asked
    crew.gate.open.set()
    assert await job.result(timeout=30) == "built"
    assert record(crew.worker) == [ALLOWED, ("done", code)]
    assert crew.worker.audit()[-1].code in ("despite_cancel", "despite_revocation")


@pytest.mark.parametrize("must_finish", [False, True])
async def test_a_paid_job_that_is_cancelled_first_never_starts(network, crew, must_finish):
    shop, buyer = crew.worker, crew.lead
    options = {"public": True, "price": "1 ALGO", "must_finish": must_finish}
    shop.add_task("sell", Nothing, crew.gate.work, **options)
    await shop.idle()
    await shop.__aexit__()
    before = await balance(network, shop)
    job = await buyer.start(shop.address, "sell", max_price="2 ALGO")
    await job.cancel()
    assert (job.state, job.latest.cancel_asked) == ("sent", True)
    await shop.__aenter__()
    with raises(TaskFailed, "cancelled", "never started. The payment comes back"):
        await job.result(timeout=30)
    assert (job.state, crew.gate.log) == ("cancelled", [])
    assert job.paid_microalgos == 1_005_000
    assert 1_003_000 <= job.refunded_microalgos <= 1_004_000
    assert await balance(network, shop) == before
    assert record(shop) == [("refused", "cancelled")]


async def test_a_race_between_cancel_and_finish_has_one_outcome(crew):
    delays = iter(range(12))

    async def build(args: Nothing, call: Call) -> None:
        await asyncio.sleep(next(delays) ** 2 / 400)
        crew.gate.log.append(call.id)

    crew.serve(build)
    for _ in range(12):
        job = await crew.start()
        await job.cancel()
        async for _update in job.updates():
            pass
        assert job.state == ("done" if job.id in crew.gate.log else "cancelled")
        assert (await crew.worker.jobs.get(job.id)).state == job.state


async def test_a_task_that_returns_in_spite_of_a_cancel_is_done(crew):
    async def build(args: Nothing, call: Call) -> str:
        try:
            return await crew.gate.work(args, call)
        except asyncio.CancelledError:
            with raises(Refused, "cancelled"):
                await call.require("build")
            return "what there is"

    crew.serve(build)
    job = await crew.start()
    await crew.gate.reached()
    await job.cancel()
    assert await job.result(timeout=30) == "what there is"
    assert record(crew.worker)[-1] == ("done", "despite_cancel")


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_a_review_is_withdrawn_and_its_approver_sees_that(crew, code):
    require_approval(crew)
    ada, events = crew.ada, crew.ada.events()
    job = await crew.start()
    assert (await seen(job, "approval")).approvers == (ada.address,)
    [review] = await ada.reviews()
    await restart(crew.worker)
    await (job.cancel() if code == "cancelled" else ada.revoke(crew.grant))
    await seen(job, "cancelled", code=code)
    assert (await withdrawal(events)).review == review.id
    assert await ada.reviews() == await crew.worker.reviews() == []
    for which in (review, review.id[:16]):
        with raises(BadInput, "withdrawn"):
            await ada.approve(which)
    assert (crew.gate.log, record(crew.worker)) == ([], [("pending", None), ("refused", code)])


async def test_a_task_that_must_finish_loses_its_review_with_its_grant(crew):
    async def build(args: Nothing, call: Call) -> str:
        with raises(Refused, "revoked"):
            await call.require("release")
        return await crew.gate.work(args, call)

    crew.grant = crew.ada.grant(crew.lead.address, ["build", "release"])
    crew.serve(build, must_finish=True)
    rule = Rule(scope="release", action="review", approvers=[crew.ada.address])
    crew.worker.set_policy([rule])
    events, job = crew.ada.events(), await crew.start()
    await seen(job, "approval")
    await crew.ada.revoke(crew.grant)
    await withdrawal(events)
    await seen(job, "running")
    crew.gate.open.set()
    assert await job.result(timeout=30) == "built"


async def test_a_revocation_ends_perform_and_authorize(crew):
    worker, lead, events = crew.worker, crew.lead, crew.ada.events()
    running = asyncio.create_task(worker.perform("build", caller=lead.address, grant=crew.grant))
    await crew.gate.reached()
    require_approval(crew)
    waiting = asyncio.create_task(worker.authorize(lead.address, "build", grant=crew.grant))
    await eventually(lambda: ("pending", None) in record(worker))
    await worker.idle()
    await crew.ada.revoke(crew.grant)
    for call in (running, waiting):
        with raises(Refused, "revoked"):
            await asyncio.wait_for(call, 30)
    await withdrawal(events)
    assert crew.gate.log == ["started", "stopped"]


async def test_a_pulled_call_reports_asks_and_is_cancelled(crew):
    worker = crew.worker
    crew.serve(None)
    never, job = await crew.start(), await crew.start()
    await seen(never, "accepted")
    await never.cancel()
    await seen(never, "cancelled")
    call = await worker.next_task(30)
    assert call.id == job.id
    await call.progress("Reading")
    await seen(job, "running", text="Reading")
    asking = asyncio.create_task(call.question("Which?"))
    await seen(job, "question")
    await job.cancel()
    await seen(job, "cancelled")
    with raises(Refused, "cancelled"):
        await asking
    # The program may still be working on it, so a cancel must not give it the agent's own rights.
    assert (call.is_open, worker.is_deputy) == (False, True)
    # Nor may it end a program's loop with an error.
    assert await call.finish() is False
    assert not worker.is_deputy
    with raises(BadInput, "finished"):
        await call.finish()


async def test_a_revocation_stops_every_job_under_it_and_no_other(crew):
    other = crew.ada.grant(crew.lead.address, ["build", "test"])
    first = await crew.start()
    await seen(first, "running")
    spared = await crew.lead.start(crew.worker.address, "build", grant=other)
    jobs = [await crew.start() for _ in range(3)]
    await eventually(lambda: len(crew.gate.log) == 5)
    await first.cancel()  # the others have shared its watch
    await seen(first, "cancelled")
    await crew.ada.revoke(crew.grant)
    for job in jobs:
        await seen(job, "cancelled", code="revoked")
    crew.gate.open.set()
    assert await spared.result(timeout=30) == "built"


async def test_a_revocation_that_was_read_before_a_job_was_watched_stops_it(crew, monkeypatch):
    await seen(watched := await crew.start(), "running")
    monkeypatch.setattr(checks, "UNWATCHED_SECONDS", 3)
    await seen(fresh := await crew.start(), "running")
    other = crew.ada.grant(crew.lead.address, ["build", "test"])
    monkeypatch.setattr(checks, "UNWATCHED_SECONDS", 0)
    await seen(await crew.lead.start(crew.worker.address, "build", grant=other), "running")
    await crew.ada.revoke(crew.grant)
    for job in (watched, fresh):
        await seen(job, "cancelled", code="revoked")


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_a_review_that_the_caller_carries_is_withdrawn_too(crew, code):
    no_agent = Identity.generate().address
    crew.worker.set_policy([Rule(scope="build", action="review", approvers=[no_agent])])
    job, other = await crew.start(), crew.ada.grant(crew.lead.address, ["build", "test"])
    await seen(job, "approval")
    [review] = await crew.lead.reviews()
    await seen(await crew.lead.start(crew.worker.address, "build", grant=other), "approval")
    await (job.cancel() if code == "cancelled" else crew.ada.revoke(crew.grant))
    await seen(job, "cancelled")
    [left] = await crew.lead.reviews()
    assert left.id != review.id


async def test_a_thread_that_cannot_be_stopped_is_recorded_as_done(crew):
    go_on = threading.Event()

    @crew.worker.task(name="build", scope="build")
    def build() -> str:
        go_on.wait(30)
        return "built"

    await seen(job := await crew.start(), "running")
    await job.cancel()
    await seen(await crew.worker.jobs.get(job.id), cancel_asked=True)
    await asyncio.sleep(0.2)
    go_on.set()
    assert await job.result(timeout=30) == "built"
    assert record(crew.worker) == [ALLOWED, ("done", "despite_cancel")]


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_a_repeatable_task_that_is_stopped_while_its_worker_is_away_stays_so(crew, code):
    crew.serve(crew.gate.work, repeatable=True)
    await seen(job := await crew.start(), "running")
    await crew.worker.__aexit__()
    await (job.cancel() if code == "cancelled" else crew.ada.revoke(crew.grant))
    await crew.worker.__aenter__()
    await seen(job, "cancelled", code=code)
    assert crew.gate.log == ["started", "stopped"]
    assert record(crew.worker) == [ALLOWED, ("interrupted", code)]


@pytest.mark.parametrize("code", ["cancelled", "revoked"])
async def test_a_job_that_is_approved_and_stopped_while_its_worker_is_away_never_starts(crew, code):
    require_approval(crew)
    await seen(job := await crew.start(), "approval")
    await crew.worker.idle()
    await crew.worker.__aexit__()
    await crew.ada.approve(*await crew.ada.reviews())
    await (job.cancel() if code == "cancelled" else crew.ada.revoke(crew.grant))
    await crew.worker.__aenter__()
    await seen(job, code=code)
    assert (crew.gate.log, record(crew.worker)[-1]) == ([], ("refused", code))


async def test_a_restored_worker_does_not_repeat_a_job_that_was_cancelled(network, crew, tmp_path):
    crew.serve(crew.gate.work, repeatable=True)
    await seen(job := await crew.start(), "running")
    await crew.worker.__aexit__()
    await job.cancel()
    new = Agent("worker", network=network, identity=crew.worker.identity, home=tmp_path)
    new.add_task("build", Nothing, crew.gate.work, scope="build", repeatable=True)
    async with new:
        new.trust_root(crew.ada.address)
        with pytest.raises(TaskFailed, match=r"may have started|may be partly done"):
            await job.result(timeout=30)
    assert crew.gate.log == ["started", "stopped"]


async def test_a_task_that_must_finish_can_spend_nothing_more_once_revoked(crew):
    crew.serve(crew.gate.work, must_finish=True)
    await seen(job := await crew.start(), "running")
    await crew.ada.revoke(crew.grant)
    with raises(Refused, "revoked"):
        await crew.gate.call.spend(1)
    crew.gate.open.set()
    assert await job.result(timeout=30) == "built"
    assert record(crew.worker)[-1] == ("done", "despite_revocation")
