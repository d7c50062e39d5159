"""Classic envelopes: versions 01 and 02, standard or with a pre-shared key (PSK)."""

import os

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from .keys import cut, decrypt, encrypt, exchange, kdf

STANDARD = (b"\x01\x01", b"\x02\x01")
WITH_PSK = (b"\x01\x02", b"\x02\x02")


def seal(keys, recipient_x, plaintext, *, version=2, psk=None, counter=0):
    start = bytes([version, 2]) + counter.to_bytes(4) if psk else bytes([version, 1])
    label, extra = _mode(start, psk)
    ephemeral, nonce = X25519PrivateKey.generate(), os.urandom(12)
    e = ephemeral.public_key().public_bytes_raw()
    key = kdf(exchange(ephemeral, recipient_x) + extra, e, label + keys.x + recipient_x)
    own = kdf(exchange(ephemeral, keys.x) + extra, e, label + b"-SenderKey" + keys.x)
    header = start + keys.x + e + nonce + encrypt(own, nonce, key, None)
    return header + encrypt(key, nonce, plaintext, header if version == 2 else None)


def unseal(keys, note, psk=None):
    """The plaintext, for the sender or the recipient."""
    start, sender_x, e, nonce, wrapped, body = _fields(note)
    label, extra = _mode(start, psk)
    secret = exchange(keys.x_private, e) + extra
    if sender_x == keys.x:
        key = decrypt(kdf(secret, e, label + b"-SenderKey" + sender_x), nonce, wrapped, None)
    else:
        key = kdf(secret, e, label + sender_x + keys.x)
    return decrypt(key, nonce, body, note[: -len(body)] if note[0] == 2 else None)


def sender_key(note, kinds=STANDARD + WITH_PSK):
    """The key in the header, or None if the note is not an envelope of these kinds."""
    try:
        return _fields(note)[1] if note.startswith(kinds) else None
    except ValueError:
        return None


def _fields(note):
    fields = cut(note, 6 if note.startswith(WITH_PSK) else 2, 32, 32, 12, 48)
    if not note.startswith(STANDARD + WITH_PSK) or len(fields[-1]) < 16:
        raise ValueError("the note is not an envelope")
    return fields


def _mode(start, psk):
    """The label, and what is added to each X25519 secret."""
    if start in STANDARD:
        return b"AlgoChatV1", b""
    if psk is None:
        raise ValueError("the note needs a pre-shared key")
    session, position = divmod(int.from_bytes(start[2:]), 100)
    session_key = kdf(psk, b"AlgoChat-PSK-Session", session.to_bytes(4))
    return b"AlgoChatV1-PSK", kdf(session_key, b"AlgoChat-PSK-Position", position.to_bytes(4))
