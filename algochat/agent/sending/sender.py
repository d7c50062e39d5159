"""Chooses how to seal a message, seals it and hands it to the outbox.

Each receiver has a queue, which keeps the order of the calls. What is waiting in it shares one look
at the node's fees and at the receiver's account.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.messages.message import Mode, Receipt
from algochat.agent.outbox.budget import Refund
from algochat.agent.outbox.funds import check_payable
from algochat.agent.outbox.groups import Outcome, Outgoing
from algochat.agent.outbox.outbox import BATCH, SEND_SECONDS, priced
from algochat.chain.algod import Params
from algochat.chain.fees import Tariff
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed
from algochat.wire import channel
from algochat.wire.card import Card
from algochat.wire.payload import Kind, Payload, compress
from algochat.wire.room import Ticket
from algochat.wire.sealed import WRITER_BYTES, Frame, Route, Seal

if TYPE_CHECKING:
    from algochat.agent.parts import Parts


@dataclass(frozen=True)
class Options:
    compress: bool = False  # never for a payload that holds a key: its length would leak
    classic: bool = False
    nonce: bytes | None = None  # random, and used once: see `wire.room.make_ticket`
    timeout: float | None = None
    amount: int = 0  # microalgos paid with the message
    sponsor: str | None = None  # on whose account the agent sends this by itself
    psk_exempt: bool = False  # so it may go by channel where a pre-shared key is the rule
    expect: bool | None = None  # admit answers: afresh if True, and if False only if none are
    # 32 bytes for the transfer that pays. While an earlier transaction of this key with the same
    # lease is valid, which is for up to 1,000 rounds, the send raises `already_paid`.
    lease: bytes = b""
    refund: Refund | None = None  # the payment that `amount` returns. It sets the lease.


PLAIN = Options()
# Called with the latest round before a room's posts are sealed. It may refuse them by raising.
Check = Callable[[int], Awaitable[None]]


@dataclass(frozen=True, eq=False)
class _Job:
    payload: Payload
    encoded: bytes
    options: Options
    room: tuple[Seal, Check | None] | None = None
    called: float = field(default_factory=time.monotonic)
    stored: asyncio.Future[Outgoing] = field(default_factory=asyncio.Future)

    @property
    def deadline(self) -> float:
        """The `time.monotonic()` after which it fails if it has not been stored."""
        return self.called + (self.options.timeout or SEND_SECONDS)


@dataclass
class _Stream:
    writer: bytes
    sequence: int = 0  # of the next message


class Sender:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._queues: dict[str, list[_Job]] = {}
        self._streams: dict[str, _Stream] = {}

    @property
    def busy(self) -> bool:
        return bool(self._queues)

    async def send(self, to: str, payload: Payload, options: Options = PLAIN) -> Receipt:
        if to == self._runtime.address:
            message = "An agent cannot write to itself: other clients would take the note for a key"
            raise BadInput("self_send", message, "Send it to another address")
        return await self._submit(to, _Job(payload, payload.encode(), options))

    async def post(
        self, ticket: Ticket, payload: Payload, options: Options = PLAIN, check: Check | None = None
    ) -> Receipt:
        job = _Job(payload, payload.encode(), options, (ticket.seal, check))
        return await self._submit(ticket.address, job)

    async def check_reachable(self, address: str) -> None:
        """Raises NoKey unless the address can be sent more than classic text."""
        parts = self._parts
        parts.classic.refuse_if_pre_shared(address)
        await self._check_signer(address)
        if not parts.channels.seal_for(address) and not await parts.discovery.usable_card(address):
            await self._refuse_classic_peer(address)

    async def price(self, to: str | None, payload: Payload, options: Options) -> int:
        """The fees of sending this now: to an address, or else in a room or an open channel."""
        parts, header = self._parts, channel.LATER_HEADER_BYTES
        tariff = (await self._runtime.chain.follower.params()).tariff
        if to and (self._is_classic(to, payload, options) or not parts.channels.seal_for(to)):
            if not await parts.discovery.usable_card(to) or self._is_classic(to, payload, options):
                await self._check_text(to, payload, options)
                return sum(map(tariff.fee, await parts.classic.note_sizes(to, payload)))
            header = channel.OPENING_HEADER_BYTES
        seal = Seal(bytes(header), b"")
        return _fees(seal, tariff, await _smallest(seal, tariff, payload.encode(), options))

    async def _submit(self, to: str, job: _Job) -> Receipt:
        if to not in self._queues:
            self._queues[to] = []
            self._runtime.spawn(self._drain(to))
        self._queues[to].append(job)
        letter = await self._runtime.wait_or_stop(job.stored)
        return await self._parts.outbox.receipt(letter, job.options.timeout)

    async def _drain(self, to: str) -> None:
        queue = self._queues[to]
        while jobs := queue[:BATCH]:
            try:
                params = await self._prepare(to, jobs)
            except AlgoChatError as error:
                for job in jobs:
                    _fail(job, error)
            for job in jobs:
                try:
                    if not job.stored.done():  # it has failed, or its caller has given up
                        await self._seal(to, job, params)
                except AlgoChatError as error:
                    _fail(job, error)
            del queue[: len(jobs)]
        del self._queues[to]
        self._runtime.notify()

    async def _prepare(self, to: str, jobs: list[_Job]) -> Params:
        params = await self._runtime.chain.follower.params()
        if jobs[0].room:
            for check in {job.room[1] for job in jobs if job.room}:
                if check:
                    await check(params.last_round)
        else:
            only_answers = all(job.payload.kind is Kind.ANSWER for job in jobs)
            await self._check_signer(to, answering=only_answers)
            if renewals := {job.options.expect for job in jobs} - {None}:
                await self._expect(to, renew=True in renewals, until=jobs[0].deadline)
        return params

    async def _expect(self, to: str, *, renew: bool, until: float) -> None:
        if to not in self._parts.contacts:
            expect = partial(self._parts.contacts.expect, to, renew=renew)
            await self._runtime.store(expect, until - time.monotonic())

    async def _seal(self, to: str, job: _Job, params: Params) -> None:
        parts, options = self._parts, job.options
        if job.room:
            await self._queue_sealed(to, job, params, job.room[0], Mode.ROOM)
            return
        # A room's next key goes the way that its first did. New members pass `check_reachable`.
        if job.payload.kind not in (Kind.TEXT, Kind.INVITE) and not options.psk_exempt:
            parts.classic.refuse_if_pre_shared(to)
        if options.amount:
            await check_payable(self._runtime, to, options.amount)
        classic = self._is_classic(to, job.payload, options)
        if not classic and (seal := parts.channels.seal_for(to)):
            await self._queue_sealed(to, job, params, seal, Mode.CHANNEL)
            return
        if (card := await parts.discovery.usable_card(to, params.last_round)) and not classic:
            await self._open_channel(card, job, params)
            return
        await self._check_text(to, job.payload, options)
        mode, notes = await parts.classic.seal(to, job.payload)
        # Classic clients turn a round's messages round, and take all its parts for one message.
        alone = card is None or len(notes) > 1
        self._queue(to, job, params, notes, mode, job.encoded, alone=alone)

    async def _open_channel(self, card: Card, job: _Job, params: Params) -> None:
        """Later messages are useless without this one, so they wait for it, or bring their own."""
        to, id_ = card.address, secrets.token_bytes(channel.ID_BYTES)
        seal = channel.offer(self._runtime.identity, self._route(to), id_, card.hybrid_key)
        letter = await self._queue_sealed(to, job, params, seal, Mode.CHANNEL)
        behind = self._queues[to][self._queues[to].index(job) + 1 :]
        await self._runtime.wait_for_outcome(letter.outcome, job.options.timeout or SEND_SECONDS)
        if not letter.outcome.done():
            message = "The message before this one, which opens the channel, is not confirmed yet"
            for other in behind:
                if time.monotonic() >= other.deadline:
                    _fail(other, SendFailed("not_sent", message, "Send it again later"))
        elif isinstance(letter.outcome.result(), int):
            keep = partial(self._parts.channels.keep, to, id_, seal.key)
            await self._runtime.store(keep, SEND_SECONDS)  # or else the next opens another

    async def _queue_sealed(
        self, to: str, job: _Job, params: Params, seal: Seal, mode: Mode
    ) -> Outgoing:
        options, tariff = job.options, params.tariff
        encoded = await _smallest(seal, tariff, job.encoded, options)

        def write(letter: Outgoing) -> Callable[[], None]:
            stream = self._stream(to, letter)
            frame = Frame(stream.writer, stream.sequence, options.amount, encoded)
            notes = seal.seal(self._route(to), frame, tariff.note_limit, nonce=options.nonce)
            letter.transfers = priced([(to, note) for note in notes], params, options.amount)
            letter.writer = stream.writer if mode is Mode.CHANNEL else None
            stream.sequence += 1
            return partial(setattr, stream, "sequence", frame.sequence)

        blanks = map(bytes, seal.note_sizes(len(encoded), tariff.note_limit))
        return self._queue(to, job, params, blanks, mode, encoded, write=write)

    def _stream(self, to: str, letter: Outgoing) -> _Stream:
        if (stream := self._streams.get(to)) is None:
            stream = self._streams[to] = _Stream(secrets.token_bytes(WRITER_BYTES))

        def start_afresh(outcome: asyncio.Future[Outcome]) -> None:
            """A reader would wait for the missing number, so go on as another writer."""
            if isinstance(outcome.result(), SendFailed) and self._streams.get(to) is stream:
                del self._streams[to]

        letter.outcome.add_done_callback(start_afresh)
        return stream

    def _queue(
        self,
        to: str,
        job: _Job,
        params: Params,
        notes: Iterable[bytes],
        mode: Mode,
        encoded: bytes,
        *,
        write: Callable[[Outgoing], Callable[[], None]] | None = None,
        alone: bool = False,
    ) -> Outgoing:
        options = job.options
        letter = Outgoing(
            transfers=priced([(to, note) for note in notes], params, options.amount),
            round=self._runtime.chain.follower.round,
            mode=mode,
            payload=encoded,
            write=write,
            alone=alone,
            sponsor=options.sponsor,
            lease=options.refund.lease if options.refund else options.lease,
            refund=options.refund,
            deadline=job.deadline,
            stored=job.stored,
        )
        self._parts.outbox.queue(letter)
        return letter

    def _is_classic(self, to: str, payload: Payload, options: Options) -> bool:
        return options.classic or (payload.kind is Kind.TEXT and self._parts.classic.insists(to))

    async def _check_text(self, to: str, payload: Payload, options: Options) -> None:
        if payload.kind is not Kind.TEXT:
            if options.classic:
                raise BadInput("bad_content", "A classic message is text", "Leave out classic=True")
            await self._refuse_classic_peer(to)

    async def _refuse_classic_peer(self, address: str) -> None:
        await self._parts.discovery.classic_key(address)  # having no key at all is another error
        message = f"{address} is a classic AlgoChat client, which has no rooms, tasks or files"
        raise NoKey("classic_only", message, "Send it text")

    async def _check_signer(self, address: str, *, answering: bool = False) -> None:
        self._parts.contacts.refuse_if_blocked(address)
        if await self._parts.signers.is_rekeyed(address, answering=answering):
            message = f"{address} has been rekeyed, so its published key may be in other hands"
            raise NoKey("rekeyed", message, "If its own key is back in control, call `reinstate`")

    def _route(self, to: str) -> Route:
        return Route(self._runtime.genesis_hash, self._runtime.address, to)


def _fees(seal: Seal, tariff: Tariff, encoded: bytes) -> int:
    return sum(map(tariff.fee, seal.note_sizes(len(encoded), tariff.note_limit)))


async def _smallest(seal: Seal, tariff: Tariff, encoded: bytes, options: Options) -> bytes:
    """Compress, if that is allowed and lowers the fee."""
    if options.compress and (fees := _fees(seal, tariff, encoded)) > _fees(seal, tariff, b""):
        compressed = await asyncio.to_thread(compress, encoded)
        if _fees(seal, tariff, compressed) < fees:
            return compressed
    return encoded


def _fail(job: _Job, error: AlgoChatError) -> None:
    if not job.stored.done():
        job.stored.set_exception(error)
