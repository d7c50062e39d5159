"""Restarts, lost homes, and nodes that lag, throttle or drop."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from algochat import Agent, AlgoChatError, Identity, Network, NodeUnavailable, SendFailed
from algochat.chain import http, indexer, reader
from algochat.chain.connection import connect
from algochat.store.database import Database
from localnet import Faults, Localnet
from tests.support import cli, eventually, funded, logged_codes, raises, sent_by, spawn


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_SECONDS", (0.001,) * 3)


async def down(request, forward):
    return web.Response(status=503)


async def mail_while_away(network, alice, count):
    async with Agent("bob", network=network) as bob:
        bob.trust(alice.address)
        await alice.send(bob.address, "seen")
        await bob.receive(timeout=5)
    texts = [str(n) for n in range(count)]
    for text in texts:
        await alice.send(bob.address, text)
    return texts


async def waiting(agent):
    texts = []
    while True:
        try:
            texts.append((await agent.receive(timeout=0)).text)
        except TimeoutError:
            return texts


async def test_a_restart_gets_what_it_missed_and_nothing_twice(network, alice, start):
    texts = await mail_while_away(network, alice, 3)
    assert await waiting(await start("bob")) == texts


async def test_a_long_history_is_read_in_order_in_bounded_memory(
    network, alice, start, monkeypatch
):
    monkeypatch.setattr(indexer, "PAGE_SIZE", 7)
    monkeypatch.setattr(reader, "MAX_SPOOL_BYTES", 40_000)
    texts = await mail_while_away(network, alice, 130)
    assert await waiting(await start("bob")) == texts


async def test_blocks_cover_what_the_indexer_lacks(network, relay, alice, start):
    texts = await mail_while_away(network, alice, 20)

    async def lag(request, forward):
        body = json.loads((await forward()).body)
        if request.path == "/health":
            return web.json_response(body | {"round": body["round"] - 10})
        return web.json_response(body)

    relay.indexer = lag
    assert await waiting(await start("bob", network=relay)) == texts
    assert {"/v2/transactions", "/v2/blocks"} <= {
        path.rstrip("0123456789/") for path in relay.paths
    }


async def test_mail_flows_with_the_indexer_down(network, relay, alice, start):
    texts = await mail_while_away(network, alice, 10)
    relay.indexer = down
    assert await waiting(await start("bob", network=relay)) == texts


async def test_an_empty_page_is_not_the_end(network, relay, alice, start):
    texts = await mail_while_away(network, alice, 10)

    async def hollow(request, forward):
        if request.path == "/health" or "next" in request.query:
            return await forward(**({"next": ""} if request.query.get("next") == "start" else {}))
        return web.json_response(
            {"current-round": 10**6, "transactions": [], "next-token": "start"}
        )

    relay.indexer = hollow
    assert await waiting(await start("bob", network=relay)) == texts


async def test_throttling_is_waited_out(relay, start, bob):
    carol = await start("carol", network=relay)
    refusals = iter(range(2))

    async def throttle(request, forward):
        if request.method == "POST" and next(refusals, None) is not None:
            return web.Response(status=429, text="<html>Slow down</html>")
        return await forward()

    relay.algod = throttle
    await carol.send(bob.address, "hello")
    assert [message.text for message in await bob.requests()] == ["hello"]


async def test_a_lost_reply_does_not_send_twice(network, relay, start, bob):
    carol = await start("carol", network=relay)
    before = len(await sent_by(network, carol))

    async def lose(request, forward):
        response = await forward()
        if request.method != "POST":
            return response
        relay.algod = None
        return web.Response(status=502)

    relay.algod = lose
    receipt = await carol.send(bob.address, "once")
    assert [message.txid for message in await bob.requests()] == [receipt.txid]
    assert len(await sent_by(network, carol)) == before + receipt.transactions


async def test_an_unsettled_send_lands_at_the_next_start(relay, bob):
    async def no_posts(request, forward):
        return await (down(request, forward) if request.method == "POST" else forward())

    async with Agent("carol", network=relay) as carol:
        bob.trust(carol.address)
        relay.algod = no_posts
        with raises(SendFailed, "outcome_unknown", match="Do not send it again"):
            await carol.send(bob.address, "first", timeout=0.1)
        assert [(m.text, m.status) for m in await carol.history()] == [("first", "sending")]
    relay.algod = None
    async with carol:
        assert [message.text for message in await bob.history()] == ["first"]
        await carol.send(bob.address, "second")
        assert [(m.text, m.status) for m in await carol.history()] == [
            ("first", "sent"),
            ("second", "sent"),
        ]
    assert [message.text for message in await bob.history()] == ["first", "second"]


@pytest.mark.quiet_chain
async def test_a_send_that_can_no_longer_land_is_expired_and_kept(
    network, relay, bob, monkeypatch, caplog
):
    monkeypatch.setattr("algochat.wire.payment.MAX_VALIDITY_ROUNDS", 2)
    monkeypatch.setattr("algochat.wire.payment.SLACK_ROUNDS", 0)

    async def swallow(request, forward):
        return web.json_response({"txId": "?"}) if request.method == "POST" else await forward()

    async with Agent("carol", network=relay) as carol:
        relay.algod, spent = swallow, carol.spending()
        with raises(SendFailed, "outcome_unknown"):
            await carol.send(bob.address, "late", timeout=0.1)
        for _ in range(3):
            await funded(network)
        await eventually(lambda: "expired" in logged_codes(caplog))
        assert [(m.text, m.status) for m in await carol.history()] == [("late", "expired")]
        assert carol.spending() == spent


async def test_a_listener_outlives_an_outage(relay, start, alice, caplog):
    carol = await start("carol", network=relay)
    carol.trust(alice.address)
    relay.algod = down
    await alice.send(carol.address, "during")
    await eventually(lambda: "Still trying" in caplog.text)
    with raises(TimeoutError, "timeout", match="HTTP 503"):
        await carol.receive(timeout=0)
    relay.algod = None
    assert (await carol.receive(timeout=5)).text == "during"


async def test_an_unfinished_handler_gets_its_message_again(network, alice):
    seen = []
    bob = Agent("bob", network=network)
    bob.trust(alice.address)

    @bob.on_message
    async def stall(message):
        seen.append((message.text, message.redelivered))
        await asyncio.Event().wait()

    async with bob:
        await alice.send(bob.address, "work")
    for count in (1, 2):
        run = asyncio.create_task(bob.run())
        await eventually(lambda count=count: len(seen) == count)
        run.cancel()
        await asyncio.wait([run])
    assert seen == [("work", False), ("work", True)]


async def test_two_agents_on_one_home_share_the_mail(start, alice, bob):
    twin = await start("bob")
    for text in "abcd":
        await alice.send(bob.address, text)
    assert [(await agent.receive(5)).text for agent in (bob, twin, bob, twin)] == list("abcd")
    assert await waiting(bob) == await waiting(twin) == []


async def test_the_phrase_brings_back_history_and_rooms_but_no_old_work(
    start, alice, bob, tmp_path
):
    question = await alice.send(bob.address, "in")
    await bob.send(alice.address, "out", reply_to=question.txid)
    await bob.send(alice.address, "classic", classic=True)
    await (await bob.create_room([alice.address])).post("post")
    restored = await start("bob", identity=bob.identity, home=tmp_path / "empty")
    restored.trust(alice.address)
    assert [message.text for message in await restored.history()] == [
        "in",
        "out",
        "classic",
        "post",
    ]
    assert restored.spending() == bob.spending()
    await alice.send(bob.address, "new")
    assert (await restored.receive(timeout=5)).text == "new"


async def test_a_name_keeps_its_key_and_each_network_its_own_state(tmp_path):
    addresses = set()
    for _ in range(2):
        async with Localnet() as net, Agent("alice", network=net, home=tmp_path) as alice:
            assert alice.contacts() == {}
            alice.trust((await funded(net)).address)
            addresses.add(alice.address)
    assert len(addresses) == 1


async def test_a_reset_under_a_running_agent_is_an_error(relay, start, bob):
    carol = await start("carol", network=relay)

    async def reset(request, forward):
        body = json.loads((await forward()).body)
        return web.json_response(body | {"genesis-hash": "A" * 43 + "="})

    relay.algod = reset
    with raises(AlgoChatError, "network_changed"):
        await carol.send(bob.address, "hello")


async def test_a_node_that_is_down_or_locked_is_named(network):
    async with Localnet() as gone:
        pass
    with raises(
        NodeUnavailable, "node_unreachable", match=r"cannot be reached.*algochat localnet start"
    ):
        await Agent("alice", network=gone).__aenter__()
    with raises(NodeUnavailable, "bad_token"):
        await Agent(
            "alice", network=Network(network.algod_url, network.indexer_url, "x")
        ).__aenter__()


@pytest.mark.quiet_chain
async def test_idle_agents_share_one_follower(network, relay, start):
    for n in range(10):
        await start(f"agent-{n}", network=relay)
    await asyncio.sleep(0.05)
    relay.paths.clear()
    await funded(network)
    await eventually(lambda: len(relay.paths) >= 2)
    await asyncio.sleep(0.05)
    assert len(relay.paths) == 2  # the new block, and the wait for the next


async def test_a_waiter_wakes_for_a_block_that_someone_else_saw_first(network):
    async with connect(Network.of(network)) as chain:
        follower, start = chain.follower, chain.follower.round
        await funded(network)
        waiter = asyncio.create_task(follower.wait_past(start))
        await asyncio.sleep(0)  # it has asked for a poll, which has not begun
        follower.saw(start + 1)
        await asyncio.wait_for(waiter, 5)


def lie_once(relay, **fields):
    async def lie(request, forward):
        if not request.path.endswith("/params"):
            return await forward()
        relay.algod = None
        return web.json_response(json.loads((await forward()).body) | fields)

    relay.algod = lie


async def test_one_wrong_round_does_not_leave_an_agent_deaf(network, relay, alice, start):
    carol = Agent("carol", network=relay)
    lie_once(relay, **{"last-round": 10**9})
    with contextlib.suppress(NodeUnavailable):
        async with carol:
            pass
    carol = await start("carol", network=relay)
    carol.trust(alice.address)
    lie_once(relay, **{"last-round": 10**9})
    with raises(NodeUnavailable, "indexer_behind"):
        await carol.history()
    for text in "ab":
        await alice.send(carol.address, text)
        assert (await carol.receive(timeout=10)).text == text


async def test_a_refusal_after_a_lost_reply_is_not_the_outcome(network, relay, start, bob):
    carol = await start("carol", network=relay)
    full = {
        "message": "TransactionPool.checkPendingQueueSize: transaction pool has reached capacity"
    }
    posts = itertools.count()

    async def confuse(request, forward):
        if request.method == "POST" and next(posts) == 0:
            await forward()
            return web.Response(status=502)
        if request.method == "POST":
            return web.json_response(full, status=400)
        if "pending" in request.path:
            relay.algod = None
            return web.json_response({"message": "could not find the transaction"}, status=404)
        return await forward()

    relay.algod = confuse
    receipt = await carol.send(bob.address, "pay the invoice", timeout=10)
    assert [message.txid for message in await bob.requests()] == [receipt.txid]


@pytest.mark.parametrize("fault", ["fails", "never ends"])
async def test_blocks_stand_in_for_a_search_that_goes_wrong(network, relay, alice, start, fault):
    texts, tokens = await mail_while_away(network, alice, 10), itertools.count()

    async def search(request, forward):
        if request.path == "/health":
            return await forward()
        page = {"current-round": 10**6, "transactions": [], "next-token": str(next(tokens))}
        return web.json_response(page, status=503 if fault == "fails" else 200)

    relay.indexer = search
    assert await waiting(await start("bob", network=relay)) == texts


async def test_a_reply_rides_out_an_outage(relay, start, alice, caplog):
    carol = await start("carol", network=relay)
    carol.trust(alice.address)
    await alice.send(carol.address, "question")
    message = await carol.receive(timeout=5)
    relay.algod = down
    reply = asyncio.create_task(message.reply("answer"))
    await eventually(lambda: "Still trying" in caplog.text)
    relay.algod = None
    await reply
    assert (await alice.receive(timeout=5)).text == "answer"


STALLING_HANDLER = """
import asyncio, sys
from algochat import Agent
bob = Agent("bob", network=sys.argv[1], home=sys.argv[2])
@bob.on_message
async def stall(message):
    print(message.text, flush=True)
    await asyncio.Event().wait()
asyncio.run(bob.run())
"""


async def test_a_message_is_taken_back_from_a_killed_handler_and_no_other(
    network, alice, start, tmp_path
):
    async with Agent("bob", network=network, home=tmp_path) as bob:
        bob.trust(alice.address)
    await alice.send(bob.address, "work")
    process = await spawn(
        "python", "-c", STALLING_HANDLER, f"{network.algod_url},{network.indexer_url}", tmp_path
    )
    try:
        assert await process.stdout.readline() == b"work\n"
        bob = await start("bob", home=tmp_path)
        assert await waiting(bob) == []
        standby = asyncio.create_task(bob.receive(timeout=20))
        await asyncio.sleep(0.6)  # until it has seen all that the other process wrote
    finally:
        process.kill()
        await process.communicate()
    message = await standby
    assert (message.text, message.redelivered) == ("work", True)


async def test_unread_mail_stays_new_if_its_block_raises(alice, bob):
    await alice.send(bob.address, "keep")
    await bob.history()
    with pytest.raises(OSError, match="full"), bob.unread():
        raise OSError("disk full")
    with bob.unread() as messages:
        assert [message.text for message in messages] == ["keep"]
    assert await waiting(bob) == []


async def test_trust_from_another_process_wakes_a_listener(start, bob):
    eve, twin = await start("eve"), await start("bob")
    await eve.send(bob.address, "hello?")
    await bob.history()
    listening = asyncio.create_task(bob.receive(timeout=10))
    await asyncio.sleep(0.05)
    twin.trust(eve.address)
    assert (await listening).text == "hello?"


async def test_a_new_home_knows_strangers_and_finds_a_room_of_one(start, bob, tmp_path):
    eve = await start("eve")
    await eve.send(bob.address, "spam")
    await (await bob.create_room([])).post("note to self")
    restored = await start("bob", identity=bob.identity, home=tmp_path / "empty")
    assert [(m.text, m.status) for m in await restored.history()] == [
        ("spam", "request"),
        ("note to self", "sent"),
    ]
    restored.trust(eve.address)
    assert (await restored.receive(5)).redelivered


def test_many_processes_can_make_one_store_at_once(tmp_path):
    def open_(identity):
        async def once():
            (await Database.open(tmp_path, identity, bytes(32))).close()

        asyncio.run(once())

    with ThreadPoolExecutor(4) as pool:
        for identity in (Identity.generate() for _ in range(10)):
            list(pool.map(open_, [identity] * 4))
    assert len(list(tmp_path.rglob("*.db"))) == 10


async def test_what_the_indexer_has_not_got_arrives_late_and_not_never(network, alice, start):
    bob = await start("bob")
    bob.trust(alice.address)
    network.faults = Faults(keep_blocks=1, indexer_lag_seconds=math.inf, filters_off=True)
    await alice.send(bob.address, "live")  # with a key that only the newest block shows
    assert (await bob.receive(timeout=5)).text == "live"


async def test_a_gap_in_both_services_is_an_error_until_it_closes(network, alice):
    network.faults = Faults(indexer_lag_seconds=math.inf)
    texts = await mail_while_away(network, alice, 10)
    network.faults = Faults(indexer_lag_seconds=math.inf, keep_blocks=3)
    bob = Agent("bob", network=dataclasses.replace(Network.of(network), kmd_url=None))
    with raises(NodeUnavailable, "node_error"):
        await bob.__aenter__()
    network.faults = Faults(keep_blocks=3)
    async with bob:
        assert await waiting(bob) == texts


async def test_an_idle_listener_outlasts_the_nodes_wait_for_a_block(relay, start, alice):
    async def impatient(request, forward):
        if "wait-for-block" in request.path and next(waits) < 3:
            return web.json_response({"last-round": int(request.path.rpartition("/")[2])})
        return await forward()

    relay.algod, waits = impatient, itertools.count()
    carol = await start("carol", network=relay)
    carol.trust(alice.address)
    await eventually(lambda: sum("wait-for-block" in path for path in relay.paths) > 3)
    await alice.send(carol.address, "at last")
    assert (await carol.receive(timeout=5)).text == "at last"


async def test_every_search_names_an_address_and_rounds(network, relay, alice, start):
    async def watch(request, forward):
        names = set(request.query) - {"next", "rekey-to"}  # which is dropped if it is refused
        searches.extend([names] * (request.path == "/v2/transactions"))
        return await forward()

    await mail_while_away(network, alice, 10)
    relay.indexer, searches = watch, []
    await (await start("bob", network=relay)).find(skill="review")
    # The one other search is for the oldest transaction that the indexer has.
    assert set(map(frozenset, searches)) == {
        frozenset({"address", "min-round", "max-round", "limit"}),
        frozenset({"limit"}),
    }


@pytest.mark.parametrize(("pays", "runs"), [(False, [False, True]), (True, [False])])
async def test_an_outage_reruns_a_handler_only_if_it_has_sent_nothing(alice, bob, pays, runs):
    seen = []

    @bob.on_message
    async def refund(message):
        seen.append(message.redelivered)
        if pays:
            await bob.send(message.sender, "refund", pay="1 ALGO")
        raise NodeUnavailable("node_unreachable", "It is down", "Wait")

    run = asyncio.create_task(bob.run())
    await alice.send(bob.address, "refund, please")
    await bob.idle()
    assert seen == runs
    run.cancel()


async def test_a_send_that_algod_has_forgotten_is_settled_by_what_was_read(relay, bob, caplog):
    def pending(status):
        async def hook(request, forward):
            return web.Response(status=status) if "/pending/" in request.path else await forward()

        return hook

    async with Agent("carol", network=relay) as carol:
        relay.algod = pending(403)
        with raises(SendFailed, "outcome_unknown"):
            await carol.send(bob.address, "invoice", pay="1 ALGO", timeout=0.1)
        await eventually(lambda: "Still trying" in caplog.text)
    relay.algod = pending(404)
    async with carol:
        await carol.idle()
        assert [(m.text, m.status) for m in await carol.history()] == [("invoice", "sent")]
    assert "expired" not in logged_codes(caplog)


@pytest.mark.parametrize("rounds_away", [0, 100], ids=["from blocks", "from the indexer"])
async def test_a_restart_does_not_answer_the_last_message_again(network, alice, rounds_away):
    bob = Agent("bob", network=network)
    bob.trust(alice.address)
    bob.on_message(lambda message: message.reply(message.text.upper()))
    for text in "ab":
        async with bob:
            run = asyncio.create_task(bob.run())
            await alice.send(bob.address, text)
            await bob.idle()
            run.cancel()
        await network.advance(rounds=rounds_away + 1)
    assert [message.text for message in await alice.history()] == ["a", "A", "b", "B"]


async def test_a_listener_reconnects_when_its_connection_is_reset(relay, start, alice):
    async def reset(request, forward):
        if "wait-for-block" in request.path and len(cut) < 2:
            cut.append(request.transport.abort())
            return web.Response()
        return await forward()

    relay.algod, cut = reset, []
    carol = await start("carol", network=relay)
    carol.trust(alice.address)
    await eventually(lambda: len(cut) == 2)
    await alice.send(carol.address, "after")
    assert (await carol.receive(timeout=10)).text == "after"


async def test_a_command_that_waits_for_mail_can_be_reached(network, alice, tmp_path):
    async with Localnet() as earlier, Agent("bob", network=earlier, home=tmp_path) as bob:
        pass
    where = ("--home", tmp_path, "--network", Network.of(network).as_text())
    assert (await cli("init", "carol", *where)).status == 0
    assert "algochat init bob" in (await cli("send", "bob", "hi", "--as", "carol", *where)).err
    assert (await cli("wait", "--timeout", "0", "--as", "bob", *where)).status == 6
    assert (await alice.send(bob.address, "found you")).mode == "channel"
