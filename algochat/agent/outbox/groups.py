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
    # Fills in the notes once the send is admitted, so that a refusal leaves no number missing.
    # It returns a function that gives the number back, in case the send cannot be stored.
    write: "Callable[[Outgoing], Callable[[], None]] | None" = None
    writer: bytes | None = None  # in a channel, whose reader restores this writer's order
    alone: bool = False  # in its round, among those to its receiver
    budgeted: bool = True
    sponsor: str | None = None
    lease: bytes = b""  # for the transfer that pays
    refund: Refund | None = None
    txid: str = ""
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
    def is_final(self) -> bool:
        """Whether it must not be signed twice: it pays, or nobody would drop the repeat."""
        return bool(self.amount) or self.alone or self.mode is Mode.PUBLIC


@dataclass
class SignedBatch:
    """Several sends in one group, or one send in as many as it takes."""

    groups: list[SignedGroup]
    lanes: dict[str, bytes | None]  # each receiver, and the one writer of its sends if any
    sends: Sequence[Outgoing] = ()  # none are known of a batch that an earlier run stored
    charges: Sequence[list[Charge]] = ()  # of each group
    offered: int = 0  # how many of the groups this process has begun to submit
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)

    def replace_groups(self, groups: list[SignedGroup]) -> None:
        """For one long send, some of whose groups have been signed again."""
        self.groups = groups
        for outgoing in self.sends:
            outgoing.transfers = [p.transfer for group in groups for p in decode_group(group.data)]


def repriced(transfers: Sequence[Transfer], tariff: Tariff) -> list[Transfer]:
    """Raises SendFailed if the fee is too high."""
    return [transfer._replace(fee=tariff.fee(len(transfer.note))) for transfer in transfers]


def after_spending(error: SendFailed, microalgos: int) -> SendFailed:
    """The same error, for a message of which some groups have landed."""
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
    room, writers = 0, dict[str, bytes | None]()
    for outgoing in sends:
        same = writers.get(outgoing.receiver, outgoing.writer) == outgoing.writer
        if not (not outgoing.is_final and same and len(outgoing.transfers) <= room):
            if shared:
                yield shared
            shared, room, writers = [], 0 if outgoing.is_final else MAX_GROUP, {}
        shared.append(outgoing)
        room -= len(outgoing.transfers)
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
            sponsor, payer = (
                (None, outgoing.receiver) if outgoing.refund else (outgoing.sponsor, None)
            )
            charges[-1].append(Charge.of(payment, sponsor, payer))
    return SignedBatch(
        groups, {outgoing.receiver: outgoing.writer for outgoing in sends}, sends, charges
    )


def _leased(outgoing: Outgoing) -> list[Transfer]:
    """A long send's payment has a lease, so that it can be signed again at a higher fee."""
    *notes, last = outgoing.transfers
    if not last.amount:
        return outgoing.transfers
    if not outgoing.lease and len(outgoing.transfers) > MAX_GROUP:
        outgoing.lease = secrets.token_bytes(32)
    return [*notes, last._replace(lease=outgoing.lease)]
