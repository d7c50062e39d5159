"""Works out who has been sent which of a room's keys, from this key's invitations on the chain."""

from collections import defaultdict
from collections.abc import Sequence

from algochat.agent.messages.posts import Posts
from algochat.store.database import Database
from algochat.wire.payload import Payload
from algochat.wire.room import Invitation


class SentInvitations:
    """Reads each invitation of this key's once, and remembers whom it was for."""

    def __init__(self, db: Database, posts: Posts) -> None:
        self._db = db
        self._posts = posts
        self._last_id = 0
        self._members: defaultdict[str, set[str]] = defaultdict(set)  # by the room's address

    def owed(self, addresses: Sequence[str], members: Sequence[str]) -> dict[str, int | None]:
        """Each member that lacks the newest key, and the index of the last key that it has."""
        self._read()
        told = [self._members.get(address, ()) for address in addresses]
        return {
            member: max((n for n, some in enumerate(told) if member in some), default=None)
            for member in members
            if member not in told[-1]
        }

    def _read(self) -> None:
        for id_, member, sealed in self._posts.invitations_sent(self._last_id):
            invitation = Invitation.decode(Payload.decode(self._db.unseal(sealed)).body)
            self._members[invitation.address].add(member)
            self._last_id = id_
