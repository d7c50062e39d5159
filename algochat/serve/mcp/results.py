"""Turns a tool's result into its task's. It does no I/O, so no link is ever followed."""

import mimetypes
from base64 import b64decode
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mcp import types
from pydantic_core import from_json, to_json

from algochat import File
from algochat.attachment import received

MAX_ITEMS = 100  # files, and links
_WRAPPERS = {"result", "content"}  # the keys under which servers repeat a text


@dataclass(frozen=True)
class ToolResult:  # The result of a task that calls an MCP server's tool.
    text: str = ""
    data: Any = None  # its structured content
    files: list[File] = field(default_factory=list)
    links: list[str] = field(default_factory=list)  # URIs that it gave, which nobody has fetched
    cut: bool = False  # something was left out, for want of room


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(part.text for part in result.content if isinstance(part, types.TextContent))


def read_result(result: types.CallToolResult, room: int) -> ToolResult:
    """As much of it as fits in `room` bytes. Raises ValueError for a file that is not base64."""
    files = [file for part in result.content if (file := _file(part))]
    links = [str(part.uri) for part in result.content if isinstance(part, types.ResourceLink)]
    text, data = text_of(result), result.structured_content
    # Most servers say everything twice, and each byte costs a fee.
    if isinstance(data, dict) and list(data.values()) == [text] and data.keys() <= _WRAPPERS:
        data = None
    with suppress(ValueError):
        if data is not None and from_json(text) == data:
            text = ""
    is_cut = max(len(files), len(links)) > MAX_ITEMS
    return _fitted(ToolResult(text, data, files[:MAX_ITEMS], links[:MAX_ITEMS], is_cut), room)


def _file(part: types.ContentBlock) -> File | None:
    match part:
        case types.ImageContent() | types.AudioContent():
            name = part.type + (mimetypes.guess_extension(part.mime_type) or "")
            return received(name, b64decode(part.data, validate=True), part.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as inner):
            return received(str(inner.uri), inner.text.encode(errors="replace"), inner.mime_type)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return received(str(blob.uri), b64decode(blob.blob, validate=True), blob.mime_type)
    return None


def _fitted(whole: ToolResult, room: int) -> ToolResult:
    """Keep the start of the text, and then whichever of the rest still fits whole."""

    def is_over(result: ToolResult) -> bool:
        return len(to_json(result, inf_nan_mode="null")) > room

    if not is_over(whole):
        return whole
    text = whole.text[:room]
    if not text and whole.data is not None and is_over(ToolResult(data=whole.data)):
        text = to_json(whole.data, inf_nan_mode="null").decode()[:room]
    size = bisect_left(range(len(text) + 1), True, key=lambda n: is_over(ToolResult(text[:n])))
    kept = ToolResult(text[: size - 1], cut=True)
    if not is_over(more := replace(kept, data=whole.data)):
        kept = more
    for file in whole.files:
        if len(file.data) < room and not is_over(more := replace(kept, files=[*kept.files, file])):
            kept = more
    return kept if is_over(more := replace(kept, links=whole.links)) else more
