"""A run as one HTML page. It has no script and loads nothing, and all that was said stays text."""

from datetime import UTC, datetime

from algochat import Grant, format_amount, printable
from council.rules.movement import stances, steps_of
from council.transcript import Transcript

_TONES = {"proceed": "go", "yes": "go", "review": "wait", "block": "stop", "no": "stop"}
_HUES = 6  # that the page has for other choices


def render_report(transcript: Transcript) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    proceedings, outcome = transcript.proceedings, transcript.outcome
    brief = proceedings.brief
    choices = brief.options or tuple(proceedings.names.values())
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
        columns=[minutes.stage.name for minutes in stances(proceedings)],
        courses={seat: list(steps_of(proceedings, seat)) for seat in proceedings.names},
        steps=Grant.from_text(brief.grant).steps if brief.grant else (),
    )


def _visible(value: object) -> object:
    """Escape characters that would hide or reverse text. The template's Markup is left alone."""
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.replace("\r\n", "\n").expandtabs(4).split("\n")))
