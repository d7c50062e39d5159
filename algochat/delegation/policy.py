"""A receiver's own fixed rules, which apply after a grant has passed.

Where a match is in doubt, a rule restricts more, just as a grant allows less. So a rule for `edit`
applies to `edit:src`, and a request for `edit:src` meets a rule that blocks `edit:src/keys`. A rule
that reviews or blocks also ignores case, as some file systems do.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from algochat.delegation.grant import MAX_APPROVERS
from algochat.delegation.scope import WILDCARD, contains, folded, parse_scopes, segments
from algochat.errors import BadInput, Refused
from algochat.units import parse_duration

DEFAULT_REVIEW_SECONDS = 3600
MAX_REVIEW_SECONDS = 30 * 24 * 3600


class Rule(BaseModel):
    """What happens to a request that needs `scope`. A review takes `quorum` of the `approvers`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    scope: str
    action: Literal["proceed", "review", "block"]
    approvers: tuple[str, ...] = ()
    quorum: int = 1
    within: str | timedelta = timedelta(seconds=DEFAULT_REVIEW_SECONDS)

    @property
    def seconds(self) -> int:
        return parse_duration(self.within)

    @model_validator(mode="after")
    def _check(self) -> Self:
        parse_scopes(self.scope)
        people = len(set(self.approvers))
        if self.action != "review" and people:
            message = f"The rule for {self.scope} names approvers, and would never ask them"
            raise BadInput("bad_policy", message, 'Make its action "review", or leave them out')
        if self.action == "review" and not 0 < self.quorum <= people <= MAX_APPROVERS:
            message = f"The review of {self.scope} needs {self.quorum} of {people} approvers"
            fix = f"Name up to {MAX_APPROVERS} approvers, and a quorum from 1 to their number"
            raise BadInput("bad_policy", message, fix)
        if self.seconds > MAX_REVIEW_SECONDS:
            raise BadInput("bad_policy", "A review waits up to 30 days", "Shorten `within`")
        return self


@dataclass(frozen=True)
class Policy:
    rules: tuple[Rule, ...] = ()
    blocks_by_default: bool = False

    def reviews(self, scopes: Iterable[str]) -> list[Rule]:
        """The reviews that these scopes need. Raises Refused if any of them is blocked."""
        reviews: list[Rule] = []
        for scope in scopes:
            met = [rule for rule in self.rules if _applies(rule, scope)]
            over = [rule for rule in met if contains(segments(rule.scope), segments(scope))]
            rules = [rule for rule in met if not any(_is_exception(to, rule) for to in over)]
            if (self.blocks_by_default and not over) or any(r.action == "block" for r in rules):
                message = f"The receiver's policy blocks {scope}, whatever the grant"
                raise Refused("blocked", message, "Ask the receiver's owner", needed=[scope])
            reviews += [rule for rule in rules if rule.action == "review"]
        return list(dict.fromkeys(reviews))


def _applies(rule: Rule, scope: str) -> bool:
    """A rule to proceed must cover the whole scope. One to review or block need only overlap it."""
    if rule.action == "proceed":
        return contains(segments(rule.scope), segments(scope))
    pairs = zip(segments(folded(rule.scope)), segments(folded(scope)), strict=False)
    return all(ours == asked or WILDCARD in (ours, asked) for ours, asked in pairs)


def _is_exception(inner: Rule, outer: Rule) -> bool:
    """Whether `inner` is about a part of what `outer` is about, and so takes its place there."""
    narrow, wide = segments(inner.scope), segments(outer.scope)
    return contains(wide, narrow) and not contains(narrow, wide)
