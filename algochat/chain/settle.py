"""Takes one signed group to its outcome. It only ever sends the same bytes again."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from algochat.chain.connection import Chain
from algochat.errors import NodeUnavailable, SendFailed
from algochat.wire.payment import Payment

_RESUBMIT_SECONDS = 3.0  # about a block, which an idle localnet would never make


class SignedGroup(NamedTuple):
    txid: str  # of its first member
    last_valid: int
    data: bytes

    @classmethod
    def of(cls, payments: Sequence[Payment]) -> Self:
        data = b"".join(payment.encode() for payment in payments)
        return cls(payments[0].txid, payments[0].fields["lv"], data)


class Records:
    """What the sender knows of its own groups. This sender knows nothing."""

    def is_wanted(self, txid: str) -> bool:
        """False once the group's outcome is known, so that it is not submitted again."""
        return True

    async def landed(self, txid: str, through: int) -> int | None:
        """The group's round, if it is in one up to `through`. Algod forgets that in time."""
        return None


class Settlement:
    """A refusal is final only for a `fresh` group, one that no node can have seen before.

    After a lost reply, another node may hold it. Then only its window's end can rule it out.
    Both methods raise SendFailed if the group will never be confirmed, and NodeUnavailable if that
    is not known yet.
    """

    def __init__(
        self, chain: Chain, group: SignedGroup, *, fresh: bool, records: Records | None = None
    ) -> None:
        self._chain = chain
        self._group = group
        self._fresh = fresh
        self._records = records or Records()
        self._offered_at: int | None = None  # a round
        self._outbid = ""  # the refusal, if another transaction has taken the group's lease

    async def offer(self) -> bool:
        """Submit the group, and say whether the node has taken it."""
        fresh, self._fresh, round_ = self._fresh, False, self._chain.follower.round
        wanted = fresh or self._records.is_wanted(self._group.txid)
        if rejection := wanted and await self._chain.algod.submit(self._group.data):
            self._fresh = fresh and not rejection.retried
            if self._fresh and "pool has reached capacity" in rejection.reason:
                raise NodeUnavailable("pool_full", "The node's pool is full", "Try again")
            if self._fresh:
                raise _refused(rejection.reason)
        self._offered_at = round_
        self._outbid = (
            rejection.reason if rejection and "overlapping lease" in rejection.reason else ""
        )
        return wanted and not rejection

    async def run(self) -> int:
        """Return the round in which the group was confirmed."""
        chain, group, follower = self._chain, self._group, self._chain.follower
        while True:
            if self._offered_at is None:
                await self.offer()
            round_, self._offered_at = self._offered_at or 0, None
            while (pending := await chain.algod.pending(group.txid)) and not pending.pool_error:
                if pending.confirmed_round:
                    follower.saw(pending.confirmed_round)
                    return pending.confirmed_round
                await follower.wait_past(round_)
                round_ = follower.round
            if self._outbid:
                raise _refused(self._outbid)
            latest = await chain.latest_round()
            if latest >= group.last_valid or not self._records.is_wanted(group.txid):
                if confirmed := await self._records.landed(group.txid, latest):
                    return confirmed
                message = "The transaction expired before it was confirmed"
                raise SendFailed("expired", message, "Send it again")
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESUBMIT_SECONDS):
                    await follower.wait_past(min(round_, follower.round))


def _refused(reason: str) -> SendFailed:
    if "overspend" in reason or "below min" in reason:
        return SendFailed("cannot_pay", "The account cannot pay", "Fund it, and send again")
    if "below threshold" in reason:
        message = "The network became congested, and the fee was no longer enough"
        return SendFailed("congested", message, "Send it again")
    message = f"The node refused the transaction: {reason[-300:]}"
    return SendFailed("node_refused", message, "Deal with that, then send it again")
