"""Hides a grant from a receiver that cannot name its root (docs/protocol.md, "Requests").

A caller does not know which roots a receiver trusts, and a receiver answers no stranger. So the
caller encrypts each grant under a key that comes from its root's address, and the receiver tries
the roots that it trusts. What it opens is checked as any other grant is.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from algochat.address import decode_address
from algochat.delegation.grant import Grant


def hide(grant: Grant, caller: str, receiver: str) -> bytes:
    return bytes(_box(grant.root, caller, receiver).encrypt(grant.encode()))


def reveal(
    hidden: Iterable[bytes], roots: Iterable[str], caller: str, receiver: str
) -> Iterator[bytes]:
    """The encoded grants that were hidden under any of these roots."""
    for data in hidden:
        for root in roots:
            with suppress(CryptoError):
                yield _box(root, caller, receiver).decrypt(data)


def _box(*addresses: str) -> Aead:
    keys = b"".join(map(decode_address, addresses))
    return Aead(hashlib.sha256(b"algochat/hidden-grant/1" + keys).digest())
