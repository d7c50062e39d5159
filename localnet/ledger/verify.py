"""The checks on a group that need no state: form, membership and signatures."""

from collections.abc import Sequence
from typing import NewType

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from localnet.ledger.consensus import Consensus
from localnet.ledger.decoding import BODIES
from localnet.ledger.encoding import (
    ZERO_ADDRESS,
    Fields,
    digest,
    encode_address,
    encode_id,
    pack,
    text_bytes,
)
from localnet.ledger.falcon import falcon_flaw
from localnet.ledger.refusal import Refusal, invalid
from localnet.ledger.transaction import Transaction, signing_bytes

VerifiedGroup = NewType("VerifiedGroup", tuple[Transaction, ...])

# For each type, the fields that belong to another, and to which.
_FOREIGN = {
    name: {key: other for other, body in BODIES.items() if other != name for key in body}
    for name in BODIES
}


def verify_group(group: Sequence[Transaction], consensus: Consensus) -> VerifiedGroup:
    """Raises `Refusal`. Signatures come last, as they cost more than all the rest."""
    for txn in group:
        if flaw := _body_flaw(txn, consensus) or _flaw(txn, consensus):
            raise invalid(txn.id, flaw)
    _check_membership(group)
    for txn in group:
        if flaw := _signing_flaw(txn, consensus):
            raise invalid(txn.id, flaw)
    for txn in group:
        _check_signatures(txn)
    return VerifiedGroup(tuple(group))


def _body_flaw(txn: Transaction, consensus: Consensus) -> str | None:
    fields, foreign = txn.fields, _FOREIGN[txn.type]
    if misplaced := fields.keys() & foreign.keys():
        return (
            f"transaction of type {txn.type} has non-zero fields for type {foreign[min(misplaced)]}"
        )
    match txn.type:
        case "pay" if fields.get("close", ZERO_ADDRESS) == txn.sender:
            return f"transaction cannot close account to its sender {encode_address(txn.sender)}"
        case "acfg":
            return _asset_flaw(fields.get("apar", {}), consensus)
        case "axfer" if "aamt" in fields and "xaid" not in fields:
            return "asset ID cannot be zero"
        case "axfer" if "asnd" in fields and "aclose" in fields:
            return "cannot close asset by clawback"
        case "afrz" if "faid" not in fields:
            return "asset ID cannot be zero"
        case "afrz" if "fadd" not in fields:
            return "freeze account cannot be empty"
    return None


def _asset_flaw(params: Fields, consensus: Consensus) -> str | None:
    for key, name, limit in (
        ("an", "name", consensus.max_asset_name_bytes),
        ("un", "unit name", consensus.max_unit_name_bytes),
        ("au", "url", consensus.max_asset_url_bytes),
    ):
        if (size := len(text_bytes(params.get(key, "")))) > limit:
            return f"transaction asset {name} too big: {size} > {limit}"
    if params.get("dc", 0) > consensus.max_asset_decimals:
        return f"transaction asset decimals is too high (max is {consensus.max_asset_decimals})"
    return None


def _flaw(txn: Transaction, consensus: Consensus) -> str | None:
    first, last = txn.first_valid, txn.last_valid
    if last < first:
        return f"transaction invalid range ({first}--{last})"
    if last - first > consensus.max_validity_rounds:
        return f"transaction window size excessive ({first}--{last})"
    if len(txn.note) > consensus.max_note_bytes:
        return f"transaction note too big: {len(txn.note)} > {consensus.max_note_bytes}"
    if txn.sender == ZERO_ADDRESS:
        return "transaction cannot have zero sender"
    return None


def _signing_flaw(txn: Transaction, consensus: Consensus) -> str | None:
    signed = txn.signed
    if signed.get("sgnr") == txn.sender and not consensus.signer_may_repeat_sender:
        return "AuthAddr must be different from Sender"
    if "pqsig" in signed and not consensus.allows_falcon:
        return "pq signature not enabled"
    match ("sig" in signed) + ("msig" in signed) + ("pqsig" in signed):
        case 0:
            return "signedtxn has no sig"
        case 2 | 3:
            return "signedtxn should have only one type of signature"
    if "sig" in signed:
        return None
    if "pqsig" in signed:
        flaw = falcon_flaw(txn)
        return flaw and f"pq signature validation failed: {flaw}"
    flaw = _multisig_flaw(signed["msig"], txn.authorizer)
    return flaw and f"multisig validation failed: {flaw}"


def _multisig_flaw(multisig: Fields, address: bytes) -> str | None:
    """A multisig address is the hash of its version, threshold and keys, in their order."""
    members, threshold = multisig.get("subsig", []), multisig.get("thr", 0)
    if not members or not members[0]:
        return "Invalid number of signatures"
    if multisig.get("v") != 1:
        return "unknown version"
    if not 0 < threshold <= len(members):
        return "Invalid threshold"
    keys = b"".join(member.get("pk", ZERO_ADDRESS) for member in members)
    if digest(b"MultisigAddr" + bytes([1, threshold]) + keys) != address:
        return "Invalid address"
    if sum("s" in member for member in members) < threshold:
        return "Invalid number of signatures"
    return None


def _check_membership(group: Sequence[Transaction]) -> None:
    claimed = group[0].group
    if not claimed:
        if len(group) > 1:
            raise Refusal(
                f"transactionGroup: [0] had zero Group but was submitted in a group of {len(group)}"
            )
        return
    for txn in group:
        if txn.group != claimed:
            raise _bad_group("inconsistent group values", txn.group, claimed)
    ids = [_ungrouped_id(txn) for txn in group]
    if claimed != (actual := digest(b"TG" + pack({"txlist": ids}))):
        members = " ".join(map(encode_id, ids))
        raise _bad_group("incomplete group", claimed, actual, f" ({{{{}} [{members}]}})")


def _ungrouped_id(txn: Transaction) -> bytes:
    fields = txn.fields.copy()
    del fields["grp"]
    return digest(signing_bytes(fields))


def _bad_group(reason: str, found: bytes, expected: bytes, detail: str = "") -> Refusal:
    ids = (encode_id(group or bytes(32)) for group in (found, expected))
    return Refusal(f"transactionGroup: {reason}: {' != '.join(ids)}{detail}")


def _check_signatures(txn: Transaction) -> None:
    """Every Ed25519 signature that is present must hold, even past a multisig's threshold."""
    try:
        if "sig" in txn.signed:
            crypto_sign_open(txn.signed["sig"] + txn.message, txn.authorizer)
            return
        for member in txn.signed.get("msig", {}).get("subsig", ()):
            if "s" in member:
                crypto_sign_open(member["s"] + txn.message, member.get("pk", ZERO_ADDRESS))
    except BadSignatureError:
        raise Refusal("At least one signature didn't pass verification") from None
