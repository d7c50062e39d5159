"""`algochat localnet` and `fund`, as real processes on free ports."""

import asyncio
import json
import os
import signal
import socket
from urllib.parse import urlsplit

import pytest

from algochat import Agent, Identity, Network
from algochat.chain.environment import LOCALNET_RECORD
from algochat.cli.service import Service
from algochat.store.lock import Lock
from localnet import Localnet
from tests.cli.shell import Piped, piped
from tests.support import MAINNET, genesis_id, pay


@pytest.fixture(autouse=True)
async def service(user_data, monkeypatch):
    monkeypatch.setenv("ALGOCHAT_LOCALNET_PORTS", "0,0,0")
    yield (service := Service())
    await service.stop()


async def localnet(*arguments, **variables):
    return await piped("localnet", *arguments, "--json", **variables)


async def test_it_starts_on_demand_and_outlives_a_kill(service):
    assert (await localnet("status")).json["running"] is False
    addresses = [Identity.generate().address for _ in range(2)]
    runs = await asyncio.gather(*(piped("fund", "--to", to, "--json") for to in addresses))
    assert [run.json["balance_microalgos"] for run in runs] == [100_000_000] * 2
    before = (await localnet("status")).json
    assert (before["running"], before["round"]) == (True, 2)
    assert (await localnet("start")).json["pid"] == before["pid"]

    os.kill(before["pid"], signal.SIGKILL)
    while await service.running():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert (await localnet("stop")).json["was_running"] is False
    again = await piped("fund", "1 ALGO", "--to", addresses[0], "--json")
    assert again.json["balance_microalgos"] == 101_000_000

    assert (await localnet("reset")).json["running"] is True
    assert (await localnet("status")).json["round"] == 0
    assert (await localnet("stop")).json["was_running"] is True
    assert not (service.directory / "localnet.log").read_text()


async def test_another_commands_glance_does_not_pass_for_a_service_that_was_killed(service):
    async with service.hold():
        pass
    record = {"pid": 2**30, "network": "gone", "options": {}}
    (service.directory / "localnet.json").write_text(json.dumps(record))
    turn, lock = (Lock(service.directory / f"localnet{n}.lock") for n in ("-turn", ""))
    assert turn.acquire()
    assert lock.acquire()
    asking = asyncio.create_task(service.running())
    await asyncio.sleep(0)
    lock.release()
    turn.release()
    assert await asking is None


async def test_a_team_needs_only_the_one_string(service, tmp_path):
    started = await piped("localnet", "start", "--host", "127.0.0.1")
    *_, option, share = started.out.split()
    assert (option, Network.of(share).kmd_url) == ("--network", None)
    async with (
        Agent("mate", network=share, home=tmp_path / "mate") as mate,
        Agent("owner") as owner,
    ):
        owner.trust(mate.address)
        await mate.send(owner.address, "funded without kmd")
        assert (await owner.receive(timeout=60)).text == "funded without kmd"

    before = await service.running()
    slip = await localnet("start", "--faults", "lost-reply=1")
    assert await service.running() == before
    assert (slip.status, slip.json["error"]["code"]) == (2, "bad_option")
    assert "lost-replies" in slip.json["error"]["fix"]
    changed = (await localnet("start", "--faults", "filters-off")).json
    assert (Network.of(changed["share"]).token, changed["faults"]) == (
        Network.of(share).token,
        "filters-off",
    )


async def test_a_team_knows_a_machine_that_listens_everywhere_by_its_name(service):
    """Only the service's record says that it listens everywhere, so the test stays private."""
    share = (await localnet("start", "--host", "127.0.0.1")).json["share"]
    path = service.directory / LOCALNET_RECORD
    record = json.loads(path.read_text())
    record["options"]["host"] = "0.0.0.0"
    path.write_text(json.dumps(record))
    assert share.count("127.0.0.1") == 2
    named = share.replace("127.0.0.1", socket.gethostname())
    assert (await localnet("status")).json["share"] == named


@pytest.mark.quiet_chain
async def test_a_node_that_is_already_there_is_used_and_named(network):
    before = network.round
    urls = (network.algod_url, network.indexer_url, network.kmd_url)
    there = {"ALGOCHAT_LOCALNET_PORTS": ",".join(str(urlsplit(url).port) for url in urls)}
    assert (await piped("fund", "--to", Identity.generate().address, **there)).status == 0
    status = (await localnet("status", **there)).json
    assert (status["running"], status["ours"], status["round"]) == (True, False, before + 1)
    assert (await localnet("reset", **there)).code == "other_node"
    error = (await localnet("start", **there)).json["error"]
    assert error["code"] == "port_taken"
    assert str(urlsplit(urls[0]).port) in error["message"]
    assert await genesis_id(network) in error["message"]


async def test_fund_explains_what_it_cannot_do(network):
    fund = ("fund", "--network", Network.of(network).as_text(), "--json", "--to")
    crumb = await piped(*fund, Identity.generate().address, "0.01 ALGO")
    assert crumb.code == "bad_amount"
    assert "0.1 ALGO" in crumb.json["error"]["fix"]
    assert (await piped(*fund, "nobody")).code == "no_agent"


async def test_an_agent_is_funded_once_through_faults():
    async with Localnet(faults="pool-full=0.7,lost-replies=1,fee-per-byte=10,seed=3") as net:
        async with Agent("alice", network=net, publish=False):
            assert net.transactions == 1
        assert net.injected["pool_full"]


async def test_a_port_that_another_program_holds_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        run = await piped("localnet", "run", "--ports", f"0,{port},0", "--json")
    assert (run.status, run.code) == (2, "port_taken")
    assert str(port) in run.json["error"]["message"]
    assert "algochat localnet stop" not in run.json["error"]["fix"]  # the advice for a node


async def test_run_says_where_it_is_and_ends_on_a_signal():
    running = Piped("localnet", "run", "--free-ports", "--real-money")
    await running.expect("Process")
    ready = running.shown().splitlines()[-1]
    assert ready.startswith("Ready: --network ")
    to = Identity.generate().address
    funded = await piped("fund", "--to", to, "--network", ready.split()[-1], "--json")
    assert (funded.json["genesis_id"], funded.json["balance_microalgos"]) == ("rehearsal-v1", 10**8)
    running.process.terminate()
    assert (await running.end()).status == 0


async def test_where_money_is_real_fund_asks_for_it_and_waits():
    address, friend = Identity.generate().address, Identity.generate()
    async with Localnet(genesis=MAINNET) as net:
        await net.fund(friend.address, 10**7)
        fund = ("fund", "2 ALGO", "--to", address, "--network", Network.of(net).as_text())
        asked = await piped(*fund, "--json")
        assert (asked.status, asked.json["needed_microalgos"]) == (6, 2_100_000)
        late = await piped(*fund, "--wait", "--timeout", "1s", "--json")
        assert (late.code, late.status) == ("timeout", 6)
        assert all(part in late.json["error"]["fix"] for part in ("2.1 ALGO", address))

        waiting = Piped(*fund, "--wait")
        await waiting.expect("Send 2.1 ALGO on mainnet-v1.0")
        for microalgos in (1_000_000, 1_100_000):
            await pay(net, friend, address, amount=microalgos)
        done = await waiting.end()
    assert (done.status, done.out.splitlines()[-1]) == (0, f"{address} now holds 2.1 ALGO")
