"""The signature of a Falcon account, which a transaction carries as `pqsig`.

Such an address is not a key. It is the hash of one, so each transaction brings the key along.
"""

from typing import Self

from algochat.address import digest

SCHEME = b"f1"  # deterministic Falcon-1024, the only one that the ledger knows
_KEY_BYTES = 1793
_KEY_END = 1 + _KEY_BYTES
_MAX_SIGNATURE_BYTES = 1423


class FalconSignature(bytes):
    """The salt and the key from which the signer's address is made, and then the signature."""

    __slots__ = ()

    @classmethod
    def parse(cls, pqsig: object) -> Self | None:
        """Read a decoded `pqsig`. Gives None for another scheme, or a shape that cannot verify."""
        match pqsig:
            case {"sch": scheme, "pk": bytes(key), "sig": bytes(signature), **rest} if (
                scheme == SCHEME
                and len(key) == _KEY_BYTES
                and 0 < len(signature) <= _MAX_SIGNATURE_BYTES
                and type(salt := rest.get("slt", 0)) is int
                and 0 <= salt < 256
            ):
                return cls(bytes([salt]) + key + signature)
        return None

    def pqsig(self) -> dict[str, object]:
        """The map that `parse` reads, in canonical form."""
        salt = {"slt": self[0]} if self[0] else {}
        return {"pk": self[1:_KEY_END], "sch": SCHEME, "sig": self[_KEY_END:], **salt}

    def verify(self, address: bytes, message: bytes) -> bool:
        """Whether the address's own key signed `message`. The ledger allows any salt."""
        from algorand_falcon import falcon1024  # most programs never meet a Falcon account

        if digest(b"PQA" + SCHEME + self[:_KEY_END]) != address:
            return False
        return falcon1024.Verifier(self[1:_KEY_END]).is_valid(message, self[_KEY_END:])
