"""Finds files that set the agent's mnemonic or passphrase in a variable, so as to hide them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# These bound the search, which is made before every command. docs/sandbox.md states them.
_DEPTH = 3
_MAX_BYTES = 1 << 20
_HEAD_BYTES = 256  # a file with a NUL among these is a binary
_SKIPPED = (".git", "node_modules", "site-packages", "__pycache__")
_ENV_NAME = re.compile(r"\.env.*|.*\.env")
_NAME = re.compile(rf"{_ENV_NAME.pattern}|.*\.(sh|ya?ml|service)")

_ASSIGNMENT = re.compile(
    rb"""ALGOCHAT_(?:MNEMONIC|PASSPHRASE)["']?\]?[ \t]*(?P<sign>:?=|:[- \t])[ \t]*(?=\S)"""
)
# As in fish and csh, and in a call such as setdefault("NAME", "value").
_OTHER_FORMS = re.compile(
    rb"""\bset(?:env)?(?:[ \t]+-\S{1,20}){0,8}[ \t]+ALGOCHAT_(?:MNEMONIC|PASSPHRASE)[ \t]+"""
    rb"""(?!\$\w+(?:[\s;]|\Z))[^\s(]"""
    rb"""|ALGOCHAT_(?:MNEMONIC|PASSPHRASE)["'][ \t]*,\s*[a-z]{0,2}["']{1,3}(?!ALGOCHAT_)[^"']"""
)
# Such a value only says where the secret comes from. In a .env file it may be the secret itself.
_REFERENCE = rb"""\$(?:[A-Za-z_]\w*|\{\w+\}|\([^()\n]*\)|\{\{[^{}\n]*\}\})"""
_WHOLE_WORD = re.compile(rb"""(?:"%b"|%b["']?)(?:[\s;]|\Z)""" % (_REFERENCE, _REFERENCE))
_WHOLE_LINE = re.compile(rb"""(["']?)%b\1(?:[ \t]+#|[ \t\r]*$)""" % _REFERENCE, re.M)


def env_files(folder: Path, depth: int = _DEPTH, *, any_name: bool = False) -> Iterator[Path]:
    """The files that set a secret, in the folder and up to `depth` levels below it.

    `any_name` is for a folder of programs, and does not apply to the folders below it.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if depth and entry.name not in _SKIPPED:
                    yield from env_files(Path(entry), depth - 1)
            elif (any_name or _NAME.fullmatch(entry.name)) and sets_a_secret(entry):
                yield Path(entry)


def sets_a_secret(path: Path | os.DirEntry[str]) -> bool:
    text = _text_of(path)
    for found in _ASSIGNMENT.finditer(text):
        reference = _WHOLE_WORD if found["sign"] == b"=" else _WHOLE_LINE  # the latter as in YAML
        if _ENV_NAME.fullmatch(path.name) or not reference.match(text, found.end()):
            return True
    return b"ALGOCHAT_" in text and bool(_OTHER_FORMS.search(text))


def _text_of(path: Path | os.DirEntry[str]) -> bytes:
    with suppress(OSError):
        if path.is_file():  # and not a pipe, which would never open
            with open(path, "rb") as file:  # noqa: PTH123
                if b"\0" not in (head := file.read(_HEAD_BYTES)):
                    return head + file.read(_MAX_BYTES - _HEAD_BYTES)
    return b""
