"""A request that got stuck is signed again, and can still be waited for by its first id."""

import pytest
from pydantic import BaseModel

from algochat import Agent, Timeout
from localnet import Faults, Localnet
from tests.delegation.team import Team
from tests.support import eventually, raises


class Nothing(BaseModel):
    """The arguments of a task that takes none."""


@pytest.mark.parametrize("waits", ["meanwhile", "after a restart"])
async def test_the_first_id_finds_the_answer(waits, clock):
    async with Localnet(block_time=0.05) as net:
        agents = [Agent(name, network=net) for name in ("human", "lead", "coder", "worker")]
        async with agents[0], agents[1], agents[2], agents[3]:
            team = Team(net, *agents)
            ids = []

            @team.worker.task(scope="open-pr")
            async def note(args: Nothing, call):
                ids.append(call.id)
                return "noted"

            await team.human.send(team.worker.address, "This opens the channel.")
            grant = team.human.grant(team.human.address, "open-pr")
            net.faults = Faults(ungossiped=1)
            # The caller's wait ends, but a receiver whose clock is put back still runs the task.
            with raises(Timeout, "timeout") as late:
                await team.human.ask(team.worker.address, "note", grant=grant, timeout=1)
            first = late.value.request
            clock.shift(-600)
            net.faults = Faults()
            if waits == "after a restart":
                await eventually(lambda: ids)
                await team.human.__aexit__()
                await team.human.__aenter__()
            assert await team.human.wait(first) == "noted"
            assert len(ids) == 1
            assert ids != [first]
