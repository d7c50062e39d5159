"""Reads a mailbox, and before a channel's, its parent's."""

from contextlib import suppress
from functools import partial

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.rooms.mailbox_opening import MailboxOpener, ParentUnread, RecordStripped
from algochat.agent.rooms.mailbox_table import MAX_DEPTH, MailboxTable
from algochat.errors import BadData, NodeUnavailable
from algochat.wire.room_log import Entry
from algochat.wire.room_record import Op, Record


class MailboxReader:
    """Brings one room's log, keys and posts up to a round."""

    def __init__(
        self, runtime: Runtime, cursors: Cursors, mailboxes: MailboxTable, opener: MailboxOpener
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._mailboxes = mailboxes
        self._opener = opener
        self._creations: dict[str, Entry] = {}  # the first records that have named a parent

    def is_open(self, room: str) -> bool:
        """Whether there is any reason to read it. After a removal, a new key gives one again."""
        known = self._mailboxes.log(room)
        is_member = known and self._runtime.address in known.members
        return bool(is_member or self._mailboxes.has_deliveries(room))

    async def read(self, room: str, through: int, depth: int = 0) -> None:
        """Read up to a round. A channel stays unread until its parent's key has come."""
        for is_last_try in (False, True):  # the first may only show that it is a channel
            if not await self._read_parent(room, through, depth):
                if is_last_try:
                    line = "The channel at %s waits for a contact to give the key of its room."
                    log.warning(line, self._mailboxes.address(room))
                return
            try:
                await self._read_address(room, through)
                break
            except ParentUnread as need:
                self._creations[room] = need.creation
            except RecordStripped as stripped:
                raise stripped.error from None
        if self._mailboxes.due(room, reached := self._cursors.position(room)):
            settle = partial(self._opener.settle, room, reached)
            await self._runtime.store(settle, STORE_SECONDS, from_chain=True)

    async def _read_parent(self, room: str, through: int, depth: int) -> bool:
        """Read the room's parent, if it has one. Returns False if that is missing."""
        if parent := self._mailboxes.parent(room):
            await self.read(parent, through)
        elif creation := self._creations.get(room):
            parent_id = creation.record.parent_id
            for each in self._mailboxes.with_id(parent_id) if depth < MAX_DEPTH else ():
                await self.read(each, through, depth + 1)
            return bool(self._mailboxes.find_parent(creation))
        return True

    async def _read_address(self, room: str, through: int) -> None:
        """A first read may skip pruned history, if the room is younger."""
        absorb, mailbox = partial(self._opener.absorb, room, through), self._mailboxes.address(room)
        try:
            await self._cursors.read(room, absorb, through, at=mailbox)
        except NodeUnavailable as error:
            if error.code != "history_gap" or self._cursors.position(room):
                raise
            after = await self._runtime.chain.reader.first_round() - 1
            if not await self._was_made_after(room, after, through):
                raise
            self._cursors.skip_to(room, after)
            await self._cursors.read(room, absorb, through, at=mailbox)

    async def _was_made_after(self, room: str, after: int, through: int) -> bool:
        """Whether these rounds have all the records up to one that a contact's delivery cites.

        A first record alone would not show that, since anyone can post another.
        """
        rooted, mailbox = set[str](), str(self._mailboxes.address(room))
        async for batch in self._runtime.chain.reader.oldest_first(mailbox, after, through):
            for payment in batch.payments:
                with suppress(BadData):
                    record = Record.decode(payment.note)
                    if record.op is Op.CREATE or record.previous in rooted:
                        rooted.add(payment.txid)
        return bool(rooted & self._mailboxes.cited(room))
