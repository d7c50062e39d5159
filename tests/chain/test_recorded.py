"""Responses of real nodes. They are not ours to ship, so these tests skip without them."""

import json
from pathlib import Path

import msgpack
import pytest

from algochat.chain import algod, blocks, dispenser, indexer
from algochat.chain.http import decode
from tests.support import MAINNET

RECORDED = Path(__file__).parents[3] / "shared/outside/recorded"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="no recorded responses")


def read(name):
    return (RECORDED / name).read_bytes()


def block_of(name):
    data = read(f"{name}.msgpack")
    round_ = msgpack.unpackb(data, strict_map_key=False, raw=True)[b"block"][b"rnd"]
    block = blocks.decode_block(data, round_)
    found = {p.offset: p for payments in block.payments.values() for p in payments}
    return block.genesis_hash, [found[offset] for offset in sorted(found)]


@pytest.mark.parametrize("name", ["algod-block-testnet-24099447", "evaluator-block-inner"])
def test_a_block_gives_the_id_of_every_transaction(name):
    txids = json.loads(read(f"{name}-txids.json"))["blockTxids"]
    assert [txn.txid for txn in block_of(name)[1]] == txids


def test_a_testnet_blocks_payments_verify():
    genesis_hash, txns = block_of("algod-block-testnet-24099447")
    assert [txn.is_authentic(genesis_hash) for txn in txns if txn.kind == "pay"] == [True] * 4


@pytest.mark.parametrize(
    ("name", "kinds"), [("empty", []), ("heartbeat", ["hb"]), ("stateproof", ["stpf"])]
)
def test_blocks_with_no_mail_parse(name, kinds):
    assert [txn.kind for txn in block_of(f"algod-block-{name}")[1]] == kinds


@pytest.mark.parametrize(
    ("name", "signed"),
    [("rekey", True), ("asset-config", False), ("multisig", False), ("app-call-inner", False)],
)
def test_an_indexed_transaction_gives_its_id_and_whether_its_own_key_signed(name, signed):
    txn = decode(read(f"indexer-txn-{name}.json"), indexer.Transaction)
    assert txn.payment().txid == txn.id
    assert txn.payment().is_authentic(txn.genesis_hash) == signed


def test_a_mainnet_page_without_genesis_hashes_parses_and_none_of_it_is_trusted():
    page = decode(read("indexer-transactions-mainnet.json"), indexer.Page)
    assert [txn.payment().is_authentic(MAINNET[1]) for txn in page.transactions] == [False] * 10


@pytest.mark.parametrize(
    ("name", "shape", "check"),
    [
        ("algod-params", algod.Params, lambda p: p.tariff.fee(1024) == 1000),
        ("algod-account", algod.Account, lambda account: 0 < account.spendable < account.amount),
        ("algod-status", algod.Status, lambda status: status.last_round > 0),
        ("algod-asset", algod.AssetAnswer, lambda found: len(found.params.creator) == 58),
        ("indexer-health", indexer.Health, lambda health: health.round > 0),
        ("indexer-transactions-empty", indexer.PageOutline, lambda page: page.transactions == []),
        ("kmd-wallets", dispenser.Wallets, lambda found: found.wallets[0].name),
    ],
)
def test_the_other_answers_that_we_ask_for_parse(name, shape, check):
    assert check(decode(read(f"{name}.json"), shape))
