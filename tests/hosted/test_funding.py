"""Many agents share the dispenser."""

import asyncio
import dataclasses

import pytest

from algochat import Agent, Identity, Network, NodeUnavailable
from algochat.chain.connection import connect
from algochat.chain.dispenser import dispense
from localnet import Localnet
from tests.cli.shell import piped
from tests.support import raises


@pytest.mark.quiet_chain
async def test_a_crowd_unlocks_the_wallet_once_and_shares_groups(network, relay, monkeypatch):
    addresses, paths = [Identity.generate().address for _ in range(40)], []
    async with connect(Network.of(relay)) as chain:
        request = chain.services.kmd.request
        monkeypatch.setattr(
            chain.services.kmd, "request", lambda p, **rest: paths.append(p) or request(p, **rest)
        )
        await asyncio.gather(*(dispense(chain, address, 10**6) for address in addresses))
        assert {(await chain.algod.account(address)).amount for address in addresses} == {10**6}
    assert (paths.count("/v1/wallet/init"), relay.paths.count("/v2/transactions")) == (1, 3)


async def test_one_bad_amount_fails_no_other(network):
    async with connect(Network.of(network)) as chain:
        asking = (dispense(chain, Identity.generate().address, n) for n in (1, 10**6))
        crumb, whole = await asyncio.gather(*asking, return_exceptions=True)
    assert (crumb.code, whole) == ("bad_amount", True)


async def test_a_wrong_kmd_token_is_named(network):
    async with connect(dataclasses.replace(Network.of(network), kmd_token="wrong")) as chain:
        with raises(NodeUnavailable, "bad_token", match="kmd-token="):
            await dispense(chain, Identity.generate().address, 10**6)


async def test_a_missing_kmd_url_is_named(network):
    text = dataclasses.replace(Network.of(network), kmd_url=None).as_text()
    asked = await piped("fund", "--to", Identity.generate().address, "--network", text, "--json")
    assert "kmd" in asked.json["advice"]


async def test_doctor_takes_nothing_from_a_shared_localnets_faucet(tmp_path):
    async with Localnet(host="127.0.0.2") as net:
        network = Network(net.algod_url, net.indexer_url, net.token)
        async with Agent("ann", network=network, home=tmp_path):
            before = net.transactions
        doctor = await piped("doctor", "--home", tmp_path, "--network", network.as_text(), "--json")
        statuses = {check["name"]: check["status"] for check in doctor.json["checks"]}
        assert (statuses["published"], net.transactions) == ("ok", before)
