"""A recovery key's statement of who takes over from a stolen key (docs/protocol.md, "Successions").

    account(32) generation(4) moves(1) successor(32) doubted round(8) recovery key(32)
    the recovery key's signature(64) the successor's signature(64)

Any account may post it. The successor signs too, so that nobody is made one without agreeing.
"""

import struct
from typing import NamedTuple, Self

from algochat.address import decode_address, encode_address
from algochat.delegation.signed import compose, is_signed, sign
from algochat.errors import BadData
from algochat.identity import Identity

PREFIX = b"algochat/succession1:b"  # in the form of ARC-2, Algorand's convention for notes
_LAYOUT = struct.Struct(">32sIB32sQ32s64s64s")
NOTE_BYTES = len(PREFIX) + _LAYOUT.size


class Succession(NamedTuple):
    """`successor` signs for the account from now on or, if it `moves`, is its new address."""

    account: str
    generation: int
    moves: bool
    successor: str
    doubted: int  # the first round in which the account may have been in a thief's hands
    recovery_key: str
    signatures: tuple[bytes, bytes] = (b"", b"")

    @property
    def rank(self) -> tuple[int, bool]:
        """The highest counts. A move comes after a rekeying that was signed and lost the race."""
        return self.generation, self.moves

    def text(self, genesis_hash: bytes) -> str:
        terms = [
            ("Account", self.account),
            ("Recovery key", self.recovery_key),
            ("Generation", self.generation),
            ("New address" if self.moves else "New signer", self.successor),
            ("Doubted from round", self.doubted),
        ]
        return compose("succession", genesis_hash, terms)

    def signed(self, genesis_hash: bytes, recovery_key: Identity, successor: Identity) -> Self:
        text = self.text(genesis_hash)
        return self._replace(signatures=(sign(recovery_key, text), sign(successor, text)))

    def encode(self) -> bytes:
        return PREFIX + _LAYOUT.pack(
            *(decode_address(self.account), self.generation, self.moves),
            *(decode_address(self.successor), self.doubted, decode_address(self.recovery_key)),
            *self.signatures,
        )

    @classmethod
    def parse(cls, note: bytes) -> Self:
        """Read a note, and check no signature. Raises BadData."""
        if note.startswith(PREFIX) and len(note) == NOTE_BYTES:
            account, generation, moves, successor, doubted, key, *both = _LAYOUT.unpack_from(
                note, len(PREFIX)
            )
            if generation and moves < 2 and 0 < doubted < 2**63 and successor != account:
                account, successor, key = map(encode_address, (account, successor, key))
                return cls(account, generation, bool(moves), successor, doubted, key, tuple(both))
        raise BadData("The note is not a succession of a known version")

    @classmethod
    def decode(cls, note: bytes, genesis_hash: bytes) -> Self:
        """Raises BadData unless both of the keys that it names signed it for this network."""
        found = cls.parse(note)
        text, keys = found.text(genesis_hash), (found.recovery_key, found.successor)
        if not all(map(is_signed, keys, (text, text), found.signatures)):
            raise BadData("The succession is not signed by its keys for this network")
        return found


def endorse(identity: Identity, genesis_hash: bytes) -> bytes:
    """The account's own key's word for its signer, which counts only on its first card."""
    return sign(identity, _endorsement(identity.address, identity.signer.address, genesis_hash))


def is_endorsed(account: str, signer: str, signature: bytes, genesis_hash: bytes) -> bool:
    return is_signed(account, _endorsement(account, signer, genesis_hash), signature)


def _endorsement(account: str, signer: str, genesis_hash: bytes) -> str:
    return compose("signer", genesis_hash, [("Account", account), ("Signer", signer)])
