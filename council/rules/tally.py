"""Counts ballots. Every threshold is a share of all the seats' weight, not of those who voted."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from council.rules.posts import Voting


class Voter(NamedTuple):
    """A seat, with its ballot and its say in the count."""

    name: str
    ranking: Sequence[str] | None  # None if it cast no ballot that counts
    weight: int = 1
    veto: bool = False
    own: str | None = None  # its own answer's label, if self-votes do not count


class Tally(NamedTuple):
    """The result of counting the ballots."""

    winner: str | None  # None is "no decision"
    scores: dict[str, int]
    why: str = ""  # why there is no decision, or how a veto changed it


def tally(voting: Voting, choices: Sequence[str], voters: Sequence[Voter]) -> Tally:
    """Apply a rule, the quorum and the vetoes (docs/councils.md, "Rules")."""
    scores = dict.fromkeys(choices, 0)
    for voter in voters:
        if voting.rule == "borda":
            for choice, points in _points(choices, voter).items():
                scores[choice] += points * voter.weight
        elif voter.ranking:
            scores[voter.ranking[0]] += voter.weight

    total = sum(voter.weight for voter in voters)
    present = [voter for voter in voters if voter.ranking]
    if 2 * sum(voter.weight for voter in present) <= total or len(present) < (voting.quorum or 0):
        return Tally(None, scores, f"{len(present)} of {len(voters)} seats voted: no quorum")
    if missing := [voter.name for voter in voters if voter.veto and not voter.ranking]:
        return Tally(None, scores, f"{missing[0]} holds a veto, and did not vote")
    if (winner := _winner(voting, scores, total)) is None:
        tied = list(scores.values()).count(max(scores.values())) > 1
        return Tally(None, scores, "the vote is tied" if tied else "no choice has enough votes")

    why = ""
    for voter in voters:
        if not (voter.veto and voter.ranking) or _accepts(voting, choices, voter, winner):
            continue
        if voting.rule != "median":
            return Tally(None, scores, f"{voter.name} vetoed the leading choice")
        winner, why = voter.ranking[0], f"{voter.name} vetoed anything bolder"
    return Tally(winner, scores, why)


def _points(choices: Sequence[str], voter: Voter) -> dict[str, int]:
    """The Borda points that a ballot gives each choice. Last place earns none."""
    candidates = len(choices) - (voter.own in choices)
    counted = (choice for choice in voter.ranking or () if choice != voter.own)
    return {choice: candidates - place for place, choice in enumerate(counted, 1)}


def _winner(voting: Voting, scores: Mapping[str, int], total: int) -> str | None:
    match voting.rule:
        case "borda":
            leaders = [choice for choice in scores if scores[choice] == max(scores.values())]
            return leaders[0] if len(leaders) == 1 else None
        case "median":
            passes = [2 * votes > total for votes in accumulate(scores.values())]
        case "majority":
            passes = [2 * votes > total for votes in scores.values()]
        case "supermajority":
            passes = [votes >= voting.share * total for votes in scores.values()]
        case "unanimity":
            passes = [votes == total for votes in scores.values()]
    return next((choice for choice, passed in zip(scores, passes, strict=True) if passed), None)


def _accepts(voting: Voting, choices: Sequence[str], voter: Voter, winner: str) -> bool:
    """Whether a seat with a veto lets the winner stand."""
    first = (voter.ranking or ())[0]
    if voting.rule == "median":
        return choices.index(winner) >= choices.index(first)
    if voting.rule == "borda":  # as if it could vote for its own answer, where that has won
        counted = voter._replace(own=None) if winner == voter.own else voter
        return winner == first or _points(choices, counted).get(winner, 0) > 0
    return winner == first
