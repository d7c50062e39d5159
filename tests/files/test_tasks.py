"""Files as arguments and results, from Python, the command line and MCP."""

import asyncio
import hashlib
import json
import os
from base64 import b64encode

import pytest
from pydantic import BaseModel
from pydantic_core import to_json

from algochat import BadData, BadInput, Call, File, Identity, Refused, Rule, TaskFailed
from tests.cli.shell import piped
from tests.cli.test_mcp import served
from tests.support import raises

PLAN = File("plan é.pdf", os.urandom(30_000))
STAMPED = File("stamped plan é.pdf", PLAN.data[::-1])


class Book(BaseModel):
    title: str
    pages: list[File]


def stamp(document: File) -> File:
    return File(f"stamped {document.name}", document.data[::-1])


async def bind(title: str, pages: list[File]) -> Book:
    return Book(title=title, pages=pages)


async def fill(size: int, count: int = 1) -> list[File]:
    return [File("zeros", bytes(size))] * count


def offer(agent):
    for function in (stamp, bind, fill):
        agent.task(contacts=True)(function)
    return agent


@pytest.fixture
async def worker(here, start):
    """It has tasks, and is a contact of the command line's agent, which is called `me`."""
    me = (await piped("init", "me", "--json")).json["address"]
    worker = offer(await start("worker", identity=Identity.generate()))
    worker.trust(me, "me")
    await piped("contact", "add", worker.address, "worker")
    return worker


async def test_files_go_both_ways_for_the_fee_of_their_bytes(alice, bob):
    offer(bob)
    book = Book(title="t", pages=[PLAN, File("empty", b""), File("a.txt", b"hi")])
    assert await alice.ask(bob.address, "bind", book, returns=Book) == book
    assert await alice.ask(bob.address, "bind", book) == dict(book)
    before = [agent.spending()[1] for agent in (alice, bob)]
    job = await alice.start(bob.address, "stamp", {"document": PLAN})
    assert await job.result(returns=File) == await job.result() == STAMPED
    most = await alice.price(PLAN.data + bytes(2000))
    assert most < await alice.price(b64encode(PLAN.data))
    for agent, spent in zip((alice, bob), before, strict=True):
        assert 0 < agent.spending()[1] - spent <= most
    assert await bob.perform("stamp", {"document": PLAN}, caller=alice.address) == STAMPED


async def test_names_types_and_sizes_are_checked_on_both_sides(alice, bob):
    async def raw() -> dict:
        return {"algochat_file": 1, "name": "../../.ssh/config", "base64": "aGk="}

    offer(bob).task(contacts=True)(raw)
    assert await alice.ask(bob.address, "raw") == File("config", b"hi")
    book = await alice.ask(bob.address, "bind", {"title": "t", "pages": [await raw()]})
    assert book["pages"] == [File("config", b"hi")]
    with raises(Refused, "bad_arguments", match="not a file"):
        await alice.ask(bob.address, "stamp", {"document": "/etc/passwd"})
    with raises(BadData, "bad_result"):
        await alice.ask(bob.address, "fill", {"size": 1}, returns=File)
    with raises(TaskFailed, "too_large"):
        await alice.ask(bob.address, "fill", {"size": 1 << 20})
    before = alice.spending()
    for size in ((1 << 20) - 120, 1 << 20, 10 << 20):
        with raises(BadInput, "too_large"):
            await alice.ask(bob.address, "stamp", {"document": File("big", bytes(size))})
    assert alice.spending() == before


async def test_a_name_that_no_scope_can_hold_is_refused_with_its_cause(alice, bob):
    bob.trust_root(alice.address)

    @bob.task(scope="write:docs")
    async def write(file: File, call: Call) -> str:
        await call.require(f"write:docs/{file.name}")
        return file.name

    assert await alice.ask(bob.address, "write", {"file": File("e\u0301", b"")}) == "é"
    with raises(Refused, "bad_scope", "two hex digits"):
        await alice.ask(bob.address, "write", {"file": File("my%20plan.pdf", b"")})


async def test_an_approval_and_a_receipt_are_tied_to_the_bytes(start, alice, bob):
    ada = await start("ada")
    ada.trust(bob.address)
    bob.trust_root(alice.address)
    bob.task(scope="stamp")(stamp)
    bob.set_policy([Rule(scope="stamp", action="review", approvers=(ada.address,))])
    job = await alice.start(bob.address, "stamp", {"document": PLAN})
    async with asyncio.timeout(30):
        while not (reviews := await ada.reviews()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    about = {"name": PLAN.name, "media_type": "application/pdf", "size_bytes": 30_000}
    assert json.loads(reviews[0].arguments) == {"document": about | {"sha256": PLAN.sha256}}
    await ada.approve(reviews[0])
    assert await job.result() == STAMPED
    sent = hashlib.sha256(to_json({"document": PLAN})).hexdigest()
    assert {receipt.arguments_sha256 for receipt in bob.audit()} == {sent}


async def test_ask_attaches_and_saves(worker, tmp_path):
    (out := tmp_path / "out").mkdir()
    path = PLAN.save(tmp_path)
    stamping = ("ask", "worker", "stamp", "--attach", f"document={path}")
    shown = (await piped(*stamping)).out
    assert "stamped plan é.pdf (application/pdf, 30,000 bytes)" in shown
    assert "--save" in shown
    [saved] = (await piped(*stamping, "--save", out, "--json")).json["files"]
    assert File.read(saved["path"]) == STAMPED
    pages = ("--attach", f"pages[]={path}") * 2
    bound = await piped("ask", "worker", "bind", '{"title": "t"}', *pages, "--json")
    assert Book(**bound.json["result"]).pages == [PLAN, PLAN]
    for wrong, code in [
        (("--save", out / "missing"), "bad_file"),
        (("--attach", path), "usage"),
        (pages * 50, "too_large"),
        (("--attach", f"document[]={path}"), "usage"),
    ]:
        assert (await piped(*stamping, *wrong, "--json")).code == code
    assert len(await worker.jobs.list()) == 3
    many = ("ask", "worker", "fill", '{"size": 0, "count": 101}', "--save", out, "--json")
    assert (await piped(*many)).code == "too_large"
    assert list(out.iterdir()) == [out / STAMPED.name]


async def test_a_model_asks_and_works_with_files(worker, tmp_path):
    for folder in ("in", "out"):
        (tmp_path / folder).mkdir()
    (config := tmp_path / "mcp.toml").write_text(
        '[files]\nsend = "out"\nsave = "in"\n'
        '[tasks.read]\nscope = "read"\narguments = { document = "file" }'
    )
    PLAN.save(tmp_path / "out")
    await piped("trust", "add", worker.address)
    call = {"to": "worker", "task": "stamp"}
    async with served("--config", config) as model:
        assert await model.refused("ask", **call, attach=["document=../mcp.toml"]) == "bad_file"
        assert await model.refused("ask", **call, save=str(tmp_path)) == "usage"
        answer = await model("ask", **call, attach=[f"document={PLAN.name}"])
        assert len(json.dumps(answer)) < 1000
        assert answer["files"][0]["path"] == str(tmp_path / "in" / STAMPED.name)

        job = await worker.start("me", "read", {"document": File("../a.txt", b"hi")})
        work = await model("task_next")
        [file] = work["files"]
        assert (file["text"], file["path"]) == ("hi", str(tmp_path / "in" / "a.txt"))
        finish = {"task_id": work["task_id"]}
        assert await model.refused("task_finish", **finish, attach=str(config)) == "bad_file"
        await model("task_finish", **finish, attach=PLAN.name)
        assert await job.result() == PLAN

        (tmp_path / "in").rename(tmp_path / "moved")
        job = await worker.start("me", "read", {"document": PLAN})
        assert await model.refused("task_next") == "bad_file"
        assert (await model("task_unfinished"))["tasks"] == []
        with raises(TaskFailed, "task_failed", "could not be saved"):
            await job.result()
    async with served() as model:
        assert await model.refused("ask", **call, attach=[f"document={config}"]) == "usage"
        answer = await model("ask", to="worker", task="fill", arguments={"size": 1})
        assert answer["files"][0]["path"] is None
        tasks = {task["name"]: task for task in (await model("task_list", of="worker"))["tasks"]}
        assert "base64" in tasks["stamp"]["result"]["properties"]
