"""Writes to classic AlgoChat clients, reads what they write, and settles what had to be held."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from algochat.agent.classic.held import Held
from algochat.agent.classic.opening import Opener, is_envelope
from algochat.agent.classic.psk import PreSharedKeys, Ratchet
from algochat.agent.core.runtime import STORE_SECONDS, log
from algochat.agent.messages.message import Mode, Opened
from algochat.agent.messages.stored import IS_USER_KIND, StoredMessage
from algochat.agent.receiving.peer_checks import PeerChecks
from algochat.agent.rooms import hearing
from algochat.errors import BadData, NodeUnavailable, NoKey, StoreUnavailable
from algochat.wire import classic, multipart
from algochat.wire.payload import Payload
from algochat.wire.payment import Payment
from algochat.wire.room import Invitation

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

PREPARE_SECONDS = 2.0  # that the inbox waits for a contact's key
_NOW = 2**62  # a round that is later than any


class ClassicSealer:
    def __init__(self, parts: "Parts") -> None:
        self._parts = parts
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self._contacts = parts.contacts
        self._keys = parts.discovery.keys
        self.announcer = parts.discovery.announcer
        self.shared = PreSharedKeys(parts.runtime)
        self.held = Held(self._db)
        self._opener = Opener(parts.runtime, parts.contacts, self.announcer)
        self.settling = PeerChecks(parts.runtime, parts.signers, self._settle)

    def has_had_psk(self, address: str) -> bool:
        """A quick test, without which `insists` is never true."""
        return address in self.shared or self.held.has_any(address)

    def insists(self, address: str, round_: int = _NOW) -> bool:
        """Whether mail with this address needs a pre-shared key, now or in that round.

        For rounds before this home was given a key, the history shows whether one was in use.
        """
        since, me = self.shared.since(address), self._runtime.address
        if since is None and self.shared.was_declared(address):  # the user has removed it
            return False
        if since is not None and round_ > since:
            return True
        opened = (
            "SELECT max(round) FROM messages WHERE mode IN ('classic', 'psk') AND mode = 'psk'"
            " AND (sender, receiver) IN (VALUES (?1, ?2), (?2, ?1)) AND round <= ?3"
        )
        last = self.held.last_psk_round(address, round_)
        if last is None and since is not None:
            last = self._db.value(opened, me, address, round_)
        later = (
            "SELECT 1 FROM messages WHERE sender = ? AND receiver = ? AND round > ? AND round <= ?"
            f" AND {IS_USER_KIND} LIMIT 1"  # a refusal or a room's key goes without it in any case
        )
        return last is not None and not self._db.value(later, me, address, last, round_)

    def hold_unkeyed(self, arrival: StoredMessage) -> None:
        """Mark a stored message as having come without the key, so that trust does not free it."""
        self._db.run("UPDATE messages SET lacks_psk = 1 WHERE txid = ?", arrival.txid)
        line = (
            "%s sent %s without the pre-shared key, so it is held until you `accept` that address."
        )
        log.warning(line, arrival.sender, arrival.txid)

    def accept_unkeyed(self, address: str) -> None:
        with self._db.transaction():
            self._release_unkeyed(address)
            self._contacts.hear_if_checked(address)
        self._runtime.notify()

    def _release_unkeyed(self, address: str) -> None:
        """Treat what came without the key like any other mail. Call this in a transaction."""
        db, theirs = self._db, "WHERE sender = ? AND lacks_psk"
        invitations = f"SELECT payload FROM messages {theirs} AND kind = 'invite' ORDER BY id"
        for (sealed,) in db.rows(invitations, address):
            self._parts.rooms.keys.accept(Invitation.decode(Payload.decode(db.unseal(sealed)).body))
        free = "lacks_psk = 0, state = iif(state = 'held', 'done', state)"
        if db.run(f"UPDATE messages SET {free} {theirs}", address):
            self.held.unsettle(address)

    def refuse_if_pre_shared(self, address: str) -> None:
        if self.insists(address):
            message = f"Mail to {address} goes under a pre-shared key, which carries only text"
            raise NoKey("psk_only", message, "Send it text, or give that up with `remove_psk`")

    def share(self, address: str, key: bytes | None) -> None:
        """Give or remove a pre-shared key. The same key again changes nothing."""
        with self._db.transaction():
            self.shared.set(address, key)
            if key and self.held.has_any(address):
                self.held.unsettle(address)
            if key is None:
                self._release_unkeyed(address)
        self._runtime.notify()

    def accept_key(self, address: str, fingerprint: str) -> None:
        with self._db.transaction():
            self._keys.accept(address, fingerprint)
            self.held.unsettle(address)
        self._runtime.notify()

    async def seal(self, to: str, payload: Payload) -> tuple[Mode, list[bytes]]:
        """The notes of one text message, which must land together. Raises NoKey or BadInput."""
        key, ratchet, plaintexts = await self._plan(to, payload)
        positions: Sequence[classic.Position | None] = [None] * len(plaintexts)
        if ratchet:
            await self._recount(to, ratchet)
            positions = self.shared.reserve(ratchet, len(plaintexts))
        try:
            notes = [
                classic.seal(plaintext, self._runtime.identity, key, position=position).encode()
                for plaintext, position in zip(plaintexts, positions, strict=True)
            ]
        except BadData:
            message = f"{to} has published a key that nothing can be encrypted to"
            raise NoKey("no_key", message, "Have its owner announce their key again") from None
        if self._parts.bulletins.card(to) is None:
            await self.announcer.make_room(len(notes))
        return Mode.PSK if ratchet else Mode.CLASSIC, notes

    async def note_sizes(self, to: str, payload: Payload) -> list[int]:
        """The lengths of the notes that `seal` would make. This spends and reserves nothing."""
        _, ratchet, plaintexts = await self._plan(to, payload)
        overhead = classic.MAX_NOTE_BYTES - classic.capacity(psk=ratchet is not None)
        return [overhead + len(plaintext) for plaintext in plaintexts]

    async def prepare(self, payments: Sequence[Payment]) -> None:
        """Look up the keys of senders who are heard, so that their mail need not be held."""
        senders = {payment.sender for payment in payments if is_envelope(payment)}
        if unknown := list(filter(self._needs_look_up, senders - {self._runtime.address})):
            with suppress(TimeoutError):
                async with asyncio.timeout(PREPARE_SECONDS):
                    await asyncio.gather(*(self._try_look_up(address) for address in unknown))

    def observe(self, transactions: Sequence[Payment]) -> None:
        """Count whole rounds of all that touches the account."""
        self.announcer.observe(transactions, self._contacts)

    def open_all(self, payments: Sequence[Payment]) -> dict[str, Opened]:
        """The messages in whole rounds of payments, each under the txid of its last payment."""
        return self._opener.open_all(payments)

    async def watch(self) -> None:
        await self.settling.watch()

    async def _plan(self, to: str, payload: Payload) -> tuple[bytes, Ratchet | None, list[bytes]]:
        if (ratchet := self.shared.get(to)) is None and self.insists(to):
            message = f"The last mail to {to} had a pre-shared key, which this home lacks"
            fix = "Declare it with `add_psk`, or go on without it after `remove_psk`"
            raise NoKey("psk_missing", message, fix)
        key = await self._keys.for_sending(to)
        is_classic_client = self._parts.bulletins.card(to) is None
        plaintexts = multipart.cut(
            # No preview of the message answered: whoever re-posts an envelope would get its text.
            classic.Text(payload.body.decode(), payload.reply_to),
            classic.capacity(psk=ratchet is not None),
            marked=not (ratchet and is_classic_client),  # corvid drops marked parts under a PSK
        )
        return key, ratchet, plaintexts

    async def _settle(self, address: str) -> None:
        """Make the checks that a stranger is spared, and deliver what was waiting for them."""
        if is_heard := self._contacts.hears(address):
            await self._parts.signers.check(
                [address], self._runtime.cursors.position(self._runtime.address)
            )
            for room in hearing.rooms_waiting_for(self._db, address):
                await self._parts.rooms.release(room)
        known = self._keys.book.get(address)
        if known and not known.is_pinned and is_heard:
            known = await self._keys.look_up(address)
        if known:
            await self._keys.judge(address, known.key)

        def try_again() -> None:
            if self._contacts.hears(address) and not is_heard:
                return  # it was trusted meanwhile, so the checks are still to be made
            self.held.settle(address)
            self._contacts.hear_requests(address)
            self._parts.receiver.absorb_held(self.held.take(address))

        await self._runtime.store(try_again, STORE_SECONDS)
        self._runtime.notify()

    def _needs_look_up(self, address: str) -> bool:
        known = self._keys.book.get(address)
        if known and known.is_pinned:
            return False
        return self._contacts.hears(address) and not self.held.is_unsettled(address)

    async def _try_look_up(self, address: str) -> None:
        with suppress(NodeUnavailable, StoreUnavailable):
            await self._keys.look_up(address)

    async def _recount(self, to: str, ratchet: Ratchet) -> None:
        """Make sure that the next counter is one that the peer will take."""
        while self.held.is_unsettled(to):  # our own earlier envelopes may be among those held
            await self._settle(to)
        # Failed sends use counters up, and too long a run of them would leave the peer's window.
        if self.shared.has_drifted(ratchet) and not self._parts.outbox.is_sending(to):
            await self._parts.receiver.catch_up()
            if self.shared.has_drifted(ratchet):
                self.shared.rewind(ratchet)
