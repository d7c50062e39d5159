"""A chain that is kept in a directory, and one that is shared."""

import errno
import socket
import sqlite3
import stat
from contextlib import closing
from urllib.parse import urlsplit

import aiohttp
import pytest

from localnet import Localnet, LocalnetError, erase_chain


@pytest.fixture
def client(ours):
    return ours


async def test_a_restart_carries_on_with_all_that_the_ledger_knew(client, new_wallet, tmp_path):
    alice, bob = new_wallet(), new_wallet()
    async with Localnet(directory=tmp_path, consensus="v41") as client.net:
        await client.net.fund(alice.address, 10**7)
        gold = await client.create_asset(alice, t=5)
        await client.pay(alice, alice, lx=b"L" * 32, rekey=bob.raw)
        await client.send(plain := client.sign(await client.payment(alice, alice), bob))
        params = await client.algod("/v2/transactions/params")
        account = await client.account(alice)
    async with Localnet(directory=tmp_path) as client.net:
        assert await client.algod("/v2/transactions/params") == params
        assert await client.account(alice) == account
        assert "already in ledger" in (await client.send(plain)).message
        leased = client.sign(await client.payment(alice, alice, lx=b"L" * 32), bob)
        assert "overlapping lease" in (await client.send(leased)).message
        assert await client.create_asset(await client.wallet(), t=1) == gold + 4
    assert stat.S_IMODE((tmp_path / "localnet-chain.sqlite").stat().st_mode) == 0o600


async def test_it_comes_back_on_its_ports_unless_they_are_taken(tmp_path, monkeypatch):
    async with Localnet(directory=tmp_path) as net:
        ports = [urlsplit(url).port for url in (net.algod_url, net.indexer_url, net.kmd_url)]
    tried, create = [], socket.create_server

    def crowded(address, **options):
        tried.append(address[1])
        if address[1]:
            raise OSError(errno.EADDRINUSE, "Address already in use")
        return create(address, **options)

    monkeypatch.setattr(socket, "create_server", crowded)
    async with Localnet(directory=tmp_path):
        assert tried == [ports[0], 0, ports[1], 0, ports[2], 0]


async def refusal(**options):
    with pytest.raises(LocalnetError) as caught:
        await Localnet(**options).__aenter__()
    return caught.value.code


async def test_a_directory_has_one_chain_and_one_node(tmp_path):
    async with Localnet(directory=tmp_path):
        assert await refusal(directory=tmp_path) == "already_running"
        with pytest.raises(LocalnetError) as caught:
            erase_chain(tmp_path)
        assert caught.value.code == "already_running"
    assert await refusal(directory=tmp_path, consensus="v41") == "other_chain"
    assert await refusal(directory=tmp_path, real_money=True) == "other_chain"


async def test_a_chain_that_cannot_be_read_is_left_alone_until_it_is_erased(tmp_path):
    chain, mine = tmp_path / "localnet-chain.sqlite", tmp_path / "notes.txt"
    mine.write_text("mine")
    with closing(sqlite3.connect(chain)) as db:
        db.execute("PRAGMA user_version = 99")
    assert await refusal(directory=tmp_path) == "bad_directory"
    chain.write_bytes(b"junk" * 1000)
    assert await refusal(directory=tmp_path) == await refusal(directory=mine) == "bad_directory"
    assert chain.read_bytes() == b"junk" * 1000
    erase_chain(tmp_path)
    assert list(tmp_path.iterdir()) == [mine]


async def test_sharing_takes_a_token_of_its_own_and_leaves_kmd_at_home(start, client):
    try:
        shared = await start(host="127.0.0.2")
    except LocalnetError:
        pytest.skip("this system has only one loopback address")
    net = shared.net
    hosts = [url.split(":")[1] for url in (net.algod_url, net.indexer_url, net.kmd_url)]
    assert hosts == ["//127.0.0.2", "//127.0.0.2", "//127.0.0.1"]
    with pytest.raises(aiohttp.ClientConnectionError):
        await shared.request("GET", net.kmd_url.replace("127.0.0.1", "127.0.0.2"))
    faucet = f"/localnet/faucet/{(await shared.wallet()).address}/1"
    usual = {"Authorization": "Bearer " + "a" * 64}
    for url in (
        net.algod_url + "/v2/status",
        net.algod_url + faucet,
        net.indexer_url + "/v2/assets",
    ):
        assert (await shared.request("GET", url, headers=usual)).status == 401
    assert (await shared.algod(faucet)).status == 200
    assert (await shared.algod(faucet + "0" * 13)).status == 400
    assert (await client.algod(faucet)).status == 404
