"""Runs a command under bubblewrap, with its own view of the files and its own processes.

Landlock alone would not do. It cannot hide one folder inside another that is open, and it leaves a
command able to change a file's mode and, as root, to read its parent's environment.
"""

import ctypes
import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from algochat.errors import BadInput
from algochat.sandbox.installed import real
from algochat.sandbox.layout import Layout, Mode

PROGRAM = "bwrap"
FIX = "Install bubblewrap (`apt install bubblewrap`), and allow it user namespaces"

_TMP, _TMPDIR = Path("/tmp"), Path("/var/tmp")
_CACHES = (".cache", ".npm")  # in the user's home. Many programs fail if they cannot write there.

# From linux/landlock.h and linux/prctl.h.
_CREATE_RULESET, _RESTRICT_SELF, _ASK_FOR_VERSION = 444, 446, 1
_FIRST_VERSION_WITH_SCOPES = 6
_ONLY_SCOPE_ABSTRACT_SOCKETS = struct.pack("=QQQ", 0, 0, 1)
_SET_NO_NEW_PRIVS = 38


@contextmanager
def launcher(layout: Layout) -> Iterator[list[str]]:
    """The words that go before the command. Raises BadInput."""
    if not (program := shutil.which(PROGRAM, path=os.defpath) or shutil.which(PROGRAM)):
        raise BadInput("no_sandbox", "bubblewrap is not installed", FIX)
    bus = os.environ.get("DBUS_SESSION_BUS_ADDRESS", "")
    can_close = can_close_abstract_sockets()  # which loads the C library before the fork
    if layout.network and "abstract=" in bus and not can_close:
        message = "This kernel cannot keep a command from the session's bus, and so the keyring"
        raise BadInput("no_sandbox", message, "Use Linux 6.12 or newer, or set `network = false`")
    yield [
        *(program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
        *(["--share-net"] if layout.network else []),
        *_mounts(layout),
        *("--setenv", "TMPDIR", str(_TMPDIR), "--chdir", str(layout.directory), "--"),
    ]


def can_close_abstract_sockets() -> bool:
    return bool(_syscall(_CREATE_RULESET, 0, 0, _ASK_FOR_VERSION) >= _FIRST_VERSION_WITH_SCOPES)


def before_exec() -> None:
    """Close the sockets that have a name but no file, as a session's bus or a display may.

    They come with the network, so bubblewrap leaves them open. This runs in the forked child.
    """
    if can_close_abstract_sockets():
        scope = _ONLY_SCOPE_ABSTRACT_SOCKETS
        ruleset = _syscall(_CREATE_RULESET, scope, len(scope), 0)
        _libc().prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_long, (1, 0, 0, 0)))
        if _syscall(_RESTRICT_SELF, ruleset, 0):
            raise OSError(ctypes.get_errno(), "Landlock refused the rule")


def _syscall(*values: int | bytes) -> int:
    return int(_libc().syscall(*(ctypes.c_long(v) if isinstance(v, int) else v for v in values)))


@cache
def _libc() -> ctypes.CDLL:
    """Load the C library on first use, since Windows has none and imports this module too."""
    return ctypes.CDLL(None, use_errno=True)


def _mounts(layout: Layout) -> list[str]:
    rules, user_home = layout.rules, real(Path.home())
    caches = [user_home / name for name in _CACHES if not layout.mode(user_home / name)]
    mounts = {path: ["--tmpfs"] for path in (_TMP, _TMPDIR, *caches)}
    # A write beside an open folder must fail. It must not land in the private /tmp and be lost.
    under_tmp = (path for path in (*rules, *caches) if _TMP in path.parents)
    empty = {at for path in under_tmp if not layout.mode(at := Path(*path.parts[:3]))}
    empty |= {path for path, mode in rules.items() if mode is Mode.HIDE and path.is_dir()}
    for path, mode in rules.items():
        source = os.devnull if mode is Mode.HIDE else str(path)
        mounts[path] = ["--bind" if mode is Mode.WRITE else "--ro-bind", source]
    mounts |= {path: ["--tmpfs"] for path in empty}
    links = (link for link in layout.links if layout.mode(link) in (None, Mode.HIDE))
    mounts |= {link: ["--symlink", str(link.readlink())] for link in links}
    mounts = {path: how for path, how in mounts.items() if not path.is_relative_to("/proc")}
    mounts |= {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"]}

    read_only = empty if Path("/") in rules else {*empty, Path("/")}
    if os.geteuid() == 0:  # root needs no capability to change the kernel's settings
        read_only.add(Path("/proc"))
    return [
        *(word for path, how in sorted(mounts.items()) for word in (*how, str(path))),
        *(word for path in sorted(read_only) for word in ("--remount-ro", str(path))),
    ]
