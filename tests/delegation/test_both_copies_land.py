"""A request that was signed again may land twice. It runs once, and its caller gets the answer."""

import pytest
from aiohttp import web

from algochat import Agent
from localnet import Faults, Localnet
from tests.delegation.team import serve_edits
from tests.support import Relay, sent_by

pytestmark = pytest.mark.localnet_only("an injected fault")

FEE_TOO_LOW = "TransactionPool.Remember: fee 1000 below threshold 3000 (5 per byte * 600 bytes)"


async def test_the_answer_to_the_first_copy_is_found():
    async with (
        Localnet(block_time=0.3) as net,
        Relay(net) as relay,
        Agent("human", network=relay) as human,
        Agent("worker", network=net) as worker,
    ):
        ran, grant = serve_edits(worker, human), human.grant(human.address, "edit:auth")
        await human.send(worker.address, "This opens the channel.")

        async def pool_and_refuse(request, forward):
            """As when one node behind a balancer takes it, and another has raised its fee."""
            answer = await forward()
            if request.method != "POST":
                return answer
            relay.algod, net.faults = None, Faults(fee_per_byte=5)
            return web.json_response({"message": FEE_TOO_LOW}, status=400)

        relay.algod, before = pool_and_refuse, len(await sent_by(net, human))
        arguments = {"path": "auth/login.py"}
        assert await human.ask(worker.address, "edit", arguments, grant=grant, timeout=10)
        await human.idle()
        assert len(await sent_by(net, human)) - before == 2
        assert ran == ["auth/login.py"]
