import pytest

from algochat import BadInput, Network
from localnet import Localnet
from tests.soak.checks import check_deliveries
from tests.soak.nodes import GivenNode, free_network
from tests.soak.run import Soak
from tests.support import MAINNET, raises, spawn


async def test_nothing_is_lost_doubled_or_reordered(tmp_path):
    soak = Soak(tmp_path, seed=1, agents=4, messages=600, processes=2)
    summary = await soak.run(seconds_between_kills=1.5, max_seconds=300, kills=6)
    assert summary["agent kills"] + summary["node kills"] > 2
    assert all(summary[name] for name in ("invoice", "task", "restore", "backup", "rotated"))


async def test_one_seed_runs_twice_on_a_given_chain_and_calls_the_restart_command(tmp_path):
    calls, restarts = tmp_path / "calls", 0
    options = ("--free-ports", "--block-time", 0.1, "--faults", "indexer-lag-seconds=0.5")
    process = await spawn("algochat", "localnet", "run", *options)
    try:
        network = await free_network((await process.stderr.readline()).decode().split()[-1])
        for name in ("first", "second"):
            (folder := tmp_path / name).mkdir()
            node = GivenNode(network, f"echo restart >> '{calls}'")
            soak = Soak(folder, seed=1, agents=2, messages=60, processes=1, node=node)
            summary = await soak.run(seconds_between_kills=1.5, max_seconds=300, kills=2)
            restarts += summary["node kills"]
    finally:
        process.kill()
        await process.communicate()
    assert len(calls.read_text().split()) == restarts >= 2


@pytest.mark.parametrize("options", [{"genesis": MAINNET}, {"real_money": True}])
async def test_a_network_whose_money_is_real_is_refused(options):
    async with Localnet(**options) as net:
        with raises(BadInput, "no_dispenser"):
            await free_network(Network.of(net).as_text())
        assert net.transactions == 0


def got(number, *, again=False, order=None):
    key = ["invoice", 0, number]
    return {"event": "got", "key": key, "order": order or number, "redelivered": again}


def lost(event, *answered):
    return {"event": event, "answered": [["invoice", 0, number] for number in answered]}


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ([got(1), got(1)], "twice"),
        ([got(1), got(1, again=True, order=2)], "sent"),
        ([got(2), got(1)], "out of order"),
        ([got(1), got(2), got(1, again=True)], "after a later"),
        ([got(1), lost("restore"), got(1)], "twice"),
        ([got(2), lost("restore"), got(1, again=True)], "out of order"),
        ([got(1), lost("restore", 1), got(1, again=True)], "answered"),
        ([got(1), got(2), lost("backup", 2), got(1, again=True), got(2, again=True)], "answered"),
    ],
)
def test_the_soak_notices_a_wrong_delivery(entries, says):
    check_deliveries(0, entries[:-1])
    with pytest.raises(AssertionError, match=says):
        check_deliveries(0, entries)
