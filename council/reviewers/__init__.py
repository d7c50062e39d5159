"""Three rule-based reviewers of a unified diff: security, tests and footprint.

They use no model and do no I/O. Each adds up the weights of its signals, the things that it looks
for, which docs/reviewers.md lists. Read `rules.py` first, then `reviewer.py`.
"""

from council.reviewers.change import Change
from council.reviewers.parse import parse_diff
from council.reviewers.reviewer import REVIEWERS, Reviewer
from council.reviewers.rules import Assessment, Choice, Finding

__all__ = ["REVIEWERS", "Assessment", "Change", "Choice", "Finding", "Reviewer", "parse_diff"]
