"""What the ledger remembers: accounts, assets, who holds which, and what must not be repeated.

State is a stack of layers, each holding only what differs from the one beneath:

    a group's draft    thrown away if any member is refused, which makes groups atomic
    the pool           what the coming blocks will change
    confirmed          what the last block left; the only layer that clients can read
"""

from typing import NamedTuple, Protocol

from localnet.ledger.encoding import Fields
from localnet.ledger.transaction import Transaction


class Account(NamedTuple):
    """An address's balance, signer and counts of assets. An unused one has `Account()`."""

    microalgos: int = 0
    rekeyed_to: bytes = b""
    holdings: int = 0
    creations: int = 0


class Asset(NamedTuple):
    """An asset that exists, and who made it."""

    creator: bytes
    params: Fields  # canonical, as in a transaction's `apar`


class Holding(NamedTuple):
    """How many units of one asset an account has."""

    amount: int
    frozen: bool


class State(Protocol):
    """What can be read from any layer."""

    def account(self, address: bytes) -> Account: ...
    def asset(self, asset_id: int) -> Asset | None: ...
    def holding(self, address: bytes, asset_id: int) -> Holding | None: ...
    def has_transaction(self, raw_id: bytes) -> bool: ...
    def lease_end(self, sender: bytes, lease: bytes) -> int:
        """The last round through which the sender has taken this lease, or 0."""


class Changes:
    """A layer over another state. None stands for something that has been removed."""

    def __init__(self, beneath: State) -> None:
        self._beneath = beneath
        self.accounts: dict[bytes, Account] = {}
        self.assets: dict[int, Asset | None] = {}
        self.holdings: dict[tuple[bytes, int], Holding | None] = {}
        self.transactions: dict[bytes, Transaction] = {}
        self.leases: dict[tuple[bytes, bytes], int] = {}

    def account(self, address: bytes) -> Account:
        return self.accounts.get(address) or self._beneath.account(address)

    def asset(self, asset_id: int) -> Asset | None:
        return self.assets[asset_id] if asset_id in self.assets else self._beneath.asset(asset_id)

    def holding(self, address: bytes, asset_id: int) -> Holding | None:
        if (address, asset_id) in self.holdings:
            return self.holdings[address, asset_id]
        return self._beneath.holding(address, asset_id)

    def has_transaction(self, raw_id: bytes) -> bool:
        return raw_id in self.transactions or self._beneath.has_transaction(raw_id)

    def lease_end(self, sender: bytes, lease: bytes) -> int:
        return self.leases.get((sender, lease)) or self._beneath.lease_end(sender, lease)

    def absorb(self, later: "Changes") -> None:
        self.accounts |= later.accounts
        self.assets |= later.assets
        self.holdings |= later.holdings
        self.transactions |= later.transactions
        self.leases |= later.leases
