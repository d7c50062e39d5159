"""Tells the owner of a command that failed what the sandbox may have had to do with it."""

import os
import re

from algochat.cli import own_files
from council.sandbox.installed import real
from council.sandbox.layout import Layout, Mode

_PATH = re.compile(r"(?<![\w/.])(?:\.\.)?/[^\s'\"`:,()\u2018\u2019]+")
_REFUSED_A_WRITE = re.compile("read-only file system|EROFS|resource busy|not permitted", re.I)
_LAST_CHARACTERS = 2000


def advise(layout: Layout, said: str) -> str:
    """For the owner's log alone, since it tells which files there are outside the sandbox."""
    said = said[-_LAST_CHARACTERS:]
    if _REFUSED_A_WRITE.search(said):
        scripts = [path for path in list(own_files.scripts) if path.parent == layout.directory]
        why = (
            f" {layout.directory} is read-only, as it holds {min(scripts).name}." if scripts else ""
        )
        return f"The sandbox may have refused a write.{why} Name a folder for it in `write`."
    for name in _PATH.findall(said):
        path = real(layout.directory / name)
        if layout.mode(path) is Mode.HIDE:
            return f"The sandbox hides {path}."
        if layout.mode(path) is None and os.access(path, os.F_OK):
            return f"The sandbox does not show {path}. Name it in `read` or `write`."
    return "It ran in a sandbox. Name any other files that it needs in `read` or `write`."
