"""Packs messages into groups, and signs them."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from algochat.agent.messages.message import Mode
from algochat.agent.outbox.budget import Charge, Refund
from algochat.chain.fees import Tariff
from algochat.chain.settle import SignedGroup
from algochat.errors import SendFailed
from algochat.identity import Identity
from algochat.units import format_amount
from algochat.wire.payload import Kind
from algochat.wire.payment import MAX_GROUP, Genesis, Transfer, decode_group, sign_group, window

Outcome = int | SendFailed  # the round in which it was confirmed, or why it never will be


@dataclass(eq=False, kw_only=True)
class Outgoing:
    """One message or public post, from the moment that it is queued."""

    transfers: list[Transfer]
    round: int  # the newest that was known when it was priced
    deadline: float  # the `time.monotonic()` until which it waits for a locked or full store
    mode: Mode = Mode.PUBLIC
    payload: bytes | None = None  # kept for the history, in case it fails
    kind: Kind | None = None  # of that payload
    # Fills in the notes once the send is admitted, so that a refusal leaves no number missing.
    # It returns a function that gives the number back, in case the send cannot be stored.
    write: "Callable[[Outgoing], Callable[[], None]] | None" = None
    writer: bytes | None = None  # set in a channel, whose reader restores each writer's order
    alone: bool = False  # whether it must be the only send to its receiver in its round
    budgeted: bool = True
    sponsor: str | None = None
    lease: bytes = b""  # for the transfer that pays
    refund: Refund | None = None
    txid: str = ""
    signed_as: tuple[str, ...] = ()  # every id that it has had, since signing again can change it
    row: int | None = None  # its place in the stored outbox
    stored: "asyncio.Future[Outgoing]" = field(default_factory=asyncio.Future)
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)

    @property
    def receiver(self) -> str:
        return self.transfers[0].receiver

    @property
    def fees(self) -> int:
        return sum(transfer.fee for transfer in self.transfers)

    @property
    def amount(self) -> int:
        return self.transfers[-1].amount

    @property
    def cost(self) -> int:
        return self.fees + self.amount

    @property
    def must_sign_once(self) -> bool:
        """Whether it must not be signed twice: it pays, or nobody would drop the repeat."""
        return bool(self.amount) or self.alone or self.mode is Mode.PUBLIC


@dataclass
class SignedBatch:
    """Several sends in one group, or one send in as many as it takes."""

    groups: list[SignedGroup]
    lanes: dict[str, bytes | None]  # for each receiver, the writer of its sends if they have one
    sends: Sequence[Outgoing] = ()  # empty if an earlier run stored the batch
    charges: Sequence[list[Charge]] = ()  # of each group
    offered: int = 0  # how many of the groups this process has begun to submit
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)

    def replace_groups(self, groups: list[SignedGroup]) -> None:
        """Swap in the groups of one long send, some of which have been signed again."""
        self.groups = groups
        for outgoing in self.sends:
            outgoing.transfers = [p.transfer for group in groups for p in decode_group(group.data)]


def repriced(transfers: Sequence[Transfer], tariff: Tariff) -> list[Transfer]:
    """The transfers with their fees at this tariff. Raises SendFailed if a fee is too high."""
    return [transfer._replace(fee=tariff.fee(len(transfer.note))) for transfer in transfers]


def after_spending(error: SendFailed, microalgos: int) -> SendFailed:
    """Add to an error what was spent on the groups of its message that did land."""
    if microalgos:
        message = f"{error.message}. Part of it had landed, for {format_amount(microalgos)}"
        error = SendFailed(error.code, message, error.fix)
        error.spent_microalgos = microalgos
    return error


def pack(sends: Sequence[Outgoing]) -> Iterator[list[Outgoing]]:
    """Fill groups in order. A group has at most one writer for each receiver.

    The sends of a refused group are signed again one by one, so a final one goes alone.
    """
    shared: list[Outgoing] = []
    free, writers = 0, dict[str, bytes | None]()
    for outgoing in sends:
        same_writer = writers.get(outgoing.receiver, outgoing.writer) == outgoing.writer
        if outgoing.must_sign_once or not same_writer or len(outgoing.transfers) > free:
            if shared:
                yield shared
            shared, free, writers = [], 0 if outgoing.must_sign_once else MAX_GROUP, {}
        shared.append(outgoing)
        free -= len(outgoing.transfers)
        writers[outgoing.receiver] = outgoing.writer
    if shared:
        yield shared


def sign(identity: Identity, genesis: Genesis, sends: Sequence[Outgoing]) -> SignedBatch:
    """Sign one of `pack`'s lists, and give each send its id."""
    valid = window(max(outgoing.round for outgoing in sends))
    members = [(outgoing, transfer) for outgoing in sends for transfer in _leased(outgoing)]
    groups, charges = [], []
    for start in range(0, len(members), MAX_GROUP):
        these = members[start : start + MAX_GROUP]
        payments = sign_group(identity, [transfer for _, transfer in these], genesis, *valid)
        groups.append(SignedGroup.of(payments))
        charges.append(list[Charge]())
        for index, ((outgoing, _), payment) in enumerate(zip(these, payments, strict=True), start):
            if index == 0 or members[index - 1][0] is not outgoing:
                outgoing.txid = payment.txid
                outgoing.signed_as += (payment.txid,)
            sponsor, payer = (
                (None, outgoing.receiver) if outgoing.refund else (outgoing.sponsor, None)
            )
            charges[-1].append(Charge.of(payment, sponsor, payer))
    return SignedBatch(
        groups, {outgoing.receiver: outgoing.writer for outgoing in sends}, sends, charges
    )


def _leased(outgoing: Outgoing) -> list[Transfer]:
    """The send's transfers, with any lease. A long one gets one so it can be signed again."""
    *notes, last = outgoing.transfers
    if not last.amount:
        return outgoing.transfers
    if not outgoing.lease and len(outgoing.transfers) > MAX_GROUP:
        outgoing.lease = secrets.token_bytes(32)
    return [*notes, last._replace(lease=outgoing.lease)]
