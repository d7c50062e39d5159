"""Refuses what the account cannot pay for before it is signed, and says how much is missing."""

from contextlib import suppress

from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import Runtime, Topic
from algochat.agent.outbox.budget import Budget
from algochat.chain.algod import Account
from algochat.chain.network import funding_hint
from algochat.errors import NodeUnavailable, SendFailed, StoreUnavailable
from algochat.units import format_amount

MIN_BALANCE = 100_000  # of an account that holds anything at all
_KEPT_ROUNDS = 100  # how long a balance from the node is used before it is read again

BALANCE_READ = Topic("The node has given the account's balance")


class Estimate:
    """What the account has left. It is right only inside the transaction that stores the sends.

    With no word from the node it refuses nothing, and the node judges each group as it comes.
    """

    def __init__(self, destination: str, account: Account | None, owed: int) -> None:
        self._destination = destination  # its address, with any advice on funding it
        self._account = account
        self._owed = owed

    def covers(self, cost: int) -> bool:
        return not self._account or cost + self._owed <= self._account.spendable

    def surely_covers(self, cost: int) -> bool:
        return bool(self._account) and self.covers(cost)

    def check(self, cost: int) -> None:
        if (account := self._account) and not self.covers(cost):
            short = cost + self._owed - account.spendable
            held = max(account.amount - self._owed, 0)
            raise SendFailed(
                "insufficient_funds",
                f"The account holds {format_amount(held)}, must keep "
                f"{format_amount(account.min_balance)}, and needs {format_amount(cost)} for this",
                f"Send at least {format_amount(short)} to {self._destination}",
            )

    def take(self, cost: int) -> None:
        self._owed += cost


class Funds:
    """Estimates the balance: the node's last figure, less the stored sends that it lacks.

    It asks the node again only when that looks too low, or is old.
    """

    def __init__(self, runtime: Runtime, budget: Budget, read_own: ReadOwn) -> None:
        self._runtime = runtime
        self._chain = runtime.chain
        self._address = runtime.address
        self._budget = budget
        self._read_own = read_own
        self._account: Account | None = None
        self._deducted = 0  # how much of `Budget.committed` the node's figure allows for

    @property
    def account(self) -> Account | None:
        """The node's last figure."""
        return self._account

    def left_after_confirmed(self) -> int | None:
        """What that figure leaves to spend, less the sends that have been confirmed since."""
        since = self._budget.confirmed() - self._deducted
        return self._account.spendable - since if self._account else None

    async def read(self) -> tuple[int, int]:
        """What can be spent after the sends on their way, and what is locked. It asks the node."""
        account = await self._chain.account(self._address, self._budget.last_round())
        if self._budget.unconfirmed():  # the balance may show some of those sends already
            await self._read_own(account.round)
        self._keep(account)
        owed = self._budget.committed() - self._deducted - self._budget.expired(account.round)
        return max(account.spendable - owed, 0), min(account.amount, account.min_balance)

    def estimate(self) -> Estimate:
        destination = self._address + funding_hint(self._chain.network, self._chain.genesis)
        return Estimate(destination, self._account, self._budget.committed() - self._deducted)

    async def refresh(self, cost: int, *, force: bool = False) -> None:
        """Read the balance if needed. `force` always reads it, and raises NodeUnavailable."""
        known = self._account
        is_recent = known and abs(self._chain.follower.round - known.round) < _KEPT_ROUNDS
        if is_recent and not force and self.estimate().covers(cost):
            return
        try:
            account = await self._chain.account(self._address)
        except NodeUnavailable:
            self._account = None
            if force:
                raise
            return
        self._keep(account)
        if not self.estimate().covers(cost) and self._budget.unconfirmed():
            with suppress(NodeUnavailable):  # the balance may show some of those sends already
                await self._read_own(account.round)
            self._keep(account)

    def _keep(self, account: Account) -> None:
        self._deducted = self._budget.confirmed_through(account.round)
        self._account = account
        self._runtime.notify(BALANCE_READ)

    async def explain(self, cost: int) -> SendFailed:
        """The error for a refusal that the estimate did not foresee."""
        try:
            with suppress(NodeUnavailable, StoreUnavailable):
                await self.refresh(cost, force=True)
                self.estimate().check(cost)
        except SendFailed as error:
            return error
        message = "The account cannot pay for this and the sends before it"
        return SendFailed("insufficient_funds", message, f"Fund {self._address}, and send again")


async def check_payable(runtime: Runtime, receiver: str, amount: int) -> None:
    """Raises SendFailed if the ledger would refuse so small a payment to that account."""
    account = await runtime.chain.account(receiver)
    if (needed := max(account.min_balance, MIN_BALANCE) - account.amount) > amount:
        raise SendFailed(
            "receiver_below_minimum",
            f"The recipient {receiver} holds {format_amount(account.amount)}, and an account "
            f"cannot hold less than {format_amount(needed + account.amount)}",
            f"Pay it at least {format_amount(needed)}, or nothing",
        )
