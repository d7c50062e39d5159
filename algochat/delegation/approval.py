"""One exact action that waits for people, and their signed answers (docs/protocol.md).

An approver signs the whole action and the receiver's nonce, so the answer cannot be reused.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field

from algochat.address import parse_address
from algochat.delegation.grant import MAX_APPROVERS, MAX_LINKS
from algochat.delegation.signed import (
    Draft,
    Terms,
    armor,
    compose,
    is_signed,
    text_id,
    timestamp,
    unarmor,
)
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

TEXT_PREFIX = "algochat-review1:"


class Quorum(Statement):
    needed: Annotated[int, Field(ge=1, le=MAX_APPROVERS)]
    approvers: Annotated[tuple[Address, ...], Field(min_length=1, max_length=MAX_APPROVERS)]

    def __str__(self) -> str:
        return f"{self.needed} of {' '.join(self.approvers)}"


class Approval(Statement):
    """One key's yes or no to the review with this id. Any account may carry it."""

    review: Hex
    signer: Address
    approved: bool
    signature: Signature


class Review(Statement):
    """What `receiver` will do for `caller` if every quorum approves by the deadline.

    It is the receiver's word. `str()` gives a form to paste.
    """

    version: Literal[1]
    genesis_hash: GenesisHash
    receiver: Address
    request: Line
    caller: Address
    via: Annotated[tuple[Address, ...], Field(max_length=MAX_LINKS)]  # the grant's issuers
    task: Line
    arguments: Line  # JSON, with defaults filled in
    scopes: tuple[Scope, ...]
    quorums: Annotated[tuple[Quorum, ...], Field(min_length=1)]
    deadline: Seconds
    nonce: Hex

    @cached_property
    def id(self) -> str:
        return text_id(compose("review", self.genesis_hash, self._terms())).hex()

    @property
    def approvers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(who for quorum in self.quorums for who in quorum.approvers))

    def draft(self, signer: str, *, approve: bool) -> Draft[Approval]:
        """A yes or a no, for a key to sign anywhere."""
        key = parse_address(signer)
        return Draft(
            key,
            self._answer(key, approve),
            lambda made: Approval(review=self.id, signer=key, approved=approve, signature=made),
        )

    def is_answered_by(self, approval: Approval) -> bool:
        text = self._answer(approval.signer, approval.approved)
        return approval.review == self.id and is_signed(approval.signer, text, approval.signature)

    def verdict(self, approvals: Iterable[Approval], keys: Mapping[str, str]) -> bool | None:
        """No once any approver denies, yes once every quorum is met, and until then None.

        `approvals` have passed `is_answered_by`. `keys` has the key that speaks for each approver
        who can be heard. Keys are counted, so one person with two accounts is still one.
        """
        yes = set()
        for approval in approvals:
            if approval.approved:
                yes.add(approval.signer)
            elif approval.signer in keys.values():
                return False
        met = (len(yes & {keys.get(who) for who in q.approvers}) >= q.needed for q in self.quorums)
        return all(met) or None

    def __str__(self) -> str:
        return armor(TEXT_PREFIX, self.encode())

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls.decode(unarmor(TEXT_PREFIX, text))

    def _answer(self, signer: str, approve: bool) -> str:
        answer = [("Verdict", "approve" if approve else "deny"), ("Approver", signer)]
        return compose("approval", self.genesis_hash, [*answer, *self._terms()])

    def _terms(self) -> Terms:
        return [
            ("Receiver", self.receiver),
            ("Request", self.request),
            ("Caller", self.caller),
            *(("Via", issuer) for issuer in self.via),
            ("Task", self.task),
            ("Arguments", self.arguments),
            *(("Scope", scope) for scope in self.scopes),
            *(("Needs", quorum) for quorum in self.quorums),
            ("Deadline", timestamp(self.deadline)),
            ("Nonce", self.nonce),
        ]
