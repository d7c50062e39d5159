import pytest

from algochat import BadInput
from algochat.delegation.scope import Template, covers, parse_scopes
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
