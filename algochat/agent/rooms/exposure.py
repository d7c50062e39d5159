"""Says whose stolen or given-up key may still read a room, and where a new signer cannot post."""

from collections.abc import Iterable

from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.cards import Cards
from algochat.agent.messages.posts import Posts
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.table import RoomTable
from algochat.errors import NoKey


class Exposure:
    """A room is *exposed* by an account that was recovered after the room's key was made."""

    def __init__(
        self, runtime: Runtime, signers: Signers, cards: Cards, posts: Posts, rooms: RoomTable
    ) -> None:
        self._runtime = runtime
        self._signers = signers
        self._cards = cards
        self._posts = posts
        self._rooms = rooms

    def by(self, room: str, accounts: Iterable[str]) -> list[str]:
        """Those of the accounts that expose the room, or would if they were in it."""
        stolen = {who: round_ for who in accounts if (round_ := self._signers.stolen_through(who))}
        if not stolen:
            return []
        *earlier, address = self._rooms.addresses(room)
        made = self._posts.last_roster_round(earlier[-1]) if earlier else None  # by that move
        made = made or (self._posts.first_roster(address) or (0,))[0]
        return sorted(who for who, through in stolen.items() if made <= through)

    def doubted_members(self, room: str) -> list[str]:
        """In this agent's own room, those whom a thief of its key may have put on the roster."""
        owner, *members = self._rooms.members(room)
        if owner != self._runtime.address or not self.by(room, [owner]):
            return []
        return sorted(set(members) - self._rooms.heard_among(self._rooms.id_of(room), members))

    async def check_signer(self, members: Iterable[str], *, by_invitation: bool) -> None:
        """Raises NoKey if this agent has another signer, whose posts some would not read."""
        me = self._runtime.address
        if self._runtime.identity.signer.address == me:
            return
        if not by_invitation:
            message = "This account is rekeyed, and only an account's own key posts in such a room"
            raise NoKey("rekeyed", message, "Use a room with invitations, or another identity")
        for member in set(members) - {me}:
            await self._cards.check_reads_signer(member)
