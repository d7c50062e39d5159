"""Rebuilds a transaction as it was signed from the indexer's JSON, so that it can be verified."""

from typing import Annotated

from msgspec import Meta, Raw, field, structs

from algochat.address import decode_address, encode_address
from algochat.chain.http import Number, Shape
from algochat.wire.falcon import FalconSignature
from algochat.wire.payment import Payment

Amount = Annotated[int, Meta(ge=0, lt=2**56)]


class _Transfer(Shape):
    """The fields that only a payment has."""

    receiver: str
    amount: Amount
    close_remainder_to: str | None = None
    close_amount: Amount = 0


class _AssetParams(Shape):
    """An asset's parameters, with the short names and the order of a signed transaction."""

    am: bytes = field(default=b"", name="metadata-hash")
    an: bytes = field(default=b"", name="name-b64")
    au: bytes = field(default=b"", name="url-b64")
    c: str = field(default="", name="clawback")
    dc: Number = field(default=0, name="decimals")
    df: bool = field(default=False, name="default-frozen")
    f: str = field(default="", name="freeze")
    m: str = field(default="", name="manager")
    r: str = field(default="", name="reserve")
    t: int = field(default=0, name="total")
    un: bytes = field(default=b"", name="unit-name-b64")

    def __post_init__(self) -> None:
        if not 0 <= self.t < 2**64:
            raise ValueError

    def fields(self) -> dict[str, object]:
        fields: dict[str, object] = {}
        for name, value in structs.asdict(self).items():
            if name in ("an", "au", "un"):
                value = value.decode(errors="surrogateescape")
            elif value and isinstance(value, str):
                value = decode_address(value)
            if value and value != bytes(32):
                fields[name] = value
        return fields


class _AssetConfig(Shape):
    """The fields that only an asset's configuration has."""

    asset_id: Number = 0
    params: _AssetParams | None = None


class _PostQuantum(Shape):
    """A Falcon account's signature, or that of a later scheme."""

    scheme: str = ""
    salt: Number = 0
    public_key: bytes = b""
    signature: bytes = b""


class _Signature(Shape):
    """A transaction has one of these. An indexer leaves out a kind that it does not know."""

    sig: bytes = b""
    pqsig: _PostQuantum | None = None
    multisig: Raw = Raw()
    logicsig: Raw = Raw()

    def falcon(self) -> bytes:
        if not (pq := self.pqsig):
            return b""
        named = {"sch": pq.scheme.encode(), "slt": pq.salt, "pk": pq.public_key}
        return FalconSignature.parse(named | {"sig": pq.signature}) or b""

    @property
    def is_empty(self) -> bool:
        return not (self.sig or self.pqsig or self.multisig or self.logicsig)


_NO_SIGNATURE = _Signature()


class Transaction(Shape):
    """One transaction in the indexer's JSON."""

    id: Annotated[str, Meta(pattern=r"\A[A-Z2-7]{52}\Z")]
    tx_type: str
    sender: str
    fee: Amount
    first_valid: Number
    last_valid: Number
    confirmed_round: Number
    round_time: Number = 0
    intra_round_offset: Number = 0
    genesis_id: str = ""
    genesis_hash: bytes = b""
    note: bytes = b""
    group: bytes = b""
    lease: bytes = b""
    rekey_to: str | None = None
    auth_addr: str | None = None
    signature: _Signature | None = None
    payment_transaction: _Transfer | None = None
    asset_config_transaction: _AssetConfig | None = None
    created_asset_index: Number = 0

    def payment(self) -> Payment:
        """The transaction in its signed form.

        A payment or an asset's configuration is rebuilt whole. Other kinds keep only the fields
        that all transactions share.
        """
        fields = {
            "type": self.tx_type,
            "snd": decode_address(self.sender),
            "fee": self.fee,
            "fv": self.first_valid,
            "lv": self.last_valid,
            "gen": self.genesis_id,
            "gh": self.genesis_hash,
            "grp": self.group,
            "lx": self.lease,
            "note": self.note,
        }
        if self.rekey_to:
            fields["rekey"] = decode_address(self.rekey_to)
        if transfer := self.payment_transaction:
            fields["rcv"], fields["amt"] = decode_address(transfer.receiver), transfer.amount
            if transfer.close_remainder_to:
                fields["close"] = decode_address(transfer.close_remainder_to)
        elif config := self.asset_config_transaction:
            fields["caid"], fields["apar"] = (
                config.asset_id,
                config.params and config.params.fields(),
            )
        signed = self.signature or _NO_SIGNATURE
        signature = signed.sig or signed.falcon()
        payment = Payment(
            fields,
            signature,
            self.confirmed_round,
            self.intra_round_offset,
            self.round_time,
            transfer.close_amount if transfer else 0,
            self.created_asset_index,
            not (signature or self.auth_addr) and signed.is_empty,
            encode_address(decode_address(self.auth_addr)) if self.auth_addr else None,
        )
        if self.tx_type not in ("pay", "acfg"):
            # These carry no mail. The id only keeps the budget from counting one of them twice.
            payment.txid = self.id
        return payment
