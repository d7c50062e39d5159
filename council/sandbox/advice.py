"""Tells the owner of a command that failed what the sandbox may have had to do with it."""

import os
import re

from council.sandbox.installed import real
from council.sandbox.layout import WHERE_TO_WRITE, Layout, Mode

_PATH = re.compile(r"(?<![\w/.])(?:\.\.)?/[^\s'\"`:,()\u2018\u2019]+")
_REFUSED_A_WRITE = re.compile("read-only file system|EROFS|resource busy|not permitted", re.I)
_LAST_CHARACTERS = 2000


def advise(layout: Layout, said: str) -> str:
    """For the owner's log alone, since it tells which files there are outside the sandbox."""
    said = said[-_LAST_CHARACTERS:]
    if _REFUSED_A_WRITE.search(said):
        if layout.mode(layout.directory) is Mode.READ:
            return f"The sandbox keeps {layout.directory} read-only. {WHERE_TO_WRITE}."
        return (
            "The sandbox may have refused a write. Name a folder for it in `write`. The agent's"
            " files, its scripts and their folders stay read-only."
        )
    for name in _PATH.findall(said):
        path = real(layout.directory / name)
        if layout.mode(path) is Mode.HIDE:
            return f"The sandbox hides {path}."
        if layout.mode(path) is None and os.access(path, os.F_OK):
            return f"The sandbox does not show {path}. Name it in `read` or `write`."
    return "It ran in a sandbox. Name any other files that it needs in `read` or `write`."
