"""Commands that show an agent's balance, and pay from it. No model is offered any of them."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.cli.underway import in_words
from algochat.errors import SendFailed
from algochat.units import format_amount, parse_amount

if TYPE_CHECKING:
    from algochat.agent.agent import Agent


@dataclass(frozen=True)
class OnItsWay:  # A payment that is not confirmed yet, and still may be.
    txid: str
    receiver: str
    microalgos: int
    last_round: int  # in which it can land
    watched: bool  # it came with a backup, so this home never submits it

    def show(self, context: Context) -> None:
        how = "From the backup, and only watched" if self.watched else "On its way"
        context.say(f"{how}: ", (format_amount(self.microalgos), "bold"), f" to {self.receiver}")
        context.say(f"{self.txid} can land until round {self.last_round}.", indent=2)


@dataclass(frozen=True)
class Holding:  # What an account holds.
    address: str
    spendable_microalgos: int
    locked_microalgos: int
    on_its_way: list[OnItsWay]  # which is not counted as spendable

    def show(self, context: Context) -> None:
        locked = f" to spend, and {format_amount(self.locked_microalgos)} locked"
        context.say((format_amount(self.spendable_microalgos), "bold"), locked)
        for payment in self.on_its_way:
            payment.show(context)


@dataclass(frozen=True)
class PaidOut:  # A payment. A sweep that found nothing to move has no `txid`.
    receiver: str
    microalgos: int = 0
    fee_microalgos: int = 0
    txid: str | None = None
    round: int | None = None

    def show(self, context: Context) -> None:
        if not self.txid:
            context.say("There is nothing to sweep.")
            return
        amount, fee = map(format_amount, (self.microalgos, self.fee_microalgos))
        context.say("Paid ", (amount, "bold"), f" to {self.receiver}, for a fee of {fee}")
        context.say(self.txid, indent=2)


def refuse_if_unsettled(agent: "Agent", address: str) -> None:
    """A command cannot tell a second payment from a second try at one that was cut short."""
    for earlier in agent.account.unsettled():
        if earlier.receiver != address or earlier.status == "failed":
            continue
        if earlier.status == "sent":
            fate, fix = "has now been made", "Run this again only if you mean to pay once more"
        else:
            fate = f"is not confirmed, and can land until round {earlier.last_round}"
            fix = "Do not pay again until `algochat balance` no longer lists it"
        message = f"Nothing new was paid: an earlier payment of {in_words(earlier)}, {fate}"
        raise SendFailed("earlier_payment", message, fix)


async def balance(*, context: Common) -> Holding:
    """Print what the agent can spend, what it must keep, and the payments on their way."""
    agent = await context.open()
    held = await agent.account.balance()
    on_its_way = [
        OnItsWay(p.txid, p.receiver, p.microalgos, p.last_round, p.status == "watched")
        for p in agent.account.unsettled()
        if p.status in ("sending", "watched")
    ]
    return Holding(agent.address, **asdict(held), on_its_way=on_its_way)


async def pay(to: str, amount: str, /, *, once: str | None = None, context: Common) -> PaidOut:
    """Pay any address, within the budget. It needs no card, and gets no message.

    Args:
        to: An address, a contact or an agent of this home.
        amount: Such as "1 ALGO".
        once: A name for what is paid for. A second payment with that name is refused.
    """
    parse_amount(amount)  # before anything is started
    agent = await context.start()
    address = agent.resolve(context.resolve(agent, to))
    refuse_if_unsettled(agent, address)
    with context.progress("Paying"):
        paid = await agent.account.pay(address, amount, once=once)
    return PaidOut(**asdict(paid))


async def sweep(to: str, /, *, yes: bool = False, context: Common) -> PaidOut:
    """Pay out all that the agent can spend, within the budget. The account stays open.

    Args:
        to: An address, a contact or an agent of this home.
        yes: Do not ask first.
    """
    agent = await context.start()
    address = agent.resolve(context.resolve(agent, to))
    refuse_if_unsettled(agent, address)
    if not yes and (spendable := (await agent.account.balance()).spendable_microalgos):
        context.confirm(f"Pay all of {agent.name}'s {format_amount(spendable)} to {address}?")
    elif not yes:
        return PaidOut(address)
    with context.progress("Paying"):
        paid = await agent.account.sweep(address)
    return PaidOut(**asdict(paid)) if paid else PaidOut(address)


OPERATIONS = (Operation("balance", balance), Operation("pay", pay), Operation("sweep", sweep))
