"""AlgoChat 1.6's direct mail: a handshake hands over a key, and later notes are sealed under it.

    handshake  02 04 sender(32) recipient(32) ephemeral(32) for the recipient(1088)
               hash of its KEM key(32) for the sender(1088) nonce(12) wrapped key(48)
    message    02 05 sender(32) session id(32) nonce(12) ciphertext
    delivery   02 06 and then as a message. It holds the key of one of their rooms.

`sender` and `recipient` are classic keys. The session's key needs both an X25519 exchange and an
ML-KEM-768 secret, which is why it is called hybrid. A session serves one direction. Nothing here
names an account, so the caller checks that a note and its handshake had the same payer.
"""

import secrets
import struct
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from algochat.errors import BadData
from algochat.identity import Identity, kdf
from algochat.wire.classic import exchange

HANDSHAKE, MESSAGE, DELIVERY = b"\x02\x04", b"\x02\x05", b"\x02\x06"
PREFIXES = (HANDSHAKE, MESSAGE, DELIVERY)
HANDSHAKE_BYTES = 2366
DELIVERY_BYTES = 133  # of plaintext
_DELIVERY_ACTION = b"\x05"  # 1 to 4 are of rooms that have no log
_HANDSHAKE = struct.Struct("2s32s32s32s1088s32s1088s12s")  # all but the wrapped key
_HEADER = struct.Struct("2s32s32s12s")
_NONCE_BYTES = 12
_TAG_BYTES = 16
OVERHEAD_BYTES = _HEADER.size + _TAG_BYTES  # what a message's note has beside its text
_LABEL = b"algochat-pq-v1"


class Recipient(NamedTuple):
    """The two public keys that a handshake is made for."""

    classic_key: bytes
    kem_key: bytes

    @property
    def name(self) -> bytes:
        """Both keys, as a handshake names them."""
        return self.classic_key + sha256(self.kem_key).digest()


@dataclass(frozen=True)
class Session:
    """What a handshake gives to either end."""

    id: bytes
    sender_key: bytes
    recipient: bytes  # a `Recipient.name`
    key: bytes = field(repr=False)


class Envelope(NamedTuple):
    """A message or a key delivery, split into its fields."""

    kind: bytes
    sender_key: bytes
    session: bytes
    nonce: bytes
    ciphertext: bytes

    @classmethod
    def decode(cls, note: bytes) -> Self:
        if not note.startswith((MESSAGE, DELIVERY)):
            raise BadData("The note is not a message in a session")
        if len(note) < OVERHEAD_BYTES:
            raise BadData("The message is cut short")
        return cls._make((*_HEADER.unpack_from(note), note[_HEADER.size :]))

    @property
    def mark(self) -> bytes:
        """Random bytes that a copy of this note shares, and no other note does."""
        return sha256(self.session + self.nonce).digest()


def is_handshake(note: bytes) -> bool:
    return len(note) == HANDSHAKE_BYTES and note.startswith(HANDSHAKE)


def offer(sender: Identity, to: Recipient) -> tuple[bytes, Session]:
    """A new handshake, and its session. Raises BadData if a key is not a valid one."""
    ephemeral, own, name = X25519PrivateKey.generate(), sender.classic_key, to.name
    public, nonce = ephemeral.public_key().public_bytes_raw(), secrets.token_bytes(_NONCE_BYTES)
    try:
        secret, for_recipient = MLKEM768PublicKey.from_public_bytes(to.kem_key).encapsulate()
    except ValueError:
        raise BadData("The ML-KEM key is not one that can be encrypted to") from None
    key = combine(exchange(ephemeral, to.classic_key) + secret, public, for_recipient, own, name)
    own_secret, for_sender = sender.kem_private_key.public_key().encapsulate()
    head = _HANDSHAKE.pack(
        HANDSHAKE, own, to.classic_key, public, for_recipient, name[32:], for_sender, nonce
    )
    wrapper = _wrapper(exchange(ephemeral, own) + own_secret, public, own)
    note = head + wrapper.encrypt(nonce, key, head)
    return note, Session(sha256(note).digest(), own, name, key)


def accept(reader: Identity, note: bytes, *, is_own: bool) -> Session:
    """The session of a handshake that the reader got, or with `is_own` sent. Raises BadData.

    A recipient cannot tell a damaged handshake: it gives a key that opens nothing.
    """
    if not is_handshake(note):
        raise BadData(f"A handshake is {HANDSHAKE_BYTES} bytes, and this has {len(note)}")
    head, wrapped = note[: _HANDSHAKE.size], note[_HANDSHAKE.size :]
    _, sender, to, public, for_recipient, kem_hash, for_sender, nonce = _HANDSHAKE.unpack(head)
    if not is_own and to + kem_hash != Recipient(reader.classic_key, reader.kem_key).name:
        raise BadData("The handshake was made for other keys")
    secret = exchange(reader.classic_private_key, public)
    secret += reader.kem_private_key.decapsulate(for_sender if is_own else for_recipient)
    if not is_own:
        key = combine(secret, public, for_recipient, sender, to + kem_hash)
    else:
        try:
            key = _wrapper(secret, public, sender).decrypt(nonce, wrapped, head)
        except InvalidTag:
            raise BadData("The handshake was not made with this agent's keys") from None
    return Session(sha256(note).digest(), sender, to + kem_hash, key)


def seal(
    session: Session, plaintext: bytes, *, kind: bytes = MESSAGE, nonce: bytes | None = None
) -> bytes:
    """Seal one note. Only known-answer tests may pass `nonce`."""
    nonce = nonce or secrets.token_bytes(_NONCE_BYTES)
    header = kind + session.sender_key + session.id + nonce
    return header + ChaCha20Poly1305(session.key).encrypt(nonce, plaintext, header)


def unseal(session: Session, envelope: Envelope) -> bytes:
    """The plaintext of a message, or the 133 bytes of a key delivery. Raises BadData."""
    if (envelope.session, envelope.sender_key) != (session.id, session.sender_key):
        raise BadData("The message does not match its handshake")
    cipher, header = ChaCha20Poly1305(session.key), _HEADER.pack(*envelope[:4])
    try:
        plaintext = cipher.decrypt(envelope.nonce, envelope.ciphertext, header)
    except InvalidTag:
        raise BadData("The message does not open with its session's key") from None
    is_delivery = len(plaintext) == DELIVERY_BYTES and plaintext.startswith(_DELIVERY_ACTION)
    if envelope.kind == DELIVERY and not is_delivery:
        raise BadData("The room's key is in an old or unknown form")
    return plaintext


def combine(
    both_secrets: bytes, ephemeral: bytes, for_recipient: bytes, sender: bytes, recipient: bytes
) -> bytes:
    """A session's key, from the X25519 and ML-KEM secrets and the handshake's public fields."""
    return kdf(both_secrets, _LABEL, _LABEL + ephemeral + for_recipient + sender + recipient)


def _wrapper(both_secrets: bytes, ephemeral: bytes, sender: bytes) -> ChaCha20Poly1305:
    """The cipher that lets the sender recover the session's key later."""
    return ChaCha20Poly1305(kdf(both_secrets, ephemeral, b"AlgoChatPQ-SenderKey" + sender))
