"""The Python API: starting, funding and stopping."""

import asyncio
import socket
import stat
import subprocess
import sys
import tempfile
from urllib.parse import urlsplit

import aiohttp
import pytest

from localnet import ALGOKIT_PORTS, Localnet, LocalnetError


def ports_of(net):
    return tuple(urlsplit(url).port for url in (net.algod_url, net.indexer_url, net.kmd_url))


@pytest.fixture
def client(ours):
    return ours


async def test_leaves_nothing_behind():
    tasks = asyncio.all_tasks()
    async with Localnet(block_time=0.01) as net:
        assert stat.S_IMODE(net.state_dir.stat().st_mode) == 0o700
        assert net.algod_url.startswith("http://127.0.0.1:")
        (net.state_dir / "a-clients-file").write_text("state")
    assert not net.state_dir.exists()
    assert asyncio.all_tasks() == tasks
    async with Localnet(ports=ports_of(net)) as successor:
        assert ports_of(successor) == ports_of(net)


async def test_each_network_has_its_own_genesis_and_dispenser(start):
    clients = [await start(), await start()]
    first, second = [(await client.algod("/versions")).body for client in clients]
    assert first["genesis_id"] == second["genesis_id"] == "dockernet-v1"
    assert first["genesis_hash_b64"] != second["genesis_hash_b64"]
    first, second = [(await client.algod("/genesis")).body["alloc"][-1] for client in clients]
    assert first["comment"] == second["comment"] == "Wallet1"
    assert first["addr"] != second["addr"]


async def test_stops_with_requests_waiting_for_a_block(caplog):
    async with aiohttp.ClientSession(headers={"X-Algo-API-Token": "a" * 64}) as http:
        async with Localnet() as net:
            url = f"{net.algod_url}/v2/status/wait-for-block-after/0"
            waiting = asyncio.ensure_future(http.get(url))
            assert not (await asyncio.wait([waiting], timeout=0.05))[0]
        assert (await waiting).status == 503
    assert not caplog.records


async def test_stops_with_a_body_half_sent():
    async with Localnet() as net:
        reader, writer = await asyncio.open_connection("127.0.0.1", ports_of(net)[0])
        head = f"POST /v2/transactions HTTP/1.1\r\nHost: x\r\nX-Algo-API-Token: {net.token}\r\n"
        writer.write(f"{head}Content-Length: 100\r\n\r\nhalf".encode())
        await asyncio.sleep(0.02)
    assert await reader.read() == b""
    writer.close()


async def test_a_taken_port_is_named_and_nothing_is_left(client, tmp_path, monkeypatch):
    async with Localnet() as earlier:
        free, taken = ports_of(earlier)[0], ports_of(client.net)[1]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(LocalnetError, match=f"port {taken} ") as caught:
        await Localnet(ports=(free, taken, 0)).__aenter__()
    assert caught.value.code == "port_taken"
    assert str(taken) in caught.value.fix
    assert not list(tmp_path.iterdir())
    socket.create_server(("127.0.0.1", free)).close()


def test_algokit_ports_are_in_the_order_of_the_option():
    assert ALGOKIT_PORTS == (4001, 8980, 4002)


@pytest.mark.parametrize(
    "options",
    [
        {"consensus": "v40"},
        {"block_time": -1},
        {"block_time": float("nan")},
        {"block_time": "2.8"},
        {"ports": (1, 2)},
        {"ports": (0, 0, 65536)},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(LocalnetError, match=next(iter(options))) as caught:
        Localnet(**options)
    assert caught.value.code == "bad_option"


async def test_use_outside_the_block_is_an_error(new_wallet):
    net = Localnet()
    with pytest.raises(LocalnetError) as caught:
        _ = net.algod_url
    assert caught.value.code == "not_running"
    async with net:
        with pytest.raises(LocalnetError) as caught:
            await net.__aenter__()
        assert caught.value.code == "already_running"
    with pytest.raises(LocalnetError) as caught:
        await net.fund(new_wallet().address, 1_000_000)
    assert caught.value.code == "not_running"


@pytest.mark.parametrize("block_time", [0, 0.02])
async def test_identical_funding_calls_all_confirm(start, block_time):
    client = await start(block_time=block_time)
    wallet = await client.wallet(0)
    await asyncio.gather(*(client.net.fund(wallet.address, 100_000) for _ in range(5)))
    assert (await client.account(wallet))["amount"] == 500_000


async def test_funding_that_is_never_confirmed_fails(new_wallet):
    async with Localnet(block_time=60) as net:
        funding = asyncio.create_task(net.fund(new_wallet().address, 100_000))
        await asyncio.sleep(0)
    with pytest.raises(LocalnetError) as caught:
        await funding
    assert caught.value.code == "not_running"


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        ("correct horse battery", "21"),
        ("a" * 58, "A-Z"),
        ("é" * 58, "A-Z"),
        ("A" * 58, "checksum"),
        (b"k" * 32, "bytes"),
    ],
)
async def test_funding_a_bad_address_says_why_without_repeating_it(client, address, reason):
    with pytest.raises(LocalnetError, match=reason) as caught:
        await client.net.fund(address, 100_000)
    assert caught.value.code == "bad_address"
    assert str(address) not in str(caught.value)


@pytest.mark.parametrize(
    ("microalgos", "code"),
    [
        (-1, "bad_amount"),
        (1e6, "bad_amount"),
        (2**64, "bad_amount"),
        (99_999, "funding_refused"),
        (2**63, "funding_refused"),
    ],
)
async def test_funding_a_bad_amount_changes_nothing(client, new_wallet, microalgos, code):
    with pytest.raises(LocalnetError) as caught:
        await client.net.fund(new_wallet().address, microalgos)
    assert caught.value.code == code
    assert await client.round() == 0


def test_imports_none_of_the_clients_it_checks():
    program = "import sys, localnet; print({'algochat', 'algosdk', 'council'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
