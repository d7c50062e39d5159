"""Nodes that are behind, and indexers that forget or lie."""

import asyncio
from dataclasses import replace

import pytest

from localnet import Faults

BEHIND = [Faults(trailing_node=1, trailing_rounds=3), Faults(catching_up_rounds=3)]


@pytest.fixture
def client(ours):
    return ours


@pytest.fixture
async def paced(start):
    """A client of a network whose blocks come only from `advance`, and a funded wallet."""
    client = await start(block_time=3600)
    funding = asyncio.create_task(client.wallet())
    await asyncio.sleep(0)
    await client.net.advance(10)
    return client, await funding


async def rows(client):
    return (await client.indexer("/v2/transactions")).body["transactions"]


@pytest.mark.parametrize("faults", BEHIND)
async def test_a_node_that_is_behind_answers_as_of_its_own_round(paced, faults):
    client, alice = paced
    known = await client.pay(alice, alice, fv=8, lv=99)
    unknown = await client.pay(alice, alice, fv=10)
    await client.net.advance()
    client.net.faults = faults
    params = (await client.algod("/v2/transactions/params")).body
    account = await client.account(alice)
    assert (await client.round(), params["last-round"], account["round"]) == (8, 8, 8)
    assert account["amount"] == 10_000_000
    assert [(await client.algod(f"/v2/blocks/{n}")).status for n in (8, 9)] == [200, 404]
    assert (await client.algod(f"/v2/transactions/pending/{known}")).body.keys() == {
        "pool-error",
        "txn",
    }
    assert (await client.algod(f"/v2/transactions/pending/{unknown}")).status == 404
    assert (await client.indexer("/health")).body["round"] == 11


@pytest.mark.parametrize("faults", BEHIND)
async def test_a_node_that_is_behind_refuses_what_is_not_yet_valid_there(paced, faults):
    client, alice = paced
    client.net.faults = faults
    early = client.sign(await client.payment(alice, alice, fv=9, lv=99), alice)
    reply = await client.send(early)
    assert reply.message == "TransactionPool.Remember: txn dead: round 8 outside of 9--99"
    await client.pay(alice, alice, fv=8)
    await client.net.advance()
    assert client.net.transactions == 2


@pytest.mark.parametrize("faults", BEHIND)
async def test_a_node_that_is_behind_waits_until_it_has_the_block(paced, faults):
    client, _ = paced
    client.net.faults = faults
    waiting = asyncio.create_task(client.algod("/v2/status/wait-for-block-after/7"))
    done, _ = await asyncio.wait([waiting], timeout=0.1)
    assert not done
    await client.net.advance()
    assert (await waiting).body["last-round"] == 8


async def test_a_balancer_gives_a_seeded_share_of_requests_to_the_trailing_node(paced):
    client, _ = paced

    async def heights(faults):
        client.net.faults = faults
        return [await client.round() for _ in range(20)]

    faults = Faults(trailing_node=0.5, seed=1)
    first = await heights(faults)
    assert (set(first), first.count(8)) == ({8, 10}, client.net.injected["trailing_node"])
    assert await heights(faults) == first != await heights(replace(faults, seed=2))


async def test_the_trailing_node_draws_level_on_an_idle_chain(client):
    client.net.faults = Faults(trailing_node=1)
    loop = asyncio.get_running_loop()
    began = loop.time()
    await client.net.advance(5)
    status = (await client.algod("/v2/status/wait-for-block-after/4")).body
    assert (status["last-round"], status["catchup-time"]) == (5, 0)
    assert 0.5 <= loop.time() - began < 30


async def test_a_node_says_that_it_is_catching_up_until_it_has(client):
    await client.net.advance(5)
    client.net.faults = "catching-up-rounds=2000"
    status = (await client.algod("/v2/status")).body
    assert (status["last-round"], status["catchup-time"] > 0) == (0, True)
    assert [(await client.algod(path)).status for path in ("/health", "/ready")] == [200, 503]
    waiting = asyncio.create_task(client.algod("/v2/status/wait-for-block-after/0"))
    await asyncio.sleep(0.05)
    client.net.faults = None
    status = (await waiting).body
    assert (status["last-round"], status["catchup-time"]) == (5, 0)
    assert (await client.algod("/ready")).status == 200


async def test_a_full_broadcast_queue_refuses_what_the_pool_has_taken(client, alice):
    signed = client.sign(await client.payment(alice, alice), alice)
    client.net.faults = Faults(broadcast_queue_full=1)
    assert await client.send(signed) == (400, {"message": "broadcast queue full"})
    assert client.net.transactions == 2
    assert "already in ledger" in (await client.send(signed)).message


async def test_a_pruned_indexer_keeps_headers_and_accounts_only(client, alice, bob):
    old, *kept = [await client.pay(bob, bob) for _ in range(3)]
    block = (await client.indexer("/v2/blocks/3")).body
    client.net.faults = Faults(indexer_keeps_rounds=2)
    assert [row["id"] for row in await rows(client)] == kept
    assert (await client.indexer(f"/v2/transactions/{old}")).status == 404
    assert (await client.indexer("/v2/blocks/3")).body == block | {"transactions": []} != block
    page = await client.indexer(f"/v2/accounts/{alice.address}/transactions", {"max-round": 2})
    assert page == (200, {"current-round": 5, "transactions": []})
    account = (await client.indexer(f"/v2/accounts/{alice.address}")).body["account"]
    assert account["amount"] == 10_000_000


async def test_an_indexer_swaps_two_ids_and_nothing_else(client, alice, bob):
    first, second = await rows(client)
    client.net.faults = Faults(swapped_ids=1)
    assert await rows(client) == [first | {"id": second["id"]}, second | {"id": first["id"]}]


async def test_an_indexer_redates_a_row_to_either_side_of_its_window(client, alice):
    await client.net.advance(5)
    txid = await client.pay(alice, alice, fv=5, lv=9)
    path = f"/v2/transactions/{txid}"
    true = (await client.indexer(path)).body["transaction"]
    client.net.faults = Faults(redated_rows=1)
    told = [(await client.indexer(path)).body["transaction"] for _ in range(10)]
    assert {row["confirmed-round"] for row in told} == {4, 10}
    assert all(row | {"confirmed-round": 7} == true for row in told)
    page = await rows(client)
    assert sum(not r["first-valid"] <= r["confirmed-round"] <= r["last-valid"] for r in page) == 1
