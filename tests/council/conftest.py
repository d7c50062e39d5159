from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from council import Council, Seat
from tests.council.minds import seated


@pytest.fixture
async def convene(start, network):
    """Seats each named mind behind an agent of its own, under a person's grant to the chair."""
    async with AsyncExitStack() as stack:

        async def convene(minds, scope="council:test", network=network, **options):
            person, chair = await start("person"), await start("chair", network=network)
            seats = {name: await start(name, network=network) for name in minds}
            sitting = {}
            for name, agent in seats.items():
                agent.trust_root(person.address)
                sitting[name] = await stack.enter_async_context(Seat(agent, minds[name]))
            grant = person.grant(chair.address, [scope])
            addresses = [agent.address for agent in seats.values()]
            council = Council(chair, addresses, name="test", grant=grant, **options)
            return SimpleNamespace(
                council=council,
                decide=council.decide,
                person=person,
                chair=chair,
                seats=seats,
                sitting=sitting,
                grant=grant,
            )

        yield convene


@pytest.fixture
async def local(start):
    """A council of local seats, under a chair that needs no grant."""
    chair = await start("chair", publish=False)

    def local(minds, **options):
        return Council(chair, seated(minds), name="test", **options)

    local.chair = chair
    return local
