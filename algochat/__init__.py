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
    StoreUnavailable,
    TaskFailed,
    Timeout,
)
from algochat.text import printable

# The rest load on first use, so that `algochat --help` imports no network or cryptography code.
_LAZY = {
    "Agent": "agent.agent",
    "Approval": "delegation.approval",
    "Call": "agent.tasks.call",
    "Card": "wire.card",
    "Change": "agent.memory.entry",
    "ContactMemory": "agent.memory.memory",
    "Cost": "agent.memory.entry",
    "Decision": "delegation.audit",
    "Draft": "delegation.signed",
    "Entry": "agent.memory.entry",
    "Found": "agent.peers.directory",
    "Grant": "delegation.grant",
    "Identity": "identity",
    "Library": "agent.memory.library",
    "Memory": "agent.memory.memory",
    "Message": "agent.mail.message",
    "Network": "chain.network",
    "NetworkLike": "chain.network",
    "Offer": "wire.card",
    "PeerKey": "agent.peers.keys",
    "PskLink": "wire.psk",
    "PulledCall": "agent.tasks.call",
    "HomePolicy": "agent.tasks.stored_policy",
    "Quorum": "delegation.approval",
    "Receipt": "agent.mail.message",
    "Review": "delegation.approval",
    "Revocation": "delegation.revocation",
    "Room": "agent.rooms.room",
    "Policy": "delegation.policy",
    "Rule": "delegation.policy",
    "Spending": "agent.budget",
    "Step": "delegation.grant",
    "TaskInfo": "wire.request",
    "Ticket": "wire.room",
    "draft_grant": "delegation.issue",
    "draft_revocation": "delegation.revocation",
    "format_amount": "units",
    "parse_amount": "units",
    "parse_duration": "units",
    "read_room": "agent.rooms.outside",
    "revoked_before": "agent.tasks.revoked",
    "verify_grant": "delegation.check",
    "verify_receipts": "delegation.audit",
}

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.budget import Spending
    from algochat.agent.mail.message import Message, Receipt
    from algochat.agent.memory.entry import Change, Cost, Entry
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import ContactMemory, Memory
    from algochat.agent.peers.directory import Found
    from algochat.agent.peers.keys import PeerKey
    from algochat.agent.rooms.outside import read_room
    from algochat.agent.rooms.room import Room
    from algochat.agent.tasks.call import Call, PulledCall
    from algochat.agent.tasks.revoked import revoked_before
    from algochat.agent.tasks.stored_policy import HomePolicy
    from algochat.chain.network import Network, NetworkLike
    from algochat.delegation.approval import Approval, Quorum, Review
    from algochat.delegation.audit import Decision, verify_receipts
    from algochat.delegation.check import verify_grant
    from algochat.delegation.grant import Grant, Step
    from algochat.delegation.issue import draft_grant
    from algochat.delegation.policy import Policy, Rule
    from algochat.delegation.revocation import Revocation, draft_revocation
    from algochat.delegation.signed import Draft
    from algochat.identity import Identity
    from algochat.units import format_amount, parse_amount, parse_duration
    from algochat.wire.card import Card, Offer
    from algochat.wire.psk import PskLink
    from algochat.wire.request import TaskInfo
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
    "Cost",
    "Decision",
    "Draft",
    "Entry",
    "Found",
    "Grant",
    "HomePolicy",
    "Identity",
    "Library",
    "Memory",
    "Message",
    "Network",
    "NetworkLike",
    "NoKey",
    "NodeUnavailable",
    "Offer",
    "PeerKey",
    "Pending",
    "Policy",
    "PskLink",
    "PulledCall",
    "Quorum",
    "Receipt",
    "Refused",
    "Review",
    "Revocation",
    "Room",
    "Rule",
    "SendFailed",
    "Spending",
    "Step",
    "StoreUnavailable",
    "TaskFailed",
    "TaskInfo",
    "Ticket",
    "Timeout",
    "draft_grant",
    "draft_revocation",
    "format_amount",
    "parse_amount",
    "parse_duration",
    "printable",
    "read_room",
    "revoked_before",
    "verify_grant",
    "verify_receipts",
]
