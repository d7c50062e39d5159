"""What a caller is told when no answer comes, or could come."""

import asyncio

import pytest

from algochat import Call, Pending, Refused, Rule, Timeout
from algochat.agent.tasks import server
from tests.jobs.crew import Nothing, seen
from tests.support import balance, pay, raises, sent_by


async def silence(job):
    with pytest.raises(Timeout) as caught:
        await job.result(timeout=4)
    assert (caught.value.request, caught.value.state) == (job.id, job.state)
    return caught.value.message


async def test_a_worker_that_is_away(crew):
    await crew.worker.__aexit__()
    said = await silence(await crew.start())
    assert "has not said that it accepted the job, which may start until" in said
    assert "last seen at 20" in said
    assert not any(words in said for words in ("is up", "busy", "ALGO"))


async def test_a_worker_that_ignores_the_caller(crew):
    crew.worker.distrust_root(crew.ada.address)
    job = await crew.start()
    await crew.worker.send(crew.ada.address, "I am here")
    assert "it is up, and may not answer this caller" in await silence(job)


async def test_a_worker_that_is_broke(network, crew):
    spare = await balance(network, crew.worker) - 101_500
    await pay(network, crew.worker.identity, crew.ada.address, amount=spare)
    assert "too little ALGO to answer" in await silence(await crew.start())


async def test_a_worker_that_is_busy(crew, monkeypatch):
    monkeypatch.setattr(server, "MAX_RUNNING_FOR_ONE_CALLER", 1)
    await seen(first := await crew.start(), "running")
    running, queued = await asyncio.gather(silence(first), silence(await crew.start()))
    assert "accepted, and was running" in running
    assert "1 of this agent's other jobs in hand" in queued


async def test_a_job_that_waits_for_its_caller_or_for_people(crew):
    async def build(args: Nothing, call: Call) -> None:
        await call.question("Ship it?")
        await call.require("release")

    crew.serve(build)
    crew.grant = crew.ada.grant(crew.lead.address, ["build", "release"])
    crew.worker.set_policy([Rule(scope="release", action="review", approvers=[crew.ada.address])])
    await seen(job := await crew.start(), "question")
    assert "waits for you to answer" in await silence(job)
    await job.answer("Yes")
    with raises(Pending, "approval_pending", crew.ada.address):
        await job.result(timeout=30, wait_for_approval=False)


async def test_a_list_of_tasks_that_does_not_come(crew):
    await crew.worker.__aexit__()
    crew.lead.keep_grant(crew.grant)
    with raises(Timeout, "timeout", "last seen at") as caught:
        await crew.lead.start(crew.worker.address, "build", timeout=5)
    assert caught.value.request is None


@pytest.mark.parametrize("knew_the_card", [True, False])
async def test_an_offer_that_was_withdrawn_is_not_paid_for(network, crew, knew_the_card):
    shop, buyer = crew.worker, crew.lead
    crew.gate.open.set()
    shop.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    await shop.idle()
    if knew_the_card:
        assert await buyer.ask(shop.address, "sell", max_price="2 ALGO") == "built"
    shop.add_task("sell", Nothing, crew.gate.work, contacts=True)
    await shop.idle()
    before = await sent_by(network, buyer)
    for call in (buyer.ask, buyer.start):
        with raises(Refused, "offer_withdrawn"):
            await call(shop.address, "sell", max_price="2 ALGO")
    assert await sent_by(network, buyer) == before
    assert await crew.ada.ask(shop.address, "sell") == "built"
    assert await crew.ada.ask(shop.address, "build", max_price="2 ALGO") == "built"


async def test_a_timeout_says_what_was_paid(crew):
    shop = crew.worker
    shop.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    await shop.idle()
    job = await crew.lead.start(shop.address, "sell", max_price="2 ALGO")
    assert "1.005 ALGO was paid" in await silence(job)
    crew.gate.open.set()


async def test_a_payment_that_crosses_the_withdrawal_comes_back(crew):
    shop = crew.worker
    shop.add_task("sell", Nothing, crew.gate.work, public=True, price="1 ALGO")
    await shop.idle()
    await shop.__aexit__()
    job = await crew.lead.start(shop.address, "sell", max_price="2 ALGO")
    shop.remove_task("sell")
    await shop.__aenter__()
    with raises(Refused, "unknown_task", "payment comes back"):
        await job.result(timeout=30)
    assert job.refunded_microalgos > 1_000_000
