"""Where a chain starts, and the blocks it is made of."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from localnet.ledger.consensus import Consensus
from localnet.ledger.encoding import Fields, canonical, digest, pack, unpack
from localnet.ledger.state import Account, Changes, State
from localnet.ledger.transaction import Transaction

# Nobody holds a key for either, so the rules on spending from them never come into play.
FEE_SINK = digest(b"localnet fee sink")
REWARDS_POOL = digest(b"localnet rewards pool")

FIRST_TRANSACTION_COUNTER = 1000  # where a new network starts; asset ids are drawn from it
_REWARDS_REFRESH_ROUND = 500_000  # no rewards are paid, but block readers require the field


@dataclass(frozen=True, kw_only=True)
class Genesis:
    """What a chain starts from: its name, its rules and the account with the money."""

    id: str
    hash: bytes
    timestamp: int
    consensus: Consensus
    dispenser: bytes
    dispenser_microalgos: int

    @property
    def balances(self) -> dict[bytes, int]:
        minimum = self.consensus.min_balance_microalgos
        return {REWARDS_POOL: minimum, FEE_SINK: minimum, self.dispenser: self.dispenser_microalgos}


class Entry(NamedTuple):
    """A transaction, with what came of applying it."""

    txn: Transaction
    closing_microalgos: int = 0
    closing_units: int = 0  # of an asset
    created_asset: int = 0

    def encode(self) -> bytes:
        """Encode as a block does, without the genesis hash and id. `hgi` says it had the id."""
        fields = self.txn.fields.copy()
        del fields["gh"]
        added = {
            "aca": self.closing_units,
            "ca": self.closing_microalgos,
            "caid": self.created_asset,
            "hgi": fields.pop("gen", None) is not None,
        }
        # These keys all sort before a signed transaction's own.
        return pack(canonical(added) | self.txn.signed | {"txn": fields})

    @classmethod
    def decode(cls, data: bytes, genesis: Genesis) -> Self:
        signed = unpack(data)
        outcome = [signed.pop(key, 0) for key in ("ca", "aca", "caid")]
        named = {"gen": signed.pop("hgi", False) and genesis.id, "gh": genesis.hash}
        return cls(Transaction(signed | {"txn": canonical(signed["txn"] | named)}), *outcome)


class Header:
    """A block's header, as the map that a node serves."""

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.round: int = fields.get("rnd", 0)
        self.timestamp: int = fields.get("ts", 0)
        self.counter: int = fields["tc"]  # of all transactions so far

    @property
    def hash(self) -> bytes:
        return digest(b"BH" + pack(self.fields))

    def successor(self, txns: Collection[Transaction], *, timestamp: int, seed: bytes) -> "Header":
        changes = {
            "fc": sum(txn.fee for txn in txns),
            "prev": self.hash,
            "rnd": self.round + 1,
            "seed": seed,
            "tc": self.counter + len(txns),
            "ts": timestamp,
        }
        return Header(canonical(self.fields | changes))


class Block(NamedTuple):
    """A header, its transactions, and what they change in the state."""

    header: Header
    entries: Sequence[tuple[Entry, bytes]]  # each with its encoding
    changes: Changes

    @classmethod
    def first(cls, genesis: Genesis, empty: State) -> Self:
        fields = {
            "fees": FEE_SINK,
            "gen": genesis.id,
            "gh": genesis.hash,
            "proto": genesis.consensus.version,
            "rwcalr": _REWARDS_REFRESH_ROUND,
            "rwd": REWARDS_POOL,
            "seed": genesis.hash,
            "tc": FIRST_TRANSACTION_COUNTER,
            "ts": genesis.timestamp,
        }
        changes = Changes(empty)
        changes.accounts = {address: Account(held) for address, held in genesis.balances.items()}
        return cls(Header(canonical(fields)), (), changes)
