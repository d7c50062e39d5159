"""Which network a measurement runs on, and what that network is."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from algosdk.v2client.algod import AlgodClient

from algochat import Network
from bench.harness import localnet
from localnet.ledger import CONSENSUS

MAINNET_BLOCK_SECONDS = 2.8
_LONGEST_BLOCK_SECONDS = 8
_TIMED_BLOCKS = 3

# Why a measurement is left out on a network that was given.
NEEDS_INSTANT_BLOCKS = "it needs a block for each submission, and would time only the blocks here"
NEEDS_TIMED_BLOCKS = "it needs timed blocks, and this network makes one for each submission"


class Node(NamedTuple):
    """What a running network says of itself, and how often it was seen to make a block."""

    network: Network
    version: str
    genesis_id: str
    consensus: str
    block_seconds: float | None  # None if it makes blocks only for submissions

    def __str__(self) -> str:
        pace = f"every {self.block_seconds:.1f} s" if self.block_seconds else "for each submission"
        return (
            f"algod {self.version}, on {self.genesis_id} with consensus {self.consensus} "
            f"and a block {pace}"
        )


@dataclass(frozen=True)
class Setup:
    """The options of a run. Without a `given` node, each measurement starts its own localnet."""

    quick: bool
    given: Node | None = None

    @property
    def has_timed_blocks(self) -> bool:
        """Whether a network was given on which each send must wait for the next blocks."""
        return bool(self.given and self.given.block_seconds)

    def network(self, *options: str) -> AbstractAsyncContextManager[Network]:
        """The network that was given, as it is, or else a new localnet with these options."""
        return nullcontext(self.given.network) if self.given else localnet(*options)


async def ask_algod(network: Network, path: str) -> dict[str, Any]:
    """Ask through py-algorand-sdk, so that our own client neither sees nor shares the request."""
    algod = AlgodClient(network.token, network.algod_url)
    return cast(dict[str, Any], await asyncio.to_thread(algod.algod_request, "GET", path))


async def last_round(network: Network) -> int:
    return int((await ask_algod(network, "/status"))["last-round"])


async def describe(network: Network) -> Node:
    versions = await ask_algod(network, "/versions")
    protocol = (await ask_algod(network, "/status"))["last-version"]
    return Node(
        network,
        "{major}.{minor}.{build_number} ({channel})".format(**versions["build"]),
        versions["genesis_id"],
        next((name for name, known in CONSENSUS.items() if known.version == protocol), protocol),
        await _block_seconds(network),
    )


async def _block_seconds(network: Network) -> float | None:
    async def next_block() -> tuple[int, float]:
        before = await last_round(network)
        async with asyncio.timeout(_LONGEST_BLOCK_SECONDS):
            # A long poll could not be given up, since it would be in a thread.
            while (round_ := await last_round(network)) == before:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        return round_, time.perf_counter()

    with suppress(TimeoutError):
        (first, start), *_, (last, end) = [await next_block() for _ in range(_TIMED_BLOCKS + 1)]
        return (end - start) / (last - first)
    return None
