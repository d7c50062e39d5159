"""Seals text for today's AlgoChat clients, and posts the handshakes that it needs."""

import time
from functools import partial
from typing import NamedTuple

from algochat.agent.classic.sealing import text_of, unusable_key
from algochat.agent.classic.sessions import Sessions
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.announcer import Announcer
from algochat.agent.discovery.bulletins import Bulletins
from algochat.agent.discovery.classic_keys import ClassicKeys
from algochat.agent.discovery.kem_keys import KemKeys, missing_key
from algochat.agent.messages.message import Receipt
from algochat.agent.messages.table import MessageTable
from algochat.agent.outbox.groups import Outgoing
from algochat.agent.outbox.outbox import SEND_SECONDS, Outbox, priced
from algochat.chain.fees import Tariff
from algochat.errors import BadData, SendFailed
from algochat.wire import hybrid, multipart
from algochat.wire.payload import Payload

# After a restart, some clients look for a handshake only in their newest 100 transactions. So a
# session is used for this many messages, counting the answers, and for no longer than this.
SESSION_MESSAGES = 60
SESSION_ROUNDS = 30_000  # about a day


class Plan(NamedTuple):
    """A text that is ready to be sealed. With no `session`, it needs a handshake first."""

    recipient: hybrid.Recipient
    session: hybrid.Session | None
    plaintexts: list[bytes]

    @property
    def note_sizes(self) -> list[int]:
        sizes = [hybrid.OVERHEAD_BYTES + len(plaintext) for plaintext in self.plaintexts]
        return sizes if self.session else [hybrid.HANDSHAKE_BYTES, *sizes]


class HybridSealer:
    """Turns a text into hybrid messages. A peer's keys are looked up only for a new session."""

    def __init__(
        self,
        runtime: Runtime,
        messages: MessageTable,
        outbox: Outbox,
        bulletins: Bulletins,
        keys: ClassicKeys,
        kem_keys: KemKeys,
        announcer: Announcer,
        sessions: Sessions,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._outbox = outbox
        self._bulletins = bulletins
        self._keys = keys
        self._kem_keys = kem_keys
        self._announcer = announcer
        self._sessions = sessions

    def in_session(self, to: str, payload: Payload, tariff: Tariff) -> Plan | None:
        """The plan, if a session is in use and nothing stored says that the keys have changed."""
        if not ((kem_key := self._kem_keys.get(to)) and (session := self._session_in_use(to))):
            return None
        recipient = hybrid.Recipient(session.recipient[:32], kem_key)
        is_usable = self._keys.is_still_usable(to, recipient.classic_key)
        if is_usable and recipient.name == session.recipient:
            return Plan(recipient, session, _plaintexts(payload, tariff))
        return None

    async def plan(self, to: str, payload: Payload, tariff: Tariff) -> Plan | None:
        """Look up the peer's keys. None means that it takes only classic mail. Raises NoKey."""
        classic_key = await self._keys.for_sending(to)
        is_expected = self._sessions.has_any(to)
        if not self._bulletins.card(to):
            kem_key = await self._kem_keys.look_up(to, is_expected=is_expected)
        # The user has kept the keys from before that card, and a search would find the new ones.
        elif (kem_key := self._kem_keys.get(to)) is None and is_expected:
            raise missing_key(to)
        if kem_key is None:
            return None
        recipient, session = hybrid.Recipient(classic_key, kem_key), self._session_in_use(to)
        is_same = session and session.recipient == recipient.name
        return Plan(recipient, session if is_same else None, _plaintexts(payload, tariff))

    async def seal(
        self, to: str, plan: Plan, tariff: Tariff, amount: int, sponsor: str | None
    ) -> tuple[list[bytes], Receipt | None]:
        """The notes, which must land in order, and the receipt of any handshake made for them.

        `amount` is what the notes will pay.
        """
        session, receipt = plan.session, None
        if session:
            await self._announcer.make_room(plan.note_sizes, tariff, amount)
        else:
            session, receipt = await self._begin_session(to, plan, tariff, amount, sponsor)
        return [hybrid.seal(session, plaintext) for plaintext in plan.plaintexts], receipt

    async def _begin_session(
        self, to: str, plan: Plan, tariff: Tariff, amount: int, sponsor: str | None
    ) -> tuple[hybrid.Session, Receipt]:
        try:
            note, session = hybrid.offer(self._runtime.identity, plan.recipient)
        except BadData:
            raise unusable_key(to) from None
        # Nothing is spent unless the message can follow.
        await self._outbox.afford_answer(fees := sum(map(tariff.fee, plan.note_sizes)), sponsor)
        if amount:
            await self._outbox.afford(fees + amount)
        await self._announcer.make_room(plan.note_sizes, tariff, amount)
        outgoing = Outgoing(
            transfers=priced([(to, note)], tariff),
            tariff=tariff,
            deadline=time.monotonic() + SEND_SECONDS,
            sponsor=sponsor,
        )
        self._outbox.queue(outgoing)
        try:
            receipt = await self._outbox.receipt(outgoing.stored, None)
        except SendFailed as error:
            if error.code != "outcome_unknown":
                raise
            message = "The handshake that must come before this message is not confirmed yet"
            raise SendFailed("not_sent", message, "Send it again later") from None
        keep = partial(self._sessions.keep_sent, to, session, receipt.round)
        await self._runtime.store(keep, SEND_SECONDS)
        return session, receipt

    def _session_in_use(self, to: str) -> hybrid.Session | None:
        kept = self._sessions.newest_to(to)
        if kept is None or self._runtime.chain.follower.round - kept.round > SESSION_ROUNDS:
            return None
        is_used_up = self._messages.count_envelopes(to, kept.time, kept.round) >= SESSION_MESSAGES
        return None if is_used_up else kept.session


def _plaintexts(payload: Payload, tariff: Tariff) -> list[bytes]:
    return multipart.split(text_of(payload), tariff.note_limit - hybrid.OVERHEAD_BYTES)
