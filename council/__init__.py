"""Councils: agents debate in a room, vote under seal, and give one answer with its dissent."""

from importlib import import_module
from typing import TYPE_CHECKING

# Names load on first use, because `algochat --help` imports this package for its commands.
_LAZY = {
    "Ballot": "posts",
    "CommandMind": "minds.command",
    "Conversation": "minds.conversation",
    "Council": "chair",
    "Docket": "mind",
    "Endpoint": "minds.config",
    "Expected": "expected",
    "FunctionMind": "minds.function",
    "LocalSeat": "panel",
    "Meter": "meter",
    "Mind": "mind",
    "MindConfig": "minds.config",
    "ModelMind": "minds.model",
    "Outcome": "outcome",
    "PersonMind": "minds.person",
    "Position": "posts",
    "Quote": "price",
    "Remark": "posts",
    "RemoteSeat": "panel",
    "Review": "posts",
    "RuleMind": "minds.rules",
    "Seat": "seat",
    "Transcript": "transcript",
    "View": "mind",
    "render_report": "report",
    "verify": "transcript",
}

if TYPE_CHECKING:
    from council.chair import Council
    from council.expected import Expected
    from council.meter import Meter
    from council.mind import Docket, Mind, View
    from council.minds.command import CommandMind
    from council.minds.config import Endpoint, MindConfig
    from council.minds.conversation import Conversation
    from council.minds.function import FunctionMind
    from council.minds.model import ModelMind
    from council.minds.person import PersonMind
    from council.minds.rules import RuleMind
    from council.outcome import Outcome
    from council.panel import LocalSeat, RemoteSeat
    from council.posts import Ballot, Position, Remark, Review
    from council.price import Quote
    from council.report import render_report
    from council.seat import Seat
    from council.transcript import Transcript, verify
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'council' has no attribute {name!r}")
        return getattr(import_module(f"council.{_LAZY[name]}"), name)


__all__ = [
    "Ballot",
    "CommandMind",
    "Conversation",
    "Council",
    "Docket",
    "Endpoint",
    "Expected",
    "FunctionMind",
    "LocalSeat",
    "Meter",
    "Mind",
    "MindConfig",
    "ModelMind",
    "Outcome",
    "PersonMind",
    "Position",
    "Quote",
    "Remark",
    "RemoteSeat",
    "Review",
    "RuleMind",
    "Seat",
    "Transcript",
    "View",
    "render_report",
    "verify",
]
