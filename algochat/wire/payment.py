"""The one kind of transaction that we sign here: a payment with a note.

It is packed here rather than by py-algorand-sdk, which takes several times as long. Nothing in
this module can write a close or a rekey field.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple, Self

import msgpack

from algochat.address import base32, decode_address, digest, encode_address, verify
from algochat.errors import BadData
from algochat.identity import Identity
from algochat.wire.falcon import FalconSignature
from algochat.wire.record import unpack

# These are consensus rules.
MAX_GROUP = 16
MAX_VALIDITY_ROUNDS = 1000
ASSET_LOCK = 100_000  # microalgos that each asset locks in its creator's account

# Several nodes may serve one URL, behind a load balancer. None trails the others by this much.
SLACK_ROUNDS = 10

_ZERO_ADDRESS = bytes(32)
# MessagePack: a map of two with its first key, and its second key.
_SIGNED_HEAD, _TXN_KEY = b"\x82\xa3sig", b"\xa3txn"


class Genesis(NamedTuple):
    """Which network this is. Both parts are signed into every transaction."""

    id: str
    hash: bytes


class Transfer(NamedTuple):
    """A payment that is yet to be signed."""

    receiver: str
    note: bytes
    fee: int
    amount: int = 0
    lease: bytes = b""  # 32 bytes. Of one sender's transactions with a lease, only one can land.


@dataclass
class Payment:
    """A signed transaction, with the round and position that a node reports for it.

    Nearly all are payments. A transaction of another kind is read only at its sender's address, for
    what it cost and what it did to the account. Trust no field until `is_authentic` has passed. The
    round, offset and time are not signed, so they are never more than the node's word.
    """

    fields: Mapping[str, Any]
    signature: bytes  # Ed25519's or a FalconSignature; empty if it is of another kind
    round: int = 0
    offset: int = 0  # its position in the block, where inner transactions count too
    time: int = 0
    swept: int = 0  # microalgos that it moved by closing the account
    created_asset: int = 0
    # An indexer that is older than Falcon accounts gave it no signature, and no block made up for
    # that. So it is not authentic, though it may well be honest.
    is_stripped: bool = False
    other_key: str | None = None  # that it claims to be signed by, as its sender was rekeyed

    def __post_init__(self) -> None:
        get = self.fields.get
        self.kind: str = get("type", "pay")
        self.sender = encode_address(self.fields["snd"])
        self.signer = self.other_key or self.sender
        self.receiver = encode_address(get("rcv", _ZERO_ADDRESS))
        self.note: bytes = get("note", b"")
        self.amount: int = get("amt", 0)

    @classmethod
    def from_signed(cls, signed: Any, round_: int = 0, offset: int = 0, time: int = 0) -> Self:
        """Read a decoded signed transaction. Raises BadData unless it has that shape."""
        match signed:
            case {"txn": {"type": str(kind), "snd": bytes()} as fields} if all(
                _is_valid(name, value, kind) for name, value in fields.items()
            ):
                swept, asset = signed.get("ca", 0), signed.get("caid", 0)
                if _is_amount(swept) and isinstance(asset, int) and 0 <= asset < 2**63:
                    signature, key = signature_of(signed)
                    return cls(fields, signature, round_, offset, time, swept, asset, other_key=key)
        raise BadData("The transaction is not well formed")

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls.from_signed(unpack(data))

    def encode(self) -> bytes:
        """The signed transaction, as algod takes it."""
        if not (self.other_key or self.is_falcon):
            return _SIGNED_HEAD + msgpack.packb(self.signature) + _TXN_KEY + self._packed
        signed: dict[str, object] = {"sgnr": self.other_key and decode_address(self.other_key)}
        if isinstance(self.signature, FalconSignature):
            signed["pqsig"] = self.signature.pqsig()
        else:
            signed["sig"] = self.signature
        # One byte holds the place of `txn`, which sorts last.
        return _pack(signed | {"txn": True})[:-1] + self._packed

    def sign(self, identity: Identity) -> Self:
        """Sign it with the key that signs for the identity's account."""
        self.signer = (key := identity.signer).address
        self.other_key = None if self.signer == self.sender else self.signer
        self.signature = key.sign(b"TX" + self._packed)
        return self

    @cached_property
    def txid(self) -> str:
        return base32(digest(b"TX" + self._packed))

    def is_authentic(self, genesis_hash: bytes) -> bool:
        """Whether the sender's own key signed this, for that network."""
        return not self.other_key and self.is_signed(genesis_hash)

    def is_signed(self, genesis_hash: bytes) -> bool:
        """Whether `signer` signed this. Only a node says that it may sign for the sender."""
        return self.fields.get("gh") == genesis_hash and self._is_signed

    @property
    def is_falcon(self) -> bool:
        """Whether it claims a Falcon signature. Such a sender has no key to sign inside a note."""
        return isinstance(self.signature, FalconSignature)

    @property
    def fee(self) -> int:
        return int(self.fields.get("fee", 0))

    @property
    def signed_in(self) -> int:
        """The round in which it was signed, if that was done with `window`."""
        return min(self.round, int(self.fields.get("fv", 0)) + SLACK_ROUNDS)

    @property
    def lease(self) -> bytes:
        lease = self.fields.get("lx")
        return lease if isinstance(lease, bytes) else b""

    @property
    def transfer(self) -> Transfer:
        return Transfer(self.receiver, self.note, self.fee, self.amount, self.lease)

    @property
    def cost(self) -> int:
        """The microalgos by which this lowers what its sender can spend."""
        locked = ASSET_LOCK if self.kind == "acfg" and not self.fields.get("caid") else 0
        paid = self.amount if self.fields.get("rcv") != self.fields["snd"] else 0
        return self.fee + paid + self.swept + locked

    @property
    def released(self) -> int:
        """The minimum balance that this frees, by destroying an asset."""
        destroys = self.kind == "acfg" and self.fields.get("caid") and not self.fields.get("apar")
        return ASSET_LOCK if destroys else 0

    @cached_property
    def _is_signed(self) -> bool:
        """Checked only once, since the agents of a process share the payments of a block."""
        if isinstance(self.signature, FalconSignature):
            return self.signature.verify(decode_address(self.signer), b"TX" + self._packed)
        return verify(self.signer, b"TX" + self._packed, self.signature)

    @cached_property
    def _packed(self) -> bytes:
        return _pack(self.fields)


def signature_of(signed: Mapping[str, Any]) -> tuple[bytes, str | None]:
    """A decoded transaction's signature, and the other key that it names as its signer, if any."""
    key = signed.get("sgnr")
    if "sgnr" in signed and not (isinstance(key, bytes) and len(key) == 32):
        return b"", None
    if not isinstance(signature := signed.get("sig"), bytes):
        signature = FalconSignature.parse(signed.get("pqsig")) or b""
    return signature, encode_address(key) if key else None


def window(round_: int, rounds: int = MAX_VALIDITY_ROUNDS) -> tuple[int, int]:
    """The first and last valid rounds for a transaction that is signed in this round.

    The window stays open for `rounds` more, or as many as the ledger allows. It opens a little
    early, so that a node that is behind accepts it. Each round gives a different window, so a note
    that is repeated in a later round is a new transaction.
    """
    return max(round_ - SLACK_ROUNDS, 1), round_ + min(rounds, MAX_VALIDITY_ROUNDS - SLACK_ROUNDS)


def check_window(round_: int, first_valid: int, last_valid: int) -> None:
    """Raise BadData if a node reports a transaction in a round in which it is not valid.

    No more can be checked, since the window is signed and the round is not.
    """
    if not first_valid <= round_ <= last_valid:
        raise BadData(
            f"A transaction that is valid in rounds {first_valid} to {last_valid} "
            f"is dated round {round_}"
        )


def decode_group(data: bytes) -> list[Payment]:
    """Read back a group that was signed here."""
    return list(map(Payment.from_signed, msgpack.Unpacker(BytesIO(data))))


def sign_group(
    identity: Identity,
    transfers: Sequence[Transfer],
    genesis: Genesis,
    first_valid: int,
    last_valid: int | None = None,
) -> list[Payment]:
    """Sign up to MAX_GROUP transfers so that they land together or not at all."""
    members = payment_fields(identity.address, transfers, genesis, first_valid, last_valid)
    return [payment.sign(identity) for payment in grouped(members)]


def payment_fields(
    sender: str,
    transfers: Sequence[Transfer],
    genesis: Genesis,
    first_valid: int,
    last_valid: int | None = None,
) -> list[dict[str, Any]]:
    shared = {
        "type": "pay",
        "snd": decode_address(sender),
        "gen": genesis.id,
        "gh": genesis.hash,
        "fv": first_valid,
        "lv": last_valid or first_valid + MAX_VALIDITY_ROUNDS,
    }
    return [
        shared | {"rcv": decode_address(to), "note": note, "fee": fee, "amt": amount, "lx": lease}
        for to, note, fee, amount, lease in transfers
    ]


def grouped(members: Sequence[dict[str, Any]]) -> list[Payment]:
    """Transactions that land together or not at all, and are yet to be signed."""
    if len(members) > 1:
        ids = [digest(b"TX" + _pack(member)) for member in members]
        group = digest(b"TG" + msgpack.packb({"txlist": ids}))
        members = [member | {"grp": group} for member in members]
    return [Payment(member, b"") for member in members]


def _pack(fields: Mapping[str, Any]) -> bytes:
    """Encode in Algorand's canonical form: keys sorted, and empty values left out.

    Nested values must be in that form already.
    """
    present = {
        name: value
        for name, value in sorted(fields.items())
        if value and (value != _ZERO_ADDRESS or name == "note")
    }
    return msgpack.packb(present, unicode_errors="surrogateescape")


def _is_amount(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < 2**56  # several times the whole supply


def _is_valid(name: object, value: object, kind: str) -> bool:
    if name in ("snd", "rcv", "rekey"):
        return isinstance(value, bytes) and len(value) == 32
    if name in ("amt", "fee"):
        return _is_amount(value)
    if name == "note":
        return isinstance(value, bytes)
    return isinstance(name, str) and (kind != "pay" or isinstance(value, bytes | int | str))
