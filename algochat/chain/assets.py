"""Asks algod what an asset is."""

from algochat.chain.algod import Asset
from algochat.chain.connection import Chain


async def find_asset(chain: Chain, asset_id: int) -> Asset | None:
    return await chain.algod.asset(asset_id)
