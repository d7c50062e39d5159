"""Says what a message would cost, and what has been spent."""

from dataclasses import dataclass

from algochat.cli.commands.messaging import is_whole_file, read_content
from algochat.cli.context import Common, Context, File, Text
from algochat.cli.operation import Operation
from algochat.units import format_amount


@dataclass(frozen=True)
class Cost:  # The price of a message, and what the agent has spent.
    fee_microalgos: int | None  # of the message, if one was given
    period: str
    spent_microalgos: int
    transactions: int
    budget_microalgos: int | None
    real_money: bool

    def show(self, context: Context) -> None:
        if self.fee_microalgos is not None:
            context.say("This would cost ", (format_amount(self.fee_microalgos), "bold"))
        spent = f"{format_amount(self.spent_microalgos)} in {self.transactions:,} transactions"
        context.say(f"Spent in the last {self.period}: {spent}")
        if self.budget_microalgos is not None:
            context.say(f"Daily budget: {format_amount(self.budget_microalgos)}")
        if not self.real_money:
            context.say(("This network's money is free. MainNet has the same fees.", "dim"))


async def cost(
    text: Text = None,
    /,
    *,
    file: File = None,
    attach: File = None,
    to: str | None = None,
    classic: bool = False,
    compress: bool = False,
    period: str = "24h",
    context: Common,
) -> Cost:
    """Report what was spent, and price a message or a file without sending it.

    Args:
        text: A message to price, or - for standard input.
        file: A text file that holds the message.
        attach: A file of any kind.
        to: The receiver. Without it, the price is that in a room or an open channel.
        classic: Price a classic AlgoChat envelope to that receiver.
        compress: Price the text as compressed. A file always is.
        period: How far back to count, such as "7d".
    """
    given = any(source is not None for source in (text, file, attach))
    content = read_content(context, text, file, attach) if given else None
    agent = await context.start()
    address = to and context.resolve(agent, to)
    fee = None
    if content is not None:
        compress = compress or is_whole_file(file, attach)
        fee = await agent.price(content, address, classic=classic, compress=compress)
    transactions, spent = agent.spending(period)
    return Cost(fee, period, spent, transactions, agent.budget_microalgos, agent.real_money)


OPERATIONS = (Operation("cost", cost),)
