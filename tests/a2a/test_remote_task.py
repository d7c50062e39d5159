"""An A2A server as a task, hired over the chain."""

import asyncio
import gzip
import itertools
import json

import pytest
from aiohttp import web

from algochat import File, TaskFailed
from algochat.a2a.remote import A2AEndpoint, RemoteResult, RemoteTask
from tests.a2a.servers import TOKEN, TRACE, scripted_server, sdk_server

KINDS = [
    pytest.param({"streaming": streaming, "binding": binding, "version": version}, id=name)
    for streaming, binding, version in itertools.product(
        (True, False), ("JSONRPC", "HTTP+JSON"), ("1.0", "0.3")
    )
    for name in [f"{version}-{binding}-{'streaming' if streaming else 'polled'}"]
]


@pytest.fixture
async def hire(alice, bob):
    """Has bob offer a server as a task, and gives alice's way to start a job of it."""
    tasks = []

    def hire(server, seconds=30, **options):
        tasks.append(task := RemoteTask(server, seconds=seconds))
        name = f"shout{len(tasks)}"
        bob.add_task(name, task.arguments, task.run, contacts=True, **options)
        return lambda text, **more: alice.start(bob.address, name, {"text": text, **more})

    yield hire
    for task in tasks:
        await task.aclose()


async def result(starting):
    return await (await starting).result(timeout=30, returns=RemoteResult)


async def failure(starting):
    with pytest.raises(TaskFailed) as raised:
        await result(starting)
    for secret in (TOKEN, "127.0.0.1", "Traceback", "login.example"):
        assert secret not in str(raised.value)
    return raised.value


async def until(job, wanted):
    async for update in job.updates(timeout=30):
        if wanted(update):
            return update
    raise AssertionError("The job has ended")


async def stream(request, *events):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        await response.write(f"data: {json.dumps({'result': event})}\n\n".encode())
    return response


def task(state, *parts, **more):
    message = {"role": "ROLE_AGENT", "parts": parts}
    return {"id": "t", "status": {"state": f"TASK_STATE_{state}", "message": message}, **more}


async def test_a_stranger_finds_an_sdk_server_and_hires_it_for_a_price(start, skill):
    async with sdk_server() as server:
        shout = RemoteTask(server.url)
        await shout.check()
        seller, stranger = await start("seller"), await start("stranger")
        seller.add_task("shout", shout.arguments, shout.run, public=True, price="0.1 ALGO")
        await seller.publish(skills=[skill])
        before = await seller.account.balance()

        [found] = await stranger.find(skill)
        job = await stranger.start(found.address, "shout", {"text": "ask"}, max_price="0.2 ALGO")
        assert (await until(job, lambda now: now.state == "question")).text == "Which language?"
        await job.answer("french")

        assert (await job.result(timeout=30))["text"] == "A draft\n\nFRENCH"
        earned = (await seller.account.balance()).spendable_microalgos - before.spendable_microalgos
        assert 95_000 < earned < 105_000
        about = {"sender": stranger.address, "job": job.id, "task": "shout"}
        assert [said["metadata"] for said in server.messages] == [{"algochat": about}] * 2


@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_server_answers_asks_and_is_cancelled(hire, kind):
    async with sdk_server(**kind) as server:
        ask = hire(server.url)
        assert await result(ask("hello")) == RemoteResult(text="HELLO")
        assert (await result(ask("recall"))).text == "recall"  # so each job has its own context

        file = File("notes.txt", b"\x00\xff")
        assert await result(ask("mirror", data={"n": 3}, files=[file])) == RemoteResult(
            text="Here it is", data=[{"n": 3}], files=[file, File("x.bin", b"abcd")]
        )

        await until(job := await ask("ask"), lambda now: now.state == "question")
        await job.answer("french")
        assert (await job.result(timeout=30))["text"] == "A draft\n\nFRENCH"

        job = await ask("wait")
        await server.working.wait()
        await job.cancel()
        await until(job, lambda now: now.state == "cancelled")
        assert server.cancelled.is_set()


async def test_a_server_that_wants_a_token_fails_the_job(hire):
    async with sdk_server(admits=lambda scope: False) as server:
        assert (await failure(hire(server.url)("hello"))).code == "remote_login"


async def test_a_status_is_the_jobs_progress(hire):
    async with sdk_server() as server:
        job = await hire(server.url)("wait")
        await until(job, lambda now: now.text == "Clearing my throat")
        server.go_on.set()
        assert (await job.result(timeout=30))["text"] == "WAIT"


async def test_each_bad_ending_says_which_and_leaves_its_details_in_the_log(
    hire, caplog, monkeypatch
):
    monkeypatch.setenv("SHOUT_TOKEN", TOKEN)
    async with sdk_server() as server:
        ask = hire(A2AEndpoint(url=server.url, token_env="SHOUT_TOKEN"))
        assert (await failure(ask("fail"))).code == "remote_failed"
        assert f"at {server.url} says that the task failed: {TRACE} [token]" in caplog.text
        assert (await failure(ask("crash"))).code in ("remote_failed", "remote_error")
        rejected = await failure(ask("reject"))
        assert rejected.code == "remote_rejected"
        assert rejected.message == "The A2A server rejected the request: I only shout"
        assert (await failure(ask("login"))).code == "remote_auth_required"
        assert server.cancelled.is_set()
        server.answer = lambda text: f"My header is Bearer {TOKEN}"
        assert "withheld" in (await failure(ask("hello"))).message
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(
    ("limit", "code"), [({"seconds": 0.3}, "remote_timeout"), ({"timeout": 0.3}, "task_timeout")]
)
async def test_a_slow_server_is_told_to_stop(hire, limit, code):
    async with sdk_server() as server:
        assert (await failure(hire(server.url, **limit)("wait"))).code == code
        assert server.cancelled.is_set()


async def test_a_cancel_that_comes_before_the_tasks_id_still_reaches_the_server(hire):
    methods = []

    async def answer(request):
        methods.append((await request.json())["method"])
        await asyncio.sleep(0.6 if len(methods) == 1 else 0)
        return {"task": task("WORKING")} if len(methods) == 1 else task("WORKING")

    async with scripted_server(answer, streaming=False) as url:
        assert (await failure(hire(url, seconds=0.3)("hello"))).code == "remote_timeout"
    assert methods[-1] == "CancelTask"


async def test_a_server_cannot_ask_for_ever(hire, monkeypatch):
    monkeypatch.setattr("algochat.a2a.remote.task.MAX_QUESTIONS", 1)
    async with sdk_server() as server:
        await until(job := await hire(server.url)("nag"), lambda now: now.state == "question")
        await job.answer("Nothing")
        with pytest.raises(TaskFailed, match="asked over 1 questions"):
            await job.result(timeout=30)
        assert server.cancelled.is_set()


async def test_it_recovers_when_the_server_is_back_with_another_card(hire):
    async with sdk_server() as server:
        ask = hire(server.url)
        assert (await result(ask("one"))).text == "ONE"
    assert (await failure(ask("two"))).code == "remote_unreachable"
    async with sdk_server(port=server.port, binding="HTTP+JSON", streaming=False):
        assert (await result(ask("three"))).text == "THREE"


async def test_a_stream_that_breaks_is_followed_by_polling_and_not_sent_again(hire):
    methods = []

    async def answer(request):
        methods.append((await request.json())["method"])
        if len(methods) == 1:
            response = await stream(request, {"task": task("WORKING")})
            request.transport.close()
            return response
        return web.Response(status=503) if len(methods) == 2 else task("COMPLETED", {"text": "ok"})

    async with scripted_server(answer) as url:
        assert (await result(hire(url)("hello"))).text == "ok"
    assert methods == ["SendStreamingMessage", "GetTask", "GetTask"]


async def test_a_question_that_opens_the_next_stream_is_not_asked_again(hire):
    async def answer(request):
        events = [{"task": task("INPUT_REQUIRED", {"text": "Which?"})}]
        if "taskId" in (await request.json())["params"]["message"]:
            events.append({"task": task("COMPLETED", {"text": "ok"})})
        return await stream(request, *events)

    async with scripted_server(answer) as url:
        await until(job := await hire(url)("hello"), lambda now: now.state == "question")
        await job.answer("That")
        assert (await job.result(timeout=30))["text"] == "ok"


async def test_no_url_that_a_server_gives_is_fetched(hire):
    async with sdk_server() as other:

        async def link(request):
            return {"message": {"parts": [{"url": other.url, "filename": "a.pdf"}]}}

        async def redirect(request):
            return web.Response(status=307, headers={"Location": f"{other.url}/rpc"})

        async with scripted_server(link) as url:
            assert [link.url for link in (await result(hire(url)("hello"))).links] == [other.url]
        async with scripted_server(redirect) as url:
            failed = await failure(hire(url)("hello"))
            assert failed.code == "remote_malformed"
            assert "redirect" in failed.message
        async with sdk_server(claims=other.url) as server:
            assert (await result(hire(server.url)("hello"))).text == "HELLO"
        assert other.requests == []


async def test_a_malformed_answer_fails_the_job_and_says_so(hire, monkeypatch):
    monkeypatch.setattr("algochat.a2a.remote.http.MAX_STREAM_BYTES", 5 << 20)

    def endless(chunk):
        async def answer(request):
            response = await stream(request)
            while True:
                await response.write(chunk * 1000)

        return answer

    def fixed(**response):
        async def answer(request):
            return web.Response(**response)

        return answer

    bomb = gzip.compress(b" " * (20 << 20))
    error = json.dumps({"error": {"code": -1, "message": TRACE}})
    nan = '{"result": {"message": {"parts": [{"data": NaN}]}}}'
    for answer, code, words in [
        (fixed(text="<html>"), "remote_malformed", "not A2A"),
        (fixed(text='{"result": {}}'), "remote_malformed", "not A2A"),
        (fixed(text='{"result": {"task": 3}}'), "remote_malformed", "A2A server"),
        (fixed(text="[" * 100_000), "remote_malformed", "not A2A"),
        (fixed(text=nan), "remote_malformed", "not "),
        (fixed(body=bomb, headers={"Content-Encoding": "gzip"}), "remote_malformed", "compressed"),
        (endless(b"x" * 100), "remote_malformed", "over 4,194,304 bytes"),
        (endless(b":" + b"x" * 100 + b"\n\n"), "remote_malformed", "over 5,242,880 bytes"),
        (stream, "remote_malformed", "no task or message"),
        (fixed(text=error), "remote_error", "an error"),
        (fixed(text=TRACE, status=500), "remote_error", "HTTP 500"),
    ]:
        async with scripted_server(answer) as url:
            failed = await failure(hire(url)("hello"))
        assert failed.code == code
        assert words in failed.message


async def test_too_many_values_are_refused_unparsed_but_commas_in_a_text_are_no_values(hire):
    async def answer(request):
        return {"message": {"parts": [part]}}

    async with scripted_server(answer) as url:
        part = {"data": [0] * 1_000_000}
        assert "over 200,000 JSON values" in (await failure(hire(url)("hello"))).message
        part = {"text": '\\"' * 50_001 + "," * 300_000}
        assert (await result(hire(url)("hello"))).text == part["text"]


async def test_a_failed_look_at_the_card_does_not_fail_other_jobs(alice, bob, monkeypatch):
    async with sdk_server() as server:
        shout = RemoteTask(server.url)
        bob.add_task("shout", shout.arguments, shout.run, contacts=True)
        await shout.check()
        monkeypatch.setattr("algochat.a2a.remote.server.card_urls", lambda url: [f"{url}/gone"])
        assert not await shout.is_ready()
        assert (await alice.ask(bob.address, "shout", {"text": "hi"}))["text"] == "HI"
