"""On a node that takes requests and never answers, each timeout ends its call and tells the truth.

A call that waited for the node instead would fail here with the HTTP client's `node_unreachable`.
"""

import asyncio

import pytest
from aiohttp import web
from pydantic import BaseModel

from algochat import Identity, NodeUnavailable, Timeout
from algochat.cli import timed
from algochat.cli.commands import messaging, tasks
from algochat.cli.context import Context
from tests.support import note_limit, raises, sent_by


class Nothing(BaseModel):
    """The arguments of a task that takes none."""


@pytest.fixture
def answering(relay):
    """An event that is set while the relay answers."""
    event = asyncio.Event()
    event.set()

    async def hold(request, forward):
        await event.wait()
        return await forward()

    relay.algod = relay.indexer = hold
    yield event
    event.set()


@pytest.fixture
async def pair(start, relay, answering):
    """A caller whose node can hang, and a worker whose node cannot."""
    caller, worker = await start("caller", network=relay), await start("worker")
    worker.trust_root(caller.address)

    @worker.task(scope="ping")
    async def ping(arguments: Nothing, call):
        return "pong"

    return caller, worker


@pytest.mark.parametrize("how", ["card", "grant", "list"])
async def test_a_request_that_could_not_be_sent_is_never_sent(network, pair, answering, how):
    caller, worker = pair
    grant = caller.grant(caller.address, "ping") if how == "grant" else None
    before = len(await sent_by(network, caller))
    answering.clear()
    with raises(Timeout, "timeout") as late:
        await (
            caller.tasks(worker.address, timeout=0.2)
            if how == "list"
            else caller.ask(worker.address, "ping", grant=grant, timeout=0.2)
        )
    assert (late.value.request, type(late.value.__cause__)) == (None, NodeUnavailable)
    answering.set()
    assert await caller.ask(worker.address, "ping") == "pong"
    notes = 1 if await note_limit(network) > 1024 else 2  # of a request that opens a channel
    assert len(await sent_by(network, caller)) == before + notes


async def test_waiting_again_ends_on_time_and_names_the_request(start, pair, answering):
    caller, worker = pair
    worker.add_task("later", Nothing, scope="ping")
    asking = asyncio.create_task(caller.ask(worker.address, "later"))
    call = await worker.next_task(10)
    asking.cancel()
    answering.clear()
    with raises(Timeout, "timeout") as late:
        await caller.wait(call.id, timeout=0.2)
    assert late.value.request == call.id
    answering.set()
    await call.finish("done")
    assert await caller.wait(call.id) == "done"
    answering.clear()
    assert await caller.wait(call.id, timeout=0.2) == "done"  # from the store


async def test_a_task_that_could_not_be_checked_in_time_stays_waiting(pair, answering):
    worker, caller = pair
    worker.trust_root(caller.address)
    worker.add_task("later", Nothing, scope="ping")
    events = worker.events()
    asking = asyncio.create_task(caller.ask(worker.address, "later"))
    async for event in events:
        if getattr(event, "state", None) == "accepted":
            break
    await worker.idle()
    answering.clear()
    with raises(Timeout, "timeout") as late:
        await worker.next_task(0)
    assert isinstance(late.value.__cause__, NodeUnavailable)
    answering.set()
    await (await worker.next_task(10)).finish("done")
    assert await asking == "done"


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (messaging.wait, ()),
        (tasks.ask, ("worker", "ping")),
        (tasks.wait, ("A" * 52,)),
        (tasks.list_tasks, ("worker",)),
    ],
)
async def test_a_commands_timeout_covers_the_start(
    relay, answering, tmp_path, monkeypatch, command, arguments
):
    monkeypatch.setattr(timed, "START_SECONDS", 0)
    context = Context(home=tmp_path, name="ann", network=f"{relay.algod_url},{relay.indexer_url}")
    monkeypatch.setenv("ALGOCHAT_MNEMONIC", Identity.generate().mnemonic())
    answering.clear()
    with raises(Timeout, "timeout") as late:
        await command(*arguments, timeout=0.2, context=context)
    assert isinstance(late.value.__cause__, NodeUnavailable)


@pytest.mark.localnet_only("a chain that makes no block unasked")
async def test_a_send_is_confirmed_though_a_trailing_node_says_pending_at_the_last_block(
    start, relay, bob
):
    alice, answers = await start("sender", network=relay), []

    async def trailing(request, forward):
        if "/pending/" in request.path and len(answers) < 2:
            answers.append(await forward())
            return web.json_response({"pool-error": ""})
        return await forward()

    relay.algod = trailing
    assert (await alice.send(bob.address, "Hello", timeout=20)).round
    assert len(answers) == 2
