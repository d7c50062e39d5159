"""What a room's owner does: make it, invite and remove.

Each takes several sends. What is left to do is worked out from the chain. So if one is cut short,
the same call finishes it, from any home, and so does the owner's next post.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.core.runtime import STORE_SECONDS, log
from algochat.agent.rooms import hearing
from algochat.agent.rooms.room import Room
from algochat.agent.rooms.told import Told
from algochat.agent.sending.sender import PLAIN, Options
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed
from algochat.wire.payload import Kind, Payload
from algochat.wire.room import (
    MAX_EPOCHS,
    MAX_MEMBERS,
    Invitation,
    Move,
    Roster,
    Ticket,
    make_ticket,
)
from algochat.wire.sealed import NONCE_BYTES

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

_LOCK_POLL_SECONDS = 0.1
_RETRY_SECONDS = 60  # before a post tries again to reach a member that has no key


class Membership:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._rooms = parts.rooms
        self._db = parts.runtime.db
        self._queue = asyncio.Lock()
        self._told = Told(self._db)
        self._sent_in = 0  # the round of the last send, which a lagging node may not report yet
        self._unreachable_until: dict[str, float] = {}

    def resolve(self, members: Iterable[str]) -> list[str]:
        names = [members] if isinstance(members, str) else members
        addresses = dict.fromkeys(map(self._parts.contacts.resolve, names))
        return [address for address in addresses if address != self._runtime.address]

    async def create(self, members: Sequence[str], *, invite: bool) -> Room:
        _check_size(members)
        if invite:
            await self._check_reachable(members)
        nonce = secrets.token_bytes(NONCE_BYTES)
        ticket = make_ticket(self._runtime.identity, self._runtime.genesis_hash, nonce)
        before = await self._runtime.chain.latest_round()
        landed = await self._post(ticket, Roster(members=tuple(members)), Options(nonce=nonce))

        def keep() -> None:
            self._rooms.keys.keep([ticket], invited=invite)
            hearing.vouch(self._db, ticket.address, members, invite=invite)
            # The address is new, so it has no earlier history, which an indexer might lack.
            start = min(before, landed - 1)
            self._db.run("INSERT OR IGNORE INTO cursors VALUES (?, ?)", ticket.address, start)

        await self._runtime.store(keep)
        room = self._rooms.follow(ticket.address, by_ticket=not invite)
        try:
            if invite:
                await self._tell(dict.fromkeys(members, Invitation.to([ticket])))
        except AlgoChatError as error:
            message = (
                f"Room {ticket.address} was made, but not everyone was invited. {error.message}"
            )
            fix = "Do not make it again. Its owner's next post or `invite` sends the rest"
            raise SendFailed("not_invited", message, fix) from error
        with suppress(AlgoChatError):  # it is made, whether or not it can be read just now
            await self._rooms.read(room)
        return room

    async def invite(self, room: Room, members: Sequence[str]) -> None:
        async with self._turn(room):
            await self._check_reachable(members)
            vouch = partial(hearing.vouch, self._db, room.id, members, invite=True)
            await self._runtime.store(vouch, STORE_SECONDS)
            await self._rooms.release(room.id)
            while not set(members) <= set(present := await self._open(room)):
                _check_size(everyone := tuple(dict.fromkeys([*present, *members])))
                await self._post(room.ticket, Roster(members=everyone))
            await self._tell(dict.fromkeys(members, self._invitation(room, None)))
            await self._hand_out(room)

    async def remove(self, room: Room, members: Sequence[str]) -> None:
        """The old address is closed first, so a removal that is cut short leaks nothing."""
        async with self._turn(room):
            while set(members) & set(present := await self._open(room)):
                if len(room.addresses) >= MAX_EPOCHS:
                    message = f"A room can have {MAX_EPOCHS:,} addresses, and this one has"
                    raise BadInput("too_large", message, "Make a new room")
                staying = tuple(address for address in present if address not in members)
                move = Move(nonce=secrets.token_bytes(NONCE_BYTES), members=staying)
                await self._post(room.ticket, Roster(members=(), move=move))
            await self._hand_out(room)

    def can_move(self, room: Room, leaving: Sequence[str]) -> bool:
        """Whether this agent owns the room, and would send the next key to all who stay."""
        if not self._sends_keys(room):
            return False
        staying = [member for member in self._rooms.roster(room.ticket) if member not in leaving]
        owed = self._told.owed(room.addresses, staying)
        untold = {member for member, known in owed.items() if known is None}
        return untold <= hearing.invitees(self._db, room.id)

    async def remove_rekeyed(self, room: Room, members: Sequence[str]) -> None:
        if present := sorted(set(members) & set(room.members)):
            log.warning("Removing from room %s, as rekeyed: %s", room.id, ", ".join(present))
        await self.remove(room, members)

    async def finish_move(self, room: Room) -> None:
        """Before the owner posts where some member cannot read yet."""
        if room.owner == self._runtime.address and (self._is_unopened(room) or self._owed(room)):
            async with self._turn(room):
                await self._hand_out(room)

    @asynccontextmanager
    async def _turn(self, room: Room) -> AsyncIterator[None]:
        """Each change, from any process, starts from the roster that the last one left."""
        if room.owner != self._runtime.address:
            message = "Only a room's owner can change its members"
            raise BadInput("not_owner", message, f"Ask {room.owner}")
        async with self._queue:
            lock = self._db.lock("rooms")
            while not lock.acquire():  # noqa: ASYNC110
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            try:
                yield
            finally:
                lock.release()

    def _sends_keys(self, room: Room) -> bool:
        query = "SELECT invited FROM rooms WHERE address = ?"
        return room.owner == self._runtime.address and bool(self._db.value(query, room.address))

    def _is_unopened(self, room: Room) -> bool:
        """Whether the room has moved to an address that has no roster yet."""
        return bool(
            self._db.value(
                "SELECT epoch AND NOT EXISTS (SELECT 1 FROM messages"
                " WHERE mode = 'room' AND receiver = ?1 AND kind = 'roster')"
                " FROM rooms WHERE address = ?1",
                room.address,
            )
        )

    async def _open(self, room: Room) -> list[str]:
        """Catch up, post the roster if a move lacks it, and return the members."""
        rooms = self._rooms
        await rooms.read(room, max(await self._runtime.chain.latest_round(), self._sent_in))
        if self._is_unopened(room):
            previous = rooms.keys.ticket(room.addresses[-2])
            await self._post(room.ticket, Roster(members=tuple(rooms.roster(previous))))
            await rooms.read(room, self._sent_in)
        return rooms.roster(room.ticket)

    def _owed(self, room: Room) -> dict[str, int | None]:
        """The members to send the key to now, and the index of the last address that each knows.

        One that was never invited holds a ticket, and is owed nothing.
        """
        if not self._sends_keys(room):
            return {}
        parts, now = self._parts, time.monotonic()
        owed = self._told.owed(room.addresses, self._rooms.roster(room.ticket))
        invitees = hearing.invitees(self._db, room.id) if owed else ()
        return {
            member: known
            for member, known in owed.items()
            if (known is not None or member in invitees)
            and now >= self._unreachable_until.get(member, 0)
            and not (parts.contacts.is_blocked(member) or parts.signers.was_rekeyed(member))
        }

    async def _hand_out(self, room: Room) -> None:
        await self._open(room)
        if owed := self._owed(room):
            invitations = {known: self._invitation(room, known) for known in set(owed.values())}
            await self._tell({m: invitations[known] for m, known in owed.items()}, patient=True)

    def _invitation(self, room: Room, known: int | None) -> Invitation:
        """For a member that knows the address with this index, or else for a newcomer."""
        tickets = [self._rooms.keys.ticket(address) for address in room.addresses[known:]]
        return Invitation.to(tickets, moved=known is not None)

    async def _check_reachable(self, members: Sequence[str]) -> None:
        for address in members:
            await self._parts.sender.check_reachable(address)

    async def _post(self, ticket: Ticket, roster: Roster, options: Options = PLAIN) -> int:
        payload = Payload(Kind.ROSTER, roster.encode())
        self._sent_in = (await self._parts.sender.post(ticket, payload, options)).round
        return self._sent_in

    async def _tell(self, invitations: Mapping[str, Invitation], *, patient: bool = False) -> None:
        """With `patient`, a member that cannot be written to is left for another time."""

        async def tell(member: str) -> None:
            payload = Payload(Kind.INVITE, invitations[member].encode())
            try:
                receipt = await self._parts.sender.send(member, payload)
            except NoKey as error:
                if not patient:
                    raise
                log.warning("A member has yet to get the room's key: %s", error)
                self._unreachable_until[member] = time.monotonic() + _RETRY_SECONDS
            else:
                self._sent_in = max(self._sent_in, receipt.round)

        for outcome in await asyncio.gather(*map(tell, invitations), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


def _check_size(members: Sequence[str]) -> None:
    if len(members) > MAX_MEMBERS:
        message = f"A room has up to {MAX_MEMBERS:,} members, and this has {len(members):,}"
        raise BadInput("too_large", message, "Use several rooms")
