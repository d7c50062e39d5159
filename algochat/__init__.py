"""Identity, private messages and delegation for AI agents, on Algorand.

Start with `Agent`, in `agent/agent.py`. docs/architecture.md describes the layers beneath it.
"""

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
from algochat.lazy import lazy_exports
from algochat.text import printable

# The rest load on first use, so that `algochat --help` imports no network or cryptography code.
if TYPE_CHECKING:
    from algochat.agent.account.account import Account, Balance, Paid
    from algochat.agent.agent import Agent
    from algochat.agent.backup import Backup, Backups
    from algochat.agent.custody.recovering import Recovery, recover
    from algochat.agent.discovery.classic_keys import PeerKey
    from algochat.agent.discovery.directory import Found
    from algochat.agent.grants.policies import HomePolicy
    from algochat.agent.keys.handle import Keys, KeyStatus
    from algochat.agent.memory.entry import Change, Cost, Entry
    from algochat.agent.memory.library import Library
    from algochat.agent.memory.memory import ContactMemory, Memory
    from algochat.agent.messages.message import Message, Receipt
    from algochat.agent.messages.pruning import Pruned
    from algochat.agent.outbox.allowance import Allowance
    from algochat.agent.outbox.budget import Spending
    from algochat.agent.outbox.table import StoredPayment
    from algochat.agent.receiving.conversations import Conversations
    from algochat.agent.rooms.mailbox_room import MailboxRoom
    from algochat.agent.rooms.room import Room
    from algochat.agent.standalone import read_room, revoked_before
    from algochat.agent.tasks.call import Call, PulledCall
    from algochat.agent.tasks.handles import Job, Jobs
    from algochat.agent.tasks.inquirer import Report
    from algochat.agent.tasks.updates import Update
    from algochat.attachment import File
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
    from algochat.models.peer_tools import PeerTool, PeerTools, peer_tools
    from algochat.recovery import RecoveryPhrase
    from algochat.units import format_amount, parse_amount, parse_duration
    from algochat.wire.card import Card, Offer
    from algochat.wire.psk import PskLink
    from algochat.wire.request import TaskInfo
    from algochat.wire.room import Ticket
    from algochat.wire.room_record import Bot, BotMode
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "algochat.agent.account.account": ["Account", "Balance", "Paid"],
            "algochat.agent.outbox.allowance": ["Allowance"],
            "algochat.agent.outbox.table": ["StoredPayment"],
            "algochat.agent.agent": ["Agent"],
            "algochat.agent.backup": ["Backup", "Backups"],
            "algochat.agent.discovery.classic_keys": ["PeerKey"],
            "algochat.agent.discovery.directory": ["Found"],
            "algochat.agent.grants.policies": ["HomePolicy"],
            "algochat.agent.memory.entry": ["Change", "Cost", "Entry"],
            "algochat.agent.memory.library": ["Library"],
            "algochat.agent.memory.memory": ["ContactMemory", "Memory"],
            "algochat.agent.keys.handle": ["Keys", "KeyStatus"],
            "algochat.agent.messages.message": ["Message", "Receipt"],
            "algochat.agent.messages.pruning": ["Pruned"],
            "algochat.agent.outbox.budget": ["Spending"],
            "algochat.agent.receiving.conversations": ["Conversations"],
            "algochat.agent.rooms.mailbox_room": ["MailboxRoom"],
            "algochat.agent.rooms.room": ["Room"],
            "algochat.agent.custody.recovering": ["Recovery", "recover"],
            "algochat.agent.standalone": ["read_room", "revoked_before"],
            "algochat.agent.tasks.call": ["Call", "PulledCall"],
            "algochat.agent.tasks.handles": ["Job", "Jobs"],
            "algochat.agent.tasks.inquirer": ["Report"],
            "algochat.agent.tasks.updates": ["Update"],
            "algochat.attachment": ["File"],
            "algochat.chain.network": ["Network", "NetworkLike"],
            "algochat.delegation.approval": ["Approval", "Quorum", "Review"],
            "algochat.delegation.audit": ["Decision", "verify_receipts"],
            "algochat.delegation.check": ["verify_grant"],
            "algochat.delegation.grant": ["Grant", "Step"],
            "algochat.delegation.issue": ["draft_grant"],
            "algochat.delegation.policy": ["Policy", "Rule"],
            "algochat.delegation.revocation": ["Revocation", "draft_revocation"],
            "algochat.delegation.signed": ["Draft"],
            "algochat.identity": ["Identity"],
            "algochat.models.peer_tools": ["PeerTool", "PeerTools", "peer_tools"],
            "algochat.recovery": ["RecoveryPhrase"],
            "algochat.units": ["format_amount", "parse_amount", "parse_duration"],
            "algochat.wire.card": ["Card", "Offer"],
            "algochat.wire.psk": ["PskLink"],
            "algochat.wire.request": ["TaskInfo"],
            "algochat.wire.room": ["Ticket"],
            "algochat.wire.room_record": ["Bot", "BotMode"],
        },
    )

__all__ = [
    "Account",
    "Agent",
    "AlgoChatError",
    "Allowance",
    "Approval",
    "Backup",
    "Backups",
    "BadData",
    "BadInput",
    "Balance",
    "Bot",
    "BotMode",
    "Call",
    "Card",
    "Change",
    "ContactMemory",
    "Conversations",
    "Cost",
    "Decision",
    "Draft",
    "Entry",
    "File",
    "Found",
    "Grant",
    "HomePolicy",
    "Identity",
    "Job",
    "Jobs",
    "KeyStatus",
    "Keys",
    "Library",
    "MailboxRoom",
    "Memory",
    "Message",
    "Network",
    "NetworkLike",
    "NoKey",
    "NodeUnavailable",
    "Offer",
    "Paid",
    "PeerKey",
    "PeerTool",
    "PeerTools",
    "Pending",
    "Policy",
    "Pruned",
    "PskLink",
    "PulledCall",
    "Quorum",
    "Receipt",
    "Recovery",
    "RecoveryPhrase",
    "Refused",
    "Report",
    "Review",
    "Revocation",
    "Room",
    "Rule",
    "SendFailed",
    "Spending",
    "Step",
    "StoreUnavailable",
    "StoredPayment",
    "TaskFailed",
    "TaskInfo",
    "Ticket",
    "Timeout",
    "Update",
    "draft_grant",
    "draft_revocation",
    "format_amount",
    "parse_amount",
    "parse_duration",
    "peer_tools",
    "printable",
    "read_room",
    "recover",
    "revoked_before",
    "verify_grant",
    "verify_receipts",
]
