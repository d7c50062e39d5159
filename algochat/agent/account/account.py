"""`agent.account`: the balance, bare payments, and paying the fees of another agent.

Every payment leaves through the outbox, so it is checked against the budget, is stored before it is
submitted, and has a lease. None closes the account, and none goes to the agent's own address.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice

from algochat.agent.account.low_funds import LowFunds
from algochat.agent.core.runtime import Runtime
from algochat.agent.outbox.allowance import Allowance
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.funds import MIN_BALANCE, check_payable
from algochat.agent.outbox.groups import Outgoing, after_spending
from algochat.agent.outbox.outbox import SEND_SECONDS, Outbox
from algochat.agent.outbox.payer import Payer, pooled_cost
from algochat.agent.outbox.table import OutboxTable, StoredPayment
from algochat.agent.peers.contacts import Contacts
from algochat.agent.peers.signers import Signers
from algochat.agent.sending.replies import Replies
from algochat.chain.fees import Tariff
from algochat.errors import BadInput, SendFailed
from algochat.units import format_amount, parse_amount
from algochat.wire.payment import MAX_GROUP, Transfer

MAX_TOP_UPS = 1000  # addresses in one call. Each costs a request to the node.
_MAX_ONCE_CHARACTERS = 1000
_TURN_SECONDS = 0.05  # between looks at whether an earlier top-up has ended


@dataclass(frozen=True)
class Balance:
    """What an account holds, in microalgos. The sends that are on their way are left out."""

    spendable_microalgos: int
    locked_microalgos: int  # what the ledger makes it keep: 0.1 ALGO, and more for each asset


@dataclass(frozen=True)
class Paid:
    """A payment that is confirmed."""

    txid: str
    round: int
    receiver: str
    microalgos: int
    fee_microalgos: int


class Account:
    """An agent's money. An address may be given as a contact's name, and needs no card."""

    def __init__(
        self,
        runtime: Runtime,
        contacts: Contacts,
        signers: Signers,
        budget: Budget,
        table: OutboxTable,
        outbox: Outbox,
        replies: Replies,
        low_funds: LowFunds,
    ) -> None:
        self._runtime = runtime
        self._contacts = contacts
        self._signers = signers
        self._budget = budget
        self._table = table
        self._outbox = outbox
        self._replies = replies
        self._low_funds = low_funds
        self._loop = asyncio.get_running_loop()

    async def balance(self) -> Balance:
        """Ask the node what the account can spend, and what it must keep."""
        return Balance(*await self._outbox.funds.read())

    def budget_left(self) -> int | None:
        """The microalgos that the daily budget still allows, or None if there is no budget."""
        total = self._budget.limits.total
        return None if total is None else self._budget.left(total)

    def last_budget(self) -> tuple[int, int] | None:
        """The last budget that the agent was started and published with, and what is left of it.

        Both are in microalgos. It limits nothing: each process keeps to its own.
        """
        total = self._budget.last_total()
        return None if total is None else (total, self._budget.left(total))

    def allowance_left(self, allowance: Allowance | str) -> int:
        """The microalgos that can still be paid from an allowance. The node is not asked."""
        return self._budget.left_of(Allowance.of(allowance))

    def unsettled(self) -> list[StoredPayment]:
        """The payments that have no outcome, or had none when the agent started, as they stand.

        The node is not asked. A script that was cut short can look here before it pays again.
        """
        return self._outbox.payments()

    async def pay(self, to: str, amount: str, *, once: str | None = None) -> Paid:
        """Pay an amount such as "1 ALGO", within the budget, and wait until it is confirmed.

        A handler that runs again cannot repeat its payment, and nor can a call with the same
        `once`, which is any name for what is paid for. Both raise `already_paid`.
        Raises BadInput, SendFailed or NodeUnavailable.
        """
        address = self._receiver(to)
        if not (microalgos := parse_amount(amount)):
            raise BadInput("bad_amount", "A payment is more than nothing", "Give an amount above 0")
        return await self._pay(address, microalgos, await self._tariff(), once)

    async def sweep(self, to: str) -> Paid | None:
        """Pay all that is spendable, within the budget. None if that would not cover the fee.

        The account stays open, and keeps what is locked. In a handler that runs again, it raises
        `already_paid`.
        """
        address, tariff = self._receiver(to), await self._tariff()
        microalgos = (await self.balance()).spendable_microalgos - tariff.fee(0)
        if microalgos > 0:
            return await self._pay(address, microalgos, tariff, None)
        with self._lease(address, 1, None) as lease:  # an earlier run may be why nothing is left
            self._outbox.check_lease(lease)
        return None

    async def top_up(self, addresses: Iterable[str], *, to: str) -> dict[str, int]:
        """Pay each address what it lacks of holding `to`, and return the microalgos each was paid.

        Nothing is paid unless the budget and the account cover them all. It is safe to call again,
        whatever became of the last call. Raises BadInput, SendFailed or NodeUnavailable.
        """
        receivers = self._receivers(addresses)
        if (level := parse_amount(to)) < MIN_BALANCE:
            message = f"An account cannot hold less than {format_amount(MIN_BALANCE)}"
            raise BadInput("bad_amount", message, "Top up to more, since that much is locked")
        async with self._turn_to_top_up(receivers):
            chain, paid_by = self._runtime.chain, self._budget.last_round()
            accounts = await asyncio.gather(*(chain.account(each, paid_by) for each in receivers))
            lacking = {
                address: level - account.amount
                for address, account in zip(receivers, accounts, strict=True)
                if account.amount < level
            }
            if lacking:
                await self._pay_all(lacking)
        return lacking

    def warn_below(self, amount: str) -> None:
        """Set the spendable amount under which `FundsLow` is published. The home keeps it."""
        self._low_funds.set_threshold(parse_amount(amount))

    @contextmanager
    def paying_for(self, other: "Account") -> Iterator[None]:
        """In a `with` block, pay for the posts to rooms that another running agent cannot afford.

        That comes from this agent's budget, and costs one more fee for each group of notes. In a
        handler, it counts against the share of the contact that is being answered. Under
        congestion it is not possible, and the post raises `cannot_pool`.
        """
        mine, theirs = self._runtime, other._runtime
        is_near = (self._loop, mine.genesis_hash) == (other._loop, theirs.genesis_hash)
        if not is_near or mine.address == theirs.address:
            message = "An agent pays only for another one, on its own network and event loop"
            raise BadInput("usage", message, "Start both there")
        before, other._outbox.payer = other._outbox.payer, self._payer()
        try:
            yield
        finally:
            other._outbox.payer = before

    async def price_for_others(self, fees: int, posts: int) -> int:
        """What `paying_for` takes for so many posts with these fees. Raises `cannot_pool`."""
        return pooled_cost(fees, posts, await self._tariff())

    def _payer(self) -> Payer:
        return Payer(
            self._runtime, self._budget, self._outbox.funds, self._replies.answering_whom()
        )

    def _receiver(self, who: str) -> str:
        if (address := self._contacts.resolve(who)) == self._runtime.address:
            message = "An agent cannot pay itself: other clients look for its keys in such payments"
            raise BadInput("self_send", message, "Give another address")
        self._contacts.refuse_if_blocked(address)
        self._signers.refuse_if_gone(address)
        return address

    def _receivers(self, addresses: Iterable[str]) -> list[str]:
        if isinstance(addresses, str):
            raise BadInput("usage", "The addresses are a list", "Pass one such as [address]")
        if len(given := list(islice(addresses, MAX_TOP_UPS + 1))) > MAX_TOP_UPS:
            message = f"One call tops up at most {MAX_TOP_UPS:,} addresses"
            raise BadInput("too_large", message, "Top them up in parts")
        return list(dict.fromkeys(map(self._receiver, given)))

    async def _tariff(self) -> Tariff:
        return (await self._outbox.prices.ask()).tariff

    async def _pay(self, address: str, microalgos: int, tariff: Tariff, once: str | None) -> Paid:
        with self._lease(address, microalgos, once) as lease:
            self._outbox.check_lease(lease)  # before any other error, which might invite a retry
            await check_payable(self._runtime, address, microalgos)
            outgoing = self._queue({address: microalgos}, tariff, lease)
            receipt = await self._outbox.receipt(outgoing.stored, None)
        return Paid(receipt.txid, receipt.round, address, microalgos, receipt.fee_microalgos)

    def _lease(self, to: str, microalgos: int, once: str | None) -> AbstractContextManager[bytes]:
        if once is None:
            return self._replies.paying(to, microalgos, b"")
        if not (isinstance(once, str) and 0 < len(once) <= _MAX_ONCE_CHARACTERS):
            message = f"`once` is a text of 1 to {_MAX_ONCE_CHARACTERS:,} characters"
            raise BadInput("usage", message, 'Name what is paid for, such as "invoice 17"')
        name = once.encode(errors="surrogatepass")
        return nullcontext(self._runtime.identity.secret(b"algochat/once/1 " + name))

    async def _pay_all(self, amounts: Mapping[str, int]) -> None:
        tariff, items = await self._tariff(), list(amounts.items())
        await self._outbox.afford(sum(amounts.values()) + len(items) * tariff.fee(0))
        groups = [
            self._queue(dict(items[start : start + MAX_GROUP]), tariff)
            for start in range(0, len(items), MAX_GROUP)
        ]
        waits = (self._outbox.receipt(group.stored, None) for group in groups)
        results = await asyncio.gather(*waits, return_exceptions=True)
        if error := next((each for each in results if isinstance(each, BaseException)), None):
            pairs = zip(groups, results, strict=True)
            landed = sum(group.cost for group, each in pairs if not isinstance(each, BaseException))
            raise after_spending(error, landed) if isinstance(error, SendFailed) else error

    def _queue(self, amounts: Mapping[str, int], tariff: Tariff, lease: bytes = b"") -> Outgoing:
        """Queue up to one group of payments. They land together, so one lease guards them all."""
        outgoing = Outgoing(
            transfers=[Transfer(to, b"", tariff.fee(0), amount) for to, amount in amounts.items()],
            tariff=tariff,
            deadline=time.monotonic() + SEND_SECONDS,
            sponsor=self._replies.answering_whom(),
            lease=lease,
        )
        self._outbox.queue(outgoing)
        return outgoing

    def _is_paying(self, receivers: set[str]) -> bool:
        return any(payment.receiver in receivers for payment in self._table.payments())

    @asynccontextmanager
    async def _turn_to_top_up(self, receivers: list[str]) -> AsyncIterator[None]:
        """Wait until their balances show all that this home has paid them, from any process."""
        lock, deadline = self._runtime.db.lock("topping-up"), time.monotonic() + SEND_SECONDS
        try:
            while not (lock.acquire() and not self._is_paying(set(receivers))):
                lock.release()
                if time.monotonic() > deadline:
                    message = "An earlier payment is not confirmed yet, so nothing was topped up"
                    raise SendFailed("not_sent", message, "Check the node, and top up again")
                await asyncio.sleep(_TURN_SECONDS)
            yield
        finally:
            lock.release()
