"""`agent.conversations`: the stored mail by peer and by room, for a program that shows it.

Nothing here asks a node or consumes a message. Each page is read from an index, so it costs the
same however much mail is stored.
"""

from algochat.agent.messages import listing
from algochat.agent.messages.listing import END, Mark, mark_of
from algochat.agent.messages.message import Message
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.peers.contacts import Contacts
from algochat.agent.receiving.history import History
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.table import RoomTable
from algochat.errors import BadInput
from algochat.store.database import Database
from algochat.units import check_limit


class Conversations:
    """The stored mail by peer and by room, the newest first, a page at a time.

    For the next page, give the `txid` of a page's last message as `before`.
    """

    def __init__(
        self,
        db: Database,
        contacts: Contacts,
        outbox_table: OutboxTable,
        rooms: RoomTable,
        history: History,
    ) -> None:
        self._db = db
        self._contacts = contacts
        self._outbox_table = outbox_table
        self._rooms = rooms
        self._history = history

    async def recent(self, *, limit: int = 30, before: str | None = None) -> list[Message]:
        """The newest confirmed message with each peer and in each room, less the `requests`."""
        check_limit(limit)
        mark, rooms = self._mark(before), self._rooms
        rows = listing.newest_of_each(self._db, limit, mark, requests=False)
        for room in rooms.welcome():
            newest = listing.at(self._db, rooms.addresses(room), 1)
            rows += [post for post in newest if mark_of(post) < mark]
        return list(map(self._history.to_message, sorted(rows, key=mark_of, reverse=True)[:limit]))

    async def requests(self, *, limit: int = 30, before: str | None = None) -> list[Message]:
        """The newest message with each peer, where that waits until its sender is accepted."""
        check_limit(limit)
        rows = listing.newest_of_each(self._db, limit, self._mark(before), requests=True)
        return list(map(self._history.to_message, rows))

    async def messages(
        self, of: str | Room, *, limit: int = 50, before: str | None = None
    ) -> list[Message]:
        """The confirmed messages with an address or a contact, or the posts in a room."""
        check_limit(limit)
        if isinstance(of, Room):
            rows = listing.at(self._db, self._rooms.addresses(of.id), limit, self._mark(before))
        else:
            rows = listing.between(self._db, self._contacts.resolve(of), limit, self._mark(before))
        return list(map(self._history.to_message, reversed(rows)))

    async def outgoing(self, to: str | Room | None = None, *, limit: int = 50) -> list[Message]:
        """The sends that `messages` lacks: those on their way, and those that have failed."""
        check_limit(limit)
        receivers = None
        if to is not None:
            receivers = to.addresses if isinstance(to, Room) else [self._contacts.resolve(to)]
        return self._history.from_outbox(self._outbox_table.newest_unconfirmed(receivers, limit))

    def _mark(self, before: str | None) -> Mark:
        if before is None:
            return END
        if mark := listing.mark_for(self._db, before):
            return mark
        message = "`before` is not the whole id of a stored message"
        raise BadInput("no_message", message, "Start again from the first page")
