"""The keys and the posts of an AlgoChat 1.6 room.

    delivery  05 epoch(4) room id(32) mailbox(32) room key(32) the record's transaction id(32)
    post      02 07 room id(32) epoch(4) counter(4) nonce(12) ciphertext

A delivery travels in a session: see `hybrid`. Any member can derive another's key for a post, so
only the transaction proves its author.
"""

import secrets
import struct
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from algochat.address import base32, decode_address, encode_address
from algochat.errors import BadData
from algochat.identity import kdf

POST = b"\x02\x07"
_DELIVERY = struct.Struct(">BI32s32s32s32s")
_DELIVERY_ACTION = 5
_HEADER = struct.Struct(">2s32sII12s")
_TAG_BYTES = 16
OVERHEAD_BYTES = _HEADER.size + _TAG_BYTES


@dataclass(frozen=True)
class Delivery:
    """One epoch's key. It counts only if the room's log bears out the record that it cites."""

    epoch: int
    room_id: bytes
    mailbox: str
    key: bytes = field(repr=False)
    record: str  # a transaction id

    @classmethod
    def decode(cls, plaintext: bytes) -> Self:
        if len(plaintext) != _DELIVERY.size or plaintext[0] != _DELIVERY_ACTION:
            raise BadData("The room's key is in an old or unknown form")
        _, epoch, room_id, mailbox, key, record = _DELIVERY.unpack(plaintext)
        return cls(epoch, room_id, encode_address(mailbox), key, base32(record))


class Header(NamedTuple):
    """What a post shows to everyone. Each sender counts its own posts in each epoch."""

    room_id: bytes
    epoch: int
    counter: int

    @classmethod
    def decode(cls, note: bytes) -> Self:
        if not note.startswith(POST) or len(note) < OVERHEAD_BYTES:
            raise BadData("The note is not a post, or is cut short")
        return cls._make(_HEADER.unpack_from(note)[1:4])


def seal(
    key: bytes, sender: str, header: Header, plaintext: bytes, *, nonce: bytes | None = None
) -> bytes:
    """Seal one post. Only known-answer tests may pass `nonce`."""
    nonce = nonce or secrets.token_bytes(12)
    head = _HEADER.pack(POST, *header, nonce)
    return head + _cipher(key, sender, header).encrypt(nonce, plaintext, head)


def unseal(key: bytes, sender: str, note: bytes) -> bytes:
    """Raises BadData."""
    cipher, head = _cipher(key, sender, Header.decode(note)), note[: _HEADER.size]
    try:
        return cipher.decrypt(head[-12:], note[_HEADER.size :], head)
    except InvalidTag:
        raise BadData("The post does not open with the room's key") from None


def _cipher(key: bytes, sender: str, header: Header) -> ChaCha20Poly1305:
    salt = struct.pack(">II", header.epoch, header.counter)
    info = b"AlgoChat-group-v1" + header.room_id + decode_address(sender)
    return ChaCha20Poly1305(kdf(key, salt, info))
