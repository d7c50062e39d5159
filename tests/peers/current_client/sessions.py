"""Handshakes, and the messages and key deliveries that are sealed under them."""

import os
from contextlib import suppress
from typing import NamedTuple

from algosdk.encoding import encode_address
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from .keys import cut, decrypt, encrypt, exchange, kdf, raw, sha, txid_of

HANDSHAKE, MESSAGE, DELIVERY = b"\x02\x04", b"\x02\x05", b"\x02\x06"


class Session(NamedTuple):
    """One direction of a conversation. `note` is its handshake."""

    note: bytes
    key: bytes

    @property
    def id(self):
        return sha(self.note)

    @property
    def sender_x(self):
        return self.note[2:34]

    def joins(self, sender_x, recipient_x, ek):
        return self.note[2:66] == sender_x + recipient_x and self.note[1186:1218] == sha(ek)

    def seal(self, plaintext, *, kind=MESSAGE, nonce=None):
        nonce = nonce or os.urandom(12)
        header = kind + self.sender_x + self.id + nonce
        return header + encrypt(self.key, nonce, plaintext, header)

    def unseal(self, note):
        _, sender_x, session_id, nonce, body = cut(note, 2, 32, 32, 12)
        if (sender_x, session_id) != (self.sender_x, self.id):
            raise ValueError("the note belongs to another handshake")
        return decrypt(self.key, nonce, body, note[:78])


def start(keys, recipient_x, ek):
    ephemeral, nonce = X25519PrivateKey.generate(), os.urandom(12)
    e = ephemeral.public_key().public_bytes_raw()
    kr, cr = MLKEM768PublicKey.from_public_bytes(ek).encapsulate()
    ks, cs = keys.kem_private.public_key().encapsulate()
    key = combine(exchange(ephemeral, recipient_x) + kr, e, cr, keys.x, recipient_x, ek)
    header = HANDSHAKE + keys.x + recipient_x + e + cr + sha(ek) + cs + nonce
    own = _sender_key(exchange(ephemeral, keys.x) + ks, e, keys.x)
    return Session(header + encrypt(own, nonce, key, header), key)


def recover(keys, note, *, sent):
    """The session of a handshake that these keys sent, or else received."""
    if len(note) != 2366 or not note.startswith(HANDSHAKE):
        raise ValueError("the note is not a handshake")
    _, s, r, e, cr, ek_hash, cs, nonce, wrapped = cut(note, 2, 32, 32, 32, 1088, 32, 1088, 12)
    secrets = exchange(keys.x_private, e) + keys.kem_private.decapsulate(cs if sent else cr)
    if sent:
        return Session(note, decrypt(_sender_key(secrets, e, s), nonce, wrapped, note[:2318]))
    if (r, ek_hash) != (keys.x, sha(keys.ek)):
        raise ValueError("the handshake is for other keys")
    return Session(note, combine(secrets, e, cr, s, r, keys.ek))


def combine(secrets, e, cr, sender_x, recipient_x, ek):
    label = b"algochat-pq-v1"
    return kdf(secrets, label, label + e + cr + sender_x + recipient_x + sha(ek))


def _sender_key(secrets, e, sender_x):
    return kdf(secrets, e, b"AlgoChatPQ-SenderKey" + sender_x)


def read(keys, history):
    """The account's sessions, by payer, receiver and id, and the plaintexts that they open."""
    sessions, plaintexts = {}, {}
    for txn in history:
        with suppress(ValueError):
            if txn.note.startswith(HANDSHAKE):
                session = recover(keys, txn.note, sent=txn.sender == keys.address)
                sessions[txn.sender, txn.receiver, session.id] = session
            elif txn.note.startswith((MESSAGE, DELIVERY)) and (
                session := sessions.get((txn.sender, txn.receiver, txn.note[34:66]))
            ):
                plaintexts[txn] = session.unseal(txn.note)
    return sessions, plaintexts


class Delivery(NamedTuple):
    """A room's key for one epoch. The legacy form has an action of 1 to 4, and no record."""

    epoch: int
    room_id: bytes
    mailbox: str
    key: bytes
    record: str | None
    action: int = 5

    def encode(self):
        start = bytes([self.action]) + self.epoch.to_bytes(4) + self.room_id + raw(self.mailbox)
        return start + self.key + (raw(self.record) if self.record else b"")

    @classmethod
    def decode(cls, plaintext):
        action, epoch, room_id, mailbox, key, record = cut(plaintext, 1, 4, 32, 32, 32)
        if action != b"\x05" or len(record) != 32:
            raise ValueError("the delivery is not of the current form")
        return cls(int.from_bytes(epoch), room_id, encode_address(mailbox), key, txid_of(record))
