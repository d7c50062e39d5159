"""The keys of the rooms that this agent knows, and the order in which each room had them."""

from algochat.agent.core.runtime import Runtime
from algochat.errors import BadData
from algochat.wire import sealed
from algochat.wire.payload import Payload
from algochat.wire.payment import Payment
from algochat.wire.room import ROOM_HEADER, Invitation, Roster, Ticket, make_ticket


class RoomTable:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._db = runtime.db

    def keep(self, tickets: list[Ticket], *, invited: bool) -> str:
        """Store a room's successive tickets, and return its id: the first address that it had."""
        first, *later = tickets
        origin, epoch, invited = self._db.rows(
            "INSERT INTO rooms (address, origin, owner, ticket, invited) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET owner = owner RETURNING origin, epoch, invited",
            *(first.address, first.address, first.owner, self._db.seal(first.encode()), invited),
        )[0]
        for number, ticket in enumerate(later, epoch + 1):
            self._db.run(
                "INSERT INTO rooms (address, origin, epoch, owner, ticket, invited)"
                " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
                " SET origin = excluded.origin, epoch = excluded.epoch WHERE origin != ?2",
                *(ticket.address, origin, number, ticket.owner, self._db.seal(ticket.encode())),
                invited,
            )
        return str(origin)

    def ticket(self, address: str) -> Ticket:
        query = "SELECT ticket FROM rooms WHERE address = ?"
        return Ticket.decode(self._db.unseal(self._db.value(query, address)))

    def addresses(self, room: str) -> list[str]:
        """All that the room with this address has had, oldest first."""
        query = (
            "SELECT address FROM rooms WHERE origin = (SELECT origin FROM rooms WHERE address = ?)"
            " ORDER BY epoch, rowid"
        )
        return [address for (address,) in self._db.rows(query, room)]

    def set_invited(self, room: str, invited: bool) -> None:
        self._db.run(
            "UPDATE rooms SET invited = ?1 WHERE invited != ?1"
            " AND origin = (SELECT origin FROM rooms WHERE address = ?2)",
            *(invited, room),
        )

    def check(self, sender: str, invitation: Invitation) -> None:
        """Raises BadData unless it is from the room's owner."""
        if (invitation.owner, invitation.genesis_hash) != (sender, self._runtime.genesis_hash):
            raise BadData("The invitation is to someone else's room")

    def is_next_key(self, invitation: Invitation) -> bool:
        """Whether it only carries on a room that this agent has already."""
        query = "SELECT 1 FROM rooms WHERE address = ?"
        return invitation.moved and bool(self._db.value(query, invitation.tickets[0].address))

    def accept(self, invitation: Invitation) -> None:
        """Take an invitation that has passed `check`, our own included."""
        room = self.keep(invitation.tickets, invited=True)
        if not invitation.moved:  # which is no reason to come back to a room that we have left
            self.set_invited(room, True)

    def recover(self, payments: list[Payment], body: bytes) -> None:
        """Learn from a post that an earlier home made."""
        runtime, room = self._runtime, payments[0].receiver
        if payments[0].round > self._db.birth_round:
            return
        if self._db.run("UPDATE rooms SET posted = 1 WHERE address = ?", room):
            return
        # A room of ours with no members has no invitation to bring it back.
        nonce = body[len(ROOM_HEADER) :][: sealed.NONCE_BYTES]
        ticket = make_ticket(runtime.identity, runtime.genesis_hash, nonce)
        if ticket.address == room:
            roster = Roster.decode(Payload.decode(ticket.unseal(payments).payload).body)
            if not roster.members:
                self.keep([ticket], invited=True)
