"""A task's JSON with its files as bytes, which cost a quarter less than their base64.

Packing loses nothing: `unpack_json` gives back the very same text. So the hash in a receipt, and
every check, see one request whichever way it travelled.
"""

import re
from base64 import b64decode, b64encode

import msgpack

from algochat.errors import BadData
from algochat.wire.record import unpack

_VERSION_1 = b"\x01"  # No JSON starts so.
# Whole groups of four have one decoding, so the last group, with its padding, stays as text.
_BASE64 = re.compile(rb'(?<="base64":")((?:[A-Za-z0-9+/]{4}){16,}+)')


def pack_json(text: bytes) -> bytes:
    """The packed form, or the text itself if it holds no file."""
    parts = _BASE64.split(text)
    if len(parts) == 1:
        return text
    parts[1::2] = map(b64decode, parts[1::2])
    return _VERSION_1 + bytes(msgpack.packb(parts))


def unpack_json(data: bytes) -> bytes:
    """Undo `pack_json`. Anything else is returned as it is, for the JSON's reader to judge."""
    try:
        parts = unpack(data[1:]) if data.startswith(_VERSION_1) else None
    except BadData:
        return data
    if not (isinstance(parts, tuple) and all(isinstance(part, bytes) for part in parts)):
        return data
    return b"".join(b64encode(part) if place % 2 else part for place, part in enumerate(parts))
