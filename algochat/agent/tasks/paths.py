"""Keeps a task's path inside its folder. A scope only matches the name, and cannot see links."""

import os
import stat
from contextlib import suppress
from pathlib import Path, PurePath


def confined(root: str | os.PathLike[str], relative: str | os.PathLike[str]) -> Path | None:
    """`root / relative`, or None if it leaves the root, goes through a link or cannot be checked.

    Even a link that stays within the root may lead to what the grant does not cover.
    """
    base, name = Path(root).resolve(), PurePath(relative)
    if name.anchor or ".." in name.parts or "\0" in str(name):
        return None
    path = base / name
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISLNK(path.lstat().st_mode):
                return None
        return path if Path(os.path.realpath(path)) == path else None
    except (OSError, UnicodeError):  # as for a name that is too long
        return None
