"""Posts in a room that an AlgoChat 1.6 client runs, under its newest key and its rules for bots."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from algochat.agent.core.runtime import STORE_SECONDS, Runtime
from algochat.agent.messages.message import Message, Receipt
from algochat.agent.outbox.outbox import SEND_SECONDS
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.rooms.mailbox_counters import PostCounters, over_rate
from algochat.agent.rooms.mailbox_opening import MailboxOpener
from algochat.agent.rooms.mailbox_table import MailboxTable
from algochat.agent.rooms.reader import RoomReader
from algochat.agent.rooms.table import ROOMS_CHANGED
from algochat.agent.rooms.turns import Turn
from algochat.agent.sending.sender import Options, Sender
from algochat.chain.algod import Params
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed, StoreUnavailable
from algochat.wire import room_post, room_text
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import MAX_GROUP
from algochat.wire.room_log import Seat
from algochat.wire.room_post import OVERHEAD_BYTES, Header


class MailboxPoster:
    """Does for `Poster` what differs in such a room."""

    def __init__(
        self,
        runtime: Runtime,
        outbox_table: OutboxTable,
        sender: Sender,
        mailboxes: MailboxTable,
        counters: PostCounters,
        opener: MailboxOpener,
        reader: RoomReader,
    ) -> None:
        self._runtime = runtime
        self._outbox_table = outbox_table
        self._sender = sender
        self._mailboxes = mailboxes
        self._counters = counters
        self._opener = opener
        self._reader = reader

    def has(self, room: str) -> bool:
        return bool(self._mailboxes.address(room))

    def room_at(self, mailbox: str) -> str:
        """For a post that is still in the outbox, which knows only where it goes."""
        return self._mailboxes.at(mailbox)

    def complete(self, room: str, post: Message) -> Message:
        mailbox = self._mailboxes.known_log(room).state.mailbox
        return replace(post, receiver=mailbox, mentions=self._opener.mentions(post.txid))

    async def wait(self, room: str) -> int:
        """The seconds of block time until the room's rate lets this agent post, or 0."""
        through = await self._runtime.chain.latest_round()
        await self._reader.read(room, through)
        return self._wait(room, await self._runtime.chain.follower.time_of(through))

    async def post_once(
        self, room: str, payload: Payload, options: Options, turn: Turn
    ) -> Receipt | None:
        """Post once. Returns None if a new epoch has begun, so that it must be posted again."""
        if payload.kind is not Kind.TEXT:
            raise BadInput("bad_content", "A post in this room is text", "Convert it to text")
        epoch = await turn.wait(partial(self._epoch, room))
        mailbox = self._mailboxes.known_log(room).state.mailbox
        counters: list[int] = []
        seal = partial(self._seal, room, epoch, payload, options, counters)
        read = _ReadToNow(self._runtime, self._reader, room)
        try:
            receipt = await self._sender.post_at(mailbox, seal, payload, options, read)
        except SendFailed as error:
            if counters and error.code != "outcome_unknown":
                with suppress(StoreUnavailable):
                    failed = partial(self._counters.failed, room, epoch, counters)
                    await self._runtime.store(failed, STORE_SECONDS)
            if error.code != "room_moved":
                raise
        else:
            if await self._counts(room, receipt):
                return receipt
            if self._seat(room) and self._epoch(room) == epoch:
                message = f"Post {receipt.txid} has landed, and the room's members will not show it"
                fix = "Stop any other home of this key, and post it again"
                raise SendFailed("counter_taken", message, fix)
        await self._runtime.until(
            lambda: self._seat(room) and self._mailboxes.key(room, self._epoch(room)),
            SEND_SECONDS,
            on=[ROOMS_CHANGED],
            awaited="new key for the room",
            fix="Ask the room's staff to hand it out, then post again",
        )
        return None

    async def _seal(
        self,
        room: str,
        epoch: int,
        payload: Payload,
        options: Options,
        counters: list[int],
        params: Params,
    ) -> list[bytes]:
        """Seal a post, once the room has been read to its end. Raises unless it would count.

        The counters that it takes are added to `counters`.
        """
        bot, known = self._seat(room).bot, self._mailboxes.known_log(room)
        if not (known.state.epoch == epoch and (key := self._mailboxes.key(room, epoch))):
            raise SendFailed("room_moved", "The room has a new key", "Post again")
        if bot and payload.reply_to and known.members.get(options.sponsor or "", Seat()).bot:
            raise SendFailed("bot_to_bot", "A bot never answers a bot", "Leave it unanswered")
        capacity = params.tariff.note_limit - OVERHEAD_BYTES
        most = 1 if bot else MAX_GROUP  # so that one answer cannot use up a bot's rate
        plaintexts = room_text.cut(payload.body.decode(), payload.reply_to, capacity, most)
        now = await self._runtime.chain.follower.time_of(params.last_round) if bot else 0

        def number() -> range:
            if bot and (seconds := self._wait(room, now)):
                raise over_rate(bot, seconds)
            return self._counters.take(room, epoch, len(plaintexts), now)

        counters += await self._runtime.store(number, STORE_SECONDS)
        me, room_id = self._runtime.address, known.state.room_id
        return [
            room_post.seal(key, me, Header(room_id, epoch, counter), plaintext)
            for counter, plaintext in zip(counters, plaintexts, strict=True)
        ]

    async def _counts(self, room: str, receipt: Receipt) -> bool:
        """Whether the post counted where it landed. A fault here does not fail the post."""
        with suppress(AlgoChatError):  # then the history will tell
            await self._reader.read(room, receipt.round)
            forget = partial(self._outbox_table.forget_if_refused, receipt.txid)
            return not await self._runtime.store(forget, STORE_SECONDS)
        return True

    def _wait(self, room: str, now: int) -> int:
        if not (bot := self._seat(room).bot):
            return 0
        is_sending = self._outbox_table.is_sending(self._mailboxes.known_log(room).state.mailbox)
        return self._counters.wait(room, bot, now, is_sending=is_sending)

    def _epoch(self, room: str) -> int:
        return self._mailboxes.known_log(room).state.epoch

    def _seat(self, room: str) -> Seat:
        """This agent's membership. Raises unless it has one, by a log that can be trusted."""
        if change := self._mailboxes.unproved(room):
            message = f"The room was changed by {change.txid}, whose signature cannot be checked"
            fix = "Go on in a new room, whose staff sign with their accounts' own keys"
            raise NoKey("unproved_record", message, fix)
        if not (seat := self._mailboxes.own_seat(room)):
            message = "This agent is not in the room, so nobody would read its post"
            raise BadInput("not_member", message, "Ask the room's staff to add it")
        return seat


@dataclass(frozen=True)
class _ReadToNow:
    """A read of a room. Equal ones are made only once for posts that are sent together.

    An algod that is behind would hide a removal, so this raises if anything shows a later round.
    """

    runtime: Runtime
    reader: RoomReader
    room: str

    async def __call__(self, at_least: int) -> None:
        await self.reader.read(self.room, await self.runtime.chain.now(at_least))
