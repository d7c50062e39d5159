"""The owner's choices about a room's keys: whether it is stepped, who gets which, and when to heal.

To *heal* is to move a room so that a key which was stolen from any member reads no more of it.
"""

import time
from collections.abc import Sequence

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.discovery.cards import Cards
from algochat.agent.epochs.rotation import DAY_SECONDS, Rotation
from algochat.agent.epochs.table import Epochs
from algochat.agent.messages.posts import Posts
from algochat.agent.outbox.outbox import Outbox
from algochat.agent.peers.contacts import Contacts
from algochat.agent.rooms.table import RoomTable
from algochat.agent.sending.channels import Channels
from algochat.errors import BadInput, NodeUnavailable, NoKey, SendFailed
from algochat.wire.ratchet import MAX_STEP, ROSTER_STEPS, STEPS_PROTOCOL
from algochat.wire.room import MAX_EPOCHS, Invitation, Roster, Ticket, make_ticket

HEAL_SECONDS = 7 * DAY_SECONDS
HEAL_RETRY_SECONDS = 3600
_MAX_HEALED_ADDRESSES = MAX_EPOCHS - 100  # the rest are kept for removals
_ROSTER_BYTES_EACH, _INVITATION_BYTES = 64, 2000  # at most, for pricing a move


class KeyMaker:
    """Makes the tickets, rosters and invitations that `Membership` sends."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        outbox: Outbox,
        cards: Cards,
        epochs: Epochs,
        rotation: Rotation,
        channels: Channels,
        rooms: RoomTable,
        posts: Posts,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._outbox = outbox
        self._cards = cards
        self._epochs = epochs
        self._rotation = rotation
        self._channels = channels
        self._rooms = rooms
        self._ratchets = rooms.ratchets
        self._posts = posts
        self._put_off: dict[str, float] = {}  # when each address last could not be healed

    async def fresh_epoch(self) -> int:
        """An epoch of today's, since a room outlasts it and an idle one may have been stolen."""
        await self._rotation.keep_current(fresh=True)
        return self._epochs.number

    async def first_ticket(self, nonce: bytes) -> tuple[Ticket, int]:
        """A new room's keys, and the epoch that they come from."""
        runtime, epoch = self._runtime, await self.fresh_epoch()
        keys = self._epochs.keys(epoch)
        return make_ticket(runtime.address, keys, runtime.genesis_hash, nonce), epoch

    async def first_roster(
        self, members: Sequence[str], joining: Sequence[str] = (), *, is_protected: bool
    ) -> Roster:
        """The roster that opens an address. It is stepped if all who are to be there read that."""
        if not await self._all_read_steps([*members, *joining]):
            return Roster(members=tuple(members))
        is_secret = is_protected and await self._are_protected(members)
        return Roster(members=tuple(members), step=0, forward_secret=is_secret)

    async def next_roster(self, room: str, members: Sequence[str]) -> Roster:
        """A roster that adds members. The room must have been read just now."""
        address, present = self._rooms.address(room), self._rooms.members(room)
        if (
            step := self._ratchets.step_to_write(address, self._runtime.chain.follower.round)
        ) is None:
            return Roster(members=tuple(members))
        joining = [member for member in members if member not in present]
        is_secret = self._ratchets.is_forward_secret(address, MAX_STEP)
        is_secret = is_secret and await self._are_protected(joining)
        return Roster(members=tuple(members), step=step + ROSTER_STEPS, forward_secret=is_secret)

    async def check_may_share_history(self, room: str, members: Sequence[str]) -> None:
        """Raises BadInput if that would put posts that are forward secret under a seed."""
        is_secret = any(map(self._ratchets.was_forward_secret, self._rooms.addresses(room)))
        if is_secret and not await self._are_protected(members):
            message = (
                "The room's earlier posts are forward secret, and not every invitee is protected"
            )
            fix = "Have them run `algochat identity protect`, or invite them without the history"
            raise BadInput("shared_history", message, fix)

    async def must_move_for(self, room: str, joining: Sequence[str], *, history: bool) -> bool:
        """Whether newcomers could not read the present address, or would read too much of it."""
        address = self._rooms.address(room)
        if self._ratchets.is_stepped(address):
            return not await self._all_read_steps(joining)
        return not history and self._posts.has_posts(address)

    def invitation(self, room: str, since: tuple[int, int], known: int | None) -> Invitation:
        """The keys of the posts `since` an address's index and a step, and of the whole library.

        `known` is the index of the last address that the receiver has, if it is a member already.
        """
        addresses, (index, step) = self._rooms.addresses(room), since
        first = known or 0
        if known is None:  # where there is no ratchet, the library's key also opens the posts
            for number, address in enumerate(addresses[:index], 1):
                if not self._ratchets.is_stepped(address) and self._posts.has_posts(address):
                    first = number
        tickets = [
            self._rooms.ticket(address)
            if number < index
            else self._rooms.whole_ticket(address, from_step=step if number == index else 0)
            for number, address in enumerate(addresses[first:], first)
        ]
        return Invitation.to(tickets, moved=known is not None)

    def is_due_to_heal(self, room: str) -> bool:
        """Whether the address is a week old, or older than a rotation that was asked for."""
        if not self._epochs.number:
            return False
        addresses, now = self._rooms.addresses(room), time.time()
        opened = self._posts.first_roster(addresses[-1])
        return (
            opened is not None
            and (opened[1] < now - HEAL_SECONDS or opened[0] < self._epochs.last_made("asked"))
            and len(addresses) < _MAX_HEALED_ADDRESSES
            and abs(now - self._put_off.get(addresses[-1], 0)) > HEAL_RETRY_SECONDS
        )

    async def may_heal(self, room: str) -> bool:
        """Whether a move is still due, would be of use, and can be paid for to its end."""
        if not self.is_due_to_heal(room):
            return False
        members = self._rooms.members(room)[1:]
        self._put_off[self._rooms.address(room)] = time.time()
        if not await self._all_read_steps(members):  # then some member's seed opens every key
            return False
        line = "Room %s keeps its old key: %s"
        if blocked := next(filter(self._contacts.is_blocked, members), None):
            log.warning(
                line, self._rooms.id_of(room), f"{blocked} is blocked. Remove or unblock it"
            )
            return False
        tariff = (await self._outbox.prices.ask()).tariff
        sizes = [_ROSTER_BYTES_EACH * (len(members) + 4)] * 2 + [_INVITATION_BYTES] * len(members)
        notes = sum(-(-size // tariff.note_limit) for size in sizes)
        try:
            await self._outbox.afford(notes * tariff.fee(min(tariff.note_limit, max(sizes))))
        except SendFailed as error:
            log.warning(line, self._rooms.id_of(room), error.message)
            return False
        return True

    async def _all_read_steps(self, members: Sequence[str]) -> bool:
        for member in members:
            if not await self._cards.speaks(member, STEPS_PROTOCOL):
                return False
        return True

    async def _are_protected(self, members: Sequence[str]) -> bool:
        round_ = self._runtime.chain.follower.round
        try:
            for member in members:
                if not (await self._channels.look_up(member, round_)).peer:
                    return False
        except (NodeUnavailable, NoKey):
            return False
        return True
