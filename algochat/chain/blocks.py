"""Reads a block without decoding other people's transactions.

A full block holds some 16,000 transactions, and an agent usually wants none of them. One quick pass
checks the few fields that the agent relies on, and notes whose each transaction is. The rest stays
as bytes until someone asks for an address's transactions.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgpack
from msgspec import Meta, Raw, Struct
from msgspec.msgpack import Decoder

from algochat.address import encode_address
from algochat.errors import BadData
from algochat.wire.payment import Payment, check_window, signature_of

# The memory that Python takes, beyond the block's own bytes, for each of these.
_TRANSACTION_BYTES, _ADDRESS_BYTES, _PAYMENT_BYTES = 128, 200, 1800

_Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Amount = Annotated[int, Meta(ge=0, lt=2**56)]  # several times the whole supply
T = TypeVar("T")


class Rekeying(NamedTuple):
    """An account's handing of the right to sign for it to the key of another address."""

    account: str
    signer: str

    @classmethod
    def of(cls, payment: Payment) -> "Rekeying | None":
        signer = payment.fields.get("rekey")
        return cls(payment.sender, encode_address(signer)) if signer else None


class _Fields(Struct, gc=False):
    """The fields of a transaction that are checked in the first pass."""

    type: str
    snd: _Key
    rcv: _Key = b""
    rekey: _Key = b""
    amt: _Amount = 0
    fee: _Amount = 0
    fv: int = 0
    lv: int = 0
    note: memoryview = memoryview(b"")  # a view, so that it is not copied


class _Effects(Struct, gc=False):
    """What a call of an application did. `itx` has the inner transactions that it made."""

    itx: "tuple[_Inner, ...]" = ()

    def count(self) -> int:
        return sum(1 + (inner.dt.count() if inner.dt else 0) for inner in self.itx)


class _Inner(Struct, gc=False):
    """An inner transaction. It carries no mail, and may make others."""

    dt: _Effects | None = None


class _Entry(Struct, gc=False):
    """A signed transaction, and what the ledger says that it swept (`ca`) or created (`caid`)."""

    txn: _Fields
    dt: _Effects | None = None
    ca: _Amount = 0
    caid: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0


class _Body(Struct, Generic[T]):
    """A block's round, time, network and transactions."""

    gh: bytes
    gen: str = ""
    rnd: int = 0
    ts: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    txns: list[T] = []


class _Answer(Struct, Generic[T]):
    """algod's answer. It also holds the block's certificate, which is not read."""

    block: _Body[T]


_split = Decoder(_Answer[Raw]).decode
_outline = Decoder(_Entry).decode


class BlockPayments(Mapping[bytes, Sequence[Payment]]):
    """A block's transactions under the sender's key and the receiver's, decoded when asked for.

    An indexer counts inner transactions in a position, and the two sources must agree on the order
    of a round. So `positions` has that number for each offset in the block's list.
    """

    def __init__(
        self,
        body: _Body[Raw],
        offsets: Mapping[bytes, list[int]],
        positions: Sequence[int],
        size: int,
    ) -> None:
        self._body = body
        self._positions = positions
        self._offsets = offsets
        self._size = size + len(body.txns) * _TRANSACTION_BYTES + len(offsets) * _ADDRESS_BYTES
        self._decoded: dict[int, Payment | None] = {}  # by offset, for sender and receiver alike
        self._decoded_size = 0

    def __getitem__(self, key: bytes) -> Sequence[Payment]:
        decoded, offsets = self._decoded, self._offsets[key]
        for offset in offsets:
            if offset not in decoded:
                decoded[offset] = self._decode(offset)
        return [payment for offset in offsets if (payment := decoded[offset])]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)

    @property
    def size(self) -> int:
        """About how many bytes of memory this holds."""
        return self._size + self._decoded_size

    def shrink(self) -> int:
        """Let go of the decoded transactions, and return the bytes that this frees."""
        freed, self._decoded, self._decoded_size = self._decoded_size, {}, 0
        return freed

    def _decode(self, offset: int) -> Payment | None:
        """The transaction, or None if it is something that no ledger can hold."""
        body = self._body
        raw = body.txns[offset]
        try:
            # Applications put integer keys and invalid UTF-8 into blocks.
            entry = msgpack.unpackb(raw, strict_map_key=False, unicode_errors="surrogateescape")
        except (ValueError, TypeError):
            return None
        self._decoded_size += _PAYMENT_BYTES + 2 * len(raw)
        fields = entry["txn"]
        # A block leaves out what its header says, but the id and the signature cover it.
        fields["gh"] = body.gh
        if entry.get("hgi"):
            fields["gen"] = body.gen
        swept, asset = entry.get("ca", 0), entry.get("caid", 0)
        position, (signature, key) = self._positions[offset], signature_of(entry)
        return Payment(fields, signature, body.rnd, position, body.ts, swept, asset, other_key=key)


class Block(NamedTuple):
    """What we keep of a block: its transactions by address, and its rekeyings."""

    genesis_hash: bytes
    time: int
    payments: BlockPayments
    rekeyings: Sequence[Rekeying]


def decode_block(data: bytes, round_: int) -> Block:
    """Read algod's answer for that round. Raises BadData."""
    offsets, rekeyings = defaultdict(list), []
    positions, inner = array("L"), 0
    try:
        if (body := _split(data).block).rnd != round_:
            raise ValueError
        for offset, raw in enumerate(body.txns):
            txn = (entry := _outline(raw)).txn
            positions.append(offset + inner)
            if entry.dt:
                inner += entry.dt.count()
            check_window(round_, txn.fv, txn.lv)
            offsets[txn.snd].append(offset)
            if txn.rcv and txn.rcv != txn.snd:
                offsets[txn.rcv].append(offset)
            if txn.rekey:
                rekeyings.append(Rekeying(encode_address(txn.snd), encode_address(txn.rekey)))
    except (ValueError, RecursionError):
        raise BadData("The block does not have a block's shape") from None
    payments = BlockPayments(body, dict(offsets), positions, len(data))
    return Block(body.gh, body.ts, payments, tuple(rekeyings))
