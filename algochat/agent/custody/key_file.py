"""Puts the key that a recovery makes into the home."""

from algochat.agent import passphrases, settings
from algochat.agent.custody.session import Home
from algochat.agent.outbox.budget import SpendingLimits
from algochat.agent.wiring import Program, Services, open_services
from algochat.chain.network import is_local
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.store.database import stored_networks
from algochat.store.keystore import Keystore, parse_name, stolen_suffix
from algochat.wire.card import Card
from algochat.wire.payment import Genesis


class KeyFile:
    """A name's key, which may not be there yet. An identity that was given is never stored."""

    def __init__(self, name: str, home: Home, given: Identity | None) -> None:
        self.name, self._home, self._is_given = parse_name(name), home, bool(given)
        self._keystore = Keystore(settings.find_home(home))
        self._entry = None if given else self._keystore.entry(name)
        self._model = self._entry  # whose role and kind of lock a new key gets
        self._passphrase: str | None = None
        self.identity = given or passphrases.unlock(self._keystore, name)
        self._stored = self.identity and _contents(self.identity)

    def find(self, address: str) -> Identity | None:
        """Another key of the home. It may be a person's, as a person is running this."""
        names = (name for name, each in self._keystore.addresses().items() if each == address)
        return next((passphrases.unlock(self._keystore, name) for name in names), None)

    def earlier(self, original: Identity) -> dict[str, str]:
        """The name for each account that this key may have taken over from, by its address."""
        kept = {} if self._is_given else self._keystore.addresses()
        names = {each: name for name, each in kept.items() if name == self.stolen_name(each)}
        return names | {original.address: self.stolen_name(original.address)}

    def is_kept_for_another(self, address: str) -> bool:
        """Whether a move set this file aside, for a stolen account other than that one."""
        own = self.identity.address if self.identity else address
        return own != address and self.name.endswith(stolen_suffix(own))

    def beside(self, new: Identity) -> "KeyFile":
        """The file for the address that the same identity has moved to on another network."""
        base = self.name.removesuffix(stolen_suffix(self.identity.address) if self.identity else "")
        name = f"{base[:16]}-{new.address[:8]}"
        other = KeyFile(name, self._home, new if self._is_given else None)
        other._model = other._model or self._model
        return other

    def prepare(self, new: Identity, genesis: Genesis) -> None:
        """Get a passphrase for the new key, so that the lack of one stops nothing halfway."""
        entry = self._model
        if not self._is_needed(new):
            return
        if (entry and entry.is_protected) or not is_local(genesis):
            why = "The new key is stored only under a passphrase"
            how = entry.unlock if entry else "passphrase"
            self._passphrase = passphrases.choose(self.name, how, why)
        else:
            self._passphrase = passphrases.from_environment()

    def store(self, new: Identity) -> None:
        """A stolen account that has moved keeps its file, under another name, for its history."""
        entry, model, keystore = self._entry, self._model, self._keystore
        if not self._is_needed(new):
            return
        if entry and entry.address != new.address:
            keystore.set_aside(self.name, self.stolen_name(entry.address))
        role, how = (model.role, model.unlock) if model else ("agent", "passphrase")
        if not passphrases.store(keystore, self.name, new, self._passphrase, role, how):
            message = f"{self.name} has just been given another key"
            raise BadInput("name_taken", message, "Run this again, with another name")

    async def bring_over(self, services: Services, stolen: str) -> Card | None:
        """Give a new address the contacts and blocks that the stolen one has in this home.

        Returns the last card that the stolen one posted from here.
        """
        chain, old = services.runtime.chain, self.identity
        directory = settings.find_store(self._home, chain.network)
        if (
            not old
            or old.address != stolen
            or chain.genesis.hash not in (stored_networks(directory, stolen))
        ):
            return None
        async with open_services(old, chain, directory, Program(SpendingLimits(0, 0), 0)) as past:
            contacts, blocked = past.contacts.all(), past.contacts.blocked()
            card = past.cards.last_posted()
        for address, name in contacts.items():
            if address != services.runtime.address and not services.contacts.is_listed(address):
                services.trust.add(address, name)
        for address in blocked.keys() - {services.runtime.address}:
            services.trust.block(address)
        return card

    def stolen_name(self, address: str) -> str:
        return self.name[:16] + stolen_suffix(address)

    def _is_needed(self, new: Identity) -> bool:
        return not self._is_given and _contents(new) != self._stored


def _contents(identity: Identity) -> object:
    return identity.address, identity.protection, {key.address for key in identity.signers}
