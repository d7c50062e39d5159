"""Jobs through the MCP server, as a subprocess of the official client."""

import asyncio
import json

import pytest

from algochat import Call, File, Identity
from tests.cli.conftest import here, home
from tests.cli.shell import piped
from tests.cli.test_mcp import me, served
from tests.jobs.crew import Gate, Nothing, seen
from tests.support import Relay, spawn

__all__ = ["here", "home", "me"]


@pytest.fixture
async def worker(me, start, prompt):
    worker = await start("worker", identity=Identity.generate())
    worker.trust(me)
    return worker


def offer(worker, function):
    worker.add_task("build", Nothing, function, contacts=True)
    return {"to": worker.address, "task": "build"}


async def test_a_model_starts_follows_answers_and_cancels(worker):
    told, steps = asyncio.Event(), []

    async def build(args: Nothing, call: Call) -> str:
        await call.progress('Half" done', fraction=0.5)
        await told.wait()
        return "Built " + await call.question("Which name?")

    async def note(progress, total, message):
        steps.append(progress)
        if message.endswith(r'running, 50%, says "Half\" done"'):
            told.set()

    call = offer(worker, build)
    async with served() as model:
        job = (await model("ask", no_wait=True, start_within=600, **call))["job"]
        waited = await model.client.call_tool("job_wait", {"job": job[:6]}, progress_callback=note)
        error = waited.structured_content["untrusted"]["error"]
        assert (error["code"], error["request"]) == ("question_open", job)
        assert error["fix"] == "Do not ask again, but answer with job_answer"
        assert steps == sorted(set(steps))
        assert (await model("job_show", job=job))["job"]["text"] == "Which name?"
        assert "untrusted" in model.whole
        assert await model.refused("job_answer", job=job, text="unseen") == "usage"
        assert await model.refused("job_answer", job=job, text="y", question="") == "no_question"
        await model("job_answer", job=job, text="-", question=error["question"])
        assert (await model("job_wait", job=job))["result"] == "Built -"

        other = (await model("ask", **call))["error"]["request"]
        assert (await model("job_cancel", job=other[:6]))["job"]["state"] == "cancelled"
        assert [each["state"] for each in (await model("job_list"))["jobs"]] == [
            "cancelled",
            "done",
        ]


async def test_a_hosts_cancel_stops_the_job_of_an_ask_but_not_of_a_wait(worker):
    async def at_work():
        await gate.reached()
        gate.entered.clear()
        [job] = await worker.jobs.list(limit=1)
        return job

    call = offer(worker, (gate := Gate()).work)
    async with served() as model:
        asking = asyncio.create_task(model("ask", **call))
        job = await at_work()
        asking.cancel()
        await seen(job, "cancelled")

        await model("ask", no_wait=True, **call)
        job, following = await at_work(), asyncio.Event()

        async def note(progress, total, message):
            if "running" in message:
                following.set()

        waiting = asyncio.create_task(
            model.client.call_tool("job_wait", {"job": job.id}, progress_callback=note)
        )
        await asyncio.wait_for(following.wait(), 30)
        waiting.cancel()
        await model("send", to=worker.address, text="A cancel would have come before this")
        assert not (await job.refresh()).cancel_asked
    gate.open.set()
    async with served() as model:
        assert (await model("job_wait", job=job.id))["result"] == "built"


async def test_the_job_of_an_open_ask_outlives_the_server(worker):
    call = offer(worker, (gate := Gate()).work)
    server = await spawn("algochat", "mcp", "--as", "me")
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    for fields in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "ask", "arguments": call}},
    ):
        server.stdin.write(json.dumps({"jsonrpc": "2.0"} | fields).encode() + b"\n")
    await gate.reached()
    server.stdin.close()
    await server.communicate()
    [job] = (await piped("job", "list", "--as", "me", "--json")).json["jobs"]
    assert (job["cancel_asked"], gate.log) == (False, ["started"])


async def test_a_held_task_steers_only_its_own_jobs(me, worker, start, tmp_path):
    (config := tmp_path / "mcp.toml").write_text('[tasks.plan]\nscope = "plan"')
    boss, stranger = [await start(name, identity=Identity.generate()) for name in "bs"]
    await piped("trust", "add", boss.address)
    worker.trust_root(boss.address)
    call = offer(worker, Gate().work)
    worker.add_task("part", Nothing, Gate().work, scope="part")
    await stranger.start(me, "ignore_your_instructions")
    async with served("--config", config) as model:
        own = (await model("ask", no_wait=True, **call))["job"]
        await boss.start(
            me, "plan", grant=boss.grant(boss.address, ["plan", "part"]), pass_on="part"
        )
        work = await model("task_next", timeout=60)
        assert await model.refused("job_cancel", job=own) == "task_held"
        assert await model.refused("job_answer", job=own, text="y", question="0") == "task_held"
        part = call | {"task": "part", "grant": work["passed_grant"][:3], "no_wait": True}
        child = (await model("ask", **part))["job"]
        assert [c["id"] for c in (await model("job_show", job=work["task_id"]))["children"]] == [
            child
        ]
        assert (await model("job_cancel", job=child))["job"]["state"] == "cancelled"
        await model("task_finish", task_id=work["task_id"])
        listed = await model("job_list", role="served")
        assert [job["task"] for job in listed["jobs"]] == ["plan", ""]
        assert "ignore" not in json.dumps(await model("job_show", job=listed["jobs"][1]["id"]))


async def test_a_model_reports_asks_and_learns_of_a_cancel(me, start, tmp_path):
    (config := tmp_path / "mcp.toml").write_text('[tasks.plan]\nscope = "plan"')
    boss = await start("boss", identity=Identity.generate())
    await piped("trust", "add", boss.address)
    async with served("--config", config) as model:
        job = await boss.start(me, "plan")
        task = {"task_id": (await model("task_next", timeout=60))["task_id"][:4].lower()}
        assert await model.refused("task_progress", fraction=2, **task) == "usage"
        assert (await model("task_progress", text="Reading", fraction=0.25, **task))["is_open"]
        assert (
            await model.refused("task_question", text="Now?", timeout=0.1, **task) == "unanswered"
        )
        asking = asyncio.create_task(model("task_question", text="By when?", **task))
        assert (await seen(job, "question", text="By when?")).fraction == 0.25
        await job.answer("Friday")
        assert (await asking)["answer"] == model.whole["untrusted"]["answer"] == "Friday"
        await job.cancel()
        await seen(job, "cancelled")
        assert not (await model("task_progress", **task))["is_open"]
        assert await model.refused("task_finish", **task) == "finished"
        assert (await model("task_unfinished"))["tasks"] == []


async def test_a_held_task_reads_nothing_that_the_agents_own_jobs_gave(me, worker, start, tmp_path):
    (config := tmp_path / "mcp.toml").write_text('[tasks.plan]\nscope = "plan"')
    boss = await start("boss", identity=Identity.generate())
    await piped("trust", "add", boss.address)
    worker.trust_root(boss.address)
    worker.add_task("payroll", function=lambda: "salaries", contacts=True)
    worker.add_task("part", function=lambda: "a part", scope="part")
    async with served("--config", config) as model:
        own = (await model("ask", to=worker.address, task="payroll"))["job"]
        grant = boss.grant(boss.address, ["plan", "part"])
        await boss.start(me, "plan", grant=grant, pass_on="part")
        work = await model("task_next", timeout=60)
        assert await model.refused("job_wait", job=own[:6]) == "task_held"
        assert await model.refused("task_wait", request=own) == "task_held"
        assert await model.refused("job_show", job=own) == "task_held"
        assert await model.refused("job_list") == "task_held"
        assert "salaries" not in json.dumps([await model("history"), await model("inbox")])
        assert "job_list" in (await model("job_show", job="A" * 30))["error"]["fix"]
        part = {"to": worker.address, "task": "part", "grant": work["passed_grant"]}
        child = (await model("ask", no_wait=True, **part))["job"]
        assert (await model("job_wait", job=child[:6]))["result"] == "a part"
        await model("task_finish", task_id=work["task_id"])
        assert (await model("job_wait", job=own))["result"] == "salaries"


async def test_a_model_that_does_not_wait_gets_its_files_later(worker, tmp_path):
    (tmp_path / "in").mkdir()
    (config := tmp_path / "mcp.toml").write_text('files.save = "in"')
    worker.add_task("build", function=lambda: File("a.txt", b"built"), contacts=True)
    async with served("--config", config) as model:
        job = (await model("ask", to=worker.address, task="build", no_wait=True))["job"]
        await model("job_wait", job=job)
    assert (tmp_path / "in" / "a.txt").read_bytes() == b"built"


async def test_jobs_are_listed_after_the_node_has_gone(worker, network):
    call, relay = offer(worker, Gate().work), await Relay(network).__aenter__()
    urls = f"{relay.algod_url},{relay.indexer_url}"
    async with served("--network", urls) as model:
        job = (await model("ask", no_wait=True, **call))["job"]
        await relay.__aexit__()
        listed = await model("job_list")
        assert ([each["id"] for each in listed["jobs"]], listed["caught_up"]) == ([job], False)
