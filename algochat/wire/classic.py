"""Classic AlgoChat envelopes, and the text that they and hybrid messages hold.

    standard  01 01             sender(32) ephemeral(32) nonce(12) wrapped key(48) ciphertext
    PSK       01 02 counter(4)  sender(32) ephemeral(32) nonce(12) wrapped key(48) ciphertext

PSK is the mode in which the two ends also hold a pre-shared key. Version 02 starts with 02 in
place of 01, and its ciphertext authenticates all that comes before it. We read both and write 01,
which every client reads.

The wrapped key lets the sender read its own message later. The sender key in the header proves
nothing: the author is the transaction's sender.
"""

import json
import secrets
import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from algochat.errors import BadData, BadInput
from algochat.identity import Identity, kdf

STANDARD = b"\x01\x01"
PSK = b"\x01\x02"
STANDARD_PREFIXES, PSK_PREFIXES = (STANDARD, b"\x02\x01"), (PSK, b"\x02\x02")
PREFIXES = STANDARD_PREFIXES + PSK_PREFIXES
KEY_PUBLISH = b'{"type":"key-publish"}'
CONTROL = "\x1e"  # starts what the app Raven sends for its own use, such as photos
MAX_NOTE_BYTES = 1024  # that we write, since old clients refuse more
_HEADER = struct.Struct("32s32s12s48s")
_TAG_BYTES = 16


class Position(NamedTuple):
    """The counter of one message under a pre-shared key, and the key derived for it."""

    counter: int
    key: bytes


@dataclass(frozen=True)
class Envelope:
    """One encrypted classic note, split into its fields."""

    sender_key: bytes
    ephemeral_key: bytes
    nonce: bytes
    wrapped_key: bytes
    ciphertext: bytes
    counter: int | None = None  # set in PSK mode
    version: int = 1

    @property
    def header(self) -> bytes:
        mode = b"\x01" if self.counter is None else b"\x02" + self.counter.to_bytes(4)
        fields = _HEADER.pack(self.sender_key, self.ephemeral_key, self.nonce, self.wrapped_key)
        return bytes([self.version]) + mode + fields

    @property
    def mark(self) -> bytes:
        """Random bytes that a copy of this note shares, and no other note does."""
        return self.ephemeral_key

    def encode(self) -> bytes:
        return self.header + self.ciphertext

    @classmethod
    def decode(cls, note: bytes) -> Self:
        if note.startswith(STANDARD_PREFIXES):
            counter, rest = None, note[2:]
        elif note.startswith(PSK_PREFIXES):
            counter, rest = int.from_bytes(note[2:6]), note[6:]
        else:
            raise BadData("The note is not an AlgoChat envelope of a known version")
        if len(rest) < _HEADER.size + _TAG_BYTES:
            raise BadData("The envelope is cut short")
        sender, ephemeral, nonce, wrapped = _HEADER.unpack_from(rest)
        return cls(sender, ephemeral, nonce, wrapped, rest[_HEADER.size :], counter, note[0])


def capacity(*, psk: bool) -> int:
    """The bytes of plaintext that one envelope holds."""
    return MAX_NOTE_BYTES - _HEADER.size - _TAG_BYTES - (6 if psk else 2)


def seal(
    plaintext: bytes,
    sender: Identity,
    recipient_key: bytes,
    *,
    position: Position | None = None,
    ephemeral: X25519PrivateKey | None = None,
    nonce: bytes | None = None,
) -> Envelope:
    """Seal one note. Only known-answer tests may pass `ephemeral` or `nonce`."""
    if len(plaintext) > (limit := capacity(psk=position is not None)):
        message = f"The message takes {len(plaintext)} bytes, and a classic one holds {limit}"
        raise BadInput("too_large", message, "Send it in shorter parts")
    ephemeral = ephemeral or X25519PrivateKey.generate()
    nonce = nonce or secrets.token_bytes(12)
    public, own = ephemeral.public_key().public_bytes_raw(), sender.classic_key
    key = _agree(ephemeral, recipient_key, public, own + recipient_key, position)
    wrapper = _agree(ephemeral, own, public, b"-SenderKey" + own, position)
    return Envelope(
        own,
        public,
        nonce,
        ChaCha20Poly1305(wrapper).encrypt(nonce, key, None),
        ChaCha20Poly1305(key).encrypt(nonce, plaintext, None),
        position.counter if position else None,
    )


def unseal(envelope: Envelope, reader: Identity, position: Position | None = None) -> bytes:
    """Open an envelope as its recipient or its sender. Raises BadData."""
    private, public, own = reader.classic_private_key, envelope.ephemeral_key, reader.classic_key
    try:
        if envelope.sender_key == own:
            wrapper = _agree(private, public, public, b"-SenderKey" + own, position)
            key = ChaCha20Poly1305(wrapper).decrypt(envelope.nonce, envelope.wrapped_key, None)
        else:
            key = _agree(private, public, public, envelope.sender_key + own, position)
        bound = envelope.header if envelope.version == 2 else None
        return ChaCha20Poly1305(key).decrypt(envelope.nonce, envelope.ciphertext, bound)
    except InvalidTag:
        raise BadData("The envelope does not open with this key") from None


def exchange(private: X25519PrivateKey, public: bytes) -> bytes:
    """The secret of an X25519 exchange. Raises BadData."""
    try:
        return private.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise BadData("The X25519 key is not one that can be encrypted to") from None


def _agree(
    private: X25519PrivateKey, public: bytes, salt: bytes, info: bytes, position: Position | None
) -> bytes:
    """The symmetric key that comes from an X25519 exchange, and the pre-shared key if any."""
    shared = exchange(private, public)
    if position:
        return kdf(shared + position.key, salt, b"AlgoChatV1-PSK" + info)
    return kdf(shared, salt, b"AlgoChatV1" + info)


class Text(NamedTuple):
    """What a classic or hybrid message says."""

    text: str
    reply_to: str | None = None
    preview: str = ""


def encode_text(message: Text) -> bytes:
    """Write raw text where possible, or else the JSON form that all read. Raises BadInput."""
    if message.text.startswith(CONTROL):
        problem = "The text starts with U+001E, so other clients would take it for control data"
        raise BadInput("bad_content", problem, "Remove that character, or put text before it")
    if message.reply_to is None and not message.text.startswith("{"):
        return message.text.encode()
    fields: dict[str, object] = {"text": message.text}
    if message.reply_to is not None:
        fields["replyTo"] = {"txid": message.reply_to, "preview": message.preview}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()


def decode_text(plaintext: bytes) -> Text | None:
    """Read a plaintext. A key announcement or control data is not a message, and gives None."""
    message = _parse_text(plaintext)
    return None if message is None or message.text.startswith(CONTROL) else message


def _parse_text(plaintext: bytes) -> Text | None:
    whole = plaintext.decode(errors="replace")
    try:
        fields = json.loads(whole) if whole.startswith("{") else None
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"type": "key-publish"}:
            return None
        case {"text": str(text), "replyTo": {"txid": str(txid)} as parent}:
            return Text(
                _replace_surrogates(text),
                _replace_surrogates(txid),
                _replace_surrogates(str(parent.get("preview", ""))),
            )
        case {"text": str(text)}:
            return Text(_replace_surrogates(text))
    return Text(whole)


def _replace_surrogates(text: str) -> str:
    """Replace half of a UTF-16 pair, which JavaScript clients leave when they cut a preview."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
