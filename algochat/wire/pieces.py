"""Cuts a body across notes: `prefix id(8) index(2) count(2) data`."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from algochat.errors import BadData

ID_BYTES = 8
MAX_PIECES = 1100  # a body of 1 MiB takes 1,040 notes of 1,024 bytes
_HEADER = struct.Struct(f">{ID_BYTES}sHH")


class Piece(NamedTuple):
    """One note's share of a body. All the pieces of a body have the same `id`."""

    id: bytes
    number: int
    total: int
    data: bytes


def overhead(prefix: bytes) -> int:
    return len(prefix) + _HEADER.size


def cut(prefix: bytes, id_: bytes, body: bytes, note_limit: int) -> list[bytes]:
    room = note_limit - overhead(prefix)
    starts = range(0, len(body), room)
    return [
        prefix + _HEADER.pack(id_, number, len(starts)) + body[start : start + room]
        for number, start in enumerate(starts)
    ]


def parse(prefix: bytes, note: bytes) -> Piece:
    start = len(prefix) + _HEADER.size
    if not note.startswith(prefix) or len(note) <= start:
        raise BadData("The note is not a piece of a known kind and version")
    id_, number, total = _HEADER.unpack_from(note, len(prefix))
    if not number < total <= MAX_PIECES:
        raise BadData(f"The note claims to be piece {number + 1} of {total}")
    return Piece(id_, number, total, note[start:])


def join(prefix: bytes, notes: Sequence[bytes]) -> bytes:
    """Put a body back together from all of its notes, in order."""
    pieces = [parse(prefix, note) for note in notes]
    if not pieces or any(
        piece[:3] != (pieces[0].id, number, len(pieces)) for number, piece in enumerate(pieces)
    ):
        raise BadData("The pieces are not those of one whole body")
    return b"".join(piece.data for piece in pieces)


def bodies(prefix: bytes, notes: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Each body that is whole within one round, and that round, given the round of each note."""
    parts: dict[tuple[int, bytes], dict[int, bytes]] = defaultdict(dict)  # by round and id
    for round_, note in notes:
        with suppress(BadData):
            piece = parse(prefix, note)
            parts[round_, piece.id][piece.number] = note
    for (round_, _), found in parts.items():
        with suppress(BadData):
            yield round_, join(prefix, [found[number] for number in sorted(found)])
