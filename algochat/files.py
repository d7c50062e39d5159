"""Reads users' files, and writes files that only their owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from algochat import terminal
from algochat.errors import BadInput


def expand(path: str | os.PathLike[str]) -> Path:
    """The path with a leading ~ replaced by the user's home folder."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  pathlib's raises for an unknown user


def make_private_directory(path: Path) -> None:
    if not path.is_dir():
        make_private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def write_private(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Write all of a file or none. Without `replace`, raises FileExistsError if there is one."""
    with private_file(path, replace=replace) as file:
        file.write(data)


@contextmanager
def private_file(path: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """As `write_private`, for what is written piece by piece. It appears when the block ends."""
    import tempfile  # slow to import, and `--help` needs this module

    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else _put_new)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    # Sync the folder where that is possible, so that the file's name survives a power cut too.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _put_new(draft: str, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:  # FAT has no hard links. Taking the name fails too if there is such a file.
        path.touch(mode=0o600, exist_ok=False)
        Path(draft).replace(path)


@contextmanager
def explained(action: str, fix: str) -> Iterator[None]:
    """Turn an OSError into a BadInput that says "Cannot `action`", with this `fix`."""
    try:
        yield
    except OSError as error:
        raise BadInput("bad_file", f"Cannot {action}: {error.strerror or error}", fix) from None


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    """Read a user's file, or standard input for `-`. Raises BadInput.

    Errors name `what` and never the path, since people pass a secret in place of a path by mistake.
    """
    with explained(f"read {what}", "Give the path of a file that you can read"):
        if str(path) == "-":
            data = terminal.read_input(what, limit + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limit + 1)
    if len(data) > limit:
        raise BadInput(
            "too_large", f"Cannot read {what}: it is over {limit:,} bytes", "Give a smaller one"
        )
    return data


def read_text(path: Path, what: str, limit: int, *, errors: str = "strict") -> str:
    """As `read_bytes`, for UTF-8 text."""
    data = read_bytes(path, what, limit)
    try:
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise BadInput(
            "bad_file", f"Cannot read {what}: it is not UTF-8", "Save it as UTF-8"
        ) from None


def write_text(path: Path, text: str) -> None:
    """Write a file that only its owner can read. Raises BadInput."""
    with explained(f"write {path}", "Choose a path in a folder that exists and can be written to"):
        write_private(path, text.encode())
