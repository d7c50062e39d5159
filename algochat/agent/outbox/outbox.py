"""Signs, stores and then submits, so that a crash can neither lose a message nor send it twice.

Sends that are queued together are checked against the budget, signed and stored in one
transaction, and share groups. Until that commits, an error means that nothing will be sent. After
it, the caller gets the outcome, or else `outcome_unknown`.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

from algochat.agent.core.cursors import Cursors, ReadOwn
from algochat.agent.core.runtime import WORK_DONE, Runtime, log
from algochat.agent.messages.message import Mode, Receipt
from algochat.agent.outbox.budget import Budget, Charge
from algochat.agent.outbox.funds import Estimate, Funds
from algochat.agent.outbox.groups import (
    Outcome,
    Outgoing,
    SignedBatch,
    after_spending,
    pack,
    sign,
    snapshot,
)
from algochat.agent.outbox.headroom import Headroom
from algochat.agent.outbox.landings import Landings
from algochat.agent.outbox.payer import Payer, cannot_pool
from algochat.agent.outbox.prices import Prices
from algochat.agent.outbox.renewal import Renewer
from algochat.agent.outbox.submit import Submitter
from algochat.agent.outbox.table import OutboxTable, StoredPayment
from algochat.agent.outbox.trailing import Trailing
from algochat.chain.algod import Params
from algochat.chain.fees import Tariff
from algochat.chain.settle import SignedGroup
from algochat.errors import AlgoChatError, NodeUnavailable, SendFailed, StoreUnavailable
from algochat.units import format_amount
from algochat.wire.payment import MAX_GROUP, Payment, Transfer

SEND_SECONDS = 60.0  # for each group: some twenty MainNet blocks
RESUME_SECONDS = 15.0
BATCH = 256  # sends, so that the store is never locked for long
_GROUP_SECONDS = 6.0  # two MainNet blocks, which is what each group takes if they go one by one
_PACE_SECONDS = 0.5
_LEAST_SECONDS = 1.0  # for a send to be stored, so that `timeout=0` sends without waiting
_STORE_SECONDS = 0.25  # while the store is unavailable, deadlines are checked this often


def priced(notes: Sequence[tuple[str, bytes]], tariff: Tariff, amount: int = 0) -> list[Transfer]:
    """Each note to its address, with its fee. The last one pays the amount."""
    transfers = [Transfer(to, note, tariff.fee(len(note))) for to, note in notes]
    return [*transfers[:-1], transfers[-1]._replace(amount=amount)] if amount else transfers


class AlreadyPaid(SendFailed):
    """This key has paid under the lease before, or is doing so now."""

    def __init__(self, message: str, earlier: str | None) -> None:
        super().__init__("already_paid", message, "Do not pay it again")
        self.earlier = earlier  # the id of that payment


class Signed:
    """How many sends have been signed for one task, and for the tasks that it started."""

    count = 0


_signed = ContextVar[Signed | None]("signed", default=None)
_UNSIGNED = "unsigned-"  # the start of the id of a message that was refused before it was signed


def _note_signed() -> None:
    if signed := _signed.get():
        signed.count += 1


class Outbox:
    """The one way in which an agent spends. Every message and public note leaves through it."""

    def __init__(
        self,
        runtime: Runtime,
        cursors: Cursors,
        budget: Budget,
        table: OutboxTable,
        read_own: ReadOwn,
    ) -> None:
        self._runtime = runtime
        self._db = runtime.db
        self._budget = budget
        self._table = table
        self._cursors = cursors
        self.funds = Funds(runtime, budget, read_own)
        self.prices = Prices(runtime.chain, runtime.identity, budget)
        renewer = Renewer(runtime, budget, self.funds, self.prices, table)
        landings = Landings(runtime, budget, self.prices, table, read_own)
        self.trailing = Trailing(runtime, cursors, table, landings, read_own)
        self._submitter = Submitter(runtime, cursors, budget, table, landings, renewer, self._split)
        self._store_trouble: StoreUnavailable | None = None  # that is holding up the queue
        self._queued: list[Outgoing] = []
        self._resumed: list[StoredPayment] = []
        self.payer: Payer | None = None  # for the posts to rooms that this account cannot afford

    @property
    def busy(self) -> bool:
        return bool(self._queued or self._submitter.under_way)

    def is_sending(self, receiver: str) -> bool:
        """Whether any send to the address, from any process on this home, is unsettled."""
        queued = any(outgoing.receiver == receiver for outgoing in self._queued)
        return queued or self._table.is_sending(receiver)

    def count_signed(self) -> Signed:
        """Count from now on what the calling task sends."""
        _signed.set(signed := Signed())
        return signed

    def has_signed(self, payment: Payment) -> bool:
        return bool(self._table.signed_here([payment]))

    def txids_of(self, txid: str) -> list[str]:
        return self._table.txids_of(txid)

    def payments(self) -> list[StoredPayment]:
        """The payments that have no outcome, or had none at `resume`, each as it stands now."""
        stored = {payment.txid: payment for payment in self._table.payments()}
        read_through = self._cursors.position(self._runtime.address)
        found: dict[str, StoredPayment] = {}  # each once, however often it was signed
        for payment in (*self._resumed, *stored.values()):
            copies = self.txids_of(payment.txid)
            now = next((stored[txid] for txid in copies if txid in stored), None)
            if self._budget.seen_in(payment.txid):
                now = replace(payment, txid=copies[0], status="sent")
            elif not now or now.last_round <= read_through:
                now = replace(payment, status="failed")
            found[min(copies)] = now
        return list(found.values())

    async def resume(self) -> None:
        """Submit what earlier runs left unsettled. Wait a little, as this run may be short."""
        with suppress(StoreUnavailable):
            await self._budget.forget_old()
        outcomes, self._resumed = [], self._table.payments()
        if batches := self._table.unsettled():
            await self.prices.learn_mode()
        for batch in batches:
            batch.outcome.add_done_callback(_log_failure)
            if batch.is_watched:
                self._runtime.spawn(self._submitter.watch(batch))
            else:
                self._submitter.start(batch)
            if not (batch.is_watched and self._submitter.may_land(batch)):
                outcomes.append(batch.outcome)
        for payment in self.payments():
            if payment.status == "watched":
                line = "The backup held a payment of %s to %s, in %s. This home will not submit it."
                log.warning(line, format_amount(payment.microalgos), payment.receiver, payment.txid)
        if outcomes and (left := (await asyncio.wait(outcomes, timeout=RESUME_SECONDS))[1]):
            log.warning("%d earlier sends are not confirmed yet. Still trying.", len(left))

    async def post(
        self, notes: Sequence[tuple[str, bytes]], params: Params, *, budgeted: bool = True
    ) -> Receipt:
        """Send each public note to its address. Raises SendFailed."""
        outgoing = Outgoing(
            transfers=priced(notes, params.tariff),
            tariff=params.tariff,
            deadline=time.monotonic() + SEND_SECONDS,
            budgeted=budgeted,
        )
        self.queue(outgoing)
        return await self.receipt(outgoing.stored, None)

    async def post_signed(self, group: Sequence[Payment]) -> int:
        """Send a group that was signed elsewhere, and return its round. Raises SendFailed."""
        signed, charges = SignedGroup.of(group), list(map(Charge.of, group))
        batch = SignedBatch(
            name=signed.txid,
            groups=[signed],
            expires=signed.last_valid,
            lanes={},
            charges=[charges],
        )
        microalgos = sum(member.cost for member in group)
        needed = max(microalgos - sum(member.released for member in group), 0)

        def store() -> None:
            self._check(microalgos, needed=needed)
            self._table.add(batch)

        await self._refresh(needed)
        await self._runtime.store(store, SEND_SECONDS)
        _note_signed()
        self._submitter.start(batch)
        if (round_ := await self._wait(batch.outcome, SEND_SECONDS)) is None:
            raise await self._failure(batch.outcome, group[0].txid, microalgos)
        return round_

    async def afford(self, microalgos: int) -> None:
        """Raise SendFailed unless this much can be spent, on top of the sends under way."""
        with suppress(NodeUnavailable):
            await self._refresh(microalgos, force=True)
        self._check(microalgos)

    async def afford_answer(self, fees: int, sponsor: str | None) -> None:
        """As `afford`, but it asks the node only if the balance looks too low or is old."""
        await self._refresh(fees)
        self._check(fees, sponsor=sponsor)

    def check_lease(self, lease: bytes, admitted: Sequence[Outgoing] = ()) -> None:
        """Raise AlreadyPaid from our records, as the ledger forgets a lease after 1,000 rounds."""
        if not lease:
            return
        if earlier := self._budget.paid_with(lease):
            raise AlreadyPaid(f"This key has already paid for that, in {earlier}", earlier)
        if any(other.lease == lease for other in admitted):
            raise AlreadyPaid("This key is making that payment already", None)

    def queue(self, outgoing: Outgoing) -> None:
        self._queued.append(outgoing)
        if len(self._queued) == 1:
            self._runtime.spawn(self._flush())

    def refuse(self, outgoing: Outgoing, error: SendFailed) -> None:
        """Keep in the history a message that will not be signed. Call this in a transaction."""
        outgoing.txid = _UNSIGNED + secrets.token_hex(8)
        self._table.add_refused(outgoing, error)

    async def keep_pace(self, receiver: str) -> None:
        """Call this between the parts of a long queue, so that each is signed just before it goes.

        What waits for long must be signed again. But a slow node does not stop a queue from being
        stored, so the wait is short.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_PACE_SECONDS):
                await self._submitter.lanes.wait_until_pooled(receiver)

    async def receipt(self, stored: asyncio.Future[Outgoing], timeout: float | None) -> Receipt:
        """Wait for a send to be stored, and then confirmed. Raises SendFailed.

        If the wait is given up before it is stored, it is never sent. After that, it goes on.
        """
        started = time.monotonic()
        if timeout is None:
            outgoing = await self._runtime.wait_or_stop(stored)
        else:
            outgoing = await self._stored_within(stored, max(timeout, _LEAST_SECONDS))
        if not outgoing.txid.startswith(_UNSIGNED):
            _note_signed()
        count = len(outgoing.transfers)
        if timeout is None:
            ahead = self._submitter.under_way + len(self._queued) // MAX_GROUP
            timeout = SEND_SECONDS * -(-count // MAX_GROUP) + _GROUP_SECONDS * ahead
        else:
            timeout -= time.monotonic() - started
        if (round_ := await self._wait(outgoing.outcome, timeout)) is None:
            raise await self._failure(
                outgoing.outcome, outgoing.txid, outgoing.cost, outgoing.payer
            )
        return Receipt(outgoing.txid, round_, outgoing.fees, count, outgoing.mode)

    async def _stored_within(self, stored: asyncio.Future[Outgoing], seconds: float) -> Outgoing:
        def give_up() -> None:
            message = f"The message was not ready in {seconds:g} seconds, and will not be sent"
            error = SendFailed("not_sent", message, "Check the node, and send it again")
            if not stored.done():
                stored.set_exception(self._store_trouble or error)

        timer = asyncio.get_running_loop().call_later(seconds, give_up)
        try:
            return await self._runtime.wait_or_stop(stored)
        finally:
            timer.cancel()

    async def _wait(self, outcome: asyncio.Future[Outcome], timeout: float) -> int | None:
        """The round in which a send was confirmed, or None if it has failed or time is up."""
        try:
            await self._runtime.wait_for_outcome(outcome, timeout)
        finally:
            if not outcome.done():
                outcome.add_done_callback(_log_failure)
        return round_ if outcome.done() and isinstance(round_ := outcome.result(), int) else None

    async def _failure(
        self, outcome: asyncio.Future[Outcome], txid: str, cost: int, payer: Payer | None = None
    ) -> SendFailed:
        """What to tell the caller of a send that is not confirmed."""
        if outcome.done() and isinstance(error := outcome.result(), SendFailed):
            spent = error.spent_microalgos
            if payer and error.code == "congested":
                return after_spending(cannot_pool(), spent)
            if error.code != "cannot_pay":
                return error
            return after_spending(await (payer or self.funds).explain(cost - spent), spent)
        unknown = SendFailed(
            "outcome_unknown",
            f"Transaction {txid} is not confirmed yet. It may cost {format_amount(cost)}",
            "Do not send it again: the agent settles it while it runs, or at its next start",
        )
        unknown.txid = txid
        return unknown

    async def _refresh(self, cost: int, *, force: bool = False) -> None:
        await self._budget.forget_old()
        await self.funds.refresh(cost, force=force)

    def _check(self, cost: int, *, needed: int | None = None, sponsor: str | None = None) -> None:
        Headroom(self._budget).take(cost, cost, sponsor)
        self.funds.estimate().check(cost if needed is None else needed)

    async def _flush(self) -> None:
        queued = self._queued
        while queued:
            sends = queued[:BATCH]
            try:
                await self._runtime.retry(partial(self._store, sends), _STORE_SECONDS)
            except StoreUnavailable as error:
                self._store_trouble = error
                for outgoing in sends:
                    if time.monotonic() >= outgoing.deadline:
                        _give_up(outgoing, error)
                queued[: len(sends)] = [
                    outgoing for outgoing in sends if not outgoing.outcome.done()
                ]
            else:
                self._store_trouble = None
                del queued[: len(sends)]
            if queued:
                await asyncio.sleep(0)
        self._store_trouble = None
        if not self.busy:
            self._runtime.notify(WORK_DONE)

    async def _store(self, sends: Sequence[Outgoing]) -> None:
        """Store and start each send, or refuse it. If this raises, it has stored none."""
        await self.prices.learn_mode()
        long = [outgoing for outgoing in sends if len(outgoing.transfers) > MAX_GROUP]
        try:
            await self._refresh(sum(outgoing.cost for outgoing in sends), force=bool(long))
        except NodeUnavailable as error:  # long sends could run out of money halfway
            for outgoing in long:
                _give_up(outgoing, error)
        payer = self.payer
        if payer and not await payer.is_ready(sum(outgoing.fees for outgoing in sends)):
            payer = None
        for outgoing in sends:
            if outgoing.stored.done():  # its caller has given up, or has been given an error
                _give_up(outgoing)
        wanted = [outgoing for outgoing in sends if not outgoing.stored.done()]
        with self._transaction(wanted) as undo, payer.transaction() if payer else nullcontext():
            admitted, refused = self._admit(wanted, undo, payer)
            batches = [self._sign(shared) for shared in pack(admitted)]
        self._after_commit(refused)
        for batch in batches:
            self._submitter.start(batch)
        for outgoing in wanted:
            outgoing.stored.set_result(outgoing)

    @contextmanager
    def _transaction(self, sends: Sequence[Outgoing]) -> Iterator[ExitStack]:
        """A transaction whose rollback also restores the sends and unwinds the given stack."""
        with ExitStack() as undo, self._db.without_waiting():
            undo.callback(snapshot(sends))
            with self._db.transaction():
                yield undo
            undo.pop_all()

    def _admit(
        self, sends: Sequence[Outgoing], undo: ExitStack, payer: Payer | None = None
    ) -> tuple[list[Outgoing], dict[Outgoing, SendFailed]]:
        headroom, balance = Headroom(self._budget), self.funds.estimate()
        admitted, refused, round_ = list[Outgoing](), {}, self._runtime.chain.follower.round
        for outgoing in sends:
            try:
                if outgoing.lease and (until := self._budget.watched_until(outgoing.lease)):
                    outgoing.last_round = min(outgoing.last_round, until)
                if outgoing.last_round <= round_:
                    message = "The last round in which the message could safely land has passed"
                    raise SendFailed("expired", message, "Send it again")
                self.check_lease(outgoing.lease, admitted)
                is_post = outgoing.mode is Mode.ROOM and not outgoing.amount
                if payer and is_post and not balance.surely_covers(outgoing.cost):
                    payer.admit(outgoing.transfers, outgoing.tariff)
                    outgoing.payer = payer
                else:
                    self._charge(outgoing, headroom, balance)
            except SendFailed as error:
                self.refuse(outgoing, error)
                refused[outgoing] = error
            else:
                if write := outgoing.write:
                    outgoing.write = None
                    undo.callback(write(outgoing))
                admitted.append(outgoing)
        return admitted, refused

    def _charge(self, outgoing: Outgoing, headroom: Headroom, balance: Estimate) -> None:
        # An error of the budget comes first, but a send that is refused takes none of it.
        if not balance.covers(cost := outgoing.cost):
            headroom = Headroom(self._budget)
        if outgoing.refund:
            headroom.take_refund(cost, outgoing.receiver, outgoing.refund)
        elif outgoing.allowance and outgoing.amount:
            headroom.take_price(
                outgoing.amount, outgoing.fees, outgoing.sponsor, outgoing.allowance
            )
        elif outgoing.budgeted:
            headroom.take(cost, outgoing.fees, outgoing.sponsor, uses_kept=outgoing.uses_kept)
        balance.check(cost)
        balance.take(cost)

    def _sign(self, sends: Sequence[Outgoing]) -> SignedBatch:
        runtime, round_ = self._runtime, self._runtime.chain.follower.round
        fees = sum(outgoing.fees for outgoing in sends)
        rounds = self.prices.window_rounds(pays=False, budgeted=sends[0].budgeted, fees=fees)
        batch = sign(runtime.identity, self._budget.genesis, sends, round_, rounds)
        self._table.add(batch)
        return batch

    def _after_commit(self, refused: dict[Outgoing, SendFailed]) -> None:
        """Tell the callers whose sends were refused."""
        for outgoing, error in refused.items():
            outgoing.settle(error)

    async def _split(self, batch: SignedBatch) -> list[SignedBatch] | None:
        """Give each send of a refused group a batch of its own, or return None if it must stay.

        Should the node post the old group after all, readers drop the repeats.
        """
        with suppress(NodeUnavailable):
            await self._refresh(0, force=True)
        with self._transaction(batch.sends) as undo:
            if not (self._table.is_wanted(batch.groups[0].txid) and self._table.is_fresh(batch)):
                return None
            self._table.discard(batch)
            admitted, refused = self._admit(batch.sends, undo)
            old = [outgoing.txid for outgoing in admitted]
            batches = [self._sign([outgoing]) for outgoing in admitted]
            self._budget.link_copies(zip(old, (each.name for each in batches), strict=True))
        self._after_commit(refused)
        return batches


def _give_up(outgoing: Outgoing, error: AlgoChatError | None = None) -> None:
    """Fail a send that has not been stored."""
    if error and not outgoing.stored.done():
        outgoing.stored.set_exception(error)
    if not outgoing.outcome.done():
        outgoing.settle(SendFailed("cancelled", "It was not sent", "Send it"))


def _log_failure(outcome: asyncio.Future[Outcome]) -> None:
    """Log the failure of a send that nobody is waiting for any more."""
    if isinstance(error := outcome.result(), SendFailed):
        log.warning("An earlier send failed, and is kept in the history: %s", error)
