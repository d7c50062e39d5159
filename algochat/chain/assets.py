"""Asks algod what an asset is."""

from algochat.chain.connection import Chain
from algochat.chain.http import Service, Shape


class Asset(Shape):
    creator: str
    name: str = ""


class _Found(Shape):
    params: Asset


async def find_asset(chain: Chain, asset_id: int) -> Asset | None:
    """None if it was never made, or has been destroyed."""
    token = {"X-Algo-API-Token": chain.network.token}
    algod = Service(chain.http, "Algorand node", chain.network.algod_url, token, chain.pace)
    response = await algod.request(f"/v2/assets/{asset_id}", allow=(404,))
    return algod.parse(response, _Found).params if response.status == 200 else None
