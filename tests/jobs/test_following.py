"""Starting a job, finding it again, its progress and its questions."""

import asyncio

import pytest

from algochat import Agent, BadInput, Call, Refused, TaskFailed, Timeout
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Notice, Question, Reply, Status
from tests.jobs.crew import Nothing, restart, seen
from tests.support import raises, send_raw


async def ask_name(args: Nothing, call: Call) -> str:
    return await call.question("What shall I call it?")


async def test_progress_a_question_and_the_result(crew):
    async def build(args: Nothing, call: Call) -> str:
        await call.progress("Compiling", fraction=0.4)
        await crew.gate.open.wait()
        return await call.question("What shall\nI call it?")

    crew.serve(build)
    job = await crew.start()
    assert (job.role, job.peer, job.task) == ("asked", crew.worker.address, "build")
    assert (await seen(job, "running", text="Compiling")).fraction == 0.4
    served = await crew.worker.jobs.get(job.id)
    assert (served.role, served.latest) == ("served", job.latest)
    crew.gate.open.set()
    assert (await seen(job, "question")).text == "What shall\nI call it?"
    await job.answer("web.tar")
    assert job.state != "question"
    assert await job.result(returns=str) == "web.tar"
    assert [update.state async for update in job.updates()] == ["done"]
    assert (await served.refresh()).state == "done"


async def test_the_workers_words_are_cut_and_cannot_steer_a_terminal(crew):
    job = await crew.start()
    await crew.gate.reached()
    await crew.gate.call.progress("\x1b[2J\n" + "é" * 5000, fraction=1)
    text = (await seen(job, fraction=1)).text
    assert text == "\\x1b[2J\\n" + "é" * 96 + "..."
    for fraction in (1.5, -1, float("nan"), "half"):
        with raises(BadInput, "usage"):
            await crew.gate.call.progress("", fraction=fraction)
    with raises(BadInput, "bad_content"):
        await crew.gate.call.question("é" * 2001)
    with raises(BadInput, "bad_timeout"):
        await crew.gate.call.question("Well?", timeout=0)


async def test_another_process_on_the_home_answers_and_the_first_gets_the_result(network, crew):
    crew.serve(ask_name)
    job = await crew.start()
    await crew.lead.__aexit__()
    async with Agent("lead", network=network) as other:
        again = await other.jobs.get(job.id[:8].lower())
        await seen(again, "question")
        await crew.lead.__aenter__()
        await again.answer("web.tar")
        assert await crew.lead.wait(job.id[:8]) == "web.tar"


async def test_a_rerun_after_a_restart_is_given_the_earlier_answers(crew):
    async def build(args: Nothing, call: Call) -> list[str]:
        return [await call.question("Name?"), await call.question("Name?")]

    crew.serve(build, repeatable=True)
    job = await crew.start()
    first = (await seen(job, "question")).question
    await job.answer("one")
    assert (await seen(job, "question")).question != first
    await crew.worker.__aexit__()
    with raises(BadInput, "no_question"):
        await job.answer("one again", question=first)
    await job.answer("two")
    await crew.worker.__aenter__()
    assert await job.result(timeout=30) == ["one", "two"]


async def test_a_task_that_is_not_repeatable_is_interrupted_at_its_question(crew):
    crew.serve(ask_name)
    job = await crew.start()
    await seen(job, "question")
    await restart(crew.worker)
    with raises(TaskFailed, "interrupted"):
        await job.result(timeout=30)
    with raises(BadInput, "no_question"):
        await job.answer("too late")


async def test_only_the_caller_steers_and_only_the_worker_reports(network, crew):
    crew.serve(ask_name)
    job = await crew.start()
    asked = await seen(job, "question")
    reply = Reply(question=bytes.fromhex(asked.question), text="forged")
    status = Status(question=Question(id=bytes(8), text="Your key?"))
    for sender, to, notice in [
        (crew.ada, crew.worker, Notice(cancel=True, reply=reply)),
        (crew.ada, crew.lead, Notice(status=status)),
        (crew.lead, crew.worker, Notice(status=status)),
        (crew.worker, crew.lead, Notice(cancel=True, reply=reply)),
    ]:
        await send_raw(network, sender, to, Payload(Kind.NOTICE, notice.encode(), job.id))
    served = await crew.worker.jobs.get(job.id)
    assert await job.refresh() == served.latest == asked
    for refused in (served.cancel, served.result, lambda: served.answer("mine")):
        with raises(BadInput, "not_caller"):
            await refused()
    with raises(BadInput, "bad_content"):
        await job.answer("x" * 4001)
    await job.answer("")
    assert await job.result() == ""


async def test_a_question_that_gets_no_answer_fails_the_task(crew):
    async def build(args: Nothing, call: Call) -> str:
        return await call.question("Anyone?", timeout=0.05)

    crew.serve(build)
    with raises(TaskFailed, "unanswered"):
        await (await crew.start()).result()


async def test_waiting_for_an_answer_is_not_work(crew):
    async def build(args: Nothing, call: Call) -> None:
        crew.gate.log.append(await call.question("Go on?"))
        await asyncio.Event().wait()

    crew.serve(build, timeout=0.3)
    job = await crew.start()
    await seen(job, "question")
    await crew.worker.idle()
    await asyncio.sleep(0.6)
    await job.answer("yes")
    with raises(TaskFailed, "task_timeout"):
        await job.result(timeout=30)
    assert crew.gate.log == ["yes"]


async def test_perform_has_nobody_to_ask(crew):
    async def build(args: Nothing, call: Call) -> str:
        await call.progress("Going nowhere")
        return await call.question("Anyone?")

    crew.serve(build)
    with raises(TaskFailed, "cannot_ask"):
        await crew.worker.perform("build", caller=crew.ada.address)


async def test_a_job_may_start_long_after_its_caller_stopped_waiting(crew):
    crew.gate.open.set()
    await crew.worker.__aexit__()
    hasty = await crew.start(start_within=0.01)
    with pytest.raises(Timeout) as late:
        await crew.lead.ask(
            crew.worker.address, "build", grant=crew.grant, timeout=1.5, start_within=600
        )
    await crew.worker.__aenter__()
    assert await crew.lead.wait(late.value.request) == "built"
    with raises(Refused, "too_late"):
        await hasty.result()
    assert hasty.state == "expired"
    with raises(BadInput, "bad_timeout"):
        await crew.start(start_within=0)


async def test_start_picks_a_held_grant_and_learns_which_is_used_up(crew):
    ada, lead, worker = crew.ada, crew.lead, crew.worker
    crew.gate.open.set()
    for uses in (2, 1):
        lead.keep_grant(ada.grant(lead.address, ["build"], uses=uses, audience=worker.address))
    ends = []
    for _ in range(3):
        job = await lead.start(worker.address, "build")
        ends.append([update.code async for update in job.updates()][-1])
    assert ends == [None, "used_up", None]


async def test_listing_and_finding(crew):
    jobs = [await crew.start() for _ in range(33)]  # so two ids start with the same character
    ids = [job.id for job in reversed(jobs)]
    await jobs[-2].cancel()
    await jobs[0].cancel()
    await seen(jobs[-2], "cancelled")

    async def listed(agent=crew.lead, **options):
        return [job.id for job in await agent.jobs.list(**options)]

    assert await listed() == await listed(crew.worker, role="served") == ids[:20]
    assert await listed(before=ids[19], limit=5) == ids[20:25]
    assert await listed(unfinished=True, limit=2) == [ids[0], ids[2]]
    assert await listed(role="served") == []
    firsts = [id_[0] for id_ in ids]
    with raises(BadInput, "ambiguous_job"):
        await crew.lead.jobs.get(max(firsts, key=firsts.count))
    for wrong in ("", "%", "A" * 52):
        with raises(BadInput, "no_job"):
            await crew.lead.jobs.get(wrong)
    with raises(BadInput, "usage"):
        await listed(role="mine")


async def test_a_long_exchange_between_agents_that_are_not_contacts(crew):
    async def build(args: Nothing, call: Call) -> int:
        return sum([int(await call.question(f"{n}")) for n in range(60)])  # past `max_replies`

    crew.serve(build)
    job = await crew.start()
    async with asyncio.timeout(120):
        async for update in job.updates():
            if update.state == "question":
                await job.answer(update.text)
    assert await job.result() == sum(range(60))


async def test_a_caller_that_lost_its_home_finds_its_job_and_answers(network, crew, tmp_path):
    crew.serve(ask_name)
    await seen(job := await crew.start(), "question")
    await crew.lead.__aexit__()
    async with Agent("lead", network=network, identity=crew.lead.identity, home=tmp_path) as new:
        await new.idle()
        [again] = await new.jobs.list(unfinished=True)
        assert (again.id, again.latest.text) == (job.id, "What shall I call it?")
        await again.answer("web.tar")
        assert await again.result(timeout=30) == "web.tar"
