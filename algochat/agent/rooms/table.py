"""The rooms that this agent knows: their keys, their members, and which of them it hears.

Removing a member moves a room to a new key, and so to a new address. A room's *id*, or `origin`, is
the first address that it had. A parameter called `room` may be any of its addresses.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from algochat.agent.core.cursors import READ_ADDRESSES
from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.epochs.table import Epochs, KeyDeleted
from algochat.agent.peers.contacts import BLOCKED, CONTACTS
from algochat.agent.peers.signers import REKEYED
from algochat.agent.rooms.ratchets import Ratchets
from algochat.errors import BadData
from algochat.wire import sealed
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.ratchet import MAX_STEP
from algochat.wire.record import Count
from algochat.wire.room import ROOM_HEADER, Invitation, Roster, Ticket, make_ticket

ROOMS_CHANGED = Topic("A room has been made, joined, left or moved")

# For other tables' queries. Posts in any other room are read through its Room alone.
INVITED_ADDRESSES = "(SELECT address FROM rooms WHERE invited)"
CONTACTS_ADDRESSES = f"(SELECT address FROM rooms WHERE owner IN {CONTACTS})"

_EPOCHS_TRIED = 3  # for a room's first post, since others may have landed while it was on its way


class _Kept(Invitation):
    """An invitation as the store keeps it: its ratchets are only in a copy under an epoch."""

    epoch: Count = 0
    whole: bytes = b""


class RoomTable:
    """The owner of `rooms`, `members` and `vouched`.

    A room is *invited* if this agent came to it by an invitation and not by a ticket, or made it
    and invited others. Only such a room's posts can reach the inbox.
    """

    def __init__(self, runtime: Runtime, epochs: Epochs, ratchets: Ratchets) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._epochs = epochs
        self.ratchets = ratchets

    def keep(self, tickets: list[Ticket], *, invited: bool, epoch: int | None = None) -> str:
        """Store a room's successive tickets, and return its id: the first address that it had.

        Their ratchets are sealed under `epoch`, or else under the present one.
        """
        self._keep_ratchets(tickets, self._epochs.number if epoch is None else epoch)
        first, *later = (ticket.with_ratchet(None) for ticket in tickets)
        origin, moves, invited = self._db.rows(
            "INSERT INTO rooms (address, origin, owner, ticket, invited) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET owner = owner RETURNING origin, epoch, invited",
            *(first.address, first.address, first.owner, self._db.seal(first.encode()), invited),
        )[0]
        for number, ticket in enumerate(later, moves + 1):
            self._db.run(
                "INSERT INTO rooms (address, origin, epoch, owner, ticket, invited)"
                " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
                " SET origin = excluded.origin, epoch = excluded.epoch WHERE origin != ?2",
                *(ticket.address, origin, number, ticket.owner, self._db.seal(ticket.encode())),
                invited,
            )
        self._runtime.notify(ROOMS_CHANGED)
        return str(origin)

    def set_host(self, room: str, host: str) -> None:
        """Store a room that has a mailbox in place of a ticket: see `mailbox_table`."""
        self._db.run(
            "INSERT INTO rooms (address, origin, owner, ticket, invited)"
            " VALUES (?1, ?1, ?2, x'', 1) ON CONFLICT DO UPDATE SET owner = ?2",
            *(room, host),
        )

    def knows(self, address: str) -> bool:
        return bool(self._column("1", address))

    def whole_ticket(self, address: str, *, from_step: int = 0) -> Ticket:
        """The ticket, and in a stepped room the oldest ratchet that is held, from that step on."""
        ratchet = self.ratchets.oldest(address, from_step=from_step)
        return self.ticket(address).with_ratchet(
            ratchet if self.ratchets.is_stepped(address) else None
        )

    def ticket(self, address: str) -> Ticket:
        """The lasting key alone."""
        query = "SELECT ticket FROM rooms WHERE address = ?"
        return Ticket.decode(self._db.unseal(self._db.value(query, address)))

    def addresses(self, room: str) -> list[str]:
        """Every address that the room has had, oldest first."""
        query = (
            "SELECT address FROM rooms WHERE origin = (SELECT origin FROM rooms WHERE address = ?)"
            " ORDER BY epoch, rowid"
        )
        return [address for (address,) in self._db.rows(query, room)]

    def invited_addresses(self, origin: str) -> list[str]:
        return self._list("SELECT address FROM rooms WHERE origin = ? AND invited", origin)

    def id_of(self, room: str) -> str:
        origin: str = self._column("origin", room)
        return origin

    def owner(self, room: str) -> str:
        owner: str = self._column("owner", room)
        return owner

    def address(self, room: str) -> str:
        """Where the room is now."""
        return self.addresses(room)[-1]

    def is_closed(self, address: str) -> bool:
        """Whether the room has moved on from this address."""
        return bool(self._column("closed", address))

    def is_successor(self, address: str) -> bool:
        """Whether the room moved here from an earlier address."""
        return bool(self._column("epoch", address))

    def is_invited(self, address: str) -> bool:
        return bool(self._column("invited", address))

    def is_audible(self, address: str) -> bool:
        """Whether a post at this address could ever reach the inbox."""
        return bool(self._column(f"invited AND owner NOT IN {BLOCKED}", address))

    def newest_row(self) -> int | None:
        """A number that changes whenever a key is added."""
        number: int | None = self._db.value("SELECT max(rowid) FROM rooms")
        return number

    def welcome(self) -> list[str]:
        """The ids of the invited rooms that this agent or a contact owns."""
        owners = f"(SELECT ? UNION ALL SELECT address FROM {CONTACTS})"
        query = f"SELECT DISTINCT origin FROM rooms WHERE invited AND owner IN {owners}"
        return self._list(query, self._db.owner)

    def used_before(self, owners: Collection[str]) -> list[str]:
        """The ids of the invited rooms in which an earlier home posted, or that these own."""
        return self._list(
            "SELECT DISTINCT origin FROM rooms"
            " WHERE invited AND (posted OR owner IN (SELECT value FROM json_each(?)))",
            json.dumps(list(owners)),
        )

    def owned_by(self, owner: str) -> list[str]:
        """Every address of the owner's rooms."""
        return self._list("SELECT address FROM rooms WHERE owner = ?", owner)

    def shares_room_with(self, peer: str) -> bool:
        """Whether it is on a roster here, or owns a room that this agent has read."""
        return bool(
            self._db.value(
                "SELECT 1 FROM members WHERE address = ?1 UNION ALL"
                f" SELECT 1 FROM rooms WHERE owner = ?1 AND address IN {READ_ADDRESSES} LIMIT 1",
                peer,
            )
        )

    def drop_invitations(self, owner: str) -> None:
        delete = "DELETE FROM rooms WHERE owner = ? AND invited AND NOT posted RETURNING address"
        self.ratchets.forget(self._list(delete, owner))

    def carry_over(self, epochs: Sequence[int], read_through: int) -> None:
        """Before these epochs are deleted, keep the ratchets at which posts may yet be read."""
        for address in self.ratchets.under(epochs):
            if not self._column("closed OR NOT (invited OR by_ticket)", address):
                self.ratchets.carry_over(address, read_through)

    def set_invited(self, room: str, invited: bool) -> None:
        self._db.run(
            "UPDATE rooms SET invited = ?1 WHERE invited != ?1"
            " AND origin = (SELECT origin FROM rooms WHERE address = ?2)",
            *(invited, room),
        )
        self._runtime.notify(ROOMS_CHANGED)

    def set_by_ticket(self, room: str, by_ticket: bool) -> None:
        origin = "(SELECT origin FROM rooms WHERE address = ?)"
        self._db.run(f"UPDATE rooms SET by_ticket = ? WHERE origin = {origin}", by_ticket, room)

    # Members

    def roster(self, address: str) -> list[str]:
        """The members at this address, other than the owner."""
        query = "SELECT address FROM members WHERE room = ? AND address != ?"
        return self._list(query, address, self.owner(address))

    def members(self, room: str) -> list[str]:
        """The owner, then the others on the newest roster that has been read."""
        return [self.owner(room), *self.roster(self.address(room))]

    def set_roster(
        self, address: str, members: Iterable[str], step: int = 0, *, closing: bool
    ) -> None:
        db, listed = self._db, json.dumps(list(members))
        others = "address NOT IN (SELECT value FROM json_each(?))"
        db.run(f"DELETE FROM members WHERE room = ? AND {others}", address, listed)
        insert = "INSERT OR IGNORE INTO members SELECT ?, value, ? FROM json_each(?)"
        db.run(insert, address, step, listed)
        if closing:
            db.run("UPDATE rooms SET closed = 1 WHERE address = ?", address)

    def step_joined(self, address: str, member: str) -> int | None:
        query = "SELECT step FROM members WHERE (room, address) = (?, ?)"
        step: int | None = self._db.value(query, address, member)
        return step

    def joined(self, room: str, member: str) -> tuple[int, int]:
        """Since when a member has been in the room: the index of the address, and the step."""
        addresses = self.addresses(room)
        joined = len(addresses) - 1, MAX_STEP
        for index in reversed(range(len(addresses))):
            if (step := self.step_joined(addresses[index], member)) is None:
                break
            joined = index, step
        return joined

    def vouch(self, origin: str, members: Iterable[str], *, invite: bool, history: bool) -> None:
        """Note that this home has put these members in a room of its own."""
        rows = ((origin, member, invite, history) for member in members)
        self._db.run_many("INSERT OR REPLACE INTO vouched VALUES (?, ?, ?, ?)", rows)

    def invitees(self, origin: str) -> dict[str, bool]:
        """The members that this home has set out to invite, and whether with the history."""
        query = "SELECT address, with_history FROM vouched WHERE origin = ? AND is_invitee"
        return {member: bool(history) for member, history in self._db.rows(query, origin)}

    def heard_among(self, origin: str, authors: Collection[str]) -> set[str]:
        """The authors whose posts in this room may reach the inbox. `hearing` gives the rule."""
        heard = self._list(
            "SELECT value FROM json_each(?3) CROSS JOIN rooms WHERE address = ?2"
            f" AND (owner = ?1 OR owner NOT IN {REKEYED}) AND iif(owner = ?1, value, owner) IN"
            f" (SELECT address FROM {CONTACTS}"
            " UNION ALL SELECT address FROM vouched WHERE origin = ?2)",
            *(self._db.owner, origin, json.dumps(list(authors))),
        )
        return set(heard)

    # Invitations

    def check(self, sender: str, invitation: Invitation) -> None:
        """Raises BadData unless the invitation is from the room's owner, on this network."""
        if (invitation.owner, invitation.genesis_hash) != (sender, self._runtime.genesis_hash):
            raise BadData("The invitation is to someone else's room")

    def is_next_key(self, invitation: Invitation) -> bool:
        """Whether the invitation only brings a new key for a room that is known already."""
        return invitation.moved and self.knows(invitation.tickets[0].address)

    def for_keeping(self, payload: Payload, epoch: int) -> Payload:
        """An invitation in the form that may be stored. Raises BadData."""
        invitation = Invitation.decode(payload.body)
        kept = _Kept(**dict(invitation.without_ratchets()))
        if invitation.ratchet or invitation.ratchets:
            whole = self._epochs.wrap(epoch, invitation.encode())
            kept = kept.model_copy(update={"epoch": epoch, "whole": whole})
        return Payload(Kind.INVITE, kept.encode())

    def accept(self, stored: bytes) -> None:
        """Take the body of a stored invitation that has passed `check`, our own included."""
        invitation, epoch = self._whole(stored)
        room = self.keep(invitation.tickets, invited=True, epoch=epoch)
        if not invitation.moved:  # a new key alone does not rejoin a room that we have left
            self.set_invited(room, True)

    def hold(self, stored: bytes) -> None:
        """Keep the ratchets of an invitation that must wait, since its epoch may not last."""
        invitation, epoch = self._whole(stored)
        self._keep_ratchets(invitation.tickets, epoch)

    def _whole(self, stored: bytes) -> tuple[Invitation, int]:
        kept = _Kept.decode(stored)
        with suppress(KeyDeleted):
            if kept.whole:
                return Invitation.decode(self._epochs.unwrap(kept.epoch, kept.whole)), kept.epoch
        return kept, kept.epoch

    def _keep_ratchets(self, tickets: list[Ticket], epoch: int) -> None:
        for ticket in tickets:
            if ticket.ratchet:
                self.ratchets.keep(ticket.address, ticket.ratchet, epoch)

    def recover(self, payments: list[Payment], body: bytes) -> None:
        """Recover what a post by an earlier home shows: a room that it used, or made alone."""
        runtime, room = self._runtime, payments[0].receiver
        if payments[0].round > self._db.birth_round:
            return
        is_known = self._db.run("UPDATE rooms SET posted = 1 WHERE address = ?", room)
        if is_known or not body.startswith(ROOM_HEADER):
            return
        # A room of ours with no members has no invitation to bring it back.
        nonce = body[len(ROOM_HEADER) :][: sealed.NONCE_BYTES]
        for epoch in self._epochs.before(payments[0].round, _EPOCHS_TRIED):
            keys = self._epochs.keys(epoch)
            ticket = make_ticket(runtime.address, keys, runtime.genesis_hash, nonce)
            if ticket.address == room:
                frame = ticket.unseal(payments, runtime.signing_keys.accepts)
                roster = Roster.decode(Payload.decode(frame.payload).body)
                if not roster.members:
                    self.keep([ticket], invited=True, epoch=epoch)

    def _column(self, expression: str, address: str) -> Any:
        return self._db.value(f"SELECT {expression} FROM rooms WHERE address = ?", address)

    def _list(self, query: str, *values: object) -> list[str]:
        return [value for (value,) in self._db.rows(query, *values)]
