import asyncio
import json

import pytest

from algochat import BadInput, Call, peer_tools
from tests.support import raises


async def echo(text: str) -> str:
    return text


@pytest.fixture
async def shop(start):
    shop = await start("shop")
    shop.add_task("echo", None, echo, public=True, price="0.1 ALGO", max_result_bytes=100_000)
    await shop.idle()
    return shop


async def test_a_question_comes_to_the_model_and_its_answer_goes_back(alice, builder):
    build, follow = await peer_tools(alice, "builder")
    asked = await build.call(target="web", ask=True)
    assert (asked["state"], asked["question"]) == ("question", "What shall I call it?")
    assert "builder_job" in asked["next"]
    assert (await follow.call(job=asked["job"], answer=None))["state"] == "question"
    done = await follow.call(job=asked["job"].lower(), answer="web.txt")
    assert done["result"]["log"]["file"] == "web.txt"
    assert (await (await alice.jobs.get(done["job"])).result())["log"].data == b"ok"


async def test_a_slow_job_is_followed_and_not_paid_for_again(start, alice):
    shop, go = await start("shop"), asyncio.Event()

    @shop.task(public=True, price="0.1 ALGO")
    async def slow(n: int) -> int:
        await go.wait()
        return n

    await shop.idle()
    tool, follow = await peer_tools(alice, shop.address, allowance="1 ALGO", wait=0.2)
    waiting = await tool.call(n=1)
    again = await tool.call(n=1)
    assert (again["error"]["code"], len(await alice.jobs.list())) == ("busy", 1)
    assert waiting["job"] in again["error"]["message"]
    go.set()
    while "next" in (outcome := await follow.call(job=waiting["job"])):
        pass
    assert (outcome["result"], outcome["paid"]) == (1, "0.105 ALGO")


async def test_a_job_can_be_cancelled_and_no_other_can_be_reached(alice, builder):
    build, follow = await peer_tools(alice, "builder")
    other = await alice.start("builder", "build", {"target": "web", "ask": True})
    assert (await follow.call(job=other.id, cancel=True))["error"]["code"] == "no_job"
    asked = await build.call(target="web", ask=True)
    assert (await follow.call(job=asked["job"], cancel=True))["state"] == "cancelled"
    assert not (await other.refresh()).cancel_asked


async def test_a_revoked_grant_stops_tools_that_were_made_before(alice, builder):
    build, _ = await peer_tools(alice, "builder", grant=builder.grant_to_alice)
    await builder.human.revoke(builder.grant_to_alice)
    assert (await build.call(target="web"))["error"]["code"] == "revoked"
    assert builder.built == []


async def test_inside_a_task_the_tools_lack_the_agents_own_grants(alice, bob, builder):
    build, _ = await peer_tools(alice, "builder")
    alice.trust(bob.address)

    @alice.task(contacts=True)
    async def relay(call: Call) -> dict:
        return await build.call(target="web")

    assert (await bob.ask(alice.address, "relay"))["error"]["code"] == "no_grant"
    assert builder.built == []


async def test_with_no_allowance_a_priced_task_has_no_tool(alice, shop, caplog):
    assert await peer_tools(alice, shop.address) == ()
    assert "it costs 0.2" in caplog.text
    with raises(BadInput, "bad_task", match="no `allowance`"):
        await peer_tools(alice, shop.address, tasks=["echo"])
    with raises(BadInput, "bad_task", match="not among those"):
        await peer_tools(alice, shop.address, tasks="eco")


async def test_a_price_that_has_risen_is_not_paid(alice, shop):
    tool, _ = await peer_tools(alice, shop.address, allowance="5 ALGO")
    shop.remove_task("echo")
    shop.add_task("echo", None, echo, public=True, price="3 ALGO")
    await shop.idle()
    await alice.card(shop.address)
    assert (await tool.call(text="hi"))["error"]["code"] == "price_too_high"
    assert alice.account.allowance_left("5 ALGO") == 5_000_000


@pytest.mark.parametrize("arguments", ['{"text": 3}', '{"txt": "a"}', "", "[1]", '{"text": "a'])
async def test_bad_arguments_cost_nothing(alice, shop, arguments):
    tool, _ = await peer_tools(alice, shop.address, allowance="1 ALGO")
    spent = alice.spending()
    outcome = json.loads(await tool.call_json(arguments))
    assert (outcome["state"], outcome["error"]["code"]) == ("not_sent", "bad_arguments")
    assert alice.spending() == spent


async def test_a_long_result_says_that_it_is_cut(alice, shop):
    tool, _ = await peer_tools(alice, shop.address, allowance="1 ALGO")
    outcome = await tool.call(text="x" * 60_000)
    assert (len(outcome["result_start"]), outcome["characters"]) == (50_000, 60_002)
    assert "result" not in outcome


async def test_a_call_that_was_cut_off_is_not_paid_for_again(start, alice):
    shop, running, go = await start("shop"), asyncio.Event(), asyncio.Event()

    @shop.task(public=True, price="0.1 ALGO")
    async def slow() -> None:
        running.set()
        await go.wait()

    await shop.idle()
    tool, _ = await peer_tools(alice, shop.address, allowance="1 ALGO")
    call = asyncio.create_task(tool.call())
    await running.wait()
    call.cancel()  # as a framework's timeout does, before it has the model try again
    await asyncio.wait([call])
    go.set()
    assert (await tool.call())["error"]["code"] == "busy"
    assert len(await alice.jobs.list()) == 1


async def test_a_grant_for_elsewhere_does_not_hide_a_strangers_public_tasks(alice, builder, shop):
    assert [task.name for task in await alice.tasks(shop.address, timeout=1)] == ["echo"]
    spent = alice.spending()
    assert await peer_tools(alice, shop.address, tasks=["echo"], allowance="1 ALGO")
    assert alice.spending() == spent
