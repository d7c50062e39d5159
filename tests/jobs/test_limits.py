"""What one side of a job cannot make the other spend, store or wait for."""

import asyncio
import time

import pytest

from algochat import BadInput, Call, SendFailed, TaskFailed, Timeout
from algochat.agent.grants.control import Control
from algochat.agent.outbox import outbox
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Notice, Question, Status, Waiting
from tests.jobs.crew import Crew, Nothing, seen
from tests.support import count_rows, eventually, raises, send_raw, sent_by


async def say(network, crew, job, **status):
    """Send a status in the worker's name, as a worker that lies would."""
    notice = Notice(status=Status(started=True, **status))
    await send_raw(network, crew.worker, crew.lead, Payload(Kind.NOTICE, notice.encode(), job.id))


@pytest.mark.parametrize("with_grant", [False, True])
async def test_a_child_cannot_stop_its_parents_clock_beyond_its_grant(network, crew, with_grant):
    ada, lead, worker = crew.ada, crew.lead, crew.worker
    await worker.__aexit__()

    @lead.task(scope="plan", timeout=4)
    async def plan() -> None:
        grant = ada.grant(lead.address, ["build"], expires="3s") if with_grant else None
        child = await lead.start(worker.address, "build", grant=grant)
        for_ever = Waiting(approvers=(ada.address,), deadline=int(time.time()) + 10**8)
        await say(network, crew, child, waiting=for_ever)
        await seen(child, "approval")
        await asyncio.Event().wait()

    with raises(TaskFailed, "task_timeout"):
        await ada.ask(lead.address, "plan", timeout=15)


async def test_a_wait_after_the_time_limit_has_struck_is_harmless():
    control = Control()

    async def work():
        async with control.running(asyncio.timeout(0.01)):
            with control.waiting():
                pass
            try:
                await asyncio.Event().wait()
            finally:
                with control.waiting():  # as when a child goes to review during the cleaning up
                    pass

    with pytest.raises(TimeoutError):
        await work()


async def test_a_question_that_a_pulled_call_asks_at_once_is_not_work(crew):
    crew.serve(None, timeout=1)
    job = await crew.start()

    async def answer_slowly():
        await seen(job, "question")
        await asyncio.sleep(1.5)
        await job.answer("web")

    answering = asyncio.create_task(answer_slowly())
    call = await crew.worker.next_task(30)
    async with asyncio.timeout(15):
        await call.finish(await call.question("Which?"))
    await answering
    assert await job.result(timeout=30) == "web"


async def test_a_pulled_calls_question_does_not_hide_other_work_from_drain(crew):
    crew.worker.add_task("pull", Nothing, None, scope="build")
    asked = await crew.lead.start(crew.worker.address, "pull", grant=crew.grant)
    asking = asyncio.create_task((await crew.worker.next_task(30)).question("Which?"))
    await seen(asked, "question")
    await seen(await crew.start(), "running")
    draining = asyncio.create_task(crew.worker.drain())
    assert not (await asyncio.wait([draining], timeout=1))[0]
    crew.gate.open.set()
    await asyncio.wait_for(draining, 30)
    asking.cancel()


async def test_an_answer_goes_to_no_question_that_was_not_seen(crew):
    async def build(args: Nothing, call: Call) -> list[str]:
        first = await call.question("Run the tests?")
        await crew.gate.open.wait()
        return [first, await call.question("Drop the database?")]

    crew.serve(build)
    await seen(job := await crew.start(), "question")
    await job.answer("yes")
    crew.gate.open.set()
    await seen(await crew.lead.jobs.get(job.id), text="Drop the database?")
    for _ in range(2):
        with raises(BadInput, "no_question"):
            await job.answer("yes")
    await job.refresh()
    await job.answer("no")
    assert await job.result(timeout=30) == ["yes", "no"]


async def test_a_workers_questions_do_not_pile_up_in_the_callers_store(network, crew):
    await crew.worker.__aexit__()
    job = await crew.start()
    for number in range(4):
        await say(network, crew, job, question=Question(id=number.to_bytes(8), text=f"{number}"))
    await seen(job, text="3")
    assert count_rows(network, crew.lead, "questions") == 1


async def test_others_jobs_do_not_use_up_a_callers_cap_for_questions(start, prompt):
    async def ask(args: Nothing, call: Call) -> str:
        return await call.question("Which?")

    worker = await start("worker", contact_budget="0.05 ALGO")
    crew, stranger = Crew(await start("ada"), await start("lead"), worker), await start("eve")
    crew.serve(ask)
    worker.add_task("free", Nothing, crew.gate.work, public=True, free_per_day=100)
    await worker.idle()
    for _ in range(3):
        await stranger.start(worker.address, "free")
    await eventually(lambda: len(crew.gate.log) == 3)
    await seen(await crew.start(), "question")


async def test_a_lead_that_has_spent_its_budget_still_cancels_its_children(start, prompt):
    lead = await start("lead", budget="0.05 ALGO")
    crew, children = Crew(await start("ada"), lead, await start("worker")), []

    @lead.task(scope="plan")
    async def plan() -> None:
        children.extend([await crew.start(), await crew.start()])
        with raises(SendFailed, "over_budget"):
            while True:
                await lead.send(crew.worker.address, "Busy")
        crew.gate.log.append("spent")
        await asyncio.Event().wait()

    job = await crew.ada.start(lead.address, "plan")
    await eventually(lambda: "spent" in crew.gate.log)
    await job.cancel()
    for child in children:
        await seen(child, "cancelled")
    assert lead.spending().microalgos <= 50_000


async def test_a_cancel_is_paid_for_once(network, crew):
    await crew.worker.__aexit__()
    job = await crew.start()
    before = len(await sent_by(network, crew.lead))
    await asyncio.gather(job.cancel(), job.cancel())
    assert len(await sent_by(network, crew.lead)) == before + 1


async def test_a_cancel_that_is_stuck_is_not_sent_again(network, relay, start, monkeypatch):
    passing = asyncio.Event()

    async def hold_posts(request, forward):
        if request.method == "POST":
            await passing.wait()
        return await forward()

    lead = await start("lead", network=relay)
    crew = Crew(await start("ada"), lead, await start("worker"))
    await crew.worker.__aexit__()
    job = await crew.start()
    before = len(await sent_by(network, lead))
    relay.algod = hold_posts
    monkeypatch.setattr(outbox, "SEND_SECONDS", 0.5)
    monkeypatch.setattr(outbox, "_GROUP_SECONDS", 0)
    for _ in range(3):
        with raises(SendFailed, "outcome_unknown"):
            await job.cancel()
    passing.set()
    await seen(job, cancel_asked=True)
    await lead.idle()
    assert len(await sent_by(network, lead)) == before + 1


async def test_following_a_job_that_is_ignored_can_be_limited(crew):
    await crew.worker.__aexit__()
    job = await crew.start()
    updates = job.updates(timeout=0.2)
    assert (await anext(updates)).state == "sent"
    with pytest.raises(Timeout) as late:
        await anext(updates)
    assert (late.value.request, late.value.state) == (job.id, "sent")


async def test_a_child_that_could_not_be_sent_keeps_nothing_back(start, prompt):
    lead = await start("lead", budget="0.05 ALGO")
    crew = Crew(await start("ada"), lead, await start("worker"))
    crew.worker.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    await crew.worker.idle()

    @lead.task(scope="plan")
    async def plan() -> None:
        for _ in range(50):
            with raises(SendFailed, "over_budget"):
                await lead.start(crew.worker.address, "sell", max_price="2 ALGO")
        await lead.send(crew.worker.address, "That is too dear")

    await crew.ada.ask(lead.address, "plan", timeout=30)
