"""The payments to oneself through which AlgoChat clients publish and find keys."""

import hashlib
from typing import NamedTuple

from algochat.address import verify
from algochat.identity import Identity
from algochat.wire import classic, hybrid
from algochat.wire.payment import Payment

# Follows the signature to say that the sender also has a card. It starts with a reserved byte that
# classic clients require to be zero, and they ignore the rest.
_HAS_CARD = b"\x00\xac\x01"
_ENVELOPE_BYTES = 164  # of one that announces a key, less any signature
_SHORTEST_ENVELOPE_BYTES = 142
_KEM_PREFIX = b"ACPQ\x01"  # a mark and a version
_KEM_NOTE_BYTES = len(_KEM_PREFIX) + 1184  # with no signature
SIGNED_KEM_NOTE_BYTES = _KEM_NOTE_BYTES + 64


class SeenKey(NamedTuple):
    """A key seen in one of an address's transactions. A greater `strength` is better evidence."""

    strength: int
    key: bytes
    has_card: bool = False


# The strengths of a SeenKey: a key alone in a note to oneself, the sender's key in the header of
# an envelope or a handshake, and a key with the account's signature on it.
BARE, IN_HEADER, ANNOUNCED = range(3)


def fingerprint(key: bytes) -> str:
    """What two people compare to be sure of a key. Every AlgoChat client shows the same."""
    return hashlib.sha256(key).digest()[:8].hex(" ", 2).upper()


def announcements(identity: Identity, note_limit: int, *, has_card: bool = True) -> list[bytes]:
    """The notes that publish an identity's keys, to be posted together and in this order.

    Some clients take the start of an account's newest note to itself for its classic key, so the
    ML-KEM key is first. Others want exactly 96 bytes. Our own stop at the newest signed key, so the
    one with the mark of a card is last. Where notes are short, the largest card leaves room in its
    group for only two.
    """
    key = identity.classic_key
    signature = identity.sign(key)
    envelope = classic.seal(classic.KEY_PUBLISH, identity, key).encode() + signature
    plain, marked = key + signature, key + signature + _HAS_CARD
    if note_limit < SIGNED_KEM_NOTE_BYTES:
        return [envelope, marked if has_card else plain]
    return [kem_announcement(identity), envelope, plain, *[marked] * has_card]


def kem_announcement(identity: Identity) -> bytes:
    return _KEM_PREFIX + identity.kem_key + identity.sign(_kem_digest(identity.kem_key))


def kem_key_shown_by(payment: Payment) -> bytes | None:
    """The ML-KEM key that a payment announces, if any. The caller authenticates the payment.

    A Falcon account can sign only the payment, so a note without a signature counts too.
    """
    note = payment.note
    if payment.receiver != payment.sender or not note.startswith(_KEM_PREFIX):
        return None
    key, signature = note[len(_KEM_PREFIX) : _KEM_NOTE_BYTES], note[_KEM_NOTE_BYTES:]
    is_valid = len(note) == _KEM_NOTE_BYTES or verify(payment.sender, _kem_digest(key), signature)
    return key if is_valid else None


def _kem_digest(key: bytes) -> bytes:
    return hashlib.sha256(b"AlgoChat-pq-ek-v1\x01" + key).digest()


def key_shown_by(payment: Payment) -> SeenKey | None:
    """The classic key that a payment shows for its sender. The caller authenticates the payment."""
    note, sender = payment.note, payment.sender
    if payment.receiver == sender:
        if verify(sender, note[:32], note[32:96]):
            return SeenKey(ANNOUNCED, note[:32], note[96:].startswith(_HAS_CARD))
        if note.startswith(classic.STANDARD_PREFIXES):
            key, signature = note[2:34], note[_ENVELOPE_BYTES:]
            # A Falcon account can sign only the payment.
            if verify(sender, key, signature) or (
                payment.is_falcon and len(note) == _ENVELOPE_BYTES
            ):
                return SeenKey(ANNOUNCED, key)
        if len(note) == 32:
            return SeenKey(BARE, note)
    if len(note) >= _SHORTEST_ENVELOPE_BYTES:
        if note.startswith(classic.STANDARD_PREFIXES) or hybrid.is_handshake(note):
            return SeenKey(IN_HEADER, note[2:34])
        if note.startswith(classic.PSK_PREFIXES):
            return SeenKey(IN_HEADER, note[6:38])
    return None
