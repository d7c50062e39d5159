"""`agent.keys`: protecting an identity, and rotating its keys."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.discovery.evidence import Evidence
from algochat.agent.epochs.rotation import Rotation
from algochat.agent.epochs.table import Epochs
from algochat.agent.keys.upkeep import KeyUpkeep
from algochat.agent.messages.message import Receipt
from algochat.agent.receiving import sealed_mail
from algochat.agent.rooms import sealed_posts
from algochat.agent.sending.channels import Channels
from algochat.errors import AlgoChatError, BadInput
from algochat.recovery import RecoveryPhrase
from algochat.units import to_datetime
from algochat.wire.announcement import fingerprint


@dataclass(frozen=True)
class KeyStatus:
    """Whether an identity is protected on this network, and how its keys stand in this home."""

    protected: bool
    fingerprint: str | None  # of its recovery key
    epoch: int  # the round in which its present key was made, or 0 if that is its seed
    rotated: datetime | None
    is_due: bool  # for a rotation
    old_keys: int  # those that have been replaced, and are not yet deleted


class Keys:
    """An identity's forward secrecy. It comes from `Agent.keys`."""

    def __init__(
        self,
        runtime: Runtime,
        epochs: Epochs,
        rotation: Rotation,
        channels: Channels,
        upkeep: KeyUpkeep,
        evidence: Evidence,
        on_protected: Callable[[], Awaitable[None]],
    ) -> None:
        self._runtime = runtime
        self._epochs = epochs
        self._rotation = rotation
        self._channels = channels
        self._upkeep = upkeep
        self._evidence = evidence
        self._on_protected = on_protected

    def status(self) -> KeyStatus:
        epochs = self._epochs
        protection, newest = epochs.protection, epochs.newest()
        return KeyStatus(
            protected=bool(protection),
            fingerprint=fingerprint(protection.recovery_key) if protection else None,
            epoch=epochs.number,
            rotated=to_datetime(newest["made"]) if newest else None,
            is_due=self._rotation.is_due(),
            old_keys=sum(number < epochs.number for number in epochs.held()),
        )

    async def protect(self, phrase: RecoveryPhrase, *, replace: bool = False) -> None:
        """Give the identity forward secrecy from now on. Keep the phrase first, off this machine.

        A restore then needs it as well as the 25 words. With `replace`, it takes the place of an
        earlier phrase, which alone still opens the mail of its time.
        """
        if not isinstance(phrase, RecoveryPhrase):
            fix = "Pass RecoveryPhrase.generate(), or RecoveryPhrase.parse(text)"
            raise BadInput("bad_mnemonic", "That is not a RecoveryPhrase", fix)
        old = self._epochs.protection
        if old not in (None, phrase.protection) and not replace:
            message = "This identity is already protected, by another phrase"
            raise BadInput("protected", message, "To change the phrase, pass `replace`")
        if old != phrase.protection or self._rotation.is_required():
            await self._rotation.rotate(phrase.protection)
        try:
            await self._on_protected()
        except AlgoChatError as error:
            log.warning("The identity is protected, and its next start says so: %s", error.message)
        await self._upkeep.greet(self._channels.contacts())

    async def rotate(self) -> Receipt:
        """Replace the present key now, so that a copy of this home reads nothing new.

        Each room of this agent's that can heal moves to a new key at its next post there.
        """
        return await self._rotation.rotate()

    def sealed(self) -> dict[str, int]:
        """How many messages of each peer or room are under deleted keys, which the phrase opens."""
        return sealed_mail.counts(self._runtime.db) | sealed_posts.missed(self._runtime.db)

    async def confirm_recovery_key(self, who: str, fingerprint: str) -> None:
        """Let the recovery key with this fingerprint say who controls that account.

        Learn it from the account's owner: a thief can put a key on the card too. Raises BadInput.
        """
        await self._evidence.confirm_recovery_key(who, fingerprint)

    def departed(self) -> dict[str, str | None]:
        """Each account that is known to have moved, with its new address, or None if it retired."""
        return self._evidence.departed()

    def __repr__(self) -> str:
        return f"<Keys {self._runtime.address}>"
