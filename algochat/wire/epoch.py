"""Epochs: the random secrets that take the place of a protected identity's seed, a day each.

    note  number(8) hybrid key(1216) archived secret(1168)

The note is posted at the account's bulletin. Peers seal to its key, and only the recovery phrase
opens its copy of the secret. Keys come from a secret as they do from a seed, which is epoch 0.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from algochat.address import decode_address, digest
from algochat.errors import BadData
from algochat.identity import Identity, Protection
from algochat.wire import handover, pieces
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Payment

PREFIX = b"algochat/epoch1:b"
# A writer looks for the newest keys in some round, and what it then seals lands within this many
# more, or never. That is how a reader knows when nothing more can come under an old key.
LANDING_ROUNDS = 2 * MAX_VALIDITY_ROUNDS

_LAYOUT = struct.Struct(f">Q{handover.HYBRID_KEY_BYTES}s{handover.SEALED_BYTES}s")


class EpochNote(NamedTuple):
    """What is public of an epoch. The one with the highest number is the account's present one."""

    number: int
    hybrid_key: bytes
    archived: bytes

    @classmethod
    def of(
        cls, number: int, keys: Identity, protection: Protection, genesis_hash: bytes, account: str
    ) -> Self:
        context = _context(genesis_hash, account, number)
        archived = handover.seal(keys.seed, protection.archive_key, context)
        return cls(number, keys.hybrid_key, archived)

    def open(self, archive: Identity, genesis_hash: bytes, account: str) -> Identity | None:
        """The epoch's keys, or None if it was not made under this archive key."""
        context = _context(genesis_hash, account, self.number)
        secret = handover.unseal(self.archived, archive, context)
        keys = Identity(secret) if secret else None
        return keys if keys and keys.hybrid_key == self.hybrid_key else None

    def encode(self) -> bytes:
        return _LAYOUT.pack(*self)

    @classmethod
    def decode(cls, body: bytes) -> Self:
        if len(body) != _LAYOUT.size:
            raise BadData("The epoch's note has the wrong length")
        return cls(*_LAYOUT.unpack(body))

    def notes(self, note_limit: int) -> list[bytes]:
        body = self.encode()
        return pieces.cut(PREFIX, digest(body)[: pieces.ID_BYTES], body, note_limit)


def note_sizes(note_limit: int) -> list[int]:
    return [len(note) for note in EpochNote(0, b"", b"").notes(note_limit)]


def epochs_in(payments: Iterable[Payment]) -> Iterator[EpochNote]:
    """The epochs in an account's payments to its bulletin, which the caller has authenticated.

    A number is no higher than the round in which it lands. So whoever steals the key cannot use
    the numbers up, and the owner can always post a higher one.
    """
    for round_, body in pieces.bodies(PREFIX, ((p.round, p.note) for p in payments)):
        if len(body) == _LAYOUT.size and 0 < (note := EpochNote.decode(body)).number <= round_:
            yield note


def _context(genesis_hash: bytes, account: str, number: int) -> bytes:
    return b"algochat/epoch/1" + genesis_hash + decode_address(account) + number.to_bytes(8)
