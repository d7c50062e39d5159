"""A receiver's signed, hash-chained receipts of what it decided (docs/protocol.md, "Receipts")."""

import base64
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field

from algochat.delegation.approval import Approval, Review
from algochat.delegation.signed import compose, is_signed, sign, text_id, timestamp
from algochat.delegation.statement import (
    Address,
    GenesisHash,
    Hex,
    Line,
    Scope,
    Seconds,
    Signature,
    Statement,
)
from algochat.errors import BadData
from algochat.identity import Identity

Outcome = Literal["allowed", "refused", "pending", "done", "failed", "interrupted", "exported"]
# The code of an `interrupted` receipt with no request: the record lacks another home's decisions.
OTHER_HOME = "other_home"


class Decision(Statement):
    """Who asked `receiver` for what, under which grant, and what came of it.

    An export ends with one more, `exported`, so that nobody else can cut receipts off its end.
    """

    version: Literal[1]
    genesis_hash: GenesisHash
    receiver: Address
    number: Annotated[int, Field(ge=1)]
    previous: Hex | None = None
    time: Seconds
    outcome: Outcome
    request: Line | None = None
    caller: Address | None = None
    task: Line | None = None
    arguments_sha256: Hex | None = None
    scopes: tuple[Scope, ...] = ()
    amount_microalgos: int | None = None
    grant: Line | None = None  # in its text form
    code: Line | None = None
    link: int | None = None
    review: Review | None = None
    approvals: tuple[Approval, ...] = ()
    signature: Signature = b""

    @cached_property
    def id(self) -> str:
        return text_id(self.text).hex()

    @cached_property
    def text(self) -> str:
        """What the receiver signs."""
        terms = [
            ("Receiver", self.receiver),
            ("Number", self.number),
            ("Previous", self.previous),
            ("Time", timestamp(self.time)),
            ("Outcome", self.outcome),
            ("Request", self.request),
            ("Caller", self.caller),
            ("Task", self.task),
            ("Arguments (SHA-256)", self.arguments_sha256),
            *(("Scope", scope) for scope in self.scopes),
            ("Amount (microALGO)", self.amount_microalgos),
            ("Grant", self.grant),
            ("Code", self.code),
            ("Link", self.link),
            ("Review", self.review and self.review.id),
            *(("Approval", base64.b64encode(each.signature).decode()) for each in self.approvals),
        ]
        return compose("receipt", self.genesis_hash, terms)

    def signed_by(self, receiver: Identity) -> Self:
        return self.model_copy(update={"signature": sign(receiver, self.text)})


def verify_receipts(receipts: Iterable[Decision]) -> list[Decision]:
    """Check a whole export, and return its receipts. Raises BadData at the first fault."""
    return list(verifying(receipts))


def verifying(receipts: Iterable[Decision]) -> Iterator[Decision]:
    """Yield the receipts as `verify_receipts` checks them, in constant memory.

    The export is proved whole only when the iterator has ended without an error.
    """
    last = None
    for number, receipt in enumerate(receipts, 1):
        if fault := _fault(receipt, number, last):
            raise _broken(f"Receipt {number} {fault}")
        yield (last := receipt)
    if last is None or last.outcome != "exported":
        raise _broken("The record is cut short: it does not end with the receipt of its export")


def _fault(receipt: Decision, number: int, last: Decision | None) -> str | None:
    if (receipt.number, receipt.previous) != (number, last and last.id):
        return "does not follow the one before it"
    if last and (receipt.receiver, receipt.genesis_hash) != (last.receiver, last.genesis_hash):
        return "is from another receiver than the one before it"
    return forgery(receipt)


def forgery(receipt: Decision) -> str | None:
    """What is wrong with the signatures of one receipt, if anything is."""
    if not is_signed(receipt.receiver, receipt.text, receipt.signature):
        return "was changed after it was signed"
    review = receipt.review
    if not all(review and review.is_answered_by(approval) for approval in receipt.approvals):
        return "holds an approval that its approver did not sign"
    same = ("genesis_hash", "receiver", "request", "caller", "task")
    if review and any(getattr(review, field) != getattr(receipt, field) for field in same):
        return "holds the review of another request"
    return None


def _broken(message: str) -> BadData:
    return BadData(message, code="bad_record", fix="Do not rely on it; ask for a new export")
