"""A scope matches names. This makes sure that a name leads where it seems to."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from algochat.own_files import own_files

if TYPE_CHECKING:
    from algochat.agent.tasks.call import Call

_CODE_SUFFIXES = frozenset(
    {".py", ".pyc", ".pth", ".so", ".js", ".cjs", ".mjs", ".ts", ".sh", ".bash", ".zsh"}
    | {".rb", ".pl", ".pm", ".php", ".lua", ".awk", ".ps1", ".jar"}
)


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


def check_paths(
    call: "Call", directory: Path, kinds: Mapping[str, object], scopes: Iterable[str]
) -> None:
    """Check the arguments of a task from a file, which works in `directory`. Raises Refused.

    `kinds` gives each argument's kind. Text that is part of a scope may be a path too.
    """
    values, scoped = dict(call.arguments), " ".join(scopes)
    for name, kind in kinds.items():
        if kind == "path" or (kind == "text" and f"{{{name}}}" in scoped):
            path = call.path(directory, values[name])
            if _is_own(path, directory):
                message = f"`{name}` takes in the agent's own files"
                raise call.refusal("private_path", message, "Name another path")
            if link := _link_out_of(path):
                call.path(directory, link.relative_to(directory))


def _is_own(path: Path, directory: Path) -> bool:
    fixed = (own for own in _real(own_files.unwritable()) if own.is_relative_to(directory))
    if any(_overlap(path, own) for own in (*_real(own_files.unreadable()), *fixed)):
        return True
    folders = _real(own_files.code)
    return any(_is_importable(path, at) for at in folders if at.is_relative_to(directory))


def _is_importable(path: Path, folder: Path) -> bool:
    """Whether a script in the folder would find this as a module, or as part of a package."""
    inside = [part.casefold() for part in path.parts[len(folder.parts) :]]
    if not inside or not _overlap(path, folder):
        return False
    is_package = (folder / path.parts[len(folder.parts)] / "__init__.py").exists()
    is_module = len(inside) == 1 or is_package or inside[1].startswith("__init__.")
    return inside[0] in ("__pycache__", "node_modules") or (
        is_module and path.suffix.casefold() in _CODE_SUFFIXES
    )


def _real(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in list(paths)]


def _overlap(one: Path, other: Path) -> bool:
    """Without regard to case, as on some file systems."""
    parts = zip(one.parts, other.parts, strict=False)
    return all(ours.casefold() == theirs.casefold() for ours, theirs in parts)


def _link_out_of(folder: Path) -> Path | None:
    """A link inside the folder that leads out of it, which a command might follow."""
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = Path(parent, name)
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                return path
    return None
