"""Accounts, assets and holdings, as algod and the indexer both describe them."""

from localnet.ledger import Account, Asset, Genesis, Holding
from localnet.ledger.encoding import Fields, encode_address, encode_base64, text_bytes

ROLES = {"c": "clawback", "f": "freeze", "m": "manager", "r": "reserve"}
_TEXTS = {"an": "name", "un": "unit-name", "au": "url"}


def describe_account(address: bytes, account: Account, genesis: Genesis, round_: int) -> Fields:
    """An account's JSON, without its lists of assets and applications."""
    description = {
        "address": encode_address(address),
        "amount": account.microalgos,
        "amount-without-pending-rewards": account.microalgos,
        "min-balance": genesis.consensus.min_balance(account.holdings),
        "pending-rewards": 0,
        "reward-base": 0,
        "rewards": 0,
        "round": round_,
        # Tools that look for a LocalNet's dispenser take the rich account that is online.
        "status": "Online" if address == genesis.dispenser else "Offline",
        "total-apps-opted-in": 0,
        "total-assets-opted-in": account.holdings,
        "total-created-apps": 0,
        "total-created-assets": account.creations,
    }
    if account.rekeyed_to:
        description["auth-addr"] = encode_address(account.rekeyed_to)
    return description


def describe_asset(asset: Asset) -> Fields:
    params = asset.params
    description = {
        "creator": encode_address(asset.creator),
        "decimals": params.get("dc", 0),
        "default-frozen": params.get("df", False),
        "total": params.get("t", 0),
    }
    description |= {
        name: encode_address(params[key]) for key, name in ROLES.items() if key in params
    }
    for key, name in _TEXTS.items():
        if text := params.get(key):
            description[f"{name}-b64"] = encode_base64(text_bytes(text))
            if text.isprintable():
                description[name] = text
    if "am" in params:
        description["metadata-hash"] = encode_base64(params["am"])
    return description


def describe_holding(asset_id: int, holding: Holding) -> Fields:
    return {"amount": holding.amount, "asset-id": asset_id, "is-frozen": holding.frozen}
