"""What a verifier expects of a council. Anyone can make up a run whose signatures hold."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from algochat import BadData
from council.rules.outcome import Outcome
from council.rules.posts import SUPERMAJORITY, Brief


@dataclass(frozen=True, kw_only=True)
class Expected:
    """What is left out is not checked, except that `rule` stands for the whole way of counting.

    With a `rule`, a weight, veto, threshold or quorum that is not given here is a mismatch.
    Otherwise a chair could give one friendly seat all the weight.
    """

    root: str | None = None
    seats: Collection[str] | None = None  # addresses: all of them, in any order
    rule: str | None = None
    weights: Mapping[str, int] = field(default_factory=dict)
    vetoes: Collection[str] = ()
    threshold: str | None = None
    quorum: int | None = None
    self_votes: bool = True
    council: str | None = None
    question: str | None = None
    options: Sequence[str] | None = None
    verdict: str | None = None

    def check(self, outcome: Outcome, brief: Brief) -> None:
        """Raises BadData, naming each difference."""
        seats = brief.seats
        stated: dict[str, tuple[object, object]] = {
            "root": (self.root, outcome.root),
            "seats": (
                None if self.seats is None else sorted(set(self.seats)),
                sorted(seat.address for seat in seats),
            ),
            "rule": (self.rule, brief.rule),
            "name": (self.council, brief.name),
            "question": (self.question and self.question.strip(), brief.question),
            "options": (None if self.options is None else list(self.options), list(brief.options)),
            "verdict": (self.verdict, outcome.verdict),
        }
        counting: dict[str, tuple[object, object]] = {
            "weights": (
                {seat: weight for seat, weight in self.weights.items() if weight != 1},
                {seat.address: seat.weight for seat in seats if seat.weight != 1},
            ),
            "vetoes": (sorted(set(self.vetoes)), sorted(s.address for s in seats if s.veto)),
            "threshold": (Fraction(self.threshold or SUPERMAJORITY), brief.share),
            "quorum": (self.quorum, brief.quorum),
            "self-votes": (self.self_votes, brief.self_votes),
        }
        compared = {what: pair for what, pair in stated.items() if pair[0] is not None} | {
            what: pair for what, pair in counting.items() if self.rule or pair[0] != _DEFAULTS[what]
        }
        if differences := [
            f"{what} {_spell(found)}, not {_spell(wanted)}"
            for what, (wanted, found) in compared.items()
            if wanted != found
        ]:
            message = f"The run is not the one expected. It has {'; '.join(differences)}"
            raise BadData(message, code="unexpected_council", fix="Do not rely on this run")


_DEFAULTS = {
    "weights": {},
    "vetoes": [],
    "threshold": Fraction(SUPERMAJORITY),
    "quorum": None,
    "self-votes": True,
}


def _spell(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{seat}={weight}" for seat, weight in value.items()]
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return "none" if value is None else str(value)[:200]
