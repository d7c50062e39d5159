"""Many sends at once: shared groups, their failures, and the order in which they are read."""

import asyncio
import base64
import itertools
import time
from contextlib import AsyncExitStack
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from algochat import Agent, Network, SendFailed
from algochat.agent.messages import order
from algochat.agent.messages.homes import OtherHomes
from algochat.agent.outbox import outbox
from algochat.agent.receiving import quota
from algochat.chain import http, pace
from localnet import Faults, Localnet
from tests.support import (
    Relay,
    count_rows,
    eventually,
    funded,
    pay,
    raises,
    raw_client,
    refuse_posts,
    sent_by,
    stored,
    unreachable_for_posts,
)


async def texts_of(agent, count):
    return [(await agent.receive(timeout=10)).text for _ in range(count)]


def hold_back(relay, number):
    """The node says that it has taken one submission, and keeps it until told."""
    posts, held = itertools.count(), []

    async def hook(request, forward):
        body = await request.read()
        if request.method == "POST" and (next(posts) == number or body in held):
            held.append(body)
            return web.json_response({"txId": "?"})
        return await forward()

    relay.algod = hook


@pytest.fixture
async def carol(start, relay, bob):
    """She has an open channel to Bob, through a node that can misbehave."""
    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    await carol.send(bob.address, "open")
    await bob.receive(timeout=5)
    return carol


async def test_concurrent_sends_share_groups(network, carol, bob):
    receipts = await asyncio.gather(*(carol.send(bob.address, str(n)) for n in range(40)))
    assert len({receipt.round for receipt in receipts}) == 3
    assert {receipt.fee_microalgos for receipt in receipts} == {1000}
    assert [(await bob.receive(timeout=5)).txid for _ in receipts] == [r.txid for r in receipts]


async def test_many_groups_go_in_one_block():
    async with (
        Localnet(block_time=0.5) as net,
        Agent("alice", network=net) as alice,
        Agent("bob", network=net) as bob,
    ):
        receipts = await asyncio.gather(*(alice.send(bob.address, str(n)) for n in range(129)))
    assert len({receipt.round for receipt in receipts}) < 1 + 128 // 16


async def test_one_bad_message_does_not_sink_its_group(relay, start, carol, bob):
    dave = await start("dave")
    await carol.send(dave.address, "open")

    async def refuse_dave(request, forward):
        if base64.b32decode(dave.address + "======")[:32] in await request.read():
            return web.json_response({"message": "TransactionPool.Remember: no"}, status=400)
        return await forward()

    relay.algod = refuse_dave
    sends = [carol.send(to.address, text) for to, text in zip((bob, dave, bob), "abc", strict=True)]
    sends += [carol.send(bob.address, "d", pay="5000 ALGO"), carol.send("nobody", "e")]
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    codes = [getattr(outcome, "code", "sent") for outcome in outcomes]
    assert codes == ["sent", "node_refused", "sent", "insufficient_funds", "bad_address"]
    await carol.send(bob.address, "f")
    assert await texts_of(bob, 3) == ["a", "c", "f"]
    refused = {m.text: m.reason for m in await carol.history() if m.status == "refused"}
    assert "Remember: no" in refused["b"]
    assert "needs 5000.001 ALGO" in refused["d"]


async def test_a_refused_group_that_lands_anyway_is_read_once(relay, carol, bob):
    async def lie(request, forward):
        response = await forward()
        if request.method != "POST":
            return response
        relay.algod = None
        return web.json_response({"message": "TransactionPool.Remember: no"}, status=400)

    relay.algod = lie
    await asyncio.gather(*(carol.send(bob.address, text) for text in "ab"))
    assert [message.text for message in await bob.history()] == ["open", "a", "b"]


async def test_groups_that_confirm_out_of_order_are_read_in_order(network, relay, carol, bob):
    texts = [str(n) for n in range(40)]
    hold_back(relay, 0)
    sends = [asyncio.create_task(carol.send(bob.address, text)) for text in texts]
    await sends[-1]
    assert [message.text for message in await bob.history()] == ["open"]
    assert len(await carol.history()) == 41
    relay.algod = None
    await funded(network)
    await asyncio.gather(*sends)
    assert await texts_of(bob, 40) == texts
    for agent in (bob, carol):
        assert [message.text for message in await agent.history()] == ["open", *texts]


async def test_a_message_that_overtook_is_not_handed_over_first_during_a_read(
    network, relay, carol, bob, monkeypatch
):
    hold_back(relay, 0)
    with raises(SendFailed, "outcome_unknown"):
        await carol.send(bob.address, "slow", timeout=0.01)
    await carol.send(bob.address, "next")
    await bob.history()
    events = bob.events()
    with monkeypatch.context() as patch:  # as when a node fails before a read has ended
        patch.setattr(OtherHomes, "reached", AsyncMock())
        relay.algod = None
        await funded(network)
        await carol.idle()
        slow, next_ = (await bob.history())[1:]
        assert slow.round > next_.round
        with bob.unread() as messages:
            assert not messages
    await bob.idle()
    assert await texts_of(bob, 2) == ["slow", "next"]
    heard = [await asyncio.wait_for(anext(events), 5) for _ in "12"]
    assert [event.txid for event in heard] == [slow.txid, next_.txid]


async def test_a_message_whose_wait_ends_stays_behind_one_that_landed_later(
    network, relay, carol, bob, monkeypatch
):
    held = []

    async def hold_two(request, forward):
        body = await request.read()
        if request.method == "POST" and len(held) < 2 and body not in held:
            held.append(body)
        return web.json_response({"txId": "?"}) if body in held else await forward()

    relay.algod = hold_two
    for text in ("slow", "stuck"):
        with raises(SendFailed, "outcome_unknown"):
            await carol.send(bob.address, text, timeout=0.01)
    await carol.send(bob.address, "last")
    await bob.history()
    async with raw_client(network, await funded(network)) as node:
        await node.runtime.chain.algod.submit(held[0])
    await bob.history()
    monkeypatch.setattr(order, "WAIT_SECONDS", 0)
    assert await texts_of(bob, 2) == ["slow", "last"]
    assert [message.text for message in await bob.history()] == ["open", "slow", "last"]


async def test_the_wait_for_a_missing_message_ends(network, relay, carol, bob, monkeypatch):
    hold_back(relay, 0)
    with raises(SendFailed, "outcome_unknown"):
        await carol.send(bob.address, "slow", timeout=0.01)
    await carol.send(bob.address, "next")
    assert len(await bob.history()) == 1
    monkeypatch.setattr(order, "WAIT_SECONDS", 0)
    assert await texts_of(bob, 1) == ["next"]
    relay.algod = None
    await funded(network)
    assert await texts_of(bob, 1) == ["slow"]  # late, and not lost


async def test_a_chain_that_stalls_does_not_end_the_wait_for_a_missing_message(monkeypatch):
    monkeypatch.setattr(order, "WAIT_SECONDS", 0)

    async def confirmed(send):
        sending = asyncio.create_task(send)
        while not (await asyncio.wait([sending], timeout=0.05))[0]:
            await net.advance()

    async with Localnet(block_time=3600) as net, Relay(net) as relay:
        carol, bob = Agent("carol", network=relay), Agent("bob", network=net)
        async with AsyncExitStack() as stack:
            for agent in (carol, bob):
                await confirmed(stack.enter_async_context(agent))
            await confirmed(carol.send(bob.address, "open"))
            bob.trust(carol.address)
            hold_back(relay, 0)
            with raises(SendFailed, "outcome_unknown"):
                await carol.send(bob.address, "slow", timeout=0.01)
            await confirmed(carol.send(bob.address, "next"))
            assert [message.text for message in await bob.history()] == ["open"]
            relay.algod = unreachable_for_posts
            await net.advance(order.WAIT_ROUNDS)
            assert [message.text for message in await bob.history()] == ["open", "next"]


async def test_a_full_pool_is_waited_out(network, carol, bob):
    network.faults = Faults(pool_full=1)
    send = asyncio.create_task(carol.send(bob.address, "patient"))
    await eventually(lambda: network.injected["pool_full"])
    network.faults = Faults()
    assert (await send).fee_microalgos == 1000


@pytest.mark.parametrize("limit", ["MAX_FROM_ONE", "MAX_FROM_ALL"])
async def test_strangers_mail_is_bounded_and_comes_whole_on_trust(start, bob, monkeypatch, limit):
    monkeypatch.setattr(quota, limit, quota.Load(5, 1 << 20))
    eve, texts = await start("eve"), [str(n) * (9000 if n == 3 else 1) for n in range(30)]
    for text in texts:
        await eve.send(bob.address, text, compress=False)
    assert 3 <= len(await bob.requests()) <= 5
    bob.trust(eve.address)
    await eve.send(bob.address, "now")
    assert await texts_of(bob, 31) == [*texts, "now"]


async def test_half_received_messages_are_bounded(network, bob, monkeypatch):
    monkeypatch.setattr(quota, "MAX_FROM_ONE", quota.Load(100, 5000))
    eve = await funded(network)
    for n in range(12):
        await pay(
            network, eve, bob.address, b"\xac\x01" + bytes([n]) * 8 + b"\0\0\0\2" + bytes(1000)
        )
    await bob.history()
    assert count_rows(network, bob, "pieces") <= 5


async def test_a_public_node_gets_requests_at_its_pace(relay, network, monkeypatch):
    monkeypatch.setattr(pace, "SECONDS_BETWEEN_REQUESTS", 0.02)
    paced = Network(relay.algod_url, relay.indexer_url, relay.token, paced=True)
    async with Agent("a", network=paced, identity=await funded(network)) as agent:
        start, before = time.monotonic(), len(relay.paths)
        await asyncio.gather(*(agent.afford(1) for _ in range(15)))
        assert 15 <= len(relay.paths) - before <= (time.monotonic() - start) / 0.02 + 2


async def test_when_told_to_back_off_every_request_does(relay, carol, monkeypatch):
    async def throttle(request, forward):
        if "params" not in request.path:
            return await forward()
        relay.algod, told[0] = None, time.monotonic()
        return web.Response(status=429, text="<html>", headers={"Retry-After": "1"})

    relay.algod, told, hold, holds = throttle, [0], pace.Pace.hold, []
    monkeypatch.setattr(pace.Pace, "hold", lambda *args: holds.append(hold(*args)))
    first = asyncio.create_task(carol.history())
    await eventually(lambda: holds)  # so the refusal has reached her
    await carol.afford(1)
    assert time.monotonic() - told[0] >= 1
    await first


async def test_a_refusal_before_signing_leaves_no_gap(carol, bob):
    sends = carol.send(bob.address, "1", pay="5000 ALGO"), carol.send(bob.address, "2")
    await asyncio.gather(*sends, return_exceptions=True)
    assert [message.text for message in await bob.history()] == ["open", "2"]


async def test_a_gap_that_a_node_makes_is_closed_by_the_next_send(relay, carol, bob):
    relay.algod = refuse_posts(lambda number: number == 0)
    sends = carol.send(bob.address, "1", pay="1 ALGO"), carol.send(bob.address, "2")
    await asyncio.gather(*sends, return_exceptions=True)
    await carol.send(bob.address, "3")
    assert [message.text for message in await bob.history()] == ["open", "2", "3"]


async def test_a_payment_that_is_cancelled_before_it_is_stored_is_not_made(relay, carol, bob):
    async def cancel_at_the_last_look(request, forward):
        if request.path.endswith(bob.address) and next(looks) == 1:
            send.cancel()
        return await forward()

    relay.algod, looks, spent = cancel_at_the_last_look, itertools.count(), carol.spending()
    send = asyncio.create_task(carol.send(bob.address, "pay", pay="1 ALGO"))
    await asyncio.wait([send])
    await carol.idle()
    assert (send.cancelled(), carol.spending()) == (True, spent)


@pytest.fixture
def patience(monkeypatch):
    """An answer is held back for hundreds of rounds, which take a real node a minute to make."""
    monkeypatch.setattr(http, "REQUEST_SECONDS", 600)
    monkeypatch.setattr(outbox, "SEND_SECONDS", 600)


async def test_what_waits_past_its_window_is_signed_afresh(relay, network, start, bob, patience):
    carol = await start("carol", network=relay)

    async def take_long(request, forward):
        response = await forward()
        if request.method == "POST":
            relay.algod = None
            await network.advance(rounds=1001)
        return response

    room = await carol.create_room([])
    relay.algod, spent = take_long, carol.spending()
    await asyncio.gather(*(room.post(str(n)) for n in range(40)))
    assert [post.text for post in await room.history()] == [str(n) for n in range(40)]
    async with raw_client(network, carol.identity) as client:
        assert client.budget.counted() == spent.microalgos + 40 * 1000


@pytest.mark.quiet_chain
async def test_what_another_process_has_offered_is_not_signed_afresh(
    relay, network, start, bob, patience
):
    carol = await start("carol", network=relay)
    first_in, second_offered, go_on = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def answer_late(request, forward):
        response = await forward()
        if request.method == "POST":
            relay.algod = None
            await network.advance(rounds=850)
            first_in.set()
            await second_offered.wait()
        return response

    async def hold_the_second(request, forward):
        if request.method == "POST" and await request.read() == second:
            second_offered.set()
            await go_on.wait()
        return await forward()

    relay.algod = answer_late
    sends = asyncio.gather(*(carol.send(bob.address, x, pay="1 ALGO", classic=True) for x in "ab"))
    await first_in.wait()
    second = stored(network, carol, "SELECT data FROM outbox_groups ORDER BY rowid")[-1]
    async with Relay(network) as slow:
        slow.algod = hold_the_second
        entry = asyncio.create_task(Agent("carol", network=slow).__aenter__())
        await sends
        go_on.set()
        await (await entry).__aexit__()
    paid = [txn["payment-transaction"]["amount"] for txn in await sent_by(network, carol)]
    assert sum(paid) == 2_000_000


async def test_sends_behind_a_stuck_opening_give_up_with_it(relay, start, bob):
    carol = await start("carol", network=relay)
    hold_back(relay, 0)
    sends = (carol.send(bob.address, str(n), timeout=0.1) for n in range(5))
    errors = await asyncio.gather(*sends, return_exceptions=True)
    assert [error.code for error in errors] == ["outcome_unknown"] + ["not_sent"] * 4
    assert [error.txid for error in errors] == [(await carol.history())[0].txid] + [None] * 4
