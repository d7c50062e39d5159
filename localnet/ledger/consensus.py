"""The consensus parameters that payments and assets meet, from Algorand's specification."""

from collections.abc import Sequence
from dataclasses import dataclass

_SPECS = "https://github.com/algorandfoundation/specs/tree/"

# Usage is counted in millionths of the minimum fee, so that the arithmetic stays exact.
USAGE_PER_TRANSACTION = 1_000_000
_USAGE_PER_EXTRA_NOTE_BYTE = 100  # a tenth of a microalgo
_USAGE_PER_FALCON_SIGNATURE = 2_000_000  # on top of its transaction's


@dataclass(frozen=True, kw_only=True)
class Consensus:
    """The limits and fees of one version of Algorand's protocol."""

    name: str
    version: str
    max_note_bytes: int
    signer_may_repeat_sender: bool
    allows_falcon: bool
    free_note_bytes: int = 1024
    min_fee_microalgos: int = 1000
    min_balance_microalgos: int = 100_000
    max_group_size: int = 16
    max_validity_rounds: int = 1000
    max_block_bytes: int = 5 << 20
    max_asset_decimals: int = 19
    max_asset_name_bytes: int = 32
    max_unit_name_bytes: int = 8
    max_asset_url_bytes: int = 96

    def min_balance(self, holdings: int) -> int:
        """The microalgos that an account must keep. Assets that it created count as holdings."""
        return self.min_balance_microalgos * (1 + holdings)

    def usage(self, note_lengths: Sequence[int], falcon_signatures: int = 0) -> int:
        """What a group with these notes, one for each member, asks of the network."""
        extra_bytes = sum(max(0, length - self.free_note_bytes) for length in note_lengths)
        return (
            len(note_lengths) * USAGE_PER_TRANSACTION
            + extra_bytes * _USAGE_PER_EXTRA_NOTE_BYTE
            + falcon_signatures * _USAGE_PER_FALCON_SIGNATURE
        )

    def fee_microalgos(self, usage: int) -> int:
        """The price of a group's usage, rounded up once for the whole group."""
        return -(-usage * self.min_fee_microalgos // USAGE_PER_TRANSACTION)


CONSENSUS = {
    "v41": Consensus(
        name="v41",
        version=_SPECS + "953304de35264fc3ef91bcd05c123242015eeaed",
        max_note_bytes=1024,
        signer_may_repeat_sender=True,
        allows_falcon=False,
    ),
    "v42": Consensus(
        name="v42",
        version=_SPECS + "268b63433a907455d439995bf916f6b296018f4f",
        max_note_bytes=4096,
        signer_may_repeat_sender=False,
        allows_falcon=True,
    ),
}
