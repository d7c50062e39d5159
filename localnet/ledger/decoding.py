"""The one door through which a client's bytes become transactions.

A node never hashes the bytes it was sent. It decodes them, drops zero values and encodes them
again, so ids and signatures cover the canonical form whatever form arrived. So do we.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import msgpack

from localnet.ledger.consensus import Consensus
from localnet.ledger.encoding import ZERO_ADDRESS, Fields
from localnet.ledger.refusal import Refusal, invalid, not_modelled
from localnet.ledger.transaction import Transaction

_Schema: TypeAlias = Mapping[str, "_Kind"]


class _Kind(NamedTuple):
    """The type of one field in the schema of a transaction."""

    name: str
    type: Any
    zero: Any  # the value that is left out; bytes of a fixed size are zero at that size
    members: _Schema | None = None  # of a map, or of each map in a list


_UINT = _Kind("uint", int, 0)
_BOOL = _Kind("bool", bool, False)
_TEXT = _Kind("text", str, "")
_BYTES = _Kind("bytes", bytes, b"")
_ADDRESS = _Kind("address", bytes, ZERO_ADDRESS)
_DIGEST = _Kind("digest", bytes, bytes(32))
_SIGNATURE = _Kind("signature", bytes, bytes(64))


def _map(members: _Schema) -> _Kind:
    return _Kind("map", dict, {}, members)


_HEADER = {
    "fee": _UINT,
    "fv": _UINT,
    "gen": _TEXT,
    "gh": _DIGEST,
    "grp": _DIGEST,
    "lv": _UINT,
    "lx": _DIGEST,
    "note": _BYTES,
    "rekey": _ADDRESS,
    "snd": _ADDRESS,
    "type": _TEXT,
}
_ASSET = {"am": _DIGEST, "an": _TEXT, "au": _TEXT, "dc": _UINT, "df": _BOOL, "t": _UINT}
_ASSET |= {"un": _TEXT} | dict.fromkeys("mrfc", _ADDRESS)
BODIES: Mapping[str, _Schema] = {
    "pay": {"amt": _UINT, "close": _ADDRESS, "rcv": _ADDRESS},
    "acfg": {"apar": _map(_ASSET), "caid": _UINT},
    "axfer": {"aamt": _UINT, "aclose": _ADDRESS, "arcv": _ADDRESS, "asnd": _ADDRESS, "xaid": _UINT},
    "afrz": {"afrz": _BOOL, "fadd": _ADDRESS, "faid": _UINT},
}
_TRANSACTION = _HEADER | {key: kind for body in BODIES.values() for key, kind in body.items()}
_SUBSIGNATURES = _Kind("list", list, [], {"pk": _DIGEST, "s": _SIGNATURE})
_FALCON = {"pk": _BYTES, "sch": _Kind("scheme", bytes, bytes(2)), "sig": _BYTES, "slt": _UINT}
_ENVELOPE = {
    "msig": _map({"subsig": _SUBSIGNATURES, "thr": _UINT, "v": _UINT}),
    "pqsig": _map(_FALCON),
    "sgnr": _ADDRESS,
    "sig": _SIGNATURE,
    "txn": _map(_TRANSACTION),
}

_UNMODELLED_TYPES = {
    "appl": "applications",
    "keyreg": "key registration",
    "hb": "heartbeats",
    "stpf": "state proofs",
}

TRANSACTION_TYPES = frozenset({*BODIES, *_UNMODELLED_TYPES})
ADDRESS_KEYS = frozenset(
    key for key, kind in (_ENVELOPE | _TRANSACTION | _ASSET).items() if kind is _ADDRESS
)

# msgpack allocates whatever a header claims, and no transaction has a longer list than the keys
# of the largest multisig.
_MAX_ITEMS = 255


def decode_group(body: bytes, consensus: Consensus) -> list[Transaction]:
    """Read one group of concatenated signed transactions. Raises `Refusal`."""
    if not body:
        raise Refusal("empty txgroup")
    unpacker = msgpack.Unpacker(
        unicode_errors="surrogateescape",
        max_buffer_size=len(body),
        max_array_len=_MAX_ITEMS,
        max_map_len=_MAX_ITEMS,
    )
    unpacker.feed(body)
    group: list[Transaction] = []
    while unpacker.tell() < len(body):
        if len(group) == consensus.max_group_size:
            raise Refusal(f"max group size is {consensus.max_group_size}")
        try:
            value = unpacker.unpack()
        except (msgpack.UnpackException, ValueError, OverflowError) as error:
            raise _undecodable(str(error) or "not msgpack") from None
        group.append(_decode(value))
    return group


def _decode(value: object) -> Transaction:
    if not isinstance(value, dict):
        raise _undecodable("a signed transaction must be a map")
    # Before the schema, which would only say that it does not know their fields.
    if "lsig" in value:
        raise not_modelled("logic signatures (lsig)")
    fields = value.get("txn")
    name = fields.get("type", "") if isinstance(fields, dict) else ""
    if isinstance(name, str) and name in _UNMODELLED_TYPES:
        raise not_modelled(f"{_UNMODELLED_TYPES[name]} ({name})")
    signed = _conform(value, _ENVELOPE)
    if "pqsig" in signed and signed["pqsig"].get("slt", 0) > 255:
        raise _undecodable("field slt is not a valid byte")
    if name not in BODIES:
        raise invalid("...", f"unknown tx type {name or ''!s:.32}")
    return Transaction(signed)


def _conform(fields: object, schema: _Schema) -> Fields:
    """Check a decoded map against its schema, and return its canonical form."""
    if not isinstance(fields, dict):
        raise _undecodable("a list holds something other than maps")
    if not fields.keys() <= schema.keys():
        unknown = next(key for key in fields if key not in schema)
        raise _undecodable(f"Unknown field: {unknown!s:.32}")
    kept = {}
    for key in sorted(fields):
        value = fields[key]
        name, expected, zero, members = schema[key]
        if (
            type(value) is not expected  # not isinstance: True must not pass for 1
            or (expected is int and value < 0)
            or (zero and len(value) != len(zero))
        ):
            if value is None:  # nil is every type's zero
                continue
            raise _undecodable(f"field {key} is not a valid {name}")
        if members and expected is list:
            value = [_conform(item, members) for item in value]
        elif members:
            value = _conform(value, members)
        if value != zero:
            kept[key] = value
    return kept


def _undecodable(reason: str) -> Refusal:
    return Refusal(f"msgpack decode error: {reason}")
