"""What a client can learn of a network's identity and pace from its headers and its status."""

import asyncio

import pytest

from localnet import Faults

HEADER_ONLY = {"header-only": "true"}


@pytest.mark.quiet_chain
async def test_the_indexer_and_algod_agree_on_a_block(client, before, counted, alice):
    path = f"/v2/blocks/{before + 2}"
    txid = await client.pay(alice, alice)
    header = (await client.algod(path, HEADER_ONLY)).body["block"]
    block = (await client.indexer(path)).body
    names = {"genesis-hash": "gh", "genesis-id": "gen", "timestamp": "ts", "txn-counter": "tc"}
    assert {short: block[long] for long, short in names.items()}.items() < header.items()
    assert (block["round"], block["txn-counter"], "txns" in header) == (
        before + 2,
        counted + 2,
        False,
    )
    assert [txn["id"] for txn in block["transactions"]] == [txid]
    assert (await client.indexer(path, HEADER_ONLY)).body == block | {"transactions": []}


async def test_the_indexer_has_no_block_beyond_its_round(client):
    client.net.faults = Faults(indexer_lag_rounds=1)
    await client.net.advance(2)
    statuses = [(await client.indexer(f"/v2/blocks/{n}")).status for n in (0, 1, 2, 2**64 - 1)]
    assert statuses == [200, 200, 404, 404]


@pytest.mark.parametrize(("block_time", "devmode"), [(0, True), (60, False)])
async def test_dev_mode_means_blocks_on_demand(start, block_time, devmode):
    client = await start(block_time=block_time)
    assert (await client.algod("/genesis")).body["devmode"] is devmode


@pytest.mark.localnet_only("a fresh chain")
async def test_a_new_chain_has_counted_1000_transactions_and_seen_no_block(client, counted):
    assert (await client.algod("/v2/status")).body["time-since-last-round"] == 0
    assert counted == 1000


@pytest.mark.quiet_chain
async def test_status_gives_nanoseconds_since_the_last_block_that_it_saw(client):
    await client.net.advance()
    await asyncio.sleep(0.05)
    status = (await client.algod("/v2/status")).body
    assert (status["time-since-last-round"] >= 50_000_000, status["catchup-time"]) == (True, 0)


@pytest.mark.parametrize(
    ("params", "rounds"),
    [
        ({}, [0, 1, 2, 3]),
        ({"min-round": 1, "max-round": 2}, [1, 2]),
        ({"max-round": 0}, [0]),
        ({"min-round": 2**64 - 1}, []),
        ({"limit": 1, "next": "AQAAAAAAAAA="}, [2]),
        ({"after-time": "1970-01-01T00:01:00Z"}, [2, 3]),
        ({"before-time": "1970-01-01T00:02:00Z", "min-round": 1}, [1]),
        ({"proposers": "A" * 52 + "Y5HFKQ"}, []),
    ],
)
async def test_headers_are_searched_up_to_the_indexers_round(start, time_machine, params, rounds):
    time_machine.move_to(1, tick=False)
    client = await start(faults="indexer-lag-rounds=1")
    for minute in range(1, 5):
        time_machine.move_to(60 * minute, tick=False)
        await client.net.advance()
    page = (await client.indexer("/v2/block-headers", params)).body
    assert [header["round"] for header in page["blocks"]] == rounds
    assert (page["current-round"], "next-token" in page) == (3, bool(rounds))
