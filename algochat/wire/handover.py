"""Hands a 32-byte secret to the holder of a hybrid key, with post-quantum HPKE (RFC 9180)."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from algochat.errors import BadData
from algochat.identity import Identity

HYBRID_KEY_BYTES = 1184 + 32
SEALED_BYTES = 1120 + 32 + 16
_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


def seal(secret: bytes, hybrid_key: bytes, context: bytes) -> bytes:
    """Raises BadData if the key is not a valid one."""
    try:
        public = hpke.MLKEM768X25519PublicKey(
            MLKEM768PublicKey.from_public_bytes(hybrid_key[:-32]),
            X25519PublicKey.from_public_bytes(hybrid_key[-32:]),
        )
        return _SUITE.encrypt(secret, public, context)
    except ValueError:
        raise BadData("The receiver's key is not one that can be encrypted to") from None


def unseal(sealed: bytes, holder: Identity, context: bytes) -> bytes | None:
    """The secret, or None unless it was sealed to this holder in this context."""
    try:
        return _SUITE.decrypt(sealed, holder.hybrid_private_key, context)
    except (InvalidTag, ValueError):
        return None
