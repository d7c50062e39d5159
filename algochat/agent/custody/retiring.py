"""Ends an identity for good: withdraws its card, and closes its account (docs/recovery.md).

The closing transaction also rekeys the account, to an address that has no key. The ledger forgets
that at once, since a closed account has no signer. But a peer looks for a rekeying before each
send, and so comes to read the last card.
"""

from collections.abc import Callable
from dataclasses import dataclass

from algochat.address import decode_address, parse_address
from algochat.agent import settings
from algochat.agent.custody.session import Home, opened
from algochat.agent.custody.signing import Step, send
from algochat.agent.outbox.funds import MIN_BALANCE, check_payable
from algochat.agent.wiring import Services
from algochat.chain.algod import Params
from algochat.chain.connection import connect
from algochat.chain.network import NetworkLike
from algochat.errors import BadInput, SendFailed
from algochat.identity import Identity
from algochat.units import format_amount
from algochat.wire.card import make_card
from algochat.wire.payment import ASSET_LOCK
from algochat.wire.places import DIRECTORY, bulletin


@dataclass(frozen=True)
class Retirement:
    """What retiring will do, or has done."""

    address: str
    to: str
    microalgos: int  # that go to `to`, or before it is done, that the account holds
    entries: int  # of memory on chain, which are destroyed


async def retire(
    identity: Identity,
    to: str,
    *,
    network: str | NetworkLike | None,
    home: Home,
    confirm: Callable[[Retirement], object],
) -> Retirement:
    """It is safe to run again, and then also closes out money that has come since."""
    me = identity.address
    if (to := parse_address(to)) == me:
        raise BadInput("bad_address", "An account cannot close to itself", "Give another address")
    if not any(decode_address(to)):  # which a transaction would leave out, and so not close
        raise BadInput(
            "bad_address", "That is the zero address, which nobody holds", "Give another"
        )
    async with (
        connect(settings.find_network(network)) as chain,
        opened(identity, chain, home) as services,
    ):
        account, entries = await chain.account(me), services.assets.entries()
        is_retired = bool(services.signers.departure(me))
        if is_retired and not account.amount:
            return Retirement(me, to, 0, 0)
        if not (key := identity.key_for(account.auth_addr or me)):
            message = f"{me} is rekeyed to {account.auth_addr}, which this home does not hold"
            raise BadInput("wrong_signer", message, "Import that key, and run this again")
        identity.signer = key
        if account.min_balance > MIN_BALANCE + ASSET_LOCK * len(entries):
            message = f"{me} holds assets or applications that are not its memory"
            raise BadInput("not_empty", message, "Remove them with a wallet, and run this again")
        params = await chain.follower.params()
        fees = sum(step.fee(params) for step in _steps(services, to, params, is_retired))
        if (lack := fees + (0 if is_retired else MIN_BALANCE) - account.amount) > 0:
            message = f"The account needs {format_amount(lack)} more, to withdraw its card"
            raise SendFailed("insufficient_funds", message, f"Send at least that to {me}")
        await services.signers.look(to, account.round)
        services.signers.refuse_if_gone(to)
        await check_payable(services.runtime, to, account.amount - fees)
        confirm(Retirement(me, to, account.amount, len(entries)))
        await services.outbox.resume()
        for entry in entries:
            await services.assets.remove(entry)
        params, account = await chain.follower.params(), await chain.account(me)
        steps = _steps(services, to, params, is_retired)
        await services.signers.look(me, await send(chain, steps, params))
        left = account.amount - sum(step.fee(params) for step in steps)
        return Retirement(me, to, left, len(entries))


def _steps(services: Services, to: str, params: Params, is_retired: bool) -> list[Step]:
    identity, limit = services.runtime.identity, params.tariff.note_limit
    if is_retired:
        return [Step(identity, to, close_to=to)]
    card = services.cards.stamp(make_card(identity, 2**63 - 1, "", "", ()))
    # Release 0.2.0 ignores `retired`, but cannot open a channel to a key of zeros.
    card = card.model_copy(update={"retired": True, "hybrid_key": bytes(len(card.hybrid_key))})
    place = bulletin(identity.address)
    return [
        *(Step(identity, place, note) for note in card.notes(limit)),
        Step(identity, DIRECTORY, card.listing_note(limit)),
        Step(identity, to, rekey_to=place, close_to=to),
    ]
