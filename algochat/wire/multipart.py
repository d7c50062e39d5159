"""Cuts text that is too long for one envelope or one hybrid message.

Classic mail is cut as the client corvid-agent does it. Part i of n is `[GRP:i/n]` and a piece of
the text, in an envelope of its own. There is no message id: the parts land in one round.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from algochat.errors import BadInput
from algochat.wire.classic import CONTROL, Text, encode_text
from algochat.wire.payment import MAX_GROUP

# Both limits are those of corvid-agent.
MAX_BODY_BYTES = 853
MAX_JOINED_BYTES = 16 * 1024

_MARK = re.compile(r"\[GRP:([0-9]{1,4})/([0-9]{1,4})\]")
_LONGEST_MARK = f"[GRP:{MAX_GROUP}/{MAX_GROUP}]"


class Part(NamedTuple):
    """One numbered piece of a long classic message."""

    number: int  # from 1
    total: int
    body: str


def cut(message: Text, capacity: int, *, marked: bool = True) -> list[bytes]:
    """The plaintexts of one atomic group, each of at most `capacity` bytes. Raises BadInput.

    If `marked` is False, the pieces get no `[GRP:i/n]`, so their reader sees separate messages.
    """
    if len(whole := _single_message(message)) <= capacity:
        return [whole]

    def size(piece: Text) -> int:
        return max(len(_marked(piece, mark)) for mark in ("", _LONGEST_MARK))

    pieces = _pieces(message, capacity, MAX_BODY_BYTES, size)
    if not marked:
        return [_single_message(piece) for piece in pieces]
    return [_marked(piece, f"[GRP:{n}/{len(pieces)}]") for n, piece in enumerate(pieces, 1)]


def split(message: Text, capacity: int) -> list[bytes]:
    """As `cut`, for clients that know nothing of parts. Each plaintext is a message of its own."""
    if len(whole := encode_text(message)) <= capacity:
        return [whole]
    pieces = _pieces(message, capacity, capacity, lambda piece: len(encode_text(piece)))
    return list(map(encode_text, pieces))


def parse(text: str) -> Part | None:
    mark = _MARK.match(text)
    return Part(int(mark[1]), int(mark[2]), text[mark.end() :]) if mark else None


def join(parts: Sequence[Part]) -> str | None:
    """The whole text, if these are exactly its parts, in any order."""
    ordered = sorted(parts)
    if any(part[:2] != (number, len(parts)) for number, part in enumerate(ordered, 1)):
        return None
    text = "".join(part.body for part in ordered)
    return text if len(text.encode()) <= MAX_JOINED_BYTES else None


def _single_message(message: Text) -> bytes:
    """Encode an uncut message. If it starts like a part, it is marked as part 1 of 1."""
    return _marked(message, "[GRP:1/1]" if _MARK.match(message.text) else "")


def _marked(message: Text, mark: str) -> bytes:
    return encode_text(message._replace(text=mark + message.text))


def _pieces(message: Text, capacity: int, most: int, size: Callable[[Text], int]) -> list[Text]:
    """Pieces with at most `most` bytes of text, whose `size` fits. They end between code points."""
    pieces: list[Text] = []
    rest = message
    while rest.text:
        if len(pieces) == MAX_GROUP:
            raise BadInput(
                "too_large",
                f"The message takes {len(message.text.encode()):,} bytes, and one to this client "
                f"holds at most {MAX_GROUP * most:,}",
                "Send it in shorter parts",
            )
        body = rest.text[:most].encode()[:most].decode(errors="ignore")
        while (excess := size(rest._replace(text=body)) - capacity) > 0:
            body = body[: -max(1, excess // 6)]  # JSON spells a character in at most six bytes
        if rest.text.startswith(CONTROL, len(body)):  # the next piece would not be shown
            body = body.rstrip(CONTROL)[:-1] or body
        pieces.append(rest._replace(text=body))
        rest = Text(rest.text[len(body) :])
    return pieces
