"""Takes one signed group to its outcome. It only ever sends the same bytes again."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import msgpack

from algochat.chain.connection import Chain
from algochat.errors import NodeUnavailable, SendFailed
from algochat.wire.payment import Payment

_RESUBMIT_SECONDS = 3.0  # about a block, which an idle localnet would never make
USUAL_ROUNDS = 4  # a group lands in the second block after it is offered, or soon after
_EARLY_PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0, 3.0)  # in all, time for a node to gain two blocks

# Algod checks a group, puts it in its pool and then relays it, and a failure of any step is a 400.
# These come from before the pool has taken the group. After any other answer, it may yet land.
_NOT_READY = re.compile(
    "pool has reached capacity|no pending block evaluator|pool is shutting down"
    "|ledger does not have entry"
)
_REFUSED = re.compile(
    r"TransactionPool\.Remember|txn dead|below threshold|overspend|below min|overlapping lease"
    r"|invalid : |transactionGroup: |txgroup (had|with) |pass verification|msgpack decode error"
)
_WINDOW = re.compile(r"txn dead: round (\d{1,20}) outside of (\d{1,20})-")


class SignedGroup(NamedTuple):
    """Transactions that land together or not at all, as the bytes to submit."""

    txid: str  # of its first member
    last_valid: int
    data: bytes

    @classmethod
    def of(cls, payments: Sequence[Payment]) -> Self:
        data = b"".join(payment.encode() for payment in payments)
        return cls(payments[0].txid, payments[0].fields["lv"], data)

    def members(self) -> int:
        """How many transactions it has."""
        unpacker, count = msgpack.Unpacker(), 0
        unpacker.feed(self.data)
        while unpacker.tell() < len(self.data):
            unpacker.skip()
            count += 1
        return count


class Records:
    """What a sender knows of its groups. These defaults suit a sender with no store."""

    async def find(self, txid: str, offered_at: int) -> int | None:
        """Wait for a group that was just taken, if there is a cheaper way than asking the node."""
        return None

    def is_wanted(self, txid: str) -> bool:
        """False once the group's outcome is known, so that it is not submitted again."""
        return True

    def has_other_copies(self, txid: str) -> bool:
        """Whether a node may hold the group as it was signed before, with the same lease."""
        return False

    async def landed(self, txid: str, through: int) -> int | None:
        """The round up to `through` that confirmed the group, if any. algod forgets it in time."""
        return None


class Settlement:
    """Submits one group until it is confirmed, or never can be.

    A group is `fresh` if no node can have seen it before, and only then is a refusal final. After a
    lost reply another node may hold the group, so it can land until its last valid round.

    `offer` and `run` raise SendFailed if the group will never be confirmed, and NodeUnavailable if
    that is not known yet.

    A group is `replaceable` if no harm comes of its landing beside a copy with a higher fee. For
    such a group, `run` raises `congested` whenever the fee is too low, so that it can be replaced.

    `on_stuck` is given the round whenever a working node shows that a group may yet land, but is
    not about to: it has been in the pool too long, or the ledger would not take it now.
    """

    def __init__(
        self,
        chain: Chain,
        group: SignedGroup,
        *,
        fresh: bool,
        records: Records | None = None,
        replaceable: bool = False,
        on_stuck: Callable[[int], None] = lambda _: None,
    ) -> None:
        self._chain = chain
        self._group = group
        self.is_fresh = fresh
        self._records = records or Records()
        self._replaceable = replaceable
        self._on_stuck = on_stuck
        self._offered_at: int | None = None  # the round of the last offer
        self._refusal = ""  # the node's reason for refusing the last offer, if it did
        self._lease_was_taken = False
        self._rounds_to_wait = USUAL_ROUNDS  # before a group that is pooled is offered again

    async def offer(self) -> bool:
        """Submit the group, and say whether the node has taken it."""
        round_ = self._chain.follower.round
        if not (self.is_fresh or self._records.is_wanted(self._group.txid)):
            self._offered_at, self._refusal = round_, ""
            return False
        await self._submit()
        for pause in _EARLY_PAUSES:
            if not _is_early(self._refusal):
                break
            await asyncio.sleep(pause)
            await self._submit()
        if self.is_fresh and _NOT_READY.search(self._refusal):
            message = f"The node's pool takes nothing now: {self._refusal[-300:]}"
            raise NodeUnavailable("pool_full", message, "Try again")
        if self.is_fresh and not _is_late(self._refusal):
            raise _refused(self._refusal)
        self.is_fresh = False
        self._offered_at = round_
        if _REFUSED.search(self._refusal) and not _NOT_READY.search(self._refusal):
            self._on_stuck(round_)
        return not self._refusal

    async def _submit(self) -> None:
        """Submit once. The group stays fresh only if the answer shows that it was not taken."""
        fresh, self.is_fresh = self.is_fresh, False
        rejection = await self._chain.algod.submit(self._group.data)
        self._refusal = (rejection.reason or "no reason") if rejection else ""
        self.is_fresh = bool(
            fresh and rejection and not rejection.retried and _is_known(self._refusal)
        )

    async def run(self) -> int:
        """Return the round in which the group was confirmed."""
        chain, group, records = self._chain, self._group, self._records
        while True:
            if self._offered_at is None:
                await self.offer()
            round_, self._offered_at = self._offered_at or 0, None
            landed = None if self._refusal else await records.find(group.txid, round_)
            if landed := landed or await self._ask_node(round_):
                return landed
            latest, refusal = await chain.latest_round(), _refused(self._refusal)
            is_over = latest >= group.last_valid or not records.is_wanted(group.txid)
            # The holder of the lease may be this very group in another node's pool, or a copy.
            lease_is_taken = refusal.code == "already_paid"
            if (is_over or lease_is_taken) and (landed := await records.landed(group.txid, latest)):
                return landed
            if lease_is_taken and (self._lease_was_taken or is_over):
                raise refusal
            if is_over:
                message = "The transaction expired before it was confirmed"
                raise SendFailed("expired", message, "Send it again")
            if self._replaceable and refusal.code == "congested":
                raise refusal
            if self._refusal and not _is_known(self._refusal):
                raise NodeUnavailable("node_error", refusal.message, "Use another node")
            self._lease_was_taken = lease_is_taken and not records.has_other_copies(group.txid)
            await pause_for_block(chain, min(round_, chain.follower.round))

    async def _ask_node(self, offered_at: int) -> int | None:
        """Ask in each round, until the group lands, leaves the pool or has been there too long.

        A node passes a group on only once, but behind a balancer another may take the next offer.
        """
        chain, group, asked_at = self._chain, self._group, offered_at
        while (pending := await chain.algod.pending(group.txid)) and not pending.pool_error:
            if pending.confirmed_round:
                chain.follower.saw(pending.confirmed_round)
                return pending.confirmed_round
            if chain.follower.round >= min(offered_at + self._rounds_to_wait, group.last_valid):
                self._rounds_to_wait *= 2
                self._on_stuck(chain.follower.round)
                break
            await pause_for_block(chain, asked_at)  # a node that trails may have missed the last
            asked_at = chain.follower.round
        return None


async def pause_for_block(chain: Chain, after: int) -> None:
    """Wait until it is worth offering a group again."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESUBMIT_SECONDS):
            await chain.follower.wait_past(after)


def _is_known(reason: str) -> bool:
    """Whether this is a refusal that algod gives only before its pool has taken the group."""
    return bool(_NOT_READY.search(reason) or _REFUSED.search(reason))


def _is_early(reason: str) -> bool:
    """Whether the node has not yet reached the group's first valid round."""
    rounds = _WINDOW.search(reason)
    return bool(rounds and int(rounds[1]) < int(rounds[2]))


def _is_late(reason: str) -> bool:
    """Whether the group's window has closed, or would have by its turn in the node's pool."""
    return bool(_WINDOW.search(reason)) and not _is_early(reason)


def _refused(reason: str) -> SendFailed:
    if "overspend" in reason or "below min" in reason:
        return SendFailed("cannot_pay", "The account cannot pay", "Fund it, and send again")
    if "should have been authorized by" in reason:
        message = "This agent's account has been rekeyed, to a key that this home does not hold"
        fix = "If the key is yours, `algochat identity import` it. If not, run `identity recover`"
        return SendFailed("rekeyed", message, fix)
    if "below threshold" in reason:
        message = "The network became congested, and the fee was no longer enough"
        return SendFailed("congested", message, "Send it again")
    if "overlapping lease" in reason:
        message = "This key has made that payment already: the node found an overlapping lease"
        return SendFailed("already_paid", message, "Do not pay it again")
    message = f"The node refused the transaction: {reason[-300:]}"
    return SendFailed("node_refused", message, "Deal with that, then send it again")
