"""The HTTP APIs of algod, the indexer and kmd, each an aiohttp application."""

from localnet.api import algod, indexer, kmd
from localnet.api.server import serve

__all__ = ["algod", "indexer", "kmd", "serve"]
