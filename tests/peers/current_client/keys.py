"""An account's keys, and the primitives that every format uses."""

import base64
import hashlib

from algorand_falcon import falcon1024
from algosdk import encoding
from algosdk.atomic_transaction_composer import AccountTransactionSigner
from algosdk.signer import Falcon1024AlgorandSigner
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


class Keys:
    """All that a 32-byte seed gives. `x` is the X25519 public key, and `ek` the ML-KEM one."""

    def __init__(self, seed, *, falcon=False):
        self.seed, self.falcon = seed, falcon
        self.x_private = X25519PrivateKey.from_private_bytes(
            kdf(seed, b"AlgoChat-v1-encryption", b"x25519-key")
        )
        d, z = (kdf(seed, b"AlgoChat-v1-mlkem768", i) for i in (b"mlkem768-d", b"mlkem768-z"))
        self.kem_private = MLKEM768PrivateKey.from_seed_bytes(d + z)
        self.x = self.x_private.public_key().public_bytes_raw()
        self.ek = self.kem_private.public_key().public_bytes_raw()
        ed25519 = Ed25519PrivateKey.from_private_bytes(seed)
        self.sign = ed25519.sign
        if falcon:
            key = falcon1024.Signer.generate(encoding.checksum(b"PQKf1" + seed))
            self.signer = Falcon1024AlgorandSigner(key.public_key, key.sign)
            self.address = self.signer.address
        else:
            public = ed25519.public_key().public_bytes_raw()
            self.signer = AccountTransactionSigner(base64.b64encode(seed + public).decode())
            self.address = encoding.encode_address(public)


def signed_by(address, message, signature):
    try:
        Ed25519PublicKey.from_public_bytes(raw(address)).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def exchange(private, public):
    return private.exchange(X25519PublicKey.from_public_bytes(public))


def kdf(secret, salt, info):
    return HKDF(SHA256(), 32, salt, info).derive(secret)


def sha(data):
    return hashlib.sha256(data).digest()


def encrypt(key, nonce, plaintext, associated):
    return ChaCha20Poly1305(key).encrypt(nonce, plaintext, associated)


def decrypt(key, nonce, ciphertext, associated):
    """Raises ValueError, as all of this package does for a note that it cannot read."""
    try:
        return ChaCha20Poly1305(key).decrypt(nonce, ciphertext, associated)
    except InvalidTag:
        raise ValueError("the note does not open") from None


def raw(name):
    """The 32 bytes of an address or a transaction id."""
    return base64.b32decode(name + "=" * (-len(name) % 8))[:32]


def txid_of(data):
    return base64.b32encode(data).decode().rstrip("=")


def cut(data, *sizes):
    """Fields of these sizes, and then the rest."""
    if len(data) < sum(sizes):
        raise ValueError("the note is too short")
    fields = []
    for size in sizes:
        fields.append(data[:size])
        data = data[size:]
    return *fields, data
