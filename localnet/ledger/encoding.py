"""Algorand's encodings: canonical msgpack, its hash, addresses and ids."""

import base64
import binascii
import hashlib
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import msgpack

Fields: TypeAlias = dict[str, Any]

MAX_UINT64 = 2**64 - 1
ZERO_ADDRESS = bytes(32)

_ADDRESS_LENGTH = 58  # 32 bytes and a 4-byte checksum, in base32
_ID_LENGTH = 52  # 32 bytes, in base32
_SHA512_256 = hashlib.new("sha512_256")


def digest(data: bytes) -> bytes:
    hasher = _SHA512_256.copy()  # finding the algorithm by name costs more than a short hash
    hasher.update(data)
    return hasher.digest()


def canonical(fields: Mapping[str, Any]) -> Fields:
    """Sort the keys and drop the empty values of one map, as a node does before hashing."""
    return {key: fields[key] for key in sorted(fields) if fields[key]}


class _Packers(threading.local):
    """Holds one packer for each thread, since making one costs as much as packing a transaction."""

    def __init__(self) -> None:
        # Go strings are bytes, so text that is not UTF-8 has to survive the round trip.
        self.pack = msgpack.Packer(unicode_errors="surrogateescape").pack


_packers = _Packers()


def pack(value: object) -> bytes:
    return _packers.pack(value)


def unpack(data: bytes) -> Any:
    """Read back what `pack` wrote. Not for bytes from a client."""
    return msgpack.unpackb(data, unicode_errors="surrogateescape")


def text_bytes(text: str) -> bytes:
    """The bytes that a decoded string came from, whether or not they were UTF-8."""
    return text.encode(errors="surrogateescape")


def encode_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def encode_id(raw: bytes) -> str:
    return base64.b32encode(raw).decode().rstrip("=")


def decode_id(text: str) -> bytes:
    """Raises ValueError unless `text` is the one spelling of a 32-byte id."""
    return _decode_base32(text, _ID_LENGTH)


@lru_cache(maxsize=1024)  # base32 is slow in Python, and a page of results repeats few addresses
def encode_address(key: bytes) -> str:
    return encode_id(key + digest(key)[-4:])


def decode_address(text: str) -> bytes:
    """Raises ValueError, with the reason, unless `text` is an address."""
    key = _decode_base32(text, _ADDRESS_LENGTH)[:32]
    if encode_address(key) != text:
        raise ValueError("its checksum is wrong")
    return key


def _decode_base32(text: str, length: int) -> bytes:
    if len(text) != length:
        raise ValueError(f"it has {len(text)} characters, not {length}")
    try:
        raw = base64.b32decode(text + "=" * (-length % 8))
    except ValueError:
        raise ValueError("it has characters other than A-Z and 2-7") from None
    if encode_id(raw) != text:
        raise ValueError("its last character is wrong")
    return raw
