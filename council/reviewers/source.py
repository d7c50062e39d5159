"""Which changed lines are statements, and which of those are tests.

A diff shows fragments, so this reads by convention and not by grammar. When in doubt, a line
counts as a statement.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import NamedTuple

from council.reviewers.change import Change, FileChange, Hit, Hunk, Line
from council.reviewers.paths import Kind

# "#" opens a comment, except in C directives and in Rust and PHP attributes.
_COMMENT_OR_BLANK = re.compile(
    r"\s*+(?:#(?![\[!]|if|else|define|include)|//|/\*|\*(?:\s|/|$)|--\s|<!--|[\s(){}\[\];,]*+$)"
)
_DOCSTRING = re.compile(r'\s*+r?"""(.*)')
_IMPORT = re.compile(r"(?:import|from|use|using|package|require|#include) ")
_RUST_TEST_MODULE = re.compile(r"\s*+(?:pub )?mod tests? \{")
_RUST_TEST = re.compile(r"\s*+#\[(?:\w++::)?(?:test\b|rstest|cfg\(test\))")
_MAX_TYPO_LINE = 300  # bounds SequenceMatcher, which is quadratic


class Statement(NamedTuple):
    """A changed line that is code, and not a blank, a comment or a docstring."""

    file: FileChange
    line: Line
    in_test: bool

    def hit(self, what: str) -> Hit:
        """A hit here. A removed line has no number in the new file, so it gets none."""
        return Hit(what, self.file.path, self.line.number if self.line.mark == "+" else None)


def statements(files: Iterable[FileChange], mark: str) -> Iterator[Statement]:
    """The added ("+") or removed ("-") lines, less blanks, comments and docstrings."""
    for file in files:
        rust = file.path.endswith(".rs")
        in_test_module = file.kind is Kind.TEST
        for hunk in file.hunks:
            # By convention a Rust file's test module runs to its end.
            in_test_module |= rust and bool(_RUST_TEST_MODULE.match(hunk.heading))
            in_test = in_test_module
            for line in _side(hunk, mark, python=file.path.endswith(".py")):
                if rust:
                    in_test_module |= bool(_RUST_TEST_MODULE.match(line.text))
                    closes_item = line.text == "}" or line.text.startswith(("use ", "mod "))
                    in_test = in_test_module or (in_test and not closes_item)
                    in_test |= bool(_RUST_TEST.match(line.text))
                if line.mark == mark and not _COMMENT_OR_BLANK.match(line.text):
                    yield Statement(file, line, in_test)


def _side(hunk: Hunk, mark: str, *, python: bool) -> Iterator[Line]:
    """The hunk as it reads before or after the change, without the docstrings it opens."""
    in_docstring = False
    previous = ""
    for line in hunk.lines:
        if line.mark not in (mark, " "):
            continue
        opening = _DOCSTRING.match(line.text) if python else None
        if in_docstring:
            in_docstring = '"""' not in line.text
        elif opening and (opening[1][:1].isalpha() or previous.endswith(":") or line.number == 1):
            in_docstring = '"""' not in opening[1]
        else:
            yield line
        previous = line.text


def net(files: list[FileChange], mark: str) -> list[Statement]:
    """The statements really added or removed: one that was moved or respaced cancels out."""
    other = Counter(_normalised(s) for s in statements(files, "-" if mark == "+" else "+"))
    kept = []
    for statement in statements(files, mark):
        other[key := _normalised(statement)] -= 1
        if other[key] < 0:
            kept.append(statement)
    return kept


def _normalised(statement: Statement) -> str:
    return "".join(statement.line.text.split()).replace("'", '"')


def first_edit(file: FileChange) -> Statement | None:
    """The first statement that may change behaviour; None for comments or a respelt message."""
    added, removed = ([s for s in statements([file], mark) if not s.in_test] for mark in "+-")
    if list(map(_normalised, added)) == list(map(_normalised, removed)):
        return None
    if len(added) == len(removed) == 1 and _is_typo_fix(removed[0].line.text, added[0].line.text):
        return None
    return first_non_import(added or removed)


def first_non_import(found: list[Statement]) -> Statement:
    """The statement to point a reader at: the first that is more than an import."""
    return next((s for s in found if not _IMPORT.match(s.line.text)), found[0])


def _is_typo_fix(old: str, new: str) -> bool:
    """Whether one word of a quoted phrase became a very similar word, and nothing else changed."""
    before, after = re.split("([A-Za-z]+)", old), re.split("([A-Za-z]+)", new)
    if len(before) != len(after) or max(len(old), len(new)) > _MAX_TYPO_LINE:
        return False
    changed = [i for i, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1]]
    if len(changed) != 1 or not after[at := changed[0]].isalpha():
        return False
    head = "".join(after[:at])
    quoted = head.count('"') % 2 == 1 or head.count("'") % 2 == 1
    in_phrase = after[at - 1].endswith(" ") or after[at + 1].startswith(" ")
    return quoted and in_phrase and SequenceMatcher(None, before[at], after[at]).ratio() >= 0.75


def new_code(change: Change) -> list[Statement]:
    """The statements that a change adds to the product."""
    return [s for s in net(change.of_kind(Kind.CODE), "+") if not s.in_test]


def search(found: Iterable[Statement], patterns: Mapping[str, str]) -> Iterator[Hit]:
    """A hit for each statement that matches a pattern, worded by that pattern's key."""
    compiled = {what: re.compile(pattern) for what, pattern in patterns.items()}
    for statement in found:
        for what, pattern in compiled.items():
            if pattern.search(statement.line.text):
                yield statement.hit(what)
                break


def removals(files: list[FileChange], patterns: Mapping[str, str]) -> list[Hit]:
    """The removed statements that match, unless at least as many that match were added."""
    removed, added = (list(search(statements(files, mark), patterns)) for mark in "-+")
    return removed if len(removed) > len(added) else []


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
