"""Prices are paid only within an allowance."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from algochat import Allowance, BadInput, SendFailed
from localnet import Faults
from tests.support import raises, store_of

COST = 105_000  # the price, and the reply's fees
THREE = Allowance("0.315 ALGO", name="model")


@pytest.fixture
async def shop(start):
    shop = await start("shop")
    shop.add_task("double", None, double, public=True, price="0.1 ALGO")
    shop.add_task("sample", None, double, public=True, price="0.1 ALGO", free_per_day=10)
    await shop.idle()
    return shop


async def double(n: int) -> int:
    return 2 * n


async def test_requests_at_once_cannot_pass_it_together(shop, alice):
    asks = [alice.ask(shop.address, "double", {"n": n}, allowance=THREE) for n in range(8)]
    outcomes = await asyncio.gather(*asks, return_exceptions=True)
    refused = [each.code for each in outcomes if isinstance(each, SendFailed)]
    assert refused == ["over_allowance"] * 5
    assert [job.paid_microalgos for job in await alice.jobs.list()] == [COST] * 3
    assert alice.account.allowance_left(THREE) == 0


async def test_the_count_outlasts_a_restart_and_is_kept_by_name(shop, alice):
    await alice.ask(shop.address, "double", {"n": 1}, allowance=Allowance("0.2 ALGO", "model"))
    await alice.__aexit__()
    await alice.__aenter__()
    spent = alice.spending()
    with raises(SendFailed, "over_allowance", match=r"0\.105 ALGO of the daily allowance of 0\.2"):
        await alice.start(shop.address, "double", allowance=Allowance("0.2 ALGO", "model"))
    assert alice.spending() == spent
    assert alice.account.allowance_left(THREE) == 2 * COST
    assert await alice.ask(shop.address, "double", {"n": 2}, allowance="0.2 ALGO") == 4


async def test_a_maximum_price_holds_as_well(shop, alice):
    for most in ("0.1 ALGO", "0 ALGO"):
        with raises(BadInput, "price_too_high"):
            await alice.ask(shop.address, "double", {"n": 1}, allowance=THREE, max_price=most)
    with raises(SendFailed, "over_allowance"):
        await alice.ask(shop.address, "double", allowance="0.1 ALGO", max_price="1 ALGO")
    assert alice.account.allowance_left(THREE) == 3 * COST


async def test_a_free_call_is_used_when_the_price_does_not_fit(shop, alice):
    job = await alice.start(shop.address, "sample", {"n": 4}, allowance="0.1 ALGO")
    assert (await job.result(), job.paid_microalgos) == (8, 0)


async def test_it_is_free_again_when_both_clocks_show_a_day(network, shop, alice):
    await alice.ask(shop.address, "double", {"n": 1}, allowance="0.2 ALGO")
    with closing(sqlite3.connect(store_of(network, alice))) as db, db:
        db.execute("UPDATE spending SET clock = clock - 90000")
    with raises(SendFailed, "over_allowance"):
        await alice.ask(shop.address, "double", {"n": 1}, allowance="0.2 ALGO")
    with closing(sqlite3.connect(store_of(network, alice))) as db, db:
        db.execute("UPDATE spending SET time = time - 90000")
    assert alice.account.allowance_left("0.2 ALGO") == 200_000
    assert await alice.ask(shop.address, "double", {"n": 3}, allowance="0.2 ALGO") == 6


@pytest.mark.parametrize(("amount", "name"), [("1", "x"), ("lots", "x"), ("1 ALGO", "")])
def test_an_allowance_needs_a_unit_and_a_name(amount, name):
    with pytest.raises(BadInput):
        Allowance(amount, name)


async def test_a_request_that_does_not_fit_is_not_reported_as_sent(shop, alice):
    sent = []
    with raises(SendFailed, "over_allowance"):
        await alice.start(
            shop.address, "double", allowance="0.1 ALGO", on_sent=lambda *job: sent.append(job)
        )
    await alice.idle()
    assert sent == []


@pytest.mark.localnet_only("injected faults")
async def test_a_payment_that_is_signed_again_counts_once(network, shop, alice):
    await alice.ask(shop.address, "double", {"n": 1}, allowance=THREE)
    network.faults = Faults(pool_full=1)
    stored = asyncio.Event()
    ask = alice.ask(
        shop.address, "double", {"n": 2}, allowance=THREE, on_sent=lambda *_: stored.set()
    )
    asking = asyncio.create_task(ask)
    await stored.wait()
    network.faults = Faults(fee_per_byte=3)
    assert await asking == 4
    with closing(sqlite3.connect(store_of(network, alice))) as db:
        [(copies,)] = db.execute("SELECT count(*) FROM spending WHERE allowance = 'model'")
    assert (copies, alice.account.allowance_left(THREE)) == (3, COST)
