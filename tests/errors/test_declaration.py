"""algochat/error_codes.toml agrees with the source, the tests and docs/errors.md."""

import pytest

from tests import errors_page
from tests.errors import scan

DECLARED = errors_page.declared()
CODES = {code for code, _ in DECLARED}
# The codes that no test asserts, each with the reason.
UNTESTED = {
    **dict.fromkeys(errors_page.SUBJECTS["Codes that no caller sees"], "it cannot be observed"),
    "busy": "it takes 256 open runs, or four tasks that each outlast 20 seconds",
    "unchecked": "the error that holds up the check soon takes its place as a timeout's cause",
    "psk_spent": "it takes 2**32 messages",
}


@pytest.fixture(scope="module")
def source():
    return scan.Source(scan.read("algochat", "council", "localnet"))


def test_each_code_that_the_source_gives_is_declared_with_its_class(source):
    assert {pair: place for pair, place in source.given().items() if pair not in DECLARED} == {}


def test_each_declared_code_is_given_with_its_class(source):
    assert set(DECLARED) - set(source.given()) == set()


def test_each_code_that_the_source_looks_for_is_declared(source):
    compared = source.compared()
    assert "outcome_unknown" in compared
    assert {code: place for code, place in compared.items() if code not in CODES} == {}


def test_each_declared_code_is_asserted_in_a_test():
    tests = {file: text for file, text in scan.read("tests").items() if "test_scan" not in file}
    assert CODES - scan.asserted(tests) - set(UNTESTED) == set()


def test_a_code_is_declared_once_for_each_class():
    assert len(DECLARED) == len(set(DECLARED))


def test_the_page_is_made_from_the_declaration():
    page = errors_page.PAGE.read_text("utf-8")
    assert page == errors_page.render(), "Run: python -m tests.errors_page"
