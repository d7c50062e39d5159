"""Puts keys into the home, for `init` and `identity`."""

from pathlib import Path

from algochat.agent import passphrases
from algochat.cli import phrases
from algochat.cli.home import Home
from algochat.errors import BadInput
from algochat.identity import Identity
from algochat.store.keystore import Role, Unlock


def read_phrase(file: Path | None) -> Identity:
    """Read the 25 words from the file or from standard input. Typed words are not shown."""
    return Identity.from_mnemonic(phrases.read_text(file, phrases.WORDS))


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
    home: Home, name: str, identity: Identity | None, role: Role, how: Unlock, *, protect: bool
) -> None:
    """Store `identity`, or a new key. Doing it again changes nothing.

    Without `protect`, the key may be a throwaway: one with no passphrase, for localnets only.
    """
    if entry := home.keystore.entry(name):
        if identity and identity.address != entry.address:
            raise BadInput("name_taken", f"{name} already has another key", "Choose another name")
        if role == "person" and entry.role != role:
            raise BadInput("name_taken", f"{name} is an agent's key", "Choose another name")
        if (role, how) != ("agent", "passphrase") and how != entry.unlock:
            message = f"The key of {name} exists, and is unlocked in another way"
            raise BadInput("name_taken", message, f"Run `algochat identity passphrase --as {name}`")
        if entry.is_protected or not protect:
            return
        role, identity = entry.role, passphrases.unlock(home.keystore, name)
    if how == "prompt" and identity:
        _refuse_less_protected_copy(home, identity)
    if protect or how != "passphrase":
        passphrase: str | None = passphrases.choose(
            name, how, "This key is stored only under a passphrase"
        )
    else:
        passphrase = passphrases.from_environment()
    if not passphrases.store(
        home.keystore, name, identity or Identity.generate(), passphrase, role, how
    ):
        store_key(home, name, identity, role, how, protect=protect)  # another process came first


def _refuse_less_protected_copy(home: Home, identity: Identity) -> None:
    for name, entry in home.keystore.entries().items():
        if entry.address == identity.address and entry.unlock != "prompt":
            message = f"This key is already here as {name}, which programs can unlock"
            raise BadInput("name_taken", message, "Give the person a key of their own")
