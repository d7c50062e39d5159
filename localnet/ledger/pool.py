"""Admits groups to the pool, and cuts the pool into blocks.

The pool is a queue of blocks to come. A group is judged against the state and the round of the
one that it will land in, so a transaction that was accepted is never evicted.
"""

from collections import deque

from localnet.ledger.block import Block, Entry, Genesis, Header
from localnet.ledger.consensus import USAGE_PER_TRANSACTION
from localnet.ledger.effects import apply
from localnet.ledger.encoding import encode_address, encode_id, pack
from localnet.ledger.refusal import Refusal
from localnet.ledger.state import Changes, State
from localnet.ledger.transaction import Transaction
from localnet.ledger.verify import VerifiedGroup

POOL_FULL = "TransactionPool.checkPendingQueueSize: transaction pool has reached capacity"
_POOL_SIZE = 75_000  # algod's default TxPoolSize


class _PendingBlock:
    """A block that is still being filled, or waits its turn."""

    def __init__(self, beneath: State) -> None:
        self.entries: list[tuple[Entry, bytes]] = []
        self.changes = Changes(beneath)
        self.size = 0


class Ledger:
    """Judges submitted groups, and keeps those that it accepts until they are in a block.

    `confirmed` is the state after the block `last`, and the caller must keep it current at each
    `commit`. Only the pool is held here, so memory does not grow with the chain.
    """

    def __init__(
        self, genesis: Genesis, last: Header, confirmed: State, *, pool_size: int = _POOL_SIZE
    ) -> None:
        self.genesis = genesis
        self.consensus = genesis.consensus
        self.last = last
        self._confirmed = confirmed
        self._pool_size = pool_size
        self._pooled = Changes(confirmed)
        self._pending = deque([_PendingBlock(confirmed)])

    @property
    def round(self) -> int:
        return self.last.round

    def pooled(self, raw_id: bytes) -> Transaction | None:
        return self._pooled.transactions.get(raw_id)

    def submit(self, group: VerifiedGroup, *, fee_per_byte: int = 0, behind: int = 0) -> int:
        """Add all of a group to the pool and return its round, or raise `Refusal`.

        The node that took the group is `behind` by so many rounds. It must be valid there too.
        """
        waiting = len(self._pooled.transactions)
        if waiting + len(group) > self._pool_size:
            raise Refusal(POOL_FULL)
        draft = Changes(self._pooled)
        entries = []
        try:
            self._check_fees(group, fee_per_byte)
            for counter, txn in enumerate(group, start=self.last.counter + waiting + 1):
                _check_window(txn, self.round + 1 - behind)
                _check_window(txn, self.round + 1)
                self._check_genesis(txn)
                self._claim(txn, draft)
                try:
                    entry = apply(txn, draft, self.consensus, counter)
                except Refusal as refusal:
                    raise Refusal(f"transaction {txn.id}: {refusal}") from None
                entries.append((entry, entry.encode()))
            size = sum(len(encoded) for _, encoded in entries)
            overflows = self._pending[-1].size + size > self.consensus.max_block_bytes
            landing = self.round + len(self._pending) + overflows
            _check_window(min(group, key=lambda txn: txn.last_valid), landing)
        except Refusal as refusal:
            raise Refusal(f"TransactionPool.Remember: {refusal}") from None

        if overflows:
            self._pending.append(_PendingBlock(self._confirmed))
        block = self._pending[-1]
        block.entries += entries
        block.size += size
        block.changes.absorb(draft)
        self._pooled.absorb(draft)
        return landing

    def propose(self, *, timestamp: int, seed: bytes) -> Block:
        """The next block. Nothing changes until `commit`, so the caller can store it first."""
        block = self._pending[0]
        header = self.last.successor(len(block.entries), timestamp=timestamp, seed=seed)
        return Block(header, block.entries, block.changes)

    def commit(self, block: Block) -> None:
        """Confirm the block just proposed. Nothing may be submitted in between."""
        self._pending.popleft()
        self._pooled = Changes(self._confirmed)
        for waiting in self._pending:
            self._pooled.absorb(waiting.changes)
        if not self._pending:
            self._pending.append(_PendingBlock(self._confirmed))
        self.last = block.header

    def _check_genesis(self, txn: Transaction) -> None:
        genesis = self.genesis
        if (named := txn.fields.get("gen", genesis.id)) != genesis.id:
            raise Refusal(f"tx.GenesisID <{named:.64}> does not match expected <{genesis.id}>")
        if "gh" not in txn.fields:
            raise Refusal("required tx.GenesisHash is missing")
        if txn.fields["gh"] != genesis.hash:
            raise Refusal(
                f"tx.GenesisHash <{encode_id(txn.fields['gh'])}> "
                f"does not match expected <{encode_id(genesis.hash)}>"
            )

    def _claim(self, txn: Transaction, draft: Changes) -> None:
        """Record the transaction's id and lease, or refuse it if either is in use."""
        if txn.lease:
            if draft.lease_end(txn.sender, txn.lease) > self.round:
                raise Refusal(  # a node spells the lease as if it were an address
                    f"transaction {txn.id} using an overlapping lease (sender, lease):"
                    f"({encode_address(txn.sender)}, {encode_address(txn.lease)})"
                )
            draft.leases[txn.sender, txn.lease] = txn.last_valid
        if draft.has_transaction(txn.raw_id):
            raise Refusal(f"transaction already in ledger: {txn.id}")
        draft.transactions[txn.raw_id] = txn

    def _check_fees(self, group: VerifiedGroup, fee_per_byte: int) -> None:
        for txn in group if fee_per_byte else ():  # under congestion each member pays its own
            size = len(pack(txn.signed))
            if txn.fee < fee_per_byte * size:
                raise Refusal(
                    f"fee {txn.fee} below threshold {fee_per_byte * size} "
                    f"({fee_per_byte} per byte * {size} bytes)"
                )
        paid = sum(txn.fee for txn in group)
        usage = self.consensus.usage([len(txn.note) for txn in group])
        owed = self.consensus.fee_microalgos(usage)
        if paid < owed:
            raise Refusal(
                f"txgroup with {_in_units(paid)} fees is less than {_in_units(owed)} "
                f"(usage={usage / USAGE_PER_TRANSACTION:.6f} "
                f"* base={_in_units(self.consensus.min_fee_microalgos)})"
            )


def _check_window(txn: Transaction, landing: int) -> None:
    if not txn.first_valid <= landing <= txn.last_valid:
        raise Refusal(f"txn dead: round {landing} outside of {txn.first_valid}--{txn.last_valid}")


def _in_units(microalgos: int) -> str:
    """A fee as a node writes it: 999uA, 1mA, 1.308mA."""
    return f"{microalgos}uA" if microalgos < 1000 else f"{microalgos / 1000:g}mA"
