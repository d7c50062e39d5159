"""The files that the commands read and write."""

import os
from pathlib import Path

from algochat import BadInput
from algochat.cli import read_text
from council.reviewers import parse_diff
from council.rules.posts import MAX_POST_BYTES
from council.transcript import Transcript

MAX_TRANSCRIPT_BYTES = 256 << 20


def read_diff(path: Path) -> str:
    """Read and check a diff. It may mix encodings, so a byte that is not UTF-8 becomes U+FFFD."""
    diff = read_text(path, f"the diff {path}", MAX_POST_BYTES, errors="replace")
    parse_diff(diff)
    return diff


def read_transcript(path: Path) -> Transcript:
    return Transcript.from_json(read_text(path, "the transcript", MAX_TRANSCRIPT_BYTES))


def check_writable(path: Path, what: str, *others: Path | None) -> None:
    """Raises BadInput unless `path` can be written, and is none of the command's `others`."""
    try:
        overwrites = any(other and path.resolve() == other.resolve() for other in others)
        is_special = path.exists() and not path.is_file()
        usable = not overwrites and not is_special and path.parent.is_dir()
    except OSError:
        usable = False
    if not (usable and os.access(path.parent, os.W_OK)):
        fix = "Name a new file in a folder that exists and can be written to"
        raise BadInput("bad_file", f"Cannot keep {what} at {path}", fix)
