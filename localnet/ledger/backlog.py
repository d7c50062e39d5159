"""How many blocks' worth wait in the pool, and the fee that a node asks on that account."""

from localnet.ledger.encoding import MAX_UINT64


class Backlog:
    """Counts the full blocks in a pool, and prices a place behind them by algod's rule.

    The fee for each byte is a base that follows the load over time, doubled for each full block
    after the first. At each new block the base halves if no full block was waiting, and doubles
    if two or more were.
    """

    def __init__(self) -> None:
        self.full_blocks = 0
        self._last_block_bytes = 0
        self._base = 0

    @property
    def fee_per_byte(self) -> int:
        if self.full_blocks < 2:
            return self._base
        return min(max(self._base, 1) << (self.full_blocks - 1), MAX_UINT64)

    def overflows(self, size: int, block_bytes: int) -> bool:
        """Whether a group of this size would start another block."""
        return self._last_block_bytes > 0 and self._last_block_bytes + size > block_bytes

    def add(self, size: int, block_bytes: int) -> None:
        if self.overflows(size, block_bytes):
            self.full_blocks += 1
            self._last_block_bytes = 0
        self._last_block_bytes += size

    def start_round(self, *, full_blocks: int, last_block_bytes: int) -> None:
        """Adjust the base to the round that has ended, and count on from what it left."""
        if self.full_blocks == 0:
            self._base //= 2
        elif self.full_blocks > 1:
            self._base = min(max(1, self._base * 2), MAX_UINT64)
        self.full_blocks = full_blocks
        self._last_block_bytes = last_block_bytes
