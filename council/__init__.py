"""Councils: agents debate in a room, vote under seal, and give one answer with its dissent."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use, because `algochat --help` imports this package for its commands.
_LAZY = {
    "Remark": "posts",
    "Meter": "meter",
    "Docket": "mind",
    "Ballot": "posts",
    "Council": "chair",
    "Mind": "mind",
    "ModelMind": "minds.model",
    "Outcome": "outcome",
    "Position": "posts",
    "Review": "posts",
    "RuleMind": "minds.rules",
    "Seat": "seat",
    "Transcript": "transcript",
    "View": "mind",
    "verify": "transcript",
}

if TYPE_CHECKING:
    from council.chair import Council
    from council.meter import Meter
    from council.mind import Docket, Mind, View
    from council.minds.model import ModelMind
    from council.minds.rules import RuleMind
    from council.outcome import Outcome
    from council.posts import Ballot, Position, Remark, Review
    from council.seat import Seat
    from council.transcript import Transcript, verify
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'council' has no attribute {name!r}")
        return getattr(import_module(f"council.{_LAZY[name]}"), name)


__all__ = [
    "Ballot",
    "Council",
    "Docket",
    "Meter",
    "Mind",
    "ModelMind",
    "Outcome",
    "Position",
    "Remark",
    "Review",
    "RuleMind",
    "Seat",
    "Transcript",
    "View",
    "verify",
]
