"""What a room's owner does: make it, invite, remove, and move it to a fresh key.

Each takes several sends. What is left to do is worked out from the chain. So if one is cut short,
the same call finishes it, from any home, and so does the owner's next post.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

from algochat.agent.core.cursors import Cursors
from algochat.agent.core.runtime import STORE_SECONDS, Runtime, log
from algochat.agent.messages.posts import Posts
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.exposure import Exposure
from algochat.agent.rooms.hearing import Hearing
from algochat.agent.rooms.invitations import SentInvitations
from algochat.agent.rooms.key_maker import KeyMaker
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Options, Sender
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed
from algochat.wire.payload import Kind, Payload
from algochat.wire.room import MAX_EPOCHS, MAX_MEMBERS, Invitation, Move, Roster, Ticket
from algochat.wire.sealed import NONCE_BYTES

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
        replies: Replies,
        rooms: RoomTable,
        posts: Posts,
        reader: RoomReader,
        hearing: Hearing,
        keys: KeyMaker,
        exposure: Exposure,
    ) -> None:
        self._runtime = runtime
        self._cursors = cursors
        self._contacts = contacts
        self._signers = signers
        self._sender = sender
        self._replies = replies
        self._rooms = rooms
        self._posts = posts
        self._reader = reader
        self._hearing = hearing
        self._keys = keys
        self.exposure = exposure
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
        await self.exposure.check_signer((), by_invitation=invite)
        if invite:
            await self._check_reachable(members)
        nonce = secrets.token_bytes(NONCE_BYTES)
        ticket, epoch = await self._keys.first_ticket(nonce)
        before = await self._runtime.chain.latest_round()
        roster = Roster(members=tuple(members))
        if invite:  # a ticket that is handed over may go to any release
            roster = await self._keys.first_roster(members, is_protected=bool(epoch))
        ticket = ticket if roster.step is not None else ticket.with_ratchet(None)
        options = Options(nonce=nonce, sponsor=self._replies.answering_whom())
        landed = await self._post_with(ticket, roster, options)

        def keep() -> None:
            self._rooms.keep([ticket], invited=invite, epoch=epoch)
            self._rooms.ratchets.take_roster(ticket.address, roster, landed)
            self._rooms.vouch(ticket.address, members, invite=invite, history=False)
            # The address is new, so it has no earlier history, which an indexer might lack.
            start = min(before, landed - 1)
            self._cursors.advance(ticket.address, start)

        await self._runtime.store(keep)
        self._reader.follow(room := ticket.address, by_ticket=not invite)
        try:
            if invite:
                await self._tell(dict.fromkeys(members, Invitation.to([ticket])), options.sponsor)
        except AlgoChatError as error:
            message = (
                f"Room {ticket.address} was made, but not everyone was invited. {error.message}"
            )
            fix = "Do not make it again. Its owner's next post or `invite` sends the rest"
            raise SendFailed("not_invited", message, fix) from error
        with suppress(AlgoChatError):  # it is made, whether or not it can be read just now
            await self._reader.read(room)
        return room

    async def invite(self, room: str, members: Sequence[str], *, history: bool) -> None:
        await self._invite(room, members, self._replies.answering_whom(), history=history)

    async def _invite(
        self, room: str, members: Sequence[str], sponsor: str | None, *, history: bool
    ) -> None:
        async with self._changing(room):
            await self._check_reachable(members)
            present = await self._open(room, members)
            if history:
                await self._keys.check_may_share_history(room, members)
            if joining := [member for member in members if member not in present]:
                _check_size([*present, *joining])
                is_exposed = self.exposure.by(room, joining)
                if is_exposed or await self._keys.must_move_for(room, joining, history=history):
                    self._check_may_move(room)
                    await self._move(room, present)
            origin = self._rooms.id_of(room)
            vouch = partial(self._rooms.vouch, origin, members, invite=True, history=history)
            await self._runtime.store(vouch, STORE_SECONDS)
            await self._hearing.release(origin)
            while not set(members) <= set(present := await self._open(room, members)):
                everyone = tuple(dict.fromkeys([*present, *members]))
                roster = await self._keys.next_roster(room, everyone)
                await self._post(room, roster, sponsor)
            await self._tell(self._invitations_for(room, dict.fromkeys(members)), sponsor)
            await self._send_keys(room)

    async def remove(self, room: str, members: Sequence[str]) -> None:
        """Move the room. The old address closes first, so an interruption leaks nothing."""
        async with self._changing(room):
            while set(members) & set(present := await self._open(room)):
                await self._move(room, [address for address in present if address not in members])
            await self._send_keys(room)

    async def heal(self, room: str) -> None:
        """Move a room of this agent's own if that is due, so that a stolen key reads no more."""
        if self._is_key_sender(room) and self._keys.is_due_to_heal(room):
            async with self._changing(room):
                present = await self._open(room)
                if self.can_move(room, ()) and await self._keys.may_heal(room):
                    await self._move(room, present)
                    await self._send_keys(room)

    def can_move(self, room: str, leaving: Sequence[str]) -> bool:
        """Whether this agent owns the room, and would send the next key to all who stay."""
        if not self._is_key_sender(room) or self.exposure.doubted_members(room):
            return False
        staying = [member for member in self._rooms.members(room)[1:] if member not in leaving]
        owed = self._invitations.owed(self._rooms.addresses(room), staying)
        untold = {member for member, known in owed.items() if known is None}
        return untold <= self._rooms.invitees(self._rooms.id_of(room)).keys()

    async def remove_rekeyed(self, room: str, members: Sequence[str]) -> None:
        """Move the room away from these members, and from any stolen key of those who stay.

        One that has moved to a new address is then invited there, on no contact's share of the
        budget, as nothing would try that again.
        """
        if present := sorted(set(members) & set(self._rooms.members(room))):
            log.warning(
                "Removing from room %s, as rekeyed: %s", self._rooms.id_of(room), ", ".join(present)
            )
        await self.remove(room, members)
        async with self._changing(room):
            staying = await self._open(room)
            if self.exposure.by(room, self._rooms.members(room)):
                await self._move(room, staying)
                await self._send_keys(room)
        for successor in filter(None, map(self._signers.departures().get, present)):
            try:
                await self._invite(room, [successor], sponsor=None, history=False)
            except NoKey as error:
                log.warning("A member's new address was not invited: %s", error)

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
        await self.exposure.check_signer((), by_invitation=self._is_key_sender(room))
        async with self._change_lock, self._runtime.db.lock("rooms").held():
            yield

    def _check_may_move(self, room: str) -> None:
        if not self.can_move(room, ()):
            message = "The room's key opens all of its posts, and its members hold it by ticket"
            fix = "Let the newcomers read them with history=True or --history, or make a new room"
            raise BadInput("shared_history", message, fix)

    async def _move(self, room: str, staying: Sequence[str]) -> None:
        if len(self._rooms.addresses(room)) >= MAX_EPOCHS:
            message = f"A room can have {MAX_EPOCHS:,} addresses, and this one has"
            raise BadInput("too_large", message, "Make a new room")
        if doubted := set(self.exposure.doubted_members(room)) & set(staying):
            raise doubted_roster(sorted(doubted))
        nonce, epoch = secrets.token_bytes(NONCE_BYTES), await self._keys.fresh_epoch()
        move = Move(nonce=nonce, members=tuple(staying), epoch=epoch)
        await self._post(room, Roster(members=(), move=move))

    def _is_key_sender(self, room: str) -> bool:
        is_own = self._rooms.owner(room) == self._runtime.address
        return is_own and self._rooms.is_invited(self._rooms.address(room))

    def _is_unopened(self, room: str) -> bool:
        """Whether the room has moved to an address that has no roster yet."""
        address = self._rooms.address(room)
        return self._rooms.is_successor(address) and not self._posts.first_roster(address)

    async def _open(self, room: str, joining: Sequence[str] = ()) -> list[str]:
        """Catch up, post the roster if a move lacks it, and return the members."""
        await self._reader.read(room, max(await self._runtime.chain.latest_round(), self._sent_in))
        if self._is_unopened(room):
            *_, previous, address = self._rooms.addresses(room)
            roster = Roster(members=tuple(self._rooms.roster(previous)))
            if self._is_key_sender(room):
                is_protected = not self._rooms.ratchets.is_under_seed(address)
                roster = await self._keys.first_roster(
                    roster.members, joining, is_protected=is_protected
                )
            await self._post(room, roster)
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
            await self._tell(self._invitations_for(room, owed), sponsor=None, may_skip=True)

    def _invitations_for(self, room: str, known: Mapping[str, int | None]) -> dict[str, Invitation]:
        """An invitation for each member, given the index of the last address that it knows."""
        invitation = cache(partial(self._keys.invitation, room))
        with_history = self._rooms.invitees(self._rooms.id_of(room))

        def invitation_for(member: str) -> Invitation:
            joined = self._rooms.joined(room, member)
            if (last := known[member]) is not None and last >= joined[0]:
                return invitation((last + 1, 0), last)
            return invitation((0, 0) if with_history.get(member) else joined, None)

        return {member: invitation_for(member) for member in known}

    async def _check_reachable(self, members: Sequence[str]) -> None:
        for address in members:
            await self._sender.check_reachable(address)

    async def _post(self, room: str, roster: Roster, sponsor: str | None = None) -> None:
        await self._post_with(
            self._rooms.ticket(self._rooms.address(room)), roster, Options(sponsor=sponsor)
        )

    async def _post_with(self, ticket: Ticket, roster: Roster, options: Options) -> int:
        payload = Payload(Kind.ROSTER, roster.encode())
        self._sent_in = (await self._sender.post(ticket, payload, options)).round
        return self._sent_in

    async def _tell(
        self, invitations: Mapping[str, Invitation], sponsor: str | None, *, may_skip: bool = False
    ) -> None:
        """Send the invitations. With `may_skip`, an unreachable member is left for later.

        The keys of a move have no sponsor, so that no contact's share of the budget holds them up.
        """

        async def tell(member: str) -> None:
            payload = Payload(Kind.INVITE, invitations[member].encode())
            kept = Payload(Kind.INVITE, invitations[member].without_ratchets().encode())
            try:
                receipt = await self._sender.send(
                    member, payload, Options(sponsor=sponsor, kept=kept)
                )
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


def doubted_roster(members: Sequence[str]) -> NoKey:
    message = f"A thief of this agent's key may have put these in the room: {', '.join(members)}"
    return NoKey("stolen_key", message, "Make contacts of those who belong, and remove the others")


def _check_size(members: Sequence[str]) -> None:
    if len(members) > MAX_MEMBERS:
        message = f"A room has up to {MAX_MEMBERS:,} members, and this has {len(members):,}"
        raise BadInput("too_large", message, "Use several rooms")
