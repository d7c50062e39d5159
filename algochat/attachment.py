"""A file that travels between agents: its bytes, its name and its type.

A name is someone else's text, so it is made safe when the `File` is made. No `File` has a name that
could leave a folder, on any system.
"""

import hashlib
import itertools
import mimetypes
import os
import re
import unicodedata
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic_core import CoreSchema, SchemaSerializer, core_schema

from algochat.errors import BadInput
from algochat.files import expand, explained, read_bytes, write_private
from algochat.text import is_plain

MAX_FILE_BYTES = 1 << 20
MARK, VERSION = "algochat_file", 1  # the key that marks a file in JSON, and its value

_MAX_NAME_BYTES = 200  # File systems take 255, and `save` may add a number.
_MAX_SUFFIX_CHARACTERS = 16
_ANY_TYPE = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_NOT_ON_WINDOWS = '<>:"|?*'
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|COM\d|LPT\d|CONIN\$|CONOUT\$) *(\.|$)", re.IGNORECASE)
# Python 3.11's table lacks these.
_MORE_TYPES = {".md": "text/markdown", ".webp": "image/webp", ".toml": "application/toml"}
_MORE_TYPES |= {".yaml": "application/yaml", ".yml": "application/yaml", ".gz": "application/gzip"}


@dataclass(frozen=True)
class File:
    """Bytes with a name and a media type, for a message, a task's argument or a result.

    `name` is made safe to join to a folder. `media_type` is guessed from it unless one is given.
    In a file that was received, both are only the sender's word.
    """

    name: str
    data: bytes = field(repr=False)
    media_type: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.data, bytes)):
            fix = 'Write File("notes.txt", text.encode()), or File.read(path)'
            raise BadInput("bad_content", "A file has a name that is text, and bytes", fix)
        object.__setattr__(self, "name", _safe_name(self.name))
        if not (media_type := _media_type(self.media_type or _guess_type(self.name))):
            fix = 'Write it like "text/csv", or leave it out'
            raise BadInput("bad_content", f"{self.media_type!a:.80} is not a media type", fix)
        object.__setattr__(self, "media_type", media_type)

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, media_type: str = "") -> Self:
        """The file at this path, of up to 1 MiB. Raises BadInput."""
        path = expand(path)
        data = read_bytes(path.absolute(), "the attached file", MAX_FILE_BYTES)
        return cls(path.name, data, media_type)

    @property
    def sha256(self) -> str:
        """The hash of the bytes, in hex."""
        return hashlib.sha256(self.data).hexdigest()

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write it into a folder, for its owner alone, and return its path. Raises BadInput.

        Nothing is overwritten, and no link is followed. If the name is taken, it gets a number,
        unless that file has the same bytes.
        """
        name, folder = PurePosixPath(self.name), expand(folder)
        with explained(f"write to {folder}", "Give a folder that exists and can be written to"):
            for number in itertools.count(1):
                path = folder / (name if number == 1 else f"{name.stem}-{number}{name.suffix}")
                with suppress(FileExistsError):
                    if not os.path.lexists(path):
                        write_private(path, self.data, replace=False)
                        break
                if self._is_at(path):
                    break
        return path

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError):
            if not path.is_symlink() and path.is_file() and path.stat().st_size == len(self.data):
                return path.read_bytes() == self.data
        return False

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        return _SCHEMA


def received(name: str, data: bytes, media_type: object) -> File:
    """A file as someone else has described it. A malformed type does not cost the file."""
    return File(name, data, _media_type(media_type) or "")


def with_files(value: Any) -> Any:
    """Parsed JSON, with a `File` in place of each object that is marked as one."""
    if isinstance(value, dict):
        if value.get(MARK) == VERSION:
            with suppress(ValueError):
                return _from_fields(value)
        return {key: with_files(item) for key, item in value.items()}
    return list(map(with_files, value)) if isinstance(value, list) else value


def replace_files(value: Any, change: Callable[[File], object]) -> Any:
    """Dicts and lists, with `change(file)` in place of each `File` in them."""
    if isinstance(value, dict):
        return {key: replace_files(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_files(item, change) for item in value]
    return change(value) if isinstance(value, File) else value


def take_out_files(value: Any) -> tuple[Any, list[File]]:
    """The value with `{"file": its name}` in place of each `File` in it, and those files."""
    files = []

    def take_out(file: File) -> object:
        files.append(file)
        return {"file": file.name}

    return replace_files(value, take_out), files


def _safe_name(given: str) -> str:
    """One part of a path that is no device, option or hidden file. A safe name stays as it is."""
    name = given.replace("\\", "/").rpartition("/")[2]
    # It is cut first, since the time to compose a run of accents grows with its square.
    name = unicodedata.normalize("NFC", name[:255] + name[255:][-32:])
    name = "".join(c if is_plain(c) and c not in _NOT_ON_WINDOWS else "_" for c in name)
    # Some programs read a wide dot as a dot, so the checks are made on the plainest form.
    while (short := _shorten(name.strip()).rstrip(". ")) != name:
        name = short
    plainest = unicodedata.normalize("NFKC", name)
    if plainest.startswith((".", "-", "~")) or _DEVICE.match(plainest):
        return _safe_name(f"_{name}")
    return name or "file"


def _shorten(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    ending = dot + suffix if stem and len(suffix) <= _MAX_SUFFIX_CHARACTERS else ""
    start = name.removesuffix(ending).encode()[: _MAX_NAME_BYTES - len(ending.encode())]
    return start.decode(errors="ignore") + ending


def _media_type(text: object) -> str | None:
    """The type in lower case, without any parameters, or None if it is malformed."""
    plain = text.partition(";")[0].strip().lower() if isinstance(text, str) else ""
    return plain if _MEDIA_TYPE.fullmatch(plain) else None


def _guess_type(name: str) -> str:
    return _types().get(PurePosixPath(name).suffix.lower(), _ANY_TYPE)


@cache
def _types() -> dict[str, str]:
    """Python's own table and not the system's, so that a guess does not depend on the machine."""
    return mimetypes.MimeTypes().types_map[True] | _MORE_TYPES


def _to_fields(file: File) -> dict[str, object]:
    data = b64encode(file.data).decode()
    return {MARK: VERSION, "name": file.name, "media_type": file.media_type, "base64": data}


def _from_fields(fields: Any) -> File:
    if isinstance(fields, File):
        return fields
    match fields:
        case {"name": str(name), "base64": str(data)} if fields.get(MARK, VERSION) == VERSION:
            return received(name, b64decode(data, validate=True), fields.get("media_type"))
    raise ValueError("it is not a file, which has a `name` and `base64`")


def _field(schema: CoreSchema, *, required: bool) -> core_schema.TypedDictField:
    return core_schema.typed_dict_field(schema, required=required)


_FIELDS = core_schema.typed_dict_schema(
    {
        MARK: _field(core_schema.literal_schema([VERSION]), required=False),
        "name": _field(core_schema.str_schema(), required=True),
        "media_type": _field(core_schema.str_schema(), required=False),
        "base64": _field(core_schema.str_schema(), required=True),
    }
)
_AS_JSON = core_schema.plain_serializer_function_ser_schema(
    _to_fields, return_schema=_FIELDS, when_used="json"
)
_SCHEMA = core_schema.no_info_plain_validator_function(
    _from_fields, json_schema_input_schema=_FIELDS, serialization=_AS_JSON
)
# This is how pydantic writes a file that it finds in a dict or a list, where no type announces it.
File.__pydantic_serializer__ = SchemaSerializer(_SCHEMA)  # type: ignore[attr-defined]
