"""How algod writes the ledger's own objects, in msgpack and in JSON."""

from collections.abc import Sequence

import msgpack

from localnet.ledger import Header
from localnet.ledger.decoding import ADDRESS_KEYS
from localnet.ledger.encoding import (
    canonical,
    encode_address,
    encode_base64,
    encode_id,
    pack,
    text_bytes,
)

_ADDRESS_KEYS = ADDRESS_KEYS | {"fees", "rwd"}


def block_as_msgpack(header: Header, entries: Sequence[bytes]) -> bytes:
    """A block from its encoded entries. They go last, as "txns" sorts after a header's keys."""
    packer = msgpack.Packer()
    parts = [packer.pack_map_header(2), pack("block")]
    if entries:
        parts += [
            pack(header.fields | {"txns": None})[:-1],  # all but the nil
            packer.pack_array_header(len(entries)),
            *entries,
        ]
    else:
        parts.append(pack(header.fields))
    return b"".join([*parts, pack("cert"), pack(canonical({"rnd": header.round}))])  # nobody voted


def for_json(value: object, key: str = "") -> object:
    match value:
        case dict():
            return {name: for_json(item, name) for name, item in value.items()}
        case list():
            return [for_json(item, key) for item in value]
        case str():
            return text_bytes(value).decode(errors="replace")
        case bytes() if key in _ADDRESS_KEYS:
            return encode_address(value)
        case bytes():
            return f"blk-{encode_id(value)}" if key == "prev" else encode_base64(value)
    return value
