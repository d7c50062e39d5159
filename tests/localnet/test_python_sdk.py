"""py-algorand-sdk's own clients, unmodified. They block, so each story runs in a thread."""

import asyncio
import base64
import secrets
import time

import pytest
from algosdk import account, transaction
from algosdk.atomic_transaction_composer import (
    AccountTransactionSigner,
    LogicSigTransactionSigner,
    MultisigTransactionSigner,
)
from algosdk.error import AlgodHTTPError, IndexerHTTPError, KMDHTTPError
from algosdk.kmd import KMDClient
from algosdk.v2client.algod import AlgodClient
from algosdk.v2client.indexer import IndexerClient
from algosdk.wallet import Wallet

from localnet import Localnet


async def run(story, net):
    await asyncio.to_thread(
        story,
        AlgodClient(net.token, net.algod_url),
        IndexerClient(net.token, net.indexer_url),
        KMDClient(net.token, net.kmd_url),
    )


async def run_on_ours(story, **options):
    async with Localnet(**options) as net:
        await run(story, net)


def catch_up(algod, indexer):
    """Wait for the indexer, which on a real node lags."""
    latest, deadline = algod.status()["last-round"], time.monotonic() + 120
    while indexer.health()["round"] < latest:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sign(txn, key):
    return AccountTransactionSigner(key).sign_transactions([txn], [0])[0]


def open_wallet(kmd):
    [wallet] = [row for row in kmd.list_wallets() if row["name"] == "unencrypted-default-wallet"]
    return kmd.init_wallet_handle(wallet["id"], "")


def dispenser(algod, kmd):
    handle = open_wallet(kmd)
    address = max(kmd.list_keys(handle), key=lambda key: algod.account_info(key)["amount"])
    assert address in [row["addr"] for row in algod.genesis()["alloc"]]
    key = kmd.export_key(handle, "", address)
    assert kmd.release_wallet_handle(handle)
    return key, address


@pytest.mark.parametrize("timed_blocks", [False, True])
async def test_fund_through_kmd_then_pay_wait_and_search(network, timed_blocks):
    def story(algod, indexer, kmd):
        rich_key, rich = dispenser(algod, kmd)
        key, address = account.generate_account()
        params = algod.suggested_params()
        group = transaction.assign_group_id(
            [
                transaction.PaymentTxn(rich, params, address, 1_000_000),
                transaction.PaymentTxn(address, params, rich, 5, note=b"\xfb\xff thanks"),
            ]
        )
        txid = algod.send_transactions([sign(group[0], rich_key), sign(group[1], key)])
        confirmed = transaction.wait_for_confirmation(algod, txid, 100)["confirmed-round"]

        ids = [txn.get_txid() for txn in group]
        assert algod.get_block_txids(confirmed)["blockTxids"] == ids
        assert len(algod.block_info(confirmed)["block"]["txns"]) == 2
        assert algod.account_info(address)["amount"] == 998_995
        catch_up(algod, indexer)
        assert indexer.account_info(address)["account"]["amount"] == 998_995
        history = indexer.search_transactions_by_address(address)["transactions"]
        assert [txn["id"] for txn in history] == ids[::-1]
        page = indexer.search_transactions(note_prefix=b"\xfb\xff", round_num=confirmed)
        [found] = page["transactions"]
        assert base64.b64decode(found["note"]) == b"\xfb\xff thanks"
        assert indexer.transaction(ids[1])["transaction"] == found

    await (run_on_ours(story, block_time=0.02) if timed_blocks else run(story, network))


async def test_refusals_reach_the_sdk_as_its_own_errors(network):
    def story(algod, indexer, kmd):
        key, address = account.generate_account()
        params = algod.suggested_params()
        with pytest.raises(AlgodHTTPError, match="overspend") as caught:
            algod.send_transaction(sign(transaction.PaymentTxn(address, params, address, 0), key))
        assert caught.value.code == 400
        with pytest.raises(IndexerHTTPError, match="no accounts found"):
            indexer.account_info(address)

    await run(story, network)


async def test_what_the_sdk_can_build_but_we_cannot_check_is_refused_by_name():
    def story(algod, indexer, kmd):
        key, address = dispenser(algod, kmd)
        params = algod.suggested_params()
        logic = transaction.LogicSigAccount(b"\x06\x81\x01")
        single = AccountTransactionSigner(key)
        attempts = {
            "logic signatures": (
                LogicSigTransactionSigner(logic),
                transaction.PaymentTxn(logic.address(), params, address, 0),
            ),
            "applications": (single, transaction.ApplicationNoOpTxn(address, params, 1001)),
            "key registration": (single, transaction.KeyregOfflineTxn(address, params)),
        }
        for feature, (signer, txn) in attempts.items():
            with pytest.raises(AlgodHTTPError, match=f"localnet does not model {feature}"):
                algod.send_transactions(signer.sign_transactions([txn], [0]))
        assert algod.status()["last-round"] == 0

    await run_on_ours(story)


async def test_kmd_exports_only_with_a_live_handle_and_the_right_password(network):
    def story(algod, indexer, kmd):
        handle = open_wallet(kmd)
        address = kmd.list_keys(handle)[0]
        with pytest.raises(KMDHTTPError, match="wallet not found"):
            kmd.init_wallet_handle("0" * 32, "")
        with pytest.raises(KMDHTTPError, match="wrong password"):
            kmd.export_key(handle, "guess", address)
        with pytest.raises(KMDHTTPError, match="key does not exist"):
            kmd.export_key(handle, "", account.generate_account()[1])
        kmd.release_wallet_handle(handle)
        with pytest.raises(KMDHTTPError, match="handle does not exist"):
            kmd.export_key(handle, "", address)

    await run(story, network)


async def test_the_sdks_multisig_is_accepted_and_reported(network):
    def story(algod, indexer, kmd):
        rich_key, rich = dispenser(algod, kmd)
        keys, addresses = zip(*(account.generate_account() for _ in range(3)), strict=True)
        multisig, params = transaction.Multisig(1, 2, addresses), algod.suggested_params()
        joint = multisig.address()
        algod.send_transaction(sign(transaction.PaymentTxn(rich, params, joint, 10**6), rich_key))
        signer = MultisigTransactionSigner(multisig, keys[1:])
        spend = transaction.PaymentTxn(joint, params, rich, 1)
        txid = algod.send_transactions(signer.sign_transactions([spend], [0]))
        catch_up(algod, indexer)
        [found] = indexer.search_transactions(address=joint, sig_type="msig")["transactions"]
        shown = found["signature"]["multisig"]
        assert (found["id"], shown["threshold"], shown["version"]) == (txid, 2, 1)
        assert ["signature" in member for member in shown["subsignature"]] == [False, True, True]

    await run(story, network)


async def test_a_new_wallet_keeps_its_keys_under_its_password(network):
    def story(algod, indexer, kmd):
        wallet = Wallet(name := secrets.token_hex(8), "secret", kmd)
        assert wallet.list_keys() == []
        address = wallet.generate_key()
        assert account.address_from_private_key(wallet.export_key(address)) == address
        assert Wallet(name, "secret", kmd).list_keys() == [address]
        with pytest.raises(KMDHTTPError, match="wrong password"):
            Wallet(name, "", kmd)
        with pytest.raises(KMDHTTPError, match="same name already exists"):
            kmd.create_wallet(name, "")

    await run(story, network)


async def test_dev_mode_can_step_block_times():
    def story(algod, indexer, kmd):
        key, address = dispenser(algod, kmd)
        algod.set_timestamp_offset(3600)
        assert algod.get_timestamp_offset() == {"offset": 3600}
        algod.send_transaction(
            sign(transaction.PaymentTxn(address, algod.suggested_params(), address, 0), key)
        )
        first, second = (algod.block_info(round_num=number)["block"]["ts"] for number in (0, 1))
        assert second - first == 3600

    await run_on_ours(story)


async def test_the_sdk_lists_the_pool():
    def story(algod, indexer, kmd):
        key, rich = dispenser(algod, kmd)
        _, address = account.generate_account()
        for receiver in (rich, address):
            payment = transaction.PaymentTxn(rich, algod.suggested_params(), receiver, 10**6)
            algod.send_transaction(sign(payment, key))
        for pool, receivers in (
            (algod.pending_transactions(), [rich, address]),
            (algod.pending_transactions(max_txns=1), [rich]),
            (algod.pending_transactions_by_address(address), [address]),
        ):
            assert [signed["txn"]["rcv"] for signed in pool["top-transactions"]] == receivers
            assert pool["total-transactions"] == 2

    await run_on_ours(story, block_time=3600)


async def test_the_sdk_reads_the_supply_and_follows_hashes_through_the_headers():
    def story(algod, indexer, kmd):
        key, rich = dispenser(algod, kmd)
        for _ in range(3):
            _, address = account.generate_account()
            payment = transaction.PaymentTxn(rich, algod.suggested_params(), address, 10**6)
            txid = algod.send_transaction(sign(payment, key))
        assert algod.ledger_supply() == {
            "current_round": 3,
            "online-money": 10**16 - 3_003_000,
            "online-stake": 10**16,
            "total-money": 10**16 - 3000,
        }
        first = indexer.search_block_headers(limit=2, min_round=1)
        rest = indexer.search_block_headers(next_page=first["next-token"])
        headers = first["blocks"] + rest["blocks"]
        assert [base64.b64decode(header["previous-block-hash"]) for header in headers] == [
            base64.b32decode(algod.get_block_hash(round_)["blockHash"] + "====")
            for round_ in range(3)
        ]
        block = indexer.block_info(3)
        assert [txn["id"] for txn in block.pop("transactions")] == [txid]
        assert (block, block["fees-collected"]) == (headers[-1], 1000)

    await run_on_ours(story)
