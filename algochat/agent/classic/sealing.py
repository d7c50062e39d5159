"""Seals text for classic AlgoChat clients, and for anyone who shares a key with this agent."""

from collections.abc import Awaitable, Callable, Sequence

from algochat.agent.classic.held import HeldEnvelopes
from algochat.agent.classic.psk import PreSharedKeys, Ratchet
from algochat.agent.core.cursors import ReadOwn
from algochat.agent.discovery.announcer import Announcer
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.messages.message import Mode
from algochat.agent.outbox.outbox import Outbox
from algochat.chain.fees import Tariff
from algochat.errors import BadData, NoKey
from algochat.identity import Identity
from algochat.wire import classic, multipart
from algochat.wire.payload import Payload


def unusable_key(address: str) -> NoKey:
    message = f"{address} has published a key that nothing can be encrypted to"
    return NoKey("no_key", message, "Have its owner announce their keys again")


def text_of(payload: Payload) -> classic.Text:
    """It has no preview of the message answered: whoever re-posts a note would get its text."""
    return classic.Text(payload.body.decode(), payload.reply_to)


class ClassicSealer:
    """Turns a text into envelopes. `check_peer` is called to open a peer's held envelopes."""

    def __init__(
        self,
        identity: Identity,
        keys: ClassicKeys,
        bulletins: Bulletins,
        announcer: Announcer,
        psk: PreSharedKeys,
        held: HeldEnvelopes,
        outbox: Outbox,
        read_own: ReadOwn,
        check_peer: Callable[[str], Awaitable[None]],
    ) -> None:
        self._identity = identity
        self._keys = keys
        self._bulletins = bulletins
        self._announcer = announcer
        self._psk = psk
        self._held = held
        self._outbox = outbox
        self._read_own = read_own
        self._check_peer = check_peer

    async def seal(
        self, to: str, payload: Payload, tariff: Tariff, amount: int
    ) -> tuple[Mode, list[bytes]]:
        """The notes of a text that pays `amount`. They land together. Raises NoKey or BadInput."""
        key, ratchet, plaintexts = await self._plan(to, payload)
        positions: Sequence[classic.Position | None] = [None] * len(plaintexts)
        if ratchet:
            await self._sync_counter(to, ratchet)
            positions = self._psk.reserve(ratchet, len(plaintexts))
        try:
            notes = [
                classic.seal(plaintext, self._identity, key, position=position).encode()
                for plaintext, position in zip(plaintexts, positions, strict=True)
            ]
        except BadData:
            raise unusable_key(to) from None
        if self._bulletins.card(to) is None:
            await self._announcer.make_room(list(map(len, notes)), tariff, amount)
        return Mode.PSK if ratchet else Mode.CLASSIC, notes

    async def note_sizes(self, to: str, payload: Payload) -> list[int]:
        """The lengths of the notes that `seal` would make. This spends and reserves nothing."""
        _, ratchet, plaintexts = await self._plan(to, payload)
        overhead = classic.MAX_NOTE_BYTES - classic.capacity(psk=ratchet is not None)
        return [overhead + len(plaintext) for plaintext in plaintexts]

    async def _plan(self, to: str, payload: Payload) -> tuple[bytes, Ratchet | None, list[bytes]]:
        if (ratchet := self._psk.get(to)) is None and self._psk.is_required(to):
            message = f"The last mail to {to} had a pre-shared key, which this home lacks"
            fix = "Declare it with `add_psk`, or go on without it after `remove_psk`"
            raise NoKey("psk_missing", message, fix)
        key = await self._keys.for_sending(to)
        is_classic_client = self._bulletins.card(to) is None
        plaintexts = multipart.cut(
            text_of(payload),
            classic.capacity(psk=ratchet is not None),
            marked=not (ratchet and is_classic_client),  # corvid drops marked parts under a PSK
        )
        return key, ratchet, plaintexts

    async def _sync_counter(self, to: str, ratchet: Ratchet) -> None:
        """Make sure that the next counter is one that the peer will take."""
        while self._held.awaits_check(to):  # our own earlier envelopes may be among those held
            await self._check_peer(to)
        # Failed sends use counters up, and too long a run of them would leave the peer's window.
        if self._psk.has_drifted(ratchet) and not self._outbox.is_sending(to):
            await self._read_own(None)
            if self._psk.has_drifted(ratchet):
                self._psk.rewind(ratchet)
