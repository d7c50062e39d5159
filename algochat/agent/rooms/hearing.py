"""Decides which posts reach the inbox. Only what was chosen in this home counts.

A post is heard if the room's owner is a contact. In the agent's own room, it is heard if this home
invited its author, or has that author as a contact. Until then a post is `deferred`. So a room that
comes back from the chain after a restore is silent until someone is trusted again.
"""

import asyncio
import time
from weakref import WeakValueDictionary

from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.messages.posts import Posts
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.table import RoomTable
from algochat.errors import NodeUnavailable

HOLD_SECONDS = 60  # how long later posts wait behind one whose author cannot be checked


class Hearing:
    """Moves deferred posts to the inbox, in order, as their authors are checked for a rekeying."""

    def __init__(
        self,
        runtime: Runtime,
        signers: Signers,
        posts: Posts,
        rooms: RoomTable,
        mailboxes: MailboxTable,
    ) -> None:
        self._runtime = runtime
        self._signers = signers
        self._posts = posts
        self._rooms = rooms
        self._mailboxes = mailboxes
        self._unchecked: dict[str, dict[str, float]] = {}  # by room: which authors, and since when
        self._warned: set[str] = set()  # the agent's own rooms in which someone is not heard
        self._releasing = WeakValueDictionary[str, asyncio.Lock]()

    async def release(self, origin: str) -> None:
        """Deliver what can be delivered now of one room's posts."""
        async with self._releasing.setdefault(origin, asyncio.Lock()):
            deferred = self._posts.deferred(self._rooms.invited_addresses(origin))
            authors = [each.author for each in deferred]
            authors = [author for author in authors if not self._signers.was_rekeyed(author)]
            heard = self._rooms.heard_among(origin, authors)
            self._warn_of_unheard(origin, [author for author in authors if author not in heard])
            waiting = {each.author: each for each in deferred if each.author in heard}
            through = max((each.last_round for each in waiting.values()), default=0)
            unchecked = await self._signers.prepare(waiting, through)
            holding = self._note_unchecked(origin, unchecked)
            if checked := waiting.keys() - unchecked:
                end = max(each.last_id for each in waiting.values()) + 1
                before = min((waiting[author].first_id for author in holding), default=end)
                if any(waiting[author].first_id < before for author in checked):
                    await self._runtime.store(
                        lambda: self._deliver(origin, checked, before),
                        STORE_SECONDS,
                        from_chain=True,
                    )

    async def release_unchecked(self) -> None:
        """Try again the rooms in which an author could not be checked."""
        for origin in list(self._unchecked):
            await self.release(origin)

    def rooms_waiting_for(self, contact: str) -> set[str]:
        """The ids of the rooms with deferred posts that the contact has made, or that it owns."""
        addresses = self._posts.deferred_at(contact)
        if owned := self._rooms.owned_by(contact):
            addresses |= self._posts.deferred_at().intersection(owned)
        return set(map(self._rooms.id_of, addresses))

    def silence(self, blocked: str) -> None:
        """Drop what waits in the rooms of an owner that is being blocked."""
        self._posts.silence(self._rooms.owned_by(blocked))

    def drop_invitations(self, blocked: str) -> None:
        """Forget the rooms that a stranger has invited this agent to."""
        self._posts.drop_invitations(blocked)
        self._rooms.drop_invitations(blocked)
        self._mailboxes.drop_deliveries(blocked)

    def _deliver(self, origin: str, authors: set[str], before: int) -> None:
        """Release the posts. Authors are judged again, as a check may have found a rekeying."""
        authors = {author for author in authors if not self._signers.was_rekeyed(author)}
        heard = self._rooms.heard_among(origin, authors)
        self._posts.release(self._rooms.invited_addresses(origin), heard, before)

    def _note_unchecked(self, origin: str, authors: set[str]) -> list[str]:
        """Report the authors who cannot be checked, and return those that others still wait for."""
        now, before, trouble = time.monotonic(), self._unchecked.pop(origin, {}), None
        since = {author: before.get(author, now) for author in authors}
        if since:
            self._unchecked[origin] = since
            message = f"Posts in room {origin} wait until {min(since)} is checked for a rekeying"
            trouble = NodeUnavailable("unchecked", message, "Wait, or `block` that member")
        self._runtime.report((self, origin), trouble)
        return [author for author in since if now - since[author] < HOLD_SECONDS]

    def _warn_of_unheard(self, origin: str, authors: list[str]) -> None:
        if authors and origin not in self._warned:
            self._warned.add(origin)
            if self._rooms.owner(origin) == self._runtime.address:
                line = (
                    "Posts by %s in room %s are kept from the inbox, because this home did not"
                    " invite them. To hear a member, `trust` it or `invite` it again."
                )
                log.warning(line, ", ".join(authors), origin)
