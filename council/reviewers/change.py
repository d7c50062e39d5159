"""A parsed diff, as plain values. No repr shows file content, which may hold a secret."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from council.reviewers.paths import Kind, kind_of

Status = Literal["added", "deleted", "renamed", "modified"]


@dataclass(frozen=True, slots=True)
class Line:
    """One line of a hunk, numbered in the old file if removed and in the new one otherwise."""

    mark: str  # "+", "-" or " "
    number: int
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Hunk:
    """One "@@" section of a file's diff."""

    heading: str = field(repr=False)  # the enclosing definition, as git prints it after "@@"
    lines: tuple[Line, ...]


@dataclass(frozen=True)
class FileChange:
    """What a diff does to one file."""

    path: str
    status: Status
    binary: bool = False
    hunks: tuple[Hunk, ...] = field(default=(), repr=False)

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.path)

    @cached_property
    def added(self) -> tuple[Line, ...]:
        return self._marked("+")

    @cached_property
    def removed(self) -> tuple[Line, ...]:
        return self._marked("-")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def _marked(self, mark: str) -> tuple[Line, ...]:
        return tuple(line for hunk in self.hunks for line in hunk.lines if line.mark == mark)


@dataclass(frozen=True)
class Change:
    """Every file entry of a diff. A series of commits may list one path several times."""

    files: tuple[FileChange, ...]
    omitted: int = 0  # entries that `diff -r` named ("Only in ...") but did not show

    def of_kind(self, *kinds: Kind) -> list[FileChange]:
        return [file for file in self.files if file.kind in kinds]


class Hit(NamedTuple):
    """A place where a signal fires. `what` is always our wording, never text from the diff."""

    what: str
    path: str | None = None
    line: int | None = None
