"""Read a unified diff, or say why the text is not one.

`unidiff` reads the hunks. The lines between them are read here, because its header patterns
backtrack on long lines and misread spaces under `--no-prefix`, and because it passes over the
lines of a hunk that outruns its header, which would then escape review.

Errors give line numbers and never content: the text may hold a secret.
"""

import codecs
import re
from dataclasses import dataclass, field
from itertools import takewhile

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from algochat import BadInput
from council.reviewers.change import Change, FileChange, Hunk, Line, Status

DEV_NULL = "/dev/null"
MAX_PATH = 1024  # PATH_MAX on macOS; findings carry paths, so they need a bound

_QUOTED = re.compile(r'"((?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*+)"')
# `diff` puts a tab before the time, which pasting may turn into spaces.
_TIMESTAMP = re.compile(r" \d{4}-\d\d-\d\d \d\d:\d\d")
# git's own a/ and b/, and those of diff.mnemonicPrefix.
_PREFIX = re.compile(r"^[abciow12]/")
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_HUNK_HEADER = re.compile(r"@@ -\d{1,9}(?:,\d{1,9})? \+\d{1,9}(?:,\d{1,9})? @@")
_GIT_FIELD = re.compile(
    r"(index|(?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index) (.*)"
)
_EMPTY_BLOBS = ("..e69de29", "..473a0f4")  # git's id for no content, in SHA-1 and SHA-256
_SEPARATORS = ("--", "---")  # format-patch's signature and its line above a diffstat

_REMAKE = "Make it again with `git diff > change.diff`, and pass that file unedited"
_UNIFIED = "Make a unified diff with `git diff` or `diff -ruN OLD NEW`"

# What people pass in place of a diff: a telltale line, the cause and the fix.
_WRONG_INPUTS = (
    (r"\x00", "The input is binary or UTF-16, not UTF-8 text", "Use `git diff --output=FILE`"),
    (
        r"^[ \t>|*]++(?:diff --git |@@ -\d)",
        "The diff's lines are indented or quoted",
        "Remove what precedes each line, or run git again without --graph",
    ),
    (
        r"^ \d+ files? changed|^ [^|\n]++\| +(?:\d|Bin)|^(?:\d+\t\d+|[AMD]|R\d+)\t\S",
        "The input lists changed files but not their lines",
        "Run git again with -p, in place of --stat, --numstat or --name-status",
    ),
    (r"^\*{15}|^\d+(?:,\d+)?[acd]\d+(?:,\d+)?$", "The diff is not in unified format", _UNIFIED),
    (r"^Only in ", "The input names new or deleted files but does not show them", _UNIFIED),
    (
        r"^commit [0-9a-f]{7}",
        "The input has commit messages but no changes",
        "Use `git log -p`, or for a merge `git diff MERGE^ MERGE`",
    ),
)


def parse_diff(text: str) -> Change:
    """Read the output of git or `diff -u`, skipping commit messages and mail around it.

    Raises `BadInput` with the code "not_a_diff" if there is no diff, or only part of one.
    """
    text = _COLOUR.sub("", text if "\n" in text else text.replace("\r", "\n"))
    # Not splitlines(): a form feed or U+2028 inside a line of source does not end it.
    lines = [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")]
    change = _Reader(lines).read()
    if not change.files:
        raise _diagnose("\n".join(lines))
    return change


def _refuse(message: str, fix: str = _REMAKE) -> BadInput:
    return BadInput("not_a_diff", message, fix)


def _diagnose(text: str) -> BadInput:
    if not text.strip():
        return _refuse(
            "The diff is empty",
            "Use `git diff HEAD` to include staged changes, or `git show` for the last commit",
        )
    for telltale, message, fix in _WRONG_INPUTS:
        if re.search(telltale, text, re.MULTILINE):
            return _refuse(message, fix)
    return _refuse("The input is not a unified diff: it has no file header or hunk", _UNIFIED)


@dataclass
class _Entry:
    """One file's part of the diff, as it is gathered."""

    old: str
    new: str
    git: dict[str, str] = field(default_factory=dict)  # extended header lines, by keyword
    binary: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    status: Status = "modified"

    def finish(self) -> FileChange:
        moved_to = self.git.get("rename to") or self.git.get("copy to")
        path = _name_in(moved_to) if moved_to else _path_of(self.old, self.new)
        status = self.status
        if "new file mode" in self.git or "copy to" in self.git:
            status = "added"
        elif "deleted file mode" in self.git:
            status = "deleted"
        elif moved_to:
            status = "renamed"
        return FileChange(printable_path(path), status, self.binary, tuple(self.hunks))

    def lacks_content(self) -> bool:
        """Whether git's header promises lines that did not follow."""
        if self.binary or self.hunks or "deleted file mode" in self.git:
            return False
        if "index" in self.git:
            return not any(blob in self.git["index"] for blob in _EMPTY_BLOBS)
        return not self.git.keys() & {"new mode", "new file mode", "rename to", "copy to"}


class _Reader:
    """Walks a diff's lines once, collecting each file's entry."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._at = 0

    def read(self) -> Change:
        entries: list[_Entry] = []
        omitted = 0
        while self._at < len(self._lines):
            line = self._peek()
            if line.startswith(("diff --cc ", "diff --combined ", "@@@ -")):
                raise _refuse(
                    f"Line {self._at + 1} starts a combined diff of a merge",
                    "Compare with one parent: `git diff MERGE^ MERGE`, or `git diff HEAD`",
                )
            if line.startswith("diff --git "):
                entries.append(self._git_entry())
            elif self._at_file_header():
                entries.append(self._plain_entry())
            elif line.startswith("Binary files ") and line.endswith(" differ"):
                names = self._take().removeprefix("Binary files ").removesuffix(" differ")
                entries.append(_Entry(*_names_in(names, " and "), binary=True))
            elif line.startswith("@@ -"):
                raise _refuse(f"The hunk at line {self._at + 1} follows no file header")
            else:
                omitted += self._take().startswith("Only in ")
        return Change(tuple(entry.finish() for entry in entries), omitted)

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._lines[at] if at < len(self._lines) else ""

    def _take(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _at_file_header(self) -> bool:
        return self._peek().startswith("--- ") and self._peek(1).startswith("+++ ")

    def _git_entry(self) -> _Entry:
        start = self._at + 1
        entry = _Entry(*_names_in(self._take().removeprefix("diff --git "), " "))
        while match := _GIT_FIELD.match(self._peek()):
            entry.git[match[1]] = match[2]
            self._take()
        if self._peek().startswith(("Binary files ", "GIT binary patch")):
            entry.binary = True
            self._take()
        elif self._at_file_header():
            names = _name_in(self._take()[4:]), _name_in(self._take()[4:])
            if DEV_NULL not in names:
                entry.old, entry.new = names
            entry.hunks = self._hunks()
        # Before another file, a bare header is only what `git diff -w` leaves of a reindent.
        if entry.lacks_content() and not self._peek().startswith("diff --git "):
            raise _refuse(f"The diff is cut short after the file header at line {start}")
        return entry

    def _plain_entry(self) -> _Entry:
        entry = _Entry(_name_in(self._take()[4:]), _name_in(self._take()[4:]))
        # `diff -N` names both sides even when one is missing; only the empty range tells.
        if entry.old == DEV_NULL or self._peek().startswith("@@ -0,0 "):
            entry.status = "added"
        elif entry.new == DEV_NULL or " +0,0 @@" in self._peek():
            entry.status = "deleted"
        entry.hunks = self._hunks()
        return entry

    def _hunks(self) -> list[Hunk]:
        hunks = [self._hunk()]
        while self._peek().startswith("@@"):
            hunks.append(self._hunk())
        return hunks

    def _hunk(self) -> Hunk:
        start = self._at + 1
        if not _HUNK_HEADER.match(self._peek()):
            raise _refuse(f"The diff is cut short or garbled: line {start} should start a hunk")
        source = ["--- old", "+++ new", self._take()]
        while self._in_hunk():
            source.append(self._take())
        try:
            hunk = PatchSet(f"{line}\n" for line in source)[0][0]
        except UnidiffParseError:  # not chained: its message quotes the line
            raise _refuse(
                f"The hunk at line {start} is cut short or garbled: its lines do not match the "
                "counts in its header",
                "Make it again with `git diff > change.diff`, without --word-diff or any editing",
            ) from None
        used = max((line.diff_line_no or 0 for line in hunk), default=3)
        if any(x.startswith(("+", "-")) and x.rstrip() not in _SEPARATORS for x in source[used:]):
            raise _refuse(f"The hunk at line {start} is garbled: it outruns its header's counts")
        lines = (
            Line(line.line_type, number, line.value.removesuffix("\n"))
            for line in hunk
            if (number := line.source_line_no if line.is_removed else line.target_line_no)
        )
        return Hunk(hunk.section_header, tuple(lines))

    def _in_hunk(self) -> bool:
        if self._at >= len(self._lines):
            return False
        if self._at_file_header() and self._peek(2).startswith("@@"):
            return False
        # Editors and mail programs strip the one space of a blank context line.
        return self._peek()[:1] in ("+", "-", " ", "\\", "")


def _name_in(text: str) -> str:
    """Read one name, undoing C-style quoting and dropping a timestamp."""
    if quoted := _QUOTED.match(text):
        raw = codecs.decode(quoted[1].encode(errors="replace"), "unicode_escape")
        return raw.encode("latin-1").decode(errors="replace")
    return _TIMESTAMP.split(text.partition("\t")[0])[0].rstrip().replace("\\", "/")


def _names_in(text: str, separator: str) -> tuple[str, str]:
    """Read two names from text where either may itself contain the separator."""
    middle = (len(text) - len(separator)) // 2
    if quoted := _QUOTED.match(text):
        cut = quoted.end()
    elif text.startswith(separator, middle):  # one path twice, under prefixes of one length
        cut = middle
    elif (cut := text.find(f"{separator}b/")) < 0 and (cut := text.find(separator)) < 0:
        return _name_in(text), _name_in(text)
    return _name_in(text[:cut]), _name_in(text[cut + len(separator) :])


def _path_of(old: str, new: str) -> str:
    """The path within the project: what both names share once the two roots are dropped."""
    if DEV_NULL in (old, new):
        return _PREFIX.sub("", new if old == DEV_NULL else old)
    old_parts, new_parts = old.split("/"), new.split("/")
    pairs = zip(reversed(old_parts), reversed(new_parts), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if shared > 1 or (shared and len(old_parts) == len(new_parts)):
        return "/".join(new_parts[-shared:]).removeprefix("./")
    # Two unrelated names, or an edited copy such as app.py.new.
    return _PREFIX.sub("", old if old and new.startswith(old) else new)


def printable_path(path: str) -> str:
    """Make a path safe to show: a file name can hold newlines and terminal escapes."""
    return "".join(c if c.isprintable() else "?" for c in path[-MAX_PATH:]) or "(unnamed)"
