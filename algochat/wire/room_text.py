"""What a post in an AlgoChat 1.6 room says: its text, what it answers, and whom it mentions.

Most posts are plain text. The app Raven sends replies and mentions as a *frame*, which is `FRAME`
and then JSON. A frame that breaks a rule is plain text.
"""

import re
from bisect import bisect_right
from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec

from algochat.address import decode_address, parse_address
from algochat.errors import BadInput
from algochat.wire.classic import CONTROL, decode_text
from algochat.wire.payment import MAX_GROUP

FRAME = f"{CONTROL}RAVEN:ROOM:1\n".encode()
_WRITTEN_MENTION = r"(?<![\w@.])@({})(?![\w-])"
_REFERENCE = r"\A([A-Z2-7]{52}|[a-z0-9]{12,32})\Z"  # a transaction id, or one of Raven's own


class RoomText(NamedTuple):
    """A post's content. `mentions` has addresses, which need not be members'."""

    text: str
    reply_to: str | None = None
    mentions: tuple[str, ...] = ()


class _Span(msgspec.Struct):
    """Where a mention stands in the text, in UTF-16 units."""

    address: str
    start: int
    end: int


class _Frame(msgspec.Struct, rename="camel"):
    """A frame's JSON. Its photo, whose form is not known, is ignored."""

    text: str
    mentions: Annotated[list[_Span], msgspec.Meta(max_length=100)]
    reply_to: Annotated[str, msgspec.Meta(pattern=_REFERENCE)] | msgspec.UnsetType = msgspec.UNSET


def decode(plaintext: bytes) -> RoomText | None:
    """Read a post's plaintext. Control data is not a message, and gives None."""
    if plaintext.startswith(FRAME):
        said = _read_frame(plaintext[len(FRAME) :]) or RoomText(plaintext.decode(errors="replace"))
    elif message := decode_text(plaintext):
        said = RoomText(message.text, message.reply_to)
    else:
        return None
    mentions = list(said.mentions)
    for written in re.findall(_WRITTEN_MENTION.format("[A-Za-z2-7]{58}"), said.text):
        with suppress(BadInput):
            mentions.append(parse_address(written))
    return said._replace(mentions=tuple(dict.fromkeys(mentions)))


def cut(text: str, reply_to: str | None, capacity: int, posts: int = MAX_GROUP) -> list[bytes]:
    """The plaintexts of up to so many posts, each of which is the reply. Raises BadInput."""
    plaintexts: list[bytes] = []
    while text or not plaintexts:
        if len(plaintexts) == posts:
            message = f"The text is over the limit here, which is about {posts * capacity:,} bytes"
            raise BadInput("too_large", message, "Post it in shorter parts")
        piece = fitting(text, reply_to, capacity)
        plaintexts.append(_encode(piece, reply_to))
        text = text[len(piece) :]
    return plaintexts


def fitting(text: str, reply_to: str | None, capacity: int) -> str:
    """The text, or else a long start of it, that takes at most `capacity` bytes as a post."""

    def size(length: int) -> int:
        return len(_encode(text[:length], reply_to))

    if len(text) <= capacity and size(len(text)) <= capacity:
        return text
    return text[: bisect_right(range(1, capacity + 1), capacity, key=size)]


def names(text: str, name: str) -> bool:
    """Whether the text has `@` and this name, in any case, as a word of its own."""
    return bool(re.search(_WRITTEN_MENTION.format(re.escape(name)), text, re.IGNORECASE))


def _encode(text: str, reply_to: str | None) -> bytes:
    """Plain text, unless it is a reply or readers might take it for something else."""
    if reply_to is None and not text.startswith(("{", CONTROL)):
        return text.encode()
    return FRAME + msgspec.json.encode(_Frame(text, [], reply_to or msgspec.UNSET))


def _read_frame(data: bytes) -> RoomText | None:
    try:
        frame = msgspec.json.decode(data, type=_Frame)
        for span in frame.mentions:
            decode_address(span.address)
    except (ValueError, RecursionError, msgspec.DecodeError, BadInput):
        return None
    units, end = memoryview(frame.text.encode("utf-16"))[2:].cast("H"), 0
    for span in frame.mentions:
        if not end <= span.start <= span.end - 2 <= len(units) - 2 or units[span.start] != ord("@"):
            return None
        end = span.end
    return RoomText(frame.text, frame.reply_to or None, tuple(m.address for m in frame.mentions))
