"""A council at the terminal: each stage as it closes, then the outcome."""

from collections.abc import Callable

from algochat import format_amount
from algochat.cli import Context
from council.rules.outcome import Outcome, run_id
from council.rules.posts import Ballot, Position, Reviews
from council.rules.state import Proceedings

_COLOURS = {"proceed": "green", "review": "yellow", "block": "red"}


class LiveView:
    """Prints each stage as it closes, above a status line that names the awaited seats."""

    def __init__(
        self, context: Context, status: Callable[[str], None] | None, *, quiet: bool = False
    ) -> None:
        self._context = context
        self._status = status
        self._quiet = quiet
        self.run: str | None = None  # its id, once it has begun

    def post(self, proceedings: Proceedings) -> None:
        if not self.run:
            self.run = run_id(proceedings.brief.room)
            self._introduce(proceedings)
        if not self._status:
            return
        spent = f"{format_amount(proceedings.microalgos)}, {proceedings.tokens:,} tokens"
        stage, awaited = proceedings.stage, [proceedings.names[s] for s in proceedings.awaited]
        if stage is None:
            self._status(f"Writing the result ({spent})")
        elif not awaited:
            self._status(f"Closing {stage.name} ({spent})")
        else:
            who = ", ".join(awaited[:4]) + f" and {len(awaited) - 4} more" * (len(awaited) > 4)
            self._status(f"{stage.name.capitalize()}: waiting for {who} ({spent})")

    def stage(self, proceedings: Proceedings) -> None:
        if not self._quiet:
            show_stage(self._context, proceedings)

    def _introduce(self, proceedings: Proceedings) -> None:
        brief, say = proceedings.brief, self._context.say
        say((f"Council {brief.name}", "bold cyan"), f", run {self.run}, by {brief.rule}")
        self._context.quote(brief.question)
        for seat in () if self._quiet else brief.seats:
            say((seat.name, "bold"), (f" {seat.mind}", "dim"), indent=2)
        say()


def show_stage(context: Context, proceedings: Proceedings) -> None:
    minutes = proceedings.minutes[-1]
    names = proceedings.names
    by_label = {label: names[seat] for seat, label in proceedings.labels.items()}
    title = (minutes.stage.name.capitalize(), "bold")
    if minutes.stage.seals:
        context.say(title, f": {len(minutes.commitments)} of {len(names)} committed", indent=2)
    else:
        context.say(title, indent=2)
    for seat, said in minutes.said.items():
        match said:
            case Reviews():
                scores = ", ".join(f"{by_label[r.of]} {r.score}/5" for r in said.reviews)
                context.say(f"{names[seat]} scores {scores or 'nobody'}", indent=4)
            case Position():
                backs = f"backs {by_label[said.backs]}" if said.backs else ""
                context.say(f"{names[seat]}: ", _choice(said.choice or backs), indent=4)
                context.quote(said.reason, indent=6)
                for remark in said.remarks:
                    context.say((f"to {by_label[remark.to]}:", "italic"), indent=6)
                    context.quote(remark.text, indent=8)
            case Ballot():
                first = proceedings.shown(said.ranking[0])
                context.say(
                    f"{names[seat]}: ", _choice(first), f" ({said.confidence:.0%} sure)", indent=4
                )
    for seat, why in minutes.absent.items():
        context.say((f"{names[seat]} {why}", "red"), indent=4)
    if proceedings.agreed_in == minutes.stage.name:
        context.say(("All agree, so there is no more discussion.", "dim"), indent=4)


def show_outcome(context: Context, outcome: Outcome) -> None:
    verdict = "no decision" if outcome.verdict is None else outcome.verdict
    why = "the run was stopped" if outcome.stopped else "a seat was absent"
    partial = (f" (partial: {why})" if outcome.partial else "", "red")
    context.say()
    if outcome.verdict is None or outcome.verdict in outcome.tally:
        context.say(("Verdict: ", "bold"), _choice(verdict), partial)
    else:
        context.say(("Verdict", "bold"), partial)
        context.quote(verdict)
    context.quote(outcome.finding)
    if outcome.summary_by != "code":
        context.quote(f"Summary by {outcome.summary_by}: {outcome.summary}")
    scores = ", ".join(f"{choice} {score}" for choice, score in outcome.tally.items())
    context.say((f"Tally: {scores or 'nothing'}.", "dim"), indent=2)
    for absence in outcome.absences:
        context.say(f"In {absence.stage}, {absence.seat} {absence.why}", indent=2)
    context.say()
    none = ": none" if outcome.votes else ": no ballot was counted"
    context.say(("Dissent", "bold"), "" if outcome.dissent else none)
    for vote in outcome.dissent:
        context.say(f"{vote.seat} wanted ", _choice(vote.choice), indent=2)
        context.quote(vote.reason, indent=4)


def show_cost(context: Context, outcome: Outcome) -> None:
    cost = outcome.cost
    dollars = f" (about ${cost.dollars:,.4f})" if cost.dollars else ""
    context.say()
    context.say(
        ("Cost: ", "bold"),
        f"{format_amount(cost.microalgos)} in fees, {cost.tokens:,} tokens{dollars}",
    )


def _choice(choice: str) -> tuple[str, str]:
    return choice, f"bold {_COLOURS.get(choice, '')}"
