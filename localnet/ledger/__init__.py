"""Algorand's ledger rules. No I/O: the caller passes in the state, the time and the randomness.

A submission goes through three stages, and any of them may raise `Refusal`:

    decode_group    bytes to canonical transactions       (decoding.py)
    verify_group    what can be judged without state      (verify.py, falcon.py)
    Ledger.submit   what depends on accounts and history  (pool.py, effects.py)
"""

from localnet.ledger.block import Block, Entry, Genesis, Header
from localnet.ledger.consensus import CONSENSUS, Consensus
from localnet.ledger.decoding import decode_group
from localnet.ledger.falcon import check_addresses
from localnet.ledger.pool import POOL_FULL, Conditions, Ledger, Pooled
from localnet.ledger.refusal import Refusal
from localnet.ledger.state import Account, Asset, Changes, Holding, State
from localnet.ledger.transaction import Transaction
from localnet.ledger.verify import verify_group

__all__ = [
    "CONSENSUS",
    "POOL_FULL",
    "Account",
    "Asset",
    "Block",
    "Changes",
    "Conditions",
    "Consensus",
    "Entry",
    "Genesis",
    "Header",
    "Holding",
    "Ledger",
    "Pooled",
    "Refusal",
    "State",
    "Transaction",
    "check_addresses",
    "decode_group",
    "verify_group",
]
