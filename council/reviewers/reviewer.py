"""One seat: it scores a change, answers the other seats and appraises their findings.

Everything it says is derived from the diff. A finding it hears only tells it where to look.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from council.reviewers import footprint, security, testing
from council.reviewers.change import Change, Hit
from council.reviewers.rules import (
    BLOCK_AT,
    RESPONSES,
    REVIEW_AT,
    Assessment,
    Choice,
    Finding,
    Response,
    Signal,
)
from council.reviewers.source import count

MAX_REASON = 400
_MAX_SHOWN_PATH = 60
_MAX_OTHER_PLACES = 3

# Each signal reads a change once, however many seats and rounds ask. Entries die with the change.
_EVIDENCE: WeakKeyDictionary[Change, dict[str, list[Hit]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Reviewer:
    """A rule-based reviewer: pure, deterministic, and with no model behind it."""

    name: str
    signals: tuple[Signal, ...]
    all_clear: str

    def assess(self, change: Change) -> Assessment:
        """Its opening view, from its own signals."""
        return self._conclude(_evidence(change), [], "")

    def respond(self, change: Change, heard: Sequence[Finding]) -> Assessment:
        """Its view once it has heard the others. Order, repeats and false claims do not count."""
        evidence = _evidence(change)
        confirmed = {f.signal for f in heard if _among(f, evidence.get(f.signal, []))}
        fired = [
            (rule, cause)
            for rule in RESPONSES
            if rule.seat == self.name and (causes := _causes(rule, evidence))
            if (cause := next((name for name in causes if name in confirmed), None))
        ]
        if not fired:
            return self._conclude(evidence, [], "Nothing the others found moved it.")
        answers = []
        for rule, cause in fired:
            hit = evidence[cause][0]
            detail = f"confirmed {cause}: {rule.why}"
            answers.append(Finding(rule.name, rule.weight, hit.path, hit.line, detail))
        rule, cause = max(fired, key=lambda pair: pair[0].weight)
        opening = self.assess(change)
        moved = _choose(_score([*opening.findings, *answers])) != opening.choice
        lead = f"Moved from {opening.choice} by" if moved else "Strengthened by"
        news = f"{lead} the {_SEAT_OF[cause]} seat's finding ({_at(evidence[cause][0])})"
        return self._conclude(evidence, answers, f"{news}: {rule.why}.")

    def appraise(self, change: Change, findings: Sequence[Finding]) -> tuple[int, str]:
        """Score another seat's findings from 1 to 5 by how many hold up against the diff."""
        claims = set(findings)
        if not claims:
            return 3, "It reported nothing, so there was nothing to check against the diff."
        evidence = _evidence(change)
        sound = [claim for claim in claims if _holds_up(claim, evidence)]
        if len(sound) < len(claims):
            score = 1 + 3 * len(sound) // len(claims)
            return score, f"The diff bears out {len(sound)} of its {count(len(claims), 'finding')}."
        opening = f"The diff bears out its {count(len(claims), 'finding')}"
        rules = [rule for rule in RESPONSES if rule.seat == self.name]
        causes = {cause for rule in rules for cause in _causes(rule, evidence)}
        if relevant := sorted(causes & {claim.signal for claim in sound}):
            return 5, f"{opening}, and {relevant[0]} matters to the {self.name} seat too."
        return 4, f"{opening}, with no bearing on the {self.name} seat's score."

    def _conclude(
        self, evidence: Mapping[str, list[Hit]], answers: list[Finding], news: str
    ) -> Assessment:
        fired = sorted((s for s in self.signals if evidence[s.name]), key=lambda s: -s.weight)
        findings = [*(_finding(signal, evidence[signal.name]) for signal in fired), *answers]
        findings.sort(key=lambda finding: -finding.weight)
        score = _score(findings)
        choice = _choose(score)
        points = [_point(signal, evidence[signal.name]) for signal in fired]
        tally = f"Score {score} (review at {REVIEW_AT}, block at {BLOCK_AT})."
        # As many of its own points as fit, heaviest first; the findings hold them all.
        for shown in range(min(len(points), 3), -1, -1):
            own = "; ".join(points[:shown]) or ("" if answers or points else self.all_clear)
            sentences = (own and f"{own[0].upper()}{own[1:]}.", news, tally)
            reason = " ".join(filter(None, sentences))
            if len(reason) <= MAX_REASON:
                break
        return Assessment(choice, score, tuple(findings), _confidence(score), reason)


REVIEWERS: Mapping[str, Reviewer] = {
    reviewer.name: reviewer
    for reviewer in (
        Reviewer("security", security.SIGNALS, "no secret, sensitive path or risky call found"),
        Reviewer("tests", testing.SIGNALS, "no code changed without tests, and no test weakened"),
        Reviewer(
            "footprint",
            footprint.SIGNALS,
            "little code to read, and no new dependency, CI change or migration",
        ),
    )
}
_SIGNALS = {signal.name: signal for seat in REVIEWERS.values() for signal in seat.signals}
_SEAT_OF = {signal.name: seat.name for seat in REVIEWERS.values() for signal in seat.signals}
_RULES = {rule.name: rule for rule in RESPONSES}


def _evidence(change: Change) -> Mapping[str, list[Hit]]:
    """Every signal's hits, one for each place."""
    if (evidence := _EVIDENCE.get(change)) is None:
        evidence = {name: _distinct(signal.find(change)) for name, signal in _SIGNALS.items()}
        _EVIDENCE[change] = evidence
    return evidence


def _distinct(hits: Iterable[Hit]) -> list[Hit]:
    places: dict[tuple[str | None, int | None], Hit] = {}
    for hit in hits:
        places.setdefault((hit.path, hit.line), hit)
    return list(places.values())


def _among(finding: Finding, hits: list[Hit]) -> bool:
    return any((hit.path, hit.line) == (finding.path, finding.line) for hit in hits)


def _causes(rule: Response, evidence: Mapping[str, list[Hit]]) -> list[str]:
    """The signals that would set off this rule on this change, were they heard."""
    if rule.given and not any(evidence[name] for name in rule.given):
        return []
    return [name for name in rule.hears if evidence[name]]


def _holds_up(finding: Finding, evidence: Mapping[str, list[Hit]]) -> bool:
    """Whether a finding names a real rule, with its real weight, at a place where it fires."""
    if rule := _RULES.get(finding.signal):
        fires = any(_among(finding, evidence[cause]) for cause in _causes(rule, evidence))
        return fires and finding.weight == rule.weight
    is_there = _among(finding, evidence.get(finding.signal, []))
    return is_there and finding.weight == _SIGNALS[finding.signal].weight


def _score(findings: Sequence[Finding]) -> int:
    """The sum of the weights, except that lesser concerns never add up to a block."""
    total = sum(finding.weight for finding in findings)
    decisive = any(finding.weight >= BLOCK_AT for finding in findings)
    return total if decisive else min(total, BLOCK_AT - 1)


def _choose(score: int) -> Choice:
    return "block" if score >= BLOCK_AT else "review" if score >= REVIEW_AT else "proceed"


def _confidence(score: int) -> float:
    """0.5, and 0.1 for each point it would take to cross the review threshold, up to 0.9."""
    margin = score - REVIEW_AT + 1 if score >= REVIEW_AT else REVIEW_AT - score
    return (5 + min(margin, 4)) / 10


def _finding(signal: Signal, hits: list[Hit]) -> Finding:
    first, *others = hits
    detail = first.what
    if others:
        detail += f"; also {', '.join(_at(hit) for hit in others[:_MAX_OTHER_PLACES])}"
    if len(others) > _MAX_OTHER_PLACES:
        detail += f" and {len(others) - _MAX_OTHER_PLACES:,} more"
    return Finding(signal.name, signal.weight, first.path, first.line, detail)


def _point(signal: Signal, hits: list[Hit]) -> str:
    more = f" and {len(hits) - 1:,} more" if len(hits) > 1 else ""
    return f"{_at(hits[0])}{more} ({signal.advice})"


def _at(hit: Hit) -> str:
    if hit.path is None:
        return hit.what
    path = hit.path if len(hit.path) <= _MAX_SHOWN_PATH else f"...{hit.path[-_MAX_SHOWN_PATH:]}"
    return f"{hit.what} at {path}:{hit.line}" if hit.line else f"{hit.what} in {path}"
