"""Signs the transactions that make, change and destroy an asset of one unit.

On Algorand, a configuration that names no role (such as the manager) destroys the asset, and a role
that is left out is lost for good. So this module can write only these three actions. It cannot
close or rekey an account.
"""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

from algochat.identity import Identity
from algochat.wire.payment import MAX_VALIDITY_ROUNDS, Genesis, Payment, Transfer
from algochat.wire.record import unpack


class Create(NamedTuple):
    """Makes an asset that its creator manages."""

    name: str
    unit: str


class Update(NamedTuple):
    """Leaves an asset as it is, in order to attach a new note to it."""

    asset_id: int


class Destroy(NamedTuple):
    """Destroys an asset, which frees the part of its creator's balance that it locked."""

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
    """Sign the configuration in one group with `transfers`, which carry notes and no money."""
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
    return [Payment(unpack(data.removeprefix(b"TX")), b"").sign(identity) for data in signables]
