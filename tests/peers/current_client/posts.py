"""Sealing a room's posts, and judging each at its place on the chain."""

import os
from contextlib import suppress
from typing import NamedTuple

from .keys import cut, decrypt, encrypt, kdf, raw
from .text import read_post

POST = b"\x02\x07"


class Post(NamedTuple):
    txid: str
    sender: str
    epoch: int
    counter: int
    plaintext: str
    text: str
    reply_to: str | None
    mentions: tuple[str, ...]


def seal(plaintext, *, sender, room_id, key, epoch, counter, nonce=None):
    nonce = nonce or os.urandom(12)
    header = POST + room_id + epoch.to_bytes(4) + counter.to_bytes(4) + nonce
    return header + encrypt(_post_key(key, header, sender), nonce, plaintext, header)


def read(log, keys, history):
    """The posts that a member with these keys, by epoch, is shown."""
    shown, seen = [], set()
    for txn in history:
        with suppress(ValueError):
            room_id, epoch, counter = _header(txn.note)
            state = log.before(txn)
            if (
                (txn.receiver, room_id, epoch) != (state.mailbox, state.room_id, state.epoch)
                or txn.sender not in state.members
                or epoch not in keys
                or (txn.sender, epoch, counter) in seen
            ):
                continue
            header, body = cut(txn.note, 54)
            opened = decrypt(_post_key(keys[epoch], header, txn.sender), header[42:], body, header)
            seen.add((txn.sender, epoch, counter))
            if content := read_post(plaintext := opened.decode()):
                mentions = tuple(each for each in content.mentions if each in state.members)
                said = (plaintext, content.text, content.reply_to, mentions)
                shown.append(Post(txn.txid, txn.sender, epoch, counter, *said))
    return shown


def next_counter(history, sender, room_id, epoch):
    counters = [-1]
    for txn in history:
        with suppress(ValueError):
            *where, counter = _header(txn.note)
            if [txn.sender, *where] == [sender, room_id, epoch]:
                counters.append(counter)
    return max(counters) + 1


def _header(note):
    kind, room_id, epoch, counter, _ = cut(note, 2, 32, 4, 4)
    if kind != POST:
        raise ValueError("the note is not a post")
    return room_id, int.from_bytes(epoch), int.from_bytes(counter)


def _post_key(room_key, header, sender):
    return kdf(room_key, header[34:42], b"AlgoChat-group-v1" + header[2:34] + raw(sender))
