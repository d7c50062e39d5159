"""When the budget forgets a spend, and how it treats a refund."""

import json
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import msgpack
import pytest
import time_machine
from aiohttp import web

from algochat import Agent, Network, SendFailed
from algochat.agent.outbox.budget import DAY_SECONDS, Refund
from algochat.agent.sending.sender import Options
from algochat.chain.connection import connect
from algochat.wire.payload import Payload
from tests.support import funded, raw_client, version_2_schema

ALGO = 1_000_000
OVER_A_DAY = DAY_SECONDS + 3600


@pytest.fixture
def clock(monkeypatch):
    """Sets the budget's clock wrong by `off` seconds, and leaves the chain's alone."""
    clock = SimpleNamespace(off=0, time=lambda: time.time() + clock.off)
    monkeypatch.setattr("algochat.agent.outbox.budget.time", clock)
    return clock


async def code_of(send):
    try:
        await send
    except SendFailed as error:
        return error.code
    return "sent"


def spend(agent, to):
    return code_of(agent.send(to.address, "rent", pay="1.5 ALGO"))


def refund(client, to, name, microalgos=5 * ALGO, fee=2000):
    options = Options(
        amount=microalgos - fee, sponsor=to.address, refund=Refund(name, microalgos, 5 * ALGO)
    )
    return code_of(client.sender.send(to.address, Payload.of("sorry"), options))


@pytest.mark.parametrize(("before", "after"), [(0, 1), (-1, 0), (0, -1), (2, 2)])
@pytest.mark.parametrize("home", ["same", "new"])
async def test_a_wrong_clock_frees_nothing(network, bob, clock, tmp_path, before, after, home):
    options = {"network": network, "identity": await funded(network), "budget": "2 ALGO"}
    clock.off = before * OVER_A_DAY
    async with Agent("carol", **options, home=tmp_path / "same") as carol:
        assert await spend(carol, bob) == "sent"
    clock.off = after * OVER_A_DAY
    async with Agent("carol", **options, home=tmp_path / home) as carol:
        assert await spend(carol, bob) == "over_budget"
        assert carol.spending().microalgos > 1.5 * ALGO


async def test_a_wrong_clock_frees_no_sponsors_share(start, bob, clock):
    carol = await start("carol", contact_budget="1500 microALGO")
    await carol.send(bob.address, "this opens the channel")
    with carol.on_behalf_of(bob.address):
        await carol.send(bob.address, "one")
        clock.off = OVER_A_DAY
        assert await code_of(carol.send(bob.address, "two")) == "sponsor_limit"


async def test_a_false_time_from_the_node_frees_nothing(network, relay, start, bob):
    async def postdate(request, forward):
        response = await forward()
        if not request.path.startswith("/v2/blocks/") or response.status != 200:
            return response
        block = msgpack.unpackb(response.body, strict_map_key=False)
        block["block"]["ts"] += 400 * DAY_SECONDS
        return web.Response(body=msgpack.packb(block))

    carol = await start("carol", network=relay, budget="2 ALGO")
    assert await spend(carol, bob) == "sent"
    relay.algod = postdate
    await network.advance(1)
    async with connect(Network.of(relay)) as chain:
        assert await chain.time() > time.time() + DAY_SECONDS
    assert await spend(carol, bob) == "over_budget"


@pytest.mark.localnet_only("a moved clock")
async def test_a_day_frees_what_was_spent_under_a_wrong_clock(network, start, bob, clock):
    carol = await start("carol", budget="2 ALGO")
    clock.off = 400 * DAY_SECONDS
    assert await spend(carol, bob) == "sent"
    clock.off = 0
    assert await spend(carol, bob) == "over_budget"
    with time_machine.travel(time.time() + OVER_A_DAY):
        await network.advance(1)
        assert await spend(carol, bob) == "sent"
        clock.off = -OVER_A_DAY  # what has been forgotten does not come back
        await carol.afford(400_000)


async def test_a_refund_uses_no_budget_in_this_home_or_the_next(network, bob, tmp_path):
    options = {"network": network, "identity": await funded(network, 20 * ALGO), "budget": "2 ALGO"}
    async with (
        Agent("shop", **options) as shop,
        raw_client(network, shop.identity, budget=2 * ALGO, contact_budget=0) as client,
    ):
        spent = shop.spending().microalgos
        assert await refund(client, bob, "a") == "sent"
        await shop.afford(2 * ALGO - spent)
        assert shop.spending().microalgos > 4.99 * ALGO
    async with (
        Agent("shop", **options, home=tmp_path / "next") as shop,
        raw_client(network, shop.identity, home=tmp_path / "next", budget=2 * ALGO) as client,
    ):
        await shop.afford(2 * ALGO - spent)
        assert await refund(client, bob, "a") == "already_paid"
        assert await refund(client, bob, "b", fee=0) == "fee_too_high"


async def test_repeated_refunds_leave_room_for_first_ones_up_to_a_ceiling(
    network, start, alice, bob, monkeypatch
):
    monkeypatch.setattr("algochat.agent.outbox.headroom.REFUNDED_PRICES", 7)
    shop, dave, erin = (
        await start("shop", budget="2 ALGO"),
        await start("dave"),
        await start("erin"),
    )
    async with raw_client(network, shop.identity, budget=2 * ALGO) as client:
        codes = [await refund(client, alice, f"alice {n}") for n in range(6)]
        assert codes == ["sent"] * 5 + ["refund_limit"]
        for payer in (bob, dave):
            codes = [await refund(client, payer, f"{payer.name} {n}") for n in range(2)]
            assert codes == ["sent", "refund_limit"]
        assert await refund(client, erin, "erin") == "refund_limit"
    assert await spend(shop, erin) == "sent"


async def test_asking_whether_an_answer_can_be_paid_makes_no_request(network, relay, bob):
    carol = await funded(network)
    async with raw_client(relay, carol, contact_budget=1500) as client:
        await client.sender.send(bob.address, Payload.of("as an agent posts its card"))
        outbox, asked = client.outbox, relay.paths.count(f"/v2/accounts/{carol.address}")
        assert await code_of(outbox.afford_answer(1000, bob.address)) == "sent"
        assert await code_of(outbox.afford_answer(2000, bob.address)) == "sponsor_limit"
        assert relay.paths.count(f"/v2/accounts/{carol.address}") == asked
        assert await code_of(outbox.afford_answer(5000 * ALGO, None)) == "insufficient_funds"


async def test_a_day_passes_on_a_chain_that_makes_no_empty_blocks(relay, start, bob, clock):
    async def idle_for_a_day(request, forward):
        response = await forward()
        if request.path != "/v2/status":
            return response
        idle = {"time-since-last-round": OVER_A_DAY * 10**9}
        return web.json_response(json.loads(response.body) | idle)

    carol = await start("carol", network=relay, budget="2 ALGO")
    assert await spend(carol, bob) == "sent"
    relay.algod, clock.off = idle_for_a_day, OVER_A_DAY
    assert await spend(carol, bob) == "sent"


async def test_what_an_earlier_release_recorded_still_counts(bob, network, tmp_path):
    identity = await funded(network)
    folder = tmp_path / "networks" / bob.genesis_hash.hex()
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / f"{identity.address}.db")) as db:
        db.executescript(version_2_schema())
        db.execute("INSERT INTO birth (round, time_ms) VALUES (0, 0)")
        rows = [("recent", time.time() - 3600), ("old", time.time() - OVER_A_DAY)]
        db.executemany("INSERT INTO spending (txid, time, microalgos) VALUES (?, ?, 1000000)", rows)
        db.commit()
    options = {"identity": identity, "home": tmp_path, "budget": "2 ALGO", "publish": False}
    async with Agent("carol", network=network, **options) as carol:
        assert carol.spending() == (1, ALGO)
        await carol.afford(ALGO)
        assert await spend(carol, bob) == "over_budget"
