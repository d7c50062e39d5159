"""A send is made once, or its error says truly what happened and what it cost."""

import asyncio
import itertools
import random
import sqlite3
from dataclasses import replace

import pytest
from aiohttp import web

from algochat import Agent, AlgoChatError, SendFailed
from algochat.errors import StoreUnavailable
from algochat.store.database import Database
from algochat.wire.payload import Payload
from algochat.wire.payment import decode_group, window
from localnet import Localnet
from tests.support import (
    Relay,
    eventually,
    funded,
    raises,
    refuse_posts,
    send_raw,
    sent_by,
    store_of,
)

LONG = random.Random(1).randbytes(200_000)  # four groups
LEASE = bytes(range(32))


@pytest.fixture
async def carol(start, relay, bob):
    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    await carol.send(bob.address, "open")
    await carol.idle()
    return carol


async def paid(network, agent):
    return sum(t["payment-transaction"]["amount"] for t in await sent_by(network, agent))


async def fees(network, agent):
    return sum(t["fee"] for t in await sent_by(network, agent))


async def error_of(send):
    with pytest.raises(AlgoChatError) as caught:
        await send
    return caught.value


def refusal(message):
    return web.json_response({"message": message}, status=400)


def congest(relay, network, at, fee_per_byte=1):
    """Raise the fee just before the submission with this number, from 0."""
    numbers = itertools.count()

    async def hook(request, forward):
        if request.method == "POST" and next(numbers) == at:
            network.faults = replace(network.faults, fee_per_byte=fee_per_byte)
        return await forward()

    relay.algod = hook


class FailingDisk:
    """Fails an agent's writes whose numbers, from 0, are `chosen`. BEGIN and COMMIT count."""

    def __init__(self, agent, monkeypatch):
        self.fail(())
        self._owner = agent.address
        for name in ("run", "run_many", "rows"):
            monkeypatch.setattr(Database, name, self._wrap(getattr(Database, name)))

    def fail(self, chosen):
        self.chosen, self.writes = chosen, 0

    def _wrap(self, call):
        def attempt(db, statement, *values):
            if db.owner == self._owner and not statement.lstrip().startswith(("SELECT", "PRAGMA")):
                self.writes += 1
                if self.writes - 1 in self.chosen:
                    raise StoreUnavailable("store_busy", "The store is locked", "Wait")
            return call(db, statement, *values)

        return attempt


@pytest.mark.parametrize("refused", [False, True], ids=["taken", "repacked"])
async def test_a_fault_at_any_write_sends_each_message_once_and_in_order(
    network, relay, carol, bob, monkeypatch, refused
):
    disk, expected = FailingDisk(carol, monkeypatch), ["open"]
    for number in itertools.count():
        disk.fail({number})
        relay.algod = refuse_posts(lambda post: refused and post == 0)
        texts = [f"{number}{letter}" for letter in "abc"]
        outcomes = await asyncio.gather(
            carol.send(bob.address, texts[0]),
            carol.send(bob.address, texts[1]),
            carol.send(bob.address, "too dear", pay="5000 ALGO"),
            return_exceptions=True,
        )
        await carol.send(bob.address, texts[2], pay="1 ALGO")
        codes = [getattr(outcome, "code", "sent") for outcome in outcomes]
        assert codes == ["sent", "sent", "insufficient_funds"]
        expected += texts
        if disk.writes <= number:
            break
    disk.fail(())
    assert number > 20
    assert [message.text for message in await bob.history(carol.address)] == expected
    assert await paid(network, carol) == (number + 1) * 1_000_000
    await carol.idle()
    assert carol.spending().microalgos == await paid(network, carol) + await fees(network, carol)


async def test_a_fault_at_any_write_of_a_repriced_message_pays_once(
    network, relay, carol, bob, monkeypatch
):
    disk, content = FailingDisk(carol, monkeypatch), LONG[:66_000]  # two groups
    for number in range(22):
        network.faults = replace(network.faults, fee_per_byte=0)
        congest(relay, network, at=1)
        disk.fail({number})
        await carol.send(bob.address, content, pay="1 ALGO")
    assert await paid(network, carol) == 22_000_000
    assert [m.content for m in (await bob.history(carol.address))[1:]] == [content] * 22


async def test_a_store_that_stays_full_sends_nothing(network, carol, bob, monkeypatch):
    disk = FailingDisk(carol, monkeypatch)
    disk.fail(range(10**9))
    error = await error_of(carol.send(bob.address, "lost", pay="1 ALGO", timeout=0.1))
    assert isinstance(error, StoreUnavailable)
    disk.fail(())
    await carol.send(bob.address, "next")
    await carol.idle()
    assert [message.text for message in await bob.history(carol.address)] == ["open", "next"]
    assert await paid(network, carol) == 0


async def test_a_send_waits_for_a_lock_while_the_loop_runs(network, carol, bob):
    other = sqlite3.connect(store_of(network, carol), isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    send = asyncio.create_task(carol.send(bob.address, "rent", pay="1 ALGO"))
    async with asyncio.timeout(1.5):
        for _ in range(20):
            await asyncio.sleep(0.01)
    assert not send.done()
    other.close()
    await send
    assert await paid(network, carol) == 1_000_000


@pytest.mark.parametrize(
    ("step", "code", "amount"),
    [("params", "not_running", 0), ("transactions", "outcome_unknown", 1_000_000)],
)
async def test_stopping_says_whether_a_send_may_still_go(network, relay, bob, step, code, amount):
    reached = asyncio.Event()

    async def hang(request, forward):
        if request.path.endswith(step):
            relay.algod = None
            reached.set()
            await asyncio.sleep(0.3)
            return web.Response(status=503)
        return await forward()

    async with Agent("carol", network=relay) as carol:
        await carol.send(bob.address, "open")
        await carol.idle()
        relay.algod = hang
        send = asyncio.create_task(carol.send(bob.address, "rent", pay="1 ALGO"))
        await reached.wait()
    assert (await error_of(send)).code == code
    async with Agent("carol", network=relay) as carol:
        assert await paid(network, carol) == amount


@pytest.mark.parametrize("process", ["same", "another"])
async def test_what_is_in_the_pool_is_not_spent_again(process):
    async with Localnet(block_time=0.3) as net, Relay(net) as relay:
        identity = await funded(net, 2_000_000)
        relay.kmd_url = None
        async with (
            Agent("carol", network=relay, identity=identity, publish=False) as carol,
            Agent("carol", network=relay, identity=identity, publish=False) as twin,
            Agent("bob", network=net) as bob,
        ):
            await carol.send(bob.address, "open")
            before, posts = await fees(net, carol), relay.paths.count("/v2/transactions")
            rent = asyncio.create_task(carol.send(bob.address, "rent", pay="1.86 ALGO"))
            await eventually(lambda: relay.paths.count("/v2/transactions") > posts)
            error = await error_of((carol if process == "same" else twin).send(bob.address, LONG))
            await rent
            assert (error.code, error.spent_microalgos) == ("insufficient_funds", 0)
            assert relay.paths.count("/v2/transactions") == posts + 1
            assert await fees(net, carol) == before + 1000
            await carol.afford(30_000)  # and what has landed is taken off only once


@pytest.mark.parametrize("at", range(4))
async def test_a_long_message_finishes_when_the_fee_rises(network, relay, carol, bob, at):
    before = await fees(network, carol)
    congest(relay, network, at)
    receipt = await carol.send(bob.address, LONG, pay="1 ALGO")
    last = (await bob.history(carol.address))[-1]
    assert (last.content, last.amount_microalgos, last.txid) == (LONG, 1_000_000, receipt.txid)
    assert receipt.fee_microalgos == await fees(network, carol) - before
    assert await paid(network, carol) == 1_000_000


async def test_a_long_message_is_repriced_after_a_restart(network, relay, bob):
    async with Agent("carol", network=relay) as carol:
        bob.trust(carol.address)
        await carol.send(bob.address, "open")
        relay.algod = refuse_posts(lambda number: number >= 2, status=403)
        error = await error_of(carol.send(bob.address, LONG, pay="1 ALGO", timeout=0.3))
    assert error.code == "outcome_unknown"
    relay.algod, network.faults = None, replace(network.faults, fee_per_byte=1)
    async with Agent("carol", network=relay) as carol:
        last = (await bob.history(carol.address))[-1]
        assert (last.content, last.txid) == (LONG, error.txid)
        assert await paid(network, carol) == 1_000_000


async def test_a_repriced_payment_lands_once_beside_the_refused_one(network, relay, carol, bob):
    async def take_and_refuse(request, forward):
        if request.method != "POST" or not decode_group(await request.read())[-1].amount:
            return await forward()
        await forward()
        relay.algod, network.faults = hide, replace(network.faults, fee_per_byte=1)
        return refusal("TransactionPool.Remember: fee 1308 below threshold 4400")

    async def hide(request, forward):
        """The sender does not see the first version before it has offered the second."""
        if request.method == "POST":
            relay.algod = None
        return await forward()

    relay.algod = take_and_refuse
    await carol.send(bob.address, LONG, pay="1 ALGO")
    assert await paid(network, carol) == 1_000_000
    assert [m.content for m in (await bob.history(carol.address))[1:]] == [LONG]


@pytest.mark.localnet_only("an injected fault")
async def test_repricing_stays_within_the_budget(network, relay, start, bob):
    carol = await start("carol", network=relay, budget="0.1 ALGO")
    await carol.send(bob.address, "open")
    congest(relay, network, at=1, fee_per_byte=2)
    send = asyncio.create_task(carol.send(bob.address, LONG))
    await eventually(lambda: network.faults.fee_per_byte)
    await asyncio.sleep(0.3)
    assert not send.done()
    network.faults = replace(network.faults, fee_per_byte=0)
    await network.advance(1)
    await send
    assert await fees(network, carol) <= 100_000


async def test_a_message_that_fails_midway_says_what_it_cost(network, relay, carol, bob):
    before = await fees(network, carol)
    relay.algod = refuse_posts(lambda number: number == 2)
    error = await error_of(carol.send(bob.address, LONG, pay="1 ALGO"))
    assert error.code == "node_refused"
    assert error.spent_microalgos == await fees(network, carol) - before > 0
    assert await paid(network, carol) == 0


@pytest.mark.parametrize("content", ["rent", LONG], ids=["short", "long"])
async def test_a_lease_lets_one_payment_through(network, carol, bob, content):
    def send():
        return send_raw(network, carol, bob, Payload.of(content), amount=1_000_000, lease=LEASE)

    await send()
    before = await fees(network, carol)
    error = await error_of(send())
    assert (error.code, await paid(network, carol)) == ("already_paid", 1_000_000)
    assert error.spent_microalgos == await fees(network, carol) - before


@pytest.mark.parametrize(
    ("answer", "is_taken"),
    [
        ("broadcast queue full", True),
        ("caller cancelled broadcast", True),
        ("something new", True),
        ("something new", False),
        ("TransactionPool.Remember: TransactionPool.ingest: no pending block evaluator", False),
        ("TransactionPool.Remember: transaction pool is shutting down", False),
        ("TransactionPool.Remember: txn dead: round 4 outside of 5--1005", False),
    ],
)
async def test_an_answer_that_is_not_final_is_settled_by_id(
    network, relay, carol, bob, answer, is_taken
):
    async def answer_once(request, forward):
        if request.method != "POST":
            return await forward()
        relay.algod = None
        if is_taken:
            await forward()
        return refusal(answer)

    relay.algod = answer_once
    await carol.send(bob.address, "rent", pay="1 ALGO")
    assert await paid(network, carol) == 1_000_000


async def test_a_refusal_that_is_not_understood_never_says_to_send_again(relay, carol, bob):
    async def refuse(request, forward):
        return refusal("something new") if request.method == "POST" else await forward()

    relay.algod = refuse
    with pytest.raises(SendFailed) as caught:
        await carol.send(bob.address, "rent", pay="1 ALGO", timeout=0.2)
    assert caught.value.code == "outcome_unknown"


async def test_a_node_that_is_behind_takes_a_send_at_once(network, relay, carol, bob):
    await network.advance(20)
    behind = (await carol.send(bob.address, "now")).round - 5
    opens = []

    async def note_window(request, forward):
        if request.method == "POST":
            opens.append(decode_group(await request.read())[0].fields["fv"])
        return await forward()

    relay.algod = note_window
    await carol.send(bob.address, "later")
    assert opens[0] <= behind


def test_each_round_has_a_window_of_its_own():
    windows = [window(round_) for round_ in range(30)]
    assert len(set(windows)) == 30
    assert all(first <= r + 1 <= last <= first + 1000 for r, (first, last) in enumerate(windows))


async def test_a_room_of_an_agent_that_has_stopped_blames_no_file(network, alice):
    async with Agent("bob", network=network) as bob:
        room = await bob.create_room([alice.address], invite=False)
    with raises(AlgoChatError, "not_running"):
        _ = room.members
    with raises(AlgoChatError, "not_running"):
        await room.history()  # which asks the node first
