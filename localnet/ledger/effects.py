"""What each type of transaction does to the state. Any step may raise `Refusal`."""

from collections.abc import Callable, Mapping

from localnet.ledger.block import FEE_SINK, Entry
from localnet.ledger.consensus import Consensus
from localnet.ledger.encoding import ZERO_ADDRESS, encode_address
from localnet.ledger.refusal import Refusal, in_units
from localnet.ledger.state import Account, Asset, Changes, Holding
from localnet.ledger.transaction import Transaction

_EMPTY = Account()
_ROLES = frozenset("mrfc")  # manager, reserve, freeze and clawback: all that can change


def apply(txn: Transaction, draft: Changes, consensus: Consensus, counter: int) -> Entry:
    """Write a transaction's effects into `draft`.

    `counter` is the transaction's number in the chain, and the id of an asset that it creates.
    """
    sender = txn.sender
    rightful = draft.account(sender).rekeyed_to or sender
    if txn.authorizer != rightful:
        raise Refusal(
            f"should have been authorized by {encode_address(rightful)} "
            f"but was actually authorized by {encode_address(txn.authorizer)}"
        )
    _move(draft, sender, FEE_SINK, txn.fee)
    if signer := txn.fields.get("rekey"):
        signer = b"" if signer == sender else signer
        draft.accounts[sender] = draft.account(sender)._replace(rekeyed_to=signer)
    if txn.type == "acfg" and "caid" not in txn.fields:
        entry = _create(txn, draft, counter)
    else:
        entry = _BODIES[txn.type](txn, draft)
    _check_minimums(draft, consensus)
    return entry


def _check_minimums(draft: Changes, consensus: Consensus) -> None:
    for address, account in draft.accounts.items():
        minimum = consensus.min_balance(account.holdings)
        if account.microalgos < minimum and account != _EMPTY:
            raise Refusal(
                f"account {encode_address(address)} "
                f"balance {account.microalgos} below min {minimum} ({account.holdings} assets)"
            )


def _move(draft: Changes, source: bytes, target: bytes, microalgos: int) -> None:
    if not microalgos:
        return
    held, signer, holdings, creations = draft.account(source)
    if microalgos > held:
        raise Refusal(
            f"overspend (account {encode_address(source)}, "
            f"data {{AccountBaseData:{{MicroAlgos:{in_units(held)}}}}}, "
            f"tried to spend {in_units(microalgos)})"
        )
    draft.accounts[source] = Account(held - microalgos, signer, holdings, creations)
    held, signer, holdings, creations = draft.account(target)
    draft.accounts[target] = Account(held + microalgos, signer, holdings, creations)


def _pay(txn: Transaction, draft: Changes) -> Entry:
    fields = txn.fields
    _move(draft, txn.sender, fields.get("rcv", ZERO_ADDRESS), fields.get("amt", 0))
    if "close" not in fields:
        return Entry(txn)
    account = draft.account(txn.sender)
    _move(draft, txn.sender, fields["close"], account.microalgos)
    if account.holdings:
        raise Refusal(f"cannot close: {account.holdings} outstanding assets")
    draft.accounts[txn.sender] = _EMPTY  # a rekey goes with the rest
    return Entry(txn, closing_microalgos=account.microalgos)


def _create(txn: Transaction, draft: Changes, asset_id: int) -> Entry:
    params = txn.fields.get("apar", {})
    draft.assets[asset_id] = Asset(txn.sender, params)
    draft.holdings[txn.sender, asset_id] = Holding(params.get("t", 0), frozen=False)
    _count(draft, txn.sender, holdings=1, creations=1)
    return Entry(txn, created_asset=asset_id)


def _configure(txn: Transaction, draft: Changes) -> Entry:
    asset_id = txn.fields["caid"]
    asset = _asset(draft, asset_id)
    if txn.sender != (manager := asset.params.get("m", ZERO_ADDRESS)):
        raise Refusal(
            "this transaction should be issued by the manager. "
            f"It is issued by {encode_address(txn.sender)}, manager key {encode_address(manager)}"
        )
    if given := txn.fields.get("apar"):
        params = {
            key: given[key] if key in _ROLES else value
            for key, value in asset.params.items()
            if key not in _ROLES or key in given  # a role that is left out is lost for good
        }
        draft.assets[asset_id] = Asset(asset.creator, params)
        return Entry(txn)
    held, total = _holding(draft, asset.creator, asset_id).amount, asset.params.get("t", 0)
    if held != total:
        raise Refusal(f"cannot destroy asset: creator is holding only {held}/{total}")
    draft.assets[asset_id] = draft.holdings[asset.creator, asset_id] = None
    _count(draft, asset.creator, holdings=-1, creations=-1)
    return Entry(txn)


def _transfer(txn: Transaction, draft: Changes) -> Entry:
    fields, source = txn.fields, txn.sender
    asset_id, amount = fields.get("xaid", 0), fields.get("aamt", 0)
    receiver = fields.get("arcv", ZERO_ADDRESS)
    if clawback := "asnd" in fields:
        _check_role(txn, _asset(draft, asset_id), "c", "clawback")
        source = fields["asnd"]
    elif not amount and receiver == source and not draft.holding(source, asset_id):
        frozen = _asset(draft, asset_id).params.get("df", False)
        draft.holdings[source, asset_id] = Holding(0, frozen)
        _count(draft, source, holdings=1)
    _move_units(draft, asset_id, source, receiver, amount, past_freeze=clawback)
    if "aclose" not in fields:
        return Entry(txn)
    return Entry(txn, closing_units=_opt_out(draft, asset_id, source, fields["aclose"]))


def _opt_out(draft: Changes, asset_id: int, holder: bytes, close_to: bytes) -> int:
    """Close a holding, and return the units that it had.

    This works on a destroyed asset too, or its holders could never free their minimum balance.
    """
    if not draft.account(holder).holdings:
        raise Refusal(
            f"cannot close asset holding on account {encode_address(holder)} : "
            f"account is not opted in asset {asset_id} "
        )
    asset = draft.asset(asset_id)
    creator = asset and asset.creator
    if holder == creator:
        raise Refusal("cannot close asset ID in allocating account")
    if not (holding := draft.holding(holder, asset_id)):
        raise Refusal(f"asset {asset_id} not present in account {encode_address(holder)}")
    _move_units(draft, asset_id, holder, close_to, holding.amount, past_freeze=close_to == creator)
    if close_to == holder and holding.amount:
        raise Refusal(f"asset {asset_id} not zero ({holding.amount}) after closing")
    draft.holdings[holder, asset_id] = None
    _count(draft, holder, holdings=-1)
    return holding.amount


def _freeze(txn: Transaction, draft: Changes) -> Entry:
    asset_id, holder = txn.fields["faid"], txn.fields["fadd"]
    _check_role(txn, _asset(draft, asset_id), "f", "freeze")
    if not (holding := draft.holding(holder, asset_id)):
        raise Refusal("asset not found in account")
    draft.holdings[holder, asset_id] = Holding(holding.amount, frozen="afrz" in txn.fields)
    return Entry(txn)


def _move_units(
    draft: Changes, asset_id: int, source: bytes, target: bytes, amount: int, *, past_freeze: bool
) -> None:
    if not amount:  # then neither side need hold the asset, nor the asset exist
        return
    held, frozen = _holding(draft, source, asset_id)
    if frozen and not past_freeze:
        raise Refusal(f"asset {asset_id} frozen in {encode_address(source)}")
    if amount > held:
        raise Refusal(f"underflow on subtracting {amount} from sender amount {held}")
    draft.holdings[source, asset_id] = Holding(held - amount, frozen)
    held, frozen = _holding(draft, target, asset_id, "receiver error: must optin, ")
    if frozen and not past_freeze:
        raise Refusal("asset frozen in recipient")
    draft.holdings[target, asset_id] = Holding(held + amount, frozen)


def _asset(draft: Changes, asset_id: int) -> Asset:
    if asset := draft.asset(asset_id):
        return asset
    raise Refusal(f"asset {asset_id} does not exist or has been deleted")


def _holding(draft: Changes, address: bytes, asset_id: int, preface: str = "") -> Holding:
    if holding := draft.holding(address, asset_id):
        return holding
    raise Refusal(f"{preface}asset {asset_id} missing from {encode_address(address)}")


def _check_role(txn: Transaction, asset: Asset, key: str, role: str) -> None:
    if txn.sender != (rightful := asset.params.get(key, ZERO_ADDRESS)):
        raise Refusal(
            f"{role} not allowed: "
            f"sender {encode_address(txn.sender)}, {role} {encode_address(rightful)}"
        )


def _count(draft: Changes, address: bytes, *, holdings: int, creations: int = 0) -> None:
    account = draft.account(address)
    draft.accounts[address] = account._replace(
        holdings=account.holdings + holdings, creations=account.creations + creations
    )


_BODIES: Mapping[str, Callable[[Transaction, Changes], Entry]] = {
    "pay": _pay,
    "acfg": _configure,
    "axfer": _transfer,
    "afrz": _freeze,
}
