"""What the commands return. A docstring on a class here would enter its JSON schema."""

from dataclasses import dataclass

from algochat import format_amount
from algochat.cli import Context, Exit
from council.display import show_cost, show_outcome
from council.rules.outcome import Outcome, Vote
from council.rules.price import Quote


@dataclass(frozen=True)
class Decided:  # the result of run, resume and follow-up
    verdict: str | None
    accepted: bool
    partial: bool
    dissent: tuple[Vote, ...]
    run: str
    transcript: str
    report: str | None
    outcome: Outcome

    @property
    def exit_code(self) -> Exit:
        return _status(self.verdict, self.accepted)

    def show(self, context: Context) -> None:
        show_outcome(context, self.outcome)
        show_cost(context, self.outcome)
        context.say(("Transcript: ", "bold"), self.transcript)
        if self.report:
            context.say(("Report: ", "bold"), self.report)


@dataclass(frozen=True)
class Priced(Quote):  # the result of cost
    speech_bytes: int

    def show(self, context: Context) -> None:
        context.say(("Up to ", "bold"), (format_amount(self.total_microalgos), "bold"), " in fees")
        for line in (
            f"That is {self.seats} seats, {self.stages} stages and speeches of "
            f"{self.speech_bytes:,} bytes, with every seat on time.",
            f"The chair pays {format_amount(self.chair_microalgos)}, and each seat "
            f"{format_amount(self.seat_microalgos)}.",
            "The chair also pays for any local seat that has no funds, which adds one least fee "
            "to each of its posts.",
            f"Seats that are brief and agree at once take {format_amount(self.least_microalgos)}.",
        ):
            context.say(line, indent=2)


@dataclass(frozen=True)
class Verified:  # the result of verify
    outcome: Outcome
    checked_on_chain: bool

    def show(self, context: Context) -> None:
        _show_proof(context, self.outcome, self.checked_on_chain)
        show_outcome(context, self.outcome)


@dataclass(frozen=True)
class Reported:  # the result of report
    report: str

    def show(self, context: Context) -> None:
        context.say(f"The report is in {self.report}")


@dataclass(frozen=True)
class Attested:  # the result of attest
    commit: str
    stored: bool
    verdict: str | None
    passed: bool | None  # of a check
    why_not: str | None
    checked_on_chain: bool
    check_command: str
    outcome: Outcome

    @property
    def exit_code(self) -> Exit:
        return Exit.OK if self.stored else _status(self.verdict, bool(self.passed))

    def show(self, context: Context) -> None:
        _show_proof(context, self.outcome, self.checked_on_chain)
        show_outcome(context, self.outcome)
        context.say()
        context.say(f"The diff of {self.commit[:12]} is the material that was judged.")
        if not self.stored:
            failed = (f"Not passed: {self.why_not}", "bold red")
            context.say(("Passed", "bold green") if self.passed else failed)
            return
        context.say("Its note holds the whole debate, for anyone who can fetch it. To share it:")
        context.say("  git push origin refs/notes/council")
        context.say("If these are the root and seats that you trust, this checks it in CI:")
        context.say(f"  {self.check_command}")


def _status(verdict: str | None, accepted: bool) -> Exit:
    return Exit.UNDECIDED if verdict is None else Exit.OK if accepted else Exit.NO


def _show_proof(context: Context, outcome: Outcome, online: bool) -> None:
    context.say("Every signature, close, commitment and grant holds, and the ballots give this.")
    if online:
        context.say("The chain shows that no post was left out, and no stage cut short.")
    else:
        context.say("The chain was not read. With the run's --network, it is checked too.")
        if outcome.partial:
            context.say("That a seat was late is the chair's word: it may have left a post out.")
    context.say(f"Anyone can make up a council. This was {outcome.council}, run {outcome.run}:")
    context.say(f"  {outcome.root} root")
    context.say(f"  {outcome.chair} chair")
    for seat in outcome.seats:
        terms = f", weight {seat.weight}" * (seat.weight != 1) + ", veto" * seat.veto
        context.say(f"  {seat.address} {seat.name} ({seat.mind}){terms}")
    context.say(("Question", "bold"))
    context.quote(outcome.question)
