"""Reads a mailbox, and before a channel's, its parent's."""

from contextlib import suppress
from functools import partial

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.rooms.mailbox_opening import MailboxOpener, ParentUnread
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.errors import NodeUnavailable

MAX_DEPTH = 4  # channels within channels. Clients are known to make only one level.


class MailboxReader:
    """Brings one room's log, keys and posts up to a round."""

    def __init__(
        self, runtime: Runtime, cursors: Cursors, mailboxes: MailboxTable, opener: MailboxOpener
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._mailboxes = mailboxes
        self._opener = opener

    def is_open(self, room: str) -> bool:
        """Whether there is any reason to read it. After a removal, a new key gives one again."""
        return bool(self._mailboxes.own_seat(room) or self._mailboxes.has_deliveries(room))

    async def read(self, room: str, through: int, depth: int = 0) -> None:
        """Read up to a round. A channel whose parent is not known stays unread for now."""
        mailboxes = self._mailboxes
        if parent := mailboxes.parent(room):
            await self.read(parent, through)
        try:
            await self._read_address(room, through)
        except ParentUnread as need:
            for each in mailboxes.with_id(need.room_id) if depth < MAX_DEPTH else ():
                await self.read(each, through, depth + 1)
            with suppress(ParentUnread):
                await self._read_address(room, through)
        if mailboxes.due(room, reached := self._cursors.position(room)):
            settle = partial(self._opener.settle, room, reached)
            await self._runtime.store(settle, STORE_SECONDS, from_chain=True)

    async def _read_address(self, room: str, through: int) -> None:
        """A first read may skip pruned history. If the room is older, its keys are never true."""
        absorb, mailbox = partial(self._opener.absorb, room, through), self._mailboxes.address(room)
        try:
            await self._cursors.read(room, absorb, through, at=mailbox)
        except NodeUnavailable as error:
            if error.code != "history_gap" or self._cursors.position(room):
                raise
            self._cursors.skip_to(room, await self._runtime.chain.reader.first_round() - 1)
            await self._cursors.read(room, absorb, through, at=mailbox)
