"""The advice of the `localnet` commands works when it is followed."""

import re
import shlex
from urllib.parse import urlsplit

import pytest

from algochat import Identity, Network
from algochat.cli.service import Service
from tests.cli.shell import piped


@pytest.fixture(autouse=True)
async def elsewhere(user_data, tmp_path):
    yield (directory := tmp_path / "else where")
    await Service().stop()
    await Service(directory).stop()


async def localnet(*arguments):
    return await piped("localnet", *arguments, "--json")


async def follow(text):
    """Run the first command of ours that the text quotes."""
    command = re.search("`algochat (.*?)`", text, re.DOTALL)[1]
    assert (await piped(*shlex.split(command))).status == 0


async def test_a_reset_lets_a_running_localnet_turn_to_real_money(elsewhere):
    there = ("--dir", elsewhere)
    await follow((await piped("localnet", "status", *there)).out)
    network = (await Service(elsewhere).running()).network
    await piped("fund", "--to", Identity.generate().address, "--network", network)
    refused = await localnet("start", "--real-money", *there)
    assert refused.code == "other_chain"
    assert (await localnet("status", *there)).json["round"] == 1
    await follow(refused.json["error"]["fix"])
    assert (await localnet("start", "--real-money", *there)).status == 0
    assert (await localnet("status", *there)).json["genesis_id"] == "rehearsal-v1"

    twice = await localnet("run", *there, "--free-ports")
    assert twice.code == "already_running"
    await follow(twice.json["error"]["fix"])
    assert not await Service(elsewhere).running()


@pytest.mark.parametrize("holder", ["the service", "another node"])
async def test_the_advice_for_a_taken_port(network, elsewhere, holder):
    is_ours = holder == "the service"
    node = Network.of((await localnet("start")).json["network"] if is_ours else network)
    ports = ",".join(
        str(urlsplit(u).port) for u in (node.algod_url, node.indexer_url, node.kmd_url)
    )
    start = ("start", "--ports", ports, "--dir", elsewhere)
    refused = await localnet(*start)
    assert refused.code == "port_taken"
    await follow(refused.json["error"]["fix"])
    if is_ours:
        await localnet(*start)
    assert await Service(elsewhere).running()


async def test_a_typed_network_is_refused():
    assert (await localnet("reset", "--network", "http://a.test,http://b.test")).code == "usage"
