import time

import pytest
import time_machine

from tests.delegation.team import Team


@pytest.fixture
async def team(network, start):
    return Team(network, *[await start(name) for name in ("human", "lead", "coder", "worker")])


@pytest.fixture
def clock():
    with time_machine.travel(time.time()) as traveller:
        yield traveller
