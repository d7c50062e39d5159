"""Tasks that are ordinary functions, or that take a JSON Schema."""

import asyncio
import functools
import json
import os
import socket
import sys
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import AfterValidator, BaseModel, Field

from algochat import Agent, BadInput, Call, Refused, Rule, TaskFailed, sync
from algochat.threads import portal
from tests.delegation.team import Edit, pending, posted, refusal
from tests.support import eventually, raises

if TYPE_CHECKING:
    import algochat

RESIZE = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "width": {"$ref": "#/$defs/size", "default": 100}},
    "required": ["path"],
    "additionalProperties": False,
    "$defs": {"size": {"type": "integer", "minimum": 1}},
}


@dataclass
class Point:
    x: int
    y: int


class Gate:
    """Holds a thread until the test lets it go on."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def wait(self):
        self.reached.set()
        assert self.opened.wait(60)


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.opened.set()


@pytest.fixture
def ask(team):
    return lambda task, **arguments: team.coder.ask(
        team.worker.address, task, arguments, grant=team.narrow
    )


def outcomes(agent):
    return [decision.outcome for decision in agent.audit()]


async def test_parameters_are_arguments_with_or_without_async_or_a_call(team, ask):
    task = team.worker.task(scope="edit:{path}")

    @task
    def plain(path: str, width: int = 100) -> str:
        return f"{path} {width}"

    @task
    async def awaited(path: str, *, width: int = 100):
        return f"{path} {width}"

    @task
    def first(call: sync.Call, path: "str", /, width: int = 100):
        return f"{call.arguments.path} {width}"

    @task
    async def last(path: str, width: int = 100, *, context: "algochat.Call"):
        return f"{context.scopes[0][5:]} {width}"

    for name in ("plain", "awaited", "first", "last"):
        assert await ask(name, path="auth/login.py") == "auth/login.py 100"
        assert await ask(name, path="auth/login.py", width=5) == "auth/login.py 5"
        assert (await refusal(ask(name, path="billing.py"))).code == "out_of_scope"
    for wrong, place in [({"width": "wide"}, "width"), ({"widht": 5}, "widht")]:
        error = await refusal(ask("plain", path="auth/login.py", **wrong))
        assert (error.code, error.message.split(":")[0]) == (
            "bad_arguments",
            f"Bad argument {place}",
        )
    listed = {task.name: task for task in await team.human.tasks(team.worker.address)}
    assert list(listed["last"].arguments["properties"]) == ["path", "width"]
    assert listed["plain"].result == {"type": "string"}


async def test_a_model_takes_all_the_arguments_unless_it_is_one_among_several(team, ask):
    task = team.worker.task(scope="edit:auth/login.py")

    @task
    def whole(args: Edit, c):
        return [args.path, c.task]

    @task
    def named(*, edit: Edit):
        return edit.path

    @task
    def several(edit: Edit, at: Point):
        return [edit.path, at.x + at.y]

    @task
    def nothing():
        return "ran"

    assert await ask("whole", path="a") == ["a", "whole"]
    assert await ask("named", edit={"path": "a"}) == "a"
    assert await ask("several", edit={"path": "a"}, at={"x": 1, "y": 2}) == ["a", 3]
    assert await ask("nothing") == "ran"


@pytest.mark.filterwarnings("error::UserWarning")
async def test_a_parameter_may_have_a_name_that_a_model_has_too(team, ask):
    @team.worker.task(scope="edit:{schema}")
    def dump(schema: str, keys: list[str], json: bool, copy: int = 1, model_name: str = "m"):
        return [schema, keys, json, copy, model_name]

    given = {"schema": "auth/login.py", "keys": ["k"], "json": True}
    assert await ask("dump", **given) == ["auth/login.py", ["k"], True, 1, "m"]
    assert (await refusal(ask("dump", schema="auth/login.py", keys=[]))).code == "bad_arguments"


async def test_a_parameters_validator_runs_only_after_the_grant_has_passed(team, ask):
    seen = []
    noted = AfterValidator(lambda path: seen.append(path) or path)

    @team.worker.task(scope="edit:{path}")
    def resize(path: Annotated[str, noted], width: int = Field(100, gt=0)):
        return width

    assert (await refusal(ask("resize", path="billing.py"))).code == "out_of_scope"
    assert seen == []
    assert await ask("resize", path="auth/login.py") == 100
    assert (await refusal(ask("resize", path="auth/login.py", width=0))).code == "bad_arguments"


async def test_partials_callable_objects_and_decorated_functions_are_tasks(team, ask):
    def scale(factor: int, by: int):
        return factor * by

    class Adder:
        async def __call__(self, by: int):
            return by + 1

    @functools.wraps(scale)
    def logged(*args, **options):
        return scale(*args, **options)

    for name, function in [("a", functools.partial(scale, 3)), ("b", Adder()), ("c", logged)]:
        team.worker.add_task(name, function=function, scope="edit:auth/login.py")
    assert [await ask("a", by=2), await ask("b", by=2), await ask("c", factor=4, by=2)] == [6, 3, 8]


def mistakes():
    class Local(BaseModel): ...

    async def fine(path: str): ...
    def untyped(path): ...
    def untyped_second(args: Edit, width=3): ...
    def starred(*paths: str): ...
    def unknown(args: "Local"): ...
    def opaque(link: socket.socket): ...
    def private(_path: str): ...
    def reserved(model_config: str): ...
    def twice(one: Call, other: Call): ...
    async def blocking(call: sync.Call): ...
    def unstoppable(path: str): ...
    def listed(path: list[str]): ...
    def named(path, width): ...
    def whole(arguments): ...
    def generator():
        yield

    def schema(**keys):
        return {"schema": RESIZE | keys}

    return [
        (untyped, {}, "`path` of untyped has no type. Give it one"),
        (untyped_second, {}, "`width` of untyped_second has no type"),
        (starred, {}, "Name each parameter"),
        (unknown, {}, "type Local, which cannot be found"),
        (opaque, {}, "`link` of opaque has a type that JSON cannot carry"),
        (private, {}, "Rename it"),
        (reserved, {}, "Rename it"),
        (twice, {}, "Remove `other`"),
        (blocking, {}, "Use `algochat.Call`"),
        (generator, {}, "no `yield`"),
        (functools.wraps(fine)(lambda path: fine(path)), {}, "Make the wrapper `async def`"),
        (unstoppable, {"timeout": 5}, "could not stop it"),
        (listed, {"scope": "edit:{path}"}, "cannot hold a JSON array"),
        (listed, {"spends": "path"}, "no whole number"),
        (named, schema(), "takes its arguments as one value"),
        (whole, {"schema": "{}"}, "neither a model nor a schema"),
        (whole, schema(type="array"), "describes an object"),
        (whole, schema(required="path"), r"wrong at \$.required"),
        (whole, schema(default={1}), "is not JSON"),
        (whole, schema(properties={"path": {"pattern": "("}}), "wrong at"),
        (whole, schema(**{"$defs": {}}), "refers to '#/.defs/size'"),
        (whole, schema(required=[]) | {"scope": "edit:{path}"}, "under `required`"),
    ]


@pytest.mark.parametrize(("function", "options", "words"), mistakes())
def test_a_mistake_is_refused_when_it_is_declared(function, options, words):
    with raises(BadInput, "bad_task", words):
        Agent("worker").task(**{"scope": "edit"} | options)(function)


def test_a_scope_names_only_parameters():
    with raises(BadInput, "bad_scope", "Use one of: path"):

        @Agent("worker").task(scope="edit:{call}")
        def edit(path: str, call: Call): ...


async def test_a_schema_checks_the_arguments_and_fills_in_defaults(team, ask):
    @team.worker.task(scope="edit:{path}", schema=RESIZE)
    def resize(arguments: dict, call):
        return arguments

    assert await ask("resize", path="auth/login.py") == {"path": "auth/login.py", "width": 100}
    for arguments, code, words in [
        ({"path": "billing.py"}, "out_of_scope", "edit:billing.py"),
        ({"path": ["auth/login.py"]}, "bad_scope", "one thing"),
        ({}, "bad_arguments", "path"),
        ({"path": "auth/login.py", "width": 0}, "bad_arguments", "width: 0 is less than"),
        ({"path": "auth/login.py", "width": "x" * 500}, "bad_arguments", "type: 'integer'"),
        ({"path": "auth/login.py", "widht": 5}, "bad_arguments", "widht"),
    ]:
        error = await refusal(ask("resize", **arguments))
        assert (error.code, words in error.message) == (code, True), error
    listed = {task.name: task for task in await team.human.tasks(team.worker.address)}
    assert listed["resize"].arguments == RESIZE


async def test_approvers_and_a_pulled_call_see_a_schemas_defaults(team):
    worker, human = team.worker, team.human
    human.trust(worker.address)
    worker.add_task("resize", RESIZE, scope="edit:{path}")
    worker.set_policy([Rule(scope="edit", action="review", approvers=[human.address])])
    options = {"grant": team.narrow, "wait_for_approval": False}
    sent = {"path": "auth/login.py"}
    request = await pending(team.coder.ask(worker.address, "resize", sent, **options))
    [review] = await human.reviews()
    assert json.loads(review.arguments) == sent | {"width": 100}
    await human.approve(review)
    call = await worker.next_task(30)
    await call.finish(call.arguments)
    assert await team.coder.wait(request) == sent | {"width": 100}


async def test_a_schema_never_fetches_a_document(tmp_path):
    fetched = []

    async def serve(request):
        fetched.append(request.path)
        return web.json_response({})

    app = web.Application()
    app.router.add_get("/{any:.*}", serve)
    (file := tmp_path / "part.json").write_text("{}")
    async with TestServer(app) as server:
        url = str(server.make_url("/part.json"))
        for schema in [
            {"$ref": url},
            {"$ref": file.as_uri()},
            {"$schema": url},
            {"$id": url, "properties": {"a": {"$ref": "other.json"}}},
            {"properties": {"a": {"items": {"$dynamicRef": f"{url}#a"}}}},
            {"$ref": "#/elsewhere", "elsewhere": {"$ref": url}},
        ]:
            with raises(BadInput, "bad_task", "not a part of it|is not known"):
                await asyncio.to_thread(Agent("worker").add_task, "t", schema, scope="t")
    assert fetched == []


async def test_a_schema_of_an_older_draft_with_recursion_and_long_lists(team):
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"inner": {"$ref": "#"}, "rows": {"uniqueItems": True}},
    }
    team.worker.add_task("count", schema, lambda arguments: "ok", contacts=True)
    count = functools.partial(team.worker.perform, "count", caller=team.human.address)
    # Comparing each pair of these would take minutes.
    assert await count({"inner": {"rows": [{"n": n} for n in range(20_000)]}}) == "ok"
    assert await count({"rows": [1, True, "1", 1.5]}) == "ok"
    with raises(Refused, "bad_arguments", "inner.rows: It has the same item twice"):
        await count({"inner": {"rows": [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]}})


async def test_plain_tasks_hold_up_neither_the_agent_nor_each_other(team, ask):
    everyone = threading.Barrier(min(32, (os.cpu_count() or 1) + 4) + 1)  # over asyncio's pool

    @team.worker.task(contacts=True)
    def meet():
        return everyone.wait(60)

    perform = functools.partial(team.worker.perform, "meet", caller=team.human.address)
    waiting = [asyncio.create_task(perform()) for _ in range(everyone.parties - 1)]
    await eventually(lambda: everyone.n_waiting == len(waiting))
    assert await team.edit() == {"edited": "auth/login.py"}
    assert sorted(await asyncio.gather(*waiting, perform())) == list(range(everyone.parties))


async def test_a_plain_task_uses_its_call_without_await(team, ask):
    @team.worker.task(scope="edit:auth/login.py")
    def step(what: str, call: sync.Call):
        if what == "fail":
            raise call.failure("no_luck", "It went wrong", "Try later")
        if what == "exit":
            sys.exit(1)
        if what == "stop":
            raise StopIteration
        call.require(what)
        return [call.caller, call.grant.id, team.worker.is_deputy]

    assert await ask("step", what="edit:auth/login.py") == [
        team.coder.address,
        team.narrow.id,
        True,
    ]
    assert (await refusal(ask("step", what="push:main"))).code == "out_of_scope"
    for what, code in [("fail", "no_luck"), ("exit", "task_failed"), ("stop", "task_failed")]:
        with raises(TaskFailed, code):
            await ask("step", what=what)


async def test_a_timeout_is_reported_only_once_the_thread_has_stopped(
    team, ask, gate, caplog, monkeypatch
):
    monkeypatch.setattr(portal, "SLOW_STOP_SECONDS", 0)
    steps = []

    @team.worker.task(scope="edit:auth/login.py", timeout=0.01)
    def slow(call: sync.Call):
        gate.wait()
        for use in (call.check, lambda: call.require("edit:auth/login.py")):
            try:
                use()
            except asyncio.CancelledError:
                steps.append("told")
        call.check()
        steps.append("went on")

    asking = await posted(team.coder, ask("slow"))
    await eventually(lambda: "'slow' was asked to stop and is still running" in caplog.text)
    assert (asking.done(), outcomes(team.worker)) == (False, ["allowed"])
    gate.opened.set()
    with raises(TaskFailed, "task_timeout"):
        await asking
    assert (steps, outcomes(team.worker)) == (["told", "told"], ["allowed", "failed"])


async def test_work_that_finishes_after_its_timeout_gives_its_result(
    team, ask, gate, caplog, monkeypatch
):
    monkeypatch.setattr(portal, "SLOW_STOP_SECONDS", 0)

    @team.worker.task(scope="edit:auth/login.py", timeout=0.01)
    def slow(call):
        gate.wait()
        return "finished"

    asking = await posted(team.coder, ask("slow"))
    await eventually(lambda: "still running" in caplog.text)
    gate.opened.set()
    assert (await asking, outcomes(team.worker)) == ("finished", ["allowed", "done"])


async def test_a_timeout_interrupts_a_call_that_is_waiting(team, ask):
    @team.worker.task(scope="edit:auth", timeout=0.2)
    def propose(call: sync.Call):
        sync.blocking(team.worker).receive()

    with raises(TaskFailed, "task_timeout"):
        await team.lead.ask(team.worker.address, "propose", grant=team.wide)


@pytest.mark.parametrize("heeds", [False, True])
async def test_a_stopping_agent_waits_for_the_thread_and_tells_what_it_did(
    team, ask, gate, caplog, monkeypatch, heeds
):
    monkeypatch.setattr(portal, "SLOW_STOP_SECONDS", 0)

    @team.worker.task(scope="edit:auth/login.py")
    def slow(call):
        gate.wait()
        return call.check() if heeds else "finished"

    asking = await posted(team.coder, ask("slow"))
    await eventually(gate.reached.is_set)
    restart = asyncio.create_task(team.restart())
    await eventually(lambda: "still running" in caplog.text)
    assert not restart.done()
    gate.opened.set()
    await restart
    if heeds:
        with raises(TaskFailed, "interrupted"):
            await asking
    else:
        assert await asking == "finished"
    assert outcomes(team.worker) == ["allowed", "interrupted" if heeds else "done"]


async def test_a_forked_child_is_told_that_it_cannot_use_the_call(team, ask):
    @team.worker.task(scope="edit:auth/login.py")
    def split(call):
        if not (child := os.fork()):
            try:
                with raises(BadInput, "forked"):
                    call.require("edit:auth/login.py")
                os._exit(7)
            finally:
                os._exit(1)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert await ask("split") == 7
