"""The plan of a run, its stages, and what is recorded of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgpack

from council.rules.posts import Ballot, Member, Model, Position, Reviews, Terms, Turn

Said = Position | Reviews | Ballot


class Plan(Model):
    """Everything that a chair needs to open a run."""

    terms: Terms
    material: str
    members: tuple[Member, ...]
    grant: str | None


class Stage(NamedTuple):
    """One step of a run, in which each seat posts one turn of the type `form`."""

    name: str
    form: type[Said]
    seals: str | None = None  # this stage takes commitments for the named one
    revealed: bool = False  # this stage reveals what the one before it sealed

    @property
    def is_discussion(self) -> bool:
        return self.form is Position and not (self.seals or self.revealed)


def agenda(rounds: int) -> list[Stage]:
    return [
        Stage("sealed openings", Position, seals="openings"),
        Stage("openings", Position, revealed=True),
        *(Stage(f"discussion {n}", Position) for n in range(1, rounds + 1)),
        Stage("review", Reviews),
        Stage("sealed ballots", Ballot, seals="ballots"),
        Stage("ballots", Ballot, revealed=True),
    ]


@dataclass
class StageResult:
    """What came of one stage, by seat address."""

    stage: Stage
    said: dict[str, Said] = field(default_factory=dict)
    commitments: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # why each absent seat is so
    turns: dict[str, Turn] = field(default_factory=dict)  # of seats with one well-formed turn


@dataclass(frozen=True)
class Entry:
    """A post, and the signed transactions that carried it."""

    sender: str
    text: str
    proof: tuple[bytes, ...]

    @cached_property
    def fee_microalgos(self) -> int:
        return fee_of(self.proof)

    @cached_property
    def cost_microalgos(self) -> int:
        return cost_of(self.proof)


def fee_of(proof: Sequence[bytes]) -> int:
    return sum(msgpack.unpackb(signed)["txn"].get("fee", 0) for signed in proof)


def cost_of(proof: Sequence[bytes]) -> int:
    """The fees of a post, whoever paid them.

    Notes with no fee were paid for by one more transaction in their group, which no proof has. That
    is possible only while there is no congestion, so it paid the usual fees: 1,000 microalgos for
    each transaction, and one for each ten bytes of a note past 1,024.
    """
    if fee := fee_of(proof):
        return fee
    notes = [msgpack.unpackb(signed)["txn"] for signed in proof]
    groups = len({note.get("grp") for note in notes})
    excess = (max(len(note.get("note", b"")) - 1024, 0) for note in notes)
    return 1000 * (len(notes) + groups) + sum(math.ceil(size / 10) for size in excess)
