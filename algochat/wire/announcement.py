"""The payments to oneself through which classic AlgoChat clients publish and find a key."""

import hashlib
from typing import NamedTuple

from algochat.address import verify
from algochat.identity import Identity
from algochat.wire import classic
from algochat.wire.payment import Payment

# Follows the signature to say that the sender also has a card. It starts with a reserved byte that
# classic clients require to be zero, and they ignore the rest.
_HAS_CARD = b"\x00\xac\x01"
_SIGNED_ENVELOPE_BYTES = 228
_SHORTEST_ENVELOPE_BYTES = 142


class SeenKey(NamedTuple):
    """A key seen in one of an address's transactions. A greater `strength` is better evidence."""

    strength: int
    key: bytes
    has_card: bool = False


# The strengths of a SeenKey: a key alone in a note to oneself, the sender's key in the header of
# an envelope, and a key with the account's signature on it.
BARE, IN_HEADER, ANNOUNCED = range(3)


def fingerprint(key: bytes) -> str:
    """What two people compare to be sure of a key. Every AlgoChat client shows the same."""
    return hashlib.sha256(key).digest()[:8].hex(" ", 2).upper()


def announcements(identity: Identity, *, has_card: bool = True) -> list[bytes]:
    """The two notes that publish a key: a signed envelope, and then the signed raw key.

    The raw key goes last, since some clients take an account's newest note to itself for its key.
    """
    key = identity.classic_key
    signature = identity.sign(key)
    envelope = classic.seal(classic.KEY_PUBLISH, identity, key).encode()
    return [envelope + signature, key + signature + (_HAS_CARD if has_card else b"")]


def key_shown_by(payment: Payment) -> SeenKey | None:
    """The key that a payment shows for its sender, if any. The caller authenticates the payment."""
    note, sender = payment.note, payment.sender
    if payment.receiver == sender:
        if verify(sender, note[:32], note[32:96]):
            return SeenKey(ANNOUNCED, note[:32], note[96:].startswith(_HAS_CARD))
        is_signed_envelope = len(note) == _SIGNED_ENVELOPE_BYTES and note.startswith(
            classic.STANDARD
        )
        if is_signed_envelope and verify(sender, note[2:34], note[-64:]):
            return SeenKey(ANNOUNCED, note[2:34])
        if len(note) == 32:
            return SeenKey(BARE, note)
    if len(note) >= _SHORTEST_ENVELOPE_BYTES:
        if note.startswith(classic.STANDARD):
            return SeenKey(IN_HEADER, note[2:34])
        if note.startswith(classic.PSK):
            return SeenKey(IN_HEADER, note[6:38])
    return None
