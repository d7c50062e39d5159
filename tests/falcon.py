"""A Falcon account for tests, made with Algorand's own libraries and none of our code."""

import os

import msgpack
from algorand_falcon import falcon1024
from algosdk import encoding


class FalconWallet:
    """`seed` is a mnemonic's 32 bytes. The salt is the one that wallets choose, unless given."""

    def __init__(self, seed=None, salt=None):
        self.seed = seed or os.urandom(32)
        self.key = falcon1024.Signer.generate(encoding.checksum(b"PQKf1" + self.seed))
        public = self.key.public_key
        self.salt = encoding.address_from_pq_key(b"f1", public)[1] if salt is None else salt
        self.raw = encoding.checksum(b"PQAf1" + bytes([self.salt]) + public)
        self.address = encoding.encode_address(self.raw)

    def sign(self, txn, **changes):
        """Sign a map of a transaction's fields. `changes` replace parts of the `pqsig`."""
        txn = _canonical(txn)
        signature = self.key.sign(b"TX" + msgpack.packb(txn))
        proof = {"pk": self.key.public_key, "sch": b"f1", "sig": signature, "slt": self.salt}
        signer = self.raw if txn["snd"] != self.raw else None
        return _canonical({"pqsig": _canonical(proof | changes), "sgnr": signer, "txn": txn})


def _canonical(fields):
    return {key: fields[key] for key in sorted(fields) if fields[key]}
