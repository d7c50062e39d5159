import json
import resource
import shlex
import subprocess

import pytest
from aiohttp import web

from algochat import Identity, Network
from algochat.cli import Context, doctor_checks
from localnet import Localnet
from tests.cli.shell import piped
from tests.store.test_passing_faults import limited
from tests.support import MAINNET, TESTNET, funded, on_chain, pay

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.quiet_chain]


async def faults(*options, **variables):
    run = await piped("doctor", "--json", *options, **variables)
    checks = [check for check in run.json["checks"] if check["name"] != "models"]
    found = {check["name"]: check for check in checks if check["status"] in ("warn", "fail")}
    assert all(check["fix"] for check in found.values())
    assert run.status == (5 if any(check["status"] == "fail" for check in checks) else 0)
    return found


async def apply(check):
    program, *arguments = shlex.split(check["fix"])
    if program == "algochat":
        assert (await piped(*arguments)).status == 0
    else:
        subprocess.run([program, *arguments], check=True)  # noqa: ASYNC221


async def test_each_fix_can_be_run_and_cures_its_fault(network, tmp_path):
    home = tmp_path / "a home's name"
    made = await piped("init", "alice", "--offline", "--home", home, "--json")
    (home / "identities/alice.json").chmod(0o644)
    found = await faults("--home", home)
    assert list(found) == ["permissions", "funds", "published"]
    assert await on_chain(network, address=made.json["address"]) == []  # looking cost nothing
    for check in found.values():
        await apply(check)
    assert await faults("--home", home) == {}


async def test_an_indexer_that_lags_or_is_on_another_network(network, relay):
    await piped("init", "alice", "--skill", "review")
    await network.advance(rounds=20)

    async def lagging(request, forward):
        return web.json_response({"round": 1}) if request.path == "/health" else await forward()

    relay.indexer = lagging
    found = await faults("--network", f"{relay.algod_url},{relay.indexer_url}")
    assert (found["indexer"]["status"], "behind" in found["indexer"]["detail"]) == ("warn", True)
    async with Localnet() as other:
        found = await faults("--network", f"{other.algod_url},{network.indexer_url}")
    assert "another network" in found["indexer"]["detail"]


async def test_real_money_needs_a_budget_and_a_protected_key():
    await piped("init", "alice", "--offline")
    async with Localnet(genesis=MAINNET) as real:
        there = ("--network", f"{real.algod_url},{real.indexer_url}")
        assert list(await faults(*there)) == ["genesis", "funds", "protection", "published"]
        assert "genesis" not in await faults(*there, ALGOCHAT_BUDGET="1 ALGO")


async def test_a_missing_localnet_is_reported_and_not_started():
    for _ in range(2):
        found = await faults(ALGOCHAT_NETWORK="localnet", ALGOCHAT_LOCALNET_PORTS="0,0,0")
        assert found["node"]["fix"] == "algochat localnet start"


async def test_a_damaged_key_does_not_stop_the_other_checks(home):
    await piped("init", "alice", "--offline")
    (home / "identities/alice.json").write_text("{")
    assert list(await faults()) == ["keys"]


async def test_a_rekeyed_account_cannot_sign(network):
    key = await funded(network)
    await pay(network, key, key.address, rekey_to=(other := Identity.generate().address))
    check = (await faults(ALGOCHAT_MNEMONIC=key.mnemonic()))["funds"]
    assert (check["status"], f"rekeyed to {other}" in check["detail"]) == ("fail", True)


@pytest.mark.parametrize(("name", "status"), [("testnet", "ok"), ("mainnet", "fail")])
async def test_a_network_is_what_its_name_says(monkeypatch, name, status):
    async with Localnet(genesis=TESTNET) as net:
        monkeypatch.setattr(doctor_checks.settings, "find_network", lambda _: Network.of(net))
        checks = doctor_checks.DoctorChecks(Context(network=name)).checks()
        [check] = [check async for check in checks if check.name == "genesis"]
    assert check.status == status
    assert check.fix == (None if status == "ok" else "algochat doctor --network testnet")


async def test_no_fix_repeats_a_token(network):
    urls = f"{network.algod_url},{network.indexer_url}"
    found = await faults("--network", f"{urls},token=hunter2, Indexer-Token=hunter2")
    assert found["keys"]["fix"].endswith(urls)
    assert "hunter2" not in json.dumps(found)


async def test_a_store_that_was_cut_to_nothing(network, tmp_path):
    await piped("init", "alice", "--home", tmp_path / "cut")
    [store] = (tmp_path / "cut").rglob("*.db")
    store.write_bytes(b"")
    await apply((await faults("--home", tmp_path / "cut"))["storage"])
    assert await faults("--home", tmp_path / "cut") == {}


async def test_a_home_that_takes_no_more(tmp_path):
    with limited(resource.RLIMIT_FSIZE, 1000):
        checks = [
            check async for check in doctor_checks.DoctorChecks(Context(home=tmp_path)).checks()
        ]
    assert [check.status for check in checks if check.name == "storage"] == ["fail"]
