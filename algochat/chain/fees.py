"""What a note costs, and how long one may be."""

from dataclasses import dataclass

from algochat.errors import SendFailed
from algochat.units import format_amount

# The name by which nodes report consensus version 42, which allows notes of 4,096 bytes.
V42 = "https://github.com/algorandfoundation/specs/tree/268b63433a907455d439995bf916f6b296018f4f"
MIN_FEE = 1000
MAX_FEE_FACTOR = 20  # times the usual fee; past that we would rather wait
_BASIC_NOTE_BYTES = 1024
_LARGE_NOTE_BYTES = 4096
_BYTES_PER_MIN_FEE = 10_000  # v42's surcharge on what exceeds a basic note
_SIGNED_OVERHEAD_BYTES = 360  # a signed payment, with a group and a lease, less its note


@dataclass(frozen=True)
class Tariff:
    """The fees and the note size that a node reports.

    The node is not trusted, so a fee far above the usual one is refused.
    """

    consensus: str
    min_fee: int = MIN_FEE
    fee_per_byte: int = 0  # above zero only under congestion

    @property
    def note_limit(self) -> int:
        """The bytes that a note may hold. An unknown version gets the size that all allow."""
        return _LARGE_NOTE_BYTES if self.consensus == V42 else _BASIC_NOTE_BYTES

    def fee(self, note_bytes: int) -> int:
        congested = self.fee_per_byte * (note_bytes + _SIGNED_OVERHEAD_BYTES)
        fee, usual = max(_fee(self.min_fee, note_bytes), congested), _fee(MIN_FEE, note_bytes)
        if fee > usual * MAX_FEE_FACTOR:
            raise SendFailed(
                "fee_too_high",
                f"The node asks a fee of {format_amount(fee)}; {format_amount(usual)} is usual",
                "Wait for the congestion to pass, or use another node",
            )
        return fee


def _fee(min_fee: int, note_bytes: int) -> int:
    excess = max(note_bytes - _BASIC_NOTE_BYTES, 0)
    return min_fee + -(-min_fee * excess // _BYTES_PER_MIN_FEE)
