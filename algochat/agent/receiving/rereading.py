"""Fetches a sender's mail that was left on the chain.

It is read from the sender's own address, which nobody's junk to this agent can lengthen. Until the
read has reached the agent's cursor, the sender's new messages are left out too, which keeps their
order. There are two *lanes*: contacts are read at once, and strangers in the background, singly.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial

from algochat.agent.classic.opening import ClassicOpener
from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages import pieces
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.receiving import overflow
from algochat.agent.receiving.filing import NewFiling, Reread
from algochat.errors import AlgoChatError, NodeUnavailable, StoreUnavailable
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Payment

_STRANGER_SECONDS = 20  # for one read, since a sender can make its own history as long as it likes
_RETRY_SECONDS = 60
GAP_RETRY_SECONDS = 10
_RECHECK_SECONDS = 1  # for a sender that could not be checked for a rekeying


class Rereading:
    """Reads the mail that `overflow` lists."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        contacts: Contacts,
        signers: Signers,
        classic: ClassicOpener,
        new_filing: NewFiling,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._cursors = cursors
        self._contacts = contacts
        self._signers = signers
        self._classic = classic
        self._new_filing = new_filing
        self._next_tries: dict[str, float] = {}  # of contacts whose mail lies in a gap
        self._unsigned: set[str] = set()  # senders whose mail waits for evidence of its signer
        self._turn = asyncio.Lock()
        self._background: asyncio.Task[None] | None = None

    async def read_contacts(self) -> None:
        async with self._turn:
            senders = overflow.contacts(self._db)
            for sender in self._next_tries.keys() - senders:  # their mail waits no longer
                del self._next_tries[sender]
                self._runtime.report((self, sender), None)
            for sender in senders:
                must_wait = sender in self._unsigned and self._signers.was_rekeyed(sender)
                if not must_wait and time.monotonic() >= self._next_tries.get(sender, 0):
                    await self._read(sender, "contacts")

    def start_next_stranger(self) -> None:
        is_idle = self._background is None or self._background.done()
        if is_idle and (sender := overflow.next_stranger(self._db)):
            self._background = self._runtime.spawn(self._read_stranger(sender))

    async def _read_stranger(self, sender: str) -> None:
        with suppress(TimeoutError, NodeUnavailable, StoreUnavailable):
            async with asyncio.timeout(_STRANGER_SECONDS):
                await self._postpone(sender, _RETRY_SECONDS)
                await self._read(sender, "strangers")

    async def _read(self, sender: str, lane: str) -> None:
        """Reread a sender. The lane is locked, since all processes share its pieces."""
        lock = self._db.lock(f"rereading-{lane}")
        if self._contacts.hears(sender) and await self._signers.prepare(
            [sender], self._cursors.position(self._runtime.address)
        ):
            if lane == "strangers":  # contacts are tried at every upkeep
                await self._postpone(sender, _RECHECK_SECONDS)
        elif lock.acquire():
            try:
                await self._read_what_is_kept(sender, lane)
            finally:
                lock.release()

    async def _read_what_is_kept(self, sender: str, lane: str) -> None:
        """Read what the indexer has, from the start if a channel's key may be missing.

        What a pruned indexer lacks is never given up, since another indexer has it.
        """
        for from_start in (True, False) if overflow.lost_key(self._db, sender) else (False,):
            try:
                await self._read_to_cursor(sender, lane, from_start=from_start)
            except NodeUnavailable as error:
                if error.code != "history_gap":
                    raise
                gap = error
            else:
                return
        if lane == "strangers":  # until it writes again, or is trusted
            await self._postpone(sender, None)
        else:
            self._next_tries[sender] = time.monotonic() + GAP_RETRY_SECONDS
            message = f"Mail from {sender} waits behind some that cannot be fetched. {gap.message}"
            fix = f"{gap.fix}, or give up all that waits by blocking and unblocking its sender"
            self._runtime.report((self, sender), AlgoChatError(gap.code, message, fix))

    async def _read_to_cursor(self, sender: str, lane: str, *, from_start: bool) -> None:
        runtime, me = self._runtime, self._runtime.address

        def is_ours(payment: Payment) -> bool:
            return {payment.sender, payment.receiver} == {sender, me}

        while first := overflow.first_round(self._db, sender):
            clear = partial(pieces.drop_all, self._db, lane)
            await runtime.store(clear, STORE_SECONDS)
            # The pieces of one message share a validity window.
            after = 0 if from_start else max(first - MAX_VALIDITY_ROUNDS - 1, 0)
            through = max(self._cursors.stored(me), first)
            async for batch in runtime.chain.reader.oldest_first(sender, after, through, is_ours):
                ours = list(filter(is_ours, batch.payments))
                if not ours and batch.through < through:
                    continue
                await self._signers.meet(theirs := [p for p in ours if p.sender == sender])
                await self._classic.prepare(ours)
                take = partial(self._take, sender, ours, Reread(first, lane), batch.through)
                if (reached := await runtime.store(take, STORE_SECONDS)) is None:
                    if any(map(self._signers.awaits_evidence, theirs)):
                        self._unsigned.add(sender)
                        await self._postpone(sender, None)
                    return
                first = reached

    def _take(self, sender: str, ours: list[Payment], reread: Reread, through: int) -> int | None:
        """File one batch. Returns the next round to read, or None if the read must end."""
        db, me, (first, lane) = self._db, self._runtime.address, reread
        if lane == "strangers" and sender in self._contacts:
            return None  # it was trusted meanwhile, and the contacts' lane will check it first
        if overflow.first_round(db, sender) != first:
            return None  # it has been blocked, or more has been left out
        due = overflow.remove(db, sender)
        self._new_filing(reread=reread).take(ours)
        if overflow.first_round(db, sender) is not None:
            return None  # its room has run out again
        if through < max(self._cursors.stored(me), first):
            first = max(first, through + 1)
            overflow.add(db, sender, first)
            overflow.set_due(db, sender, due)
            return first
        pieces.adopt(db, lane, through)
        return None

    async def _postpone(self, sender: str, seconds: float | None) -> None:
        due = None if seconds is None else time.time() + seconds
        await self._runtime.store(partial(overflow.set_due, self._db, sender, due), STORE_SECONDS)
