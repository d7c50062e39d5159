"""What a job costs, as the ledger shows it."""

import asyncio

import pytest

from algochat import Call, TaskFailed
from algochat.agent.tasks import reporter
from tests.jobs.crew import Crew, Nothing, seen
from tests.support import balance, raises, sent_by


async def notes(network, crew):
    return [len(await sent_by(network, agent)) for agent in (crew.lead, crew.worker)]


async def chatter(crew, steps):
    """Report progress slowly enough that each step could be sent."""
    await crew.gate.reached()
    for step in range(steps):
        await crew.gate.call.progress(f"Step {step}")
        await asyncio.sleep(0.15)
    crew.gate.open.set()


async def test_a_quick_job_is_one_note_each_way_however_much_it_reports(network, start):
    async def build(args: Nothing, call: Call) -> None:
        for step in range(10_000):
            await call.progress(f"Step {step}")

    crew = Crew(*[await start(name) for name in ("ada", "lead", "worker")])
    crew.serve(build)
    await (await crew.start()).result()  # which also opens the channel
    before = await notes(network, crew)
    await (await crew.start()).result()
    await crew.worker.idle()
    assert await notes(network, crew) == [count + 1 for count in before]


async def test_a_slow_job_with_nothing_to_say_sends_one_status(network, crew):
    await seen(job := await crew.start(), "running")
    before = await notes(network, crew)
    await asyncio.sleep(0.5)  # many looks
    crew.gate.open.set()
    await job.result()
    assert await notes(network, crew) == [before[0], before[1] + 1]


async def test_progress_is_thinned_and_the_newest_is_sent(network, crew, monkeypatch):
    await seen(job := await crew.start(), "running")
    monkeypatch.setattr(reporter, "QUIET_SECONDS", 3600)
    _, before = await notes(network, crew)
    for step in range(20):
        await crew.gate.call.progress(f"Step {step}")
        await asyncio.sleep(0.02)
    monkeypatch.setattr(reporter, "QUIET_SECONDS", 0)
    await seen(job, text="Step 19")
    assert (await notes(network, crew))[1] == before + 1


async def test_progress_stops_at_half_of_the_callers_cap_and_the_answer_comes(
    network, start, prompt
):
    worker = await start("worker", contact_budget="0.036 ALGO")
    crew = Crew(await start("ada"), await start("lead"), worker)
    before, job = await balance(network, worker), await crew.start()
    await chatter(crew, 40)
    assert await job.result(timeout=30) == "built"
    assert 5_000 < before - await balance(network, worker) <= 18_000 + 1_000


@pytest.mark.parametrize(
    ("terms", "statuses"), [({"price": "0.03 ALGO"}, 3), ({"free_per_day": 80}, 3)]
)
async def test_a_strangers_progress_uses_only_its_share(network, crew, terms, statuses):
    shop = crew.worker
    shop.add_task("sell", Nothing, crew.gate.work, public=True, **terms)
    await shop.idle()
    _, before = await notes(network, crew)
    job = await crew.lead.start(shop.address, "sell", max_price="1 ALGO")
    await chatter(crew, 20)
    assert await job.result(timeout=30) == "built"
    assert (await notes(network, crew))[1] == before + statuses + 1


async def test_a_question_that_its_price_does_not_cover_is_not_asked(crew):
    async def sell(args: Nothing, call: Call) -> str:
        return await call.question("Which?")

    crew.worker.add_task("sell", Nothing, sell, public=True, price="0.0005 ALGO")
    await crew.worker.idle()
    with raises(TaskFailed, "cannot_ask", "could not pay"):
        await crew.lead.ask(crew.worker.address, "sell", max_price="1 ALGO")
