"""The scanner finds a code that is planted in each way that the source may write one."""

import pytest

from tests.errors import scan

HELPER = "def refusal(self, code, message, fix) -> Refused: return Refused(code, message, fix)\n"
SUBCLASS = "class Odd(NoKey):\n def __init__(self, why): super().__init__('new', why, '')\n"


@pytest.mark.parametrize(
    ("text", "cls"),
    [
        ("raise BadInput('new', message, fix)", "BadInput"),
        ("raise errors.Timeout(code='new', message=message, fix=fix)", "Timeout"),
        ("raise BadData('What went wrong', code='new')", "BadData"),
        ("raise NoKey('new' if first else error.code, message, fix)", "NoKey"),
        ("NEW = 'new'\nraise NoKey(NEW, message, fix)", "NoKey"),
        ("def f():\n code, why = 'new', 'Why'\n raise NoKey(code, why, fix)", "NoKey"),
        ("def _fail(why, code): raise NoKey(code, why, fix)\n_fail('Why', 'new')", "NoKey"),
        ("class Odd(NoKey): pass\nclass Odder(Odd): pass\nOdder('new', message, fix)", "NoKey"),
        (f"{SUBCLASS}raise Odd('Why')", "NoKey"),
        (f"{HELPER}raise call.refusal('new', message, fix)", "Refused"),
        ("raise type(error)('new', message, fix)", "AlgoChatError"),
        ("journal.record(request, code='new')", "Decision"),
        ("journal.append({'code': 'new'})", "Decision"),
    ],
)
def test_what_is_given(text, cls):
    assert set(scan.Source({"planted.py": text}).given()) == {("new", cls)}


@pytest.mark.parametrize("expression", ["f'no_{thing}'", "CODES[status]", "unknown"])
def test_what_is_computed_is_not_passed_over(expression):
    with pytest.raises(AssertionError, match=r"planted\.py:1"):
        scan.Source({"planted.py": f"raise BadInput({expression}, message, fix)"}).given()


@pytest.mark.parametrize(
    "text",
    [
        "error.code == 'typo'",
        "'typo' != error.code",
        "error['code'] == 'typo'",
        "getattr(error, 'code', None) == 'typo'",
        "FEW = ('typo',)\nMORE = (*FEW,)\nerror.code not in MORE",
        "FIXES = {'typo': 'Wait'}\nFIXES.get(error.code)",
        "match error.code:\n case 'typo': pass",
    ],
)
def test_what_is_compared(text):
    assert set(scan.Source({"planted.py": text}).compared()) == {"typo"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("assert error.code == 'new'", {"new"}),
        ("with raises(BadInput, 'new'): pass", {"new"}),
        ("mark.parametrize(('size', 'code'), [(1, 'new')])", {"new"}),
        ("raise BadInput('new', message, fix)", set()),
        ("assert message.text == 'new'", set()),
    ],
)
def test_what_is_asserted(text, expected):
    assert scan.asserted({"planted.py": text}) == expected
