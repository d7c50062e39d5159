"""Workers with different tasks on one home."""

import asyncio

import pytest

from algochat import Agent
from algochat.agent.tasks.catalog import LAPSE_SECONDS
from tests.delegation.team import Edit, code, posted
from tests.support import balance


@pytest.fixture
def worker(network, alice):
    def make(*names):
        agent = Agent("shop", network=network)
        agent.trust(alice.address)

        async def work(args, call):
            return call.task

        for name in names:
            agent.add_task(name, Edit, work, public=True, price="0.1 ALGO")
        return agent

    return make


async def offered(caller, shop):
    return [offer.name for offer in (await caller.card(shop.address)).tasks]


def buy(caller, shop, task):
    return caller.ask(shop.address, task, max_price="1 ALGO")


async def test_each_worker_takes_its_own_and_all_are_listed(worker, alice):
    async with worker("sell") as shop, worker("count"):
        names = ["sell", "count"] * 3
        assert await asyncio.gather(*(buy(alice, shop, name) for name in names)) == names
        assert await offered(alice, shop) == ["count", "sell"]
        alice.trust(shop.address)
        assert {task.name for task in await alice.tasks(shop.address)} == {"count", "sell"}
        assert await code(alice.ask(shop.address, "typo")) == "unknown_task"


async def test_a_request_waits_for_its_worker_and_is_refunded_at_its_deadline(
    network, worker, alice, clock
):
    async with worker("sell"):
        pass
    async with worker("count") as shop:
        waiting = await posted(alice, buy(alice, shop, "sell"))
        await shop.idle()
        async with worker("sell"):
            assert await waiting == "sell"
        before, waiting = (
            await balance(network, shop),
            await posted(alice, buy(alice, shop, "sell")),
        )
        await shop.idle()
        clock.shift(100)
        assert (await code(waiting), await balance(network, shop)) == ("too_late", before)


async def test_an_agent_with_no_tasks_refunds_what_nobody_took(network, worker, alice, clock):
    async with worker("sell") as shop:
        before = await balance(network, shop)
    waiting = await posted(alice, buy(alice, shop, "sell"))
    async with worker() as shop:
        await shop.idle()
        assert not waiting.done()
        clock.shift(100)
        assert (await code(waiting), await balance(network, shop)) == ("too_late", before)


@pytest.mark.parametrize("kept", [["count"], []])
async def test_a_task_that_was_dropped_lapses_and_one_that_is_served_does_not(
    worker, alice, clock, kept
):
    async with worker("sell", "count"):
        pass
    async with worker("live") as live:
        async with worker(*kept) as shop:
            await shop.idle()
        await live.idle()
        assert await offered(alice, shop) == ["count", "live", "sell"]
        clock.shift(LAPSE_SECONDS + 60)
        async with worker(*kept):
            assert await offered(alice, shop) == [*kept, "live"]
            assert await code(alice.ask(shop.address, "sell")) == "unknown_task"
        live.remove_task("live")
        await live.idle()
        assert "live" not in await offered(alice, shop)
