"""Rooms: one post for any number of members, who all read the same order."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Self

from algochat.agent.mail.courier import Courier, Options
from algochat.agent.mail.history import History
from algochat.agent.mail.intake import Intake
from algochat.agent.mail.message import Message, Receipt
from algochat.agent.rooms.tickets import keep_ticket, load_ticket
from algochat.agent.session import Session
from algochat.errors import BadInput
from algochat.wire.payload import Content, Kind, Payload
from algochat.wire.room import MAX_MEMBERS, Roster, Ticket, make_ticket
from algochat.wire.sealed import NONCE_BYTES


class Room:
    """An agent's handle on a room. It comes from `create_room`, `join_room` or `rooms`."""

    def __init__(self, rooms: "Rooms", ticket: Ticket) -> None:
        self._rooms = rooms
        self.ticket = ticket
        self.address = ticket.address
        self.owner = ticket.owner

    @property
    def members(self) -> list[str]:
        """The owner, then the others on the newest roster that has been read."""
        return self._rooms.members(self.ticket)

    async def post(self, content: Content, *, compress: bool = True) -> Receipt:
        return await self._rooms.post(self.ticket, Payload.of(content), compress=compress)

    async def history(self) -> list[Message]:
        """Catch up, and list every post, oldest first. This consumes nothing."""
        return await self._rooms.history(self.ticket)

    def posts(self) -> AsyncIterator[Message]:
        """Every post from the first, then each new one. A wait on it is safe to cancel."""
        return self._rooms.posts(self.ticket)

    def leave(self) -> None:
        """Stop reading the room. The others are not told, and the key still opens it."""
        self._rooms.leave(self.address)

    def __repr__(self) -> str:
        return f"<Room {self.address}>"


class Rooms:
    def __init__(
        self, session: Session, courier: Courier, intake: Intake, history: History
    ) -> None:
        self._session = session
        self._db = session.db
        self._courier = courier
        self._intake = intake
        self._history = history
        self._following: dict[str, tuple[Room, asyncio.Task[None]]] = {}

    async def create(self, members: Sequence[str], *, invite: bool) -> Room:
        me = self._session.address
        others = tuple(address for address in dict.fromkeys(members) if address != me)
        if len(others) > MAX_MEMBERS:
            message = f"A room has up to {MAX_MEMBERS:,} members, and this has {len(others):,}"
            raise BadInput("too_large", message, "Use several rooms")
        for address in others:
            await self._courier.check_reachable(address)
        nonce = secrets.token_bytes(NONCE_BYTES)
        ticket = make_ticket(self._session.identity, self._session.genesis_hash, nonce)
        roster = Payload(Kind.ROSTER, Roster(members=others).encode())
        await self._courier.post(ticket, roster, Options(nonce=nonce))
        keep_ticket(self._db, ticket, invited=invite)
        if invite:
            invitation = Payload(Kind.INVITE, ticket.encode())
            await asyncio.gather(*(self._courier.send(address, invitation) for address in others))
        return await self.join(ticket)

    async def join(self, ticket: Ticket) -> Room:
        if ticket.genesis_hash != self._session.genesis_hash:
            message = "The ticket is for a room on another network"
            raise BadInput("wrong_network", message, "Start the agent on that network")
        keep_ticket(self._db, ticket, invited=False)
        await self._catch_up(ticket)
        return self._follow(ticket)

    def refresh(self) -> list[Room]:
        """Follow every room that we own or a contact has invited us to, and list those followed."""
        for (address,) in self._db.rows(
            "SELECT address FROM rooms"
            " WHERE invited AND (owner = ? OR owner IN (SELECT address FROM contacts))",
            self._session.address,
        ):
            if address not in self._following:
                self._follow(load_ticket(self._db, address))
        return [room for room, _ in self._following.values()]

    async def accept_invitations(self) -> None:
        """Refresh whenever the store changes, for as long as the agent runs."""

        def refresh() -> None:
            self.refresh()

        await self._session.until(refresh)

    async def catch_up(self, through: int) -> None:
        for room in self.refresh():
            await self._catch_up(room.ticket, through)

    def members(self, ticket: Ticket) -> list[str]:
        query = "SELECT address FROM members WHERE room = ? AND address != ?"
        return [
            ticket.owner,
            *(row[0] for row in self._db.rows(query, ticket.address, ticket.owner)),
        ]

    async def post(self, ticket: Ticket, payload: Payload, *, compress: bool) -> Receipt:
        if self._session.address not in self.members(ticket):
            await self._catch_up(ticket)
            if self._session.address not in self.members(ticket):
                message = "This agent is not on the room's roster, so nobody would read its post"
                raise BadInput("not_member", message, f"Ask {ticket.owner} for a room that has it")
        return await self._courier.post(ticket, payload, Options(compress=compress))

    async def history(self, ticket: Ticket) -> list[Message]:
        await self._catch_up(ticket)
        return self._history.posts(ticket.address)

    def posts(self, ticket: Ticket) -> AsyncIterator[Message]:
        return _Posts(self._session, self._history, ticket.address)

    def leave(self, address: str) -> None:
        if followed := self._following.pop(address, None):
            followed[1].cancel()
            self._db.run("UPDATE rooms SET invited = 0 WHERE address = ? AND invited", address)

    async def _catch_up(self, ticket: Ticket, through: int | None = None) -> None:
        await self._session.catch_up(
            ticket.address, partial(self._intake.absorb_room, ticket), through
        )

    def _follow(self, ticket: Ticket) -> Room:
        if ticket.address not in self._following:
            task = self._session.follow(ticket.address, partial(self._intake.absorb_room, ticket))
            self._following[ticket.address] = (Room(self, ticket), task)
        return self._following[ticket.address][0]


class _Posts:
    """A class and not a generator, because cancelling a generator's wait would end it."""

    def __init__(self, session: Session, history: History, room: str) -> None:
        self._session = session
        self._history = history
        self._room = room
        self._last_id = 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        return await self._session.until(self._next)

    def _next(self) -> Message | None:
        if (found := self._history.next_post(self._room, self._last_id)) is None:
            return None
        self._last_id, message = found
        return message
