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

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.messages.posts import Posts
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.invitations import SentInvitations
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.sender import PLAIN, Options, Sender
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

_LOCK_POLL_SECONDS = 0.1
_RETRY_SECONDS = 60  # before a post tries again to reach a member that has no key


class Membership:
    """Changes who is in a room of this agent's own, and hands its key to the members."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        contacts: Contacts,
        signers: Signers,
        sender: Sender,
        rooms: RoomTable,
        posts: Posts,
        reader: RoomReader,
        hearing: Hearing,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._contacts = contacts
        self._signers = signers
        self._sender = sender
        self._rooms = rooms
        self._posts = posts
        self._reader = reader
        self._hearing = hearing
        self._invitations = SentInvitations(runtime.db, posts)
        self._change_lock = asyncio.Lock()
        self._sent_in = 0  # the round of the last send, which a lagging node may not report yet
        self._unreachable_until: dict[str, float] = {}

    def resolve(self, members: Iterable[str]) -> list[str]:
        names = [members] if isinstance(members, str) else members
        addresses = dict.fromkeys(map(self._contacts.resolve, names))
        return [address for address in addresses if address != self._runtime.address]

    async def create(self, members: Sequence[str], *, invite: bool) -> str:
        """Make a room, invite its members if asked to, and return its id."""
        _check_size(members)
        if invite:
            await self._check_reachable(members)
        nonce = secrets.token_bytes(NONCE_BYTES)
        ticket = make_ticket(self._runtime.identity, self._runtime.genesis_hash, nonce)
        before = await self._runtime.chain.latest_round()
        landed = await self._post_with(ticket, Roster(members=tuple(members)), Options(nonce=nonce))

        def keep() -> None:
            self._rooms.keep([ticket], invited=invite)
            self._rooms.vouch(ticket.address, members, invite=invite)
            # The address is new, so it has no earlier history, which an indexer might lack.
            start = min(before, landed - 1)
            self._cursors.advance(ticket.address, start)

        await self._runtime.store(keep)
        self._reader.follow(room := ticket.address, by_ticket=not invite)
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
            await self._reader.read(room)
        return room

    async def invite(self, room: str, members: Sequence[str]) -> None:
        async with self._changing(room):
            await self._check_reachable(members)
            vouch = partial(self._rooms.vouch, self._rooms.id_of(room), members, invite=True)
            await self._runtime.store(vouch, STORE_SECONDS)
            await self._hearing.release(self._rooms.id_of(room))
            while not set(members) <= set(present := await self._open(room)):
                _check_size(everyone := tuple(dict.fromkeys([*present, *members])))
                await self._post(room, Roster(members=everyone))
            await self._tell(dict.fromkeys(members, self._invitation(room, None)))
            await self._send_keys(room)

    async def remove(self, room: str, members: Sequence[str]) -> None:
        """Move the room. The old address closes first, so an interruption leaks nothing."""
        async with self._changing(room):
            while set(members) & set(present := await self._open(room)):
                if len(self._rooms.addresses(room)) >= MAX_EPOCHS:
                    message = f"A room can have {MAX_EPOCHS:,} addresses, and this one has"
                    raise BadInput("too_large", message, "Make a new room")
                staying = tuple(address for address in present if address not in members)
                move = Move(nonce=secrets.token_bytes(NONCE_BYTES), members=staying)
                await self._post(room, Roster(members=(), move=move))
            await self._send_keys(room)

    def can_move(self, room: str, leaving: Sequence[str]) -> bool:
        """Whether this agent owns the room, and would send the next key to all who stay."""
        if not self._is_key_sender(room):
            return False
        staying = [member for member in self._rooms.members(room)[1:] if member not in leaving]
        owed = self._invitations.owed(self._rooms.addresses(room), staying)
        untold = {member for member, known in owed.items() if known is None}
        return untold <= self._rooms.invitees(self._rooms.id_of(room))

    async def remove_rekeyed(self, room: str, members: Sequence[str]) -> None:
        if present := sorted(set(members) & set(self._rooms.members(room))):
            log.warning(
                "Removing from room %s, as rekeyed: %s", self._rooms.id_of(room), ", ".join(present)
            )
        await self.remove(room, members)

    async def finish_move(self, room: str) -> None:
        """If this agent owns the room, send any roster or key that a move still lacks."""
        if self._rooms.owner(room) == self._runtime.address and (
            self._is_unopened(room) or self._owed(room)
        ):
            async with self._changing(room):
                await self._send_keys(room)

    @asynccontextmanager
    async def _changing(self, room: str) -> AsyncIterator[None]:
        """Take the owner's lock, so that each change starts from the last one's roster."""
        if self._rooms.owner(room) != self._runtime.address:
            message = "Only a room's owner can change its members"
            raise BadInput("not_owner", message, f"Ask {self._rooms.owner(room)}")
        async with self._change_lock:
            lock = self._runtime.db.lock("rooms")
            while not lock.acquire():  # noqa: ASYNC110
                await asyncio.sleep(_LOCK_POLL_SECONDS)
            try:
                yield
            finally:
                lock.release()

    def _is_key_sender(self, room: str) -> bool:
        is_own = self._rooms.owner(room) == self._runtime.address
        return is_own and self._rooms.is_invited(self._rooms.address(room))

    def _is_unopened(self, room: str) -> bool:
        """Whether the room has moved to an address that has no roster yet."""
        address = self._rooms.address(room)
        return self._rooms.is_successor(address) and not self._posts.has_roster(address)

    async def _open(self, room: str) -> list[str]:
        """Catch up, post the roster if a move lacks it, and return the members."""
        await self._reader.read(room, max(await self._runtime.chain.latest_round(), self._sent_in))
        if self._is_unopened(room):
            previous = self._rooms.addresses(room)[-2]
            await self._post(room, Roster(members=tuple(self._rooms.roster(previous))))
            await self._reader.read(room, self._sent_in)
        return self._rooms.members(room)[1:]

    def _owed(self, room: str) -> dict[str, int | None]:
        """The members to send the key to now, and the index of the last address that each knows.

        One that was never invited holds a ticket, and is owed nothing.
        """
        if not self._is_key_sender(room):
            return {}
        now = time.monotonic()
        owed = self._invitations.owed(self._rooms.addresses(room), self._rooms.members(room)[1:])
        invitees = self._rooms.invitees(self._rooms.id_of(room)) if owed else ()
        return {
            member: known
            for member, known in owed.items()
            if (known is not None or member in invitees)
            and now >= self._unreachable_until.get(member, 0)
            and not (self._contacts.is_blocked(member) or self._signers.was_rekeyed(member))
        }

    async def _send_keys(self, room: str) -> None:
        await self._open(room)
        if owed := self._owed(room):
            invitations = {known: self._invitation(room, known) for known in set(owed.values())}
            await self._tell({m: invitations[known] for m, known in owed.items()}, may_skip=True)

    def _invitation(self, room: str, known: int | None) -> Invitation:
        """An invitation with every key from index `known` on, or all keys for a newcomer."""
        tickets = [self._rooms.ticket(address) for address in self._rooms.addresses(room)[known:]]
        return Invitation.to(tickets, moved=known is not None)

    async def _check_reachable(self, members: Sequence[str]) -> None:
        for address in members:
            await self._sender.check_reachable(address)

    async def _post(self, room: str, roster: Roster) -> None:
        await self._post_with(self._rooms.ticket(self._rooms.address(room)), roster, PLAIN)

    async def _post_with(self, ticket: Ticket, roster: Roster, options: Options) -> int:
        payload = Payload(Kind.ROSTER, roster.encode())
        self._sent_in = (await self._sender.post(ticket, payload, options)).round
        return self._sent_in

    async def _tell(self, invitations: Mapping[str, Invitation], *, may_skip: bool = False) -> None:
        """Send the invitations. With `may_skip`, an unreachable member is left for later."""

        async def tell(member: str) -> None:
            payload = Payload(Kind.INVITE, invitations[member].encode())
            try:
                receipt = await self._sender.send(member, payload)
            except NoKey as error:
                if not may_skip:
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
