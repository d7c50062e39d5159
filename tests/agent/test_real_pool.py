"""Sending through a pool like a real node's: late blocks, stuck groups and fees that change."""

import asyncio
import gc
import itertools
import json
import random
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest
from aiohttp import web

from algochat import Agent, Identity, SendFailed
from algochat.agent.messages import order
from algochat.agent.outbox import lanes, outbox, submit
from algochat.agent.sending import sender
from algochat.agent.sending.sender import Options
from algochat.chain.settle import SignedGroup
from algochat.events import SendSettled
from algochat.wire.payload import Payload
from algochat.wire.payment import Transfer, decode_group, sign_group, window
from localnet import Faults, Localnet
from tests.support import (
    Relay,
    balance,
    eventually,
    pay,
    raises,
    raw_client,
    refuse_posts,
    sent_by,
    stored,
)

COUNTED = "SELECT counted FROM spending_totals"
TOO_LOW = "TransactionPool.Remember: fee 1000 below threshold 8000 (16 per byte * 500 bytes)"


class Timed:
    """A network with timed blocks, on which Carol has a channel to Bob through a relay."""

    async def __aenter__(self):
        self.stack = AsyncExitStack()
        enter = self.stack.enter_async_context
        self.net = await enter(Localnet(block_time=0.15, faults=Faults(late_inclusion=True)))
        self.relay = await enter(Relay(self.net))
        self.carol = Agent("carol", network=self.relay)
        self.bob, _ = await asyncio.gather(enter(Agent("bob", network=self.net)), enter(self.carol))
        self.bob.trust(self.carol.address)
        await self.carol.send(self.bob.address, "open")
        await self.bob.receive(timeout=10)
        self.notes = len(await sent_by(self.net, self.carol))
        return self

    async def __aexit__(self, *_):
        await self.stack.aclose()

    def lose_link(self, chosen):
        """The submissions whose numbers, from 0, are `chosen` are pooled and never passed on."""
        numbers = itertools.count()

        async def hook(request, forward):
            if request.method == "POST":
                self.net.faults = replace(self.net.faults, ungossiped=int(next(numbers) in chosen))
            return await forward()

        self.relay.algod = hook

    async def send(self, texts):
        return await asyncio.gather(*(self.carol.send(self.bob.address, text) for text in texts))

    async def heard(self, count):
        return [await self.bob.receive(timeout=20) for _ in range(count)]

    async def new_notes(self):
        return len(await sent_by(self.net, self.carol)) - self.notes


@pytest.fixture
async def timed():
    async with Timed() as timed:
        yield timed


@pytest.fixture
async def carol(start, relay, bob):
    carol = await start("carol", network=relay)
    bob.trust(carol.address)
    await carol.send(bob.address, "open")
    await bob.receive(timeout=5)
    return carol


def congest(relay, network, fee_per_byte):
    """Raise the fee just before the next submission."""

    async def hook(request, forward):
        if request.method == "POST":
            relay.algod, network.faults = None, Faults(fee_per_byte=fee_per_byte)
        return await forward()

    relay.algod = hook


def numbered(count):
    return [str(number) for number in range(count)]


async def test_a_long_queue_is_all_in_the_pool_before_any_of_it_lands(tmp_path):
    async with (
        Localnet(directory=tmp_path) as net,
        Agent("carol", network=net) as carol,
        Agent("bob", network=net) as bob,
    ):
        await carol.send(bob.address, "open")
    async with AsyncExitStack() as stack:
        net = await stack.enter_async_context(Localnet(directory=tmp_path, block_time=3600))
        relay = await stack.enter_async_context(Relay(net))
        await net.advance()
        carol = await stack.enter_async_context(Agent("carol", network=relay))
        sends = asyncio.gather(*(carol.send(bob.address, text) for text in numbered(640)))
        await eventually(lambda: relay.paths.count("/v2/transactions") == 40)
        await carol.afford(1)  # by now the last answer has come too
        await net.advance()
        assert {receipt.round for receipt in await sends} == {net.round}
        assert sum("/pending/" in path for path in relay.paths) <= 16  # and not one or two a group


@pytest.mark.parametrize("limit", [(lanes, "MAX_BYTES_AHEAD"), (submit, "MAX_BYTES_IN_FLIGHT")])
async def test_no_more_is_in_flight_than_the_limits_allow(monkeypatch, limit):
    monkeypatch.setattr(*limit, 10_000)  # a group of short messages has about 8,000 bytes
    async with Timed() as timed:
        rounds = [receipt.round for receipt in await timed.send(numbered(96))]
    assert max(map(rounds.count, rounds)) <= 32


async def test_a_stuck_group_lands_once_and_in_its_place(timed):
    timed.lose_link({1})
    events = timed.carol.events()
    receipts = await timed.send(texts := numbered(48))
    heard = await timed.heard(48)
    assert [(m.text, m.txid) for m in heard] == [
        (text, receipt.txid) for text, receipt in zip(texts, receipts, strict=True)
    ]
    assert receipts[32].round < receipts[16].round < receipts[0].round + 40
    assert await timed.new_notes() == 48
    async for event in events:
        if isinstance(event, SendSettled) and event.txid == receipts[16].txid:
            assert event.earlier_txids
            break


async def test_a_stuck_piece_of_a_long_message_is_replaced(timed):
    timed.lose_link({0, 2})
    content = random.Random(1).randbytes(200_000)
    receipt = await timed.carol.send(timed.bob.address, content, pay="1 ALGO")
    [message] = await timed.heard(1)
    assert (message.content, message.txid) == (content, receipt.txid)
    assert await timed.new_notes() == receipt.transactions


async def test_stuck_groups_hold_up_no_other_receiver(timed):
    dave = await timed.stack.enter_async_context(Agent("dave", network=timed.net))
    timed.net.faults = Faults(ungossiped=1)
    for text in numbered(20):  # payments, which stay stuck for their whole window
        with raises(SendFailed, "outcome_unknown"):
            await timed.carol.send(timed.bob.address, text, pay="0.1 ALGO", timeout=0)
    await eventually(lambda: timed.net.injected["ungossiped"] == 20)
    timed.net.faults = Faults()
    await timed.carol.send(dave.address, "later", timeout=20)


async def test_a_node_that_hides_a_payment_gets_no_second_copy(timed):
    offered = set()

    async def hide(request, forward):
        if request.method != "POST":
            return await forward()
        offered.add(await request.read())
        return web.json_response({"txId": "?"})

    timed.relay.algod, before = hide, timed.net.round
    with raises(SendFailed, "outcome_unknown"):
        await timed.carol.send(timed.bob.address, "rent", pay="1 ALGO", timeout=0)
    await eventually(lambda: timed.net.round > before + 20)
    assert len(offered) == 1


@pytest.mark.parametrize("twin", [False, True], ids=["after a restart", "beside a twin"])
async def test_another_process_replaces_what_is_stuck_just_once(timed, twin):
    timed.lose_link({0, 1, 2})
    sends = asyncio.ensure_future(timed.send(texts := numbered(48)))
    await eventually(lambda: timed.net.injected["ungossiped"] == 3)
    if not twin:
        await timed.carol.__aexit__()
        with raises(SendFailed, "outcome_unknown"):
            await sends
    async with Agent("carol", network=timed.relay) as again:
        heard = await timed.heard(48)
        await again.idle()
    assert [message.text for message in heard] == texts
    if twin:
        assert [receipt.txid for receipt in await sends] == [message.txid for message in heard]
    assert await timed.new_notes() == 48


async def test_an_id_that_was_reported_leads_to_the_one_that_landed(timed):
    timed.lose_link({0})
    with raises(SendFailed, "outcome_unknown") as caught:
        await timed.carol.send(timed.bob.address, "slow", timeout=0)
    [message] = await timed.heard(1)
    await timed.carol.idle()
    async with raw_client(timed.net, timed.carol.identity) as client:
        assert client.budget.copies_of(caught.value.txid)[0] == message.txid
    assert message.txid != caught.value.txid


async def test_congestion_reprices_a_group_whole(network, relay, carol, bob):
    congest(relay, network, 5)
    receipts = await asyncio.gather(*(carol.send(bob.address, text) for text in numbered(16)))
    assert len({receipt.round for receipt in receipts}) == 1
    paid = {txn["id"]: txn["fee"] for txn in await sent_by(network, carol)}
    assert all(paid[receipt.txid] == receipt.fee_microalgos > 2000 for receipt in receipts)
    assert [(await bob.receive(timeout=5)).text for _ in receipts] == numbered(16)


async def test_what_waits_pays_the_fee_of_the_moment(network, relay, carol, bob):
    async def calm_down(request, forward):
        response = await forward()
        if request.method == "POST" and response.status == 200:
            relay.algod, network.faults = None, Faults()
        return response

    relay.algod, network.faults = calm_down, Faults(fee_per_byte=5)
    receipts = await asyncio.gather(*(carol.send(bob.address, text) for text in numbered(48)))
    assert [receipt.fee_microalgos > 1000 for receipt in receipts] == [True] * 16 + [False] * 32


async def test_a_repriced_payment_is_made_once_though_the_node_posts_both(
    network, relay, carol, bob
):
    refused = []

    async def keep(request, forward):
        if request.method != "POST":
            return await forward()
        relay.algod = None
        refused.append(await request.read())
        network.faults = Faults(fee_per_byte=5)
        return web.json_response({"message": TOO_LOW}, status=400)

    relay.algod, before = keep, await balance(network, bob)
    receipt = await carol.send(bob.address, "rent", pay="1 ALGO")
    assert receipt.fee_microalgos > decode_group(refused[0])[0].fee
    network.faults = Faults()
    async with raw_client(network, Identity.generate()) as node:
        assert "overlapping lease" in (await node.runtime.chain.algod.submit(refused[0])).reason
    assert await balance(network, bob) == before + 1_000_000


async def test_a_fee_over_the_guard_fails_the_send_and_spends_nothing(network, relay, carol, bob):
    before = await sent_by(network, carol)
    congest(relay, network, 500)
    for _ in range(2):  # refused by the node, and then before it is signed
        with raises(SendFailed, "fee_too_high"):
            await carol.send(bob.address, "dear")
    assert await sent_by(network, carol) == before


@pytest.mark.parametrize("stale", [8, 64], ids=["within the guard", "over it"])
async def test_a_fee_that_is_left_over_from_congestion_is_not_paid(
    network, relay, carol, bob, stale
):
    async def suggest_the_peak(request, forward):
        if request.method == "POST":
            relay.algod, network.faults = None, Faults()
        return await forward()

    relay.algod, network.faults = suggest_the_peak, Faults(fee_per_byte=stale)
    assert (await carol.send(bob.address, "calm")).fee_microalgos == 1000


async def test_a_refusal_after_a_429_is_still_final(network, relay, carol, bob):
    async def throttle(request, forward):
        if request.method != "POST":
            return await forward()
        relay.algod, network.faults = None, Faults(fee_per_byte=500)
        return web.Response(status=429)

    relay.algod = throttle
    with raises(SendFailed, "fee_too_high"):
        await carol.send(bob.address, "dear", timeout=20)


async def test_an_agent_whose_account_was_rekeyed_is_told_so(network, alice, bob):
    await pay(network, alice.identity, alice.address, rekey_to=Identity.generate().address)
    with raises(SendFailed, "rekeyed"):
        await alice.send(bob.address, "hello")


async def test_a_timeout_on_a_hung_node_means_that_nothing_is_sent(network, relay, carol, bob):
    async def hang(request, forward):
        await recovered.wait()
        return await forward()

    relay.algod, recovered = hang, asyncio.Event()
    with raises(SendFailed, "not_sent"):
        await asyncio.wait_for(carol.send(bob.address, "rent", pay="1 ALGO", timeout=0.5), 10)
    recovered.set()
    await carol.send(bob.address, "next")
    assert [message.text for message in await bob.history()] == ["open", "next"]


async def test_the_running_totals_are_those_of_the_rows(network, relay, carol, bob):
    congest(relay, network, 5)
    await asyncio.gather(carol.send(bob.address, "a"), carol.send(bob.address, "b", pay="1 ALGO"))
    await carol.idle()
    query = "SELECT sum(microalgos) FROM spending WHERE"
    assert stored(network, carol, f"{query} counted UNION ALL {query} NOT refused") == stored(
        network,
        carol,
        "SELECT counted FROM spending_totals UNION ALL SELECT committed FROM spending_totals",
    )
    assert stored(network, carol, "SELECT unsent_fees FROM spending_totals") == [0]


async def stick_a_payment(timed, **faults):
    timed.net.faults = Faults(late_inclusion=True, ungossiped=1, **faults)
    with raises(SendFailed, "outcome_unknown"):
        await timed.carol.send(timed.bob.address, "rent", pay="1 ALGO", timeout=0)
    await eventually(lambda: timed.net.injected["ungossiped"] == 1)
    await asyncio.sleep(0.05)
    timed.net.faults = Faults(late_inclusion=True)


async def with_dave(timed):
    dave = await timed.stack.enter_async_context(Agent("dave", network=timed.net))
    await timed.carol.send(dave.address, "open")
    return dave


async def test_a_payment_that_waits_in_a_backlog_is_not_reported_as_failed(timed):
    """No lie and no lost link: others' groups are ahead of it, and then the fee rises."""
    net, me, before = timed.net, timed.bob.identity, await balance(timed.net, timed.bob)
    chain = (await timed.stack.enter_async_context(raw_client(net, me))).runtime.chain

    async def crowd(request, forward):
        if request.method != "POST":
            return await forward()
        timed.relay.algod, start = None, net.round
        await eventually(lambda: net.round > start)
        for number in range(12):
            transfer = Transfer(me.address, b"%d" % number, 1000)
            group = sign_group(me, [transfer], chain.genesis, *window(net.round))
            await chain.algod.submit(SignedGroup.of(group).data)
        response = await forward()
        net.faults = Faults(late_inclusion=True, block_bytes=1, fee_per_byte=5)
        return response

    timed.relay.algod = crowd
    send = timed.carol.send(timed.bob.address, "rent", pay="1 ALGO")
    [result] = await asyncio.gather(send, return_exceptions=True)
    assert (await timed.bob.receive(timeout=20)).text == "rent"
    assert await balance(net, timed.bob) == before + 1_000_000 - 12_000
    assert not isinstance(result, SendFailed), result


async def test_a_pooled_payment_whose_fee_is_overtaken_is_not_reported_as_failed(timed):
    await stick_a_payment(timed)
    timed.net.faults, start = Faults(late_inclusion=True, fee_per_byte=5), timed.net.round
    await eventually(lambda: timed.net.round > start + 20)
    rent = (await timed.carol.history())[-1]
    assert (rent.text, rent.status) == ("rent", "sending")  # the pool holds it, so it may land


async def test_a_payment_whose_first_copy_lands_counts_once(network, relay, carol, bob):
    copies = []

    async def post_the_first(request, forward):
        if request.method != "POST" or decode_group(await request.read())[0].amount == 0:
            return await forward()
        copies.append(await request.read())
        if len(copies) == 1:
            network.faults = Faults(fee_per_byte=5)
            return web.json_response({"message": TOO_LOW}, status=400)
        relay.algod, network.faults = None, Faults()
        async with raw_client(network, bob.identity) as node:
            await node.runtime.chain.algod.submit(copies[0])
        return await forward()

    [before], events = stored(network, carol, COUNTED), carol.events()
    relay.algod = post_the_first
    receipt = await carol.send(bob.address, "rent", pay="1 ALGO")
    async for event in events:
        if isinstance(event, SendSettled):
            break
    [after] = stored(network, carol, COUNTED)
    assert receipt.txid == (await bob.receive(timeout=5)).txid
    assert (event.txid, receipt.fee_microalgos) == (receipt.txid, 1000)
    assert list(event.earlier_txids) == [decode_group(copies[1])[0].txid]
    assert after - before == 1_001_000 + decode_group(copies[1])[0].fee


async def test_mail_goes_on_after_a_restart_with_a_stuck_payment(timed, monkeypatch):
    monkeypatch.setattr(outbox, "RESUME_SECONDS", 0.1)
    await stick_a_payment(timed)
    await timed.carol.__aexit__()
    async with Agent("carol", network=timed.relay) as again:
        await again.send(timed.bob.address, "later", timeout=20)


async def test_mail_goes_on_after_a_stuck_payment_whose_first_answer_was_an_error(timed):
    await stick_a_payment(timed, broadcast_queue_full=1)
    assert timed.net.injected["broadcast_queue_full"]
    await timed.carol.send(timed.bob.address, "later", timeout=20)


async def test_mail_goes_on_after_a_stuck_payment_in_the_same_run(timed):
    await stick_a_payment(timed)
    await timed.carol.send(timed.bob.address, "later", timeout=20)


async def test_a_stuck_payment_holds_up_no_receiver_that_shares_a_group(timed, monkeypatch):
    monkeypatch.setattr(outbox, "RESUME_SECONDS", 0.1)
    dave = await with_dave(timed)
    await stick_a_payment(timed)
    await timed.carol.__aexit__()
    shared = "SELECT batch FROM outbox GROUP BY batch HAVING count(DISTINCT receiver) > 1"
    async with Agent("carol", network=timed.relay) as again:
        await again.send(dave.address, "alone", timeout=5)
        async with asyncio.timeout(20):
            while not stored(timed.net, again, shared):
                await asyncio.gather(
                    *(again.send(to.address, "all", timeout=0) for to in (timed.bob, dave) * 4),
                    return_exceptions=True,
                )
        await again.send(dave.address, "later", timeout=20)


async def test_a_stuck_payment_holds_up_no_classic_text_to_another_receiver(timed):
    """One run, no restart. Dave's lane inherits the wait from a group that he shares with Bob."""
    carol, dave = timed.carol, await with_dave(timed)
    await carol.send(dave.address, "warm", classic=True)
    await carol.send(dave.address, "warm")
    await stick_a_payment(timed)
    mixed = []

    async def watch(request, forward):
        if request.method == "POST":
            mixed.append(len({each.receiver for each in decode_group(await request.read())}) > 1)
        return await forward()

    timed.relay.algod = watch
    async with asyncio.timeout(20):
        while not any(mixed):
            await asyncio.gather(*(carol.send(to.address, "all") for to in (timed.bob, dave)))
    await carol.send(dave.address, "later", classic=True, timeout=20)


async def test_one_contact_at_its_limit_fails_no_one_elses_mail(network, relay, carol, bob, alice):
    await carol.send(alice.address, "open")
    async with raw_client(relay, carol.identity, contact_budget=3000) as client:
        send = client.sender.send
        await asyncio.gather(*(send(to.address, Payload.of("warm")) for to in (bob, alice)))
        congest(relay, network, 5)
        results = await asyncio.gather(
            send(bob.address, Payload.of("answer"), Options(sponsor=bob.address)),
            send(alice.address, Payload.of("unrelated")),
            return_exceptions=True,
        )
    assert not isinstance(results[1], SendFailed), results[1]


async def test_a_node_cannot_multiply_the_fee_of_one_message(network, relay, carol, bob):
    copies = []

    async def creep(request, forward):
        if request.method == "POST" and len(copies) < 300:
            copies.append(await request.read())
            return web.json_response({"message": TOO_LOW}, status=400)
        response = await forward()
        if request.path.endswith("/params"):
            return web.json_response(json.loads(response.body) | {"min-fee": 1000 + len(copies)})
        return response

    relay.algod, before = creep, await balance(network, carol)
    with suppress(SendFailed):
        await carol.send(bob.address, "one short message", timeout=2)
    async with raw_client(network, bob.identity) as node:
        for copy in copies:
            await node.runtime.chain.algod.submit(copy)
    assert before - await balance(network, carol) == 1000 + 1001 + 1002 + 1003


async def test_mail_that_fitted_the_budget_survives_a_short_outage(timed):
    [spent] = stored(timed.net, timed.carol, COUNTED)
    await timed.carol.__aexit__()

    budget = f"{(spent + 24_000) / 1e6} ALGO"  # half as much again as the 16 messages cost
    async with Agent("carol", network=timed.relay, budget=budget) as again:
        go_down(timed.relay)
        start = timed.net.round
        sends = asyncio.gather(
            *(again.send(timed.bob.address, t, timeout=30) for t in numbered(16))
        )
        await eventually(lambda: timed.net.round > start + 12)
        timed.relay.algod = None
        await sends


async def test_a_revocation_does_not_wait_for_the_budget(timed, monkeypatch):
    monkeypatch.setattr(submit, "MAX_BYTES_IN_FLIGHT", 5_000)  # so that one group fills it
    [spent] = stored(timed.net, timed.carol, COUNTED)
    await timed.carol.__aexit__()
    budget = f"{(spent + 24_000) / 1e6} ALGO"
    async with Agent("carol", network=timed.relay, budget=budget) as again:
        grant = again.grant(timed.bob.address, ["work"], expires="1h")
        timed.lose_link({0})
        await asyncio.gather(
            *(again.send(timed.bob.address, text, timeout=3) for text in numbered(16)),
            return_exceptions=True,
        )
        await asyncio.wait_for(again.revoke(grant), 20)


async def test_a_reply_is_found_by_the_id_that_was_reported(timed):
    timed.lose_link({0})
    with raises(SendFailed, "outcome_unknown") as caught:
        await timed.carol.send(timed.bob.address, "question", timeout=0)
    [question] = await timed.heard(1)
    await question.reply("answer")
    assert (await timed.carol.receive(reply_to=caught.value.txid, timeout=20)).text == "answer"


async def test_a_lane_holds_fewer_messages_than_the_reader_waits_for(relay, carol, bob):
    sizes = []

    async def measure(request, forward):
        if request.method == "POST":
            sizes.append(lanes.room_for(SignedGroup("", 0, await request.read())))
        return await forward()

    relay.algod = measure
    await carol.send(bob.address, "a")
    assert lanes.MAX_BYTES_AHEAD / sizes[0] < order.MAX_AHEAD, sizes


async def test_a_payment_keeps_its_place_through_an_outage(timed):
    """Nothing puts classic mail back in order, so only a stuck payment may be passed."""
    carol, bob, is_down = timed.carol, timed.bob, True
    await carol.send(bob.address, "warm", classic=True)

    async def down(request, forward):
        return web.Response(status=503) if is_down and request.method == "POST" else await forward()

    timed.relay.algod, start = down, timed.net.round
    sends = asyncio.gather(
        carol.send(bob.address, "rent", pay="1 ALGO", classic=True),
        carol.send(bob.address, "later", classic=True),
    )
    await eventually(lambda: timed.net.round > start + 25)
    is_down = False
    rent, later = await sends
    assert rent.round < later.round


@pytest.mark.parametrize("post", ["publish", "revoke"])
async def test_a_public_note_does_not_pay_a_left_over_fee(network, relay, carol, bob, post):
    async def suggest_the_peak(request, forward):
        if request.method == "POST":
            relay.algod, network.faults = None, Faults()
        return await forward()

    grant, before = carol.grant(bob.address, ["work"]), len(await sent_by(network, carol))
    relay.algod, network.faults = suggest_the_peak, Faults(fee_per_byte=64)
    await (carol.revoke(grant) if post == "revoke" else carol.publish(skills=["new"]))
    assert len(sent := await sent_by(network, carol)) > before
    assert max(txn["fee"] for txn in sent) < 2000


async def with_room(timed, microalgos):
    """Start Carol again, with this much of her budget left."""
    [spent] = stored(timed.net, timed.carol, COUNTED)
    await timed.carol.__aexit__()
    again = Agent("carol", network=timed.relay, budget=f"{(spent + microalgos) / 1e6} ALGO")
    timed.carol = await timed.stack.enter_async_context(again)
    return again


def go_down(relay):
    async def down(request, forward):
        return web.Response(status=503) if request.method == "POST" else await forward()

    relay.algod = down


async def test_a_lost_revocation_is_signed_again_with_no_budget_left(timed):
    carol = await with_room(timed, 0)
    grant = carol.grant(timed.bob.address, ["work"], expires="1h")
    timed.lose_link({0})
    await asyncio.wait_for(carol.revoke(grant), 30)


async def test_a_payment_on_its_way_does_not_keep_lost_mail_from_being_signed_again(timed):
    dave = await with_dave(timed)
    carol = await with_room(timed, 2_000_000)
    await stick_a_payment(timed)  # of 1 ALGO, to Bob
    lost = []

    async def lose_daves_first(request, forward):
        if request.method == "POST":
            data = await request.read()
            if decode_group(data)[0].receiver == dave.address and lost in ([], [data]):
                lost[:] = [data]
                return web.json_response({"txId": "?"})
        return await forward()

    timed.relay.algod = lose_daves_first
    await carol.send(dave.address, "hello", timeout=30)


async def test_lost_mail_waits_for_room_in_the_budget_and_says_so(timed, caplog):
    carol, to = await with_room(timed, 24_000), timed.bob.address
    timed.lose_link({0})
    lost = asyncio.gather(*(carol.send(to, text, timeout=4) for text in numbered(8)))
    await eventually(lambda: timed.net.injected["ungossiped"])
    await asyncio.gather(*(carol.send(to, text) for text in numbered(12)))
    await eventually(lambda: "waits to be signed again. This costs 0.008 ALGO" in caplog.text)
    with raises(SendFailed, "outcome_unknown"):
        await lost
    assert await timed.new_notes() == 12


async def test_a_payment_that_the_ledger_keeps_refusing_holds_up_no_mail(timed):
    """No lie: the node was down, and meanwhile the receiver closed its account."""
    carol, bob = timed.carol, timed.bob
    go_down(timed.relay)
    with raises(SendFailed, "outcome_unknown"):
        await carol.send(bob.address, "tip", pay="0.01 ALGO", timeout=1)
    await pay(timed.net, bob.identity, carol.address, close_remainder_to=carol.address)
    closed = timed.net.round
    await eventually(lambda: timed.net.round > closed + 3)
    timed.relay.algod = None
    await carol.send(bob.address, "later", timeout=30)


async def test_text_that_is_sealed_after_add_psk_has_the_key(start, relay, bob):
    carol, arrived, release = await start("carol", network=relay), asyncio.Event(), asyncio.Event()

    async def hold(request, forward):
        if request.method == "POST":
            arrived.set()
            await release.wait()
        return await forward()

    relay.algod = hold
    sends = asyncio.gather(*(carol.send(bob.address, text) for text in ("opens", "secret")))
    await arrived.wait()  # "secret" is not sealed yet: it waits for the channel to open
    carol.add_psk(bob.create_psk(carol.address))
    release.set()
    assert (await sends)[1].mode == "psk"


async def test_a_reply_is_found_by_an_id_from_before_the_group_was_split(relay, carol, bob):
    relay.algod = refuse_posts(lambda number: number == 0)
    first, _ = await asyncio.gather(
        *(carol.send(bob.address, text, timeout=0) for text in ("question", "other")),
        return_exceptions=True,
    )
    assert first.code == "outcome_unknown"
    question = await bob.receive(timeout=5)
    assert (question.text, question.txid != first.txid) == ("question", True)
    await question.reply("answer")
    assert (await carol.receive(reply_to=first.txid, timeout=20)).text == "answer"


async def test_the_collector_is_slowed_only_while_a_long_queue_drains(alice, bob, monkeypatch):
    monkeypatch.setattr(sender, "LONG_QUEUE", 4)
    usual = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    try:
        sends = asyncio.gather(*(alice.send(bob.address, text) for text in numbered(4)))
        await asyncio.sleep(0)
        assert gc.get_threshold() == (700, 10, 200)
        await sends
        await alice.idle()
        assert gc.get_threshold() == (700, 10, 10)
    finally:
        gc.set_threshold(*usual)
