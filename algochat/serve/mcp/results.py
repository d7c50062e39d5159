"""Turns a tool's result into its task's. It does no I/O, so no link is ever followed."""

import mimetypes
from base64 import b64decode
from contextlib import suppress

from mcp import types
from pydantic_core import from_json

from algochat import File
from algochat.attachment import received
from algochat.serve.results import Output, fitted

_WRAPPERS = {"result", "content"}  # the keys under which servers repeat a text


def text_of(result: types.CallToolResult) -> str:
    return "\n".join(part.text for part in result.content if isinstance(part, types.TextContent))


def read_result(result: types.CallToolResult, room: int) -> Output:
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
    return fitted(Output(text, data, files, links), room)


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
