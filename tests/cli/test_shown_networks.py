"""A command that spells out the network leaves out its key, wherever that is."""

import pytest

from tests.support import cli

KEYED = [
    "{algod}/hunter2,{indexer}",
    "{algod},{indexer}?key=hunter2",
    "{algod},{indexer},header=X-API-Key: hunter2",
]


@pytest.mark.parametrize("form", KEYED)
async def test_neither_doctor_nor_a_hosts_setup_repeats_a_key(network, tmp_path, form):
    urls = {"algod": network.algod_url, "indexer": network.indexer_url}
    keyed = ("--home", tmp_path, "--network", form.format(**urls), "--json")
    doctor = await cli("doctor", *keyed)
    assert network.algod_url in doctor.json["checks"][0]["fix"]
    plain = "{algod},{indexer},{kmd}".format(**urls, kmd=network.kmd_url)
    await cli("init", "ann", "--home", tmp_path, "--network", plain)
    setup = await cli("mcp", "--setup", *keyed)
    assert "ALGOCHAT_NETWORK" in setup.json["secrets_left_out"]
    assert "hunter2" not in doctor.out + setup.out
