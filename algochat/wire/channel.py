"""Channels: one key for two agents, handed over once with post-quantum HPKE.

    opening         'O' id(16) sealed key(1168)
    between epochs  'P' id(16) opener's epoch(8) receiver's epoch(8) sealed key(1168)
    with no card    'Q' the same, then the opener's hybrid key(1216)
    later           'C' id(16)

Those are the headers of a channel's first message and of the later ones. The opener derives the key
from its own epoch and seals it to the receiver's, so each end can read its history with its own
secrets alone. 'O' is for two ends at epoch 0, whose secrets are their seeds. 'Q' is for an
opener that has published no key, to which the receiver could otherwise open no later channel.
"""

import struct
from typing import NamedTuple, Self

from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire import handover
from algochat.wire.sealed import Route, Seal

EPOCHS_PROTOCOL = "channel/2"  # on the card of an agent that reads 'P'
ID_BYTES = 16
_OPENING, _BETWEEN_EPOCHS, _WITH_KEY, _LATER = b"O", b"P", b"Q", b"C"
_EPOCHS = struct.Struct(">QQ")
LATER_HEADER_BYTES = len(_LATER) + ID_BYTES


class Header(NamedTuple):
    """The unencrypted start of a sealed message, which names its channel."""

    id: bytes
    sealed_key: bytes = b""  # present when the message opens the channel
    epochs: tuple[int, int] = (0, 0)  # in an opening: the opener's, and the receiver's
    opener_key: bytes = b""

    def encode(self) -> bytes:
        if any(self.epochs):
            kind = _WITH_KEY if self.opener_key else _BETWEEN_EPOCHS
            return kind + self.id + _EPOCHS.pack(*self.epochs) + self.sealed_key + self.opener_key
        return (_OPENING if self.sealed_key else _LATER) + self.id + self.sealed_key

    @classmethod
    def decode(cls, body: bytes) -> Self:
        kind, id_, rest = body[:1], body[1 : 1 + ID_BYTES], body[1 + ID_BYTES :]
        if kind == _LATER and rest:
            return cls(id_)
        if kind == _OPENING and len(rest) > handover.SEALED_BYTES:
            return cls(id_, rest[: handover.SEALED_BYTES])
        middle = _EPOCHS.size + handover.SEALED_BYTES
        end = middle + handover.HYBRID_KEY_BYTES * (kind == _WITH_KEY)
        if kind in (_BETWEEN_EPOCHS, _WITH_KEY) and len(rest) > end:
            opener, receiver = _EPOCHS.unpack_from(rest)
            if opener or receiver:
                return cls(id_, rest[_EPOCHS.size : middle], (opener, receiver), rest[middle:end])
        raise BadData("The sealed message does not belong to a channel")


def offer(
    opener: Identity,
    route: Route,
    id_: bytes,
    hybrid_key: bytes,
    epochs: tuple[int, int] = (0, 0),
    *,
    with_key: bool = False,
) -> Seal:
    """The seal for the first message of a new channel, whose `id_` must be random.

    `opener` and `hybrid_key` are the keys of the two `epochs`.
    """
    context = _context(route, id_, epochs)
    key, opener_key = opener.secret(context), opener.hybrid_key if with_key else b""
    header = Header(id_, handover.seal(key, hybrid_key, context), epochs, opener_key)
    return Seal(header.encode(), key)


def accept(reader: Identity, route: Route, header: Header, *, is_opener: bool = False) -> bytes:
    """The key of the channel that `header` opens, given one end's epoch. Raises BadData."""
    context = _context(route, header.id, header.epochs)
    if is_opener:
        return reader.secret(context)
    if key := handover.unseal(header.sealed_key, reader, context):
        return key
    raise BadData("The channel was not opened to this key")


def _context(route: Route, id_: bytes, epochs: tuple[int, int]) -> bytes:
    if any(epochs):
        return b"algochat/channel/2" + route.encode() + id_ + _EPOCHS.pack(*epochs)
    return b"algochat/channel/1" + route.encode() + id_
