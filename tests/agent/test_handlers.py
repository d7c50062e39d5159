"""Handlers run side by side for different senders and rooms, and in order for each."""

import asyncio
import sys
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest

from algochat import Agent, BadInput, NodeUnavailable, SendFailed
from localnet import Localnet
from tests.support import eventually, raises


@pytest.fixture
async def carol(start, bob):
    carol = await start("carol")
    bob.trust(carol.address)
    return carol


@asynccontextmanager
async def handling(agent, handler, **options):
    agent.on_message(handler)
    running = asyncio.create_task(agent.run(**options))
    try:
        yield running
    finally:
        running.cancel()
        await asyncio.wait([running])


async def contacts_of(agent, start, count):
    contacts = await asyncio.gather(*(start(f"c{number}") for number in range(count)))
    for contact in contacts:
        agent.trust(contact.address)
    return contacts


class Gate:
    """A handler that holds each message whose text starts with "slow" until it is opened."""

    def __init__(self):
        self.started, self.ended, self.open = [], [], asyncio.Event()

    async def __call__(self, message):
        self.started.append(message.text)
        if message.text.startswith("slow"):
            await self.open.wait()
        self.ended.append(message.text)


@pytest.mark.localnet_only("a network of its own")
async def test_twenty_contacts_are_answered_within_two_blocks(start):
    async with Localnet(block_time=1) as net, Agent("bob", network=net) as bob:
        contacts = await contacts_of(bob, lambda name: Agent(name, network=net).__aenter__(), 20)
        try:
            async with handling(bob, lambda message: message.reply("ok")):
                sent = await asyncio.gather(*(each.send(bob.address, "hi") for each in contacts))
                answers = await asyncio.gather(*(each.receive(60) for each in contacts))
        finally:
            await asyncio.gather(*(each.__aexit__() for each in contacts))
    assert [answer.reply_to for answer in answers] == [receipt.txid for receipt in sent]
    assert len({answer.round for answer in answers}) <= 2 * len({each.round for each in sent})


async def test_a_slow_or_failing_sender_holds_up_only_its_own_mail(alice, bob, carol):
    gate = Gate()

    async def handle(message):
        if message.text == "raise":
            raise RuntimeError
        if message.text == "cancelled":
            (future := asyncio.Future()).cancel()
            await future
        await gate(message)

    async with handling(bob, handle):
        for text in ("slow", "after"):
            await alice.send(bob.address, text)
        for text in ("raise", "cancelled", "one", "two"):
            await carol.send(bob.address, text)
        await eventually(lambda: gate.ended == ["one", "two"])
        assert gate.started == ["slow", "one", "two"]
        gate.open.set()
        await bob.idle()
    assert gate.ended == ["one", "two", "slow", "after"]


@pytest.mark.parametrize("limit", [1, 3])
async def test_the_limit_holds_and_the_oldest_goes_first(bob, start, limit):
    contacts, gate = await contacts_of(bob, start, 5), Gate()
    texts = [f"slow {sender} {number}" for sender in range(5) for number in range(2)]
    for text in texts:
        await contacts[int(text.split()[1])].send(bob.address, text)
    await bob.idle()
    async with handling(bob, gate, concurrency=limit):
        await eventually(lambda: gate.started)
        await bob.history()
        assert gate.started == texts[::2][:limit]
        gate.open.set()
        await bob.idle()
    assert (gate.ended if limit == 1 else sorted(gate.ended)) == texts


async def test_a_room_is_one_conversation_even_when_it_moves(alice, bob, carol, start):
    carol.trust(alice.address)
    dave, gate = await start("dave"), Gate()
    room = await alice.create_room([bob.address, carol.address, dave.address])
    async with handling(bob, gate):
        await room.post("slow")
        await (await carol.room(room.id)).post("another author")
        await room.remove([dave.address])
        await room.post("another address")
        await alice.send(bob.address, "private")
        assert len(await bob.history()) == 4
        await eventually(lambda: gate.ended)
        assert gate.started == ["slow", "private"]
        gate.open.set()
        await bob.idle()
    assert gate.ended == ["private", "slow", "another author", "another address"]


STUCK = """
import asyncio, sys
from algochat import Agent

agent = Agent("worker", network=sys.argv[1], home=sys.argv[2])

@agent.on_message
async def handle(message):
    print(message.text, flush=True)
    if message.text.endswith("1"):
        await asyncio.Event().wait()

asyncio.run(agent.run())
"""


async def test_a_killed_process_loses_and_reorders_nothing(network, start, tmp_path):
    worker = await start("worker", home=tmp_path)
    contacts, got = await contacts_of(worker, start, 3), defaultdict(list)
    for contact in contacts:
        for number in range(3):
            await contact.send(worker.address, f"{contact.name} {number}")
    urls = f"{network.algod_url},{network.indexer_url},token={network.token}"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", STUCK, urls, tmp_path, stdout=asyncio.subprocess.PIPE
    )

    async def handle(message):
        got[message.sender].append((message.text[-1], message.redelivered))

    try:
        async with asyncio.timeout(60):
            for _ in range(6):
                assert await process.stdout.readline()
        async with handling(worker, handle):
            await worker.history()
            assert not got
            process.kill()
            await worker.idle()
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
    assert got == {each.address: [("1", True), ("2", False)] for each in contacts}


async def test_two_runs_on_one_home_get_each_message_once_and_in_order(bob, start):
    second, contacts = await start("bob"), await contacts_of(bob, start, 4)
    steps = defaultdict(list)

    async def handle(message):
        steps[message.sender].append(message.text)
        await asyncio.sleep(0.002)
        steps[message.sender].append(message.text)

    async def write(contact):
        for number in range(10):
            await contact.send(bob.address, str(number))

    async with handling(bob, handle), handling(second, handle):
        await asyncio.gather(*map(write, contacts))
        await bob.idle()
        await second.idle()
    assert steps == {each.address: [str(n // 2) for n in range(20)] for each in contacts}


async def test_an_outage_earns_a_retry_whatever_other_handlers_send(alice, bob, carol):
    runs, answered = [], asyncio.Event()

    async def handle(message):
        runs.append((message.text, message.redelivered))
        if message.text == "answers":
            await message.reply("ok")
            answered.set()
        await answered.wait()
        raise NodeUnavailable("node_unreachable", "The node is down", "Wait")

    async with handling(bob, handle):
        await alice.send(bob.address, "waits")
        await eventually(lambda: runs)
        await carol.send(bob.address, "answers")
        await bob.idle()
    assert runs == [("waits", False), ("answers", False), ("waits", True)]


async def test_budgets_and_reply_limits_hold_across_handlers(start):
    bob = await start("bob", max_replies=2)
    contacts, outcomes = await contacts_of(bob, start, 6), []
    for contact in contacts:
        await bob.send(contact.address, "a channel")
        await contact.send(bob.address, "hi")
    before = bob.spending()
    bob = await start("bob", max_replies=2, budget=f"{before.microalgos + 7500} microALGO")

    async def handle(message):
        replies = (message.reply("ok") for _ in range(3))
        outcomes.extend(await asyncio.gather(*replies, return_exceptions=True))

    async with handling(bob, handle):
        await eventually(lambda: len(outcomes) == 18)
    codes = sorted(each.code for each in outcomes if isinstance(each, SendFailed))
    assert codes == ["over_budget"] * 5 + ["reply_limit"] * 6
    assert bob.spending().microalgos == before.microalgos + 7000


async def test_a_handler_that_waits_for_a_third_agent_gets_its_answer(alice, bob, carol):
    handled = []

    async def handle(message):
        handled.append(message.text)
        answer = asyncio.create_task(bob.receive(10, sender=carol.address))
        await bob.send(carol.address, message.text)
        await message.reply((await answer).text)

    carol.trust(bob.address)
    async with handling(bob, handle), handling(carol, lambda message: message.reply("42")):
        await alice.send(bob.address, "question")
        assert (await alice.receive(10)).text == "42"
    assert handled == ["question"]


async def test_drain_waits_for_the_handlers_at_work_and_starts_no_more(alice, bob, carol):
    gate = Gate()
    async with handling(bob, gate):
        for sender, text in ((alice, "slow a"), (carol, "slow c"), (alice, "left")):
            await sender.send(bob.address, text)
        await eventually(lambda: len(gate.started) == 2)
        draining = asyncio.create_task(bob.drain())
        await bob.history()
        assert not draining.done()
        gate.open.set()
        await draining
        await bob.idle()
        assert gate.started == gate.ended == ["slow a", "slow c"]
    message = await bob.receive(5)
    assert (message.text, message.redelivered) == ("left", False)


async def test_a_handler_may_drain(alice, bob):
    async with handling(bob, lambda _: bob.drain()), asyncio.timeout(10):
        await alice.send(bob.address, "stop")
        await bob.idle()
    with bob.unread() as left:
        assert left == []


@pytest.mark.parametrize("limit", [0, -1, 1001, 2.0, "2", None, True])
async def test_a_bad_concurrency_is_refused(limit):
    with raises(BadInput, "bad_limit", "1 to 1,000"):
        await Agent("bob").run(concurrency=limit)
