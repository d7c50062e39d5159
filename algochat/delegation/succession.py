"""A recovery key's statement of who takes over from a stolen key (docs/protocol.md, "Successions").

    account(32) generation(4) moves(1) successor(32) doubted round(8) first valid(8) last valid(8)
    recovery key(32) the recovery key's signature(64) the successor's signature(64)

Any account may post it. The successor signs too, so that nobody is made one without agreeing.
It is valid only in the rounds of the group that it was signed for, as a group that fails has still
shown it to a node.
"""

import struct
from typing import NamedTuple, Self

from algochat.address import decode_address, encode_address
from algochat.delegation.signed import compose, is_signed, sign
from algochat.errors import BadData
from algochat.identity import Identity

PREFIX = b"algochat/succession1:b"  # in the form of ARC-2, Algorand's convention for notes
_LAYOUT = struct.Struct(">32sIB32sQQQ32s64s64s")
_MOST_ROUNDS = 1000  # the ledger's limit for a transaction
NOTE_BYTES = len(PREFIX) + _LAYOUT.size


class Succession(NamedTuple):
    """`successor` signs for the account from now on or, if it `moves`, is its new address."""

    account: str
    generation: int
    moves: bool
    successor: str
    doubted: int  # the first round in which the account may have been in a thief's hands
    recovery_key: str
    valid: tuple[int, int] = (0, 0)  # the first and last rounds in which it may be posted
    signatures: tuple[bytes, bytes] = (b"", b"")

    @property
    def rank(self) -> tuple[int, bool, int]:
        """The highest counts. A move outranks a rekeying that lost the race, and a retry a try."""
        return self.generation, self.moves, self.valid[1]

    def text(self, genesis_hash: bytes) -> str:
        terms = [
            ("Account", self.account),
            ("Recovery key", self.recovery_key),
            ("Generation", self.generation),
            ("New address" if self.moves else "New signer", self.successor),
            ("Doubted from round", self.doubted),
            ("Valid from round", self.valid[0]),
            ("Valid until round", self.valid[1]),
        ]
        return compose("succession", genesis_hash, terms)

    def signed(self, genesis_hash: bytes, recovery_key: Identity, successor: Identity) -> Self:
        text = self.text(genesis_hash)
        return self._replace(signatures=(sign(recovery_key, text), sign(successor, text)))

    def encode(self) -> bytes:
        return PREFIX + _LAYOUT.pack(
            *(decode_address(self.account), self.generation, self.moves),
            *(decode_address(self.successor), self.doubted, *self.valid),
            *(decode_address(self.recovery_key), *self.signatures),
        )

    @classmethod
    def parse(cls, note: bytes) -> Self:
        """Read a note, and check no signature. Raises BadData."""
        if note.startswith(PREFIX) and len(note) == NOTE_BYTES:
            fields = _LAYOUT.unpack_from(note, len(PREFIX))
            account, generation, moves, successor, doubted, first, last, key = fields[:-2]
            are_rounds = 0 < doubted < 2**63 and 0 < first <= last <= first + _MOST_ROUNDS
            if generation and moves < 2 and are_rounds and successor != account:
                account, successor, key = map(encode_address, (account, successor, key))
                terms = account, generation, bool(moves), successor, doubted, key
                return cls(*terms, (first, last), fields[-2:])
        raise BadData("The note is not a succession of a known version")

    @classmethod
    def decode(cls, note: bytes, genesis_hash: bytes) -> Self:
        """Raises BadData unless both of the keys that it names signed it for this network."""
        found = cls.parse(note)
        text, keys = found.text(genesis_hash), (found.recovery_key, found.successor)
        if not all(map(is_signed, keys, (text, text), found.signatures)):
            raise BadData("The succession is not signed by its keys for this network")
        return found

    @classmethod
    def posted(cls, note: bytes, round_: int, genesis_hash: bytes) -> Self:
        """As `decode`, for a note at a bulletin, which must be in one of its valid rounds."""
        found = cls.decode(note, genesis_hash)
        if not found.valid[0] <= round_ <= found.valid[1]:
            raise BadData("The succession was posted outside its valid rounds")
        return found


def endorse(identity: Identity, genesis_hash: bytes) -> bytes:
    """The account's own key's word for its signer, which counts only on its first card."""
    return sign(identity, _endorsement(identity.address, identity.signer.address, genesis_hash))


def is_endorsed(account: str, signer: str, signature: bytes, genesis_hash: bytes) -> bool:
    return is_signed(account, _endorsement(account, signer, genesis_hash), signature)


def _endorsement(account: str, signer: str, genesis_hash: bytes) -> str:
    return compose("signer", genesis_hash, [("Account", account), ("Signer", signer)])
