"""algokit-utils and npm's algosdk, unmodified."""

import asyncio
import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.given_network import GivenNetwork
from tests.node import command


async def test_algokit_utils_dispenses_pays_and_handles_assets(network, monkeypatch):
    import algokit_utils as kit

    for name, url in (
        ("ALGOD", network.algod_url),
        ("INDEXER", network.indexer_url),
        ("KMD", network.kmd_url),
    ):
        monkeypatch.setenv(f"{name}_SERVER", url.rpartition(":")[0])
        monkeypatch.setenv(f"{name}_PORT", str(urlsplit(url).port))
        monkeypatch.setenv(f"{name}_TOKEN", network.token)

    algorand = kit.AlgorandClient.from_environment()
    genesis = await asyncio.to_thread(algorand.client.algod.genesis)
    names = [account["comment"] for account in genesis["alloc"]]
    if isinstance(network, GivenNetwork) and "Wallet1" not in names:
        pytest.skip("algokit-utils needs a genesis that calls its dispenser Wallet1")

    def story():
        send, one = algorand.send, kit.AlgoAmount(algo=1)
        assert algorand.client.is_localnet()
        alice = algorand.account.random().address
        algorand.account.ensure_funded(
            alice, algorand.account.localnet_dispenser(), kit.AlgoAmount(algo=5)
        )
        # A named account lives in a wallet of its own, which is made and funded on first use.
        bob = algorand.account.from_environment(name := f"BOB{alice[:8]}", fund_with=one).address
        assert algorand.account.from_environment(name).address == bob
        send.payment(kit.PaymentParams(sender=alice, receiver=bob, amount=one, note=b"hi"))
        assert algorand.account.get_information(bob).amount.algo == 2

        gold = send.asset_create(
            kit.AssetCreateParams(sender=alice, total=10, asset_name="Gold", manager=alice)
        ).asset_id
        transfer = kit.AssetTransferParams(sender=alice, receiver=bob, asset_id=gold, amount=3)
        with pytest.raises(Exception, match="must optin"):
            send.asset_transfer(transfer)
        send.asset_opt_in(kit.AssetOptInParams(sender=bob, asset_id=gold))
        send.asset_transfer(transfer)
        assert algorand.asset.get_account_information(bob, gold).balance == 3
        assert algorand.asset.get_by_id(gold).asset_name == "Gold"
        opt_out = kit.AssetOptOutParams(sender=bob, asset_id=gold, creator=alice)
        send.asset_opt_out(params=opt_out, ensure_zero_balance=False)
        send.asset_destroy(kit.AssetDestroyParams(sender=alice, asset_id=gold))
        assert algorand.account.get_information(alice).min_balance.micro_algo == 100_000

    await asyncio.to_thread(story)


@pytest.mark.quiet_chain
async def test_npms_algosdk_dispenses_pays_and_reads_back(network):
    program = command(Path(__file__).with_name("algosdk.mjs"))
    process = await asyncio.create_subprocess_exec(
        *(*program, network.token, network.algod_url, network.indexer_url, network.kmd_url),
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await process.communicate()
    assert json.loads(out) == {
        "balance": [999_000, 200_000],
        "total": str(2**64 - 1),
        "inBlock": True,
        "newestFirst": True,
        "note": "hello",
        "assets": ["Gold"],
        "indexed": 999_000,
        "linked": True,
        "indexedBlock": True,
        "headers": [-1, 0],
        "supply": True,
        "pools": [0, 0],
        "refusal": [400, True],
    }


async def test_npms_algosdk_reads_a_pool_that_is_not_empty(start, new_wallet):
    program = command(Path(__file__).with_name("algosdk_pool.mjs"))
    client = await start(faults="ungossiped=1")
    alice, bob = await client.wallet(), new_wallet()
    sent = [await client.pay(alice, alice), await client.pay(alice, bob)]
    process = await asyncio.create_subprocess_exec(
        *(*program, client.net.token, client.net.algod_url, bob.address),
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await process.communicate()
    assert json.loads(out) == [{"ids": sent, "total": 2}, {"ids": sent[1:], "total": 2}]
