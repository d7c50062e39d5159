"""`algochat a2a serve` as a process, called by the A2A SDK's unmodified client."""

import json
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import CancelTaskRequest, ListTasksRequest, SubscribeToTaskRequest
from a2a.utils.errors import A2AError

from algochat import File, Rule
from tests.a2a.callers import TRANSPORTS, Work, call, calling, code, request, result, said, state
from tests.cli.conftest import here, home
from tests.cli.shell import Piped, piped
from tests.jobs.conftest import crew, prompt
from tests.support import cli, eventually

__all__ = ["crew", "here", "home", "prompt"]
pytestmark = pytest.mark.usefixtures("here")

SERVE = ("a2a", "serve", "worker", "--port", "0", "--as", "lead", "--json")


@pytest.fixture
def work(crew):
    crew.worker.trust(crew.lead.address)
    crew.worker.remove_task("build")
    return Work(crew.worker)


@asynccontextmanager
async def serving(*options, **variables):
    command = Piped(*SERVE, *options, **variables)
    try:
        await command.expect("}\n")
        ready = json.loads(command.shown().splitlines()[0])
        command.url, command.file = ready["url"], ready["token_file"] and Path(ready["token_file"])
        command.token = command.file and command.file.read_text().strip()
        yield command
    finally:
        command.process.kill()
        command.process.join()


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_client_streams_answers_and_cancels(work, transport):
    async with serving() as gateway:
        headers = {"Authorization": f"Bearer {gateway.token}"}
        async with httpx.AsyncClient(headers=headers, timeout=30, trust_env=False) as http:
            config = ClientConfig(httpx_client=http, supported_protocol_bindings=[transport])
            client = await create_client(gateway.url, config)

            events = client.send_message(request(call("build")))
            task = (await anext(events)).task
            assert state(task) == "SUBMITTED"
            async for event in events:
                update = event.status_update
                if "fraction" in update.status.message.metadata:
                    assert (state(update), said(update)) == ("WORKING", "Compiling")
                    work.go.set()
            assert (state(update), said(update)) == ("INPUT_REQUIRED", "Which name?")

            *_, artifact, end = [e async for e in client.send_message(request("web", task=task.id))]
            assert artifact.artifact_update.artifact.parts[0].text == "Built web"
            assert state(end.status_update) == "COMPLETED"

            work.go.clear()
            events = client.send_message(request(call("build")))
            task = (await anext(events)).task
            await eventually(lambda: len(work.runs) == 2)
            task = await client.cancel_task(CancelTaskRequest(id=task.id))
            assert (state(task), code(task)) == ("CANCELED", "cancelled")
            assert [state(event.status_update) async for event in events][-1] == "CANCELED"


async def test_a_grant_an_approval_a_file_and_an_allowance(crew, work):
    crew.worker.add_task("deploy", None, lambda: "deployed", scope="build")
    crew.worker.set_policy([Rule(scope="build", action="review", approvers=[crew.ada.address])])
    async with (
        serving("--grant", str(crew.grant), "--allowance", "0.15 ALGO") as gateway,
        calling(gateway.url, gateway.token) as caller,
    ):
        for decide, ending in ((crew.ada.approve, "COMPLETED"), (crew.ada.deny, "REJECTED")):
            task = await caller.send(call("deploy"))
            assert state(task) == "AUTH_REQUIRED"
            assert list(task.status.message.metadata["approvers"]) == [crew.ada.address]
            events = caller.streaming.subscribe(SubscribeToTaskRequest(id=task.id))
            await anext(events)
            while not (reviews := await crew.ada.reviews()):
                pass
            await decide(reviews[0])
            assert [state(event.status_update) async for event in events][-1] == ending

        task = await caller.send(call("shout", page=File("a.txt", b"quiet\xff")))
        assert result(task) == File("loud.txt", b"QUIET\xff")

        assert result(await caller.send(call("sell"))) == "sold"
        task = await caller.send(call("sell"))
        assert (state(task), code(task), work.runs) == ("REJECTED", "over_allowance", ["sell"])


async def test_tasks_and_the_token_outlast_a_kill(crew, work):
    await crew.lead.ask(crew.worker.address, "add", {"a": 1, "b": 2})  # not the gateway's
    work.go.set()
    async with serving() as gateway, calling(gateway.url, gateway.token) as caller:
        assert gateway.file.stat().st_mode & 0o777 == 0o600
        asking, unwanted = await caller.send(call("build")), await caller.send(call("build"))
        await crew.worker.__aexit__()
        waiting = await caller.send(call("add", a=2, b=3), id_="once", wait=False)
        chat = await caller.send("Are you there?", wait=False)
        assert state(waiting) == state(chat) == "SUBMITTED"
    await crew.worker.__aenter__()
    await (await crew.worker.receive(30)).reply("I am now")

    async with serving() as again, calling(again.url, gateway.token) as caller:
        assert result(await caller.send(call("add", a=2, b=3), id_="once")) == 5
        assert result(await caller.until(chat, "COMPLETED")) == "I am now"
        assert code(await caller.until(asking, "FAILED")) == "interrupted"  # the worker stopped too
        listed = await caller.client.list_tasks(ListTasksRequest())
        assert {t.id for t in listed.tasks} == {t.id for t in (asking, unwanted, waiting, chat)}
        asking, unwanted = await caller.send(call("build")), await caller.send(call("build"))

    async with serving() as again, calling(again.url, gateway.token) as caller:
        assert result(await caller.send("late", task=asking.id)) == "Built late"
        assert (
            state(await caller.client.cancel_task(CancelTaskRequest(id=unwanted.id))) == "CANCELED"
        )
    assert work.runs.count("add") == 2


async def test_it_stops_at_once_and_logs_no_token_or_raw_text(work):
    token = "a-token-from-the-environment"
    async with (
        serving(ALGOCHAT_A2A_TOKEN=token) as gateway,
        calling(gateway.url, token) as caller,
    ):
        assert gateway.file is None
        assert (await piped(*SERVE)).code == "already_running"
        assert state(await caller.send(call("\x1b[2Jwipe"))) == "REJECTED"
        await caller.http.post("/", json={"jsonrpc": "2.0", "method": "GetTask", "params": [token]})
        events = caller.stream(call("build"))
        await anext(events)
        gateway.signal(signal.SIGTERM)
        with pytest.raises(A2AError, match="its tasks go on"):
            [event async for event in events]
        run = await gateway.end()
    assert (run.status, run.err) == (0, "")
    texts = "".join(json.loads(line)["text"] for line in run.out.splitlines())
    assert "wipe': rejected" in texts
    assert token not in texts
    assert "\x1b" not in texts


async def test_what_it_will_not_serve(work, tmp_path):
    (short := tmp_path / "token").write_text("secret\n")
    assert (await piped(*SERVE, "--token-file", short)).code == "usage"
    assert (await piped(*SERVE, "--allowance", "1")).code == "bad_amount"
    assert (await piped(*SERVE, "--grant", "abcdef12")).code == "no_grant"
    assert (await piped("a2a", "serve", "lead", *SERVE[3:])).code == "self_send"
    made = await piped("init", "pat", "--person", "--unattended", ALGOCHAT_PASSPHRASE="a horse")
    assert made.status == 0
    assert (await piped(*SERVE[:5], "--as", "pat", "--json")).code == "person_key"


async def test_without_the_extra_it_says_what_to_install():
    program = (
        "import sys; sys.modules['a2a'] = None; from algochat.cli import main; main(sys.argv[1:])"
    )
    run = await cli("-c", program, *SERVE, program="python")
    assert json.loads(run.out)["error"]["code"] == "no_a2a"
