"""An MCP server's tools as tasks, with a real server over stdio and over HTTP."""

import asyncio
import json
import shutil
import sys
from contextlib import suppress
from functools import partial

import mcp
import pytest

from algochat import AlgoChatError, BadInput, File, Refused, TaskFailed
from algochat.agent.tasks import reporter
from algochat.cli import Context
from algochat.serve import outages, server
from algochat.serve.log import Reporter
from algochat.serve.mcp import connection
from algochat.serve.mcp.server import McpServer
from algochat.serve.mcp_tables import McpTable
from algochat.serve.server import Server
from tests.minds.providers import Use
from tests.served import mcp_server
from tests.support import raises, spawn

STDIO = f'command = [{json.dumps(sys.executable)}, "server.py"]\n'
TOOLS = """
tools.read_file = "read:{path}"
tools.flip = { tool = "geo.flip", scope = "use" }
tools.sold = { tool = "say", public = true, price = "0.01 ALGO" }
tools.slow = { tool = "wait", scope = "use", seconds = 0.5 }
tools.status = "use"
tools.say = "use"
tools.things = "use"
tools.wait = "use"
tools.make = "use"
tools.die = "use"
"""


@pytest.fixture
def folder(folder):
    shutil.copy(mcp_server.__file__, folder / "server.py")
    (folder / "docs").mkdir()
    (folder / "docs/a").write_text("public")
    (folder / "secret").write_text("private")
    return folder


@pytest.fixture
async def http(monkeypatch):
    """Starts the server, or starts it again on the same port, and gives its table's keys."""
    monkeypatch.setenv("THINGS_TOKEN", mcp_server.TOKEN)

    async def stop():
        if start.process:
            with suppress(ProcessLookupError):
                start.process.kill()
            await start.process.communicate()

    async def start(*options):
        await stop()
        start.process = await spawn("python", mcp_server.__file__, start.port, *options)
        start.port = int(await start.process.stdout.readline())
        return f'url = "http://127.0.0.1:{start.port}/mcp"\ntoken_env = "THINGS_TOKEN"\n'

    start.process, start.port = None, 0
    yield start
    await stop()


@pytest.fixture
def serving(served, alice):
    async def serving(how, tools=TOOLS, top=""):
        helper = await served(f'{top}\nroots.{alice.address} = "all"\n[mcp.things]\n{how}{tools}')
        helper.ask = lambda task, **given: alice.ask(helper.address, task, given)
        return helper

    return serving


async def check(folder, text):
    (folder / "agent.toml").write_text(f"[mcp.things]\n{text}")
    await Server(folder / "agent.toml", Context(), Reporter(print)).check()


async def until_status(helper, key, count):
    async with asyncio.timeout(60):
        while (await helper.ask("status"))["data"][key] < count:
            pass


def speak_the_older_protocol(monkeypatch):
    monkeypatch.setattr(connection, "Client", partial(mcp.Client, mode="legacy"))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("way", ["stdio", "http"])
async def test_a_job_reaches_its_tool(serving, http, alice, monkeypatch, way, is_old):
    monkeypatch.setattr(reporter, "QUIET_SECONDS", 0.01)
    if is_old:
        speak_the_older_protocol(monkeypatch)
    helper = await serving(STDIO if way == "stdio" else await http())
    flipped = await helper.ask("flip", point={"x": 1})
    assert (flipped["data"], flipped["text"]) == ({"x": 0, "y": 1}, "")
    assert await helper.ask("things") == {
        "text": "Here",
        "data": None,
        "files": [File("image.png", b"\x89PNG"), File("a.txt", b"hi")],
        "links": ["demo://more"],
        "cut": False,
    }

    job, answers = await alice.start(helper.address, "make"), ["ab", "two", "2"]
    async for update in job.updates(timeout=60):
        if update.state == "question":
            await job.answer(answers.pop(0))
    assert (await job.result())["text"] == "abab"

    job = await alice.start(helper.address, "wait")
    async for update in job.updates(timeout=60):
        if (update.text, update.fraction) == ("Begun", 0.25) and not update.cancel_asked:
            assert (await helper.ask("status"))["data"]["cancelled"] == 0
            await job.cancel()
    assert update.state == "cancelled"
    await until_status(helper, "cancelled", 1)
    with raises(TaskFailed, "task_timeout"):
        await helper.ask("slow")
    await until_status(helper, "cancelled", 2)

    with raises(TaskFailed, "mcp_failed", match="down or broke off") as caught:
        await helper.ask("die")
    assert not any(word in str(caught.value) for word in ("127.0.0.1", "last word"))
    if way == "http":
        with raises(TaskFailed, "mcp_failed", match="down"):
            await helper.ask("status")
        await http()
    else:
        assert "A last word" in "".join(event.text for event in helper.events)
    both = await asyncio.gather(helper.ask("status"), helper.ask("status"))
    assert (both[0] == both[1], both[0]["data"]["waiting"]) == (True, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="Others take both spellings for one name")
async def test_a_link_is_not_reached_by_another_spelling_of_its_accents(serving, folder):
    helper = await serving(STDIO)
    (folder / "docs/cafe\u0301").symlink_to(folder)
    (folder / "docs/th\u00e9").write_text("tea")
    assert (await helper.ask("read_file", path="docs/th\u00e9"))["text"] == "tea"
    with raises(Refused, "bad_scope", match="another form of Unicode"):
        await helper.ask("read_file", path="docs/caf\u00e9/secret")


async def test_a_scope_bounds_the_tool(serving, alice, carol, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("WANTED", "yes")
    monkeypatch.setenv("OTHER", "no")
    unscoped = 'tools.any = { tool = "read_file", contacts = true }\n'
    helper = await serving(f'{STDIO}env = ["WANTED"]\n', TOOLS + unscoped)
    grant = alice.grant(carol.address, ["read:docs/*"])

    async def read(**arguments):
        try:
            return (await carol.ask(helper.address, "read_file", arguments, grant=grant))["text"]
        except AlgoChatError as error:
            return error.code

    (folder / "docs/link").symlink_to(folder / "secret")
    assert await read(path="docs/a") == "public"
    assert await read(path="secret") == "out_of_scope"
    assert await read(path="docs/../secret") == "bad_scope"
    assert await read(path=str(folder / "secret")) == "bad_scope"
    assert await read(path="docs/link") == "symlink"
    assert await read(path="docs/a", other="secret") == "bad_arguments"
    assert await read(path="docs/a", backup_dir="elsewhere") == "bad_arguments"
    for path, code in [
        ("agent.toml", "private_path"),
        ("~/a", "bad_scope"),
        ('["a"]', "bad_scope"),
    ]:
        with raises(Refused, code):
            await helper.ask("read_file", path=path)
    with raises(TaskFailed, "tool_failed", match=r"No such file or directory: \./docs/b"):
        await helper.ask("read_file", path="docs/b")

    [key] = tmp_path.glob("home/identities/helper*")
    with raises(TaskFailed, "tool_failed", match="No such file"):
        await helper.ask("any", path=str(key))
    status = (await helper.ask("status"))["data"]
    assert (status["wanted"], status["other"]) == ("yes", None)
    alice.trust(helper.address)
    listed = {task.name: task for task in await alice.tasks(helper.address)}
    assert (listed["read_file"].description, "move" in listed) == ("Read a file.", False)


@pytest.mark.parametrize("way", ["stdio", "json"])
async def test_a_long_result_is_cut_and_a_huge_one_is_not_read(serving, http, carol, way):
    helper = await serving(STDIO if way == "stdio" else await http("json"))
    bought = await carol.ask(helper.address, "sold", {"times": 10**5}, max_price="0.1 ALGO")
    assert (bought["cut"], 7900 < len(bought["text"]) < 8000) == (True, True)
    with raises(TaskFailed, "mcp_failed"):
        await helper.ask("say", times=5 << 20)
    assert "over 8,388,608 bytes" in (await helper.until("mcp")).text
    assert (await helper.ask("say", times=1))["text"] == '"'


async def test_a_buyer_is_refunded_while_the_server_is_down(serving, http, carol):
    helper = await serving(await http())
    http.process.kill()
    await http.process.wait()
    job = await carol.start(helper.address, "sold", {"times": 1}, max_price="0.1 ALGO")
    with raises(TaskFailed, "not_ready"):
        await job.result(timeout=60)
    assert job.refunded_microalgos > 25_000
    await http()
    assert (await carol.ask(helper.address, "sold", {"times": 1}, max_price="0.1 ALGO"))["text"]


async def test_the_start_waits_for_a_server_that_is_not_up_yet(served, http, monkeypatch):
    monkeypatch.setattr(outages, "PAUSE_SECONDS", 0.05)
    text = f'[mcp.things]\n{await http()}tools.say = "use"'
    with raises(BadInput, "mcp_failed", match="SSL"):
        await served(text.replace("http:", "https:"))
    http.process.kill()
    await http.process.wait()
    helper = await served(text, until="waiting")
    await http()
    await helper.until("ready")
    assert "mcp" not in [event.event for event in helper.events]

    monkeypatch.setenv("THINGS_TOKEN", "wrong")
    with raises(BadInput, "mcp_failed", match="401"):
        await served(text, "other")


async def test_a_question_that_could_be_anothers_is_declined(serving, alice, monkeypatch):
    speak_the_older_protocol(monkeypatch)
    helper = await serving(STDIO)
    waiting = await alice.start(helper.address, "wait")
    await until_status(helper, "waiting", 1)
    with raises(TaskFailed, "tool_failed", match="decline"):
        await helper.ask("make")
    await waiting.cancel()


async def test_a_server_that_has_forgotten_the_session_loses_no_job(serving, http, monkeypatch):
    speak_the_older_protocol(monkeypatch)
    helper = await serving(await http())
    await http()
    assert (await helper.ask("say", times=1))["text"] == '"'


async def test_a_stop_interrupts_a_job_or_leaves_it_to_be_repeated(serving, alice, monkeypatch):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(server, "LAST_REPLIES_SECONDS", 0.3)
    again = 'tools.again = { tool = "%s", scope = "use", repeatable = true }'
    helper = await serving(STDIO, TOOLS + again % "wait")
    once, twice = [await alice.start(helper.address, task) for task in ("wait", "again")]
    await until_status(helper, "waiting", 2)
    await helper.stop()
    await serving(STDIO, TOOLS + again % "status")
    with raises(TaskFailed, "interrupted"):
        await once.result(timeout=60)
    assert (await twice.result(timeout=60))["data"]["waiting"] == 0


async def test_a_server_that_hangs_is_replaced_once_for_many_jobs(serving, monkeypatch):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 0.3)
    helper = await serving(STDIO, TOOLS + 'tools.freeze = { scope = "use", seconds = 0.3 }')
    before = (await helper.ask("status"))["data"]["run"]
    with raises(TaskFailed, "task_timeout"):
        await helper.ask("freeze")
    results = await asyncio.gather(*(helper.ask("status") for _ in range(30)))
    [after] = {result["data"]["run"] for result in results}
    assert after != before


async def test_a_model_calls_a_tool_for_its_contact(serving, provider, alice):
    top = f'model = "openai-chat:scripted"\ncontacts.alice = "{alice.address}"'
    helper = await serving(STDIO, top=top)
    provider.script(Use("things", {}), Use("read_file", {"path": "docs/a"}), "Done")
    assert await helper.reply_to(alice, "Read it") == "Done"
    assert "public" in provider.requests[-1].turns[-1][1]


async def test_a_tool_is_a_slash_command(bot):
    speak = 'tools.speak = { tool = "say", scope = "say", in_rooms = "shared" }'
    chat = await bot(mode=3, tasks=f"[mcp.things]\n{STDIO}{speak}")
    assert await chat.ask("/speak 2") == '/speak is done. Its output is:\n""'


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (f'{STDIO}tools.read_fil = "read"', "tools.read_fil`.*Change it to `read_file`"),
        (f'{STDIO}tools.read_file = "read:{{pth}}"', "no argument `pth`.*Change it to `path`"),
        (f'{STDIO}tools.move = "move:{{source}}"', "`destination` seems to name a place"),
        ('command = ["sh", "-c", "echo oops >&2"]\ntools.t = "t"', "It ended. It printed: oops"),
        ('command = ["sh", "-c", "echo \'\\"jsonrpc\\"\'; cat"]\ntools.t = "t"', "malformed"),
        ('command = ["ls"]', "`mcp.things.tools` is missing"),
        ('tools.t = "t"', "a `command` or a `url`"),
        ('command = ["ls"]\ntools.t = { scop = "t" }', "Change it to `scope`"),
        ('command = ["ls"]\ntools.t = "t"\n[tasks.t]\nscope = "t"\ncommand = ["ls"]', "one name"),
    ],
)
async def test_a_mistake_is_found_by_the_check(folder, text, says):
    with pytest.raises(BadInput, match=rf"agent\.toml: .*{says}"):
        await check(folder, text)


async def test_a_tool_that_no_job_could_run_fails_the_check(folder, monkeypatch):
    async def tools(self):
        execution = mcp.types.ToolExecution(task_support="required")
        return {"t": mcp.types.Tool(name="t", input_schema={"type": "object"}, execution=execution)}

    monkeypatch.setattr(McpServer, "tools", tools)
    with raises(BadInput, "bad_task", match="only as one of MCP's own tasks"):
        await check(folder, f'{STDIO}tools.t = "t"')


async def test_a_silent_server_fails_the_check(folder, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 0.2)
    with raises(BadInput, "mcp_failed", match="no answer in time"):
        await check(folder, 'command = ["sh", "-c", "cat >/dev/null"]\ntools.t = "t"')


async def test_no_redirect_is_followed_and_a_wrong_token_is_named(folder, http, monkeypatch):
    table = f'{await http()}tools.move = {{ scope = "move:{{source}}", unscoped = "destination" }}'
    await check(folder, table)
    with raises(BadInput, "mcp_failed", match="[Rr]edirect"):
        await check(folder, table.replace("/mcp", "/moved"))
    with raises(BadInput, "bad_config", match="Only a server with a `command` has `network`"):
        await check(folder, f"{table}\nnetwork = false")
    with raises(BadInput, "bad_task", match="UNSET is not set"):
        await check(folder, table.replace("THINGS_TOKEN", "UNSET"))
    monkeypatch.setenv("THINGS_TOKEN", "wrong")
    with raises(BadInput, "mcp_failed", match="401, so check `token_env`"):
        await check(folder, table)


def test_a_token_never_leaves_the_machine_unencrypted():
    table = {"url": "http://server.invalid", "token_env": "TOKEN", "tools": {"t": "t"}}
    with pytest.raises(ValueError, match="unencrypted"):
        McpTable.model_validate(table)  # which only parses it
