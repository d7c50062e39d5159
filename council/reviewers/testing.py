"""The tests seat's signals: code that changed without tests, and tests that were weakened."""

from collections import Counter
from collections.abc import Iterator, Mapping

from council.reviewers.change import Change, Hit
from council.reviewers.paths import Kind, sensitive_area
from council.reviewers.rules import Signal
from council.reviewers.source import (
    Statement,
    count,
    first_edit,
    first_non_import,
    net,
    new_code,
    search,
    statements,
)

SUBSTANTIAL_LINES = 25  # about one new function: more than a fix that is read at a glance
SENSITIVE_LINES = 50  # a new mechanism, where a patch to an old one is shorter
THIN_FROM_LINES = 100
THIN_RATIO = 20  # lines of code for each line of tests
ASSERTIONS_LOST = 2  # one fewer is usually two merged

_CASE = {
    "test": r"^\s*+(?:(?:async )?def test|func (?:Test|Fuzz|test)|(?:public )?function test"
    r"|#\[(?:\w++::)?(?:test\b|rstest)|@(?:Test|ParameterizedTest|test)\b"
    r"|\[(?:Fact|Theory|Test|TestMethod)\b|TEST(?:_F|_P|_CASE)?\(|Scenario\b"
    r"""|[xf]?(?:it|test|specify)(?:\.\w++)?(?:\(| ["']))"""
}
_ASSERTION = {
    "assertion": r"\b(?:[aA]ssert|XCTAssert|ASSERT_|EXPECT_|expect ?[({]|require\.[A-Z]"
    r"|t\.(?:Error|Fatal)|REQUIRE\(|pytest\.raises)|\.should\b"
}
# Conditional skips, such as skipif on one platform, are left alone.
_DISABLED = {
    "test skipped": r"^\s*+(?:(?:@|pytestmark = )(?:pytest\.mark\.(?:skip|xfail)|"
    r"(?:unittest\.)?skip|Disabled|Ignore)\b|(?:it|test|describe|context)\.skip\(\s*+(?:[\"'`]|$)"
    r"|x(?:it|test|describe|context)[( ]|#\[ignore\b|\[Ignore\b|\[(?:Fact|Theory)\(Skip"
    r"|TEST(?:_F|_P)?\(\w++, ?DISABLED_)",
    "test focused so that the rest do not run": r"^\s*+(?:(?:it|test|describe|context)\.only\("
    r"""|f(?:it|describe)[( ]["'])""",
}
# A skip made by a call is unconditional when it is the first thing in the test.
_SKIP_CALLS = (
    "t.Skip",
    "pytest.skip(",
    "self.skipTest(",
    "this.skip(",
    "$this->markTestSkipped(",
    "throw XCTSkip(",
    "GTEST_SKIP(",
    "skip ",
)
_TEST_OPENERS = (
    "def test",
    "async def test",
    "func Test",
    "func test",
    "it(",
    "it ",
    "test",
    "TEST",
)


def _test_lines(change: Change, mark: str) -> list[Statement]:
    return [s for s in statements(change.of_kind(Kind.TEST, Kind.CODE), mark) if s.in_test]


def _new_tests(change: Change) -> list[Statement]:
    return [s for s in net(change.of_kind(Kind.TEST, Kind.CODE), "+") if s.in_test]


def _in_main_file(code: list[Statement], what: str) -> Hit:
    [(path, _)] = Counter(s.file.path for s in code).most_common(1)
    return first_non_import([s for s in code if s.file.path == path]).hit(what)


def _untested(change: Change) -> Iterator[Hit]:
    code = new_code(change)
    if len(code) >= SUBSTANTIAL_LINES and not _new_tests(change):
        yield _in_main_file(code, f"no tests for {count(len(code), 'new line')} of code")


def _untested_sensitive(change: Change) -> Iterator[Hit]:
    paths = {file.path for file in change.files if sensitive_area(file.path)}
    code = [s for s in new_code(change) if s.file.path in paths]
    if len(code) >= SENSITIVE_LINES and not _new_tests(change):
        yield _in_main_file(code, f"{count(len(code), 'new line')} of security code, all untested")


def _small_untested(change: Change) -> Iterator[Hit]:
    if len(new_code(change)) < SUBSTANTIAL_LINES and not _new_tests(change):
        for file in change.of_kind(Kind.CODE):
            if edit := first_edit(file):
                yield edit.hit("small code change with no test")


def _thin(change: Change) -> Iterator[Hit]:
    code, tests = new_code(change), len(_new_tests(change))
    if len(code) >= THIN_FROM_LINES and 0 < tests * THIN_RATIO < len(code):
        yield _in_main_file(code, f"{count(tests, 'line')} of tests for {len(code):,} of code")


def _included(change: Change) -> Iterator[Hit]:
    if tests := _new_tests(change):
        yield _in_main_file(tests, f"{count(len(tests), 'new line')} of tests")


def _lost(change: Change, pattern: Mapping[str, str] = _CASE, at_least: int = 1) -> Iterator[Hit]:
    """One hit if matching lines fall in number overall, so renames and moves are not losses."""
    [noun] = pattern
    lost = Counter(hit.path for hit in search(_test_lines(change, "-"), pattern))
    lost.subtract(hit.path for hit in search(_test_lines(change, "+"), pattern))
    if lost.total() >= at_least:
        [(path, _)] = lost.most_common(1)
        yield Hit(f"{count(lost.total(), noun)} removed and not replaced", path)


def _assertions_removed(change: Change) -> Iterator[Hit]:
    return _lost(change, _ASSERTION, ASSERTIONS_LOST)


def _skipped(change: Change) -> Iterator[Hit]:
    yield from search(_new_tests(change), _DISABLED)
    for file in change.of_kind(Kind.TEST):
        for hunk in file.hunks:
            above = ""
            for line in (line for line in hunk.lines if line.mark != "-"):
                text = line.text.strip().removeprefix("public function ")
                opens_test = above.startswith(_TEST_OPENERS)
                if line.mark == "+" and opens_test and text.startswith(_SKIP_CALLS):
                    yield Hit("test skipped", file.path, line.number)
                above = text or above


def _conflict_markers(change: Change) -> Iterator[Hit]:
    for file in change.files:
        # Tests and manuals of tools that merge show markers on purpose.
        if file.kind not in (Kind.TEST, Kind.DOCS):
            for line in file.added:
                if line.text.startswith("<<<<<<< "):
                    yield Hit("unresolved merge conflict", file.path, line.number)


SIGNALS = (
    Signal("conflict-marker", 10, _conflict_markers, "finish the merge"),
    Signal("untested-sensitive", 10, _untested_sensitive, "test what it must refuse"),
    Signal("tests-removed", 5, _lost, "restore what is still needed, or say why it went"),
    Signal("tests-skipped", 5, _skipped, "make it pass, or say when it will run again"),
    Signal("untested-change", 5, _untested, "add tests that fail without this change"),
    Signal("thin-tests", 4, _thin, "test more of the new behaviour"),
    Signal("assertions-removed", 2, _assertions_removed, "check that the tests prove as much"),
    Signal("small-untested", 1, _small_untested, "add one if behaviour changed"),
    Signal("tests-included", 0, _included, "run them before merging"),
)
