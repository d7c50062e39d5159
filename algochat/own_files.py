"""The files that belong to this process's agents, which no task or command may reach.

A file is recorded at the place where it is first used: a home when an agent is given it, and a
configuration when it is read. The path check and the sandbox both work from this one record, so
they also know of a home that only a Python program has named.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from platformdirs import user_data_path

from algochat.files import expand

INTERPRETER = re.compile(r"(ba|da|z|k|fi|c|tc)?sh|python[\d.]*|node|perl|ruby|php|pwsh|su")
_INSTEAD_OF_A_SCRIPT = re.compile(r"-[A-Za-z]*c|-e|-m")  # code or a module comes next
_KEYRINGS = ("keyrings", "kwalletd", "python_keyring")  # folders beside the default home


@dataclass(frozen=True)
class OwnFiles:
    """The record of those files. Links are not resolved, since a link needs guarding too."""

    homes: set[Path] = field(default_factory=set)
    secrets: set[Path] = field(default_factory=set)  # phrases, passphrases and pre-shared keys
    configs: set[Path] = field(default_factory=set)
    scripts: set[Path] = field(default_factory=set)  # and other files that a command relies on
    code: set[Path] = field(default_factory=set)  # folders that a script imports from
    minds: set[Path] = field(default_factory=set)  # folders that a command mind runs in
    writable: set[Path] = field(default_factory=set)  # where any command's table lets it write
    named: set[Path] = field(default_factory=set)  # any path in a configuration

    def unreadable(self) -> set[Path]:
        """Return every path that holds or unlocks a key, whether or not this process used it."""
        homes = self.all_homes()
        inside = (path for home in homes for name in ("*", "*/*") for path in home.glob(name))
        return {
            *homes,
            *filter(os.path.islink, inside),  # such as a key on another disk
            *_absolute(self.secrets),
            *_variables("ALGOCHAT_MNEMONIC_FILE", "ALGOCHAT_PASSPHRASE_FILE"),
            *(user_data_path() / name for name in _KEYRINGS),
            expand("~/Library/Keychains"),
        }

    def all_homes(self) -> set[Path]:
        default = user_data_path("algochat", appauthor=False)
        named = _variables("ALGOCHAT_HOME", "ALGOCHAT_LOCALNET_DIR")
        return {default, *named, *_absolute(self.homes)}

    def unwritable(self) -> set[Path]:
        """The configurations, the scripts, and the Python that runs the agent."""
        packages = Path(__file__).parents[1]
        python = map(Path, (sys.prefix, sys.base_prefix))
        return _absolute(
            {*self.configs, *self.scripts, *python, packages / "algochat", packages / "council"}
        )

    def folders(self) -> set[Path]:
        """Return the folders where a new file could be read as configuration or run as code."""
        return _absolute({*folders_of(self.configs), *self.code, *self.minds, *map(Path, sys.path)})


own_files = OwnFiles()


def scripts_of(command: Sequence[str], directory: Path) -> set[Path]:
    """The program of a command that runs in `directory`, and the file after each interpreter."""
    found = {find_program(command[0], directory)} | set(
        _interpreted_files(command, directory.absolute())
    )
    return {path for path in found if path}


def named_files(command: Sequence[str], directory: Path, *, every: bool) -> set[Path]:
    """The existing files that a command names and might run, or with `every` all that it names.

    It might run a file that is executable, or that comes anywhere after an interpreter.
    """
    found = set()
    for before, word in pairwise(_words(command)):
        every |= bool(INTERPRETER.fullmatch(Path(before).name))
        if before not in (">", ">>"):  # A shell writes to the file after these.
            paths = (directory.absolute() / name for name in (word, word.partition("=")[2]))
            files = filter(os.path.isfile, paths)
            found |= {file for file in files if every or os.access(file, os.X_OK)}
    return found


def folders_of(files: Iterable[Path]) -> set[Path]:
    """For a link, both the folder that it is in and the one that it leads to."""
    return {Path(at).parent for file in list(files) for at in (file, os.path.realpath(file))}


def find_program(program: str, directory: Path) -> Path | None:
    is_path = os.sep in program or "/" in program  # Windows takes either separator
    found = shutil.which(directory.absolute() / program if is_path else program)
    return Path(found).absolute() if found else None


def _interpreted_files(command: Sequence[str], directory: Path) -> Iterator[Path]:
    awaits_script = False
    for before, word in pairwise(_words(command)):
        awaits_script |= bool(INTERPRETER.fullmatch(Path(before).name))
        # Unlike pathlib's, this does not raise for a very long word.
        if awaits_script and os.path.isfile(directory / word):  # noqa: PTH113
            yield directory / word
            awaits_script = False
        # An option may have a value, as in `python -W ignore`.
        is_option = word.startswith("-") or before.startswith("-")
        awaits_script &= is_option and not _INSTEAD_OF_A_SCRIPT.fullmatch(word)


def _words(command: Sequence[str]) -> list[str]:
    return [part for word in command for part in (word, *(at for at in _split(word) if at != word))]


def _split(word: str) -> list[str]:
    """The words of a line for `sh -c`, which may name scripts too."""
    lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return word.split()


def _variables(*names: str) -> set[Path]:
    return _absolute({expand(os.environ[name]) for name in names if os.environ.get(name)})


def _absolute(paths: set[Path]) -> set[Path]:
    return {path.absolute() for path in list(paths)}
