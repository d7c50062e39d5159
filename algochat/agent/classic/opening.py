"""Opens envelopes, classic and hybrid, and decides whose they are.

The author is the transaction's sender, if the key in the envelope is that address's own, since
anyone can post another's notes again. An envelope is accepted, refused, or held until that is
known. Only `prepare` waits for the network.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from algochat.agent.classic.held import Envelope, HeldEnvelopes
from algochat.agent.classic.psk import PreSharedKeys, Ratchet
from algochat.agent.classic.sessions import Sessions
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.discovery.announcer import Announcer
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.known_keys import KnownKeys, Standing
from algochat.agent.messages.message import Mode
from algochat.agent.messages.stored import Opened, report_skipped
from algochat.agent.peers.contacts import Contacts
from algochat.errors import BadData, NodeUnavailable, StoreUnavailable
from algochat.wire import classic, hybrid, multipart
from algochat.wire.announcement import IN_HEADER, SeenKey, fingerprint
from algochat.wire.payload import Kind, Payload
from algochat.wire.payment import Payment
from algochat.wire.psk import ratchet as key_at
from algochat.wire.sealed import WRITER_BYTES, Frame

PREPARE_SECONDS = 2.0  # how long the inbox waits for the look-up of a contact's key
_PREFIXES = classic.PREFIXES + hybrid.PREFIXES
_NOT_THE_SENDERS = "The envelope was written by someone other than its sender"


class _Decrypted(NamedTuple):
    """One envelope's text, which may be a part of a longer one, or else a room's key."""

    payment: Payment
    mode: Mode
    content: classic.Text | bytes
    mark: bytes


def is_envelope(payment: Payment) -> bool:
    """Whether it is mail or a handshake. One to self is an announcement, or a client's memory."""
    return payment.note.startswith(_PREFIXES) and payment.sender != payment.receiver


class ClassicOpener:
    """Turns envelopes into messages, and holds those whose author is not yet certain."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        known_keys: KnownKeys,
        keys: ClassicKeys,
        announcer: Announcer,
        psk: PreSharedKeys,
        sessions: Sessions,
        held: HeldEnvelopes,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._known_keys = known_keys
        self._keys = keys
        self._announcer = announcer
        self._psk = psk
        self._sessions = sessions
        self._held = held

    async def prepare(self, payments: Sequence[Payment]) -> None:
        """Look up the keys of senders who are heard, so that their mail need not be held."""

        async def look_up(address: str) -> None:
            with suppress(NodeUnavailable, StoreUnavailable):
                await self._keys.look_up(address)

        senders = {payment.sender for payment in payments if is_envelope(payment)}
        if unknown := list(filter(self._needs_look_up, senders - {self._runtime.address})):
            with suppress(TimeoutError):
                async with asyncio.timeout(PREPARE_SECONDS):
                    await asyncio.gather(*map(look_up, unknown))

    def follows_counters_of(self, sender: str) -> bool:
        """Whether its envelopes must be opened even while it is blocked."""
        return sender in self._psk

    def open_all(self, payments: Sequence[Payment]) -> dict[str, Opened]:
        """The messages in whole rounds of payments, each under the txid of its last payment.

        Give their handshakes to `Sessions` first, and leave those out.
        """
        decrypted, talked = [], {}
        for payment in filter(is_envelope, payments):
            peer = payment.receiver if payment.sender == self._runtime.address else payment.sender
            try:
                if opened := self._open(peer, payment):
                    decrypted.append(opened)
                    talked[peer] = payment.time
            except BadData as error:
                report_skipped(payment, error)
        for peer, when in talked.items():
            known = self._known_keys.get(peer)
            if known and known.is_pinned and not known.has_card and self._contacts.hears(peer):
                self._announcer.talked(when)
        return {message.payments[-1].txid: message for message in _joined(decrypted)}

    def _needs_look_up(self, address: str) -> bool:
        known = self._known_keys.get(address)
        if known and known.is_pinned:
            return False
        return self._contacts.hears(address) and not self._held.awaits_check(address)

    def _open(self, peer: str, payment: Payment) -> _Decrypted | None:
        me, is_incoming = self._runtime.identity, payment.sender == peer
        is_hybrid = payment.note.startswith(hybrid.PREFIXES)
        envelope = (hybrid if is_hybrid else classic).Envelope.decode(payment.note)
        if not self._runtime.is_authentic(payment):
            raise BadData("The message is not signed by its sender")
        if (envelope.sender_key == me.classic_key) == is_incoming:
            raise BadData(_NOT_THE_SENDERS)
        if not (unsealed := self._unseal(peer, payment, envelope)):
            self._hold(peer, payment, envelope, waits_for=peer)
            return None
        plaintext, ratchet = unsealed
        is_key = payment.note.startswith(hybrid.DELIVERY)
        content = plaintext if is_key else classic.decode_text(plaintext)
        if not (content or ratchet):
            return None
        awaited = self._held.ahead_of(peer)  # or it would pass those that are held
        if awaited or (is_incoming and (awaited := self._waits_for(payment, envelope))):
            self._hold(peer, payment, envelope, waits_for=awaited)
            return None
        if ratchet and envelope.counter is not None:
            (self._psk.received if is_incoming else self._psk.sent)(ratchet, envelope.counter)
        if is_incoming and ratchet and ratchet != self._psk.get(peer):
            log.warning("%s sent %s under a key that has been replaced.", peer, payment.txid)
        mode = Mode.HYBRID if is_hybrid else Mode.PSK if ratchet else Mode.CLASSIC
        return _Decrypted(payment, mode, content, envelope.mark) if content else None

    def _unseal(
        self, peer: str, payment: Payment, envelope: Envelope
    ) -> tuple[bytes, Ratchet | None] | None:
        """Decrypt an envelope, or return None if its pre-shared key is missing. Raises BadData."""
        me = self._runtime.identity
        if isinstance(envelope, hybrid.Envelope):
            return self._sessions.unseal(payment, envelope), None
        if (counter := envelope.counter) is None:
            return classic.unseal(envelope, me), None
        for ratchet in self._psk.all(peer):
            with suppress(BadData):
                return classic.unseal(envelope, me, key_at(ratchet.key, counter)), ratchet
        if not (self._held.has_any(peer) or self._contacts.is_blocked(peer)):
            line = "Mail with %s waits for a pre-shared key: see `add_psk` or `algochat psk add`."
            log.warning(line, peer)
        return None

    def _hold(self, peer: str, payment: Payment, envelope: Envelope, waits_for: str) -> None:
        if not (payment.sender == peer and self._contacts.is_blocked(peer)):
            self._held.add(peer, payment, envelope, waits_for)

    def _waits_for(self, payment: Payment, envelope: Envelope) -> str | None:
        """The address that must be checked before this envelope can be accepted, if any.

        Raises BadData if the envelope was written by someone other than its sender.
        """
        sender, key = payment.sender, envelope.sender_key
        if self._contacts.is_blocked(sender):  # its mail is opened only for the counters
            return None
        known, standing = self._known_keys.observe(sender, SeenKey(IN_HEADER, key), payment.round)
        is_disputed, is_copied = standing is Standing.DISPUTES, standing is Standing.COPIED
        if known.key != key and (is_copied or (is_disputed and known.is_pinned)):
            raise BadData(_NOT_THE_SENDERS)
        is_heard = self._contacts.hears(sender)
        if is_heard and not known.is_pinned:
            self._held.ask_for_check(sender)
            return sender
        if known.key != key or is_copied:  # the chain can be wrong about who copied whom
            if known.is_pinned:
                line = "%s from %s is under the key %s, and waits for `accept_key`."
                log.warning(line, payment.txid, sender, fingerprint(key))
            return sender
        if disputant := (sender if is_disputed else self._held.rival_with(envelope)):
            is_urgent = is_heard or self._contacts.hears(disputant)
            self._held.ask_for_check(disputant, is_stranger=not is_urgent)
        return disputant


def _joined(decrypted: Sequence[_Decrypted]) -> Iterator[Opened]:
    """Join the parts of long classic messages. Parts that make no whole are shown as they came."""
    buckets: dict[object, list[tuple[_Decrypted, classic.Text, multipart.Part]]] = defaultdict(list)
    for one in decrypted:
        payment, text = one.payment, one.content
        if (
            isinstance(text, bytes)
            or one.mode is Mode.HYBRID
            or (part := multipart.parse(text.text)) is None
        ):
            yield _message([one], text)
            continue
        group = payment.txid if part.total == 1 else payment.fields.get("grp") or None
        buckets[payment.sender, payment.receiver, payment.round, one.mode, group].append(
            (one, text, part)
        )
    for bucket in buckets.values():
        if (whole := multipart.join([part for *_, part in bucket])) is None:
            yield from (_message([one], text) for one, text, _ in bucket)
        else:
            first = next(text for _, text, part in bucket if part.number == 1)
            yield _message([one for one, *_ in bucket], first._replace(text=whole))


def _message(parts: Sequence[_Decrypted], content: classic.Text | bytes) -> Opened:
    if isinstance(content, bytes):
        payload = Payload(Kind.INVITE, content)
    else:
        payload = Payload.of(content.text, content.reply_to)
    payments = [part.payment for part in parts]
    writer = parts[0].mark[:WRITER_BYTES]  # so an envelope that is sent twice counts once
    frame = Frame(writer, 0, sum(payment.amount for payment in payments), payload.encode())
    return Opened(parts[0].mode, payments, payload, frame)
