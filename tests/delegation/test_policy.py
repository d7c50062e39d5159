import pytest
from pydantic import ValidationError

from algochat import Refused, Rule
from algochat.delegation.policy import Policy

RULES = (
    Rule(scope="push", action="review", approvers=["ada"]),
    Rule(scope="push:drafts", action="proceed"),
    Rule(scope="edit:*/secrets", action="block"),
    Rule(scope="edit:docs/secrets/readme", action="proceed"),
    Rule(scope="edit:auth/*/*", action="proceed"),
    Rule(scope="deploy:live", action="review", approvers=["bo"]),
    Rule(scope="deploy:*/db", action="review", approvers=["cy"]),
)


def outcome(policy, *scopes):
    try:
        return sorted(who for rule in policy.reviews(scopes) for who in rule.approvers) or "proceed"
    except Refused as refusal:
        return refusal.code


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("open-pr", "proceed"),
        ("push:main", ["ada"]),
        ("push:drafts/x", "proceed"),
        ("push:Drafts", ["ada"]),
        ("push:*", ["ada"]),
        ("edit:auth/a.py", "proceed"),
        ("edit:auth/secrets/key", "blocked"),  # the longer rule is no exception to the block
        ("edit:auth/SECRETS", "blocked"),
        ("edit:auth", "blocked"),  # the folder holds what is blocked
        ("edit:docs/secrets/readme", "proceed"),
        ("deploy:live/db", ["bo", "cy"]),
    ],
)
def test_the_strictest_rule_wins_unless_another_is_an_exception_to_it(scope, expected):
    assert outcome(Policy(RULES), scope) == outcome(Policy(RULES[::-1]), scope) == expected


def test_what_no_rule_is_about_can_be_blocked():
    policy = Policy(RULES, blocks_by_default=True)
    assert outcome(policy, "push:drafts") == "proceed"
    assert outcome(policy, "push:drafts", "open-pr") == outcome(policy, "deploy") == "blocked"


@pytest.mark.parametrize(
    "terms",
    [
        {"action": "review"},
        {"action": "review", "approvers": ["ada", "ada"], "quorum": 2},
        {"action": "review", "approvers": ["ada"], "quorum": 0},
        {"action": "review", "approvers": ["ada"], "within": "31d"},
        {"action": "proceed", "approvers": ["ada"]},
        {"action": "allow"},
        {"action": "block", "scope": "push:{branch}/"},
        {"action": "block", "scopes": ["push"]},
    ],
    ids=str,
)
def test_a_rule_that_would_not_do_what_it_says_is_refused(terms):
    with pytest.raises(ValidationError):
        Rule(**{"scope": "push"} | terms)
