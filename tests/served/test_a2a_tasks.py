"""An A2A server that is made with its own SDK, as a served agent's task."""

import pytest

from algochat import BadInput, File, TaskFailed
from algochat.serve import outages
from tests.a2a.servers import sdk_server
from tests.support import raises


def selling(server, more=""):
    return f'{more}\n[tasks.shout]\na2a = "{server.url}"\npublic = true\nprice = "0.1 ALGO"'


async def test_a_stranger_finds_and_hires_it(served, carol, skill):
    async with sdk_server() as server:
        await served(selling(server, f'skills = ["{skill}"]'))
        [card] = await carol.find(skill=skill)
        job = await carol.start(card.address, "shout", {"text": "ask"}, max_price="0.2 ALGO")
        async for update in job.updates(timeout=30):
            if update.question:
                await job.answer("french")
        assert "FRENCH" in (await job.result())["text"]
        assert job.paid_microalgos == 117_000

        arguments = {"text": "x" * 20_000, "files": [File("a.txt", b"a")]}
        long = await carol.ask(card.address, "shout", arguments, max_price="0.2 ALGO")
        assert (long["text"][:15_000], long["cut"]) == ("X" * 15_000, True)


async def test_a_buyer_is_refunded_while_it_is_down(served, carol):
    async with sdk_server() as server:
        helper = await served(selling(server))
    job = await carol.start(helper.address, "shout", {"text": "hi"}, max_price="0.2 ALGO")
    with raises(TaskFailed, "not_ready", match="is down"):
        await job.result(timeout=30)
    assert job.refunded_microalgos > 115_000
    async with sdk_server(port=server.port):
        result = await carol.ask(helper.address, "shout", {"text": "hi"}, max_price="0.2 ALGO")
    assert result["text"] == "HI"


@pytest.mark.parametrize("key", ["a2a", "tasks.shout.contacts = true\ntasks.shout.a2a"])
async def test_the_start_waits_for_a_server_that_is_not_up_yet(served, monkeypatch, key):
    monkeypatch.setattr(outages, "PAUSE_SECONDS", 0.05)
    async with sdk_server() as server:
        pass
    helper = await served(f'{key} = "{server.url}"', until="waiting")
    async with sdk_server(port=server.port):
        await helper.until("ready")


async def test_the_start_does_not_wait_for_what_will_not_mend(served):
    async with sdk_server(admits=lambda scope: False) as server:
        with raises(BadInput, "bad_remote", match="HTTP 401"):
            await served(selling(server))
        with raises(BadInput, "bad_remote", match="SSL"):
            await served(selling(server).replace("http:", "https:"))
