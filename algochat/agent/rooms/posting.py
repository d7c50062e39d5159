"""Posts to a room, and posts again what a move has overtaken."""

import sqlite3
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.messages.stored import USER_KINDS
from algochat.agent.messages.table import to_message
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.peers.signers import Signers
from algochat.agent.rooms.mailbox_posting import MailboxPoster
from algochat.agent.rooms.membership import Membership, doubted_roster
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.table import ROOMS_CHANGED, RoomTable
from algochat.agent.rooms.turns import Turn
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Options, Sealing, Sender
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed
from algochat.wire.epoch import LANDING_ROUNDS
from algochat.wire.payload import Payload


class Poster:
    """Posts where a room is now. A post that a move has overtaken is made again."""

    def __init__(
        self,
        runtime: Runtime,
        signers: Signers,
        outbox_table: OutboxTable,
        sender: Sender,
        replies: Replies,
        rooms: RoomTable,
        reader: RoomReader,
        membership: Membership,
        mailbox: MailboxPoster,
    ) -> None:
        self._runtime = runtime
        self._signers = signers
        self._outbox_table = outbox_table
        self._sender = sender
        self._replies = replies
        self._rooms = rooms
        self._reader = reader
        self._membership = membership
        self._mailbox = mailbox
        self._last_turns: dict[str, Turn] = {}  # by the room's id

    async def post(self, room: str, payload: Payload, *, compress: bool = False) -> Receipt:
        sponsor = self._replies.sponsor(self._rooms.id_of(room))
        return await self._post(room, payload, Options(compress, sponsor=sponsor))

    async def rate_wait(self, room: str) -> int:
        return await self._mailbox.wait(room)

    def to_message(self, row: sqlite3.Row) -> Message:
        """A stored post as programs see it. Its `reply` posts in the same room."""
        origin = self._rooms.id_of(row["receiver"]) or self._mailbox.room_at(row["receiver"])
        reply = partial(self._replies.reply, post=partial(self._post, origin))
        message = to_message(self._runtime.db, row, reply, origin)
        return self._mailbox.complete(origin, message) if self._mailbox.has(origin) else message

    async def check(self, room: str, address: str, through: int) -> None:
        """Raises unless a post to this address would count, and only members could read it."""
        await self._reader.read(room, through)
        if self._rooms.is_closed(address):
            raise SendFailed("room_moved", "The room has moved", "Post again")
        me, members = self._runtime.address, set(self._rooms.members(room))
        if me not in members:
            raise _not_member(self._rooms.owner(room))
        await self._signers.check(members - {me}, through)
        exposure, owner = self._membership.exposure, self._rooms.owner(room)
        if doubted := exposure.doubted_members(room):
            raise doubted_roster(doubted)
        if out := sorted(filter(self._signers.is_out, members - {me})):
            raise _Rekeyed(owner, out)
        await exposure.check_signer(members, by_invitation=self._rooms.is_invited(address))
        if recovered := exposure.by(room, members):
            raise _Exposed(owner, recovered[0])

    def sealing(self, address: str, round_: int) -> Sealing | None:
        """What a member's post is sealed with in that round, if the room is stepped."""
        ratchets = self._rooms.ratchets
        if (step := ratchets.step_to_write(address, round_)) is None:
            return None
        if not (ratchet := ratchets.at(address, step)):
            message = "This agent lacks the key that the room's posts are sealed with"
            fix = f"Ask {self._rooms.owner(address)} to invite it again"
            raise NoKey("no_key", message, fix)
        is_secret = ratchets.is_forward_secret(address, step)
        return Sealing(ratchet.seal(address), round_ + LANDING_ROUNDS, is_secret)

    async def _post(self, room: str, payload: Payload, options: Options) -> Receipt:
        origin = self._rooms.id_of(room)
        turn = self._last_turns[origin] = Turn(self._last_turns.get(origin))
        post_once = self._mailbox.post_once if self._mailbox.has(origin) else self._post_once
        try:
            if self._mailbox.has(origin):
                await self._membership.exposure.check_signer((), by_invitation=False)
            while True:
                if receipt := await post_once(origin, payload, options, turn):
                    return receipt
        finally:
            turn.end()

    async def _post_once(
        self, room: str, payload: Payload, options: Options, turn: Turn
    ) -> Receipt | None:
        """Post once. Returns None if the room has moved, so that it must be posted again."""
        await self._membership.finish_move(room)
        await self._membership.heal(room)
        address = await turn.wait(partial(self._rooms.address, room))
        try:
            check = _Check(self, room, address, is_lasting=payload.kind not in USER_KINDS)
            receipt = await self._sender.post(self._rooms.ticket(address), payload, options, check)
        except (_Rekeyed, _Exposed) as error:
            if not self._membership.can_move(room, error.members):
                raise
            await self._membership.remove_rekeyed(room, error.members)
            return None
        except SendFailed as error:
            if error.code != "room_moved":
                raise
        else:
            if not await self._was_overtaken(room, address, receipt):
                return receipt
        await self._await_move(room, address)
        return None

    async def _was_overtaken(self, room: str, address: str, receipt: Receipt) -> bool:
        """Whether the room moved before the post landed. A fault here does not fail the post."""
        with suppress(AlgoChatError):  # then the history will tell
            await self._reader.read(room, receipt.round)
            forget = partial(self._outbox_table.forget_if_refused, receipt.txid)
            return self._rooms.is_closed(address) and await self._runtime.store(
                forget, STORE_SECONDS
            )
        return False

    async def _await_move(self, room: str, closed: str) -> None:
        rooms = self._rooms
        if rooms.address(room) == closed and self._runtime.address not in rooms.members(room):
            raise _not_member(rooms.owner(room))
        await self._runtime.until(
            lambda: rooms.address(room) != closed or None,
            SEND_SECONDS,
            on=[ROOMS_CHANGED],
            awaited="new key for the room",
            fix=f"Ask {rooms.owner(room)} to finish removing the member, then post again",
        )


@dataclass(frozen=True)
class _Check:
    """A call of `Poster.check`. Equal ones are made only once for posts that are sent together."""

    poster: Poster
    room: str
    address: str
    is_lasting: bool  # as the library's entries are, which every newcomer reads

    async def __call__(self, through: int) -> Sealing | None:
        await self.poster.check(self.room, self.address, through)
        return None if self.is_lasting else self.poster.sealing(self.address, through)


class _Rekeyed(NoKey):
    """A member was rekeyed, so someone else may hold its old key, and with it the room's."""

    def __init__(self, owner: str, members: list[str]) -> None:
        self.members = members
        message = f"{members[0]} has been rekeyed, so others may hold the key that reads this room"
        cure = "Go on in a new room" if owner in members else f"Have {owner} remove it"
        fix = f"{cure}, or confirm its signer with `algochat trust signer`"
        super().__init__("rekeyed", message, fix)


class _Exposed(NoKey):
    """A member has been recovered, so its thief may hold the room's key."""

    members: tuple[str, ...] = ()  # that must leave

    def __init__(self, owner: str, member: str) -> None:
        message = f"The key of {member} was stolen, and with it the key that reads this room"
        super().__init__("stolen_key", message, f"Have {owner} post, which gives it a new key")


def _not_member(owner: str) -> BadInput:
    message = "This agent is not on the room's roster, so nobody would read its post"
    return BadInput("not_member", message, f"Ask {owner} for an invitation")
