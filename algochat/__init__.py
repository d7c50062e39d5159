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
    "Found": "agent.discovery.directory",
    "Grant": "delegation.grant",
    "Identity": "identity",
    "Library": "agent.memory.library",
    "Memory": "agent.memory.memory",
    "Message": "agent.messages.message",
    "Network": "chain.network",
    "NetworkLike": "chain.network",
    "Offer": "wire.card",
    "PeerKey": "agent.discovery.classic_keys",
    "PskLink": "wire.psk",
    "PulledCall": "agent.tasks.call",
    "HomePolicy": "agent.grants.policies",
    "Quorum": "delegation.approval",
    "Receipt": "agent.messages.message",
    "Review": "delegation.approval",
    "Revocation": "delegation.revocation",
    "Room": "agent.rooms.room",
    "Policy": "delegation.policy",
    "Rule": "delegation.policy",
    "Spending": "agent.outbox.budget",
    "Step": "delegation.grant",
    "TaskInfo": "wire.request",
    "Ticket": "wire.room",
    "draft_grant": "delegation.issue",
    "draft_revocation": "delegation.revocation",
    "format_amount": "units",
    "parse_amount": "units",
    "parse_duration": "units",
    "read_room": "agent.standalone",
    "revoked_before": "agent.standalone",
    "verify_grant": "delegation.check",
    "verify_receipts": "delegation.audit",
}

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.discovery.classic_keys import PeerKey
    from algochat.agent.discovery.directory import Found
    from algochat.agent.grants.policies import HomePolicy
    from algochat.agent.memory.entry import Change, Cost, Entry
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import ContactMemory, Memory
    from algochat.agent.messages.message import Message, Receipt
    from algochat.agent.outbox.budget import Spending
    from algochat.agent.rooms.room import Room
    from algochat.agent.standalone import read_room, revoked_before
    from algochat.agent.tasks.call import Call, PulledCall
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
