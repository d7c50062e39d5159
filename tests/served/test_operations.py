"""Running a served agent: outages, its health, strangers, and those whom it cuts off."""

import asyncio
import json
import os
import time

import pytest
from aiohttp import web

from algochat import AlgoChatError, TaskFailed
from algochat.agent.sending import replies
from algochat.chain import http
from algochat.cli import Context
from algochat.serve import health, outages, server, strangers, tool_calls
from algochat.serve.command import serve
from tests.cli.shell import Piped
from tests.minds.providers import Use
from tests.served.conftest import Served
from tests.served.rooms import MODEL, TASKS, until

ONCE = TASKS.replace("repeatable = true", "")


@pytest.fixture
def urls(relay):
    return f"{relay.algod_url},{relay.indexer_url},{relay.kmd_url}"


@pytest.fixture
def text(provider, carol, folder, monkeypatch):
    """A file in which carol is a contact and a root."""
    monkeypatch.setattr(outages, "PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(health, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(server, "HOME_SECONDS", 0.05)
    monkeypatch.setattr(http, "BACKOFF_SECONDS", ())
    (folder / "work").mkdir()
    os.mkfifo(folder / "work" / "pipe")
    return f'{MODEL}contacts.carol = "{carol.address}"\nroots.carol = "all"\n'


@pytest.fixture
def trouble(folder, tmp_path):
    """What `--health` finds wrong, if anything."""

    async def trouble():
        context = Context(home=tmp_path / "home")
        try:
            [event] = [e async for e in serve(folder / "agent.toml", health=True, context=context)]
        except AlgoChatError as error:
            return error
        assert event.event == "healthy"
        return None

    return trouble


class Down:
    """A Relay's hook."""

    def __init__(self, status=500):
        self.status, self.count = status, 0

    async def __call__(self, request, forward):
        self.count += 1
        return web.Response(status=self.status)


def lines(helper, name):
    return [event for event in helper.events if event.event == name]


async def until_healthy(trouble):
    async def probe():
        return not await trouble()

    await until(probe)


@pytest.mark.parametrize("service", ["algod", "indexer"])
async def test_it_waits_for_a_node_that_is_down_at_the_start(
    text, served, relay, folder, tmp_path, urls, carol, trouble, service
):
    await (first := await served(text + TASKS)).stop()
    asked = await carol.send(first.address, "Hello")
    relay.algod = down = Down()
    relay.indexer = down if service == "indexer" else None
    helper = Served(folder / "agent.toml", Context(home=tmp_path / "home", network=urls))
    try:
        await helper.until("waiting")
        await until(lambda: down.count > 5)
        assert len(lines(helper, "waiting")) == 1
        assert "HTTP 500" in (await trouble()).message
        relay.algod = None
        if service == "indexer":
            before = down.count
            await until(lambda: down.count > before)
            relay.indexer = None
        assert (await carol.receive(60, reply_to=asked.txid)).text == "You said: Hello"
        await carol.ask(first.address, "say", {"text": "hi"})
        await until(lambda: any("say" in event.text for event in lines(helper, "agent")))
        await until_healthy(trouble)
    finally:
        await helper.stop()


async def test_it_does_not_wait_for_a_token_to_become_right(text, served, relay):
    relay.algod = Down(401)
    with pytest.raises(AlgoChatError) as caught:
        await served(text)
    assert caught.value.code == "bad_token"


@pytest.mark.parametrize("what", ["an answer", "a result"])
async def test_a_later_outage_loses_nothing_and_repeats_nothing(
    text, served, relay, provider, carol, network, trouble, pipe, monkeypatch, what
):
    monkeypatch.setattr(replies, "SEND_SECONDS", 0.1)
    monkeypatch.setattr(tool_calls, "WAIT_SECONDS", 0 if what == "a result" else 60)
    helper = await served(text + ONCE)
    await until_healthy(trouble)
    provider.script(Use("wait", {}), "The answer")
    calls = len(provider.requests)
    await carol.send(helper.address, "Wait")
    with await pipe() as writing:
        if what == "a result":
            assert (await carol.receive(60)).text == "The answer"
        relay.algod = down = Down()
        writing.write("The answer")
    await network.advance()  # which ends the request that the node was holding
    assert "HTTP 500" in (await until(trouble)).message
    await until(lambda: down.count > 30)
    relay.algod = None
    assert "The answer" in (await carol.receive(60)).text
    assert len(provider.requests) == calls + 2
    await until_healthy(trouble)


async def test_an_agent_that_is_stopped_or_stuck_is_unhealthy(text, served, trouble, time_machine):
    helper = await served(text)
    await until_healthy(trouble)
    time_machine.move_to(time.time() + health.STALE_SECONDS + 2)
    assert "no sign of life" in (await trouble()).message
    await helper.stop()
    error = await trouble()
    assert (error.code, error.message) == ("unhealthy", "The agent is not being served")


async def test_a_process_reports_its_health_and_can_be_stopped_while_it_waits(
    text, folder, relay, urls
):
    (file := folder / "agent.toml").write_text(f'name = "helper"\n{text}')
    relay.algod = Down()
    for last in ("waiting", "ready"):
        serving = Piped("serve", file, "--json", "--network", urls)
        try:
            await serving.expect(f'"{last}"')
            await asyncio.sleep(1.5)  # for a beat
            asked = await Piped("serve", file, "--health", "--json").end()
        finally:
            serving.process.terminate()
            assert (await serving.end()).status == 0
        assert asked.status == (0 if last == "ready" else 1)
        relay.algod = None
    assert json.loads(asked.out)["event"] == "healthy"
    assert (await Piped("serve", file, "--health", "--check").end()).status == 2


async def test_a_held_stranger_is_logged_once_and_only_so_many(
    text, served, start, carol, monkeypatch
):
    monkeypatch.setattr(strangers, "DAILY_LINES", 2)
    first, *others = [await start(name) for name in ("one", "two", "three")]
    helper = await served(text)
    await first.send(helper.address, "A secret")
    line = await helper.until("held")
    assert (line.address, "secret" in line.text) == (first.address, False)
    await helper.stop()
    helper = await served(text)
    for stranger in (first, *others):
        await stranger.send(helper.address, "Hello")
    await helper.reply_to(carol, "Later")
    await helper.until("held")
    await helper.reply_to(carol, "And later")
    held, last = lines(helper, "held")
    assert held.address in [other.address for other in others]
    assert last.text.startswith("No more strangers")


async def test_a_contact_whose_budget_is_spent_is_told_once_from_within_it(
    text, served, provider, carol
):
    helper = await served(f'contact_budget = "0.0045 ALGO"\n{text}')
    calls = len(provider.requests)
    for number in "123456":
        await carol.send(helper.address, number)
    await until(lambda: len(lines(helper, "ignored")) == 3)
    assert [m.text for m in await carol.history() if m.sender == helper.address] == [
        *(f"You said: {number}" for number in "123"),
        "[notice] I cannot pay to answer that. Please try again tomorrow.",
    ]
    assert len(provider.requests) == calls + 3


async def test_a_contact_is_told_of_an_answer_that_is_too_dear(text, served, provider, carol):
    helper = await served(f'contact_budget = "0.0045 ALGO"\n{text}')
    provider.script("Long. " * 10_000)
    assert "cannot pay" in await helper.reply_to(carol, "Go on")
    assert await helper.reply_to(carol, "Briefly") == "You said: Briefly"


async def test_a_caller_whose_task_is_cut_off_hears_before_the_next_start(
    text, served, carol, pipe, runs, monkeypatch
):
    monkeypatch.setattr(server, "GRACE_SECONDS", 0)
    monkeypatch.setattr(server, "LAST_REPLIES_SECONDS", 60)
    helper = await served(text + ONCE)
    running = asyncio.create_task(carol.ask(helper.address, "wait"))
    with await pipe():
        queued = asyncio.create_task(carol.ask(helper.address, "mark"))
        await helper.until("queued")
        await helper.stop()
    errors = await asyncio.gather(running, queued, return_exceptions=True)
    assert [(type(error), error.code) for error in errors] == [(TaskFailed, "interrupted")] * 2
    assert runs() == 1
