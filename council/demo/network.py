"""The network that the demo runs on: a localnet of its own, or the one that `--network` names.

The demo's keys are new, and it throws them away. Their only money comes from a localnet's
dispenser, so no run can spend or strand anything of the user's.
"""

import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from algochat import Agent, BadData, BadInput, Identity, Network, Receipt, parse_amount
from algochat.chain.connection import Chain, connect
from algochat.chain.dispenser import dispense
from algochat.chain.network import is_local
from algochat.cli import Context
from council.demo.result import Note
from localnet import Localnet

_FUNDS = "100 ALGO"  # for each agent, and far more than the largest diff costs


@dataclass(frozen=True)
class DemoNetwork:
    """An open network, with a temporary folder for the agents' homes and the worker's files."""

    chain: Chain
    folder: Path
    is_own: bool

    async def new_agent(self, name: str, *skills: str, description: str) -> Agent:
        """A funded agent that has yet to start."""
        identity = Identity.generate()
        if not await dispense(self.chain, identity.address, parse_amount(_FUNDS)):
            message = f"The network {self.chain.genesis.id} has no dispenser for the demo's agents"
            fix = "Add its kmd, as in --network ALGOD_URL,INDEXER_URL,KMD_URL"
            raise BadInput("no_dispenser", message, fix)
        # Everything is given, so that the user's own keys, home and budgets stay out of it.
        return Agent(
            name,
            network=self.chain.network,
            identity=identity,
            home=self.folder,
            skills=skills,
            description=description,
            budget=_FUNDS,
            contact_budget=_FUNDS,
        )

    async def public_note(self, receiver: str, sent: Receipt) -> Note:
        """Read a message's transaction back from the chain, with no key."""
        async for batch in self.chain.reader.oldest_first(receiver, sent.round - 1, sent.round):
            for payment in batch.payments:
                if payment.txid == sent.txid:
                    return Note(payment.txid, payment.sender, payment.receiver, payment.note.hex())
        message = f"The node confirmed {sent.txid}, and round {sent.round} does not hold it"
        raise BadData(message, fix="Check that algod and the indexer serve the same chain")


@asynccontextmanager
async def open_network(context: Context) -> AsyncIterator[DemoNetwork]:
    """Raises BadInput, before anything is sent, for a network that is not a localnet.

    ALGOCHAT_NETWORK does not count. It says where the user's own agents live, and the demo's
    transactions would stay there for good.
    """
    is_own = "--network" not in context.typed
    async with AsyncExitStack() as stack:
        if is_own:
            network = Network.of(await stack.enter_async_context(Localnet()))
        else:
            network = await context.find_network()
        chain = await stack.enter_async_context(connect(network))
        if not is_local(chain.genesis):
            message = f"The demo runs on a localnet's free money, and {chain.genesis.id} is not one"
            fix = "Leave out --network, or name a localnet. Give a private one the id dockernet-v1"
            raise BadInput("no_dispenser", message, fix)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="demo-"))
        yield DemoNetwork(chain, Path(folder), is_own)
