"""Lets a long queue go to the node before what it has sent is read back.

Reading a message back takes half as long as sending it, and no send waits for that: a receipt needs
only the ids in a block, and the outbox keeps the message for the history meanwhile.
"""

import asyncio

from algochat.agent.core.cursors import Cursors, ReadOwn
from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.landings import Landings
from algochat.agent.outbox.table import OutboxTable

MANY_UNREAD = 1000  # messages. Fewer are read too quickly to hold up a queue.
# Their blocks stay in the follower's cache. Mail that comes meanwhile waits while they are read,
# which takes about a second each.
TRAILING_ROUNDS = 6
_RECEIPTS_SECONDS = 0.5  # for a full block's senders to be told, before the reading holds them up


class Trailing:
    """Decides how closely the agent's own address is read behind the chain."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        table: OutboxTable,
        landings: Landings,
        read_own: ReadOwn,
    ) -> None:
        self._address = runtime.address
        self._follower = runtime.chain.follower
        self._cursors = cursors
        self._table = table
        self._landings = landings
        self._read_own = read_own

    async def keep_up(self, through: int) -> None:
        """Read up to a round, or beyond it.

        It trails only over blocks that hold nothing for this address but its own plain messages.
        Anything else, such as mail or another home's spending, is read without waiting for more.
        """
        landings, after = self._landings, self._cursors.position(self._address)
        unread: dict[int, int] = {}  # how many messages each round has
        while landings.reads_blocks or (unread and landings.in_flight):
            if (new := await self._own_messages(after, through)) is None:
                break
            oldest = through - TRAILING_ROUNDS
            unread = {round_: count for round_, count in (unread | new).items() if round_ > oldest}
            if sum(unread.values()) < MANY_UNREAD:
                break
            if oldest > self._cursors.position(self._address):
                await asyncio.sleep(_RECEIPTS_SECONDS)
                await self._read_own(oldest)
            await self._follower.wait_past(through)
            after, through = through, self._follower.round
        for round_ in unread:
            await self._read_own(round_)
            await asyncio.sleep(0)
        await self._read_own(through)

    async def _own_messages(self, after: int, through: int) -> dict[int, int] | None:
        """How many each round has. None if there is anything else, or too many rounds to look."""
        if through - after > TRAILING_ROUNDS:
            return None
        counts = {}
        for round_ in range(after + 1, through + 1):
            if not self._table.are_plain_messages(ids := await self._landings.ids_in(round_)):
                return None
            counts[round_] = len(ids)
        return counts
