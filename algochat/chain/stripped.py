"""Makes up for an indexer that is older than Falcon accounts, and strips their signatures.

The signature is then taken from the block. That costs at most one block for each round in which
someone really paid a Falcon fee, which is never more than following the chain costs. An indexer
cannot ask for more, since the first row that a block does not bear out ends the read.
"""

import time

from algochat.address import decode_address
from algochat.chain.algod import Algod
from algochat.chain.blocks import Block
from algochat.chain.follower import Follower
from algochat.errors import NodeUnavailable
from algochat.wire.payment import SLACK_ROUNDS, Payment
from algochat.wire.places import DIRECTORY

RECHECK_SECONDS = 600  # for dropped blocks, which another node behind the same URL may have
_FIX = "Use an indexer that knows Falcon accounts, or an archival node"


class StrippedSignatures:
    """Finds in algod's blocks the signatures that the indexer left out."""

    def __init__(self, algod: Algod, follower: Follower) -> None:
        self._algod = algod
        self._follower = follower
        self._first_kept, self._known_until = 0, 0.0

    async def restore(
        self, address: str, payments: list[Payment], needed: list[Payment]
    ) -> list[Payment]:
        """Give an address's payments of one round their signatures, if one of `needed` lacks it.

        If algod has dropped that block, what others sent stays stripped, so that no stranger can
        stop the read. What the address sent itself raises `history_gap`.
        """
        if not (wanted := {p.txid: p for p in needed if lacks_signature(p)}):
            return payments
        round_ = payments[0].round
        if (block := await self._block(round_)) is None:
            if own := next((p for p in wanted.values() if p.sender == address), None):
                raise unverifiable(own)
            return payments
        whole = {p.txid: p for p in block.payments.get(decode_address(address), ())}
        for txid in wanted:
            if txid not in whole or (whole[txid].signature and not whole[txid].is_falcon):
                message = f"The indexer gave {txid} unsigned, and block {round_} does not agree"
                raise NodeUnavailable("bad_node", message, "Use another indexer")
        # By id, since a row may have come both with its signature and without.
        return list({p.txid: whole.get(p.txid, p) for p in payments}.values())

    async def _block(self, round_: int) -> Block | None:
        """The block, or None if algod has dropped it."""
        if round_ < self._first_kept and time.monotonic() < self._known_until:
            return None
        try:
            return await self._follower.block(round_)
        except NodeUnavailable:
            # A node that lacks a recent block is only behind.
            if round_ > self._follower.round - SLACK_ROUNDS or await self._algod.has_block(round_):
                raise
        self._first_kept = await self._find_first_kept(round_)
        self._known_until = time.monotonic() + RECHECK_SECONDS
        return None

    async def _find_first_kept(self, dropped: int) -> int:
        """Search by halves, so that the other dropped blocks are not asked for one by one."""
        kept = self._follower.round - SLACK_ROUNDS + 1
        while kept - dropped > 1:
            middle = (dropped + kept) // 2
            if await self._algod.has_block(middle):
                kept = middle
            else:
                dropped = middle
        return kept


def lacks_signature(payment: Payment) -> bool:
    """Whether it is worth a block. A signature matters only for a note, and not for a listing."""
    is_listing = payment.receiver == DIRECTORY  # only our agents list, and they use Ed25519
    return payment.is_stripped and payment.kind == "pay" and bool(payment.note) and not is_listing


def unverifiable(payment: Payment) -> NodeUnavailable:
    """The error for a payment that is needed, and whose signature could not be restored."""
    message = (
        f"The indexer omits the Falcon signature of {payment.txid}, "
        f"and the node no longer has block {payment.round}"
    )
    return NodeUnavailable("history_gap", message, _FIX)
