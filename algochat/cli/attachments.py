"""How commands take files for a task, and show and save the files that they get."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from algochat.attachment import File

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
