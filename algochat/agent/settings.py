"""Fills in what an Agent was not told, from ALGOCHAT_* variables and the keystore."""

import os
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from platformdirs import user_data_path

from algochat.agent import passphrases
from algochat.chain.network import Network, NetworkLike
from algochat.errors import BadInput
from algochat.files import expand, read_text
from algochat.identity import Identity
from algochat.own_files import own_files
from algochat.store.keystore import Keystore
from algochat.units import parse_duration

_MAX_PHRASE_FILE_BYTES = 64 * 1024
_NAMES_SHOWN = 10


def variable(name: str) -> str | None:
    """The value of ALGOCHAT_`name`, or None if it is unset or empty."""
    return os.environ.get(f"ALGOCHAT_{name}") or None


def find_network(network: str | NetworkLike | None) -> Network:
    found = Network.of(network or variable("NETWORK"), variable("TOKEN"))
    if found.state_dir:
        own_files.homes.add(Path(found.state_dir).absolute())
    return found


def poll_seconds(poll: str | timedelta | None) -> int | None:
    """The time between an idle agent's searches for mail, or None for the default."""
    chosen = variable("POLL") if poll is None else poll
    try:
        return None if chosen is None else parse_duration(chosen)
    except BadInput as error:
        source = "ALGOCHAT_POLL" if poll is None else "poll"
        raise BadInput(error.code, f"{source}: {error.message}", error.fix) from None


def chosen_home(home: str | os.PathLike[str] | None) -> Path | None:
    """The home that the caller or the environment names, or None to use the default."""
    home = home or variable("HOME")
    return expand(home) if home else None


def find_home(home: str | os.PathLike[str] | None) -> Path:
    found = chosen_home(home) or user_data_path("algochat", appauthor=False)
    own_files.homes.add(found.absolute())
    return found


def find_store(home: str | os.PathLike[str] | None, network: Network) -> Path:
    """The folder for an agent's state. A localnet may have its own, which goes when it does."""
    return chosen_home(home) or network.state_dir or find_home(None)


def identity_from_environment() -> Identity | None:
    phrase, path = variable("MNEMONIC"), variable("MNEMONIC_FILE")
    if phrase and path:
        message = "Both ALGOCHAT_MNEMONIC and ALGOCHAT_MNEMONIC_FILE are set"
        raise BadInput("bad_settings", message, "Unset one of them")
    if path:
        return Identity.from_mnemonic(read_phrase_text(expand(path)))
    return Identity.from_mnemonic(phrase) if phrase else None


def read_phrase_text(path: Path) -> str:
    own_files.secrets.add(path.absolute())
    return read_text(path, "the phrase file", _MAX_PHRASE_FILE_BYTES)


def require_key(keystore: Keystore, name: str) -> None:
    """Raises BadInput unless the name has a stored key."""
    if keystore.entry(name) is None:
        others = ", ".join(list(keystore.entries())[:_NAMES_SHOWN])
        fix = f"Use one of: {others}. Or run" if others else "Check the home, or run"
        message = f"The home {keystore.home} has no agent called {name}"
        raise BadInput("no_agent", message, f"{fix} `algochat init {name}`")


def stored_identity(keystore: Keystore, name: str) -> Identity:
    """The name's key, which is made now if there is none."""
    while (identity := passphrases.unlock(keystore, name)) is None:
        if keystore.add(name, identity := Identity.generate(), passphrases.from_environment()):
            break
    return identity


def key_of_home(keystore: Keystore, account: str, address: str) -> Identity | None:
    """The key with this address, if it is an agent's, or a signer in the account's own file.

    Nobody is asked for a passphrase, since this may be called while an agent runs.
    """
    for name, entry in keystore.entries().items():
        if entry.address == account or (entry.address == address and entry.role == "agent"):
            with suppress(BadInput):
                stored = keystore.load(name, passphrases.without_asking(entry))
                if key := stored and stored.key_for(address):
                    return key
    return None


def require_passphrase(keystore: Keystore, name: str, network_id: str) -> None:
    """Make sure that a stored key has a passphrase, as it must on any network but a localnet.

    An unprotected key is sealed, and a missing one is made. Raises BadInput if no passphrase can be
    had.
    """
    while not ((entry := keystore.entry(name)) and entry.is_protected):
        why = f"The key of {name} would lie on disk unprotected, and {network_id} is no localnet"
        passphrase = passphrases.choose(name, "passphrase", why)
        identity = passphrases.unlock(keystore, name) or Identity.generate()
        if not passphrases.store(
            keystore, name, identity, passphrase, entry.role if entry else "agent"
        ):
            keystore.unlocked.pop(name, None)  # another process has just made this name
