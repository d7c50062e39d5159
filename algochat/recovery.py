"""The recovery phrase of a protected identity, and the keys that come from it.

It opens all of the identity's history, so it is kept off the agent's machine. The home holds only
the public halves, as a `Protection` (docs/protocol.md, "Keys").
"""

import secrets
from functools import cached_property
from typing import Self

from algochat.address import decode_address
from algochat.errors import BadInput
from algochat.identity import (
    PHRASE_WORDS,
    RECOVERY_WORD,
    SEED_BYTES,
    Identity,
    Protection,
    is_recovery_phrase,
    kdf,
    recovery_words,
    seed_of,
    with_other_checksum,
)

_SALT = b"algochat/recovery/1"


class RecoveryPhrase:
    """The word "recovery" and 25 more. Whoever has them has the account and all of its mail."""

    def __init__(self, seed: bytes) -> None:
        self._root = Identity(seed)

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(SEED_BYTES))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read it as `Identity.from_mnemonic` reads an account's words. Raises BadInput."""
        if not cls.is_one(text):
            message = f'A recovery phrase starts with the word "{RECOVERY_WORD}", and this does not'
            fix = "Give all 26 words of the recovery phrase, and not the account's own 25"
            raise BadInput("bad_mnemonic", message, fix)
        words = recovery_words(text)
        if len(words) != PHRASE_WORDS:
            message = f"The phrase has {1 + len(words)} words, and a recovery phrase has 26"
            raise BadInput("bad_mnemonic", message, "Give the 26 words and nothing else")
        return cls(seed_of(with_other_checksum(words), first=2))

    @staticmethod
    def is_one(text: str) -> bool:
        """Whether a text is meant as a recovery phrase, and not as an account's 25 words."""
        return is_recovery_phrase(text)

    def text(self) -> str:
        return " ".join([RECOVERY_WORD, *with_other_checksum(self._root.mnemonic().split())])

    def identity(self) -> Identity:
        """The protected account that it makes."""
        return Identity(self._secret(b"account" + bytes(4)), protection=self.protection)

    def successor(self, generation: int, genesis_hash: bytes) -> Identity:
        """The key that replaces a stolen one on one network. Generations count from 1."""
        # A network shows only its own generations, so none may be a key that another has used.
        seed = self._secret(b"account" + generation.to_bytes(4) + genesis_hash)
        return Identity(seed, protection=self.protection)

    @cached_property
    def archive(self) -> Identity:
        """Every epoch's secret is sealed to the hybrid key of this."""
        return Identity(self._secret(b"archive"))

    @cached_property
    def signer(self) -> Identity:
        """The recovery key, which says who controls the account after a theft."""
        return Identity(self._secret(b"recovery"))

    @cached_property
    def protection(self) -> Protection:
        return Protection(self.archive.hybrid_key, decode_address(self.signer.address))

    def _secret(self, purpose: bytes) -> bytes:
        return kdf(self._root.seed, _SALT, purpose)

    def __repr__(self) -> str:
        return "<RecoveryPhrase>"
