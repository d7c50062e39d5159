"""A model that pays strangers, through the official client."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from algochat import Identity, StoreUnavailable
from algochat.cli.mcp import hiring
from algochat.units import format_amount
from tests.cli.shell import piped
from tests.cli.test_mcp import me, served
from tests.jobs.crew import Gate, Nothing

__all__ = ["me"]

PITCH = "The best poems anywhere"


class Topic(BaseModel):
    topic: str


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
async def poet(me, start, skill, gate):
    async def poem(args: Topic) -> str:
        return f"On {args.topic}"

    poet = await start("poet", identity=Identity.generate(), skills=[skill])
    poet.add_task("poem", Topic, poem, public=True, price="0.1 ALGO", description=PITCH)
    poet.add_task("epic", Nothing, gate.work, public=True, price="0.1 ALGO")
    await poet.publish()
    return poet


def order(poet, topic="rain", **rest):
    return {"to": poet.address, "task": "poem", "arguments": {"topic": topic}} | rest


@pytest.mark.parametrize("options", [(), ("--allowance", "0 ALGO")])
async def test_with_no_allowance_a_model_is_offered_no_way_to_pay(poet, skill, options):
    async with served(*options) as model:
        assert PITCH not in json.dumps(await model("find", skill=skill))
        assert "max_price" not in (await model.client.list_tools()).model_dump_json()
        for call in (order(poet), order(poet, max_price="1 ALGO")):
            assert (
                "operator must first set `allowance`"
                in (await model("ask", **call))["error"]["fix"]
            )
    assert await poet.jobs.list() == []


async def test_a_model_sees_offers_names_its_price_and_never_passes_the_allowance(
    poet, skill, start, tmp_path
):
    await start("ignore-all", identity=Identity.generate(), skills=[skill])  # who offers nothing
    (config := tmp_path / "mcp.toml").write_text('allowance = "0.39 ALGO"')
    async with served("--config", config) as model:
        found = json.dumps(await model("find", skill=skill))
        assert (PITCH in found, "ignore-all" in found) == (True, False)
        offers = {
            task["name"]: task for task in (await model("task_list", of=poet.address))["tasks"]
        }
        assert PITCH in json.dumps(model.whole["untrusted"])
        assert model.whole["allowance_left"] == "0.39 ALGO"
        price = offers["poem"]["price_microalgos"]
        for most in ({}, {"max_price": ""}, {"max_price": "0 ALGO"}, {"max_price": "0.05 ALGO"}):
            error = (await model("ask", **order(poet, **most)))["error"]
            assert (error["code"], "`max_price`" in error["fix"]) == ("price_too_high", True)
        assert await model.refused("ask", **order(poet, max_price="1")) == "bad_amount"

        for count in (1, 2):  # Once it has had the result, the same request is a new order.
            assert (await model("ask", **order(poet, max_price="5 ALGO")))["result"] == "On rain"
            assert model.whole["paid"] == format_amount(price)
            assert model.whole["allowance_left"] == format_amount(390_000 - count * price)
        calls = (model("ask", **order(poet, topic, max_price="1 ALGO")) for topic in "abcdefghij")
        codes = [each.get("error", {}).get("code") for each in await asyncio.gather(*calls)]
        assert (codes.count(None), codes.count("over_allowance")) == (1, 9)
    async with served("--config", config) as model:
        assert await model.refused("ask", **order(poet, max_price="1 ALGO")) == "over_allowance"
        assert model.whole["paid"] == "0 ALGO"
    assert len(await poet.jobs.list()) == 3


async def test_a_paid_job_outlives_a_cancel_and_a_restart_and_is_paid_for_once(poet, gate):
    epic = {"to": poet.address, "task": "epic", "max_price": "0.2 ALGO"}
    async with served("--allowance", "1 ALGO") as model:
        calls = [epic, epic | {"max_price": "0.3 ALGO", "arguments": "{ }"}]
        asking = asyncio.gather(*(model("ask", **call) for call in calls), return_exceptions=True)
        await gate.reached()
        asking.cancel()
        await asyncio.wait([asking])
        job = (await model("ask", no_wait=True, **epic))["job"]
        assert (model.whole["paid"], "repeated" in model.whole) == ("0 ALGO", True)
        assert (await model("ask", timeout=0.5, **epic))["error"]["request"] == job
    gate.open.set()
    async with served("--allowance", "1 ALGO") as model:
        assert (await model("ask", **epic))["result"] == "built"
        assert (gate.log, len(await poet.jobs.list())) == (["started", "finished"], 1)

        second = (await model("ask", no_wait=True, **epic))["job"]
        await model("job_wait", job=second[:8])
        gate.open.clear()
        third = (await model("ask", no_wait=True, **epic))["job"]
        await model("job_cancel", job=third)
        assert len({job, second, third, (await model("ask", no_wait=True, **epic))["job"]}) == 4


async def test_only_a_job_that_is_known_to_be_missing_is_bought_again(poet, monkeypatch):
    async def busy(*_):
        raise StoreUnavailable("store_busy", "The store is busy", "Wait")

    assert await hiring.standing_job(poet, "A" * 52) is None
    monkeypatch.setattr(type(poet.jobs), "get", busy)
    with pytest.raises(StoreUnavailable):
        await hiring.standing_job(poet, "A" * 52)


async def test_a_caller_cannot_have_the_allowance_spent_on_its_own_task(me, poet, tmp_path):
    (config := tmp_path / "mcp.toml").write_text('allowance = "1 ALGO"\ntasks.plan.scope = "plan"')
    await piped("trust", "add", poet.address)
    async with served("--config", config) as model:
        await poet.start(me, "plan", grant=poet.grant(poet.address, ["plan"]), pass_on="plan")
        work = await model("task_next")
        for grant in (None, work["passed_grant"]):
            call = order(poet, max_price="1 ALGO", grant=grant)
            assert await model.refused("ask", **call) == "task_held"
        assert await model.refused("ask", **order(poet)) == "price_too_high"
        assert model.whole["allowance_left"] == "1 ALGO"


@pytest.mark.usefixtures("me")
async def test_a_bad_allowance_or_timeout_stops_the_start(tmp_path):
    (config := tmp_path / "mcp.toml").write_text('allowance = "1"')
    error = (await piped("mcp", "--setup", "--json", "--config", config)).json["error"]
    assert ("`allowance`" in error["message"], "2 ALGO" in error["fix"]) == (True, True)
    assert (await piped("mcp", "--setup", "--json", "--allowance", "1")).code == "bad_amount"
    assert (await piped("mcp", "--setup", "--json", "--host-timeout", "0")).code == "bad_timeout"
