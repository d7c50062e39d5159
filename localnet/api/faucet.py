"""Funding for a team, who are not given kmd. No real node has this route.

It only signs a payment, which the client then submits like any other. So asking twice, as a
client must after a lost reply, does not pay twice.
"""

from aiohttp import web

from localnet.api.parameters import Parameters, uint64
from localnet.api.server import ApiError, json_response
from localnet.dispenser import Dispenser
from localnet.ledger.encoding import decode_address, encode_base64, pack
from localnet.node import Node

_MAX_MICROALGOS = 10**12  # our choice: one slip must not empty the whole team's dispenser


def faucet_route(node: Node, dispenser: Dispenser) -> web.RouteDef:
    async def sign(request: web.Request) -> web.Response:
        parameters = Parameters(request)
        receiver = parameters.path("address", decode_address)
        microalgos = parameters.path("microalgos", uint64)
        if microalgos > _MAX_MICROALGOS:
            raise ApiError(
                400, f"a shared localnet gives at most {_MAX_MICROALGOS // 10**6:,} ALGO at once"
            )
        txn = dispenser.payment(node.ledger, receiver, microalgos)
        signed = encode_base64(pack(txn.signed))
        return json_response({"txid": txn.id, "last-valid": txn.last_valid, "signed": signed})

    return web.get("/localnet/faucet/{address}/{microalgos}", sign)
