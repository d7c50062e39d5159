"""Signals, findings, and the rules by which each seat responds to the others' findings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from council.reviewers.change import Change, Hit

Choice = Literal["proceed", "review", "block"]

REVIEW_AT = 4
BLOCK_AT = 10


@dataclass(frozen=True)
class Signal:
    """Something a seat looks for. It counts once, in however many places it fires."""

    name: str
    weight: int
    find: Callable[[Change], Iterable[Hit]]
    advice: str


@dataclass(frozen=True)
class Response:
    """A rule by which `seat` adds `weight` once it confirms another seat's signal in `hears`."""

    seat: str
    name: str
    weight: int
    hears: tuple[str, ...]
    why: str
    given: tuple[str, ...] = ()  # if any are given, the seat must have found one of these too


@dataclass(frozen=True)
class Finding:
    """A signal or response rule that fired, at its first place. It never quotes the diff."""

    signal: str
    weight: int
    path: str | None
    line: int | None
    detail: str


@dataclass(frozen=True)
class Assessment:
    """A seat's view. Its findings come heaviest first, one for each rule that fired."""

    choice: Choice
    score: int
    findings: tuple[Finding, ...]
    confidence: float
    reason: str


_LEAKS = ("secret", "private-key")
_SENSITIVE = ("sensitive-path", "dangerous-call")

# The verdict is the median of three votes, so these rules decide which concerns win a second vote.
# A response is set off only by a signal, never by another response, so more rounds change nothing.
RESPONSES = (
    Response(
        "security",
        "unread-code",
        4,
        hears=("unvetted-source", "executable"),
        why="it brings in code that nobody has read",
    ),
    Response(
        "security",
        "unproven-guard",
        10,
        hears=("untested-sensitive",),
        why="security code fails silently, so a reading cannot stand in for tests",
    ),
    Response("tests", "leak-untestable", 10, hears=_LEAKS, why="no test makes a leak safe"),
    Response(
        "tests",
        "beyond-tests",
        4,
        hears=("huge-change", "mass-deletion", "risky-migration", "ci-weakened"),
        why="a passing run would not show this to be safe",
    ),
    Response(
        "tests",
        "risk-untested",
        3,
        hears=(*_SENSITIVE, "protection-off", "guard-removed"),
        given=("small-untested", "assertions-removed"),
        why="here even a small change needs a test",
    ),
    Response("footprint", "leak-permanent", 10, hears=_LEAKS, why="a revert does not undo a leak"),
    Response("footprint", "broken", 10, hears=("conflict-marker",), why="it cannot even run"),
    Response(
        "footprint",
        "exposure",
        4,
        hears=(
            "protection-off",
            "guard-removed",
            "hidden-text",
            "possible-credential",
            "ci-privilege",
        ),
        why="its effect reaches well beyond its lines",
    ),
    Response(
        "footprint",
        "no-safety-net",
        4,
        hears=("tests-removed", "tests-skipped", "untested-change", "thin-tests"),
        why="only a reader would catch a fault here",
    ),
    Response(
        "footprint",
        "compound-risk",
        2,
        hears=_SENSITIVE,
        given=("dependency-added", "large-change", "migration", "ci-changed"),
        why="one change should not carry both risks unread",
    ),
)
