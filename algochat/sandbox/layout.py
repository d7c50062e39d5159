"""Decides what one command may do with each path.

A rule covers all that is below its path, and the deepest rule wins. Whatever the owner allows:

- Homes, secrets and keyrings are hidden.
- Configurations and scripts are read-only. So are a configuration's folder, a mind's directory and
  each folder that code is imported from, but for what the owner has named inside them.
- No folder or link on the way to any of these can be renamed or replaced. Otherwise one run could
  move a home, and the next run could read it.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from algochat.errors import BadInput
from algochat.own_files import folders_of, own_files
from algochat.sandbox.env_files import env_files, sets_a_secret
from algochat.sandbox.installed import (
    imported_paths,
    installed,
    linked_programs,
    program_folders,
    real,
)

WHERE_TO_WRITE = (
    'Give the command a folder of its own, as in `write = ["out"]` or a task\'s `directory ='
    ' "work"`. To let a task change a whole project, keep the agent\'s files in a folder inside it,'
    ' and set `directory = ".."`'
)

_MAX_LINKS = 40  # as many as Linux follows
_RUN_BY_GIT = (".git/config", ".git/hooks")  # outside the sandbox, when the owner next uses git


@dataclass(frozen=True)
class Access:
    """What the owner of a command allows it.

    Paths are absolute. None of them can open the agent's own files.
    """

    sandbox: bool = True
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()
    network: bool = True
    writes_directory: bool = True  # as well as reading it
    programs: frozenset[Path] = frozenset()  # whose installations it can read
    scripts: frozenset[Path] = frozenset()  # whose folders it can read


class Mode(Enum):
    """What a command may do with a path."""

    HIDE = "hide"
    READ = "read"
    WRITE = "write"


@dataclass(frozen=True)
class Layout:
    """The files and the network as one command will see them."""

    directory: Path
    network: bool
    rules: dict[Path, Mode]  # each path exists and goes through no link, and parents come first
    links: set[Path]  # the symbolic links that lead to readable paths

    def mode(self, path: Path) -> Mode | None:
        return _mode(self.rules, path)


def lay_out(directory: Path, access: Access) -> Layout:
    """Work out a command's layout. Raises BadInput if `access` asks for what it may not have."""
    start, user_home = real(directory), real(Path.home())
    fixed = {*own_files.unwritable(), *own_files.folders(), *_installations()}
    changeable = _existing(list(own_files.writable)) - _existing(fixed)
    # Links and .pth files that a command could have written must not make more paths readable.
    linked = {link for link in linked_programs() if not _passes_through(link, changeable)}
    software = installed({*access.programs, *linked})
    imported = imported_paths(path for path in software if not _passes_through(path, changeable))
    opened = {start, *_existing(access.write)}
    sources = {real(script).parent for script in access.scripts} | {
        path
        for path in imported
        if not _is_within(real(path), opened) and not _links_within(path, changeable)
    }
    needed = {*software, *access.scripts, *sources}
    readable = {path for path in needed if not user_home.is_relative_to(real(path))}

    rules = dict.fromkeys(_existing(readable), Mode.READ)
    rules[start] = Mode.WRITE if access.writes_directory else Mode.READ
    if user_home.is_relative_to(start):  # where a shell's start-up files and other keys are
        rules[start] = Mode.READ
        dotfiles = (path for path in user_home.glob(".*") if not path.is_symlink())
        rules = dict.fromkeys(dotfiles, Mode.HIDE) | rules
    rules |= dict.fromkeys(_existing(access.read), Mode.READ)
    rules |= dict.fromkeys(_existing(access.write), Mode.WRITE)

    _make_homes(rules)
    searched = {*opened, *sources, *access.read, Path(), *folders_of(own_files.configs)}
    in_files = {file for at in _existing(searched) if _mode(rules, at) for file in env_files(at)}
    for folder in program_folders(readable):
        in_files.update(env_files(folder, any_name=True))
    in_files.update(filter(sets_a_secret, linked))
    secret = {*own_files.unreadable(), *_session_sockets(), *in_files, *access.hide}
    git = {at / name for at, mode in rules.items() if mode is Mode.WRITE for name in _RUN_BY_GIT}
    guarded = {*secret, *fixed, *git, *own_files.named, directory, *access.read, *access.write}
    hidden = _existing(secret)
    rules = {path: mode for path, mode in rules.items() if not _is_within(path, hidden)}
    outermost = (path for path in hidden if hidden.isdisjoint(path.parents))
    rules |= {path: Mode.HIDE for path in outermost if _mode(rules, path)}
    with_links = {link.parent for path in guarded for link in _links_to(path)}
    for path in _existing({*fixed, *git, *with_links}):
        if _mode(rules, path) is Mode.WRITE:
            rules[path] = Mode.READ
    # A folder that has a rule of its own cannot be renamed.
    for path in _existing({*guarded, *rules}):
        rules |= {at: Mode.WRITE for at in (path, *path.parents) if _mode(rules, at) is Mode.WRITE}

    links = {link for path in (*readable, *access.read, *access.write) for link in _links_to(path)}
    layout = Layout(start, access.network, dict(sorted(rules.items())), links)
    _check(layout, access)
    return layout


def _check(layout: Layout, access: Access) -> None:
    for path in (*access.read, *access.write):
        if not os.access(path, os.F_OK):
            fix = "Make it, or take it out of `read` and `write`"
            raise BadInput("bad_sandbox", f"There is no {path}", fix)
    for path in (layout.directory, *access.read, *access.write, *access.programs, *access.scripts):
        if layout.mode(real(path)) in (None, Mode.HIDE):
            message = f"{path} is in a home, holds a secret or is hidden, so no command can use it"
            raise BadInput("bad_sandbox", message, "Keep the command's files somewhere else")
    for path in access.write:
        if layout.mode(real(path)) is not Mode.WRITE:
            message = f"{path} is or holds the agent's configuration or code, so it is read-only"
            raise BadInput("bad_sandbox", message, WHERE_TO_WRITE)


def _installations() -> set[Path]:
    """What any of the agent's commands is run from, such as a venv inside a task's folder."""
    folders = {script.parent for script in list(own_files.scripts)}
    return {folder.parent for folder in folders if (folder.parent / "pyvenv.cfg").exists()}


def _make_homes(rules: dict[Path, Mode]) -> None:
    """Create any missing home within reach, so that it can be hidden and cannot be planted."""
    for home in map(real, own_files.all_homes()):
        if _mode(rules, home):
            with suppress(OSError):  # and then the command cannot make it either
                home.mkdir(mode=0o700, parents=True, exist_ok=True)


def _session_sockets() -> list[Path]:
    """The sockets to hide. They lead to the keyring, and can start programs outside the sandbox."""
    buses = re.findall(r"path=([^,;]+)", os.environ.get("DBUS_SESSION_BUS_ADDRESS", ""))
    folders = (os.environ.get("XDG_RUNTIME_DIR"), "/run/user", "/run/dbus", "/run/systemd/private")
    return [Path(path) for path in (*buses, *folders) if path]


def _passes_through(path: Path, folders: set[Path]) -> bool:
    return _is_within(real(path), folders) or _links_within(path, folders)


def _links_within(path: Path, folders: set[Path]) -> bool:
    return any(_is_within(link, folders) for link in _links_to(path))


def _links_to(path: Path) -> list[Path]:
    """Each symbolic link that is followed on the way to a path."""
    links: list[Path] = []
    at, ahead = Path("/"), list(path.absolute().parts)
    while ahead and len(links) < _MAX_LINKS:
        step = Path(os.path.normpath(at / ahead.pop(0)))
        try:
            ahead[:0] = step.readlink().parts
            links.append(step)
        except OSError:  # it is no link
            at = step
    return links


def _mode(rules: dict[Path, Mode], path: Path) -> Mode | None:
    return next((rules[at] for at in (path, *path.parents) if at in rules), None)


def _is_within(path: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint((path, *path.parents))


def _existing(paths: Iterable[Path]) -> set[Path]:
    return {real(path) for path in paths if os.access(path, os.F_OK)}
