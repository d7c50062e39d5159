"""Admits groups to the pool, and cuts the pool into blocks.

A node judges a group against all that is in its own pool, and then passes it on to the network,
whose pool is a queue of blocks to come. A group that the network does not get, or cannot use, is
stuck: it is in no block, yet the node counts its ids, leases and spending until it evicts it.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from localnet.ledger.backlog import Backlog
from localnet.ledger.block import Block, Entry, Genesis, Header
from localnet.ledger.consensus import USAGE_PER_TRANSACTION
from localnet.ledger.effects import apply
from localnet.ledger.encoding import encode_address, encode_id, pack
from localnet.ledger.refusal import Refusal, in_units
from localnet.ledger.state import Changes, State
from localnet.ledger.transaction import Transaction
from localnet.ledger.verify import VerifiedGroup

POOL_FULL = "TransactionPool.checkPendingQueueSize: transaction pool has reached capacity"
POOL_SIZE = 75_000  # algod's default TxPoolSize


class Conditions(NamedTuple):
    """What the faults of the same names change about the pool."""

    fee_per_byte: int = 0
    block_bytes: int | None = None
    late_inclusion: bool = False


class Pooled(NamedTuple):
    """A transaction that the pool took, with the reason if it has since been evicted."""

    txn: Transaction
    error: str = ""


class _Draft(NamedTuple):
    """What a group would add to a block, and change in the state."""

    entries: list[tuple[Entry, bytes]]
    changes: Changes
    size: int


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

    def __init__(self, genesis: Genesis, last: Header, confirmed: State) -> None:
        self.genesis = genesis
        self.consensus = genesis.consensus
        self.last = last
        self.conditions = Conditions()
        self._confirmed = confirmed
        self._waiting: dict[bytes, Transaction] = {}  # the node's whole pool, oldest first
        self._evicted: OrderedDict[bytes, Pooled] = OrderedDict()
        self._backlog = Backlog()
        self._last_quote = 0
        # The network's pool, and the state as it will be after the last of these blocks.
        self._pending = deque([_PendingBlock(confirmed)])
        self._pending_count = 0
        self._coming = Changes(confirmed)
        # The stuck groups with their sizes, and the state as the node expects it with them.
        self._stuck: list[tuple[VerifiedGroup, int]] = []
        self._expected = Changes(self._coming)

    @property
    def round(self) -> int:
        return self.last.round

    @property
    def waiting(self) -> Collection[Transaction]:
        """All that is in the pool, oldest first."""
        return self._waiting.values()

    @property
    def fee_per_byte(self) -> int:
        """What a transaction must pay now."""
        return max(self.conditions.fee_per_byte, self._backlog.fee_per_byte)

    @property
    def suggested_fee_per_byte(self) -> int:
        """What algod reports. It works this out only at a submission, so it can be old."""
        return max(self.conditions.fee_per_byte, self._last_quote)

    def pooled(self, raw_id: bytes) -> Pooled | None:
        txn = self._waiting.get(raw_id)
        return Pooled(txn) if txn else self._evicted.get(raw_id)

    def submit(
        self, group: VerifiedGroup, *, behind: int = 0, lost: Callable[[], bool] = lambda: False
    ) -> int | None:
        """Add all of a group to the pool, or raise `Refusal`. Return its round, or None if stuck.

        The node that took the group is `behind` by so many rounds. It must be valid there too.
        Once it is accepted, `lost` says whether it fails to reach the network.
        """
        if len(self._waiting) + len(group) > POOL_SIZE:
            raise Refusal(POOL_FULL)
        self._last_quote = self._backlog.fee_per_byte
        try:
            self._check_fees(group, self.fee_per_byte)
            for txn in group:
                _check_window(txn, self.round + 1 - behind)
                if txn.raw_id in self._waiting:  # only once it is confirmed is its lease blamed
                    raise _duplicate(txn)
            state = self._expected if self._stuck else self._coming
            draft = self._evaluate(group, state, len(self._waiting))
            ahead = self._backlog.full_blocks + self._backlog.overflows(
                draft.size, self._block_bytes
            )
            _check_window(_first_to_expire(group), self.round + 1 + ahead)
        except Refusal as refusal:
            raise Refusal(f"TransactionPool.Remember: {refusal}") from None

        self._waiting |= draft.changes.transactions
        self._backlog.add(draft.size, self._block_bytes)
        landing = None if lost() else self._pass_on(group, draft)
        if landing is None:
            self._stuck.append((group, draft.size))
        if self._stuck:
            self._expected.absorb(draft.changes)
        return landing

    def propose(self, *, timestamp: int, seed: bytes) -> Block:
        """The next block. Nothing changes until `commit`, so the caller can store it first."""
        block = self._pending[0]
        txns = block.changes.transactions.values()
        header = self.last.successor(txns, timestamp=timestamp, seed=seed)
        return Block(header, block.entries, block.changes)

    def commit(self, block: Block) -> None:
        """Confirm the block just proposed. Nothing may be submitted in between."""
        self.last = block.header
        self._pending.popleft()
        if not self._pending:
            self._pending.append(_PendingBlock(self._confirmed))
        self._pending_count -= len(block.entries)
        for raw_id in block.changes.transactions:
            del self._waiting[raw_id]
        if block.entries:
            self._forget_confirmed()
        expired = any(_first_to_expire(group).last_valid <= self.round for group, _ in self._stuck)
        if block.entries or expired:
            self._review_stuck()
        self._backlog.start_round(
            full_blocks=len(self._pending) - 1, last_block_bytes=self._pending[-1].size
        )
        for _, size in self._stuck:
            self._backlog.add(size, self._block_bytes)

    @property
    def _block_bytes(self) -> int:
        return self.conditions.block_bytes or self.consensus.max_block_bytes

    def _evaluate(self, group: VerifiedGroup, state: State, ahead: int) -> _Draft:
        """Try a group on the state that `ahead` waiting transactions leave, or raise `Refusal`."""
        changes, entries = Changes(state), []
        for counter, txn in enumerate(group, start=self.last.counter + ahead + 1):
            _check_window(txn, self.round + 1)
            self._check_genesis(txn)
            self._claim(txn, changes)
            try:
                entry = apply(txn, changes, self.consensus, counter)
            except Refusal as refusal:
                raise Refusal(f"transaction {txn.id}: {refusal}") from None
            entries.append((entry, entry.encode()))
        return _Draft(entries, changes, sum(len(encoded) for _, encoded in entries))

    def _pass_on(self, group: VerifiedGroup, draft: _Draft) -> int | None:
        """Give a group its place in a block to come and return that round, or None if it has none.

        It has none if it relies on a stuck group, or expires before the first block with room.
        """
        if self._stuck:
            try:
                draft = self._evaluate(group, self._coming, self._pending_count)
            except Refusal:
                return None
        block = self._pending[-1]
        assembled = self.conditions.late_inclusion and len(self._pending) == 1
        closed = assembled or (block.size > 0 and block.size + draft.size > self._block_bytes)
        landing = self.round + len(self._pending) + closed
        if landing > _first_to_expire(group).last_valid:
            return None
        if closed:
            self._pending.append(block := _PendingBlock(self._confirmed))
        block.entries += draft.entries
        block.size += draft.size
        block.changes.absorb(draft.changes)
        self._coming.absorb(draft.changes)
        self._pending_count += len(group)
        return landing

    def _forget_confirmed(self) -> None:
        """Free the memory that confirmed blocks take in `_coming`, which is right with or without.

        Waiting until they are half of it keeps the work in proportion to the transactions.
        """
        if len(self._coming.transactions) > 2 * self._pending_count:
            self._coming = Changes(self._confirmed)
            for block in self._pending:
                self._coming.absorb(block.changes)

    def _review_stuck(self) -> None:
        """Judge the stuck groups afresh, and evict those that are no longer valid."""
        stuck, self._stuck = self._stuck, []
        self._expected = Changes(self._coming)
        for group, size in stuck:
            ahead = self._pending_count + len(self._expected.transactions)
            try:
                self._expected.absorb(self._evaluate(group, self._expected, ahead).changes)
                self._stuck.append((group, size))
            except Refusal as refusal:
                for txn in group:
                    self._evicted[txn.raw_id] = Pooled(self._waiting.pop(txn.raw_id), str(refusal))
        while len(self._evicted) > POOL_SIZE:
            self._evicted.popitem(last=False)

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
            raise _duplicate(txn)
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
        falcons = sum("pqsig" in txn.signed for txn in group)
        usage = self.consensus.usage([len(txn.note) for txn in group], falcons)
        owed = self.consensus.fee_microalgos(usage)
        if paid < owed:
            raise Refusal(
                f"txgroup with {in_units(paid)} fees is less than {in_units(owed)} "
                f"(usage={usage / USAGE_PER_TRANSACTION:.6f} "
                f"* base={in_units(self.consensus.min_fee_microalgos)})"
            )


def _duplicate(txn: Transaction) -> Refusal:
    return Refusal(f"transaction already in ledger: {txn.id}")


def _first_to_expire(group: VerifiedGroup) -> Transaction:
    return min(group, key=lambda txn: txn.last_valid)


def _check_window(txn: Transaction, landing: int) -> None:
    if not txn.first_valid <= landing <= txn.last_valid:
        raise Refusal(f"txn dead: round {landing} outside of {txn.first_valid}--{txn.last_valid}")
