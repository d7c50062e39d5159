"""Blocks are decoded only as far as they are needed, and their cache is bounded in bytes."""

import tracemalloc

import msgpack
import pytest
from aiohttp import web

from algochat import BadData, Network
from algochat.chain import follower
from algochat.chain.blocks import decode_block
from algochat.chain.connection import connect

HASH = bytes(range(32))


def key(number):
    return (number + 1).to_bytes(32)


def entry(number, **changes):
    txn = {"type": "pay", "snd": key(number), "rcv": key(number + 1), "lv": 1000, "fee": 1000}
    return {"sig": bytes(64), "hgi": True, "txn": txn | {"note": bytes(150)} | changes}


def block(entries, round_=1, genesis_hash=HASH):
    body = {"rnd": round_, "ts": 5, "gen": "net", "gh": genesis_hash, "txns": entries}
    return msgpack.packb({"block": body})


def test_a_full_block_holds_little_more_than_its_bytes_and_knows_how_much():
    data = block([entry(number) for number in range(16_000)])
    tracemalloc.start()
    try:
        payments = decode_block(data, 1).payments
        held = len(data) + tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held <= payments.size < 2 * len(data)
    assert [payment.offset for payment in payments[key(7)]] == [6, 7]
    assert payments[key(7)][1] is payments[key(8)][0]


@pytest.mark.parametrize(
    "change",
    [{"snd": b"short"}, {"rcv": 1}, {"rekey": b""}, {"amt": -1}, {"note": "text"}, {"fv": 2}],
)
def test_a_block_with_an_impossible_transaction_is_refused_whole(change):
    with pytest.raises(BadData):
        decode_block(block([entry(0), entry(1, **change)]), 1)


async def test_the_cache_keeps_within_its_bytes(relay, monkeypatch):
    async with connect(Network.of(relay)) as chain:

        async def serve(request, forward):
            round_ = int(request.path.rpartition("/")[2])
            entries = [entry(0, note=bytes([round_]) * 1000)] * 300
            return web.Response(body=block(entries, round_, chain.genesis.hash))

        relay.algod = serve
        payments = (await chain.follower.block(1)).payments
        size = payments.size
        monkeypatch.setattr(follower, "CACHED_BYTES", size * 3)
        assert len(payments[key(0)]) == 300
        assert payments.size > size * 3
        await chain.follower.block(2)
        assert chain.follower.has_block(1)
        assert payments.size == size

        for round_ in range(3, 7):
            await chain.follower.block(round_)
        assert [r for r in range(1, 7) if chain.follower.has_block(r)] == [4, 5, 6]


def test_a_position_counts_inner_transactions_as_the_indexers_does():
    inner = {"txn": {"type": "pay"}}
    effects = {"ld": {0: {b"\xff": {"at": 1}}}, "itx": [inner | {"dt": {"itx": [inner]}}, inner]}
    call = entry(2, type="appl") | {"dt": effects}
    payments = decode_block(block([entry(0), call, entry(4), call, entry(6)]), 1).payments
    positions = [[payment.offset for payment in payments[key(n)]] for n in (0, 2, 4, 6)]
    assert positions == [[0], [1, 6], [5], [10]]
