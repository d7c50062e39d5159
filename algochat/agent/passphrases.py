"""Where the passphrases of stored keys come from: the environment, the keyring or a prompt.

A person's key is unlocked only from a prompt. An agent with a shell in the same home can read the
environment, the keyring and every file, so the passphrase must be in none of them.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from algochat import terminal
from algochat.agent import keyring
from algochat.errors import BadInput
from algochat.files import expand, read_text
from algochat.identity import Identity
from algochat.own_files import own_files
from algochat.store.keystore import Entry, Keystore, Role, Unlock

_ATTEMPTS = 3
_SHORTEST_FOR_A_PERSON = 8  # characters: whoever can read the file can try guesses at it
_MAX_PASSPHRASE_BYTES = 4096
_SET_ONE = "Set ALGOCHAT_PASSPHRASE or ALGOCHAT_PASSPHRASE_FILE, or run this at a terminal"
_WAS_A_THROWAWAY = (
    "{name} was a throwaway, so its key has lain on this disk unsealed, and its 25 words open all "
    "of its mail. For forward secrecy, run `algochat identity protect --as {name}`."
)


def from_environment() -> str | None:
    passphrase, path = (os.environ.get(f"ALGOCHAT_PASSPHRASE{end}") for end in ("", "_FILE"))
    if passphrase and path:
        message = "Both ALGOCHAT_PASSPHRASE and ALGOCHAT_PASSPHRASE_FILE are set"
        raise BadInput("bad_settings", message, "Unset one of them")
    return read_passphrase(expand(path)) if path else passphrase or None


def read_passphrase(path: Path) -> str:
    own_files.secrets.add(path.absolute())
    text = read_text(path, "the passphrase file", _MAX_PASSPHRASE_BYTES)
    match [line for line in text.splitlines() if line.strip()]:
        case [passphrase] if passphrase == passphrase.strip():
            return passphrase
        case [_]:
            message = "The passphrase file has spaces at an end, which may or may not be meant"
            raise BadInput("bad_file", message, "Remove them, or use ALGOCHAT_PASSPHRASE")
        case lines:
            message = f"The passphrase file has {len(lines)} lines"
            raise BadInput("bad_file", message, "Put the passphrase alone on one line")


def unlock(keystore: Keystore, name: str) -> Identity | None:
    """The stored key, if there is one. Raises BadInput if no passphrase opens it."""
    if name in keystore.unlocked or (entry := keystore.entry(name)) is None:
        return keystore.unlocked.get(name)
    failure = _locked(name, entry)
    for passphrase in _passphrases(name, entry):
        try:
            if identity := keystore.load(name, passphrase):
                return keystore.unlocked.setdefault(name, identity)
        except BadInput as error:
            if error.code != "wrong_passphrase":
                raise
            failure = error
    raise failure


def without_asking(entry: Entry) -> str | None:
    """A key's passphrase, if the environment or the keyring may give it."""
    if entry.unlock == "keyring":
        return keyring.get(entry.keyring_name)
    return from_environment() if entry.unlock == "passphrase" else None


def choose(name: str, how: Unlock, why: str) -> str:
    """A passphrase for sealing a key, from the environment or a prompt.

    If there is none, this raises BadInput with `why`, the reason that one is needed.
    """
    if how != "prompt" and (passphrase := from_environment()):
        return passphrase
    return ask_for_new(name, how, why, _SET_ONE)


def ask_for_new(name: str, how: Unlock, why: str, fix: str) -> str:
    """Prompt twice for a new passphrase. Raises BadInput if nobody gives one that will do."""
    if how == "prompt":
        why = "A person's key takes its passphrase from a prompt alone"
        fix = "Run this at a terminal, or pass --unattended to let programs here use the key"
    for _ in range(_ATTEMPTS if terminal.is_attended() else 0):
        passphrase = terminal.ask(f"New passphrase for {name}:", fix=fix, secret=True)
        if not passphrase:
            why = "A passphrase cannot be empty"
        elif how == "prompt" and len(passphrase) < _SHORTEST_FOR_A_PERSON:
            why = f"A person's passphrase has at least {_SHORTEST_FOR_A_PERSON} characters"
        elif how == "prompt" and passphrase == from_environment():
            why = "That passphrase is in the environment, where agents can read it"
        elif passphrase != terminal.ask("Once more:", fix=fix, secret=True):
            why = "The two passphrases differ"
        else:
            return passphrase
        terminal.warn(f"{why}.")
        fix = "Run this again"
    raise BadInput("passphrase_needed", why, fix)


def store(
    keystore: Keystore,
    name: str,
    identity: Identity,
    passphrase: str | None,
    role: Role = "agent",
    how: Unlock = "passphrase",
) -> bool:
    """Store a key, or seal it anew. False if the name belongs to another key.

    The keyring is written first and cleared last, so that a crash leaves a key that opens.
    """
    old, new = keystore.entry(name), Entry.seal(identity, passphrase, role, how)
    if how == "keyring" and passphrase:
        keyring.put(new.keyring_name, passphrase)
    written = keystore.write(name, new, reseal=old is not None)
    if written:
        keystore.unlocked[name] = identity
    was_throwaway = old and not (old.is_protected or old.recovery)
    if written and passphrase and was_throwaway and terminal.is_attended():
        terminal.warn(_WAS_A_THROWAWAY.format(name=name))
    if (stale := old if written else new) and stale.unlock == "keyring":
        with suppress(BadInput):  # a passphrase left in the keyring opens no file
            keyring.delete(stale.keyring_name)
    return written


def reseal(keystore: Keystore, name: str, identity: Identity) -> None:
    """Store a key again, as it has a new signer. That takes a passphrase, if it has one."""
    if (entry := keystore.entry(name)) and entry.address == identity.address:
        why = f"The key of {name} has a new signer, which is stored under its passphrase"
        known = without_asking(entry) if entry.is_protected else None
        passphrase = known or (choose(name, entry.unlock, why) if entry.is_protected else None)
        store(keystore, name, identity, passphrase, entry.role, entry.unlock)


def _passphrases(name: str, entry: Entry) -> Iterator[str | None]:
    """Yield the passphrases to try. Each source is asked only after the one before has failed."""
    if not entry.is_protected:
        yield None
    if entry.unlock != "prompt" and (passphrase := from_environment()):
        yield passphrase
    if entry.unlock == "keyring":
        try:
            if passphrase := keyring.get(entry.keyring_name):
                yield passphrase
        except BadInput as error:
            if not terminal.is_attended():
                raise
            terminal.warn(f"{error.message}.")
    for attempt in range(_ATTEMPTS if terminal.is_attended() else 0):
        if attempt:
            terminal.warn("That is not it.")
        fix = _locked(name, entry).fix
        if passphrase := terminal.ask(f"Passphrase for {name}:", fix=fix, secret=True):
            yield passphrase


def _locked(name: str, entry: Entry) -> BadInput:
    if entry.unlock != "prompt":
        return BadInput("passphrase_needed", f"The key of {name} has a passphrase", _SET_ONE)
    return BadInput(
        "person_needed",
        f"The key of {name} is a person's, and only a prompt unlocks it",
        f"Have {name} run this at a terminal",
    )
