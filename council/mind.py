"""`Mind`, the interface to whatever speaks for a seat, and the `View` that it is shown."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from council.rules.posts import MAX_REVIEWED, Ballot, Position, Precedent, Review, Reviews, sha256
from council.rules.stages import Stage
from council.rules.state import Proceedings


@dataclass(frozen=True)
class View:
    """The debate as one seat sees it. All of it is other people's words.

    Seats appear under labels and in an order drawn for this seat, because models defer to names
    and favour what comes first.
    """

    question: str
    material: str
    options: tuple[str, ...]  # empty on an open question
    label: str  # this seat's own
    positions: Mapping[str, Position]  # each seat's latest, by label; in a review, those to review
    reviews: tuple[Review, ...]
    history: tuple[Precedent, ...] = ()  # in a follow-up, oldest first
    stage: str = "openings"  # or "discussion N", "review" or "ballots"

    @property
    def own(self) -> Position | None:
        return self.positions.get(self.label)

    @property
    def others(self) -> dict[str, Position]:
        return {label: said for label, said in self.positions.items() if label != self.label}

    @property
    def addressed(self) -> list[tuple[str, str]]:
        """What the others have just said to this seat, as pairs of label and text."""
        return [
            (label, remark.text)
            for label, said in self.others.items()
            for remark in said.remarks
            if remark.to == self.label
        ]

    @property
    def choices(self) -> tuple[str, ...]:
        """What a ballot can name."""
        return self.options or tuple(self.positions)


@dataclass(frozen=True)
class Docket:
    """What a mind is told about a run before it starts, so that it can decline."""

    options: tuple[str, ...]
    seats: int
    characters: int  # of the question, the material and the history, which must be read whole
    material: str | None = None  # None at a remote seat, which is sent it only once all accept


class Mind(Protocol):
    """A mind that raises is recorded as absent from that stage.

    The message of an AlgoChatError is shown to the room. Any other error is only logged. A call
    is cancelled when its stage closes. A mind that uses tokens reports them to `Meter.current()`.

    A mind may also have `async def check(self, docket: Docket) -> None`, which raises an
    AlgoChatError to decline a run before it starts.
    """

    @property
    def label(self) -> str:
        """What kind of mind this is, for the record."""

    async def speak(self, view: View) -> Position:
        """Take a position: alone at the opening, and having heard the others in a discussion."""

    async def review(self, view: View) -> Sequence[Review]:
        """Score the positions in `view.others`."""

    async def vote(self, view: View) -> Ballot:
        """Rank `view.choices`."""


async def check_mind(mind: object, docket: Docket | None = None) -> None:
    """Call the `check` of a mind or a summariser, if it has one."""
    if check := getattr(mind, "check", None):
        await check(docket)


def view_of(proceedings: Proceedings, seat: str, stage: Stage) -> View:
    brief, labels, standing = proceedings.brief, proceedings.labels, proceedings.positions
    shown = _to_review(proceedings, seat) if stage.form is Reviews else standing
    positions = [(labels[speaker], standing[speaker]) for speaker in shown]
    reviews = [
        review
        for minutes in proceedings.minutes
        for said in minutes.said.values()
        if isinstance(said, Reviews)
        for review in said.reviews
    ]
    shuffle = random.Random(proceedings.head + seat).shuffle
    shuffle(positions)
    shuffle(reviews)
    return View(
        brief.question,
        proceedings.material,
        brief.options,
        labels[seat],
        dict(positions),
        tuple(reviews),
        brief.history,
        stage.seals or stage.name,
    )


def _to_review(proceedings: Proceedings, seat: str) -> list[str]:
    """Whom this seat reviews: the next few in a shuffled ring, so all are reviewed as often."""
    ring = sorted({seat, *proceedings.positions}, key=lambda each: sha256(proceedings.head + each))
    at = ring.index(seat)
    return (ring[at + 1 :] + ring[:at])[:MAX_REVIEWED]
