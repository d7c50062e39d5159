"""The readable texts that are signed for grants, revocations, approvals and receipts.

Each text starts by naming its kind and its network, and every value in it is one line, so no two
statements share a text.
"""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from algochat.address import verify
from algochat.errors import BadInput
from algochat.identity import Identity

VERSION = 1
SIGNATURE_BYTES = 64
# Algorand's SDKs put this before any bytes that they sign, so a text cannot pass for a transaction.
_PREFIX = b"MX"

T = TypeVar("T")
Terms = Iterable[tuple[str, object]]


@dataclass(frozen=True)
class Draft(Generic[T]):
    """A grant, revocation or approval that lacks only the signature of `signer` on `text`."""

    signer: str
    text: str
    _finish: Callable[[bytes], T] = field(repr=False, compare=False)

    def sign(self, identity: Identity) -> T:
        if (key := identity.key_for(self.signer)) is None:
            message = f"This is for {self.signer} to sign, not {identity.address}"
            raise BadInput("wrong_signer", message, "Use that key")
        return self._finish(sign(key, self.text))

    def with_signature(self, signature: bytes | str) -> T:
        """Take a signature made elsewhere, as bytes or in base64. Raises BadInput if it is wrong.

        It is what py-algorand-sdk's `util.sign_bytes` or Pera's older `signData` gives for `text`.
        ARC-60, which other wallets offer as "sign data", signs other bytes and does not count.
        """
        raw = signature if isinstance(signature, bytes) else from_base64(signature)
        if not is_signed(self.signer, self.text, raw):
            raise BadInput(
                "bad_signature",
                f"That is not the signature of {self.signer} on this text",
                'Sign "MX" and the exact text, with no final newline, as `util.sign_bytes` does, '
                "and give the signature in base64. A wallet's ARC-60 signature does not count",
            )
        return self._finish(raw)


def compose(kind: str, genesis_hash: bytes, terms: Terms) -> str:
    """The text of a statement."""
    return heading(kind, genesis_hash) + lines(terms)


@lru_cache(maxsize=16)
def heading(kind: str, genesis_hash: bytes) -> str:
    return f"AlgoChat {kind} v{VERSION}\nNetwork: {base64.b64encode(genesis_hash).decode()}"


def lines(terms: Terms) -> str:
    """One "Name: value" line for each term whose value is not None."""
    return "".join([f"\n{name}: {value}" for name, value in terms if value is not None])


def sign(identity: Identity, text: str) -> bytes:
    return identity.sign(_PREFIX + text.encode())


def is_signed(signer: str, text: str, signature: bytes) -> bool:
    return verify(signer, _PREFIX + text.encode(), signature)


def text_id(text: str) -> bytes:
    """A statement's id. It leaves the signature out, so signing again does not change it."""
    return hashlib.sha256(text.encode()).digest()


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def armor(prefix: str, data: bytes) -> str:
    """Write bytes as text that is safe to paste: the prefix, and then URL-safe base64."""
    return prefix + base64.urlsafe_b64encode(data).decode().rstrip("=")


def unarmor(prefix: str, text: str) -> bytes:
    """Undo `armor`, even if the text was wrapped over lines. Any other text gives no bytes."""
    return from_base64("".join(text.split()).partition(prefix)[2])


def from_base64(text: str) -> bytes:
    """Decode standard or URL-safe base64, padded or not. Text that does not decode gives b""."""
    try:
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        return b""
