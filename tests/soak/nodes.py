"""The node under a soak: a localnet of its own, with faults, or one that is already running."""

import asyncio
import time
from contextlib import suppress
from itertools import cycle

from algochat import BadInput, Identity, Network, NodeUnavailable, parse_amount
from algochat.chain.connection import connect
from algochat.chain.dispenser import dispense
from algochat.chain.network import is_local
from tests.support import spawn

ALWAYS = (
    "late-inclusion,filters-off,short-pages=0.3,lost-replies=0.1,rate-limited=0.01,"
    "server-errors=0.03"
)
IN_TURN = (
    "indexer-lag-seconds=1,pool-full=0.1,swapped-ids=0.1,broadcast-queue-full=0.1,ungossiped=0.05",
    "fee-per-byte=3,keep-blocks=50,redated-rows=0.1,trailing-node=0.3",
    "indexer-lag-rounds=20,over-quota=0.03,trailing-node=0.05,block-bytes=20000",
)
# These hold up most work, so one comes only after each pass through the others, and is short.
OUTAGES = ("indexer-keeps-rounds=30", "catching-up-rounds=30")
RECOVERY_SECONDS = 180  # for algod to answer after a restart, and its indexer to catch up


class OwnNode:
    """A localnet in a process of its own. Each restart kills it, and brings the next faults."""

    can_restart = True

    def __init__(self, folder, dice):
        self.folder, self.dice = folder, dice
        self.turns = cycle(turn for outage in OUTAGES for turn in (*IN_TURN, outage))
        self.process = self.turn = None

    @property
    def is_in_outage(self):
        return self.turn in OUTAGES

    async def calm(self):
        """Run with no faults."""
        await self.run_with("none")

    async def restart(self):
        self.turn = next(self.turns)
        await self.run_with(f"{ALWAYS},{self.turn}")

    async def run_with(self, faults):
        await self.stop()
        options = ("--free-ports", "--dir", self.folder, "--block-time", 0.1)
        options += ("--faults", faults, "--seed", self.dice.randrange(1000))
        began = time.monotonic()
        self.process = await spawn("algochat", "localnet", "run", *options)
        self.network = (await self.process.stderr.readline()).decode().split()[-1]
        self.seconds_to_start = time.monotonic() - began

    def check_alive(self):
        assert self.process.returncode is None, "the localnet ended by itself"

    async def stop(self):
        if self.process:
            self.check_alive()
            self.process.kill()
            await self.process.communicate()
            self.process = None


class GivenNode:
    """A network that someone else runs. Its one fault is a shell command that restarts it."""

    is_in_outage = False
    seconds_to_start = 0  # It is not started here, so it says nothing of how busy this machine is.

    def __init__(self, network, restart_command=None):
        self.network, self.restart_command = network.as_text(), restart_command
        self.can_restart = restart_command is not None

    async def calm(self):
        await wait_for_indexer(Network.of(self.network))

    async def restart(self):
        shell = await asyncio.create_subprocess_shell(self.restart_command)
        status = await shell.wait()
        assert status == 0, f"the restart command ended with status {status}"

    def check_alive(self):
        pass

    async def stop(self):
        pass


async def wait_for_indexer(network):
    """Wait until algod answers, and the indexer has every block that algod had then."""
    reached = None
    async with asyncio.timeout(RECOVERY_SECONDS):
        while True:
            with suppress(NodeUnavailable):
                async with connect(network) as chain:
                    reached = reached or await chain.latest_round()
                    if await chain.indexer.round() >= reached:
                        return
            await asyncio.sleep(0.2)


async def free_network(text):
    """The network that `text` names. Raises BadInput unless its dispenser gives free money."""
    network = Network.of(text)
    async with connect(network) as chain:
        address, least = Identity.generate().address, parse_amount("0.1 ALGO")
        if not (is_local(chain.genesis) and await dispense(chain, address, least)):
            message = f"The network {chain.genesis.id} has no dispenser of free money"
            fix = "Name a localnet or a private network, as ALGOD_URL,INDEXER_URL,KMD_URL"
            raise BadInput("no_dispenser", message, fix)
    return network
