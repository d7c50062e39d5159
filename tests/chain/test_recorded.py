"""Responses of real nodes. They are not ours to ship, so these tests skip without them."""

import json
from pathlib import Path

import pytest

from algochat.chain import algod, indexer
from tests.support import MAINNET

RECORDED = Path(__file__).parents[3] / "shared/outside/recorded"
pytestmark = pytest.mark.skipif(not RECORDED.is_dir(), reason="no recorded responses")


def test_a_testnet_block_gives_its_payments_with_their_ids_and_signatures():
    block = algod.decode_block(
        (RECORDED / "algod-block-testnet-24099447.msgpack").read_bytes(), 24099447
    )
    txids = json.loads((RECORDED / "algod-block-testnet-24099447-txids.json").read_text())[
        "blockTxids"
    ]
    payments = {p.offset: p for found in block.payments.values() for p in found}
    assert [payments[offset].txid for offset in sorted(payments)] == txids
    plain = [payment for payment in payments.values() if payment.kind == "pay"]
    assert [payment.is_authentic(block.genesis_hash) for payment in plain] == [True] * 4


def test_an_indexed_payment_gives_its_id_and_signature():
    data = (RECORDED / "indexer-txn-rekey.json").read_bytes()
    txn = indexer.Transaction.model_validate_json(data)
    assert txn.payment().txid == json.loads(data)["id"]
    assert txn.payment().is_authentic(txn.genesis_hash)


def test_a_mainnet_page_without_genesis_hashes_parses_and_none_of_it_is_trusted():
    data = (RECORDED / "indexer-transactions-mainnet.json").read_bytes()
    page = indexer.Page.model_validate_json(data)
    assert [txn.payment().is_authentic(MAINNET[1]) for txn in page.transactions] == [False] * 10


def test_params_and_accounts_parse():
    params = algod.Params.model_validate_json((RECORDED / "algod-params.json").read_bytes())
    assert (params.genesis.id, params.tariff.fee(1024)) == ("testnet-v1.0", 1000)
    assert (
        algod.Account.model_validate_json((RECORDED / "algod-account.json").read_bytes()).spendable
        > 0
    )
