"""Algorand addresses: 32 bytes and a checksum, in base32."""

import base64
import hashlib
import re
from functools import lru_cache

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from algochat.errors import BadInput

# `int` reads base 32 five times as fast as `base64` does, with other digits.
_TO_DIGITS = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "0123456789abcdefghijklmnopqrstuv")
_SHA512_256 = hashlib.new("sha512_256")  # finding it by name takes longer than hashing
_FIX = "Copy the whole address again; `algochat whoami` prints an agent's own"


def digest(data: bytes) -> bytes:
    """SHA-512/256, the hash that Algorand uses for everything."""
    state = _SHA512_256.copy()
    state.update(data)
    return state.digest()


def base32(data: bytes) -> str:
    return base64.b32encode(data).decode().rstrip("=")


@lru_cache(maxsize=4096)
def encode_address(key: bytes) -> str:
    return base32(key + digest(key)[-4:])


@lru_cache(maxsize=4096)
def decode_address(address: str) -> bytes:
    """Return the 32 bytes behind an address. Errors never echo it: it may be a misplaced secret."""
    if len(address) != 58:
        message = f"An Algorand address has 58 characters, and this has {len(address)}"
        raise BadInput("bad_address", message, _FIX)
    if not re.fullmatch("[A-Z2-7]+", address):
        raise BadInput("bad_address", "An Algorand address has only A to Z and 2 to 7", _FIX)
    key = (int(address.translate(_TO_DIGITS), 32) >> 34).to_bytes(32)  # less checksum and padding
    if encode_address(key) != address:
        raise BadInput("bad_address", "The address fails its checksum, so it has a typo", _FIX)
    return key


def parse_address(text: str) -> str:
    """Check an address as a person pasted it, and return its one canonical spelling."""
    if not isinstance(text, str):
        message = f"An address is text, not {type(text).__name__}"
        raise BadInput("bad_address", message, "Pass the `.address` of an agent or a card")
    return encode_address(decode_address(text.strip().upper()))


def verify(address: str, message: bytes, signature: bytes) -> bool:
    """Whether the address's own key signed `message`. Small-order keys never verify."""
    if len(signature) != 64:
        return False
    try:
        crypto_sign_open(signature + message, decode_address(address))
    except BadSignatureError:
        return False
    return True
