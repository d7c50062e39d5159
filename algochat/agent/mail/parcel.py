"""Packs messages into groups, and signs them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from algochat.agent.budget import Charge
from algochat.agent.mail.message import Mode
from algochat.chain.settle import SignedGroup
from algochat.errors import SendFailed
from algochat.identity import Identity
from algochat.wire.payment import MAX_GROUP, Genesis, Transfer, sign_group

Outcome = int | SendFailed  # the round in which it was confirmed, or why it never will be


@dataclass(eq=False, kw_only=True)
class Letter:
    """One message or public post, from the moment that it is queued."""

    transfers: list[Transfer]
    first_valid: int
    mode: Mode = Mode.PUBLIC
    payload: bytes | None = None  # kept for the history, in case it fails
    # Fills in the notes once the letter is admitted, so that a refusal leaves no number missing.
    write: "Callable[[Letter], None] | None" = None
    writer: bytes | None = None  # in a channel, whose reader restores this writer's order
    alone: bool = False  # in its round, among those to its receiver
    budgeted: bool = True
    sponsor: str | None = None
    txid: str = ""
    row: int | None = None  # its place in the stored outbox
    stored: "asyncio.Future[Letter]" = field(default_factory=asyncio.Future)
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
    def is_final(self) -> bool:
        """Whether it must not be signed twice: it pays, or nobody would drop the repeat."""
        return bool(self.amount) or self.alone or self.mode is Mode.PUBLIC


@dataclass
class Parcel:
    """Several letters in one group, or one letter in as many as it takes."""

    groups: list[SignedGroup]
    lanes: dict[str, bytes | None]  # each receiver, and the one writer of its letters if any
    letters: Sequence[Letter] = ()  # none are known of a parcel that an earlier run stored
    charges: Sequence[list[Charge]] = ()  # of each group
    outcome: asyncio.Future[Outcome] = field(default_factory=asyncio.Future)


def pack(letters: Sequence[Letter]) -> Iterator[list[Letter]]:
    """Fill groups in order. A group has at most one writer for each receiver.

    The letters of a refused group are signed again one by one, so a final one goes alone.
    """
    shared: list[Letter] = []
    room, writers = 0, dict[str, bytes | None]()
    for letter in letters:
        same = writers.get(letter.receiver, letter.writer) == letter.writer
        if not (not letter.is_final and same and len(letter.transfers) <= room):
            if shared:
                yield shared
            shared, room, writers = [], 0 if letter.is_final else MAX_GROUP, {}
        shared.append(letter)
        room -= len(letter.transfers)
        writers[letter.receiver] = letter.writer
    if shared:
        yield shared


def sign(identity: Identity, genesis: Genesis, letters: Sequence[Letter]) -> Parcel:
    """Sign one of `pack`'s lists, and give each letter its id."""
    first_valid = max(letter.first_valid for letter in letters)
    members = [(letter, transfer) for letter in letters for transfer in letter.transfers]
    groups, charges = [], []
    for start in range(0, len(members), MAX_GROUP):
        these = members[start : start + MAX_GROUP]
        payments = sign_group(identity, [transfer for _, transfer in these], genesis, first_valid)
        groups.append(SignedGroup.of(payments))
        charges.append(list[Charge]())
        for (letter, transfer), payment in zip(these, payments, strict=True):
            if transfer is letter.transfers[0]:
                letter.txid = payment.txid
            charges[-1].append(Charge(payment.txid, payment.cost, payment.fee, letter.sponsor))
    return Parcel(groups, {letter.receiver: letter.writer for letter in letters}, letters, charges)
