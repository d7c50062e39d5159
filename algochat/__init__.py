"""Identity, private messages and delegation for AI agents, on Algorand."""

from importlib import import_module
from typing import TYPE_CHECKING

from algochat.errors import (
    AlgoChatError,
    BadData,
    BadInput,
    NodeUnavailable,
    NoKey,
    Pending,
    Refused,
    SendFailed,
    TaskFailed,
    Timeout,
)
from algochat.text import printable

# The rest load on first use, so that `algochat --help` imports no network or cryptography code.
_LAZY = {
    "Agent": "agent.agent",
    "Approval": "delegation.approval",
    "Call": "agent.tasks.task",
    "Card": "wire.card",
    "Change": "agent.memory.entry",
    "ContactMemory": "agent.memory.memory",
    "Decision": "delegation.audit",
    "Draft": "delegation.signed",
    "Entry": "agent.memory.entry",
    "Grant": "delegation.grant",
    "Identity": "identity",
    "Library": "agent.memory.library",
    "Memory": "agent.memory.memory",
    "Message": "agent.mail.message",
    "Network": "chain.network",
    "Receipt": "agent.mail.message",
    "Review": "delegation.approval",
    "Room": "agent.rooms.room",
    "Rule": "delegation.policy",
    "Spending": "agent.budget",
    "Step": "delegation.grant",
    "Ticket": "wire.room",
    "draft_grant": "delegation.issue",
    "draft_revocation": "delegation.revocation",
    "read_room": "agent.rooms.outside",
    "verify_grant": "delegation.check",
    "verify_receipts": "delegation.audit",
}

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.budget import Spending
    from algochat.agent.mail.message import Message, Receipt
    from algochat.agent.memory.entry import Change, Entry
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import ContactMemory, Memory
    from algochat.agent.rooms.outside import read_room
    from algochat.agent.rooms.room import Room
    from algochat.agent.tasks.task import Call
    from algochat.chain.network import Network
    from algochat.delegation.approval import Approval, Review
    from algochat.delegation.audit import Decision, verify_receipts
    from algochat.delegation.check import verify_grant
    from algochat.delegation.grant import Grant, Step
    from algochat.delegation.issue import draft_grant
    from algochat.delegation.policy import Rule
    from algochat.delegation.revocation import draft_revocation
    from algochat.delegation.signed import Draft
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
    "Approval",
    "BadData",
    "BadInput",
    "Call",
    "Card",
    "Change",
    "ContactMemory",
    "Decision",
    "Draft",
    "Entry",
    "Grant",
    "Identity",
    "Library",
    "Memory",
    "Message",
    "Network",
    "NoKey",
    "NodeUnavailable",
    "Pending",
    "Receipt",
    "Refused",
    "Review",
    "Room",
    "Rule",
    "SendFailed",
    "Spending",
    "Step",
    "TaskFailed",
    "Ticket",
    "Timeout",
    "draft_grant",
    "draft_revocation",
    "printable",
    "read_room",
    "verify_grant",
    "verify_receipts",
]
