"""How commands take files for a task, and show and save the files that they get."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from algochat.cli.context import Context
from algochat.errors import BadInput
from algochat.files import expand

if TYPE_CHECKING:
    from algochat.attachment import File

MAX_FILES = 100  # read or saved at once. One result could hold thousands of empty ones.
_MAX_SHOWN_BYTES = 16 * 1024  # An MCP host truncates long results.


@dataclass(frozen=True)
class Attached:  # A file that was sent or received.
    name: str
    media_type: str
    size_bytes: int
    sha256: str
    text: str | None  # if it is UTF-8 of up to 16 KiB
    path: Path | None  # if it has just been saved

    @classmethod
    def of(cls, file: "File", path: Path | None = None) -> Self:
        text = None
        with suppress(UnicodeDecodeError):
            if len(file.data) <= _MAX_SHOWN_BYTES and b"\0" not in file.data:
                text = file.data.decode()
        return cls(file.name, file.media_type, len(file.data), file.sha256, text, path)

    def __str__(self) -> str:
        return f"{self.name} ({self.media_type}, {self.size_bytes:,} bytes)"


def attached(context: Context, pairs: Sequence[str]) -> dict[str, "File | list[File]"]:
    """The arguments that each NAME=PATH gives. NAME[]=PATH adds to a list."""
    if len(pairs) > MAX_FILES:
        raise BadInput("too_large", f"At most {MAX_FILES} files can be attached", "Send an archive")
    arguments: dict[str, Any] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        key = name.removesuffix("[]")
        is_free = key not in arguments or (key != name and isinstance(arguments[key], list))
        if not (key and path and is_free):
            fix = "Write NAME=PATH once for an argument, or NAME[]=PATH for each file of a list"
            raise BadInput("usage", "`attach` does not say which argument a file is for", fix)
        file = context.attachment(Path(path))
        arguments[key] = file if key == name else [*arguments.get(key, ()), file]
    return arguments


def check_folder(folder: Path | None) -> None:
    """Raises BadInput now, and not after a task has run, if files could not be saved there."""
    if folder and not (os.path.isdir(at := expand(folder)) and os.access(at, os.W_OK)):  # noqa: PTH112
        fix = "Give a folder that exists and can be written to"
        raise BadInput("bad_file", f"Cannot write to {folder}", fix)


def keep(value: object, folder: Path | None) -> list[Attached]:
    """Describe the files in a request or a result, and save them if there is a folder."""
    from algochat.attachment import replace_files

    files: list[File] = []
    replace_files(value, files.append)
    if folder and len(files) > MAX_FILES:
        message = f"There are {len(files):,} files, and at most {MAX_FILES} are saved"
        raise BadInput("too_large", message, "Have them sent as one archive")
    return [Attached.of(file, folder and file.save(folder)) for file in files]
