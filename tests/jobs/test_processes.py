"""The drill, on a faulty network with quick blocks."""

import pytest

from localnet import Localnet
from tests.jobs.drill import drill

pytestmark = pytest.mark.localnet_only("injected faults")


async def test_a_job_outlives_a_kill_of_each_process_and_a_tree_stops(tmp_path):
    faults = "mainnet-like,indexer-lag-seconds=0.2"
    async with Localnet(block_time=0.2, faults=faults) as network, drill(network, tmp_path) as team:
        await team.through_kills(2)
        for how in ("cancel", "revocation"):
            await team.stop_tree(how)
        assert team.count("deployer: deployed") == 1
