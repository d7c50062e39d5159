"""An Algorand network that lives in your event loop: algod, an indexer and kmd over HTTP.

    ledger/    the rules, as pure code
    archive/   blocks, state and their indexes, in SQLite
    node       joins the two, and makes blocks
    faults     what goes wrong, on request
    api/       the HTTP APIs of algod, the indexer and kmd
    network    starts and stops it all

It shares no code with the clients it serves, so that it is an independent check on them.
"""

from localnet.directory import erase_chain
from localnet.errors import LocalnetError
from localnet.faults import Faults
from localnet.network import ALGOKIT_PORTS, Localnet

__all__ = ["ALGOKIT_PORTS", "Faults", "Localnet", "LocalnetError", "erase_chain"]
