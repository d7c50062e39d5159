"""How each seat's position moved from one stage to the next."""

from collections.abc import Iterator
from typing import NamedTuple

from council.rules.posts import Ballot, Position, Reviews
from council.rules.stages import StageResult
from council.rules.state import Proceedings


class Step(NamedTuple):
    """Where one seat stood in one stage. `choice` is None if it was absent."""

    choice: str | None
    confidence: float = 0
    moved: bool = False


def stances(proceedings: Proceedings) -> list[StageResult]:
    """The closed stages in which seats showed where they stood."""
    return [m for m in proceedings.minutes if not m.stage.seals and m.stage.form is not Reviews]


def steps_of(proceedings: Proceedings, seat: str) -> Iterator[Step]:
    """A seat's choice in each stance. On an open question it is its own until it backs another."""
    last = None
    for minutes in stances(proceedings):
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
