"""The sealing that channels and rooms share (docs/protocol.md, "Sealed messages").

    body       header nonce(24) ciphertext
    plaintext  writer(8) sequence(4) amount(8) length(4) payload zeros

The associated data names the network, both addresses and the header, so a note opens only in the
transaction that it was written for. Padding brings every note to a multiple of 256 bytes.
"""

import secrets
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nacl.bindings import (
    crypto_aead_xchacha20poly1305_ietf_decrypt,
    crypto_aead_xchacha20poly1305_ietf_encrypt,
)
from nacl.exceptions import CryptoError

from algochat.address import decode_address
from algochat.errors import BadData
from algochat.wire import pieces

PREFIX = b"\xac\x01"  # a mark and a version; classic peers claim first bytes 01 and 02
WRITER_BYTES = 8
_STEP_BYTES = 256
NONCE_BYTES = 24
_TAG_BYTES = 16
_FRAME = struct.Struct(f">{WRITER_BYTES}sIQI")


class Route(NamedTuple):
    """The network and the two addresses that a sealed message is bound to."""

    genesis_hash: bytes
    sender: str
    receiver: str

    def encode(self) -> bytes:
        return self.genesis_hash + decode_address(self.sender) + decode_address(self.receiver)


class Frame(NamedTuple):
    """An encoded payload, with what a receiver needs to drop repeats and to check a payment.

    `writer` is a random id of the sender's current stream of messages, and `sequence` counts within
    that stream. `amount` is the microalgos that are paid with the message.
    """

    writer: bytes
    sequence: int
    amount: int
    payload: bytes


@dataclass(frozen=True)
class Seal:
    """A key, and the clear header that tells a reader which key it is."""

    header: bytes
    key: bytes = field(repr=False)

    def note_sizes(self, payload_bytes: int, note_limit: int) -> list[int]:
        """The sizes of the notes that a payload of this length will take."""
        overhead = pieces.overhead(PREFIX)
        full, rest = divmod(self._body_bytes(payload_bytes), note_limit - overhead)
        last = -(-(rest + overhead) // _STEP_BYTES) * _STEP_BYTES
        return [note_limit] * full + ([last] if rest else [])

    def seal(
        self, route: Route, frame: Frame, note_limit: int, *, nonce: bytes | None = None
    ) -> list[bytes]:
        """Return the notes. A `nonce` that is passed must be random, and used only here."""
        nonce = nonce or secrets.token_bytes(NONCE_BYTES)
        length = len(frame.payload)
        room = sum(size - pieces.overhead(PREFIX) for size in self.note_sizes(length, note_limit))
        padding = bytes(room - self._body_bytes(length))
        plaintext = _FRAME.pack(*frame[:3], length) + frame.payload + padding
        ciphertext = crypto_aead_xchacha20poly1305_ietf_encrypt(
            plaintext, self._associated_data(route), nonce, self.key
        )
        body = self.header + nonce + ciphertext
        return pieces.cut(PREFIX, nonce[: pieces.ID_BYTES], body, note_limit)

    def unseal(self, route: Route, body: bytes) -> Frame:
        """Open a joined body. Raises BadData."""
        if not body.startswith(self.header) or len(body) < self._body_bytes(0):
            raise BadData("The sealed message is cut short, or has another header")
        start = len(self.header) + NONCE_BYTES
        try:
            plaintext = crypto_aead_xchacha20poly1305_ietf_decrypt(
                body[start:], self._associated_data(route), body[len(self.header) : start], self.key
            )
        except CryptoError:
            raise BadData("The sealed message does not open with this key") from None
        writer, sequence, amount, length = _FRAME.unpack_from(plaintext)
        return Frame(writer, sequence, amount, plaintext[_FRAME.size : _FRAME.size + length])

    def _body_bytes(self, payload_bytes: int) -> int:
        return len(self.header) + NONCE_BYTES + _FRAME.size + payload_bytes + _TAG_BYTES

    def _associated_data(self, route: Route) -> bytes:
        return b"algochat/sealed/1" + route.encode() + self.header


def join(notes: Sequence[bytes]) -> bytes:
    return pieces.join(PREFIX, notes)
