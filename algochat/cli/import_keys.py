"""Puts keys into the home, for `init` and `identity`."""

from collections.abc import Callable

from algochat.agent import passphrases
from algochat.cli.home import Home
from algochat.cli.phrases import Phrases
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.store.keystore import Role, Unlock

MAYBE_NOT_ITS_ACCOUNT = (
    "If the phrase came from `identity protect`, this is not its account: give the 25 words."
)


def key_from(given: Phrases) -> Identity:
    """The account of the 25 words, or else of the recovery phrase.

    Only the chain shows that a recovery phrase protects an older account, so that is not stored.
    """
    if given.recovery:
        own = given.recovery.identity()
        if not given.words or given.words.address == own.address:
            return own
    assert given.words
    return given.words


def key_kind(*, person: bool, unattended: bool, keyring: bool) -> tuple[Role, Unlock]:
    """Return whose key the options ask for, and how it is to be unlocked."""
    if unattended and not person:
        message = "--unattended is for a person's key, and an agent's always is"
        raise BadInput("usage", message, "Leave it out")
    if person and not unattended:
        if keyring:
            message = "A person's passphrase in the keyring would let any program here use the key"
            raise BadInput("usage", message, "Leave out --keyring, or add --unattended")
        return "person", "prompt"
    return "person" if person else "agent", "keyring" if keyring else "passphrase"


def store_key(
    home: Home,
    name: str,
    identity: Identity | None,
    role: Role,
    how: Unlock,
    *,
    seal: bool,
    make: Callable[[], Identity] | None = None,
) -> None:
    """Store `identity`, or a new key, which `make` may supply. Doing it again changes nothing.

    Without `seal`, the key may be a throwaway: one with no passphrase, for localnets only.
    """
    if entry := home.keystore.entry(name):
        if identity and identity.address != entry.address:
            raise BadInput("name_taken", f"{name} already has another key", "Choose another name")
        if role == "person" and entry.role != role:
            raise BadInput("name_taken", f"{name} is an agent's key", "Choose another name")
        if (role, how) != ("agent", "passphrase") and how != entry.unlock:
            message = f"The key of {name} exists, and is unlocked in another way"
            raise BadInput("name_taken", message, f"Run `algochat identity passphrase --as {name}`")
        if entry.is_protected or not seal:
            return
        role, identity = entry.role, passphrases.unlock(home.keystore, name)
    if how == "prompt" and identity:
        _refuse_less_protected_copy(home, identity)
    if seal or how != "passphrase":
        passphrase: str | None = passphrases.choose(
            name, how, "This key is stored only under a passphrase"
        )
    else:
        passphrase = passphrases.from_environment()
    if make and not identity:
        identity = make()
    if not passphrases.store(
        home.keystore, name, identity or Identity.generate(), passphrase, role, how
    ):
        store_key(home, name, identity, role, how, seal=seal)  # another process came first


def _refuse_less_protected_copy(home: Home, identity: Identity) -> None:
    for name, entry in home.keystore.entries().items():
        if entry.address == identity.address and entry.unlock != "prompt":
            message = f"This key is already here as {name}, which programs can unlock"
            raise BadInput("name_taken", message, "Give the person a key of their own")
