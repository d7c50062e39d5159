"""Identity, private messages and delegation for AI agents, on Algorand."""

from importlib import import_module
from typing import TYPE_CHECKING

from algochat.errors import (
    AlgoChatError,
    BadData,
    BadInput,
    NodeUnavailable,
    NoKey,
    Refused,
    SendFailed,
    TaskFailed,
    Timeout,
)
from algochat.text import printable

# The rest load on first use, so that `algochat --help` imports no network or cryptography code.
_LAZY = {
    "Agent": "agent.agent",
    "Call": "agent.tasks.task",
    "Card": "wire.card",
    "Grant": "delegation.grant",
    "Identity": "identity",
    "Message": "agent.mail.message",
    "Network": "chain.network",
    "Receipt": "agent.mail.message",
    "Room": "agent.rooms.rooms",
    "Spending": "agent.budget",
    "Ticket": "wire.room",
}

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.budget import Spending
    from algochat.agent.mail.message import Message, Receipt
    from algochat.agent.rooms.rooms import Room
    from algochat.agent.tasks.task import Call
    from algochat.chain.network import Network
    from algochat.delegation.grant import Grant
    from algochat.identity import Identity
    from algochat.wire.card import Card
    from algochat.wire.room import Ticket
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'algochat' has no attribute {name!r}")
        return getattr(import_module(f"algochat.{_LAZY[name]}"), name)


__all__ = [
    "Agent",
    "AlgoChatError",
    "BadData",
    "BadInput",
    "Call",
    "Card",
    "Grant",
    "Identity",
    "Message",
    "Network",
    "NoKey",
    "NodeUnavailable",
    "Receipt",
    "Refused",
    "Room",
    "SendFailed",
    "Spending",
    "TaskFailed",
    "Ticket",
    "Timeout",
    "printable",
]
