"""Packs messages into groups, and signs them."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter

from algochat.agent.messages.message import Mode
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.outbox.budget import Charge, Refund
from algochat.agent.outbox.payer import POOLED_NOTES, Payer
from algochat.chain.fees import Tariff
from algochat.chain.settle import SignedGroup
from algochat.errors import SendFailed
from algochat.identity import Identity
from algochat.units import format_amount
from algochat.wire.payload import Kind
from algochat.wire.payment import (
    MAX_GROUP,
    Genesis,
    Payment,
    Transfer,
    decode_group,
    sign_group,
    window,
)

Outcome = int | SendFailed  # the round in which it was confirmed, or why it never will be
NO_LAST_ROUND = 2**62


@dataclass(eq=False, kw_only=True, slots=True)
class Outgoing:
    """One message or public post, from the moment that it is queued."""

    transfers: list[Transfer]
    tariff: Tariff  # at which they were priced
    deadline: float  # the `time.monotonic()` until which it waits for a locked or full store
    mode: Mode = Mode.PUBLIC
    payload: bytes | None = None  # kept for the history, in case it fails
    kind: Kind | None = None  # of that payload
    # Fills in the notes once the send is admitted, so that a refusal leaves no number missing.
    # It returns a function that gives the number back, in case the send cannot be stored.
    write: "Callable[[Outgoing], Callable[[], None]] | None" = None
    writer: bytes | None = None  # set in a channel, whose reader restores each writer's order
    on_failure: Callable[[], None] | None = None  # called before anyone who waits is told
    alone: bool = False  # whether it must be the only send to its receiver in its round
    budgeted: bool = True
    uses_kept: bool = False  # whether it may use what the budget keeps back
    sponsor: str | None = None
    allowance: Allowance | None = None  # that its amount must fit
    lease: bytes = b""  # for the transfer that pays
    refund: Refund | None = None
    last_round: int = NO_LAST_ROUND  # after which its key may be erased, or its lease be no guard
    forward_secret: bool = False
    payer: Payer | None = None  # of its fees, if that is another agent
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
        return sum(transfer.amount for transfer in self.transfers)

    @property
    def cost(self) -> int:
        return self.fees + self.amount

    @property
    def shares_groups(self) -> bool:
        return not (self.amount or self.alone or self.payer or self.mode is Mode.PUBLIC)

    @property
    def repeatable(self) -> bool:
        """Whether no harm comes of a second copy: a reader drops it, or a lease keeps it out."""
        if len(self.transfers) > MAX_GROUP:
            return not self.payer
        return self.shares_groups or bool(self.amount and not self.refund)

    def signed(self, txid: str) -> None:
        if txid != self.txid:
            self.txid, self.signed_as = txid, (*self.signed_as, txid)

    def settle(self, outcome: Outcome) -> None:
        if self.on_failure and isinstance(outcome, SendFailed):
            self.on_failure()
        self.outcome.set_result(outcome)


def snapshot(sends: Sequence[Outgoing]) -> Callable[[], None]:
    """A function that puts the sends back as they are now."""
    saved = list(map(attrgetter(*Outgoing.__slots__), sends))

    def restore() -> None:
        for outgoing, values in zip(sends, saved, strict=True):
            for name, value in zip(Outgoing.__slots__, values, strict=True):
                setattr(outgoing, name, value)

    return restore


@dataclass(kw_only=True)
class SignedBatch:
    """Several sends in one group, or one send in as many as it takes."""

    name: str  # the id that its first group had at first
    groups: list[SignedGroup]
    expires: int  # the last round in which any copy of a group may land
    lanes: dict[str, bytes | None]  # for each receiver, the writer of its sends if they have one
    pays: bool = False  # if so, its last group does
    repeatable: bool = False
    budgeted: bool = True
    is_watched: bool = False  # if so, it is never submitted. See `table.WATCH_PAYMENTS`.
    is_resumed: bool = False  # whether another run stored it. Then it has none of the next three.
    tariff: Tariff | None = None  # at which it was first priced
    sends: Sequence[Outgoing] = ()
    charges: Sequence[list[Charge]] = ()  # of each group, as it was first signed
    offered: int = 0  # how many of the groups this process has begun to submit
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)

    def latest_expiry(self, round_: int) -> int:
        """What `expires` would be if the batch were first offered in this round."""
        return _expiry(self.sends, round_)

    def pays_in(self, index: int) -> bool:
        return self.pays and index == len(self.groups) - 1

    def has_last_window(self, index: int) -> bool:
        """Whether no copy of this group can follow once its window has passed."""
        return self.pays_in(index) or self.groups[index].last_valid >= self.expires

    def replace_groups(self, groups: list[SignedGroup]) -> None:
        """Swap in groups that have been signed again, and give the sends their new ids and fees."""
        self.groups = groups
        for outgoing, own in self._payments():
            outgoing.transfers = [payment.transfer for payment in own]
            outgoing.signed(own[0].txid)

    def report_copies(self, landed_copy: Callable[[str], Charge]) -> None:
        """Give the sends the ids and fees of the copies that landed."""
        for outgoing, own in self._payments():
            copies = [landed_copy(payment.txid) for payment in own]
            outgoing.txid = copies[0].txid
            outgoing.transfers = [
                payment.transfer._replace(fee=copy.fee)
                for payment, copy in zip(own, copies, strict=True)
            ]

    def _payments(self) -> Iterator[tuple[Outgoing, list[Payment]]]:
        groups = (decode_group(group.data) for group in self.groups)
        # A group may end with a payer's transaction, which belongs to no send.
        payments = (each for group in groups for each in group if each.sender == group[0].sender)
        for outgoing in self.sends:
            yield outgoing, list(islice(payments, len(outgoing.transfers)))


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
    """Fill groups in order. A group has at most one writer for each receiver."""
    shared: list[Outgoing] = []
    free, writers = 0, dict[str, bytes | None]()
    for outgoing in sends:
        same_writer = writers.get(outgoing.receiver, outgoing.writer) == outgoing.writer
        if not outgoing.shares_groups or not same_writer or len(outgoing.transfers) > free:
            if shared:
                yield shared
            shared, free, writers = [], MAX_GROUP if outgoing.shares_groups else 0, {}
        shared.append(outgoing)
        free -= len(outgoing.transfers)
        writers[outgoing.receiver] = outgoing.writer
    if shared:
        yield shared


def sign(
    identity: Identity, genesis: Genesis, sends: Sequence[Outgoing], round_: int, rounds: int
) -> SignedBatch:
    """Sign one of `pack`'s lists in this round, and give each send its id.

    Each group is valid for `rounds` more, but one that pays is valid for as long as can be.
    """
    members = [(outgoing, transfer) for outgoing in sends for transfer in _leased(outgoing)]
    groups, charges, expires = [], [], _expiry(sends, round_)
    first = sends[0]
    size = POOLED_NOTES if first.payer else MAX_GROUP
    for start in range(0, len(members), size):
        these = members[start : start + size]
        transfers = [transfer for _, transfer in these]
        is_long = these[-1][1].amount or first.payer
        start_round, end = window(round_) if is_long else window(round_, rounds)
        valid = start_round, min(end, expires)
        if first.payer:
            payments = first.payer.sign(identity, transfers, first.tariff, valid)
        else:
            payments = sign_group(identity, transfers, genesis, *valid)
        groups.append(SignedGroup.of(payments))
        charges.append(list[Charge]())
        for index, ((outgoing, _), payment) in enumerate(zip(these, payments, strict=False), start):
            if index == 0 or members[index - 1][0] is not outgoing:
                outgoing.signed(payment.txid)
            sponsor, payer = (
                (None, outgoing.receiver) if outgoing.refund else (outgoing.sponsor, None)
            )
            allowance = outgoing.allowance.name if outgoing.allowance else None
            charges[-1].append(Charge.of(payment, sponsor, payer, allowance))
    return SignedBatch(
        name=first.txid,
        groups=groups,
        expires=expires,
        lanes={outgoing.receiver: outgoing.writer for outgoing in sends},
        pays=bool(first.amount),
        repeatable=first.repeatable,
        budgeted=first.budgeted,
        tariff=first.tariff,
        sends=sends,
        charges=charges,
    )


def _expiry(sends: Sequence[Outgoing], round_: int) -> int:
    return min([window(round_)[1], *(outgoing.last_round for outgoing in sends)])


def _leased(outgoing: Outgoing) -> list[Transfer]:
    """The send's transfers. One that pays has a lease, so that it can safely be signed again."""
    if not outgoing.amount:
        return outgoing.transfers
    *notes, last = outgoing.transfers
    outgoing.lease = outgoing.lease or secrets.token_bytes(32)
    return [*notes, last._replace(lease=outgoing.lease)]
