"""The commands that this package adds to `algochat`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from algochat.cli import Common, Context, Operation, Result, read_text
from council.served import command as served

if TYPE_CHECKING:
    from council.outcome import Outcome

MAX_TRANSCRIPT_BYTES = 256 << 20
Input = Parameter(allow_leading_hyphen=True)  # so that - can mean standard input


@dataclass(frozen=True)
class Verified:
    outcome: "Outcome"

    def show(self, context: Context) -> None:
        from council.display import show_outcome

        context.say(
            "Every signature, close and commitment holds, and the ballots give this result."
        )
        if self.outcome.partial:
            context.say("That a seat was late is the chair's word: it may have left a post out.")
        context.say("Anyone can make up a council. This one was:")
        context.say(f"  {self.outcome.chair} chair")
        for seat in self.outcome.seats:
            context.say(f"  {seat.address} {seat.name} ({seat.mind})")
        context.say(("Question", "bold"))
        context.quote(self.outcome.question)
        show_outcome(context, self.outcome)


async def demo(
    question: str | None = None,
    /,
    *,
    diff: Annotated[Path | None, Input] = None,
    model: str | None = None,
    transcript: Path | None = None,
    context: Common,
) -> Result:
    """Watch agents find each other, debate a change and act under a person's grant.

    It runs on a localnet of its own, costs nothing and leaves nothing behind.

    Args:
        question: With --model, any question to put instead.
        diff: A unified diff to review instead of the bundled one, or - for standard input.
        model: Seat this model, such as openai:gpt-5, instead of the rule-based reviewers.
        transcript: Keep the council's transcript in this file.
    """
    from council.demo.plan import make_plan
    from council.demo.story import perform

    return await perform(await make_plan(question, diff, model, transcript), context)


async def verify(file: Annotated[Path, Input], /, *, context: Common) -> Verified:
    """Check a transcript's signatures, closes and commitments, and count its ballots again.

    This needs no node.

    Args:
        file: The transcript.
    """
    from council import transcript

    return Verified(transcript.verify(read_text(file, "the transcript", MAX_TRANSCRIPT_BYTES)))


OPERATIONS = (Operation("demo", demo), Operation("council verify", verify), *served.OPERATIONS)
