"""Chooses how to seal a message, seals it and hands it to the outbox."""

import asyncio
import secrets
from collections import Counter, defaultdict
from dataclasses import dataclass

from algochat.agent.mail.channels import Channels
from algochat.agent.mail.message import Mode, Receipt
from algochat.agent.mail.outbox import Outbox
from algochat.agent.peers.classic import ClassicPeers
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.discovery import Discovery
from algochat.agent.session import Session
from algochat.errors import BadInput, NoKey
from algochat.wire import channel
from algochat.wire.card import Card
from algochat.wire.payload import Kind, Payload, compress
from algochat.wire.room import Ticket
from algochat.wire.sealed import WRITER_BYTES, Frame, Route, Seal


@dataclass(frozen=True)
class Options:
    compress: bool = False  # never for a payload that holds a key: its length would leak
    classic: bool = False
    nonce: bytes | None = None  # random, and used once: see `wire.room.make_ticket`
    timeout: float | None = None
    amount: int = 0  # microalgos paid with the message


PLAIN = Options()


class Courier:
    def __init__(
        self,
        session: Session,
        outbox: Outbox,
        discovery: Discovery,
        classic_peers: ClassicPeers,
        channels: Channels,
        contacts: Contacts,
    ) -> None:
        self._session = session
        self._outbox = outbox
        self._discovery = discovery
        self._classic = classic_peers
        self._channels = channels
        self._contacts = contacts
        self._writer = secrets.token_bytes(WRITER_BYTES)
        self._sequences: Counter[str] = Counter()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, to: str, payload: Payload, options: Options = PLAIN) -> Receipt:
        if to == self._session.address:
            message = "An agent cannot write to itself: other clients would take the note for a key"
            raise BadInput("self_send", message, "Send it to another address")
        encoded = payload.encode()
        async with self._turns[to]:
            await self._check_signer(to)
            text = payload.kind is Kind.TEXT
            plain = options.classic or (text and self._classic.insists(to))
            if not plain and (seal := self._channels.seal_for(to)):
                return await self._post(to, seal, encoded, Mode.CHANNEL, options)
            card = await self._discovery.card(to)
            if card and not plain:
                return await self._open_channel(card, encoded, options)
            return await self._send_classic(to, payload, options)

    async def post(self, ticket: Ticket, payload: Payload, options: Options = PLAIN) -> Receipt:
        encoded = payload.encode()
        async with self._turns[ticket.address]:
            return await self._post(ticket.address, ticket.seal, encoded, Mode.ROOM, options)

    async def check_reachable(self, address: str) -> None:
        """Raises NoKey unless the address can be sent more than classic text."""
        await self._check_signer(address)
        if not self._channels.seal_for(address) and not await self._discovery.card(address):
            await self._discovery.classic_key(address)
            raise _classic_only(address)

    async def _check_signer(self, address: str) -> None:
        if await self._contacts.is_rekeyed(address):
            message = f"{address} has been rekeyed, so its published key may be in other hands"
            raise NoKey("rekeyed", message, "If its own key is back in control, call `reinstate`")

    async def _open_channel(self, card: Card, encoded: bytes, options: Options) -> Receipt:
        id_ = secrets.token_bytes(channel.ID_BYTES)
        seal = channel.offer(
            self._session.identity, self._route(card.address), id_, card.hybrid_key
        )
        receipt = await self._post(card.address, seal, encoded, Mode.CHANNEL, options)
        self._channels.keep(card.address, id_, seal.key)
        return receipt

    async def _post(
        self, to: str, seal: Seal, encoded: bytes, mode: Mode, options: Options
    ) -> Receipt:
        params = await self._session.chain.follower.params()
        tariff = params.tariff

        def cost(payload: bytes) -> int:
            return sum(map(tariff.fee, seal.note_sizes(len(payload), tariff.note_limit)))

        if options.compress and cost(encoded) > cost(b""):
            encoded = min(encoded, await asyncio.to_thread(compress, encoded), key=cost)
        frame = Frame(self._writer, self._sequences[to], options.amount, encoded)
        self._sequences[to] += 1
        sealed = seal.seal(self._route(to), frame, tariff.note_limit, nonce=options.nonce)
        notes = [(to, note) for note in sealed]
        return await self._outbox.post(
            notes,
            params,
            mode=mode,
            payload=encoded,
            amount=options.amount,
            timeout=options.timeout,
        )

    async def _send_classic(self, to: str, payload: Payload, options: Options) -> Receipt:
        if payload.kind is not Kind.TEXT:
            if options.classic:
                raise BadInput("bad_content", "A classic message is text", "Leave out classic=True")
            await self._discovery.classic_key(to)
            raise _classic_only(to)
        mode, notes = await self._classic.seal(to, payload)
        params = await self._session.chain.follower.params()
        return await self._outbox.post(
            [(to, note) for note in notes],
            params,
            mode=mode,
            payload=payload.encode(),
            timeout=options.timeout,
        )

    def _route(self, to: str) -> Route:
        return Route(self._session.genesis_hash, self._session.address, to)


def _classic_only(address: str) -> NoKey:
    message = f"{address} is a classic AlgoChat client, which has no rooms, tasks or files"
    return NoKey("classic_only", message, "Send it text")
