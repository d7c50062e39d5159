"""Tells the owner of a command that failed what the sandbox may have had to do with it."""

import os
import re
import sys
from pathlib import Path

from algochat.own_files import folders_of, own_files
from algochat.sandbox.installed import real
from algochat.sandbox.layout import WHERE_TO_WRITE, Layout, Mode

_PATH = re.compile(r"(?<![\w/.])(?:\.\.)?/[^\s'\"`:,()\u2018\u2019]+")
_REFUSED_A_WRITE = re.compile("read-only file system|EROFS|resource busy|not permitted", re.I)
_LAST_CHARACTERS = 2000


def why_read_only(layout: Layout) -> str | None:
    """Why the directory is read-only and what to do, if the configuration does not show why."""
    directory = layout.directory
    if layout.mode(directory) is not Mode.READ:
        return None
    if directory in map(real, folders_of(own_files.configs)):
        return None
    if directory in (real(Path(folder)) for folder in sys.path):
        cause = "the agent's Python imports from it (it is on `sys.path`)"
        fix = (
            "Take it out of PYTHONPATH, start the agent with `algochat` and not `python -m`, or"
            " install the agent in a venv where the project is not editable"
        )
    elif directory in map(real, {*own_files.code, *own_files.minds}):
        cause = "a mind or another command runs code from it"
        fix = "Move that code to a folder of its own"
    else:
        return None
    return (
        f"The sandbox keeps {directory} read-only, because {cause}. {fix}."
        " Or name what may change inside it in `write`."
    )


def advise(layout: Layout, said: str) -> str:
    """Guess from a command's output what it lacked. Only log this: it names hidden files."""
    said = said[-_LAST_CHARACTERS:]
    if _REFUSED_A_WRITE.search(said):
        if layout.mode(layout.directory) is Mode.READ:
            usual = f"The sandbox keeps {layout.directory} read-only. {WHERE_TO_WRITE}."
            return why_read_only(layout) or usual
        return (
            "The sandbox may have refused a write. Name a folder for it in `write`. The agent's"
            " files, its scripts and their folders stay read-only. So does a file that a check, a"
            " mind or an interpreter is given, unless that table has the file itself in `write`."
        )
    for name in _PATH.findall(said):
        path = real(layout.directory / name)
        if layout.mode(path) is Mode.HIDE:
            return f"The sandbox hides {path}."
        if layout.mode(path) is None and os.access(path, os.F_OK):
            return f"The sandbox does not show {path}. Name it in `read` or `write`."
    return "It ran in a sandbox. Name any other files that it needs in `read` or `write`."
