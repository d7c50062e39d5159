"""Reads an address from where the last read ended, so that each payment is taken in once.

The agent's own address, its rooms, others' bulletins and the directory are all read this way.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.chain.reader import Batch, Checked
from algochat.errors import StoreUnavailable
from algochat.wire.payment import Payment

Absorb = Callable[[list[Payment]], None]
Prepare = Callable[[list[Payment]], Awaitable[None]]

# Receiving is the top layer, so a lower one that needs news from the chain is given one of these.
# ReadOwn reads the agent's own address, up to a round or to now. CatchUp reads every address that
# the agent follows.
ReadOwn = Callable[[int | None], Coroutine[Any, Any, None]]
CatchUp = Callable[[], Awaitable[None]]

READ_ADDRESSES = "(SELECT address FROM cursors)"  # for other tables' queries


class Cursors:
    """The owner of the `cursors` table, which says up to which round each address was read."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._positions: dict[str, int] = {}  # may be ahead of the table, over empty rounds
        self._readers = WeakValueDictionary[str, asyncio.Lock]()

    async def read(
        self,
        address: str,
        absorb: Absorb,
        through: int | None = None,
        prepare: Prepare | None = None,
        at: str | None = None,
        checked: Checked | None = None,
    ) -> None:
        """Give `absorb` the address's payments since the last read, up to a round or to now.

        `absorb` runs in the transaction that moves the cursor, so it sees each payment exactly
        once, even if another process reads the same address. `prepare` sees them first, and may
        await. With `at`, the payments are that address's, and `address` only names the cursor.
        `checked` is passed to the reader.
        """
        runtime = self._runtime
        if through is None:
            through = await runtime.chain.latest_round()
        if self.position(address) >= through:
            return
        async with self._readers.setdefault(address, asyncio.Lock()):
            after = self._positions[address] = max(self.position(address), self.stored(address))
            batches = runtime.chain.reader.oldest_first(at or address, after, through, checked)
            async for batch in batches:
                if batch.payments:
                    if prepare:
                        await prepare(batch.payments)
                    take = partial(self._absorb_batch, address, absorb, batch)
                    await runtime.store(take, STORE_SECONDS, from_chain=True)
                self._positions[address] = batch.through
            if not after:  # providers ban clients that keep searching from the first round
                self._save([address])

    def position(self, address: str) -> int:
        """The round up to which this process knows the address to have been read."""
        if address not in self._positions:
            self._positions[address] = self.stored(address)
        return self._positions[address]

    def stored(self, address: str) -> int:
        """The round up to which every process on the home knows it to have been read."""
        return self._db.value("SELECT round FROM cursors WHERE address = ?", address) or 0

    def skip_to(self, address: str, round_: int) -> None:
        """Have this process's next read begin after that round."""
        self._positions[address] = max(self.position(address), round_)

    def advance(self, address: str, round_: int) -> None:
        """Record that nothing up to that round is left to read."""
        self._db.run(
            "INSERT INTO cursors VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET round = max(round, excluded.round)",
            *(address, round_),
        )

    def save(self) -> None:
        """Store this process's positions if possible, so that empty rounds are not reread."""
        self._save(self._positions)

    def _save(self, addresses: Iterable[str]) -> None:
        db = self._db
        with suppress(StoreUnavailable), db.without_waiting(), db.transaction(from_chain=True):
            for address in addresses:
                self.advance(address, self._positions[address])

    def _absorb_batch(self, address: str, absorb: Absorb, batch: Batch) -> None:
        done = self.stored(address)
        absorb([payment for payment in batch.payments if payment.round > done])
        self.advance(address, batch.through)
