"""Turns the parts of an A2A message into text, JSON and files, and those into parts.

A part may hold a URL. It stays a `Link`, and nothing here fetches it.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.struct_pb2 import Value

from algochat.attachment import File, received, take_out_files
from algochat.errors import BadData

JSON = "application/json"
MAX_DEPTH = 24  # Protobuf nests up to 100 messages, and each level of JSON takes three.
_EXACT = 2**53  # A2A holds each number as a double, which has no room for every larger integer.


@dataclass(frozen=True)
class Link:
    """A file that a part gives by its URL."""

    url: str
    name: str
    media_type: str


@dataclass(frozen=True)
class Content:
    """What some parts hold, by kind, in their order."""

    texts: list[str] = field(default_factory=list)
    data: list[Any] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)


def read_parts(parts: Iterable[Part]) -> Content:
    """Raises BadData for a number that JSON cannot hold."""
    content = Content()
    for part in parts:
        match part.WhichOneof("content"):
            case "text":
                content.texts.append(part.text)
            case "data":
                content.data.append(_to_json(part.data))
            case "raw":
                content.files.append(received(part.filename, part.raw, part.media_type))
            case "url":
                content.links.append(Link(part.url, part.filename, part.media_type))
    return content


def to_parts(value: Any) -> list[Part]:
    """The parts for a text, a file, or JSON.

    Each file inside JSON is a part of its own, and leaves `{"file": its name}` in its place. JSON
    that a data part would change or cannot hold goes as text, with the media type of JSON.
    """
    if isinstance(value, str):
        return [Part(text=value)]
    if isinstance(value, File):
        return [Part(raw=value.data, filename=value.name, media_type=value.media_type)]
    rest, files = take_out_files(value)
    return [_json_part(rest), *(part for file in files for part in to_parts(file))]


def _json_part(value: Any) -> Part:
    with suppress(ParseError, OverflowError, BadData):
        if (
            not _is_deeper(value, MAX_DEPTH)
            and _to_json(data := ParseDict(value, Value())) == value
        ):
            return Part(data=data, media_type=JSON)
    return Part(text=json.dumps(value), media_type=JSON)


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not depth or any(_is_deeper(item, depth - 1) for item in items)


def _to_json(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return {key: _to_json(item) for key, item in value.struct_value.fields.items()}
        case "list_value":
            return list(map(_to_json, value.list_value.values))
        case "number_value":
            return _to_number(value.number_value)
        case "string_value":
            return value.string_value
        case "bool_value":
            return value.bool_value
    return None


def _to_number(number: float) -> int | float:
    """Give a whole number back as an integer, since 3 arrives as 3.0."""
    if not -float("inf") < number < float("inf"):
        raise BadData(f"A data part holds {number}, which is not JSON")
    return int(number) if number.is_integer() and abs(number) < _EXACT else number
