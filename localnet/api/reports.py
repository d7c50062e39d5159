"""Confirmed transactions and block headers as the indexer reports them."""

from collections.abc import Callable, Mapping

from localnet.api.describe import describe_asset
from localnet.archive import Confirmed
from localnet.ledger import Asset, Genesis, Header
from localnet.ledger.encoding import (
    ZERO_ADDRESS,
    Fields,
    canonical,
    encode_address,
    encode_base64,
    encode_id,
    unpack,
)

_NO_DIGEST = bytes(32)


def report_header(header: Header) -> Fields:
    fields = header.fields
    return canonical({"fees-collected": fields.get("fc")}) | {
        "genesis-hash": encode_base64(fields["gh"]),
        "genesis-id": fields["gen"],
        "previous-block-hash": encode_base64(fields.get("prev", _NO_DIGEST)),
        "rewards": {
            "fee-sink": encode_address(fields["fees"]),
            "rewards-calculation-round": fields["rwcalr"],
            "rewards-level": 0,
            "rewards-pool": encode_address(fields["rwd"]),
            "rewards-rate": 0,
            "rewards-residue": 0,
        },
        "round": header.round,
        "seed": encode_base64(fields["seed"]),
        "state-proof-tracking": [],
        "timestamp": header.timestamp,
        "transactions-root": encode_base64(_NO_DIGEST),
        "transactions-root-sha256": encode_base64(_NO_DIGEST),
        "txn-counter": header.counter,
        "upgrade-state": {
            "current-protocol": fields["proto"],
            "next-protocol-approvals": 0,
            "next-protocol-switch-on": 0,
            "next-protocol-vote-before": 0,
        },
        "upgrade-vote": {"upgrade-approve": False, "upgrade-delay": 0},
    }


def report(found: Confirmed, genesis: Genesis) -> Fields:
    entry = unpack(found.entry)
    fields = entry["txn"]
    name, body = _BODIES[fields["type"]]
    described = {
        "close-rewards": 0,
        "closing-amount": entry.get("ca", 0),
        "confirmed-round": found.round,
        "fee": fields.get("fee", 0),
        "first-valid": fields.get("fv", 0),
        "genesis-hash": encode_base64(genesis.hash),
        "id": encode_id(found.raw_id),
        "intra-round-offset": found.offset,
        "last-valid": fields["lv"],
        "receiver-rewards": 0,
        "round-time": found.timestamp,
        "sender": encode_address(fields["snd"]),
        "sender-rewards": 0,
        "signature": _signature(entry),
        "tx-type": fields["type"],
        name: body(fields, entry),
    }
    if "hgi" in entry:
        described["genesis-id"] = genesis.id
    if "sgnr" in entry:
        described["auth-addr"] = encode_address(entry["sgnr"])
    if "caid" in entry:
        described["created-asset-index"] = entry["caid"]
    if "grp" in fields:
        described["group"] = encode_base64(fields["grp"])
    if "lx" in fields:
        described["lease"] = encode_base64(fields["lx"])
    if "rekey" in fields:
        described["rekey-to"] = encode_address(fields["rekey"])
    if any(fields.get("note", b"")):  # a real indexer loses a note of only zero bytes
        described["note"] = encode_base64(fields["note"])
    return described


def _signature(entry: Fields) -> Fields:
    if "sig" in entry:
        return {"sig": encode_base64(entry["sig"])}
    if proof := entry.get("pqsig"):
        described = {
            "public-key": encode_base64(proof["pk"]),
            "salt": proof.get("slt"),
            "scheme": proof["sch"].decode(),
            "signature": encode_base64(proof["sig"]),
        }
        return {"pqsig": canonical(described)}
    multisig, names = entry["msig"], {"pk": "public-key", "s": "signature"}
    members = [
        {names[key]: encode_base64(value) for key, value in member.items()}
        for member in multisig["subsig"]
    ]
    described = {"subsignature": members, "threshold": multisig["thr"], "version": multisig["v"]}
    return {"multisig": described}


def _payment(fields: Fields, entry: Fields) -> Fields:
    body = {
        "amount": fields.get("amt", 0),
        "close-amount": entry.get("ca", 0),
        "receiver": encode_address(fields.get("rcv", ZERO_ADDRESS)),
    }
    if "close" in fields:
        body["close-remainder-to"] = encode_address(fields["close"])
    return body


def _configuration(fields: Fields, entry: Fields) -> Fields:
    """Its parameters are the transaction's and not the asset's, with the sender as `creator`."""
    body = {"asset-id": fields.get("caid", 0)}
    if "apar" in fields:
        body["params"] = describe_asset(Asset(fields["snd"], fields["apar"]))
    return body


def _transfer(fields: Fields, entry: Fields) -> Fields:
    body = {
        "amount": fields.get("aamt", 0),
        "asset-id": fields.get("xaid", 0),
        "close-amount": entry.get("aca", 0),
        "receiver": encode_address(fields.get("arcv", ZERO_ADDRESS)),
    }
    if "aclose" in fields:
        body["close-to"] = encode_address(fields["aclose"])
    if "asnd" in fields:
        body["sender"] = encode_address(fields["asnd"])
    return body


def _freeze(fields: Fields, entry: Fields) -> Fields:
    return {
        "address": encode_address(fields["fadd"]),
        "asset-id": fields["faid"],
        "new-freeze-status": "afrz" in fields,
    }


_BODIES: Mapping[str, tuple[str, Callable[[Fields, Fields], Fields]]] = {
    "pay": ("payment-transaction", _payment),
    "acfg": ("asset-config-transaction", _configuration),
    "axfer": ("asset-transfer-transaction", _transfer),
    "afrz": ("asset-freeze-transaction", _freeze),
}
