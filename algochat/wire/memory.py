"""An entry of memory as it travels: in a room's post, or in an asset's notes.

    plaintext  length(4) revision zeros
    body       nonce(24) ciphertext
    notes      ARC-69 JSON with the start of the body, then `MORE` and the rest, a note at a time

ARC-69 is Algorand's convention for an asset's metadata in a note. The body is padded so that all
entries that fit a note of 1,024 bytes look alike (docs/protocol.md, "Memory").
"""

import base64
import hmac
import unicodedata
from collections.abc import Sequence
from typing import Annotated

import msgpack
from nacl.exceptions import CryptoError
from nacl.secret import Aead
from pydantic import AfterValidator, Field

from algochat.address import decode_address, digest, encode_address
from algochat.errors import BadData, BadInput
from algochat.identity import Identity
from algochat.wire.payment import MAX_GROUP
from algochat.wire.record import Address, Count, Record

MAX_KEY_BYTES = 128
MAX_TEXT_BYTES = 32 * 1024
MORE = b"algochat/memory1:b"  # starts each note after the first
_PUNCTUATION = "-_.:/"
_KEY_RULE = f"1 to {MAX_KEY_BYTES} bytes of letters, digits and {' '.join(_PUNCTUATION)}"
_HEAD, _TAIL = b'{"standard":"arc69","properties":{"algochat/memory1":"', b'"}}'
_LENGTH_BYTES = 4
_SEAL_BYTES = Aead.NONCE_SIZE + Aead.MACBYTES + _LENGTH_BYTES
_SMALLEST_BODY_BYTES = 720  # as base64 in the JSON, this just fits a note of 1,024 bytes
_STEP_BYTES = 256


def parse_key(key: str, *, whole: bool = True) -> str:
    """Check and normalize a key, or the prefix of one if `whole` is False. Raises BadInput.

    Errors do not echo it, since a text or a secret may have been passed in its place.
    """
    if not isinstance(key, str):
        fault = f"is {type(key).__name__}, not text"
    elif whole and not key:
        fault = "is empty"
    elif (size := len((key := _compose(key)).encode(errors="replace"))) > MAX_KEY_BYTES:
        fault = f"takes {size:,} bytes"
    elif odd := [c for c in key if not _belongs_in_key(c)]:
        fault = f"has {odd[0]!a}"
    else:
        return key
    message = f"A key is {_KEY_RULE}, and this {'one' if whole else 'prefix'} {fault}"
    raise BadInput("bad_key", message, "Write it like project-merlin or day-2026-06-25")


def parse_text(text: str) -> str:
    """Raises BadInput unless an entry can hold `text`."""
    if not isinstance(text, str):
        message = f"An entry holds text, not {type(text).__name__}"
        raise BadInput("bad_content", message, "Convert it first, with json.dumps for example")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise BadInput("bad_content", "The text is not valid Unicode", "Save it as UTF-8") from None
    if size > MAX_TEXT_BYTES:
        message = f"The text takes {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}"
        raise BadInput("too_large", message, "Split it over several keys with one prefix")
    if not text.strip():
        raise BadInput("bad_content", "The text is empty", "To remove an entry, forget it")
    return text


class Revision(Record):
    """One version of an entry. The highest serial wins, in whatever order a node gives them."""

    key: Annotated[str, AfterValidator(parse_key)]
    serial: Annotated[Count, Field(ge=1)]
    # A text of None deletes the entry.
    text: Annotated[str, AfterValidator(parse_text)] | None = Field(None, repr=False)
    contact: Address | None = None  # whose conversation it belongs to; unused in a library


class Vault:
    """Encrypts an account's own entries, and names their assets without revealing their keys."""

    def __init__(self, owner: Identity, genesis_hash: bytes) -> None:
        self._box = Aead(owner.secret(b"algochat/memory/1/seal" + genesis_hash))
        self._names = owner.secret(b"algochat/memory/1/name" + genesis_hash)
        # The address that receives the further notes of a long entry. Nobody holds its key.
        self.overflow_address = encode_address(
            digest(b"algochat/memory/1" + decode_address(owner.address))
        )

    def asset_name(self, revision: Revision) -> str:
        return f"memory {self._hash(revision, 0)[:12].hex()}"

    def lease(self, revision: Revision) -> bytes:
        """The lease for the transaction that writes a revision.

        Two writers who start from the same revision get the same lease, so only one of them lands.
        """
        return self._hash(revision, revision.serial)

    def seal(self, revision: Revision, note_limit: int, nonce: bytes | None = None) -> list[bytes]:
        """The notes of one group. Raises BadInput if the network's notes are too short for it."""
        data = revision.encode()
        first = (note_limit - len(_HEAD) - len(_TAIL)) // 4 * 3
        each = note_limit - len(MORE)
        steps = -(-max(len(data) + _SEAL_BYTES - _SMALLEST_BODY_BYTES, 0) // _STEP_BYTES)
        most = (first + (MAX_GROUP - 1) * each - _SMALLEST_BODY_BYTES) // _STEP_BYTES
        if steps > most:
            size = len((revision.text or "").encode())
            limit = _capacity(most) - (len(data) - size)
            message = (
                f"The text takes {size:,} bytes; on this network's chain the limit is {limit:,}"
            )
            raise BadInput("too_large", message, "Split it over several keys with one prefix")
        plaintext = len(data).to_bytes(_LENGTH_BYTES) + data.ljust(_capacity(steps), b"\0")
        body = bytes(self._box.encrypt(plaintext, nonce=nonce))
        rest = (MORE + body[start : start + each] for start in range(first, len(body), each))
        return [_HEAD + base64.b64encode(body[:first]) + _TAIL, *rest]

    def open(self, notes: Sequence[bytes]) -> Revision:
        """Decrypt the notes that `seal` made. Raises BadData."""
        try:
            body = base64.b64decode(notes[0].removeprefix(_HEAD).removesuffix(_TAIL), validate=True)
            plaintext = self._box.decrypt(body + b"".join(n.removeprefix(MORE) for n in notes[1:]))
        except (ValueError, CryptoError):
            raise BadData("The entry does not open with this account's key") from None
        length = int.from_bytes(plaintext[:_LENGTH_BYTES])
        return Revision.decode(plaintext[_LENGTH_BYTES:][:length])

    def _hash(self, revision: Revision, number: int) -> bytes:
        named = msgpack.packb((revision.contact, revision.key, number))
        return hmac.digest(self._names, named, "sha256")


def starts_entry(note: bytes) -> bool:
    return note.startswith(_HEAD)


def _capacity(steps: int) -> int:
    """The bytes that a revision may take in a body of this many steps above the smallest."""
    return _SMALLEST_BODY_BYTES + steps * _STEP_BYTES - _SEAL_BYTES


def _compose(key: str) -> str:
    """Normalize a key to NFC, unless it is too long to be valid even then.

    NFC shortens a text a few times at most, and is slow on a long run of accents.
    """
    return unicodedata.normalize("NFC", key) if len(key) <= 4 * MAX_KEY_BYTES else key


def _belongs_in_key(character: str) -> bool:
    return character in _PUNCTUATION or unicodedata.category(character)[0] in "LMN"
