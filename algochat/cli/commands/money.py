"""Commands that show an agent's balance, and pay from it. No model is offered any of them."""

from dataclasses import asdict, dataclass

from algochat.cli.context import Common, Context
from algochat.cli.operation import Operation
from algochat.units import format_amount, parse_amount


@dataclass(frozen=True)
class Holding:  # What an account holds.
    address: str
    spendable_microalgos: int
    locked_microalgos: int

    def show(self, context: Context) -> None:
        locked = f" to spend, and {format_amount(self.locked_microalgos)} locked"
        context.say((format_amount(self.spendable_microalgos), "bold"), locked)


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


async def balance(*, context: Common) -> Holding:
    """Print what the agent can spend, and what the ledger makes it keep."""
    agent = await context.open()
    return Holding(agent.address, **asdict(await agent.account.balance()))


async def pay(to: str, amount: str, /, *, once: str | None = None, context: Common) -> PaidOut:
    """Pay any address, within the budget. It needs no card, and gets no message.

    Args:
        to: An address, a contact or an agent of this home.
        amount: Such as "1 ALGO".
        once: A name for what is paid for. A second payment with that name is refused.
    """
    parse_amount(amount)  # before anything is started
    agent = await context.start()
    with context.progress("Paying"):
        paid = await agent.account.pay(context.resolve(agent, to), amount, once=once)
    return PaidOut(**asdict(paid))


async def sweep(to: str, /, *, yes: bool = False, context: Common) -> PaidOut:
    """Pay out all that the agent can spend, within the budget. The account stays open.

    Args:
        to: An address, a contact or an agent of this home.
        yes: Do not ask first.
    """
    agent = await context.start()
    address = agent.resolve(context.resolve(agent, to))
    if not yes and (spendable := (await agent.account.balance()).spendable_microalgos):
        context.confirm(f"Pay all of {agent.name}'s {format_amount(spendable)} to {address}?")
    elif not yes:
        return PaidOut(address)
    with context.progress("Paying"):
        paid = await agent.account.sweep(address)
    return PaidOut(**asdict(paid)) if paid else PaidOut(address)


OPERATIONS = (Operation("balance", balance), Operation("pay", pay), Operation("sweep", sweep))
