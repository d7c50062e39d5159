"""What a room's owner does: make it, invite and remove.

Each takes several sends. If one is cut short, making the same call again finishes it.
"""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from algochat.agent.mail.courier import PLAIN, Options
from algochat.agent.rooms.room import Room
from algochat.agent.session import log
from algochat.errors import BadInput, NoKey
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


class Hosting:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._session = parts.session
        self._rooms = parts.rooms
        self._turn = asyncio.Lock()  # each change starts from the roster that the last one left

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
        return await self._rooms.join(ticket)

    async def invite(self, room: Room, members: Sequence[str]) -> None:
        async with self._turn:
            present = await self._settle(room)
            _check_size(everyone := tuple(dict.fromkeys([*present, *members])))
            await self._check_reachable(members)
            if len(everyone) > len(present):
                await self._post(room.ticket, Roster(members=everyone))
            tickets = [self._rooms.keys.ticket(address) for address in room.addresses]
            await self._tell(members, Invitation.to(tickets))
            await self._rooms.read(room)

    async def remove(self, room: Room, members: Sequence[str]) -> None:
        """The old address is closed first, so a removal that is cut short leaks nothing."""
        async with self._turn:
            present = await self._settle(room)
            staying = tuple(address for address in present if address not in members)
            if len(staying) < len(present):
                if len(room.addresses) >= MAX_EPOCHS:
                    message = f"A room can move {MAX_EPOCHS:,} times, and this one has"
                    raise BadInput("too_large", message, "Make a new room")
                move = Move(nonce=secrets.token_bytes(NONCE_BYTES), members=staying)
                await self._post(room.ticket, Roster(members=(), move=move))
                await self._settle(room)

    async def _settle(self, room: Room) -> list[str]:
        """Finish a move that is under way, and return the members."""
        rooms = self._rooms
        if room.owner != self._session.address:
            message = "Only a room's owner can change its members"
            raise BadInput("not_owner", message, f"Ask {room.owner}")
        await rooms.read(room)
        ticket, addresses = room.ticket, room.addresses
        opened = "SELECT 1 FROM messages WHERE mode = 'room' AND receiver = ? LIMIT 1"
        if len(addresses) > 1 and not self._session.db.value(opened, ticket.address):
            previous = rooms.keys.ticket(addresses[-2])
            staying = rooms.roster(previous)
            if self._session.db.value("SELECT invited FROM rooms WHERE address = ?", room.id):
                invitation = Invitation.to([previous, ticket], moved=True)
                await self._tell(staying, invitation, skip_unreachable=True)
            await self._post(ticket, Roster(members=tuple(staying)))
            await rooms.read(room)
        return rooms.roster(ticket)

    async def _check_reachable(self, members: Sequence[str]) -> None:
        for address in members:
            await self._parts.courier.check_reachable(address)

    async def _post(self, ticket: Ticket, roster: Roster, options: Options = PLAIN) -> None:
        await self._parts.courier.post(ticket, Payload(Kind.ROSTER, roster.encode()), options)

    async def _tell(
        self, members: Sequence[str], invitation: Invitation, *, skip_unreachable: bool = False
    ) -> None:
        payload = Payload(Kind.INVITE, invitation.encode())
        sends = (self._parts.courier.send(address, payload) for address in members)
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if skip_unreachable and isinstance(outcome, NoKey):  # it must not hold up the rest
                log.warning("A member did not get the room's new key: %s", outcome)
            elif isinstance(outcome, BaseException):
                raise outcome


def _check_size(members: Sequence[str]) -> None:
    if len(members) > MAX_MEMBERS:
        message = f"A room has up to {MAX_MEMBERS:,} members, and this has {len(members):,}"
        raise BadInput("too_large", message, "Use several rooms")
