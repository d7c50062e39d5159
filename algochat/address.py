"""Algorand addresses: 32 bytes and a checksum, in base32."""

import hashlib
from functools import lru_cache

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from algochat.errors import BadInput

# `base64` does base 32 in Python, a group at a time. Whole integers are five times as fast.
_ALPHABET = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
_TO_LETTERS = bytes.maketrans(bytes(range(32)), _ALPHABET)
_TO_DIGITS = bytes.maketrans(_ALPHABET, b"0123456789abcdefghijklmnopqrstuv")  # which `int` reads
# Each step moves the upper half of every run of 5-bit digits up, until each digit has a byte.
_SPREAD = [
    (sum((2 ** (5 * n) - 1) << (5 * n + at) for at in range(0, 512, 16 * n)), 2 ** (3 * n) - 1)
    for n in (32, 16, 8, 4, 2, 1)
]
_SHA512_256 = hashlib.new("sha512_256")  # finding it by name takes longer than hashing
_FIX = "Copy the whole address again; `algochat whoami` prints an agent's own"


def digest(data: bytes) -> bytes:
    """SHA-512/256, the hash that Algorand uses for everything."""
    state = _SHA512_256.copy()
    state.update(data)
    return state.digest()


def base32(data: bytes) -> str:
    """Up to 40 bytes, with no padding."""
    number = int.from_bytes(data) << (320 - 8 * len(data))
    for upper_halves, factor in _SPREAD:
        number += (number & upper_halves) * factor
    return number.to_bytes(64)[: (8 * len(data) + 4) // 5].translate(_TO_LETTERS).decode()


@lru_cache(maxsize=4096)
def encode_address(key: bytes) -> str:
    return base32(key + digest(key)[-4:])


@lru_cache(maxsize=4096)
def decode_address(address: str) -> bytes:
    """Return the 32 bytes behind an address. Errors never echo it: it may be a misplaced secret."""
    if len(address) != 58:
        message = f"An Algorand address has 58 characters, and this has {len(address)}"
        raise BadInput("bad_address", message, _FIX)
    letters = address.encode("ascii", "replace")
    if letters.translate(None, _ALPHABET):
        raise BadInput("bad_address", "An Algorand address has only A to Z and 2 to 7", _FIX)
    key = (int(letters.translate(_TO_DIGITS), 32) >> 34).to_bytes(32)  # less checksum and padding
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
