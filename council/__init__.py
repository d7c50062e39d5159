"""Councils: agents debate in a room, vote under seal, and give one answer with its dissent.

A chair puts a question to seats. Each seat is an agent whose words come from a mind: a model, a
command, a function or a person. One question, from the chair's brief to its result, is a run.

Read `chair.py` first, then `chair_run.py` and `seat_run.py` for the two sides of a run. `rules/`
decides what the posts mean, and `transcript.py` proves a finished run to anyone.
"""

from typing import TYPE_CHECKING

from algochat.lazy import lazy_exports

# Names load on first use, because `algochat --help` imports this package for its commands.
if TYPE_CHECKING:
    from algochat.a2a.remote_endpoint import A2AEndpoint
    from algochat.models.conversation import Conversation
    from algochat.models.endpoint import Endpoint
    from algochat.models.meter import Meter
    from council.chair import Council
    from council.members import LocalSeat, RemoteSeat
    from council.mind import Docket, Mind, View
    from council.minds.a2a import A2AMind
    from council.minds.command import CommandMind
    from council.minds.config import MindConfig
    from council.minds.function import FunctionMind
    from council.minds.model import ModelMind
    from council.minds.person import PersonMind
    from council.minds.rules import RuleMind
    from council.report import render_report
    from council.rules.expected import Expected
    from council.rules.outcome import Outcome
    from council.rules.posts import Ballot, Position, Remark, Review
    from council.rules.price import Quote
    from council.seat import Seat
    from council.transcript import Transcript, verify
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "algochat.a2a.remote_endpoint": ["A2AEndpoint"],
            "algochat.models.conversation": ["Conversation"],
            "algochat.models.endpoint": ["Endpoint"],
            "algochat.models.meter": ["Meter"],
            "council.chair": ["Council"],
            "council.members": ["LocalSeat", "RemoteSeat"],
            "council.mind": ["Docket", "Mind", "View"],
            "council.minds.a2a": ["A2AMind"],
            "council.minds.command": ["CommandMind"],
            "council.minds.config": ["MindConfig"],
            "council.minds.function": ["FunctionMind"],
            "council.minds.model": ["ModelMind"],
            "council.minds.person": ["PersonMind"],
            "council.minds.rules": ["RuleMind"],
            "council.report": ["render_report"],
            "council.rules.expected": ["Expected"],
            "council.rules.outcome": ["Outcome"],
            "council.rules.posts": ["Ballot", "Position", "Remark", "Review"],
            "council.rules.price": ["Quote"],
            "council.seat": ["Seat"],
            "council.transcript": ["Transcript", "verify"],
        },
    )

__all__ = [
    "A2AEndpoint",
    "A2AMind",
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
