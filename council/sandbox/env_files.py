"""Finds the files from which the agent's phrase or passphrase may have been put in a variable."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# These bound the search, which is made before every command. docs/sandbox.md states them.
_DEPTH = 3
_MAX_BYTES = 1 << 20
_SKIPPED = (".git", "node_modules", "site-packages", "__pycache__")
_NAME = re.compile(r"\.env.*|.*\.(env|sh|ya?ml|service)")
# A value that starts with $ only says where the secret comes from.
_SETS_A_SECRET = re.compile(rb"""ALGOCHAT_(MNEMONIC|PASSPHRASE)["']?[ \t]*(=|: )[ \t]*"?[^\s"$]""")


def env_files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    """Those in the folder, and in the folders up to `depth` levels below it."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if depth and entry.name not in _SKIPPED:
                    yield from env_files(Path(entry), depth - 1)
            elif _NAME.fullmatch(entry.name) and _sets_a_secret(Path(entry)):
                yield Path(entry)


def _sets_a_secret(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # and not a pipe, which would never open
            with path.open("rb") as file:
                return bool(_SETS_A_SECRET.search(file.read(_MAX_BYTES)))
    return False
