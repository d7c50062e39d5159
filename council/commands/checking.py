"""The commands that check a transcript. They need no key, and pay nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from algochat import AlgoChatError, BadInput, NodeUnavailable
from algochat.cli import Common, Context, Input, Result, write_text

if TYPE_CHECKING:
    from council.rules.expected import Expected
    from council.transcript import Transcript

Switch = Annotated[bool, Parameter(negative=())]
Each = Annotated[list[str] | None, Parameter(negative=())]


# The options that say which council is expected. The docstring of each is its help.
@Parameter(name="*", group="What is expected")
@dataclass(frozen=True, kw_only=True)
class Expectations:
    root: str | None = None
    """The address that gave the chair its grant, or the chair's if it needed none."""
    seat: Each = None
    """A seat's address. Give it once for every seat."""
    rule: Literal["majority", "supermajority", "unanimity", "median", "borda"] | None = None
    """The rule. With it, a weight, veto, threshold or quorum that is not given is a mismatch."""
    weight: Each = None
    """ADDRESS=N, for each seat whose weight is not 1."""
    veto: Each = None
    """The address of a seat with a veto."""
    threshold: str | None = None
    """Of a supermajority, if it is not 2/3."""
    quorum: int | None = None
    """How many seats had to vote."""
    no_self_votes: Switch = False
    """A seat's vote for its own answer did not count."""
    council: str | None = None
    """The council's name."""
    question: str | None = None
    """The question, word for word."""
    option: Each = None
    """One of the options. Give it once for each, in order."""
    verdict: str | None = None
    """The verdict."""

    def read(self) -> "Expected":
        from council.chair import parse_share
        from council.rules.expected import Expected

        pairs = [text.partition("=") for text in self.weight or ()]
        if not all(weight.isdecimal() and len(weight) < 9 for _, _, weight in pairs):
            raise BadInput("usage", "A weight is not ADDRESS=N", "Write it like --weight ABC...=2")
        return Expected(
            root=self.root,
            seats=self.seat,
            rule=self.rule,
            weights={seat: int(weight) for seat, _, weight in pairs},
            vetoes=self.veto or (),
            threshold=self.threshold and parse_share(self.threshold),
            quorum=self.quorum,
            self_votes=not self.no_self_votes,
            council=self.council,
            question=self.question,
            options=self.option,
            verdict=self.verdict,
        )


_NOTHING = Expectations()


async def verify(
    file: Annotated[Path, Input],
    /,
    *,
    offline: Switch = False,
    expect: Expectations = _NOTHING,
    context: Common,
) -> Result:
    """Check a transcript's signatures, closes, commitments and grant, and count it again.

    With the run's network, it also checks that no post was left out and no stage cut short.

    Args:
        file: The transcript.
        offline: Ask no node.
    """
    from council.commands.results import Verified
    from council.files import read_transcript

    transcript = read_transcript(file)
    expect.read().check(transcript.outcome, transcript.proceedings.brief)
    return Verified(transcript.outcome, await _check_chain(transcript, context, offline))


async def report(
    file: Annotated[Path, Input], /, *, output: Path | None = None, context: Common
) -> Result:
    """Check a transcript, and write it up as one HTML page that needs nothing else.

    Args:
        file: The transcript.
        output: Where to write the page. By default it is beside the transcript.
    """
    from council.commands.results import Reported
    from council.files import check_writable, read_transcript
    from council.report import render_report

    transcript = read_transcript(file)
    outcome = transcript.outcome
    named = Path(f"{outcome.council}-{outcome.run}") if str(file) == "-" else file
    output = output or named.with_name(f"{named.name.removesuffix('.json')}.html")
    check_writable(output, "the report", file)
    write_text(output, render_report(transcript))
    return Reported(str(output))


async def attest(
    file: Annotated[Path | None, Input] = None,
    /,
    *,
    check: Switch = False,
    commit: str = "HEAD",
    base: str | None = None,
    allow_partial: Switch = False,
    offline: Switch = False,
    expect: Expectations = _NOTHING,
    context: Common,
) -> Result:
    """Store a verdict on a commit as a git note or, with --check, test that note for CI.

    Both fail unless the commit's diff is the material that was judged. --check needs --root, --seat
    and --rule, and its status is 0 only for --verdict: by default the first --option, or proceed.

    Args:
        file: The transcript to store.
        check: Check the commit's note, and store nothing.
        commit: The commit, in the repository of the current folder.
        base: Where the judged change starts, if that is not the commit's parent.
        allow_partial: Pass a run from which a seat was absent, though the chair can cause that.
        offline: Ask no node.
    """
    from dataclasses import replace

    from council.attest import Change, why_not_passed
    from council.commands.results import Attested
    from council.files import read_transcript

    if check == (file is not None):
        raise BadInput("usage", "Attest takes a transcript, or else --check", "Give one of them")
    if check and not (expect.root and expect.seat and expect.rule):
        message = "Anyone can make up a council, so --check needs --root, --seat and --rule"
        raise BadInput("usage", message, "`algochat council attest FILE` prints them for a run")
    change, expected = await Change.find(commit, base), expect.read()
    transcript = read_transcript(file) if file else await change.read_note()
    outcome, brief = transcript.outcome, transcript.proceedings.brief
    replace(expected, verdict=None if check else expected.verdict).check(outcome, brief)
    await change.check_is(transcript.proceedings.material)
    online = await _check_chain(transcript, context, offline)
    if not check:
        await change.write_note(transcript)
    why = why_not_passed(outcome, expected, allow_partial=allow_partial) if check else None
    return Attested(
        commit=change.commit,
        stored=not check,
        verdict=outcome.verdict,
        passed=not why if check else None,
        why_not=why,
        checked_on_chain=online,
        check_command=change.check_command(transcript),
        outcome=outcome,
    )


async def _check_chain(transcript: "Transcript", context: Context, offline: bool) -> bool:
    """Whether the chain was checked. A named network must have the run; the default need not."""
    if offline:
        return False
    try:
        with context.progress("Reading the run's room"):
            await transcript.check_chain(context.network)
    except AlgoChatError as error:
        elsewhere = error.code in ("wrong_network", "not_on_chain")
        if context.network and elsewhere:
            fix = (
                "Pass --offline, or give --network or ALGOCHAT_NETWORK a node with the whole"
                " history of the run's network"
            )
            message = f"{error.message}, so the transcript holds only as far as offline checks go"
            raise AlgoChatError(error.code, message, fix) from None
        if context.network or not (elsewhere or isinstance(error, NodeUnavailable)):
            raise
        return False
    return True
