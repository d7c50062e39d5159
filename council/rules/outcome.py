"""The outcome of a run. All of it but the written summary is derived from the posts."""

from collections import Counter

from pydantic import Field

from algochat import Grant, format_amount
from algochat.models.meter import Usage
from council.rules.posts import Member, Model, Position, Rule
from council.rules.state import Proceedings

_RUN_CHARACTERS = 8


class Vote(Model):
    """A seat's ballot, word for word. On an open question, a choice is the answer's author."""

    seat: str
    choice: str
    opened_with: str | None
    confidence: float
    reason: str


class Absence(Model):  # a stage in which a seat had no turn that counts
    seat: str
    stage: str
    why: str


class Cost(Model):
    """Fees are proved by the signed transactions. Tokens and dollars are each mind's own word."""

    microalgos: int = 0
    tokens: int = 0
    dollars: float = 0


class Outcome(Model):  # the verdict of a run, with its votes, dissent and cost
    question: str
    verdict: str | None  # None is "no decision"
    dissent: tuple[Vote, ...]  # with no decision, every vote
    partial: bool  # some seat is missing from some stage, or the run was stopped
    summary: str
    summary_by: str
    rule: Rule
    tally: dict[str, int]
    votes: tuple[Vote, ...]
    absences: tuple[Absence, ...]
    chair: str
    seats: tuple[Member, ...]
    council: str = ""
    run: str = ""
    root: str = ""  # who gave the chair its grant, or the chair if it showed none
    options: tuple[str, ...] = ()
    finding: str = ""  # how the rule gave this verdict, in a sentence by code
    stopped: str | None = None  # why the run did not reach a vote
    agreed_in: str | None = None  # the stage whose agreement cut the discussion short
    cost: Cost = Cost()
    costs: dict[str, Cost] = Field(default_factory=dict)  # by address


def run_id(room: str) -> str:
    return room[:_RUN_CHARACTERS].lower()


def conclude(proceedings: Proceedings) -> Outcome:
    """The outcome of a run that is over."""
    brief, written = proceedings.brief, proceedings.result and proceedings.result.summary
    names, shown = proceedings.names, proceedings.shown
    openings = next((m.said for m in proceedings.minutes if m.stage.revealed), {})
    opened = {seat: said.choice for seat, said in openings.items() if isinstance(said, Position)}
    winner, scores, why = proceedings.tally()
    votes = tuple(
        Vote(
            seat=names[seat],
            choice=shown(ballot.ranking[0]),
            opened_with=opened.get(seat),
            confidence=ballot.confidence,
            reason=ballot.reason,
        )
        for seat, ballot in proceedings.ballots.items()
    )
    absences = tuple(
        Absence(seat=names[seat], stage=minutes.stage.name, why=absent)
        for minutes in proceedings.minutes
        for seat, absent in minutes.absent.items()
    )
    won = None if winner is None else shown(winner)
    dissent = tuple(vote for vote in votes if vote.choice != won)
    if stopped := _why_stopped(proceedings):
        finding = f"No decision: {stopped}."
    elif won is None:
        finding = f"No decision under the {brief.rule} rule: {why}."
    else:
        what = won if brief.options else f"the answer of {won}"
        backers = f"{len(votes) - len(dissent)} of {len(names)} seats"
        finding = f"The {brief.rule} rule gives {what}, the first choice of {backers}"
        finding += f": {why}." if why else "."
    costs = _costs(proceedings)
    return Outcome(
        question=brief.question,
        verdict=proceedings.verdict(),
        dissent=dissent,
        partial=bool(absences or stopped),
        summary=written.text if written else finding,
        summary_by=f"the chair, through {written.by}" if written else "code",
        rule=brief.rule,
        tally={shown(choice): score for choice, score in scores.items()},
        votes=votes,
        absences=absences,
        chair=proceedings.chair,
        seats=brief.seats,
        council=brief.name,
        run=run_id(brief.room),
        root=Grant.from_text(brief.grant).root if brief.grant else proceedings.chair,
        options=brief.options,
        finding=finding,
        stopped=stopped,
        agreed_in=proceedings.agreed_in,
        cost=Cost(
            microalgos=proceedings.microalgos,
            tokens=sum(cost.tokens for cost in costs.values()),
            dollars=round(sum(cost.dollars for cost in costs.values()), 6),
        ),
        costs=costs,
    )


def _why_stopped(proceedings: Proceedings) -> str | None:
    brief, result = proceedings.brief, proceedings.result
    match proceedings.capped:
        case "tokens":
            cap, used = f"{brief.max_tokens:,} tokens", f"{proceedings.tokens:,}"
        case "fees":
            cap, used = map(format_amount, (brief.max_microalgos or 0, proceedings.microalgos))
        case None:
            why = result.stopped if result else None
            return why and f"the chair stopped the run: {why}"
    seats = proceedings.caps.short_of(proceedings.capped)
    short = ", ".join(proceedings.names[seat] for seat in seats)
    why = f"{short} asking for more than a share" if short else "too little left for a stage"
    return f"the run stopped at its cap of {cap}, with {used} used and {why}"


def _costs(proceedings: Proceedings) -> dict[str, Cost]:
    fees = Counter({proceedings.chair: proceedings.other_microalgos})
    for entry in proceedings.record:
        fees[entry.sender] += entry.fee_microalgos
    reports: dict[str, list[Usage]] = {
        seat: [minutes.turns[seat] for minutes in proceedings.minutes if seat in minutes.turns]
        for seat in proceedings.names
    }
    reports[proceedings.chair] = [proceedings.result or Usage()]
    return {
        address: Cost(
            microalgos=fees[address],
            tokens=sum(usage.tokens for usage in usages),
            dollars=sum(usage.microdollars for usage in usages) / 1e6,
        )
        for address, usages in reports.items()
    }
