"""Signs the transactions that make, change and destroy an asset of one unit.

A configuration that names no role destroys the asset, and a role that is left out is lost for
good. So each of the three is spelled out here, and nothing else can be: no close and no rekey.
"""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

from algochat.identity import Identity
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Genesis, Payment, Transfer
from algochat.wire.record import unpack


class Create(NamedTuple):
    name: str
    unit: str


class Update(NamedTuple):
    asset_id: int


class Destroy(NamedTuple):
    asset_id: int


class Configuration(NamedTuple):
    """An asset configuration that is yet to be signed."""

    action: Create | Update | Destroy
    note: bytes
    fee: int
    lease: bytes


def sign_configuration(
    identity: Identity,
    configuration: Configuration,
    transfers: Sequence[Transfer],
    genesis: Genesis,
    first_valid: int,
) -> list[Payment]:
    """Sign it as one group with `transfers`, which pay nothing."""
    from algosdk import transaction  # slow to import, and seldom needed

    me, last_valid = identity.address, first_valid + MAX_VALIDITY_ROUNDS

    def params(fee: int) -> transaction.SuggestedParams:
        hash_ = base64.b64encode(genesis.hash).decode()
        return transaction.SuggestedParams(
            fee, first_valid, last_valid, hash_, genesis.id, flat_fee=True
        )

    action, note, fee, lease = configuration
    fields: dict[str, Any]
    match action:
        case Create(name, unit):
            fields = {"total": 1, "asset_name": name, "unit_name": unit, "manager": me}
        case Update(asset_id):
            fields = {"index": asset_id, "manager": me}
        case Destroy(asset_id):
            fields = {"index": asset_id}
    group = [
        transaction.AssetConfigTxn(
            me, params(fee), note=note, lease=lease, strict_empty_address_check=False, **fields
        ),
        *(transaction.PaymentTxn(me, params(t.fee), t.receiver, 0, note=t.note) for t in transfers),
    ]
    if transfers:
        transaction.assign_group_id(group)
    signables = (member.bytes_to_sign() for member in group)
    return [Payment(unpack(data.removeprefix(b"TX")), identity.sign(data)) for data in signables]
