"""What a model may do for a caller, through the official client."""

import asyncio

import pytest
from pydantic import BaseModel

from algochat import Identity, Refused
from tests.cli.shell import piped
from tests.cli.test_mcp import served
from tests.support import raises

TASK = '[tasks.edit]\nscope = "edit:{path}"\narguments = { path = "text" }\n'
COUNCIL = """
name = "c"
seat = [{ name = "a", function = "judge.py:f" }, { name = "b", command = ["sh", "bin/mind.sh"] }]
"""


class Nothing(BaseModel):
    pass


@pytest.fixture
async def me(here):
    return (await piped("init", "me", "--json")).json["address"]


@pytest.fixture
async def human(me, start):
    human = await start("human", identity=Identity.generate())
    await piped("trust", "add", human.address)
    return human


@pytest.fixture
def config(tmp_path):
    (folder := tmp_path / "work").mkdir()
    (folder / "bin").mkdir()
    (folder / "bin/mind.sh").touch()
    (folder / "council.toml").write_text(COUNCIL)
    (config := folder / "mcp.toml").write_text(f'council = "council.toml"\n{TASK}')
    return config


async def test_a_held_task_lends_only_what_its_caller_passed_on(me, human, start, config):
    intern, prod = [await start(name, identity=Identity.generate()) for name in ("intern", "prod")]
    ran = []

    async def run(args, call):
        ran.append(call.task)

    for name in ("deploy", "lint", "restart"):
        prod.add_task(name, Nothing, run, scope=name)
    prod.add_task("note", Nothing, run, public=True)
    intern.add_task("clarify", Nothing, run, public=True)
    prod.trust_root(human.address)
    prod.trust_root(me, ["restart"])
    prod.trust(me)
    own, weak = human.grant(me, ["deploy"]), human.grant(intern.address, ["edit:docs", "lint"])
    to = {"to": prod.address, "timeout": 30}

    async with served("--config", config) as model:
        await model("grant_add", grant=str(own))
        asking = asyncio.create_task(
            intern.ask(me, "edit", {"path": "docs"}, grant=weak, pass_on=["lint"])
        )
        work = await model("task_next", timeout=60)
        assert work["passed_scopes"] == ["lint"]
        narrow = {"holder": intern.address, "scopes": ["deploy"], "send": True}
        for tool, arguments in [
            ("ask", to | {"task": "deploy", "grant": own.id}),
            ("ask", to | {"task": "deploy", "grant": str(own)}),
            ("task_list", {"of": prod.address, "grant": own.id}),
            ("grant_narrow", narrow),
            ("grant_narrow", narrow | {"parent": own.id}),
        ]:
            error = (await model(tool, **arguments))["error"]
            assert (error["code"], "passed_grant" in error["fix"]) == ("no_grant", True), arguments
        assert await model.refused("send", to=prod.address, text="Deploy") == "task_held"
        for tool, arguments in [
            ("ask", to | {"task": "deploy"}),
            ("ask", to | {"task": "restart"}),  # for which this agent is a root
            ("ask", to | {"task": "note"}),  # which is public
            ("council_run", {"question": "Deploy?"}),
            ("room_create", {"members": [prod.address]}),
            ("room_post", {"room": prod.address, "text": "Deploy"}),
            ("memory_set", {"key": "k", "text": "Deploy", "room": prod.address}),
            ("memory_promote", {"key": "k"}),
            ("memory_forget", {"key": "k"}),
            ("grant_add", {"grant": str(own)}),
        ]:
            assert await model.refused(tool, **arguments) == "task_held", tool

        passed = work["passed_grant"]
        assert await model.refused("ask", task="deploy", grant=passed, **to) == "out_of_scope"
        await model("ask", task="lint", grant=passed, **to)
        assert "grant" in await model(
            "grant_narrow", holder=prod.address, scopes=["lint"], parent=passed
        )
        assert "txid" in await model("send", to=intern.address, text="Nearly done")
        await model("ask", to=intern.address, task="clarify", timeout=30)
        assert ran == ["lint", "clarify"]

        await model("task_finish", task_id=work["task_id"])
        await asking
        for task in ("deploy", "restart"):
            await model("ask", task=task, **to)
        assert ran == ["lint", "clarify", "deploy", "restart"]


async def test_a_path_that_cannot_be_checked_is_refused_and_leaves_no_task_held(me, human, config):
    config.write_text('[tasks.edit]\nscope = "edit"\narguments = { path = "path" }\n')
    async with served("--config", config) as model:
        taking = asyncio.create_task(model("task_next", timeout=60))
        with pytest.raises(Refused):
            await human.ask(me, "edit", {"path": "é" * 140}, timeout=20)
        asking = asyncio.create_task(human.ask(me, "edit", {"path": "notes.txt"}))
        await model("task_finish", task_id=(await taking)["task_id"])
        await asking
        own = human.grant(me, ["lint"])
        await model("grant_add", grant=str(own))
        assert "grant" in await model("grant_narrow", holder=human.address, scopes=["lint"])


async def test_no_argument_names_the_agents_own_files(me, human, config):
    async with served("--config", config) as model:
        taking = asyncio.create_task(model("task_next", timeout=60))
        for path in ("mcp.toml", "council.toml", "judge.py", "json.py", "bin/mind.sh"):
            with pytest.raises(Refused) as caught:
                await human.ask(me, "edit", {"path": path})
            assert caught.value.code == "private_path"
        asking = asyncio.create_task(human.ask(me, "edit", {"path": "notes.txt"}))
        await model("task_finish", task_id=(await taking)["task_id"], result="done")
        assert await asking == "done"


@pytest.mark.usefixtures("me")
async def test_a_file_takes_back_only_the_policy_that_it_set(config):
    async def stored_after(file, text):
        file.write_text(text)
        async with served("--config", file) as model:
            await model("inbox")
        shown = (await piped("policy", "show", "--json")).json
        return [policy["default"] for policy in shown["policies"]]

    assert await stored_after(config, 'default_action = "block"') == ["block"]
    assert await stored_after(config.with_name("other.toml"), TASK) == ["block"]
    assert await stored_after(config, TASK) == []


async def test_an_argument_needs_only_its_type(me, human, config):
    config.write_text('[tasks.page]\nscope = "read"\narguments = { n = "number", why = "text" }\n')
    async with served("--config", config) as model:
        for n, why in ((-3, ""), ("3", "a\0b"), (3.0, "long " * 2000)):
            taking = asyncio.create_task(model("task_next", timeout=60))
            with raises(Refused, "bad_arguments"):
                await human.ask(me, "page", {"n": 1.5, "why": why}, timeout=20)
            asking = asyncio.create_task(human.ask(me, "page", {"n": n, "why": why}))
            work = await taking
            assert work["arguments"] == {"n": int(n), "why": why}
            await model("task_finish", task_id=work["task_id"], result="done")
            assert await asking == "done"
