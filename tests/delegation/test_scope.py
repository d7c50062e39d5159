import re
import unicodedata
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algochat import BadInput, Policy, Refused, Rule
from algochat.delegation.scope import Template, covers, is_scope, parse_scopes
from tests.support import raises


@pytest.mark.parametrize(
    ("held", "wanted", "allowed"),
    [
        ("edit:auth", "edit:auth", True),
        ("edit:auth", "edit:auth/login.py", True),
        ("edit:auth", "edit:authz", False),
        ("edit:auth", "edit:Auth", False),
        ("edit:auth/login.py", "edit:auth", False),
        ("edit:*", "edit:auth/a/b", True),
        ("edit:auth/*", "edit:auth", False),
        ("edit:*/tests", "edit:auth/tests/a.py", True),
        ("edit:*/tests", "edit:auth/src", False),
        ("edit:auth", "edit:*", False),
        ("edit", "edit:auth", False),
        ("edit:*", "edit", False),
        ("open-pr", "open-pr", True),
        ("edit:auth", "read:auth", False),
    ],
)
def test_scopes_match_by_whole_segments(held, wanted, allowed):
    assert covers(held, wanted) is allowed


@pytest.mark.parametrize(
    "scope",
    [
        *("", "*", "edit:", ":auth", "edit:/auth", "edit:auth/", "edit:a//b", "edit:*.py"),
        *("edit:auth/../billing", "edit:./a", "edit:a/.. ", "edit:a\\b", "edit:a\0", "edit:%2e%2e"),
        *(
            "edit:аuth",
            "edit:a\u202e",
            "edit:a\nScope: push:main",
            "edit:a\n",
            "edit: a",
            "edit:" + "a" * 600,
        ),
    ],
)
def test_what_could_mean_two_things_is_no_scope(scope):
    with raises(BadInput, "bad_scope"):
        parse_scopes([scope])


def test_an_argument_adds_segments_only_at_the_end():
    template = Template("edit:{repo}/{path}", ["repo", "path"])
    assert template.fill({"repo": "web", "path": "docs/my file.md"}) == "edit:web/docs/my file.md"
    for repo, path in [
        ("web/x", "a"),
        ("", "a"),
        ("web", ""),
        ("web", "*"),
        ("web", None),
        ("web", ["../a"]),
        ("web", "../a"),
    ]:
        with raises(BadInput, "bad_scope"):
            template.fill({"repo": repo, "path": path})


@pytest.mark.parametrize("text", ["{path}", "ed{path}:x", "edit:{typo}", "edit:{path", "edit:{}"])
def test_a_bad_template_is_refused_when_declared(text):
    with raises(BadInput, "bad_scope"):
        Template(text, ["path"])


@pytest.mark.parametrize(
    "name",
    [
        *("café.md", "50% done.md", "100%", "设计.md", "отчёт.md", "דוח.md", "हिंदी.md", "น้ำ.md"),
        *("报告\uff081\uff09.md", "🎉.md", "Δt.csv", "½ off…md", "Shot at 9.41\u202fAM.png"),
    ],
)
def test_an_ordinary_name_is_its_own_scope(name):
    scope = Template("read:docs/{name}", ["name"]).fill({"name": name})
    assert scope == f"read:docs/{name}"
    assert covers("read:docs", scope)
    assert not covers("read:docs/cafe.md", scope)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        *((name, "NFC") for name in ("cafe\u0301.md", "\u212aeys")),
        *((name, "URL") for name in ("caf%C3%A9.md", "50%25", "%u002e", "\uff052e", "%\uff12e")),
        *((name, "dot segment") for name in ("\uff0e\uff0e", "\u2025", "a\u3000")),
        *((f"a{c}b", "cannot be seen") for c in "\u200c\ufe0f\u3164\xad\xa0\x85\u2028\ud800\ue000"),
        *((f"a{c}b", "pass for /") for c in "\uff0f\uff3c\u2215\u2100\uff0a"),
        ("é" * 254, "512 bytes"),
    ],
)
def test_a_second_spelling_is_refused_with_its_cause(name, advice):
    with pytest.raises(BadInput) as caught:
        parse_scopes(f"read:{name}")
    assert advice in caught.value.fix


RELEASED_SEGMENT = r"(?:\*|(?! |[ .]*(?:/|\Z))[ -$&-)+-.0-\[\]-~]+(?<! ))"
RELEASED = re.compile(rf"[A-Za-z0-9][\w.-]*(?::{RELEASED_SEGMENT}(?:/{RELEASED_SEGMENT})*)?")


@given(st.text("a./* \\:\n\x7f~", max_size=8) | st.text(st.characters(max_codepoint=127)))
def test_ascii_without_percent_is_judged_as_it_was_released(path):
    scope = f"read:{path}".replace("%", "")
    assert is_scope(scope) == bool(RELEASED.fullmatch(scope))


@given(st.lists(st.sampled_from([*"a./%é\u0301\uff0e\uff0f\uff05\u2025", "2e", "2f"]), max_size=6))
def test_no_reading_of_a_covered_path_leaves_the_folder(parts):
    path = "docs/" + "".join(parts)
    if is_scope(f"read:{path}"):
        assert unquote(path) == unicodedata.normalize("NFC", path) == path
        read = unquote(unicodedata.normalize("NFKC", path)).split("/")
        assert ".." not in read
        assert len(read) == len(path.split("/"))


@pytest.mark.parametrize(
    ("blocked", "asked"),
    [
        *(("secrets", "\u017fecrets"), ("config", "con\ufb01g"), (".git", ".g\u0131t")),
        *(("café", "CAFÉ"), ("strasse", "straße"), ("strasse", "STRA\u1e9eE"), ("a", "\uff41")),
    ],
)
def test_a_block_holds_for_what_a_file_system_may_take_for_the_same_name(blocked, asked):
    policy = Policy((Rule(scope=f"edit:{blocked}", action="block"),))
    with raises(Refused, "blocked"):
        policy.reviews([f"edit:{asked}/key"])
    assert policy.reviews([f"edit:{asked}2/key"]) == []
