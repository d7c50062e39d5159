"""Folds receipts into the tree of who let whom do what, from each root down."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from algochat.delegation.audit import Decision
from algochat.delegation.check import check_chain
from algochat.delegation.grant import Grant
from algochat.errors import BadData, Refused

_Action = tuple[object, ...]  # what a receipt says was asked for


class Ending(NamedTuple):
    """The latest outcome of a request."""

    task: str
    scopes: tuple[str, ...]
    outcome: str
    code: str | None
    approvers: tuple[str, ...]


@dataclass
class Branch:
    """A root or a link's holder, with what it asked for and whom it passed rights to."""

    address: str
    scopes: tuple[str, ...] = ()
    endings: Counter[Ending] = field(default_factory=Counter)
    children: dict[str, "Branch"] = field(default_factory=dict)  # by link id


def grow(receipts: Iterable[Decision]) -> tuple[list[Branch], list[Branch]]:
    """Return a tree for each root, and a branch for each caller that had no valid grant."""
    latest: dict[str, Decision] = {}
    approved: dict[_Action, Decision] = {}
    approvers: dict[_Action, dict[str, None]] = defaultdict(dict)
    allowed: set[str | None] = set()
    for receipt in receipts:
        if receipt.request:
            latest[receipt.request] = receipt
            yes = [approval.signer for approval in receipt.approvals if approval.approved]
            if yes and receipt.review:
                signed = receipt.model_copy(update={"scopes": receipt.review.scopes})
                approved[_action(signed)] = signed
                approvers[_action(signed)] |= dict.fromkeys(yes)
            if receipt.outcome in ("allowed", "pending") and receipt.scopes:
                allowed.add(receipt.grant or receipt.caller)
    # An approval of other scopes than its request ended with stands by itself.
    ended = {_action(receipt): receipt for receipt in latest.values()}
    shown = [*ended.values(), *(each for key, each in approved.items() if key not in ended)]
    grants = {text: _verified(text, text in allowed) for text in {r.grant for r in shown}}
    roots: dict[str, Branch] = {}
    others: dict[str, Branch] = {}
    for receipt in shown:
        caller, grant = receipt.caller or "", grants[receipt.grant]
        if grant and grant.holder == caller:
            branch = roots.setdefault(grant.root, Branch(grant.root))
            for id_, link in zip(grant.ids, grant.links, strict=True):
                branch = branch.children.setdefault(id_.hex(), Branch(link.holder, link.scopes))
        else:
            is_root = not receipt.grant and caller in allowed
            branch = (roots if is_root else others).setdefault(caller, Branch(caller))
        what = (receipt.task or "", receipt.scopes, receipt.outcome, receipt.code)
        branch.endings[Ending(*what, tuple(approvers[_action(receipt)]))] += 1
    return list(roots.values()), list(others.values())


def _action(receipt: Decision) -> _Action:
    return receipt.request, receipt.caller, receipt.task, receipt.scopes


def _verified(text: str | None, was_allowed: bool) -> Grant | None:
    """The grant in a receipt, or None if it is missing or forged.

    A forged grant must not appear under the root that it names. One that the receiver allowed is
    not checked again, since only the receiver knew which of its issuers had been rekeyed.
    """
    with suppress(BadData, Refused):
        grant = Grant.from_text(text or "")
        if not was_allowed:
            check_chain(grant)
        return grant
    return None
