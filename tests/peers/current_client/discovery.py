"""Announcements, and how each of upstream's libraries finds a key among them.

A reader takes an address and its whole history in chain order, and returns a `Found` or None.
"""

from functools import partial
from typing import NamedTuple

from . import envelope
from .keys import sha, signed_by

ACPQ = b"ACPQ\x01"


class Found(NamedTuple):
    key: bytes
    verified: bool


class Refusal(Exception):
    """Upstream's Python client would not write to this account."""


def announcements(keys):
    """Every form of announcement, by its size in bytes."""
    to_self = envelope.seal(keys, keys.x, b'{"type":"key-publish"}', version=1)
    notes = [
        keys.x,
        keys.x + keys.sign(keys.x),
        to_self,
        to_self + keys.sign(keys.x),
        ACPQ + keys.ek,
        ACPQ + keys.ek + keys.sign(ek_digest(keys.ek)),
    ]
    return {len(note): note for note in notes}


def ek_digest(ek):
    return sha(b"AlgoChat-pq-ek-v1\x01" + ek)


def python(address, history):
    """Also TypeScript's service."""
    for note in _self_notes(address, history):
        if len(note) == 96 and (found := _start_of(address, note)).verified:
            return found
    for txn in _sent(address, history):
        if txn.receiver == address and len(txn.note) == 32:
            return Found(txn.note, False)
        if key := envelope.sender_key(txn.note, envelope.STANDARD):
            return Found(key, False)
    return None


def typescript_standalone(address, history):
    notes = _self_notes(address, history)
    verified = (found for note in notes if (found := _start_of(address, note)).verified)
    short = (Found(note[:32], False) for note in notes if len(note) < 96)
    return next(verified, None) or next(short, None)


def newest_self_note(address, history, *, depth=None, skips=(b"ACPQ",)):
    """The start of the newest self-note, whatever it holds. `depth` counts received mail too."""
    notes = _self_notes(address, history[-depth:] if depth else history)
    return next((_start_of(address, note) for note in notes if not note.startswith(skips)), None)


def swift(address, history):
    for note in _self_notes(address, history):
        if (key := envelope.sender_key(note[:-64])) and signed_by(address, key, note[-64:]):
            return Found(key, True)
    keys = (envelope.sender_key(txn.note) for txn in _sent(address, history))
    return next((Found(key, False) for key in keys if key), None)


READERS = {
    "python": python,
    "typescript-service": python,
    "typescript-standalone": typescript_standalone,
    "rust": newest_self_note,
    "kotlin": partial(newest_self_note, depth=100),
    "swift": swift,
    "older-python-rust-kotlin": partial(newest_self_note, depth=100, skips=()),
}


def find_ek(address, history, *, allow_unsigned=False):
    """The newest ML-KEM key. Upstream's Python takes only a signed one."""
    for note in _self_notes(address, history):
        if note.startswith(ACPQ):
            ek, signature = note[5:1189], note[1189:]
            if len(note) == 1253 and signed_by(address, ek_digest(ek), signature):
                return Found(ek, True)
            if len(note) == 1189 and allow_unsigned:
                return Found(ek, False)
    return None


def keys_to_write_to(address, history, *, allow_unverified_keys=True, allow_unsigned_ek=False):
    """The X25519 and ML-KEM keys that upstream's Python would use, or its refusal."""
    if not (x := python(address, history)):
        raise Refusal(f"{address} has no X25519 key")
    if not (x.verified or allow_unverified_keys):
        raise Refusal(f"{address} has only an unverified X25519 key")
    if not (ek := find_ek(address, history, allow_unsigned=allow_unsigned_ek)):
        raise Refusal(f"{address} has no signed ML-KEM key")
    return x.key, ek.key


def _sent(address, history):
    return [txn for txn in reversed(history) if txn.sender == address and txn.receiver]


def _self_notes(address, history):
    """Newest first, and only those that are long enough to hold a key."""
    sent = _sent(address, history)
    return [txn.note for txn in sent if txn.receiver == address and len(txn.note) >= 32]


def _start_of(address, note):
    return Found(note[:32], signed_by(address, note[:32], note[32:96]))
