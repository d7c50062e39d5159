"""Signs, stores and then submits, so that a crash can neither lose a message nor send it twice.

Letters that are queued together are checked against the budget, signed and stored in one
transaction, and share groups. Until that commits, an error means that nothing will be sent. After
it, the caller gets the outcome, or else `outcome_unknown`.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from algochat.agent.core.runtime import log
from algochat.agent.messages.message import Receipt
from algochat.agent.outbox.budget import Allowance, Charge
from algochat.agent.outbox.funds import Funds
from algochat.agent.outbox.groups import (
    Outcome,
    Outgoing,
    SignedBatch,
    after_spending,
    pack,
    repriced,
    sign,
)
from algochat.agent.outbox.submit import Submitter
from algochat.agent.sending.payment_numbers import AlreadyPaid
from algochat.chain.algod import Params
from algochat.chain.settle import SignedGroup
from algochat.errors import AlgoChatError, NodeUnavailable, SendFailed, StoreUnavailable
from algochat.units import format_amount
from algochat.wire.payment import MAX_GROUP, Payment, Transfer, decode_group, sign_group

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

SEND_SECONDS = 60.0  # for each group: some twenty MainNet blocks
RESUME_SECONDS = 15.0
BATCH = 256  # letters, so that the store is never locked for long
_BLOCK_SECONDS = 3.0
_STORE_SECONDS = 1.0  # between looks at whose wait for the store has run out


def priced(notes: Sequence[tuple[str, bytes]], params: Params, amount: int = 0) -> list[Transfer]:
    """Each note to its address, with its fee. The last one pays the amount."""
    tariff = params.tariff
    transfers = [Transfer(to, note, tariff.fee(len(note))) for to, note in notes]
    return [*transfers[:-1], transfers[-1]._replace(amount=amount)] if amount else transfers


class Outbox:
    def __init__(self, parts: "Parts") -> None:
        self._runtime = parts.runtime
        self._db = parts.runtime.db
        self._budget = parts.budget
        self._funds = Funds(parts.runtime, parts.budget, lambda to: parts.receiver.catch_up(to))
        self._submitter = Submitter(parts, self._repack, self._raise_fees)
        self.signed = 0  # parcels, in this run
        self._queued: list[Outgoing] = []

    @property
    def busy(self) -> bool:
        return bool(self._queued or self._submitter.under_way)

    def is_sending(self, receiver: str) -> bool:
        """Whether any letter to the address, from any process on this home, is unsettled."""
        query = "SELECT 1 FROM outbox WHERE receiver = ? AND state = 'sending'"
        queued = any(letter.receiver == receiver for letter in self._queued)
        return queued or bool(self._db.value(query, receiver))

    async def resume(self) -> None:
        """Take up what an earlier run left unsettled, and wait a little: this run may be short."""
        with suppress(StoreUnavailable):
            await self._budget.forget_old()
        outcomes = []
        for parcel in self._submitter.unsettled():
            self._submitter.start(parcel, fresh=False)
            parcel.outcome.add_done_callback(_report)
            outcomes.append(parcel.outcome)
        if outcomes and (left := (await asyncio.wait(outcomes, timeout=RESUME_SECONDS))[1]):
            log.warning("%d earlier sends are not confirmed yet. Still trying.", len(left))

    async def post(
        self, notes: Sequence[tuple[str, bytes]], params: Params, *, budgeted: bool = True
    ) -> Receipt:
        """Send each public note to its address. Raises SendFailed."""
        round_ = self._runtime.chain.follower.round
        deadline = time.monotonic() + SEND_SECONDS
        letter = Outgoing(
            transfers=priced(notes, params), round=round_, deadline=deadline, budgeted=budgeted
        )
        self.queue(letter)
        await self._runtime.wait_or_stop(letter.stored)
        return await self.receipt(letter, None)

    async def post_signed(self, group: Sequence[Payment]) -> int:
        """Send a group that was signed elsewhere, and return its round. Raises SendFailed."""
        charges = list(map(Charge.of, group))
        parcel = SignedBatch([SignedGroup.of(group)], {}, (), [charges])
        microalgos = sum(member.cost for member in group)
        needed = max(microalgos - sum(member.released for member in group), 0)

        def store() -> None:
            self._check(microalgos, needed=needed)
            self._submitter.store(parcel)

        await self._refresh(needed)
        await self._runtime.store(store, SEND_SECONDS)
        self.signed += 1
        self._submitter.start(parcel, fresh=True)
        return await self._await(parcel.outcome, lambda: group[0].txid, microalgos, SEND_SECONDS)

    async def afford(self, microalgos: int) -> None:
        """Raises the SendFailed that spending this much would, after all that is under way."""
        with suppress(NodeUnavailable):
            await self._refresh(microalgos, surely=True)
        self._check(microalgos)

    async def afford_answer(self, fees: int, sponsor: str | None) -> None:
        """As `afford`, but it asks the node only if the balance looks too low or is old."""
        await self._refresh(fees)
        self._check(fees, sponsor=sponsor)

    def queue(self, letter: Outgoing) -> None:
        self._queued.append(letter)
        if len(self._queued) == 1:
            self._runtime.spawn(self._flush())

    async def receipt(self, letter: Outgoing, timeout: float | None) -> Receipt:
        """Wait for a stored letter. It goes on if the wait is given up. Raises SendFailed."""
        count = len(letter.transfers)
        if timeout is None:
            ahead = self._submitter.under_way + len(self._queued) // MAX_GROUP
            timeout = SEND_SECONDS * -(-count // MAX_GROUP) + _BLOCK_SECONDS * ahead
        round_ = await self._await(letter.outcome, lambda: letter.txid, letter.cost, timeout)
        return Receipt(letter.txid, round_, letter.fees, count, letter.mode)

    async def _await(
        self, outcome: asyncio.Future[Outcome], txid: Callable[[], str], cost: int, timeout: float
    ) -> int:
        try:
            await self._runtime.wait_for_outcome(outcome, timeout)
        finally:
            if not outcome.done():
                outcome.add_done_callback(_report)
        if not outcome.done():
            unknown = SendFailed(
                "outcome_unknown",
                f"Transaction {txid()} is not confirmed yet. It may cost {format_amount(cost)}",
                "Do not send it again: the agent settles it while it runs, or at its next start",
            )
            unknown.txid = txid()
            raise unknown
        if isinstance(result := outcome.result(), SendFailed):
            if result.code == "cannot_pay":
                spent = result.spent_microalgos
                raise after_spending(await self._funds.explain(cost - spent), spent)
            raise result
        return result

    async def _refresh(self, cost: int, *, surely: bool = False) -> None:
        await self._budget.forget_old()
        await self._funds.refresh(cost, surely=surely)

    def _check(self, cost: int, *, needed: int | None = None, sponsor: str | None = None) -> None:
        Allowance(self._budget).take(cost, cost, sponsor)
        self._funds.balance().check(cost if needed is None else needed)

    async def _flush(self) -> None:
        queued = self._queued
        while queued:
            letters = queued[:BATCH]
            try:
                await self._runtime.retry(partial(self._store, letters), _STORE_SECONDS)
            except StoreUnavailable as error:
                for letter in letters:
                    if time.monotonic() >= letter.deadline:
                        _give_up(letter, error)
                queued[: len(letters)] = [letter for letter in letters if not letter.outcome.done()]
            else:
                del queued[: len(letters)]
            if queued:
                await asyncio.sleep(0)
        if not self.busy:
            self._runtime.notify()

    async def _store(self, letters: Sequence[Outgoing]) -> None:
        """Store and start each letter, or refuse it. If this raises, it has stored none."""
        long = [letter for letter in letters if len(letter.transfers) > MAX_GROUP]
        try:
            await self._refresh(sum(letter.cost for letter in letters), surely=bool(long))
        except NodeUnavailable as error:  # they could run out of money halfway
            for letter in long:
                _give_up(letter, error)
        for letter in letters:
            if letter.stored.done():  # its caller has given up, or has been given an error
                _give_up(letter)
        wanted = [letter for letter in letters if not letter.stored.done()]
        with self._transaction(wanted) as undo:
            admitted, refused = self._admit(wanted, undo)
            parcels = [self._sign(shared) for shared in pack(admitted)]
        self._announce(parcels, refused)
        for parcel in parcels:
            self._submitter.start(parcel, fresh=True)
        for letter in wanted:
            letter.stored.set_result(letter)

    @contextmanager
    def _transaction(self, letters: Sequence[Outgoing]) -> Iterator[ExitStack]:
        """If it is rolled back, so are the letters, and all that the yielded stack undoes."""
        with ExitStack() as undo, self._db.without_waiting():
            for letter in letters:
                undo.callback(vars(letter).update, vars(letter).copy())
            with self._db.transaction():
                yield undo
            undo.pop_all()

    def _admit(
        self, letters: Sequence[Outgoing], undo: ExitStack
    ) -> tuple[list[Outgoing], dict[Outgoing, SendFailed]]:
        allowance, balance = Allowance(self._budget), self._funds.balance()
        admitted, refused = list[Outgoing](), {}
        for letter in letters:
            cost = letter.cost
            try:
                self._check_lease(letter, admitted)
                # An error of the budget comes first, but a letter that is refused takes none of it.
                payer = allowance if balance.covers(cost) else Allowance(self._budget)
                if letter.refund:
                    payer.take_refund(cost, letter.receiver, letter.refund)
                elif letter.budgeted:
                    payer.take(cost, letter.fees, letter.sponsor)
                balance.check(cost)
            except SendFailed as error:
                letter.txid, refused[letter] = f"unsigned-{secrets.token_hex(8)}", error
                self._submitter.keep_refused(letter, error)
            else:
                balance.take(cost)
                if write := letter.write:
                    letter.write = None
                    undo.callback(write(letter))
                admitted.append(letter)
        return admitted, refused

    def _check_lease(self, letter: Outgoing, admitted: Sequence[Outgoing]) -> None:
        """The ledger forgets a lease after 1,000 rounds, so we look in our own records too."""
        if not letter.lease:
            return
        if earlier := self._budget.paid_with(letter.lease):
            raise AlreadyPaid(f"This key has already paid for that, in {earlier}", earlier)
        if any(other.lease == letter.lease for other in admitted):
            raise AlreadyPaid("This key is making that payment already", None)

    def _sign(self, letters: Sequence[Outgoing]) -> SignedBatch:
        parcel = sign(self._runtime.identity, self._budget.genesis, letters)
        self._submitter.store(parcel)
        return parcel

    def _announce(
        self, parcels: Sequence[SignedBatch], refused: dict[Outgoing, SendFailed]
    ) -> None:
        """Call this once the transaction has committed."""
        self.signed += len(parcels)
        for letter, error in refused.items():
            letter.outcome.set_result(error)

    async def _repack(
        self, parcel: SignedBatch, error: SendFailed | None
    ) -> list[SignedBatch] | None:
        """Sign again, at today's round and fee, what no node was shown or what one refused.

        The letters of a refused group go alone. Should the node post it after all, readers drop
        the repeats.
        """
        if not (letters := parcel.letters):
            return None
        if error:
            curable = len(letters) > 1 or error.code == "congested"
            shown_final = letters[0].is_final and len(parcel.groups) == 1
            if not curable or shown_final or parcel.offered > 1:
                return None
        follower, transfers = self._runtime.chain.follower, {}
        with suppress(NodeUnavailable, SendFailed):
            tariff = (await follower.params()).tariff
            transfers = {letter: repriced(letter.transfers, tariff) for letter in letters}
        with suppress(NodeUnavailable):
            await self._refresh(0, surely=True)
        with self._transaction(letters) as undo:
            dispatch = self._submitter
            if not (dispatch.is_wanted(parcel.groups[0].txid) and dispatch.is_fresh(parcel)):
                return None
            dispatch.discard(parcel)
            for letter, priced_now in transfers.items():
                letter.transfers, letter.round = priced_now, follower.round
            admitted, refused = self._admit(letters, undo)
            parcels = list(map(self._sign, ([x] for x in admitted) if error else pack(admitted)))
        self._announce(parcels, refused)
        return parcels

    async def _raise_fees(self, parcel: SignedBatch, index: int) -> None:
        """Sign one group of a long message again, with those that have not been offered yet.

        The notes and the window stay as they were, so a reader takes each piece once, and a lease
        lets the payment land once. Raises SendFailed if the new fees cannot be paid.
        """
        runtime = self._runtime
        tariff = (await runtime.chain.follower.params()).tariff
        await self._refresh(0, surely=True)
        with self._transaction(()):
            balance, fees = self._funds.balance(), 0
            charge = self._budget.charge_for(parcel.groups[0].txid)
            for place in (index, *range(parcel.offered, len(parcel.groups))):
                group = parcel.groups[place]
                old = decode_group(group.data)
                new = repriced([payment.transfer for payment in old], tariff)
                rise = sum(transfer.fee for transfer in new) - sum(payment.fee for payment in old)
                could_pay_twice = old[-1].amount and not old[-1].lease
                if rise <= 0 or could_pay_twice or not self._submitter.is_wanted(group.txid):
                    continue
                balance.check(rise)
                balance.take(rise)
                valid = (old[0].fields.get("fv", 0), group.last_valid)
                signed = sign_group(runtime.identity, new, self._budget.genesis, *valid)
                charges = [Charge.of(p, charge.sponsor, charge.refund_to) for p in signed]
                self._submitter.replace(parcel, place, SignedGroup.of(signed), charges)
                self._budget.supersede(old, signed[0].txid)
                fees += rise
            if fees:  # they are reserved by now, so this sees whether they fit
                Allowance(self._budget).take(0, 0, charge.sponsor)


def _give_up(letter: Outgoing, error: AlgoChatError | None = None) -> None:
    """Fail a letter that has not been stored."""
    if error and not letter.stored.done():
        letter.stored.set_exception(error)
    if not letter.outcome.done():
        letter.outcome.set_result(SendFailed("cancelled", "It was not sent", "Send it"))


def _report(outcome: asyncio.Future[Outcome]) -> None:
    """Nobody is waiting for this outcome any more, so a failure goes to the log."""
    if isinstance(error := outcome.result(), SendFailed):
        log.warning("An earlier send failed, and is kept in the history: %s", error)
