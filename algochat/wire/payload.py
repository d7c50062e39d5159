"""What a sealed message says, and its optional compression."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

import brotli
import msgpack
from pydantic_core import from_json, to_json

from algochat.attachment import MARK, MAX_FILE_BYTES, File, received, with_files
from algochat.errors import BadData, BadInput
from algochat.wire.record import unpack

MAX_BODY_BYTES = MAX_FILE_BYTES
_MAX_ENCODED_BYTES = MAX_BODY_BYTES + 1024
_TXID = re.compile("[A-Z2-7]{52}")
_RAW, _BROTLI = b"\x00", b"\x01"
# Brotli's best setting takes about 1 ms a kilobyte, so it is used only where that is far less than
# the wait for a block.
_BEST_QUALITY_BELOW_BYTES = 32 * 1024

Content = str | bytes | dict[str, Any] | list[Any]
Sendable = Content | File


class Kind(StrEnum):
    """What a payload's body holds. The first three are users' messages."""

    TEXT = "text"
    JSON = "json"
    BYTES = "bytes"
    INVITE = "invite"
    ROSTER = "roster"
    ASK = "ask"
    ANSWER = "answer"
    NOTICE = "notice"  # about tasks and grants, and neither a request nor its answer
    ENTRY = "entry"  # of a room's library


_KINDS = {kind.value: kind for kind in Kind}


@dataclass(slots=True)
class Payload:
    """The content of a sealed message: its kind, its body, and the message that it answers."""

    kind: Kind
    body: bytes = field(repr=False)
    reply_to: str | None = None
    unpacked_bytes: int = field(default=0, compare=False)  # its size after decompression
    file: File | None = None  # the body with its name and type, if it is bytes that have them

    def __post_init__(self) -> None:
        """Drop a `reply_to` that is not a transaction id, since only those can be answered."""
        if self.reply_to is not None and not _TXID.fullmatch(self.reply_to):
            self.reply_to = None

    @classmethod
    def of(cls, content: Sendable, reply_to: str | None = None) -> Self:
        """Wrap a caller's text, bytes, file or JSON. Raises BadInput if it would not read back."""
        if isinstance(content, File):
            return cls(Kind.BYTES, content.data, reply_to, file=content)
        if isinstance(content, bytes):
            return cls(Kind.BYTES, content, reply_to)
        try:
            if isinstance(content, str):
                return cls(Kind.TEXT, content.encode(), reply_to)
            if isinstance(content, dict | list):
                body = to_json(content)
                parsed = from_json(body, allow_inf_nan=False)
                if MARK.encode() in body and with_files(parsed) != parsed:
                    message = "A file cannot be part of a JSON message"
                    raise BadInput("bad_content", message, "Send it as a message of its own")
                return cls(Kind.JSON, body, reply_to)
        except ValueError:
            pass
        message = "A message is valid Unicode, bytes, a File, or a dict or list that JSON can hold"
        raise BadInput("bad_content", message, "Convert it to one of those")

    def content(self) -> Content:
        """The text or JSON, and otherwise the bytes. Raises BadData."""
        try:
            if self.kind is Kind.TEXT:
                return self.body.decode()
            if self.kind is not Kind.JSON:
                return self.body
            if isinstance(value := from_json(self.body, allow_inf_nan=False), dict | list):
                return value
        except ValueError:
            pass
        raise BadData(f"The message is not the {self.kind} that it claims to be")

    def encode(self) -> bytes:
        if len(self.body) > MAX_BODY_BYTES:
            message = f"The message takes {len(self.body):,} bytes; the limit is {MAX_BODY_BYTES:,}"
            raise BadInput("too_large", message, "Send it in parts, or send a link to it")
        fields: dict[str, object] = {"k": self.kind.value, "b": self.body}
        if self.reply_to is not None:
            fields["r"] = self.reply_to
        if self.file:
            fields |= {"n": self.file.name, "t": self.file.media_type}
        return _RAW + msgpack.packb(fields)

    @classmethod
    def decode(cls, encoded: bytes, *, is_checked: bool = False) -> Self:
        """Raises BadData. The content of one that `is_checked` already is not parsed again."""
        codec, data = encoded[:1], encoded[1:]
        if codec not in (_RAW, _BROTLI):
            raise BadData("The message is compressed in an unknown way")
        fields = unpack(data := _decompress(data) if codec == _BROTLI else data)
        if not (
            isinstance(fields, dict)
            and isinstance(kind := fields.get("k"), str)
            and kind in _KINDS
            and isinstance(body := fields.get("b"), bytes)
            and len(body) <= MAX_BODY_BYTES
            and isinstance(fields.get("r", ""), str)
        ):
            raise BadData("The message is of an unknown kind")
        payload = cls(_KINDS[kind], body, fields.get("r"), len(data))
        if payload.kind is Kind.BYTES and isinstance(name := fields.get("n"), str):
            payload.file = received(name, body, fields.get("t"))
        if not is_checked:
            payload.content()  # checked now, so that it cannot fail when it is read later
        return payload


def is_compressed(encoded: bytes) -> bool:
    return encoded.startswith(_BROTLI)


def compress(encoded: bytes) -> bytes:
    """Turn the result of `Payload.encode` into its compressed form."""
    quality = 11 if len(encoded) < _BEST_QUALITY_BELOW_BYTES else 6
    return _BROTLI + bytes(brotli.compress(encoded[1:], quality=quality))


def _decompress(data: bytes) -> bytes:
    stream = brotli.Decompressor()
    try:
        result: bytes = stream.process(data, output_buffer_limit=_MAX_ENCODED_BYTES)
    except brotli.error:
        raise BadData("The message does not decompress") from None
    if not stream.is_finished() or len(result) > _MAX_ENCODED_BYTES:
        raise BadData("The message is cut short, or expands past the limit")
    return result
