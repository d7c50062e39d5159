"""The footprint seat's signals: size, dependencies, CI and migrations."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from council.reviewers.change import Change, FileChange, Hit
from council.reviewers.dependencies import declared
from council.reviewers.paths import Kind
from council.reviewers.rules import Signal
from council.reviewers.source import count, first_edit, net, removals, search, statements

LARGE_LINES = 400  # about what one sitting can read with care
HUGE_LINES = 1500
HUGE_FILES = 60

_UNVETTED = {
    "dependency from outside its registry": r"\w ?@ ?(?:https?:|git\+)"
    r"""|[{,] ?git(?: =|:) ?["']|, github: ["']|^\s*+GIT_REPOSITORY """
    r"""|^\s*+"(?!url"|repository")[@\w./-]++": ?"(?:github:|git[+:]|https?:[^"]{1,200}\.tgz")"""
    r"|^(?:-e )?git\+|^replace \S++ (?:v\S++ )?=> \w",
    "package index changed": r"^--(?:extra-)?index-url\b|^--trusted-host\b",
    "script that runs on installation": r'^\s*+"(?:pre|post)?install": ?"',
}
_CHECK = {
    "CI check removed": r"^(?!\s*+(?:- )?name:|.*\binstall\b).*?\b(?:pytest|tox|nox|jest|vitest"
    r"|rspec|phpunit|ctest|mypy|ruff|eslint|clippy|codeql|scripts/test"
    r"|(?:npm|yarn|pnpm|go|cargo|make|mvnw?|gradlew?|dotnet|swift)(?: run)? "
    r"(?:test|check|verify))\b"
}
_FAILURE_IGNORED = {
    "CI failure ignored": r"(?:continue-on-error|allow_failure): true|^\s*+if: false\b"
    r"|(?:test|lint|check)\b.{0,100}?\|\| true"
}
_DESTRUCTIVE = {
    "migration that drops data": r"(?i:\bdrop (?:table|column|schema|database)\b|\btruncate [\w\"`]"
    r"|\bdelete from\b)|\b(?:drop_?(?i:table|column)\w{0,9}|remove_columns?|RemoveField"
    r"|DeleteModel|Drop(?:Table|Column)|Schema::drop\w{0,9})\b",
    "migration that renames what running code uses": r"(?i:\brename (?:column|to)\b"
    r"|\brename_?(?:column|table|field|model)\b)",
}
# A migration's way back drops whatever its way forward made.
_DIRECTION = re.compile(
    r"(?:\b(?:def|function|void|func|async|const) |exports\.|\+goose |\+migrate |migrate:)"
    r"(up|down)(?:grade)?\b",
    re.IGNORECASE,
)
_ROLLBACK_FILE = re.compile(r"(?:^|[._])(?:down|rollback)\.sql$")
_EXECUTABLE = re.compile(r"\.(?:exe|dll|so|dylib|jar|class|wasm|whl|node|bin|[ao])$|^[^.]*$")


def _size(change: Change, *, huge: bool) -> Iterator[Hit]:
    """A hit if the change is huge, or else large. Each kept file counts its edit's longer side."""
    sizes: Counter[str] = Counter()
    for file in change.of_kind(Kind.CODE, Kind.MIGRATION, Kind.CI, Kind.MANIFEST, Kind.OTHER):
        if file.hunks and file.status != "deleted":
            sizes[file.path] += max(len(file.added), len(file.removed))
    is_huge = sizes.total() >= HUGE_LINES or len(sizes) >= HUGE_FILES
    if is_huge == huge and (huge or sizes.total() >= LARGE_LINES):
        yield Hit(f"{count(sizes.total(), 'line')} to read in {count(len(sizes), 'file')}")


def _mass_deletion(change: Change) -> Iterator[Hit]:
    files = change.of_kind(Kind.CODE, Kind.MIGRATION)
    gone = [s for s in net(files, "-") if s.file.status == "deleted"]
    if len(gone) >= HUGE_LINES:
        yield gone[0].hit(f"{count(len(gone), 'line')} of code deleted with their files")


def _dependencies(change: Change, *, new: bool = True) -> Iterator[Hit]:
    manifests = change.of_kind(Kind.MANIFEST)
    what = "new dependency" if new else "dependency version changed"
    known = {name for file in manifests for name, _ in declared(file, "-")}
    for file in manifests:
        for name, line in declared(file, "+"):
            if (name not in known) == new:
                yield Hit(what, file.path, line)


def _dependencies_updated(change: Change) -> Iterator[Hit]:
    yield from _dependencies(change, new=False)
    for file in change.files:
        if file.kind is Kind.LOCK:
            yield Hit("lock file changed", file.path)
        elif file.added and file.added[0].text.startswith("Subproject commit "):
            yield Hit("submodule moved", file.path)


def _unvetted_sources(change: Change) -> Iterator[Hit]:
    return search(net(change.of_kind(Kind.MANIFEST), "+"), _UNVETTED)


def _ci_changed(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.CI):
        if edit := first_edit(file):
            yield edit.hit("change to CI")


def _ci_weakened(change: Change) -> Iterator[Hit]:
    files = change.of_kind(Kind.CI)
    yield from removals(files, _CHECK)
    yield from search(net(files, "+"), _FAILURE_IGNORED)


def _migrations(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.MIGRATION):
        if first_edit(file):
            yield Hit("schema migration", file.path)


def _risky_migrations(change: Change) -> Iterator[Hit]:
    for file in change.of_kind(Kind.MIGRATION):
        forward = _forward_lines(file)
        added = (s for s in statements([file], "+") if s.line.number in forward)
        yield from search(added, _DESTRUCTIVE)
        numbered = re.search(r"\d{3}|^[vV]\d", file.path.partition("migrat")[2] or file.name)
        if numbered and file.removed and first_edit(file):
            yield Hit("existing migration rewritten or deleted", file.path)


def _forward_lines(file: FileChange) -> set[int]:
    numbers = set()
    forward = not _ROLLBACK_FILE.search(file.name)
    for line in file.added:
        if direction := _DIRECTION.search(line.text):
            forward = direction[1].lower() == "up"
        if forward:
            numbers.add(line.number)
    return numbers


def _executables(change: Change) -> Iterator[Hit]:
    for file in change.files:
        kept = file.binary and file.status != "deleted"
        if kept and file.kind is not Kind.TEST and _EXECUTABLE.search(file.name):
            yield Hit("compiled code that a diff cannot show", file.path)


def _omitted(change: Change) -> Iterator[Hit]:
    if change.omitted:
        yield Hit(f"{count(change.omitted, 'path')} added or deleted but not shown")


SIGNALS = (
    Signal("risky-migration", 5, _risky_migrations, "plan the backup and the order of deployment"),
    Signal("huge-change", 5, partial(_size, huge=True), "split it into changes that can be read"),
    Signal("ci-weakened", 5, _ci_weakened, "keep the check, or say what replaces it"),
    Signal("unvetted-source", 4, _unvetted_sources, "read what it runs, and pin it"),
    Signal("executable", 4, _executables, "build it from source, or say where it came from"),
    Signal("mass-deletion", 4, _mass_deletion, "check that nothing still uses them"),
    Signal("dependency-added", 3, _dependencies, "check its name, licence and upkeep"),
    Signal("large-change", 2, partial(_size, huge=False), "consider splitting it"),
    Signal("migration", 2, _migrations, "try it, and its rollback, on a copy of real data"),
    Signal("ci-changed", 2, _ci_changed, "watch its first run"),
    Signal("dependency-updated", 1, _dependencies_updated, "read the release notes"),
    Signal("files-omitted", 1, _omitted, "use `diff -ruN` so that they are reviewed too"),
)
