"""The MCP server as hosts speak to it: through npm's clients, and line by line."""

import asyncio
import itertools
import json
import re
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from algochat import Call, File, Identity
from algochat.cli.mcp.allowed import tools
from algochat.cli.mcp.config import config_model
from algochat.cli.mcp.parameters import plain
from tests import node
from tests.cli.shell import piped
from tests.cli.test_mcp import ROOT, me, served, texts
from tests.jobs.crew import Gate, Nothing, seen

__all__ = ["me"]

PIPE = asyncio.subprocess.PIPE
PLAN = '[tasks.plan]\nscope = "plan"\n'
SLOW_SEAT = """
import asyncio, pathlib

async def judge(*_):
    print("A seat is thinking")
    here = pathlib.Path(__file__)
    with here.with_name("calls").open("a") as calls:
        calls.write(".")
    while not here.with_name("go").exists():
        await asyncio.sleep(0.05)
    return "yes"
"""


async def set_up(*options):
    setup = (await piped("mcp", "--setup", "--as", "me", "--json", *options)).json
    return {key: setup[key] for key in ("command", "args", "env")}


def fields_in(result):
    whole = json.loads(result["content"][0]["text"])
    assert whole == result["structuredContent"]
    fields = whole.get("untrusted", {}) | whole
    assert result.get("isError", False) == ("error" in fields)
    return fields


class Wire:
    """A bare host. It fails if the server writes anything but the protocol."""

    def __init__(self, process):
        self.process, self.ids, self.replies = process, itertools.count(1), {}

    def write(self, method, **rest):
        line = json.dumps({"jsonrpc": "2.0", "method": method} | rest)
        self.process.stdin.write(f"{line}\n".encode())

    def start(self, method, **params):
        self.write(method, id=(id_ := next(self.ids)), **({"params": params} if params else {}))
        self.last = id_
        return id_

    async def reply(self, id_):
        while id_ not in self.replies:
            message = json.loads(await asyncio.wait_for(self.process.stdout.readline(), 60))
            self.replies[message.get("id")] = message
        return self.replies[id_]["result"]

    async def request(self, method, **params):
        return await self.reply(self.start(method, **params))

    async def __call__(self, tool, **arguments):
        return fields_in(await self.request("tools/call", name=tool, arguments=arguments))

    def cancel(self):
        self.write("notifications/cancelled", params={"requestId": self.last})

    async def until_it_ends(self, tool, *codes, **arguments):
        """Call again after `still_running`, or any of these other codes."""
        while True:
            fields = await self(tool, **arguments)
            if fields.get("error", {}).get("code") not in ("still_running", *codes):
                return fields


@asynccontextmanager
async def wired(*options, version="2025-06-18"):
    """With no variable but those of the set-up, not even PATH or HOME, and started from `/`."""
    setup = await set_up(*options)
    process = await asyncio.create_subprocess_exec(
        *(setup["command"], *setup["args"]),
        env=setup["env"],
        cwd="/",
        stdin=PIPE,
        stdout=PIPE,
        limit=1 << 24,
    )
    try:
        host, client = Wire(process), {"name": "test", "version": "1"}
        host.hello = await host.request(
            "initialize", protocolVersion=version, capabilities={}, clientInfo=client
        )
        host.write("notifications/initialized")
        yield host
    finally:
        process.stdin.close()
        rest, _ = await asyncio.wait_for(process.communicate(), 30)
    assert all(json.loads(line)["jsonrpc"] for line in rest.splitlines())
    assert process.returncode == 0


@pytest.fixture
async def friend(me, start):
    friend = await start("friend", identity=Identity.generate())
    friend.trust(me)
    await piped("contact", "add", friend.address, "friend")
    await piped("trust", "add", friend.address)
    return friend


@pytest.fixture
def config(tmp_path):
    (config := tmp_path / "mcp.toml").write_text(PLAN)
    return config


@pytest.mark.parametrize("release", ["1", "2"])
async def test_npms_client_takes_every_tools_results_and_errors(release, me, friend, config):
    shutil.copy(ROOT / "examples/councils/sign-off.toml", config.parent)
    (config.parent / "files").mkdir()
    files = 'files = { send = "files", save = "files" }'
    config.write_text(f'council = "sign-off.toml"\nallowance = "1 ALGO"\n{files}\n{PLAN}')

    async def build(args: Nothing, call: Call) -> File:
        return File("a.txt", (await call.question("What?")).encode())

    friend.add_task("build", Nothing, build, contacts=True)
    script = await asyncio.to_thread(node.command, Path(__file__).with_name("mcp_client.mjs"))
    server = json.dumps(await set_up("--config", config))
    client = await asyncio.create_subprocess_exec(
        *script, release, server, stdin=PIPE, stdout=PIPE, limit=1 << 24
    )
    succeeded = set()

    async def exchange(**call):
        if call:
            client.stdin.write(json.dumps(call).encode() + b"\n")
        result = json.loads(await asyncio.wait_for(client.stdout.readline(), 90))
        assert result["complaints"] == []
        return result

    async def model(tool, /, fails=None, **arguments):
        result = await exchange(name=tool, **({"arguments": arguments} if arguments else {}))
        assert "thrown" not in result
        fields = fields_in(result)
        assert fields.get("error", {}).get("code") == fails, fields
        succeeded.update([] if fails else [tool])
        return fields

    try:
        listed = {tool["name"]: tool for tool in (await exchange())["tools"]}
        for name, tool in listed.items():
            if tool["inputSchema"]["properties"]:
                assert (await model(name, fails="usage", nonsense=1))["error"]["fix"]
            else:
                await model(name, random_string="dummy")

        assert re.search("timed out", (await exchange(name="wait", timeout=300))["thrown"])
        await model("send", to="friend", text="Hello")
        sent = await friend.send(me, File("b.txt", b"b"))
        assert (await model("wait"))["txid"] == sent.txid
        await model("save", txid=sent.txid)
        room = (await model("room_create", members=["friend"]))["id"]
        await model("room_post", room=room, text="To all")
        await model("room_history", room=room)
        await model("memory_set", key="k", text="a plan")
        await model("memory_search", words="plan")
        for tool in ("inbox", "history", "memory_list", "room_list"):
            await model(tool)
        for tool in ("memory_get", "memory_promote", "memory_forget"):
            await model(tool, key="k")

        await model("find", name="friend")
        await model("task_list", of="friend")
        asked = (await model("ask", fails="question_open", to="friend", task="build"))["error"]
        job = asked["request"]
        await model("job_answer", job=job, text="This", question=asked["question"])
        await model("task_wait", request=job, timeout=30)
        for tool in ("job_wait", "job_show", "job_cancel"):
            await model(tool, job=job)
        await model("job_list")
        await model("ask", to="friend", task="build", no_wait=True)

        grant = str(friend.grant(me, ["plan"]))
        await model("grant_add", grant=grant)
        await model("grant_inspect", grant=grant)
        await model("grant_narrow", holder="friend", scopes=["plan"])
        await model("audit_ask", grant=grant, timeout=1)

        job = await friend.start(me, "plan")
        task = {"task_id": (await model("task_next"))["task_id"]}
        await model("task_require", scopes=["plan"], **task)
        await model("task_progress", text="Begun", **task)
        asking = asyncio.create_task(model("task_question", text="When?", **task))
        await seen(job, "question")
        await job.answer("Now")
        await asking
        await model("task_finish", result_json='{"lines": 3}', **task)
        assert await job.result(timeout=30) == {"lines": 3}

        diff = (ROOT / "council/demo/example.diff").read_text()
        await model("cost_council", material=diff)
        await model("council_resume", run=(await model("council_run", material=diff))["run"])
        await model("council_follow_up", question="Still?")
        assert succeeded == listed.keys()
    finally:
        client.stdin.close()
        await client.communicate()


def test_each_tool_is_described_within_what_every_host_takes(tmp_path):
    def check(schema):
        assert schema["type"] in ("string", "number", "integer", "boolean", "array")
        assert schema.keys() <= {"type", "description", "default", "enum", "items"}
        assert schema.get("default", "") is not None
        if schema["type"] == "array":
            check(schema["items"])

    files, plan = {"send": tmp_path, "save": tmp_path}, {"t": {"scope": "t"}}
    config = config_model()(council=tmp_path, tasks=plan, files=files, allowance="1 ALGO")
    for tool in (each.describe() for each in tools(config)):
        assert re.fullmatch("[a-z_]{1,30}", tool.name)
        assert 0 < len(tool.description) <= 1024
        assert tool.input_schema.keys() <= {"type", "properties", "required"}
        for parameter in tool.input_schema["properties"].values():
            check(parameter)
    assert len(list(tools(config_model()()))) <= 40


def test_another_packages_parameters_are_made_plain_too():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    colour = {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Colour"}], "default": None}
    definitions = {"Colour": {"type": "string", "enum": ["red"]}, "Node": node}
    given = {"colour": colour, "any": {}, "list": {"type": "array"}, "node": node}
    made = plain({"type": "object", "$defs": definitions, "properties": given})["properties"]
    assert "$ref" not in json.dumps(made.pop("node"))
    assert made == {
        "colour": definitions["Colour"],
        "any": {"type": "string"},
        "list": {"type": "array", "items": {"type": "string"}},
    }


@pytest.mark.usefixtures("me")
@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
async def test_each_version_is_spoken_and_what_hosts_send_unasked_is_answered(version):
    async with wired(version=version) as host:
        assert host.hello["protocolVersion"] == version
        assert host.hello["capabilities"].keys() <= {"tools", "experimental"}
        assert await host.request("ping") == await host.request("logging/setLevel", level="info")
        assert await host.request("resources/list") == {"resources": []}
        assert await host.request("resources/templates/list") == {"resourceTemplates": []}
        assert await host.request("prompts/list") == {"prompts": []}
        assert (await host.request("tools/list"))["tools"]
        for rest in ({}, {"arguments": None}):
            result = await host.request("tools/call", name="whoami", **rest)
            assert json.loads(result["content"][0]["text"])["name"] == "me"


async def test_arguments_are_read_as_they_were_meant_and_text_stays_text(me, friend, config):
    friend.add_task("build", function=lambda: "built", contacts=True)
    async with served("--config", config) as model:
        for members in ('["friend"]', "friend"):
            assert "id" in await model("room_create", members=members)
        assert await model.refused("room_create", members='["friend"') == "usage"
        for text in ('["a"]', "null", "12.50", '"a"'):
            await model("memory_set", key="null", text=text, term="", room="")
            assert (await model("memory_get", key="null", room=None))["entries"][0]["text"] == text
        assert await model.refused("memory_set", key="k", text=12.50) == "usage"
        blanks = dict.fromkeys(("arguments", "grant", "pass_on", "start_within"), "")
        call = {"to": "friend", "task": "build", "timeout": "30", "until_approval": "null"}
        assert (await model("ask", no_wait="false", **call, **blanks))["result"] == "built"
        assert len((await model("job_list", limit="1", role="", before=""))["jobs"]) == 1
        for given, result in [
            ({"result": "[1]", "error": ""}, "[1]"),
            ({"result": ""}, ""),
            ({"result": "", "result_json": "[1]"}, [1]),
            ({"result_json": {"a": 1}}, {"a": 1}),
        ]:
            job = await friend.start(me, "plan")
            task = {"task_id": (await model("task_next"))["task_id"]}
            assert await model.refused("task_finish", result_json="{", **task) == "bad_arguments"
            await model("task_finish", **task, **given)
            assert await job.result(timeout=30) == result


async def test_every_wait_ends_in_time_with_a_way_to_go_on(me, friend, config):
    friend.add_task("build", Nothing, (gate := Gate()).work, contacts=True)
    async with wired("--config", config, "--host-timeout", "3") as host:
        await host.until_it_ends("inbox")
        await host.until_it_ends("send", to="friend", text="This opens the channel")
        async with asyncio.timeout(40):
            for tool in ("wait", "task_next"):
                assert (await host.until_it_ends(tool, timeout=1e9))["error"]["code"] == "timeout"
            asked = await host.until_it_ends("ask", to="friend", task="build", timeout=4)
            late = asked["error"]
            assert "job_wait" in late["fix"]
            assert (await host("job_wait", job=late["request"], timeout=3600))["error"]
        gate.open.set()
        await host.until_it_ends("ask", to="friend", task="build", timeout=1e9)
        job = (await friend.jobs.list())[0]
        assert (job.start_by - job.time).days >= 29  # The wait was cut, and not the time to start.
        ended = await host.until_it_ends("job_wait", "timeout", job=late["request"])
        assert ended["result"] == "built"

        job = await friend.start(me, "plan")
        await host.until_it_ends("task_next", "timeout")
        question = {"task_id": job.id, "text": "When?"}
        assert (await host("task_question", **question))["error"]["code"] == "still_running"
        await seen(job, "question")
        await job.answer("Friday")
        assert (await host.until_it_ends("task_question", **question))["answer"] == "Friday"


@pytest.mark.localnet_only("a node that stalls")
async def test_a_node_that_stalls_holds_up_no_answer_and_nothing_is_sent_twice(friend, relay):
    back = asyncio.Event()

    async def stall(request, forward):
        await back.wait()
        return await forward()

    relay.algod = stall
    urls = f"{relay.algod_url},{relay.indexer_url}"
    async with wired("--network", urls, "--host-timeout", "1") as host:
        assert (await host.request("tools/list"))["tools"]
        for _ in "12":
            late = await host("send", to="friend", text="Once")
            assert late["error"]["code"] == "still_running"
        for _ in range(20):  # Each call comes straight after the cancel of the one before.
            host.start("tools/call", name="send", arguments={"to": "friend", "text": "Once"})
            await asyncio.sleep(0.02)
            host.cancel()
        back.set()
        first = await host.until_it_ends("send", to="friend", text="Once")
        assert "Nothing was done twice" in first["repeated"]
        assert texts(await host.until_it_ends("history")) == ["Once"]
        again = await host.until_it_ends("send", to="friend", text="Once")  # which is now meant
        assert again["txid"] != first["txid"]


@pytest.mark.usefixtures("me")
async def test_a_slow_council_sits_once_and_its_prints_miss_the_wire(config):
    (config.parent / "seat.py").write_text(SLOW_SEAT)
    seats = "".join(f'[[seat]]\nname = "{name}"\nfunction = "seat.py:judge"\n' for name in "ab")
    (config.parent / "c.toml").write_text(f'name = "c"\noptions = ["yes", "no"]\n{seats}')
    config.write_text('council = "c.toml"\nhost_timeout = 1')
    calls = config.parent / "calls"
    async with wired("--config", config) as host:
        while not calls.exists():
            assert (await host("council_run", question="Go?"))["error"]["code"] == "still_running"
        (config.parent / "go").touch()
        assert (await host.until_it_ends("council_run", question="Go?"))["verdict"] == "yes"
    assert calls.read_text() == "...."  # a position and a ballot from each of two seats


async def test_a_cancel_that_crosses_the_answer_loses_no_mail_and_no_task(me, friend, config):
    async with wired("--config", config) as host:
        await host("inbox")
        await friend.send(me, "Crossed")
        await host("wait", sender="friend")
        host.cancel()  # as a host does that has just given up, and drops the answer
        await host.request("ping")
        [missed] = (await host("inbox"))["missed"]["calls"]
        again = await host(missed["tool"], **missed["arguments"])
        assert (again["text"], "missed" in again) == ("Crossed", False)

        job = await friend.start(me, "plan")
        await host("task_next")
        host.cancel()
        await host.request("ping")
        assert (await host("task_next", timeout=1))["task_id"] == job.id

        check = {"task_id": job.id, "scopes": ["plan"]}
        await host("task_require", **check)
        host.cancel()
        await piped("trust", "remove", friend.address)
        assert "error" in await host("task_require", **check)  # and never the earlier outcome


async def test_calls_that_overlap_are_each_made(me, friend, config):
    async with served("--config", config) as model:
        sent = await asyncio.gather(*(model("send", to="friend", text="Tick") for _ in "12"))
        assert sent[0]["txid"] != sent[1]["txid"]
        taking = asyncio.gather(*(model("task_next") for _ in "12"))
        jobs = {(await friend.start(me, "plan")).id for _ in "12"}
        assert {work["task_id"] for work in await taking} == jobs


async def test_a_cancel_of_a_call_that_is_over_brings_back_nothing_out_of_date(me, friend, config):
    async def cancelled(tool, **arguments):
        fields = await host(tool, **arguments)
        host.cancel()
        await host.request("ping")
        return fields

    async with wired("--config", config) as host:
        await cancelled("inbox")
        await cancelled("wait", timeout=0)
        for tool in ("inbox", "wait"):
            await friend.send(me, "News")
            assert "missed" not in await host("history")
            assert "News" in json.dumps(await host(tool))

        job = await friend.start(me, "plan")
        await cancelled("task_next")
        assert "missed" not in await host("task_finish", task_id=job.id, result="Done")
        assert (await host("task_next", timeout=0))["error"]["code"] == "timeout"


async def test_a_repeated_call_joins_after_its_task_ends_but_not_for_a_new_task(me, friend, config):
    async def send_and_cancel():
        sent = await host("send", to="friend", text="Soon")
        host.cancel()
        await host.request("ping")
        return sent["txid"]

    async with wired("--config", config) as host:
        before = await send_and_cancel()
        job = await friend.start(me, "plan")
        await host("task_next")
        during = await send_and_cancel()
        await host("task_finish", task_id=job.id, result="Done")
        again = await host("send", to="friend", text="Soon")
        assert before != during == again["txid"]
        assert "call again" in again["repeated"]
        assert (await host("send", to="friend", text="Soon"))["txid"] == before
        assert "repeated" not in await host("send", to="friend", text="Soon")


@pytest.mark.localnet_only("a node that is slow")
async def test_a_host_that_allows_little_time_can_ask_through_a_slower_node(friend, relay):
    async def slowly(request, forward):
        await asyncio.sleep(1 if request.method == "POST" else 0)
        return await forward()

    friend.add_task("build", function=lambda: "built", contacts=True)
    relay.algod = slowly
    urls = f"{relay.algod_url},{relay.indexer_url}"
    async with wired("--network", urls, "--host-timeout", "1") as host:
        await host.until_it_ends("inbox")
        assert (await host.until_it_ends("task_list", of="friend"))["tasks"]
        assert (await host.until_it_ends("ask", to="friend", task="build"))["result"] == "built"
