"""What a client of `Gateway` gets, when all goes well and when it does not."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import httpx
import pytest
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    Part,
    TaskState,
)
from a2a.utils import errors
from aiohttp import web

from algochat import BadInput, Call, File, Job, TaskFailed
from algochat.a2a import Gateway
from algochat.a2a.gateway import card, delivery, guard, handler, tasks
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import Answer
from tests.a2a.callers import TRANSPORTS, Work, call, calling, code, request, result, said, state
from tests.jobs.conftest import prompt
from tests.support import eventually, raises, send_raw, sent_by, unreachable_for_posts

__all__ = ["prompt"]
CARD = "/.well-known/agent-card.json"


async def down(request, forward):
    return web.Response(status=503)


@pytest.fixture
def work(alice, bob, prompt):
    alice.trust(bob.address)
    return Work(bob)


@pytest.fixture
async def connect(alice, bob, work, monkeypatch):
    """Starts a gateway from alice to bob, and gives a caller of it."""
    monkeypatch.setattr(card, "WAIT_SECONDS", 0.5)
    async with AsyncExitStack() as stack:

        async def connect(agent=alice, way=(), **options):
            await stack.aclose()  # the one before
            gateway = await stack.enter_async_context(Gateway(agent, bob.address, **options))
            return await stack.enter_async_context(calling(gateway.url, gateway.token, *way))

        yield connect


@pytest.fixture
async def caller(connect):
    return await connect()


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_client_of_version_0_3(connect, work, transport):
    caller = await connect(way=(transport, "0.3"))
    work.go.set()
    *_, asked = [event async for event in caller.stream(call("build"))]
    assert state(asked.status_update) == "INPUT_REQUIRED"
    assert result(await caller.send("old", task=asked.status_update.task_id)) == "Built old"
    assert result(await caller.send(call("add", a=1, b=2))) == 3
    assert result(await caller.send(call("shout", page=File("a", b"x")))).data == b"X"


async def test_private_tasks_are_on_the_card_only_with_the_token(caller, bob, network, alice):
    await bob.publish()
    before = await sent_by(network, alice)
    async with httpx.AsyncClient(trust_env=False) as stranger:
        public = (await stranger.get(caller.http.base_url.join(CARD))).json()
    assert [skill["id"] for skill in public["skills"]] == ["sell", "algochat:message"]
    assert "Price: 0.10" in public["skills"][0]["description"]
    assert public["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"

    private = await caller.client.get_extended_agent_card(GetExtendedAgentCardRequest())
    skills = {skill.id: skill for skill in private.skills}
    schema = json.loads(skills["add"].description.partition("JSON Schema: ")[2])
    assert schema["required"] == ["a", "b"]
    assert await sent_by(network, alice) == before
    assert result(await caller.send(skills["add"].examples[0])) == 2
    assert (
        result(await caller.send(skills["shout"].examples[0], File("notes.txt", b"a"))).data == b"A"
    )


async def test_the_card_of_an_agent_that_is_away(connect, bob):
    await bob.__aexit__()
    first = await connect()
    assert first.card.name == "bob"
    assert "has not listed its tasks" in first.card.description
    await bob.__aenter__()
    while "Adds two numbers" not in (await first.http.get(CARD)).text:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    await bob.__aexit__()
    assert "add" in [skill.id for skill in (await connect()).card.skills]


async def test_private_tasks_stay_on_the_card_while_a_seller_is_away(connect, bob, monkeypatch):
    await bob.publish()
    first = await connect()
    while "Adds two numbers" not in (await first.http.get(CARD)).text:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    await bob.__aexit__()
    monkeypatch.setattr(card, "FRESH_SECONDS", 1)
    monkeypatch.setattr(card, "WAIT_SECONDS", 3)
    assert "add" in [skill.id for skill in (await connect()).card.skills]


async def test_a_schema_that_refers_to_itself_still_gives_a_card(connect, bob):
    fields = {name: {"$ref": "#/$defs/tree"} for name in "abc"}
    tree = {"type": "object", "properties": fields, "required": list(fields)}
    bob.add_task("tree", tree | {"$defs": {"tree": tree}}, lambda _: 1, contacts=True)
    [skill] = [skill for skill in (await connect()).card.skills if skill.id == "tree"]
    assert len(skill.examples[0]) < 2000


async def test_each_message_gets_its_own_reply_and_other_mail_stays(caller, alice, bob):
    asking = asyncio.gather(*(caller.send(f"Question {n}") for n in range(3)))
    heard = [await bob.receive(30) for _ in range(3)]
    await bob.send(alice.address, "Something else")
    for message in reversed(heard):
        await message.reply(f"Answer to {message.text}")
    assert list(map(result, await asking)) == [f"Answer to Question {n}" for n in range(3)]
    with alice.unread() as unread:
        assert [message.text for message in unread] == ["Something else"]


async def test_a_reply_that_another_program_took_is_still_the_answer(alice, bob, connect):
    async with (
        Gateway(alice, bob.address) as gateway,
        calling(gateway.url, gateway.token) as caller,
    ):
        task = await caller.send("Send the plan", wait=False)
    await (await bob.receive(30)).reply(File("plan.pdf", b"\xff"))
    await alice.receive(30)
    async with (
        Gateway(alice, bob.address) as gateway,
        calling(gateway.url, gateway.token) as caller,
    ):
        assert result(await caller.until(task, "COMPLETED")) == File("plan.pdf", b"\xff")


async def test_a_retry_starts_and_pays_for_nothing_more(connect, work, bob):
    await bob.publish()
    caller = await connect(allowance="1 ALGO")
    retries = await asyncio.gather(*(caller.send(call("sell"), id_="one") for _ in range(5)))
    assert {(task.id, result(task)) for task in retries} == {(retries[0].id, "sold")}
    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await caller.send(call("add", a=1, b=1), id_="one")
    assert work.runs == ["sell"]


async def test_with_no_allowance_no_price_is_paid(caller, work, bob):
    await bob.publish()
    task = await caller.send(call("sell"))
    assert (state(task), code(task), work.runs) == ("REJECTED", "price_too_high", [])
    assert "--allowance" in said(task)


async def test_an_answer_goes_only_to_the_question_that_was_shown(caller, alice, bob):
    @bob.task(contacts=True)
    async def quiz(call: Call) -> list[str]:
        return [await call.question(text) for text in ("Keep?", "Delete?", "Sure?")]

    task = await caller.send(call("quiz"))
    job = await alice.jobs.get(task.metadata["job"])
    await job.answer("from the command line")
    while said(await caller.until(task, "INPUT_REQUIRED")) != "Delete?":  # as another client looks
        pass
    for _ in range(2):
        with pytest.raises(errors.UnsupportedOperationError, match=r"Delete\?"):
            await caller.send("yes, keep", task=task.id, id_="stale")
    for _ in range(2):
        assert said(await caller.send("no", task=task.id, id_="retried")) == "Sure?"
    with pytest.raises(errors.UnsupportedOperationError):
        await caller.send("yes", task=task.id, metadata=task.status.message.metadata)
    assert result(await caller.send("sure", task=task.id)) == [
        "from the command line",
        "no",
        "sure",
    ]
    with pytest.raises(errors.UnsupportedOperationError, match="COMPLETED"):
        await caller.send("more", task=task.id)
    with pytest.raises(errors.TaskNotCancelableError):
        await caller.client.cancel_task(CancelTaskRequest(id=task.id))


async def test_a_client_that_leaves_loses_nothing(caller, work):
    leaving = asyncio.create_task(caller.send(call("build"), id_="left"))
    await eventually(lambda: work.runs)
    leaving.cancel()
    await eventually(lambda: not any("Starlette" in repr(task) for task in asyncio.all_tasks()))
    work.go.set()
    assert said(await caller.send(call("build"), id_="left")) == "Which name?"
    assert work.runs == ["build"]


async def test_a_message_that_is_unclear_sends_nothing(caller, network, alice, relay):
    file, before = File("a.txt", b"a"), await sent_by(network, alice)
    link = Part(url=f"{relay.algod_url}/file")
    for parts, error in [
        (['{"task": "add", "arguments": {"a": 1'], "not JSON"),
        (["{'task': 'add'}"], "not JSON"),
        ([{"a": 1, "b": 2}], "not one call"),
        ([{"task": "add", "args": {}}], "not one call"),
        ([call("sell"), call("sell")], "not one call"),
        ([{"task": "add", "arguments": [1]}], "not a JSON object"),
        (["but only if it is cheap", call("sell")], "beside its call"),
        ([call("shout"), file], "No argument names the file a.txt"),
        ([call("shout", page=file), file], "same name"),
        (["Read this", file], "only text"),
        ([call("shout"), link], "fetches none"),
        ([" "], "no text"),
        ([Part()], "empty"),
        (["x"] * 102, "up to 101 parts"),
    ]:
        with pytest.raises(errors.A2AError, match=error):
            await caller.send(*parts)
    pushing = request("Hello")
    pushing.configuration.task_push_notification_config.url = link.url
    with pytest.raises(errors.PushNotificationNotSupportedError):
        await anext(caller.client.send_message(pushing))
    task = await caller.send(call("shout", page=File("big", bytes(2 << 20))))
    assert (state(task), code(task)) == ("REJECTED", "too_large")
    assert (await sent_by(network, alice), relay.paths) == (before, [])
    assert result(await caller.send(f"```json\n{json.dumps(call('add', a=1, b=2))}\n```")) == 3


async def test_refusals_failures_and_odd_results(caller, bob):
    @bob.task(contacts=True)
    async def fail() -> None:
        raise OSError("The disk is full")

    task = await caller.send(call("fail"))
    assert (state(task), code(task)) == ("FAILED", "task_failed")
    assert task.status.message.metadata["fix"] in said(task)
    task = await caller.send(call("add", a="one"))
    assert (state(task), code(task)) == ("REJECTED", "bad_arguments")
    for text in (
        "null",
        '""',
        str(2**70),
        *('{"a":' * n + "1" + "}" * n for n in (24, 31, 45, 150)),
    ):
        value = result(await caller.send(call("parse", text=text)))
        assert value in (json.loads(text), json.dumps(json.loads(text)))


async def test_a_malformed_result_is_a_failed_task(caller, alice, bob, network):
    await bob.__aexit__()
    task = await caller.send(call("add", a=1, b=1), wait=False)
    answer = Payload(Kind.ANSWER, Answer(result=b"{").encode(), task.metadata["job"])
    await send_raw(network, bob, alice, answer)
    assert code(await caller.until(task, "FAILED")) == "bad_data"


async def test_an_overdue_job_is_cancelled_and_its_task_stays_failed(connect, alice, bob, work):
    @bob.task(contacts=True, must_finish=True)
    async def stubborn() -> str:
        await work.go.wait()
        return "late"

    async def ending(task):
        job = await alice.jobs.get(task.metadata["job"])
        async for update in job.updates(timeout=30):
            if update.finishing:
                work.go.set()
        return job.state

    caller = await connect(timeout=2)
    made = [await caller.send(call(name), wait=False) for name in ("build", "stubborn")]
    assert [await ending(task) for task in made] == ["cancelled", "done"]  # with no client looking
    caller = await connect()
    for task in [await caller.get(task) for task in made]:
        assert (state(task), code(task), len(task.artifacts)) == ("FAILED", "timeout", 0)
        assert f"algochat job show {task.metadata['job']}" in said(task)
        with pytest.raises(errors.TaskNotCancelableError):
            await caller.client.cancel_task(CancelTaskRequest(id=task.id))


async def test_a_cancel_that_is_owed_outlasts_a_restart(connect, alice, monkeypatch):
    caller = await connect(timeout=2)
    task = await caller.until(await caller.send(call("build"), wait=False), "WORKING")
    with monkeypatch.context() as patch:
        patch.setattr(Job, "cancel", lambda _: asyncio.Future())  # as if it died just then
        await caller.until(task, "FAILED")
    await connect()
    with raises(TaskFailed, "cancelled"):
        await (await alice.jobs.get(task.metadata["job"])).result(timeout=30)


async def test_answers_that_are_still_unread_are_not_overdue(connect, start, relay, bob, work):
    @bob.task(contacts=True)
    async def slow() -> str:
        await work.go.wait()
        return "in time"

    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    caller = await connect(carol, timeout=2)
    made = [await caller.send(part, wait=False) for part in (call("slow"), "Hello")]
    relay.algod = relay.indexer = down
    work.go.set()
    await (await bob.receive(30)).reply("in time")
    await asyncio.sleep(2.5)
    assert not {state(await caller.get(task)) for task in made} - {"SUBMITTED", "WORKING"}
    relay.algod = relay.indexer = None
    assert [result(await caller.until(task, "COMPLETED")) for task in made] == ["in time"] * 2


async def test_a_paid_job_is_not_cancelled_for_its_silence(connect, alice, bob, work, monkeypatch):
    @bob.task(public=True, price="0.005 ALGO")  # which is too little to pay for a status
    async def cheap() -> str:
        await work.go.wait()
        return "worth it"

    await bob.idle()
    monkeypatch.setattr(delivery, "GRACE_SECONDS", 0)
    task = await (await connect(start_within=2, allowance="1 ALGO")).send(call("cheap"))
    assert (state(task), code(task)) == ("FAILED", "timeout")
    await asyncio.sleep(1)
    work.go.set()
    assert await alice.wait(task.metadata["job"], timeout=30) == "worth it"
    assert f"algochat job wait {task.metadata['job']}" in said(task)


async def test_a_job_that_started_unseen_outlasts_an_outage(
    connect, start, relay, bob, work, monkeypatch
):
    @bob.task(contacts=True)
    async def slow() -> str:
        await work.go.wait()
        return "in time"

    for name in ("GRACE_SECONDS", "CATCH_UP_SECONDS", "RETRY_SECONDS"):
        monkeypatch.setattr(delivery, name, 0.2)
    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    caller = await connect(carol, start_within=3)
    await bob.__aexit__()
    task = await caller.send(call("slow"), wait=False)
    await carol.jobs.get(task.metadata["job"])
    relay.algod = relay.indexer = down
    await bob.__aenter__()
    await asyncio.sleep(4)
    work.go.set()
    relay.algod = relay.indexer = None
    assert result(await caller.until(task, "COMPLETED")) == "in time"


async def test_a_task_whose_reply_was_pruned_stays_completed(caller, alice, bob):
    task = await caller.send("Hello", wait=False)
    await (await bob.receive(30)).reply("Hi")
    await caller.until(task, "COMPLETED")
    async with asyncio.timeout(30):
        while (task := await caller.get(task)).artifacts:
            await asyncio.sleep(0.2)
            await alice.prune("1s")
    assert (state(task), code(task)) == ("COMPLETED", "no_job")


async def test_a_second_gateway_on_the_same_tasks_is_refused(caller, alice, bob):
    with raises(BadInput, "already_running"):
        await Gateway(alice, bob.address).__aenter__()


async def test_rest_answers_with_the_type_that_the_client_knows(caller):
    for kind in ("application/json", "application/a2a+json"):
        for path in ("/tasks", "/tasks/unknown"):
            response = await caller.http.get(path, headers={"Accept": kind, "A2A-Version": "1.0"})
            assert response.headers["content-type"] == kind


async def test_the_card_says_when_it_may_lack_private_tasks(connect, alice, bob):
    await bob.publish()
    alice.remove_contact(bob.address)
    caller = await connect()
    assert "make it a contact" in caller.card.description
    assert result(await caller.send(call("add", a=1, b=2))) == 3


async def test_an_agent_that_is_away_gives_a_failed_task(connect, bob, monkeypatch):
    monkeypatch.setattr(delivery, "GRACE_SECONDS", 0.2)
    caller = await connect(start_within=1)
    await bob.__aexit__()
    job, chat = await asyncio.gather(caller.send(call("add", a=1, b=1)), caller.send("Hello?"))
    assert [(state(task), code(task)) for task in (job, chat)] == [("FAILED", "timeout")] * 2
    assert "did not take up" in said(job)


async def test_a_node_that_is_down_gives_a_failed_task(connect, start, relay, bob, monkeypatch):
    monkeypatch.setattr(delivery, "CATCH_UP_SECONDS", 0.5)
    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    caller = await connect(carol, timeout=1)

    for hook in (unreachable_for_posts, down):
        relay.algod = relay.indexer = hook
        started = time.monotonic()
        for task in await asyncio.gather(caller.send(call("add", a=1, b=1)), caller.send("Hi")):
            assert state(task) == "FAILED"
            assert task.status.message.metadata["fix"]
        assert time.monotonic() - started < 10
    assert (await caller.http.get(CARD)).json()["name"] == "bob"
    relay.algod = relay.indexer = None


async def test_the_limit_on_open_tasks(connect, bob, monkeypatch):
    monkeypatch.setattr(handler, "CANCEL_SECONDS", 0.1)
    caller = await connect(max_open=2)
    await bob.__aexit__()
    job, chat = [await caller.send(part, wait=False) for part in (call("build"), "Hello")]
    with pytest.raises(errors.InternalError, match="2 open tasks") as caught:
        await caller.send("One more")
    assert "(busy)" in caught.value.message
    assert state(await caller.client.cancel_task(CancelTaskRequest(id=chat.id))) == "CANCELED"
    job = await caller.client.cancel_task(CancelTaskRequest(id=job.id))
    assert (state(job), job.status.message.metadata["cancelAsked"]) == ("SUBMITTED", True)
    assert state(await caller.send("One more", wait=False)) == "SUBMITTED"


async def test_only_its_own_tasks_are_listed_and_found(caller, alice, bob, connect, monkeypatch):
    other = await alice.start(bob.address, "add", {"a": 1, "b": 1})
    with pytest.raises(errors.TaskNotFoundError):
        await caller.client.get_task(GetTaskRequest(id=other.id))
    with pytest.raises(errors.TaskNotFoundError):
        await caller.client.cancel_task(CancelTaskRequest(id=other.id))
    made = [await caller.send(call("add", a=n, b=0), context_id="sums") for n in range(3)]
    refused = await caller.send(call("unknown"))

    async def listed(**filters):
        return await caller.client.list_tasks(ListTasksRequest(**filters))

    first = await listed(context_id="sums", page_size=2, include_artifacts=True)
    rest = await listed(context_id="sums", page_token=first.next_page_token)
    assert (list(map(result, first.tasks)), first.total_size) == ([2, 1], 3)
    assert ([task.id for task in rest.tasks], rest.next_page_token) == ([made[0].id], "")
    assert list((await listed(status=TaskState.TASK_STATE_REJECTED)).tasks) == [refused]
    assert list((await listed(status_timestamp_after=refused.status.timestamp)).tasks) == [refused]

    monkeypatch.setattr(tasks, "KEEP_SECONDS", -(10**6))
    caller = await connect()
    assert not (await listed()).tasks


async def test_the_guard(caller, alice, bob):
    http, body = caller.http, {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}
    token = http.headers.pop("Authorization")
    good = {"Authorization": token, "A2A-Version": "1.0"}
    assert "result" in (await http.post("/", json=body, headers=good)).json()
    for path in ("/tasks", "/extendedAgentCard", "/v1/card", f"{CARD}/tasks"):
        assert (await http.get(path)).status_code == 401
    for change, status in [
        ({"Authorization": token[:-1]}, 401),
        ({"Authorization": token.replace("Bearer", "Basic")}, 401),
        ({"Authorization": b"Bearer \xff"}, 401),
        ({"Host": "localhost.invalid"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert (await http.post("/", json=body, headers=good | change)).status_code == status
        assert (await http.get(CARD, headers=change)).status_code == status

    async def chunks():
        yield bytes(guard.MAX_BODY_BYTES + 1)

    for content in (bytes(guard.MAX_BODY_BYTES + 1), chunks()):
        assert (await http.post("/", content=content, headers=good)).status_code == 413
    plain = good | {"Content-Type": "text/plain"}
    assert (await http.post("/", headers=plain)).json()["error"]["code"] == -32005
    assert (await http.post("/message:send", headers=plain)).status_code == 415
    with raises(BadInput, "port_taken"):
        await Gateway(bob, alice.address, port=http.base_url.port).__aenter__()
