"""Faults on request."""

import asyncio
import math
from dataclasses import replace

import aiohttp
import msgpack
import pytest

from localnet import Faults, LocalnetError


@pytest.fixture
def client(ours):
    return ours


async def indexed(client):
    return (await client.indexer("/health")).body["round"]


async def test_the_indexer_lags_and_never_goes_back(client, alice):
    client.net.faults = Faults(indexer_lag_seconds=math.inf)
    txid = await client.pay(alice, alice)
    page = (await client.indexer("/v2/transactions", {"address": alice.address})).body
    assert (await indexed(client), page["current-round"], len(page["transactions"])) == (1, 1, 1)
    assert (await client.indexer(f"/v2/transactions/{txid}")).status == 404

    client.net.faults = Faults(indexer_lag_seconds=0.01)
    await asyncio.sleep(0.02)
    client.net.faults = Faults(indexer_lag_rounds=3)
    assert (await client.indexer(f"/v2/transactions/{txid}")).status == 200
    await client.net.advance(5)
    assert await indexed(client) == 4


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *(("/v2/transactions", name) for name in ("note-prefix", "tx-type", "asset-id")),
        *(("/v2/transactions", name) for name in ("address-role", "group-id")),
        ("/v2/assets/1/transactions", "tx-type"),
        *(("/v2/assets", name) for name in ("name", "unit")),
    ],
)
async def test_optional_filters_can_be_off(client, alice, path, name):
    client.net.faults = "filters-off"
    reply = await client.indexer(path, {name: "1"})
    assert reply == (400, {"message": f"provided disabled parameter: {name}"})
    basic = {"address": alice.address, "min-round": 1, "max-round": 9, "limit": 5}
    assert (await client.indexer("/v2/transactions", basic)).body["transactions"]
    assert (await client.indexer("/v2/assets", {"creator": alice.address})).status == 200


async def test_short_pages_lose_nothing(client, alice):
    sent = [await client.pay(alice, alice) for _ in range(20)]
    client.net.faults = Faults(short_pages=1)
    params, pages = {"min-round": 2}, []
    while (page := (await client.indexer("/v2/transactions", params)).body)["transactions"]:
        pages.append([txn["id"] for txn in page["transactions"]])
        params["next"] = page["next-token"]
    assert len(pages) > 1
    assert [txid for page in pages for txid in page] == sent


@pytest.mark.parametrize(
    ("fault", "statuses", "says"),
    [
        ("rate_limited", {429}, "<html>"),
        ("over_quota", {403}, "quota"),
        ("server_errors", {500, 502, 503, 504}, "<html>"),
        ("pool_full", {400}, "transaction pool has reached capacity"),
    ],
)
async def test_a_refused_submission_has_no_effect(client, alice, fault, statuses, says):
    signed = client.sign(await client.payment(alice, alice), alice)
    client.net.faults = Faults(**{fault: 1})
    replies = [await client.send(signed) for _ in range(20)]
    assert {reply.status for reply in replies} == statuses
    assert all(says in str(reply.body) for reply in replies)
    assert (client.net.injected, client.net.round) == ({fault: 20}, 1)
    await client.net.fund(alice.address, 1)  # the owner's own calls always work
    client.net.faults = None
    assert (await client.send(signed)).status == 200


async def test_a_lost_reply_hides_a_transaction_that_went_through(client, alice, caplog):
    signed = client.sign(await client.payment(alice, alice), alice)
    client.net.faults = Faults(lost_replies=1)
    with pytest.raises(aiohttp.ClientConnectionError):
        await client.send(signed)
    assert "already in ledger" in (await client.send(signed)).message
    assert not caplog.records


async def test_under_congestion_each_member_pays_by_the_byte(client, alice):
    client.net.faults = Faults(fee_per_byte=10)
    assert (await client.algod("/v2/transactions/params")).body["fee"] == 10
    size = len(msgpack.packb(client.sign(await client.payment(alice, alice), alice)))
    cheap = client.sign(await client.payment(alice, alice, fee=size * 10 - 1), alice)
    threshold = f"below threshold {size * 10} (10 per byte * {size} bytes)"
    assert (await client.send(cheap)).message.endswith(threshold)
    await client.pay(alice, alice, fee=size * 10)
    pooled = client.group([await client.payment(alice, alice, fee=fee) for fee in (10**5, 0)])
    reply = await client.send(*(client.sign(txn, alice) for txn in pooled))
    assert "fee 0 below threshold" in reply.message
    await client.net.fund(alice.address, 1)


async def test_pruned_blocks_are_gone_from_algod_alone(client, alice):
    txid = await client.pay(alice, alice)
    client.net.faults = Faults(keep_blocks=2)
    await client.net.advance(2)
    statuses = [(await client.algod(f"/v2/blocks/{number}")).status for number in range(5)]
    assert statuses == [404, 404, 404, 200, 200]
    assert (await client.algod(f"/v2/transactions/pending/{txid}")).status == 404
    assert (await client.indexer(f"/v2/transactions/{txid}")).status == 200


async def test_over_its_connection_limit_algod_answers_429_with_no_body(client):
    client.net.faults = Faults(connection_limit=2)
    waits = [asyncio.create_task(client.algod("/v2/status/wait-for-block-after/0")) for _ in "abc"]
    [refused], held = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    assert refused.result() == await client.algod("/health") == (429, "")
    assert (await client.indexer("/health")).status == 200
    await client.net.advance()
    assert [reply.status for reply in await asyncio.gather(*held)] == [200, 200]
    assert (await client.algod("/health")).status == 200


async def test_a_seed_repeats_its_faults(client):
    async def statuses(faults):
        client.net.faults = faults
        return [(await client.algod("/v2/status")).status for _ in range(30)]

    faults = Faults(seed=7, rate_limited=0.3, server_errors=0.3)
    first = await statuses(faults)
    assert {200, 429} < set(first)
    assert await statuses(faults) == first != await statuses(replace(faults, seed=8))


def test_faults_are_read_as_people_type_them():
    faults = Faults.parse(" MainNet-like, lost_replies = 0.5 ,filters-off=false,", seed=3)
    assert (faults.seed, faults.lost_replies, faults.filters_off) == (3, 0.5, False)
    assert faults.keep_blocks == 1000
    assert Faults.parse("none") == Faults.parse("") == Faults()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("gremlins", "mainnet-like"),
        ("rate-limited=20", "0 to 1"),
        ("rate-limited=20%", "0 to 1"),
        ("rate-limited", "0 to 1"),
        ("rate-limited=0,2", "'2'"),
        ("indexer-lag-seconds=nan", "indexer_lag_seconds"),
        ("block-bytes=0", "block_bytes"),
        ("connection-limit=0", "connection_limit"),
        ("late-inclusion=2", "true or false"),
        ("ungossiped=2", "0 to 1"),
        ("keep-blocks=0", "keep_blocks"),
        ("fee-per-byte=1.5", "fee_per_byte"),
    ],
)
def test_a_bad_fault_is_explained(text, says):
    with pytest.raises(LocalnetError) as caught:
        Faults.parse(text)
    assert caught.value.code == "bad_option"
    assert says in f"{caught.value} {caught.value.fix}"


def test_a_misspelt_fault_is_offered_only_the_nearest_name():
    with pytest.raises(LocalnetError) as caught:
        Faults.parse("lost-reply=1")
    assert caught.value.code == "bad_option"
    assert "lost-replies" in caught.value.fix
    assert "mainnet-like" not in caught.value.fix
