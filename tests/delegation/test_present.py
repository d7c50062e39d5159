"""Authority is judged at the present round and time, whatever one node or one clock says."""

import time

import pytest

from algochat import Agent
from algochat.agent.core import clock as chain_clock
from algochat.agent.tasks import job
from algochat.chain import heights
from localnet import Faults, Localnet
from tests.delegation.team import Team, code, posted, refusal
from tests.support import TESTNET, funded


@pytest.mark.localnet_only("an injected fault")
@pytest.mark.parametrize(
    ("faults", "cause"),
    [({"catching_up_rounds": 2}, "node is behind"), ({"indexer_keeps_rounds": 1}, "indexer lacks")],
)
async def test_a_revocation_that_the_node_hides_is_never_taken_for_none(
    team, network, monkeypatch, faults, cause
):
    monkeypatch.setattr(heights, "WAIT_SECONDS", 0.2)
    if "indexer_keeps_rounds" in faults:
        await network.advance(1100)
    await team.human.revoke(team.wide)
    if "indexer_keeps_rounds" in faults:
        await network.advance(1100)
    network.faults = Faults(**faults)
    refused = await refusal(
        team.worker.check_grant(team.coder.address, team.narrow, "edit:auth/login.py")
    )
    assert refused.code == "stale"
    assert cause in refused.message


async def test_a_revoked_grant_never_runs_behind_a_balancer(team, network):
    await team.edit()
    for _ in range(3):
        grant = team.human.grant(team.coder.address, "edit:auth")
        await team.human.revoke(grant)
        network.faults = Faults(trailing_node=0.5, seed=1)
        assert await code(team.edit(grant)) == "revoked"
        network.faults = Faults()
    assert len(team.ran) == 1


class Slow:
    """The `time` module of a machine whose clock is a day behind."""

    @staticmethod
    def time():
        return time.time() - 24 * 3600


async def test_a_slow_clock_does_not_keep_a_grant_or_a_deadline_alive(monkeypatch, tmp_path, clock):
    async with Localnet(genesis=TESTNET) as net:
        agents = [
            Agent(name, network=net, identity=await funded(net), home=tmp_path)
            for name in ("human", "lead", "coder", "worker")
        ]
        async with agents[0], agents[1], agents[2]:
            team = Team(net, *agents)
            async with team.worker:
                pass
            late = await posted(team.human, team.edit(None, team.human))
            clock.shift(3 * 3600)
            await net.advance(1)
            for module in (chain_clock, job):
                monkeypatch.setattr(module, "time", Slow)
            async with team.worker:
                assert (await code(late), await code(team.edit())) == ("too_late", "expired")
                assert await team.edit(team.human.grant(team.coder.address, "edit:auth"))


@pytest.mark.localnet_only("a moved clock")
async def test_a_local_chain_whose_time_was_moved_on_expires_nothing(team, network, clock):
    clock.shift(24 * 3600)
    await network.advance(1)
    clock.shift(-24 * 3600)
    assert await team.edit()
