"""The checks on a `pqsig`: a Falcon-1024 signature, with the key that its address is a hash of."""

from collections.abc import Sequence

from nacl.bindings import crypto_core_ed25519_add
from nacl.exceptions import CryptoError

from localnet.ledger.encoding import Fields, digest, encode_address
from localnet.ledger.refusal import Refusal
from localnet.ledger.transaction import Transaction

_SCHEME = b"f1"
_INVALID = "invalid falcon-1024 signature"


def check_addresses(group: Sequence[Transaction]) -> None:
    """Refuse a Falcon address for which an Ed25519 key could sign too.

    This is a precaution of algod's API, which a client may skip. Consensus allows such an address.
    """
    for index, txn in enumerate(group):
        proof = txn.signed.get("pqsig", ())
        if "pk" in proof and _is_curve_point(address := _address(proof)):
            raise Refusal(
                f"transaction {index}: pq signature authorizer address {encode_address(address)} "
                "is an Edwards25519 curve point (non PQ-compliant)"
            )


def falcon_flaw(txn: Transaction) -> str | None:
    from algorand_falcon import InvalidSignature, falcon1024  # few chains need it

    proof = txn.signed["pqsig"]
    if proof.get("sch") != _SCHEME:
        return "pq signature scheme not supported"
    if (address := _address(proof)) != txn.authorizer:
        derived, expected = encode_address(address), encode_address(txn.authorizer)
        return f"pq signature authorizer mismatch: derived {derived}, expected {expected}"
    if "sig" not in proof:
        return "pq signature is empty"
    if len(key := proof.get("pk", b"")) != falcon1024.PUBLIC_KEY_SIZE:
        return f"{_INVALID}: public key size {len(key)}, want {falcon1024.PUBLIC_KEY_SIZE}"
    try:
        falcon1024.Verifier(key).verify(txn.message, proof["sig"])
    except InvalidSignature as error:
        code = -4 if "BADSIG" in str(error) else -3  # the C library's: wrong, or malformed
        return f"{_INVALID}: error code {code}: falcon verify failed"
    return None


def _address(proof: Fields) -> bytes:
    salt = bytes([proof.get("slt", 0)])
    return digest(b"PQA" + proof.get("sch", bytes(2)) + salt + proof.get("pk", b""))


def _is_curve_point(address: bytes) -> bool:
    """libsodium adds any points of the curve. Its own test also wants the main subgroup."""
    try:
        crypto_core_ed25519_add(address, address)
    except CryptoError:
        return False
    return True
