"""Asking what was done under a grant, and the answer (docs/protocol.md, "Inquiries").

The *subject* of an inquiry is a link's id in hex, or else a root's address, for all of its grants.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from algochat.delegation.audit import Decision, forgery
from algochat.delegation.check import Signers, signed_links
from algochat.delegation.grant import Grant
from algochat.delegation.statement import Address, Line, Seconds, Statement
from algochat.errors import BadData

MAX_RECEIPTS = 1000  # that one agent is asked for
MAX_PEERS = 100  # more than are asked at a time, so a list that was cut shows
PAGE_BYTES = 32 << 10  # of the receipts in one answer

_Number = Annotated[int, Field(ge=1, lt=2**63)]


class Inquiry(Statement):
    """Asks for the newest `limit` receipts under `grant`, or under any whose root is asking."""

    version: Literal[1]
    limit: Annotated[int, Field(ge=1, le=MAX_RECEIPTS)]
    grant: Line | None = None  # in its text form
    before: _Number | None = None  # only receipts with a lower number


class Page(Statement):
    """One answer to an inquiry. Each receipt is signed, and the rest is the agent's word."""

    version: Literal[1]
    since: Seconds  # from when its record is whole
    receipts: Annotated[tuple[Decision, ...], Field(max_length=MAX_RECEIPTS)] = ()  # newest first
    too_large: Annotated[int, Field(ge=0, le=MAX_RECEIPTS)] = 0  # receipts that fit no page
    before: _Number | None = None  # with which to ask for older ones, if there are any
    # Whom it has asked under the subject, or sent a grant that was made from it.
    peers: Annotated[tuple[Address, ...], Field(max_length=MAX_PEERS)] = ()


def subjects_of(grant: Grant) -> list[str]:
    """Each subject that a use of this grant comes under."""
    return [grant.root, *(id_.hex() for id_ in grant.ids)]


def parties_to(grant: Grant) -> Sequence[str]:
    """Those who may ask about a grant. Its id commits to them, so no signature need be checked."""
    return (*grant.issuers, grant.holder)


def grant_used(receipt: Decision, signers: Signers) -> Grant | None:
    """The grant in a receipt, if its caller holds it and every link is signed.

    A refusal's receipt keeps whatever grant was shown, and anyone can copy or make up one.
    """
    try:
        grant = Grant.from_text(receipt.grant or "")
    except BadData:
        return None
    is_own = (grant.holder, grant.genesis_hash) == (receipt.caller, receipt.genesis_hash)
    return grant if is_own and signed_links(grant, signers) == len(grant.links) else None


def fault_in(
    receipt: Decision, worker: str, genesis_hash: bytes, subject: str, signers: Signers
) -> str | None:
    """Why a receipt is no evidence of what `worker` did under the subject, if it is not."""
    if (receipt.receiver, receipt.genesis_hash) != (worker, genesis_hash):
        return "is from another agent or network"
    if fault := forgery(receipt):
        return fault
    if (grant := grant_used(receipt, signers)) is None:
        return "holds no grant that is signed down to its caller, by the keys that are known here"
    return None if subject in subjects_of(grant) else "is about another grant"
