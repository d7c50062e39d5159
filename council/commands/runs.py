"""What `council list`, `show` and `forget` return. A class's docstring would enter its schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, Self

from algochat import BadData
from algochat.cli import Context
from council.display import show_outcome
from council.record import Heading, State
from council.rules.movement import stances, steps_of
from council.rules.outcome import Outcome, conclude, run_id
from council.rules.posts import Member, Position, Reviews, Rule
from council.rules.stages import StageResult
from council.rules.state import Proceedings
from council.transcript import Transcript


@dataclass(frozen=True)
class Listed:  # A run in brief.
    run: str
    room: str
    council: str
    chair: str
    role: Literal["chair", "seat"]
    started: datetime
    question: str  # its first 200 characters
    state: State
    stage: str | None  # the one that is open
    verdict: str | None  # on an open question, the name of the winning answer's author
    open_question: bool
    dissent: int

    @classmethod
    def of(cls, heading: Heading, me: str) -> Self:
        ticket = heading.ticket
        return cls(
            run=run_id(ticket.address),
            room=ticket.address,
            council=heading.council,
            chair=ticket.owner,
            role="chair" if ticket.owner == me else "seat",
            started=datetime.fromtimestamp(heading.started, UTC),
            question=heading.question,
            state=heading.state,
            stage=heading.stage,
            verdict=heading.verdict,
            open_question=heading.is_open_question,
            dissent=heading.dissent,
        )

    def show(self, context: Context) -> None:
        news = f"{self.state} in {self.stage or 'the result'}"
        if self.state == "over":
            verdict = f"the answer of {self.verdict}" if self.open_question else self.verdict
            news = f"{verdict}, with {self.dissent} against" if self.verdict else "no decision"
        about = f"  {self.started:%Y-%m-%d %H:%M} UTC  {self.council}, as {self.role}: "
        context.say((self.run, "bold"), about, (news, "bold"))


@dataclass(frozen=True)
class Runs:  # The newest runs first.
    runs: list[Listed]

    def show(self, context: Context) -> None:
        for run in self.runs:
            run.show(context)
            context.say(" ".join(run.question.split()), indent=2)
        if not self.runs:
            context.say("There is no run yet. `algochat council run FILE` holds one.")


@dataclass(frozen=True)
class Aside:  # A remark to another seat, or a review of it.
    to: str
    score: int | None
    text: str


@dataclass(frozen=True)
class Speech:  # What one seat said in a stage, or why it said nothing.
    seat: str
    choice: str | None = None  # on an open question, the author of the answer that it backs
    confidence: float | None = None
    moved: bool = False
    reason: str = ""
    asides: tuple[Aside, ...] = ()
    absent: str | None = None


@dataclass(frozen=True)
class StageShown:  # A stage. It has speeches once it has closed, unless it is sealed.
    name: str
    state: Literal["closed", "open", "ahead"]
    sealed: bool
    speeches: list[Speech]


@dataclass(frozen=True)
class Shown:  # A run as far as it has come.
    brief: Listed
    question: str
    rule: Rule
    options: tuple[str, ...]
    seats: tuple[Member, ...]  # their names are the chair's word
    spoken: list[str]  # the seats that have posted in the open stage, by name
    awaited: list[str]
    stages: list[StageShown]
    outcome: Outcome | None
    verified: bool | None  # by the checks that need no node, once it is over
    flaw: str | None  # why it does not verify
    names: dict[str, str]  # what this home calls the chair, the root and the seats

    @classmethod
    def of(cls, heading: Heading, run: Proceedings, me: str, names: Mapping[str, str]) -> Self:
        outcome = conclude(run) if run.result else None
        flaw = _flaw(Transcript(outcome, heading.ticket, run)) if outcome else None
        expected = run.expected if heading.stage else []
        seen = {run.chair, outcome and outcome.root, *run.names}
        return cls(
            brief=Listed.of(heading, me),
            question=run.brief.question,
            rule=run.brief.rule,
            options=run.brief.options,
            seats=run.brief.seats,
            spoken=[run.names[seat] for seat in expected if seat not in heading.awaited],
            awaited=[run.names[seat] for seat in heading.awaited],
            stages=list(_stages(run, is_open=heading.stage is not None)),
            outcome=outcome,
            verified=flaw is None if outcome else None,
            flaw=flaw,
            names={address: name for address, name in names.items() if address in seen},
        )

    def show(self, context: Context) -> None:
        self.brief.show(context)
        context.quote(self.question)
        for stage in self.stages:
            if stage.speeches or stage.state == "open":
                context.say((stage.name.capitalize(), "bold"))
            for speech in stage.speeches:
                _show_speech(context, speech)
            if stage.state == "open":
                context.say(f"Has spoken: {', '.join(self.spoken) or 'nobody'}", indent=2)
                context.say(f"Awaited: {', '.join(self.awaited) or 'the close'}", indent=2)
        if self.outcome:
            show_outcome(context, self.outcome)
            context.say()
            holds = "The transcript verifies offline. `council verify` also checks the chain."
            context.say((f"It does not verify. {self.flaw}", "bold red") if self.flaw else holds)


@dataclass(frozen=True)
class Forgotten:  # A run that is no longer listed.
    run: str

    def show(self, context: Context) -> None:
        context.say(f"The run {self.run} is off the list. Its key and posts stay in the home.")


def _flaw(transcript: Transcript) -> str | None:
    try:
        Transcript.from_json(transcript.to_json())
    except BadData as error:
        return error.message
    return None


def _stages(run: Proceedings, *, is_open: bool) -> Iterator[StageShown]:
    for minutes in run.minutes:
        stage = minutes.stage
        yield StageShown(stage.name, "closed", bool(stage.seals), list(_speeches(run, minutes)))
    for stage in run.agenda[len(run.minutes) :] if is_open else ():
        yield StageShown(
            stage.name, "open" if stage == run.stage else "ahead", bool(stage.seals), []
        )


def _speeches(run: Proceedings, minutes: StageResult) -> Iterator[Speech]:
    def name(label: str) -> str:
        return run.names[run.author(label)]

    columns = [each.stage for each in stances(run)]
    for seat, said in minutes.said.items():
        if isinstance(said, Reviews):
            reviews = tuple(Aside(name(r.of), r.score, r.comment) for r in said.reviews)
            yield Speech(run.names[seat], asides=reviews)
        else:
            step = list(steps_of(run, seat))[columns.index(minutes.stage)]
            remarks = said.remarks if isinstance(said, Position) else ()
            asides = tuple(Aside(name(remark.to), None, remark.text) for remark in remarks)
            yield Speech(run.names[seat], *step, reason=said.reason, asides=asides)
    for seat, why in minutes.absent.items():
        yield Speech(run.names[seat], absent=why)


def _show_speech(context: Context, speech: Speech) -> None:
    stance = f": {speech.choice} ({speech.confidence:.0%} sure)" if speech.choice else ""
    news = f" {speech.absent}" if speech.absent else stance + ", moved" * speech.moved
    context.say((speech.seat, "bold"), news, indent=2)
    if speech.reason:
        context.quote(speech.reason, indent=4)
    for aside in speech.asides:
        lead = f"gives {aside.to} {aside.score}/5:" if aside.score else f"to {aside.to}:"
        context.say((lead, "italic"), indent=4)
        context.quote(aside.text, indent=6)
