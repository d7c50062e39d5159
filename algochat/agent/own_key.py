"""Finds an agent's key, and keeps its file up to date with what the chain shows."""

from contextlib import AsyncExitStack
from functools import cached_property

from algochat.agent import passphrases, settings
from algochat.agent.peers.lineage import Lineage
from algochat.errors import BadInput
from algochat.identity import Identity, Protection
from algochat.recovery import RecoveryPhrase
from algochat.store.keystore import Keystore

_environment_users: dict[str, str] = {}  # the running agents that took the environment's key


class OwnKey:
    """The first of: the key that is given, the environment's, the stored one, and the phrase's.

    With none of those, one is made and stored when it is first needed, if `create` allows that.
    """

    def __init__(
        self,
        name: str,
        keystore: Keystore,
        identity: Identity | None,
        recovery: RecoveryPhrase | None,
        *,
        create: bool,
    ) -> None:
        self._name = name
        self._create = create
        self.keystore = keystore
        self.given = identity or settings.identity_from_environment()  # and so not the stored one
        self._is_environments = identity is None and self.given is not None
        self._is_phrases_own = bool(recovery) and not (self.given or keystore.entry(name))
        if recovery and self._is_phrases_own:
            self.given = recovery.identity()
        self.check_exists()

    @cached_property
    def identity(self) -> Identity:
        self.check_exists()
        return self.given or settings.stored_identity(self.keystore, self._name)

    def check_exists(self) -> None:
        if not (self._create or self.given):
            settings.require_key(self.keystore, self._name)

    def claim(self, stack: AsyncExitStack) -> None:
        """Refuse a second name on the environment's key, which would take the first's mail."""
        if not self._is_environments:
            return
        name, address = self._name, self.identity.address
        if (other := _environment_users.setdefault(address, name)) != name:
            message = f"{name} and {other} would share the key in the environment"
            fix = "Give each its own: identity=root.derive(name)"
            raise BadInput("shared_identity", message, fix)
        stack.callback(_environment_users.pop, address, None)

    def note_protection(self, protection: Protection | None) -> None:
        """Put a new phrase's public keys in the key file, so that they hold on every network."""
        if protection != self.identity.protection:
            self.identity.protection = protection
            self.keystore.protect(self._name, self.identity)

    def take_up(self, lineage: Lineage) -> None:
        """At a restore, go on with the key and the address that the last recovery made."""
        current = lineage.current(None if self._is_phrases_own else self.identity)
        if (identity := self.identity).address == current.address:
            is_news = not identity.key_for(current.signer.address)
            identity.signers, identity.protection = current.signers, current.protection
            if is_news and not self._is_environments:
                passphrases.reseal(self.keystore, self._name, identity)
        elif self._is_phrases_own:
            self.identity = self.given = current
        else:
            message = f"{identity.address} has moved to {current.address}"
            raise BadInput("moved", message, "Run `algochat identity recover` here, to go on there")
