"""Named seeds, one JSON file each (docs/protocol.md, "On disk").

A seed is sealed under a passphrase whenever there is one. A seed without one is a throwaway, which
an agent will use only on a localnet. Where passphrases come from is not this module's concern.
"""

import re
import secrets
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from nacl.exceptions import CryptoError
from nacl.pwhash import argon2id
from nacl.secret import Aead
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from algochat.errors import BadInput
from algochat.files import explained, make_private_directory, write_private
from algochat.identity import SEED_BYTES, Identity, Protection
from algochat.wire.record import Address

Role = Literal["agent", "person"]
# Where the passphrase may come from. "passphrase" is the environment or a prompt, "keyring" is
# those and the system keyring, and "prompt" is a prompt alone.
Unlock = Literal["passphrase", "keyring", "prompt"]

_NAME = re.compile(r"[^\W_][\w.-]{0,31}")
_HOME_FIX = "Check the folder's permissions, or choose another with ALGOCHAT_HOME"
PASSES, MEMORY_BYTES = argon2id.OPSLIMIT_MODERATE, argon2id.MEMLIMIT_MODERATE


class _Stored(BaseModel):
    """The base of a key file's JSON, in which bytes are written in hex."""

    model_config = ConfigDict(
        ser_json_bytes="hex", val_json_bytes="hex", hide_input_in_errors=True, defer_build=True
    )


class _Argon2id(_Stored):
    """The parameters with which Argon2id turns a passphrase into a key."""

    salt: bytes = Field(min_length=argon2id.SALTBYTES, max_length=argon2id.SALTBYTES)
    passes: int = Field(ge=1, le=16)
    memory_bytes: int = Field(ge=1 << 13, le=1 << 32)


class Entry(_Stored):
    """One key file. Version 1 had no `role` or `unlock`, and did not normalize passphrases.

    Only a file with `recovery` or signers is of version 3. `recovery` is sealed under the seed,
    so it can be added with no passphrase, and cannot be swapped for another by someone who lacks
    the seed. The signers' seeds follow the account's own in `seed`, since a thief may have that.
    """

    version: Literal[1, 2, 3]
    address: Address
    role: Role = "agent"
    unlock: Unlock = "passphrase"
    argon2id: _Argon2id | None
    seed: bytes = Field(repr=False)
    recovery: bytes | None = Field(default=None, repr=False, exclude_if=lambda value: not value)

    @classmethod
    def seal(
        cls,
        identity: Identity,
        passphrase: str | None,
        role: Role = "agent",
        unlock: Unlock = "passphrase",
    ) -> Self:
        seed = b"".join(key.seed for key in (identity, *identity.signers))
        entry = cls(
            version=3 if identity.signers else 2,
            address=identity.address,
            role=role,
            unlock=unlock,
            argon2id=None,
            seed=seed,
        )
        if passphrase:
            salt = secrets.token_bytes(argon2id.SALTBYTES)
            entry.argon2id = _Argon2id(salt=salt, passes=PASSES, memory_bytes=MEMORY_BYTES)
            entry.seed = bytes(
                entry._box(entry.argon2id, passphrase).encrypt(seed, entry._associated_data)
            )
        return entry.with_protection(identity) if identity.protection else entry

    def with_protection(self, identity: Identity) -> Self:
        """A copy that also holds the public keys of the identity's recovery phrase."""
        sealed = bytes(_recovery_box(identity).encrypt(b"".join(identity.protection or ())))
        version = 1 if self.version == 1 else 3  # that one's seed is sealed in another way
        return self.model_copy(update={"version": version, "recovery": sealed})

    @property
    def is_protected(self) -> bool:
        return self.argon2id is not None

    @property
    def has_signers(self) -> bool:
        sealing = Aead.NONCE_SIZE + Aead.MACBYTES if self.argon2id else 0
        return len(self.seed) > SEED_BYTES + sealing

    @property
    def keyring_name(self) -> str:
        """The name of its passphrase in the system keyring.

        The name includes the salt, so sealing a key again never overwrites the old passphrase.
        """
        return f"{self.address}/{self.argon2id.salt.hex() if self.argon2id else ''}"

    def open(self, passphrase: str) -> bytes | None:
        """The seeds, or None if the passphrase is wrong or the file's other fields were edited."""
        if self.argon2id is None:
            return self.seed
        try:
            return self._box(self.argon2id, passphrase).decrypt(self.seed, self._associated_data)
        except CryptoError:
            return None

    @property
    def _associated_data(self) -> bytes:
        terms = () if self.version == 1 else (self.role, self.unlock)
        return " ".join((self.address, *terms)).encode()

    def _box(self, lock: _Argon2id, passphrase: str) -> Aead:
        if self.version > 1:  # keyboards differ in how they send an accent
            passphrase = unicodedata.normalize("NFC", passphrase)
        secret = passphrase.encode(errors="surrogateescape")
        return Aead(argon2id.kdf(Aead.KEY_SIZE, secret, lock.salt, lock.passes, lock.memory_bytes))


def _recovery_box(identity: Identity) -> Aead:
    return Aead(identity.secret(b"key-file"))


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and len(text.encode()) <= 64


def stolen_suffix(address: str) -> str:
    """How the name ends under which a move keeps that account's key."""
    return f"-stolen-{address[:8]}"


def parse_name(name: str) -> str:
    if not is_name(name):
        message = "A name is up to 32 letters, digits, dots, hyphens and underscores"
        raise BadInput("bad_name", message, 'Use one such as "alice" or "reviewer-2"')
    return name


class Keystore:
    """The key files in a home's `identities` folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._directory = home / "identities"
        self.unlocked: dict[str, Identity] = {}  # so that nobody is asked twice

    def entries(self) -> dict[str, Entry]:
        """Each name's file. This needs no passphrase."""
        names = sorted(path.stem for path in self._directory.glob("*.json") if is_name(path.stem))
        return {name: entry for name in names if (entry := self.entry(name))}

    def addresses(self) -> dict[str, str]:
        return {name: entry.address for name, entry in self.entries().items()}

    def entry(self, name: str) -> Entry | None:
        path = self._path(name)
        with explained(f"read {path}", _HOME_FIX):
            try:
                return Entry.model_validate_json(path.read_bytes())
            except FileNotFoundError:
                if path.is_symlink():  # to a key on a disk that is not there: the name is taken
                    raise
                return None
            except ValidationError:
                raise self._damaged(name) from None

    def load(self, name: str, passphrase: str | None) -> Identity | None:
        entry = self.entry(name)
        return self.open(name, entry, passphrase) if entry else None

    def open(self, name: str, entry: Entry, passphrase: str | None) -> Identity:
        if entry.is_protected and not passphrase:
            message = f"The key of {name} is protected by a passphrase"
            raise BadInput("passphrase_needed", message, "Set ALGOCHAT_PASSPHRASE")
        if (seeds := entry.open(passphrase or "")) is None:
            message = f"The passphrase does not unlock the key of {name}"
            fix = "Check it, or import the 25 words under another name"
            raise BadInput("wrong_passphrase", message, fix)
        starts = range(0, 0 if len(seeds) % SEED_BYTES else len(seeds), SEED_BYTES)
        held = [Identity(seeds[start : start + SEED_BYTES]) for start in starts]
        if not held or (identity := held[0]).address != entry.address:
            raise self._damaged(name)
        identity.signers = tuple(held[1:])
        if entry.recovery:
            try:
                keys = _recovery_box(identity).decrypt(entry.recovery)
            except CryptoError:
                raise self._damaged(name) from None
            identity.protection = Protection(keys[:-32], keys[-32:])
        return identity

    def add(self, name: str, identity: Identity, passphrase: str | None) -> bool:
        """Store an agent's seed, unless the name is taken."""
        return self.write(name, Entry.seal(identity, passphrase))

    def protect(self, name: str, identity: Identity) -> None:
        """Add the identity's `protection` to its file, if it has one. This needs no passphrase."""
        if (entry := self.entry(name)) and entry.address == identity.address:
            self.write(name, entry.with_protection(identity), reseal=True)

    def write(self, name: str, entry: Entry, *, reseal: bool = False) -> bool:
        """Write a key file, and return False if the name is taken.

        With `reseal` it replaces a file of the same address. Another key is never replaced.
        """
        if reseal and (old := self.entry(name)) and old.address != entry.address:
            return False
        with explained(f"write to {self._directory}", _HOME_FIX):
            make_private_directory(self._directory)
            with suppress(FileExistsError):
                data = entry.model_dump_json(indent=2).encode()
                write_private(self._path(name), data, replace=reseal)
                return True
        return False

    def set_aside(self, name: str, new_name: str) -> None:
        """Give a key another name, so that its own is free."""
        with explained(f"write to {self._directory}", _HOME_FIX):
            self._path(name).replace(self._path(new_name))
        self.unlocked.pop(name, None)

    def _path(self, name: str) -> Path:
        return self._directory / f"{parse_name(name)}.json"

    def _damaged(self, name: str) -> BadInput:
        message = f"{self._path(name)} is damaged, or was written by a newer release"
        fix = "Upgrade algochat, or move the file away and import the 25 words"
        return BadInput("bad_keystore", message, fix)
