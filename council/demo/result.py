"""What the demo found, for a person or as JSON."""

from dataclasses import dataclass
from decimal import Decimal

from algochat.cli import Context
from council.demo.worker import Written
from council.display import show_outcome
from council.rules.outcome import Outcome, Vote

_SHOWN_HEX_DIGITS = 128


@dataclass(frozen=True)
class Refusal:  # a task that the worker would not run
    task: str
    code: str
    reason: str
    needed: tuple[str, ...]
    held: tuple[str, ...]


@dataclass(frozen=True)
class Note:
    """A transaction as the chain shows it to anyone."""

    txid: str
    sender: str
    receiver: str
    hex: str


@dataclass(frozen=True)
class DemoResult:  # what `algochat demo` returns
    verdict: str | None
    dissent: tuple[Vote, ...]
    refused: list[Refusal]
    tasks_run: list[str]
    report: Written | None  # None only if the person at the console did not allow it
    transactions: int
    fees_microalgos: int
    agents: int
    own_localnet: bool  # false if it ran on the network that --network named
    raw_note: Note
    outcome: Outcome
    transcript: str | None

    def show(self, context: Context) -> None:
        show_outcome(context, self.outcome)
        note = self.raw_note
        context.say()
        context.say(("What an outsider sees", "bold"), " of one of the chair's messages")
        context.say(f"  from {note.sender}")
        context.say(f"  to   {note.receiver}")
        context.say(f"  note {len(note.hex) // 2:,} bytes")
        context.say((f"{note.hex[:_SHOWN_HEX_DIGITS]}...", "dim"), indent=7)
        context.say()
        algos = Decimal(self.fees_microalgos).scaleb(-6)
        if self.own_localnet:
            context.say(("On MainNet", "bold"), f" this run would have cost {algos} ALGO")
            fees = "the minimum fees of consensus v42"
        else:
            context.say(("On this network", "bold"), f" the run cost {algos} ALGO of free money")
            fees = "the fees that its node asked"
        context.say(
            f"That is {self.transactions} transactions at {fees}. "
            f"Each of the {self.agents} accounts must also keep 0.1 ALGO, which is not spent.",
            indent=2,
        )
        if self.transcript:
            context.say()
            context.say(
                f"The transcript is in {self.transcript}. `algochat council verify` checks it."
            )


@dataclass(frozen=True)
class Closed:  # what `algochat demo --console` returns, which is never JSON
    def show(self, context: Context) -> None:
        context.say()
        context.say("The demo is over, and its keys and files are gone.")
