"""What a room's owner does: make it, invite and remove.

Each takes several sends. If one is cut short, making the same call again finishes it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from algochat.agent.mail.courier import PLAIN, Options
from algochat.agent.rooms.room import Room
from algochat.agent.session import log
from algochat.errors import BadInput, NodeUnavailable, NoKey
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


class Hosting:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._session = parts.session
        self._rooms = parts.rooms
        self._db = parts.session.db
        self._queue = asyncio.Lock()
        self._posted_in = 0  # the round of the last roster, which a lagging node may not report yet

    def resolve(self, members: Iterable[str]) -> list[str]:
        names = [members] if isinstance(members, str) else members
        addresses = dict.fromkeys(map(self._parts.contacts.resolve, names))
        return [address for address in addresses if address != self._session.address]

    async def create(self, members: Sequence[str], *, invite: bool) -> Room:
        _check_size(members)
        if invite:
            await self._check_reachable(members)
        nonce = secrets.token_bytes(NONCE_BYTES)
        ticket = make_ticket(self._session.identity, self._session.genesis_hash, nonce)
        await self._post(ticket, Roster(members=tuple(members)), Options(nonce=nonce))
        self._rooms.keys.keep([ticket], invited=invite)
        if invite:
            await self._tell(members, Invitation.to([ticket]))
        room = self._rooms.follow(ticket.address, by_ticket=not invite)
        with suppress(NodeUnavailable):  # it is made, whether or not it can be read just now
            await self._rooms.read(room)
        return room

    async def invite(self, room: Room, members: Sequence[str]) -> None:
        async with self._turn(room):
            await self._check_reachable(members)
            while not set(members) <= set(present := await self._settle(room)):
                _check_size(everyone := tuple(dict.fromkeys([*present, *members])))
                await self._post(room.ticket, Roster(members=everyone))
            tickets = [self._rooms.keys.ticket(address) for address in room.addresses]
            await self._tell(members, Invitation.to(tickets))

    async def remove(self, room: Room, members: Sequence[str]) -> None:
        """The old address is closed first, so a removal that is cut short leaks nothing."""
        async with self._turn(room):
            while set(members) & set(present := await self._settle(room)):
                if len(room.addresses) >= MAX_EPOCHS:
                    message = f"A room can have {MAX_EPOCHS:,} addresses, and this one has"
                    raise BadInput("too_large", message, "Make a new room")
                staying = tuple(address for address in present if address not in members)
                move = Move(nonce=secrets.token_bytes(NONCE_BYTES), members=staying)
                await self._post(room.ticket, Roster(members=(), move=move))

    async def finish_move(self, room: Room) -> None:
        """Before the owner posts where no member can read yet."""
        if room.owner == self._session.address and any(self._left_to_do(room)):
            async with self._turn(room):
                await self._settle(room)

    @asynccontextmanager
    async def _turn(self, room: Room) -> AsyncIterator[None]:
        """Each change, from any process, starts from the roster that the last one left."""
        if room.owner != self._session.address:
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

    def _left_to_do(self, room: Room) -> tuple[bool, bool]:
        """Whether a move still needs its roster posted, and its key handed out."""
        [(epoch, untold, opened)] = self._db.rows(
            "SELECT epoch, untold, EXISTS (SELECT 1 FROM messages"
            " WHERE mode = 'room' AND receiver = ?1 AND kind = 'roster')"
            " FROM rooms WHERE address = ?1",
            room.address,
        )
        return bool(epoch and not opened), bool(untold)

    async def _settle(self, room: Room) -> list[str]:
        """Finish a move that is under way, and return the members."""
        rooms = self._rooms
        await rooms.read(room, max(await self._session.chain.latest_round(), self._posted_in))
        ticket, (unopened, untold) = room.ticket, self._left_to_do(room)
        if unopened or untold:
            previous = rooms.keys.ticket(room.addresses[-2])
            if unopened:
                await self._post(ticket, Roster(members=tuple(rooms.roster(previous))))
                await rooms.read(room, self._posted_in)
            if untold:
                invitation = Invitation.to([previous, ticket], moved=True)
                await self._tell(rooms.roster(ticket), invitation, skip_unreachable=True)
                self._db.run("UPDATE rooms SET untold = 0 WHERE address = ?", ticket.address)
        return rooms.roster(ticket)

    async def _check_reachable(self, members: Sequence[str]) -> None:
        for address in members:
            await self._parts.courier.check_reachable(address)

    async def _post(self, ticket: Ticket, roster: Roster, options: Options = PLAIN) -> None:
        payload = Payload(Kind.ROSTER, roster.encode())
        self._posted_in = (await self._parts.courier.post(ticket, payload, options)).round

    async def _tell(
        self, members: Sequence[str], invitation: Invitation, *, skip_unreachable: bool = False
    ) -> None:
        payload = Payload(Kind.INVITE, invitation.encode())
        sends = (self._parts.courier.send(address, payload) for address in members)
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if skip_unreachable and isinstance(outcome, NoKey | BadInput):  # rekeyed, or blocked
                log.warning("A member did not get the room's new key: %s", outcome)
            elif isinstance(outcome, BaseException):
                raise outcome


def _check_size(members: Sequence[str]) -> None:
    if len(members) > MAX_MEMBERS:
        message = f"A room has up to {MAX_MEMBERS:,} members, and this has {len(members):,}"
        raise BadInput("too_large", message, "Use several rooms")
