"""The running part behind an agent's memory."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakValueDictionary

from algochat.agent.memory.assets import Assets
from algochat.agent.memory.revisions import Revisions
from algochat.agent.memory.table import EntryTable
from algochat.wire.payment import Payment

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_SWEEP_ENTRIES = 100  # at a time, so that nothing else waits long
_SWEEP_PAUSE_SECONDS = 0.1
_SWEEP_EVERY_SECONDS = 3600


class Keeper:
    def __init__(self, parts: "Parts") -> None:
        self.parts = parts
        self.table = EntryTable(parts.runtime.db, parts.runtime.identity)
        self.revisions = Revisions(parts.runtime.db)
        self.assets = Assets(parts, self.table, self.revisions)
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    def start(self) -> None:
        self.parts.runtime.keep_running(self._sweep)

    def absorb(self, sent: Sequence[Payment]) -> None:
        self.assets.absorb(sent)

    def turn(self, slot: bytes) -> asyncio.Lock:
        """Held for a write, so that those to one entry take effect in the order of their calls."""
        return self._turns.setdefault(slot, asyncio.Lock())

    async def _sweep(self) -> NoReturn:
        """No read shows an entry that has expired. This takes it off the disk."""
        while True:
            is_more = self.table.sweep(_SWEEP_ENTRIES) == _SWEEP_ENTRIES
            await asyncio.sleep(_SWEEP_PAUSE_SECONDS if is_more else _SWEEP_EVERY_SECONDS)
