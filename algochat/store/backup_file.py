"""The encrypted file that holds a backup (docs/protocol.md, "A backup").

    header  "algochat-backup\\n" version(1) opener(1) sealed key(1168) stream header(24)
            salt(16) owner(16) check(16)
    body    MessagePack values, in a libsodium secretstream of 64 KiB chunks

The stream's key is sealed to a public key, so a home can write a backup that it cannot open. The
header names no account and no network, though the account's seed can tell its own by `owner`. The
check only tells damage from a wrong phrase.
"""

import hashlib
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.recovery import RecoveryPhrase
from algochat.wire import handover

VERSION = 1
CHUNK_BYTES = 1 << 16

_MAGIC = b"algochat-backup\n"
_BY_WORDS, _BY_SIGNER, _BY_RECOVERY = b"W", b"S", b"R"
_WHAT_OPENS = {
    _BY_WORDS: "the 25 words of its account, which had no recovery phrase",
    _BY_SIGNER: "the 25 words of the key that its account was rekeyed to",
    _BY_RECOVERY: "the recovery phrase that its identity had then",
}
_PREFIX_BYTES = len(_MAGIC) + 2
_SALT_BYTES = _OWNER_BYTES = _CHECK_BYTES = 16
_STREAM_HEADER_BYTES = sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES
_SALT_AT = _PREFIX_BYTES + handover.SEALED_BYTES + _STREAM_HEADER_BYTES
_HEADER_BYTES = _SALT_AT + _SALT_BYTES + _OWNER_BYTES + _CHECK_BYTES
_SEALED_CHUNK_BYTES = CHUNK_BYTES + sodium.crypto_secretstream_xchacha20poly1305_ABYTES
_MORE = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_LAST = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_LARGEST_ROW_BYTES = 1 << 30  # SQLite's own limit is a little lower


def seal(values: Iterable[object], identity: Identity, genesis_hash: bytes) -> Iterator[bytes]:
    """The file's bytes, piece by piece.

    The account's own seed opens them only if it is neither protected nor replaced as the signer.
    """
    opener = _BY_WORDS if identity.signer.address == identity.address else _BY_SIGNER
    public_key = identity.signer.hybrid_key
    if identity.protection:
        opener, public_key = _BY_RECOVERY, identity.protection.archive_key
    prefix, key = _MAGIC + bytes([VERSION]) + opener, secrets.token_bytes(32)
    stream = sodium.crypto_secretstream_xchacha20poly1305_state()
    header = prefix + handover.seal(key, public_key, prefix)
    header += sodium.crypto_secretstream_xchacha20poly1305_init_push(stream, key)
    header += _salted_owner(identity, genesis_hash, secrets.token_bytes(_SALT_BYTES))
    yield header + _check(header)
    packer, waiting = msgpack.Packer(), bytearray()
    for value in values:
        waiting += packer.pack(value)
        while len(waiting) >= CHUNK_BYTES:
            chunk = bytes(waiting[:CHUNK_BYTES])
            del waiting[:CHUNK_BYTES]
            yield sodium.crypto_secretstream_xchacha20poly1305_push(stream, chunk, tag=_MORE)
    yield sodium.crypto_secretstream_xchacha20poly1305_push(stream, bytes(waiting), tag=_LAST)


class SealedFile:
    """A backup that is open for reading. Making one checks the header, and raises BadInput."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = file.read(_HEADER_BYTES)
        if not header.startswith(_MAGIC):
            fix = "Give a file that `algochat backup` wrote"
            raise BadInput("bad_backup", "The file is not an AlgoChat backup", fix)
        if header[len(_MAGIC) : len(_MAGIC) + 1] > bytes([VERSION]):
            raise from_newer_release()
        if len(header) < _HEADER_BYTES:
            raise damaged("is cut short")
        if _check(header[:-_CHECK_BYTES]) != header[-_CHECK_BYTES:]:
            raise damaged()
        self._prefix = header[:_PREFIX_BYTES]
        if self._prefix[-1:] not in _WHAT_OPENS:
            raise from_newer_release()
        self._sealed_key = header[_PREFIX_BYTES:][: handover.SEALED_BYTES]
        self._stream_header = header[:_SALT_AT][-_STREAM_HEADER_BYTES:]
        self.needs_recovery_phrase = self._prefix.endswith(_BY_RECOVERY)

    def values(self, secret: Identity | RecoveryPhrase) -> Iterator[Any]:
        """What it holds. Raises BadInput, at the latest when the end is reached."""
        unpacker = msgpack.Unpacker(max_buffer_size=_LARGEST_ROW_BYTES)
        for chunk in self.chunks(secret):
            try:
                unpacker.feed(chunk)
                yield from unpacker
            except (ValueError, msgpack.UnpackException):
                raise damaged() from None

    def chunks(self, secret: Identity | RecoveryPhrase) -> Iterator[bytes]:
        """Its plaintext. Each chunk is authentic, and the file is whole only if this ends."""
        stream, tag = sodium.crypto_secretstream_xchacha20poly1305_state(), _MORE
        key = self._key(secret)
        sodium.crypto_secretstream_xchacha20poly1305_init_pull(stream, self._stream_header, key)
        self._file.seek(_HEADER_BYTES)
        while tag != _LAST:  # the last chunk is short, so anything after it would be read with it
            sealed = self._file.read(_SEALED_CHUNK_BYTES)
            try:
                chunk, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(stream, sealed)
            except (CryptoError, RuntimeError):
                is_last = len(sealed) < _SEALED_CHUNK_BYTES
                raise damaged("is cut short or damaged" if is_last else "is damaged") from None
            yield chunk

    def _key(self, secret: Identity | RecoveryPhrase) -> bytes:
        reader = secret.archive if isinstance(secret, RecoveryPhrase) else secret
        if not (key := handover.unseal(self._sealed_key, reader, self._prefix)):
            fix = f"Give {_WHAT_OPENS[self._prefix[-1:]]}"
            raise BadInput("wrong_phrase", "The phrase does not open this backup", fix)
        return key


def is_of(path: Path, identity: Identity, genesis_hash: bytes) -> bool:
    """Whether the file is a backup of this account on this network."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    found = header[_SALT_AT:-_CHECK_BYTES]
    return found == _salted_owner(identity, genesis_hash, found[:_SALT_BYTES])


def damaged(how: str = "is damaged") -> BadInput:
    return BadInput("bad_backup", f"The backup {how}", "Use another copy of it, or an older backup")


def from_newer_release() -> BadInput:
    return BadInput("bad_backup", "The backup was written by a newer release", "Upgrade algochat")


def _salted_owner(identity: Identity, genesis_hash: bytes, salt: bytes) -> bytes:
    return salt + identity.secret(b"algochat/backup-owner/1 " + genesis_hash + salt, _OWNER_BYTES)


def _check(header: bytes) -> bytes:
    return hashlib.sha256(header).digest()[:_CHECK_BYTES]
