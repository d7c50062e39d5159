"""Posts a new epoch: when asked to, and on the first day after the present one was used.

Days are those of UTC. So two peers rotate at the same moment, and need one new channel and not two.
"""

import asyncio
import sqlite3
import time
from functools import partial

from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.epochs.table import Epochs, Reason
from algochat.agent.messages.message import Receipt
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers import doubts
from algochat.chain.algod import Params
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, SendFailed, StoreUnavailable
from algochat.identity import Protection
from algochat.wire.epoch import note_sizes
from algochat.wire.places import bulletin

DAY_SECONDS = 24 * 3600
RETRY_SECONDS = 60  # after a try that signed nothing
SIGNED_RETRY_SECONDS = 3600  # after one that did: its note may yet land, and its fee is counted


def is_spent(epoch: sqlite3.Row, *, fresh: bool = False) -> bool:
    """Whether an epoch has had its day, or was restored, so that another home may have it too."""
    today = int(time.time()) // DAY_SECONDS
    is_used_up = epoch["used"] is not None and epoch["used"] // DAY_SECONDS < today
    is_old = (is_used_up or fresh) and epoch["made"] // DAY_SECONDS != today
    return bool(is_old or epoch["reason"] == "restored")


class Rotation:
    """Rotates, one process at a time."""

    def __init__(self, runtime: Runtime, epochs: Epochs, outbox: Outbox, read_own: ReadOwn) -> None:
        self._runtime = runtime
        self._epochs = epochs
        self._outbox = outbox
        self._read_own = read_own
        self._turn = asyncio.Lock()
        self._failed_at = 0.0

    def is_required(self) -> bool:
        """Whether the identity is protected, and has no epoch that it can write under."""
        newest = self._epochs.newest()
        if not newest:
            return bool(self._runtime.identity.protection)
        stolen_through = doubts.stolen_through(self._runtime.db, self._runtime.address)
        return not newest["is_held"] or newest["number"] <= stolen_through

    def is_due(self, *, fresh: bool = False) -> bool:
        """With `fresh`, even an unused epoch is due unless it was made today."""
        if not (newest := self._epochs.newest()) or self.is_required():
            return self.is_required()
        protection = self._epochs.protection
        has_old_phrase = newest["recovery_key"] != (protection and protection.recovery_key)
        return is_spent(newest, fresh=fresh) or has_old_phrase

    async def keep_current(self, *, fresh: bool = False) -> None:
        """Rotate if that is due. A failure raises only if there is no old epoch to go on with."""
        if not self.is_due(fresh=fresh):
            self._runtime.report(self, None)
            return
        try:
            async with self._turn, self._runtime.db.lock("rotating").held():
                if self.is_required() or not self._has_tried_lately():
                    await self._read_own(None)  # an earlier try may have landed
                    if self.is_due(fresh=fresh):
                        await self._rotate("daily", None)
        except (NodeUnavailable, SendFailed, StoreUnavailable) as error:
            if self.is_required():
                raise
            self._failed_at = time.time()
            message = f"The key for mail was not replaced, so the old one stays. {error.message}"
            self._runtime.report(self, AlgoChatError("not_rotated", message, error.fix))

    async def rotate(self, protection: Protection | None = None) -> Receipt:
        """Rotate now, under this phrase from now on if one is given. Raises SendFailed."""
        protection = self._or_present(protection)
        async with self._turn, self._runtime.db.lock("rotating").held():
            await self._read_own(None)
            return await self._rotate("asked", protection)

    async def draft(
        self, params: Params, reason: Reason = "asked", protection: Protection | None = None
    ) -> list[bytes]:
        """Make an epoch, and return its notes. It is used once they are read from the bulletin."""
        protection = self._or_present(protection)
        number = max(params.last_round, self._epochs.number) + 1
        add = partial(self._epochs.add, number, protection, reason)
        return (await self._runtime.store(add, STORE_SECONDS)).notes(params.tariff.note_limit)

    async def _rotate(self, reason: Reason, protection: Protection | None) -> Receipt:
        params, before = await self._outbox.prices.ask(), self._epochs.number
        tariff, place = params.tariff, bulletin(self._runtime.address)
        await self._outbox.afford(sum(map(tariff.fee, note_sizes(tariff.note_limit))))
        notes = await self.draft(params, reason, protection)
        receipt = await self._outbox.post([(place, note) for note in notes], params)
        await self._read_own(receipt.round)
        if self._epochs.number == before or self.is_required():
            message = f"The new key was confirmed in {receipt.txid}, but is not shown as the newest"
            raise NodeUnavailable("bad_node", message, "Try again, or use another node")
        self._runtime.report(self, None)
        return receipt

    def _or_present(self, protection: Protection | None) -> Protection:
        if not (protection := protection or self._epochs.protection):
            message = "This identity is not protected, so it has no keys to rotate"
            raise BadInput("not_protected", message, "Run `algochat identity protect`")
        return protection

    def _has_tried_lately(self) -> bool:
        now = time.time()
        return (
            abs(now - self._failed_at) < RETRY_SECONDS
            or abs(now - self._epochs.last_try()) < SIGNED_RETRY_SECONDS
        )
