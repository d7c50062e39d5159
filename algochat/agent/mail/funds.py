"""Refuses what the account cannot pay for before it is signed, and says how much is missing."""

from contextlib import suppress

from algochat.agent.session import Session
from algochat.chain.algod import Account
from algochat.errors import NodeUnavailable, SendFailed
from algochat.units import format_amount

MIN_BALANCE = 100_000  # of an account that holds anything at all


class Funds:
    """Keeps a running estimate, and asks the node only when that looks too low."""

    def __init__(self, session: Session) -> None:
        self._algod = session.chain.algod
        self._address = session.address
        self._account: Account | None = None
        self._taken = 0

    async def refresh(self, cost: int, *, surely: bool = False) -> None:
        if surely or self._account is None or self._account.spendable - self._taken < cost:
            self._account = None  # with no answer, the node judges when the group reaches it
            with suppress(NodeUnavailable):
                self._account, self._taken = await self._algod.account(self._address), 0

    def take(self, cost: int) -> None:
        if (account := self._account) and (short := cost + self._taken - account.spendable) > 0:
            raise SendFailed(
                "insufficient_funds",
                f"The account holds {format_amount(account.amount - self._taken)}, must keep "
                f"{format_amount(account.min_balance)}, and needs {format_amount(cost)} for this",
                f"Send at least {format_amount(short)} to {self._address}",
            )
        self._taken += cost

    async def explain(self, cost: int) -> SendFailed:
        """The error for a refusal that the estimate did not foresee."""
        await self.refresh(cost, surely=True)
        try:
            self.take(cost)
        except SendFailed as error:
            return error
        message = "The account cannot pay for this and the sends before it"
        return SendFailed("insufficient_funds", message, f"Fund {self._address}, and send again")


async def check_payable(session: Session, receiver: str, amount: int) -> None:
    """Raises SendFailed if the ledger would refuse so small a payment to that account."""
    account = await session.chain.algod.account(receiver)
    if (needed := max(account.min_balance, MIN_BALANCE) - account.amount) > amount:
        raise SendFailed(
            "receiver_below_minimum",
            f"The recipient {receiver} holds {format_amount(account.amount)}, and an account "
            f"cannot hold less than {format_amount(needed + account.amount)}",
            f"Pay it at least {format_amount(needed)}, or nothing",
        )
