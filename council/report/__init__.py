"""A run as one HTML page. It has no script and loads nothing, and all that was said stays text."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from algochat import Grant, format_amount, printable
from council.rules.posts import Ballot, Position, Reviews
from council.rules.stages import StageResult
from council.rules.state import Proceedings
from council.transcript import Transcript

_TONES = {"proceed": "go", "yes": "go", "review": "wait", "block": "stop", "no": "stop"}
_HUES = 6  # that the page has for other choices


class Step(NamedTuple):
    """Where one seat stood in one stage. `choice` is None if it was absent."""

    choice: str | None
    confidence: float = 0
    moved: bool = False


def render_report(transcript: Transcript) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    proceedings, outcome = transcript.proceedings, transcript.outcome
    brief = proceedings.brief
    choices = brief.options or tuple(proceedings.names.values())
    stances = [m for m in proceedings.minutes if not m.stage.seals and m.stage.form is not Reviews]
    pages = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["algos"] = format_amount
    winner = proceedings.tally().winner
    return pages.get_template("page.html").render(
        outcome=outcome,
        brief=brief,
        run=proceedings,
        winner=winner and proceedings.shown(winner),
        held=datetime.fromtimestamp(brief.time, UTC) if brief.time else None,
        by_label={label: proceedings.names[seat] for seat, label in proceedings.labels.items()},
        tones={
            choice: _TONES.get(choice, f"hue{number % _HUES}")
            for number, choice in enumerate(choices)
        },
        columns=[minutes.stage.name for minutes in stances],
        courses={seat: list(_steps_of(proceedings, seat, stances)) for seat in proceedings.names},
        steps=Grant.from_text(brief.grant).steps if brief.grant else (),
    )


def _steps_of(proceedings: Proceedings, seat: str, stances: list[StageResult]) -> Iterator[Step]:
    """A seat's choice in each stage. On an open question it is its own until it backs another."""
    last = None
    for minutes in stances:
        match said := minutes.said.get(seat):
            case Position():
                choice = said.choice or proceedings.shown(said.backs or proceedings.labels[seat])
            case Ballot():
                choice = proceedings.shown(said.ranking[0])
            case _:
                yield Step(None)
                continue
        yield Step(choice, said.confidence, moved=last not in (None, choice))
        last = choice


def _visible(value: object) -> object:
    """Escape characters that would hide or reverse text. The template's Markup is left alone."""
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.replace("\r\n", "\n").expandtabs(4).split("\n")))
