"""Shares a run's caps on tokens and fees among its seats, and says when one stops it.

It reads only the posts, so the chair, every seat and a verifier all come to the same figures.

A post that the chair paid for has no fee of its own. `reached` decides which posts count, so it
goes by the signed fees, as every release does. All the rest goes by what each post cost.
"""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Protocol

from council.rules.posts import Ballot, Brief, Cap
from council.rules.stages import Entry, Stage, StageResult

ID_MICROALGOS = 10  # an upper bound on what one post's id adds to the fee of a close

Fee = Callable[[Entry], int]
_SIGNED: Fee = attrgetter("fee_microalgos")
_COST: Fee = attrgetter("cost_microalgos")


class RunState(Protocol):
    """What the caps read of a run. `Proceedings` describes each of these."""

    chair: str
    labels: dict[str, str]
    minutes: list[StageResult]
    record: list[Entry]

    @property
    def brief(self) -> Brief: ...
    @property
    def stage(self) -> Stage | None: ...
    @property
    def expected(self) -> list[str]: ...
    @property
    def tokens(self) -> int: ...
    @property
    def microalgos(self) -> int: ...


class Caps:
    """Works out what each seat may still use, from what the run has used so far."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._read_microalgos = 0
        self._highest_close_fee = 0

    def count_post(self, microalgos: int) -> None:
        """Add the fee of any post in the room, whether or not the post counts."""
        self._read_microalgos += microalgos

    def count_close(self, microalgos: int) -> None:
        self._highest_close_fee = max(self._highest_close_fee, microalgos)

    def unrecorded_microalgos(self) -> int:
        """The fees of setting up, and of posts that do not count, or not yet."""
        counted = sum(entry.fee_microalgos for entry in self._run.record)
        return self._run.brief.other_microalgos + self._read_microalgos - counted

    def token_allowance(self) -> int | None:
        """What each seat may use in the open stage. Seats work at once, so they share equally."""
        cap = self._run.brief.max_tokens
        return None if cap is None else max(cap - self._run.tokens, 0) // len(self._run.labels)

    def fee_allowance(self) -> int | None:
        """What each seat may pay in the open stage, keeping enough for a close and a result."""
        return self._allowance(_COST)

    def _allowance(self, fee: Fee) -> int | None:
        if (cap := self._run.brief.max_microalgos) is None:
            return None
        left = cap - self._run.microalgos - self._closing_fees(fee)
        return left // max(len(self._run.expected), 1)

    def reveal_allowance(self) -> int | None:
        """What each seat will have for its reveal, once this stage's commitments have closed."""
        if (allowance := self.fee_allowance()) is None:
            return None
        return allowance - self._least_fee() - math.ceil(self._close_fee() / len(self._run.labels))

    def can_pay_for_turns(self) -> bool:
        """Whether each seat's share covers an excuse. It costs two fees if the chair pays."""
        allowance, is_pooled = self.fee_allowance(), not self._least_fee(_SIGNED)
        return allowance is None or not is_pooled or allowance >= 2 * self._least_fee()

    def can_pay_for_close(self) -> bool:
        """Whether the cap still covers a close and a result, after void closes and late turns."""
        cap = self._run.brief.max_microalgos
        spent = self._run.brief.other_microalgos + self._read_microalgos
        return cap is None or spent + self._closing_fees() <= cap

    def short_of(self, cap: Cap) -> list[str]:
        """The seats that have said that their share under this cap was too small."""
        turns = (item for minutes in self._run.minutes for item in minutes.turns.items())
        return list(dict.fromkeys(seat for seat, turn in turns if turn.capped == cap))

    def reached(self) -> Cap | None:
        """The cap that cannot pay for the next stage, or has kept a seat from a vote.

        A reveal takes no tokens, so the openings that were paid for are still heard.
        """
        if (stage := self._run.stage) is None:
            return None
        tokens, fee = self.token_allowance(), self._allowance(_SIGNED)
        spent = self.short_of("tokens") or not (tokens or stage.revealed)
        if fee is not None and (self.short_of("fees") or fee < self._least_fee(_SIGNED)):
            return "fees"
        if tokens is not None and spent and stage.name != "openings":
            return "tokens"
        return None

    def _closing_fees(self, fee: Fee = _COST) -> int:
        """The fees of a close and a result. On an open question, the result repeats an answer."""
        result = self._least_fee(fee)
        if self._run.stage and self._run.stage.form is Ballot and not self._run.brief.options:
            posts = (entry for entry in self._run.record if entry.sender != self._run.chair)
            result = max(map(fee, posts), default=result)
        return self._close_fee(fee) + result

    def _close_fee(self, fee: Fee = _COST) -> int:
        ids = ID_MICROALGOS * len(self._run.labels)
        return max(self._least_fee(fee), self._highest_close_fee) + ids

    def _least_fee(self, fee: Fee = _COST) -> int:
        return min(map(fee, self._run.record))
