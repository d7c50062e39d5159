"""The account that holds a new network's money."""

import os

from nacl.signing import SigningKey

from localnet.ledger import Ledger, Transaction
from localnet.ledger.encoding import ZERO_ADDRESS, canonical
from localnet.ledger.transaction import signing_bytes

_MAX_PAYMENT_BYTES = 400  # the size of a signed payment, for its fee under congestion


class Dispenser:
    """Signs payments from that account."""

    def __init__(self, seed: bytes) -> None:
        self.key = SigningKey(seed)
        self.address = bytes(self.key.verify_key)

    def payment(self, ledger: Ledger, receiver: bytes, microalgos: int) -> Transaction:
        """A signed payment, valid from now for as long as one can be."""
        consensus = ledger.consensus
        fields = canonical(
            {
                "type": "pay",
                "snd": self.address,
                "rcv": receiver if receiver != ZERO_ADDRESS else None,
                "amt": microalgos,
                "fee": max(consensus.min_fee_microalgos, ledger.fee_per_byte * _MAX_PAYMENT_BYTES),
                "fv": ledger.round,
                "lv": ledger.round + consensus.max_validity_rounds,
                "gen": ledger.genesis.id,
                "gh": ledger.genesis.hash,
                # Equal payments need different ids. A random note would do, but the receiver
                # might take it for a message.
                "lx": os.urandom(32),
            }
        )
        return Transaction({"sig": self.key.sign(signing_bytes(fields)).signature, "txn": fields})
