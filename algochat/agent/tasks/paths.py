"""A scope matches names. This makes sure that a name leads where it seems to."""

import os
from pathlib import Path, PurePath


def confined(root: str | os.PathLike[str], relative: str | os.PathLike[str]) -> Path | None:
    """`root / relative`, or None if it leaves the root or goes through a link.

    Even a link that stays within the root may lead to what the grant does not cover.
    """
    base, name = Path(root).resolve(), PurePath(relative)
    if name.anchor or ".." in name.parts or "\0" in str(name):
        return None
    path = base / name
    return path if Path(os.path.realpath(path)) == path and not path.is_symlink() else None
