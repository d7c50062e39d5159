"""Chooses how to seal a message, seals it and hands it to the outbox.

Each receiver has a queue, which keeps the order of the calls. What is waiting in it shares one look
at the node's fees and at the receiver's account.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from algochat.agent.classic.hybrid_sealing import HybridSealer, Plan
from algochat.agent.classic.psk import PreSharedKeys
from algochat.agent.classic.sealing import ClassicSealer
from algochat.agent.core.runtime import STORE_SECONDS, WORK_DONE, Runtime
from algochat.agent.discovery.cards import Cards
from algochat.agent.epochs.rotation import Rotation
from algochat.agent.messages.message import Mode, Receipt
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.outbox.budget import Refund
from algochat.agent.outbox.funds import check_payable
from algochat.agent.outbox.groups import NO_LAST_ROUND, Outgoing
from algochat.agent.outbox.outbox import BATCH, SEND_SECONDS, Outbox, priced
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.own_signer import refuse_if_departed
from algochat.agent.peers.signers import Signers
from algochat.agent.sending.channels import Channels, Ends
from algochat.agent.sending.collector import collect_less_during
from algochat.chain.algod import Params
from algochat.chain.fees import Tariff
from algochat.errors import AlgoChatError, BadInput, NoKey, SendFailed
from algochat.wire import channel
from algochat.wire.epoch import LANDING_ROUNDS
from algochat.wire.payload import Kind, Payload, compress
from algochat.wire.room import Ticket
from algochat.wire.sealed import WRITER_BYTES, Frame, Route, Seal

LONG_QUEUE = 4096  # messages


@dataclass(frozen=True, slots=True)
class Options:
    """How one message is to be sent."""

    compress: bool = False  # never for a payload that holds a key: its length would leak
    classic: bool = False
    nonce: bytes | None = None  # random, and used once: see `wire.room.make_ticket`
    timeout: float | None = None
    amount: int = 0  # microalgos paid with the message
    sponsor: str | None = None  # the peer whose share of the budget pays for this answer
    allowance: Allowance | None = None  # that `amount` must fit
    uses_kept: bool = False  # so it may use what the budget keeps back for cancelling jobs
    psk_exempt: bool = False  # so it may go by channel where a pre-shared key is the rule
    # Whether the receiver's answers are heard though it is no contact. True gives it a new
    # allowance, False gives it one only if it has none that is running, and None gives it none.
    expect: bool | None = None
    # 32 bytes for the transfer that pays. While an earlier transaction of this key with the same
    # lease is valid, which is for up to 1,000 rounds, the send raises `already_paid`.
    lease: bytes = b""
    refund: Refund | None = None  # the payment that `amount` returns. It sets the lease.
    on_stored: Callable[[str], None] | None = None  # given its id, once it goes on whoever waits
    kept: Payload | None = None  # what the outbox keeps, if the payload holds short-lived keys


class Sealing(NamedTuple):
    """The key to seal with, as it was found in some round."""

    seal: Seal
    last_round: int = NO_LAST_ROUND  # in which the message may land, if the key is short-lived
    forward_secret: bool = False


PLAIN = Options()
# Called with the latest round before a room's posts are sealed. It may refuse them by raising, or
# give the sealing that they must have.
Check = Callable[[int], Awaitable[Sealing | None]]
Notes = Callable[[Params], Awaitable[list[bytes]]]  # seals a post that is in another format


@dataclass(eq=False, slots=True)
class _Queued:
    """A message in its receiver's queue, before it is sealed."""

    payload: Payload
    encoded: bytes
    options: Options
    room: tuple[Sealing | Notes, Check | None] | None = None
    handshake: Receipt | None = None  # that was posted for its sake
    called: float = field(default_factory=time.monotonic)
    stored: asyncio.Future[Outgoing] = field(default_factory=asyncio.Future)

    @property
    def deadline(self) -> float:
        """The `time.monotonic()` after which it fails if it has not been stored."""
        return self.called + (self.options.timeout or SEND_SECONDS)


@dataclass
class _Stream:
    """Numbers this process's messages to one receiver, so that the receiver can order them."""

    writer: bytes
    sequence: int = 0  # of the next message
    has_ended: bool = False

    def end(self) -> None:
        """After a failure, go on as a new writer, or the reader would wait for the gap."""
        self.has_ended = True


class Sender:
    """Sends a payload to an address or a room, and waits until it is confirmed."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        cards: Cards,
        psk: PreSharedKeys,
        classic: ClassicSealer,
        hybrid: HybridSealer,
        channels: Channels,
        rotation: Rotation,
        outbox: Outbox,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._signers = signers
        self._cards = cards
        self._psk = psk
        self._classic = classic
        self._hybrid = hybrid
        self._channels = channels
        self._rotation = rotation
        self._outbox = outbox
        self._queues: dict[str, list[_Queued]] = {}
        self._drains: dict[str, asyncio.Task[None]] = {}
        self._streams: dict[str, _Stream] = {}

    @property
    def busy(self) -> bool:
        return bool(self._queues)

    async def send(self, to: str, payload: Payload, options: Options = PLAIN) -> Receipt:
        if to == self._runtime.address:
            message = "An agent cannot write to itself: other clients would take the note for a key"
            raise BadInput("self_send", message, "Send it to another address")
        queued = _Queued(payload, payload.encode(), options)
        if options.on_stored:
            queued.stored.add_done_callback(partial(_tell_stored, options.on_stored))
        receipt = await self._outbox.receipt(self._enqueue(to, queued), options.timeout)
        if queued.handshake:
            fees = receipt.fee_microalgos + queued.handshake.fee_microalgos
            return replace(receipt, fee_microalgos=fees, transactions=receipt.transactions + 1)
        return receipt

    async def post(
        self, ticket: Ticket, payload: Payload, options: Options = PLAIN, check: Check | None = None
    ) -> Receipt:
        return await self.post_at(ticket.address, Sealing(ticket.seal), payload, options, check)

    async def post_at(
        self,
        to: str,
        seal: Sealing | Notes,
        payload: Payload,
        options: Options,
        check: Check | None,
    ) -> Receipt:
        queued = _Queued(payload, payload.encode(), options, (seal, check))
        return await self._outbox.receipt(self._enqueue(to, queued), options.timeout)

    async def check_reachable(self, address: str) -> None:
        """Raises NoKey unless the address can be sent more than classic text."""
        self._psk.refuse_if_required(address)
        await self._check_signer(address)
        if not self._channels.has_any(address) and not await self._cards.usable_card(address):
            await self._refuse_classic_peer(address)

    async def price(self, to: str | None, payload: Payload, options: Options) -> int:
        """The fees of sending this now: to an address, or else in a room or an open channel."""
        header = channel.LATER_HEADER_BYTES
        tariff = (await self._outbox.prices.ask()).tariff
        classic = to and self._is_classic(to, payload, options)
        if to and (classic or not self._channels.seal_for(to, self._channels.ends(to))):
            way = await self._find_way(to, payload, options, tariff, classic=bool(classic))
            if isinstance(way, Plan):
                return sum(map(tariff.fee, way.note_sizes))
            if not way or classic:
                return sum(map(tariff.fee, await self._classic.note_sizes(to, payload)))
            opening = self._channels.offer(to, bytes(channel.ID_BYTES), self._channels.ends(to))
            header = len(opening.header)
        seal = Seal(bytes(header), b"")
        return _fees(seal, tariff, await _smallest(seal, tariff, payload.encode(), options))

    def _enqueue(self, to: str, queued: _Queued) -> asyncio.Future[Outgoing]:
        if to not in self._queues:
            self._queues[to] = []
            self._drains[to] = self._runtime.spawn(self._drain(to))
        self._queues[to].append(queued)
        if len(self._queues[to]) == LONG_QUEUE:
            collect_less_during(self._drains[to])
        return queued.stored

    async def _drain(self, to: str) -> None:
        queue = self._queues[to]
        while waiting := queue[:BATCH]:
            try:
                params, ends = await self._prepare(to, waiting)
            except AlgoChatError as error:
                for queued in waiting:
                    _fail(queued, error)
            for queued in waiting:
                try:
                    if not queued.stored.done():  # it has failed, or its caller has given up
                        await self._seal(to, queued, params, ends)
                except AlgoChatError as error:
                    _fail(queued, error)
            del queue[: len(waiting)]
            if len(queue) >= BATCH:
                await self._outbox.keep_pace(to)
        del self._queues[to], self._drains[to]
        self._runtime.notify(WORK_DONE)

    async def _prepare(self, to: str, waiting: list[_Queued]) -> tuple[Params, Ends]:
        refuse_if_departed(self._signers, self._runtime.address)
        await self._rotation.keep_current()
        params = await self._outbox.prices.ask()
        checks = {queued.room[1] for queued in waiting if queued.room}
        sealings = {check: await check(params.last_round) for check in checks if check}
        for queued in waiting:
            if queued.room and (check := queued.room[1]):
                queued.room = sealings[check] or queued.room[0], check
        if not (waiting := [queued for queued in waiting if not queued.room]):
            return params, Ends(0, 0)
        only_answers = all(queued.payload.kind is Kind.ANSWER for queued in waiting)
        await self._check_signer(to, answering=only_answers)
        ends = await self._channels.look_up(to, params.last_round)
        if renewals := {queued.options.expect for queued in waiting} - {None}:
            await self._expect(to, renew=True in renewals, until=waiting[0].deadline)
        return params, ends

    async def _expect(self, to: str, *, renew: bool, until: float) -> None:
        if to not in self._contacts:
            await self._contacts.prepare_to_expect()
            expect = partial(self._contacts.expect, to, renew=renew)
            await self._runtime.store(expect, until - time.monotonic())

    async def _seal(self, to: str, queued: _Queued, params: Params, ends: Ends) -> None:
        options, tariff = queued.options, params.tariff
        if queued.room:
            if isinstance(form := queued.room[0], Sealing):
                await self._queue_sealed(to, queued, tariff, form, Mode.ROOM)
            else:
                self._queue(to, queued, tariff, await form(params), Mode.ROOM, queued.encoded)
            return
        # A room's next key goes the way that its first did. New members pass `check_reachable`.
        if queued.payload.kind not in (Kind.TEXT, Kind.INVITE) and not options.psk_exempt:
            self._psk.refuse_if_required(to)
        if options.amount:
            await check_payable(self._runtime, to, options.amount)
        classic = self._is_classic(to, queued.payload, options)
        self._refuse_stolen_keys(to, Ends(0, 0) if classic else ends)
        if not classic and (seal := self._channels.seal_for(to, ends)):
            await self._queue_sealed(to, queued, tariff, _sealing(seal, ends, params), Mode.CHANNEL)
            return
        way = await self._find_way(
            to, queued.payload, options, tariff, classic=classic, through=params.last_round
        )
        if way is not Mode.CHANNEL:
            self._refuse_stolen_keys(to, Ends(0, 0))
        if isinstance(way, Plan):
            await self._queue_hybrid(to, queued, tariff, way)
        elif way and not classic:
            await self._open_channel(to, queued, params)
        else:
            mode, notes = await self._classic.seal(to, queued.payload, tariff, options.amount)
            # Classic clients reverse a round's messages, and join all its parts into one.
            alone = way is None or len(notes) > 1
            self._queue(to, queued, tariff, notes, mode, queued.encoded, alone=alone)

    async def _find_way(
        self,
        to: str,
        payload: Payload,
        options: Options,
        tariff: Tariff,
        *,
        classic: bool,
        through: int | None = None,
    ) -> Literal[Mode.CHANNEL] | Plan | None:
        """The best way to a peer that has no channel: a new one, hybrid mail, or None for classic.

        Nothing is looked up while a session is in use.
        """
        may_be_hybrid = payload.kind is Kind.TEXT and not classic
        plan = self._hybrid.in_session(to, payload, tariff) if may_be_hybrid else None
        if plan and not self._channels.has_any(to):
            return plan
        card = await self._cards.usable_card(to, through)
        takes_channels = card or self._channels.can_open_without_card(to)
        if not takes_channels or classic:
            await self._check_text(to, payload, options)
        if takes_channels or not may_be_hybrid:
            return Mode.CHANNEL if takes_channels else None
        return await self._hybrid.plan(to, payload, tariff)

    async def _queue_hybrid(self, to: str, queued: _Queued, tariff: Tariff, plan: Plan) -> None:
        """Send any handshake first. A message that landed without it could never be read."""
        if queued.stored.done():  # its caller gave up during the search for the keys
            return
        if not plan.session and time.monotonic() >= queued.deadline:
            raise SendFailed("not_sent", "The time ran out before a handshake", "Send it again")
        amount, sponsor = queued.options.amount, queued.options.sponsor
        try:
            self._outbox.check_lease(queued.options.lease)  # or a repeat might get `over_budget`
            notes, queued.handshake = await self._hybrid.seal(to, plan, tariff, amount, sponsor)
        except SendFailed as error:  # the history keeps it, as if the outbox had refused it
            unsent = _outgoing(to, queued, tariff, [b""], Mode.HYBRID, queued.encoded)
            await self._runtime.store(partial(self._outbox.refuse, unsent, error), STORE_SECONDS)
            raise
        # Other clients would show a second copy, which a group that is shared may get.
        self._queue(to, queued, tariff, notes, Mode.HYBRID, queued.encoded, alone=True)

    async def _open_channel(self, to: str, queued: _Queued, params: Params) -> None:
        """Send the message that carries a new key, and make later messages wait for it."""
        id_ = secrets.token_bytes(channel.ID_BYTES)
        ends = await self._channels.look_up(to, params.last_round)  # its card may be news
        known = self._channels.seal_for(to, ends)
        seal = known or self._channels.offer(to, id_, ends)
        sealing = _sealing(seal, ends, params)
        outgoing = await self._queue_sealed(to, queued, params.tariff, sealing, Mode.CHANNEL)
        if known:
            return
        behind = self._queues[to][self._queues[to].index(queued) + 1 :]
        await self._runtime.wait_for_outcome(
            outgoing.outcome, queued.options.timeout or SEND_SECONDS
        )
        if not outgoing.outcome.done():
            message = "The message before this one, which opens the channel, is not confirmed yet"
            for other in behind:
                if time.monotonic() >= other.deadline:
                    _fail(other, SendFailed("not_sent", message, "Send it again later"))
        elif isinstance(outgoing.outcome.result(), int):
            keep = partial(self._channels.keep, to, id_, ends, seal.key)
            await self._runtime.store(keep, SEND_SECONDS)  # or else the next opens another

    async def _queue_sealed(
        self, to: str, queued: _Queued, tariff: Tariff, sealing: Sealing, mode: Mode
    ) -> Outgoing:
        seal = sealing.seal
        encoded = await _smallest(seal, tariff, queued.encoded, queued.options)
        blanks = map(bytes, seal.note_sizes(len(encoded), tariff.note_limit))
        write = partial(self._write, seal, encoded, queued.options.nonce)
        outgoing = _outgoing(to, queued, tariff, blanks, mode, encoded)
        outgoing.write, outgoing.last_round, outgoing.forward_secret = write, *sealing[1:]
        self._outbox.queue(outgoing)
        return outgoing

    def _write(
        self, seal: Seal, encoded: bytes, nonce: bytes | None, outgoing: Outgoing
    ) -> Callable[[], None]:
        """Number and seal a message that has been admitted. See `Outgoing.write`."""
        to, amount, tariff = outgoing.receiver, outgoing.amount, outgoing.tariff
        if (stream := self._streams.get(to)) is None or stream.has_ended:
            stream = self._streams[to] = _Stream(secrets.token_bytes(WRITER_BYTES))
        frame = Frame(stream.writer, stream.sequence, amount, encoded)
        notes = seal.seal(self._route(to), frame, tariff.note_limit, nonce=nonce)
        outgoing.transfers = priced([(to, note) for note in notes], tariff, amount)
        outgoing.writer = stream.writer if outgoing.mode is Mode.CHANNEL else None
        outgoing.on_failure = stream.end
        stream.sequence += 1
        return partial(setattr, stream, "sequence", frame.sequence)

    def _queue(
        self,
        to: str,
        queued: _Queued,
        tariff: Tariff,
        notes: Iterable[bytes],
        mode: Mode,
        encoded: bytes,
        *,
        alone: bool = False,
    ) -> None:
        outgoing = _outgoing(to, queued, tariff, notes, mode, encoded)
        outgoing.alone = alone
        self._outbox.queue(outgoing)

    def _is_classic(self, to: str, payload: Payload, options: Options) -> bool:
        return options.classic or (payload.kind is Kind.TEXT and self._psk.is_required(to))

    async def _check_text(self, to: str, payload: Payload, options: Options) -> None:
        if payload.kind is not Kind.TEXT:
            if options.classic:
                raise BadInput("bad_content", "A classic message is text", "Leave out classic=True")
            await self._refuse_classic_peer(to)

    async def _refuse_classic_peer(self, address: str) -> None:
        await self._cards.classic_key(address)  # having no key at all is another error
        message = (
            f"{address} is another AlgoChat client, which takes no invitations, tasks or files"
        )
        raise NoKey("classic_only", message, "Send it text")

    async def _check_signer(self, address: str, *, answering: bool = False) -> None:
        self._contacts.refuse_if_blocked(address)
        await self._signers.check_reachable(address, answering=answering)
        await self._cards.check_signers(address)

    def _refuse_stolen_keys(self, to: str, ends: Ends) -> None:
        """Raises NoKey if either side would write under a key from before its recovery.

        No epoch's number is above the round of its note, so a thief's are all below the recovery's.
        """
        for address, epoch in ((to, ends.peer), (self._runtime.address, ends.own)):
            if (through := self._signers.stolen_through(address)) and epoch <= through:
                message = f"This would be sealed under a key of {address} that was stolen"
                fix = "Both sides need a card of this release, and it cannot be classic mail"
                raise NoKey("stolen_key", message, fix)

    def _route(self, to: str) -> Route:
        return Route(self._runtime.genesis_hash, self._runtime.address, to)


def _outgoing(
    to: str, queued: _Queued, tariff: Tariff, notes: Iterable[bytes], mode: Mode, encoded: bytes
) -> Outgoing:
    options = queued.options
    return Outgoing(
        transfers=priced([(to, note) for note in notes], tariff, options.amount),
        tariff=tariff,
        mode=mode,
        payload=options.kept.encode() if options.kept else encoded,
        kind=queued.payload.kind,
        sponsor=options.sponsor,
        allowance=options.allowance,
        uses_kept=options.uses_kept,
        lease=options.refund.lease if options.refund else options.lease,
        refund=options.refund,
        deadline=queued.deadline,
        stored=queued.stored,
    )


def _sealing(seal: Seal, ends: Ends, params: Params) -> Sealing:
    return (
        Sealing(seal, params.last_round + LANDING_ROUNDS, all(ends)) if any(ends) else Sealing(seal)
    )


def _fees(seal: Seal, tariff: Tariff, encoded: bytes) -> int:
    return sum(map(tariff.fee, seal.note_sizes(len(encoded), tariff.note_limit)))


async def _smallest(seal: Seal, tariff: Tariff, encoded: bytes, options: Options) -> bytes:
    """Compress, if that is allowed and lowers the fee."""
    if options.compress and (fees := _fees(seal, tariff, encoded)) > _fees(seal, tariff, b""):
        compressed = await asyncio.to_thread(compress, encoded)
        if _fees(seal, tariff, compressed) < fees:
            return compressed
    return encoded


def _tell_stored(listener: Callable[[str], None], stored: asyncio.Future[Outgoing]) -> None:
    if stored.cancelled() or stored.exception():
        return
    outcome = stored.result().outcome  # One that the budget refused is stored too, as history.
    if not (outcome.done() and isinstance(outcome.result(), SendFailed)):
        listener(stored.result().txid)


def _fail(queued: _Queued, error: AlgoChatError) -> None:
    if not queued.stored.done():
        queued.stored.set_exception(error)
