"""One seed, and every key that comes from it (docs/protocol.md, "Keys")."""

import base64
import re
import secrets
import unicodedata
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Self

from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from nacl.signing import SigningKey

from algochat.address import encode_address
from algochat.errors import BadInput

SEED_BYTES = 32
PHRASE_WORDS = 25
# A recovery phrase is this word and 25 more, with another checksum than an account's. So no wallet
# takes it for an account's phrase, even if the first word was dropped as a label.
RECOVERY_WORD = "recovery"
_BIP39_WORDS = (12, 15, 18, 21, 24)
_WORD = r"[^\W\d_]+"
# Soft hyphens, joiners, direction marks and a terminal's colours.
_INVISIBLE = re.compile(r"[\u00ad\u200c-\u200f\u2060]|\x1b\[[\d;]*m")
_SALT = b"algochat/1"


def kdf(secret: bytes, salt: bytes, info: bytes, length: int = 32) -> bytes:
    """Derive a key with HKDF-SHA-256."""
    return HKDF(hashes.SHA256(), length, salt, info).derive(secret)


class Protection(NamedTuple):
    """The public keys of a recovery phrase."""

    archive_key: bytes  # hybrid. Each epoch's secret is sealed to it.
    recovery_key: bytes  # Ed25519


class Identity:
    """An Algorand account and its encryption keys. Only the address is ever shown.

    An account that was rekeyed is signed for by another key. Its address and its encryption keys
    still come from its own seed.
    """

    def __init__(self, seed: bytes, *, protection: Protection | None = None) -> None:
        if not isinstance(seed, bytes) or len(seed) != SEED_BYTES:
            fix = "Pass 32 bytes, or use Identity.from_mnemonic for the 25 words"
            raise BadInput("bad_seed", "A seed is exactly 32 bytes", fix)
        self._key = SigningKey(seed)
        self.address = encode_address(bytes(self._key.verify_key))
        self.protection = protection
        self.signers: tuple[Identity, ...] = ()  # other keys that may sign for the account
        self._signer: Identity | None = None

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(SEED_BYTES))

    @classmethod
    def from_seed(cls, seed: bytes) -> Self:
        return cls(seed)

    @classmethod
    def from_mnemonic(cls, text: str) -> Self:
        """Read Algorand's 25 words, in any case and with any numbering or punctuation between."""
        return cls(_read_phrase(text))

    def mnemonic(self) -> str:
        """The 25 words. Whoever has them has the funds and the whole history."""
        from algosdk import mnemonic  # slow to import, and seldom needed

        return str(mnemonic.from_private_key(base64.b64encode(self.seed)))

    def derive(self, label: str) -> Self:
        """Another identity, always the same for this label, that reveals nothing of this one."""
        return type(self)(self.secret(b"derive:" + unicodedata.normalize("NFC", label).encode()))

    def with_signer(self, key: "Identity") -> Self:
        """This account, with a key that it was rekeyed to. An agent uses it where that is so."""
        both = type(self)(self.seed, protection=self.protection)
        others = (each for each in self.signers if each.address != key.address)
        both.signers, both.signer = (*others, key), key
        return both

    @property
    def signer(self) -> "Identity":
        """The key that signs its transactions, grants, revocations and approvals."""
        return self._signer or self

    @signer.setter
    def signer(self, key: "Identity") -> None:
        self._signer = None if key.address == self.address else key

    def key_for(self, address: str) -> "Identity | None":
        """The key with that address, if it is the account's own or one of its signers."""
        keys = (self, self.signer, *self.signers)
        return next((key for key in keys if key.address == address), None)

    @property
    def seed(self) -> bytes:
        return bytes(self._key)

    def secret(self, purpose: bytes, length: int = 32) -> bytes:
        """Key material that serves one purpose only."""
        return kdf(self.seed, _SALT, purpose, length)

    def sign(self, message: bytes) -> bytes:
        """Sign with the seed's own key. The caller adds the prefix that says what kind it is."""
        return self._key.sign(message).signature

    @cached_property
    def classic_private_key(self) -> X25519PrivateKey:
        secret = kdf(self.seed, b"AlgoChat-v1-encryption", b"x25519-key")
        return X25519PrivateKey.from_private_bytes(secret)

    @cached_property
    def classic_key(self) -> bytes:
        """The public X25519 key that every AlgoChat client derives from this seed."""
        return self.classic_private_key.public_key().public_bytes_raw()

    @cached_property
    def kem_private_key(self) -> MLKEM768PrivateKey:
        halves = (kdf(self.seed, b"AlgoChat-v1-mlkem768", b"mlkem768-" + h) for h in (b"d", b"z"))
        return MLKEM768PrivateKey.from_seed_bytes(b"".join(halves))

    @cached_property
    def kem_key(self) -> bytes:
        """The public ML-KEM-768 key that every AlgoChat 1.6 client derives. It is not a card's."""
        return self.kem_private_key.public_key().public_bytes_raw()

    @cached_property
    def hybrid_private_key(self) -> hpke.MLKEM768X25519PrivateKey:
        return hpke.MLKEM768X25519PrivateKey(*self._hybrid_halves())

    @cached_property
    def hybrid_key(self) -> bytes:
        """The public ML-KEM-768 key followed by the public X25519 key."""
        return b"".join(half.public_key().public_bytes_raw() for half in self._hybrid_halves())

    def _hybrid_halves(self) -> tuple[MLKEM768PrivateKey, X25519PrivateKey]:
        return (
            MLKEM768PrivateKey.from_seed_bytes(self.secret(b"hybrid-mlkem768", 64)),
            X25519PrivateKey.from_private_bytes(self.secret(b"hybrid-x25519")),
        )

    def __repr__(self) -> str:
        return f"<Identity {self.address}>"


def phrase_words(text: str, count: int = PHRASE_WORDS) -> list[str]:
    """The words in their order, from a phrase as it comes out of a wallet, a note or a page."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).lower()
    # Wallets show numbered columns, which are copied row by row.
    numbered = sorted((int(n), word) for n, word in re.findall(rf"(\d\d?)\W{{0,8}}({_WORD})", text))
    if [number for number, _ in numbered] == list(range(1, count + 1)):
        return [word for _, word in numbered]
    # A label, as in "Recovery phrase: ..." or "MNEMONIC=...", is no part of it.
    return re.findall(_WORD, re.sub(r"\A\s*[^\n:=]{1,40}[:=](?=[^:=]*\Z)", "", text))


def recovery_words(text: str) -> list[str]:
    """The words of a recovery phrase that follow its first, which may have been left out."""
    words = phrase_words(text, 1 + PHRASE_WORDS)
    return words[1:] if _is_marked(words) else phrase_words(text)


def _is_marked(words: list[str]) -> bool:
    """The marker's first four letters also stand for "record", so they count only among 26."""
    is_whole = len(words) == 1 + PHRASE_WORDS
    return words[:1] == [RECOVERY_WORD] or (is_whole and words[0] == RECOVERY_WORD[:4])


def is_recovery_phrase(text: str) -> bool:
    """Whether a text is meant as a recovery phrase, going by its first word or its checksum."""
    with suppress(BadInput):  # a wallet may head its numbered words "Recovery phrase"
        if len(words := phrase_words(text)) == PHRASE_WORDS and seed_of(words):
            return False
    if _is_marked(phrase_words(text, 1 + PHRASE_WORDS)):
        return True
    with suppress(BadInput):
        words = recovery_words(text)
        return len(words) == PHRASE_WORDS and bool(seed_of(with_other_checksum(words)))
    return False


def with_other_checksum(words: list[str]) -> list[str]:
    """Turn an account's 25 words into those of a recovery phrase, or back."""
    from algosdk import mnemonic  # slow to import, and seldom needed

    if (index := mnemonic.word_to_index.get(words[-1])) is None:
        return words
    return [*words[:-1], mnemonic.index_to_word[index ^ 1024]]


def _read_phrase(text: str) -> bytes:
    words = phrase_words(text)
    if is_recovery_phrase(text):
        message = "This is a recovery phrase, and not an account's 25 words"
        fix = "Restore with `algochat init NAME --phrase-file FILE`, or with Agent's `recovery`"
        raise BadInput("bad_mnemonic", message, fix)
    if len(words) != PHRASE_WORDS:
        fix = "Give the 25 words and nothing else"
        if len(words) in _BIP39_WORDS:
            fix = (
                "Check for missing words. A wallet's HD account has a BIP-39 phrase of 12 to 24 "
                "words and no 25 to export, so make a new key here and fund it from the wallet"
            )
        message = f"The phrase has {len(words)} words, and an Algorand account has 25"
        raise BadInput("bad_mnemonic", message, fix)
    return seed_of(words)


def seed_of(words: list[str], first: int = 1) -> bytes:
    """The seed that 25 words spell. `first` is the first one's position in the whole phrase."""
    from algosdk import error, mnemonic  # slow to import, and seldom needed

    for position, word in enumerate(words, first):
        if word not in mnemonic.word_to_index:
            message = f"Word {position} of the phrase is not in Algorand's word list"
            raise BadInput("bad_mnemonic", message, "Check its spelling")
    try:
        return base64.b64decode(mnemonic.to_private_key(" ".join(words)))[:SEED_BYTES]
    except error.WrongChecksumError:
        fix = "Look for a wrong word, or two words out of order"
        raise BadInput("bad_mnemonic", "The phrase fails its checksum", fix) from None
