"""Channels: one key for two agents, handed over once with post-quantum HPKE.

    opening  'O' id(16) sealed key(1168)
    later    'C' id(16)

Those are the headers of a channel's first message and of the later ones. The agent that opens a
channel derives its key from its own seed, so each end can read its history with just its 25 words.
"""

from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire.sealed import Route, Seal

ID_BYTES = 16
HYBRID_KEY_BYTES = 1184 + 32
_OPENING, _LATER = b"O", b"C"
_SEALED_KEY_BYTES = 1120 + 32 + 16
LATER_HEADER_BYTES = len(_LATER) + ID_BYTES
OPENING_HEADER_BYTES = LATER_HEADER_BYTES + _SEALED_KEY_BYTES
_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)


class Header(NamedTuple):
    """The unencrypted start of a sealed message, which names its channel."""

    id: bytes
    sealed_key: bytes = b""  # present when the message opens the channel

    def encode(self) -> bytes:
        return (_OPENING if self.sealed_key else _LATER) + self.id + self.sealed_key

    @classmethod
    def decode(cls, body: bytes) -> Self:
        kind, id_, rest = body[:1], body[1 : 1 + ID_BYTES], body[1 + ID_BYTES :]
        if kind == _LATER and rest:
            return cls(id_)
        if kind == _OPENING and len(rest) > _SEALED_KEY_BYTES:
            return cls(id_, rest[:_SEALED_KEY_BYTES])
        raise BadData("The sealed message does not belong to a channel")


def offer(opener: Identity, route: Route, id_: bytes, hybrid_key: bytes) -> Seal:
    """The seal for the first message of a new channel, whose `id_` must be random."""
    context = _context(route, id_)
    key = opener.secret(context)
    try:
        public = hpke.MLKEM768X25519PublicKey(
            MLKEM768PublicKey.from_public_bytes(hybrid_key[:-32]),
            X25519PublicKey.from_public_bytes(hybrid_key[-32:]),
        )
        sealed_key = _SUITE.encrypt(key, public, context)
    except ValueError:
        raise BadData("The card's key is not one that can be encrypted to") from None
    return Seal(Header(id_, sealed_key).encode(), key)


def accept(reader: Identity, route: Route, header: Header) -> bytes:
    """The key of the channel that `header` opens, for either end. Raises BadData."""
    context = _context(route, header.id)
    if route.sender == reader.address:
        return reader.secret(context)
    try:
        return _SUITE.decrypt(header.sealed_key, reader.hybrid_private_key, context)
    except (InvalidTag, ValueError):
        raise BadData("The channel was not opened to this key") from None


def _context(route: Route, id_: bytes) -> bytes:
    return b"algochat/channel/1" + route.encode() + id_
