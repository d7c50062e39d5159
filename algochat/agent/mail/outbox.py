"""Signs, stores and then submits, so that a crash can neither lose a message nor send it twice.

Entries for one receiver go out one group at a time, which keeps them in order. Once stored, an
entry goes on to its outcome whether or not anyone still waits, in this run or the next.
"""

import asyncio
import time
from collections.abc import Sequence

from algochat.agent.budget import Budget
from algochat.agent.mail.message import Mode, Receipt
from algochat.agent.session import Session, log
from algochat.chain.algod import Params
from algochat.chain.settle import Settlement, SignedGroup
from algochat.errors import SendFailed
from algochat.units import format_amount
from algochat.wire.payment import MAX_GROUP, Transfer, sign_group

SEND_SECONDS = 60.0  # for each group: some twenty MainNet blocks
RESUME_SECONDS = 15.0


class Outbox:
    def __init__(self, session: Session, budget: Budget) -> None:
        self._session = session
        self._db = session.db
        self._budget = budget
        self._last: dict[str, asyncio.Task[int | SendFailed]] = {}

    async def resume(self) -> None:
        """Take up what an earlier run left unsettled, and wait a little: this run may be short."""
        unsettled = "SELECT txid, receiver FROM outbox WHERE state = 'sending' ORDER BY rowid"
        deliveries = [self._start(*row, fresh=False) for row in self._db.rows(unsettled)]
        for delivery in deliveries:
            delivery.add_done_callback(_report)
        if deliveries and (left := (await asyncio.wait(deliveries, timeout=RESUME_SECONDS))[1]):
            log.warning("%d earlier sends are not confirmed yet. Still trying.", len(left))

    async def post(
        self,
        notes: Sequence[tuple[str, bytes]],
        params: Params,
        *,
        mode: Mode = Mode.PUBLIC,
        payload: bytes | None = None,
        amount: int = 0,
        budgeted: bool = True,
        timeout: float | None = None,
    ) -> Receipt:
        """Send each note to its address. `payload` is kept if that fails. Raises SendFailed."""
        session, receiver = self._session, notes[0][0]
        transfers = [Transfer(to, note, params.tariff.fee(len(note))) for to, note in notes]
        fees = sum(transfer.fee for transfer in transfers)
        transfers[-1], cost = transfers[-1]._replace(amount=amount), fees + amount
        batches = (transfers[n : n + MAX_GROUP] for n in range(0, len(transfers), MAX_GROUP))
        genesis = session.chain.genesis  # the one that the budget was judged by
        groups = [sign_group(session.identity, b, genesis, params.last_round) for b in batches]
        if len(groups) > 1:  # do not pay for the start of what we cannot finish
            await self._check_funds(cost)
        txid = groups[0][0].txid
        with self._db.transaction():
            if budgeted:
                self._budget.check(cost)
            sealed = None if payload is None else self._db.seal(payload)
            entry = (txid, int(time.time()), receiver, mode, sealed)
            # Two identical public notes in one round are one transaction, and so one entry.
            if self._db.run(
                "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?, ?, 'sending')", *entry
            ):
                for group in groups:
                    row = (txid, *SignedGroup.of(group))
                    self._db.run("INSERT INTO outbox_groups VALUES (?, ?, ?, ?)", *row)
                    self._budget.reserve(group)
        delivery = self._start(txid, receiver, fresh=True)
        try:
            await asyncio.wait(
                [delivery], timeout=SEND_SECONDS * len(groups) if timeout is None else timeout
            )
        finally:
            if not delivery.done():
                delivery.add_done_callback(_report)
        if not delivery.done() or delivery.cancelled():
            raise SendFailed(
                "outcome_unknown",
                f"Transaction {txid} is not confirmed yet",
                "Do not send it again: the agent settles it while it runs, or at its next start",
            )
        if isinstance(outcome := delivery.result(), SendFailed):
            if outcome.code == "insufficient_funds":
                await self._check_funds(cost)
            raise outcome
        return Receipt(txid, outcome, fees, len(transfers), mode)

    async def post_signed(self, group: SignedGroup, microalgos: int) -> int:
        """Send asset transactions, which take or lock this much. Returns their round."""
        with self._db.transaction():
            self._budget.check(microalgos)
            entry = (group.txid, int(time.time()), "", Mode.PUBLIC, None)
            self._db.run("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, 'sending')", *entry)
            self._db.run("INSERT INTO outbox_groups VALUES (?, ?, ?, ?)", group.txid, *group)
            row = (group.txid, int(time.time()), microalgos, group.txid)
            self._db.run("INSERT INTO spending VALUES (?, ?, ?, ?, 0)", *row)
        if isinstance(outcome := await self._start(group.txid, "", fresh=True), SendFailed):
            raise outcome
        return outcome

    def _start(self, txid: str, receiver: str, *, fresh: bool) -> asyncio.Task[int | SendFailed]:
        task = self._session.spawn(self._deliver(txid, self._last.get(receiver), fresh))
        self._last[receiver] = task
        return task

    async def _deliver(
        self, txid: str, previous: asyncio.Task[object] | None, fresh: bool
    ) -> int | SendFailed:
        """The round of the last group, or why one failed."""
        query = "SELECT txid, last_valid, data FROM outbox_groups WHERE entry = ? ORDER BY rowid"
        groups = [SignedGroup(*row) for row in self._db.rows(query, txid)]
        if previous and not previous.done():
            await asyncio.wait([previous])
        round_ = self._session.chain.follower.round
        for index, group in enumerate(groups):
            settlement = Settlement(self._session.chain, group, fresh=fresh)
            try:
                round_ = await self._session.persist(settlement.run)
            except SendFailed as error:
                self._fail(txid, groups[index:], error)
                return error
            if group is not groups[-1]:
                self._db.run("DELETE FROM outbox_groups WHERE txid = ?", group.txid)
        self._db.run("DELETE FROM outbox WHERE txid = ?", txid)
        return round_

    def _fail(self, txid: str, unsent: Sequence[SignedGroup], error: SendFailed) -> None:
        with self._db.transaction():
            for group in unsent:
                self._budget.mark_refused(group.txid)
            self._db.run("DELETE FROM outbox_groups WHERE entry = ?", txid)
            self._db.run("DELETE FROM outbox WHERE txid = ? AND payload IS NULL", txid)
            state = "expired" if error.code == "expired" else "refused"
            self._db.run("UPDATE outbox SET state = ? WHERE txid = ?", state, txid)

    async def _check_funds(self, cost: int) -> None:
        address = self._session.address
        account = await self._session.chain.algod.account(address)
        if account.spendable < cost:
            raise SendFailed(
                "insufficient_funds",
                f"The account holds {format_amount(account.amount)}, must keep "
                f"{format_amount(account.min_balance)}, and needs {format_amount(cost)} for fees",
                f"Send at least {format_amount(cost - account.spendable)} to {address}",
            )


def _report(delivery: asyncio.Task[int | SendFailed]) -> None:
    """Nobody is waiting for this outcome any more, so a failure goes to the log."""
    if (
        not delivery.cancelled()
        and not delivery.exception()
        and isinstance(error := delivery.result(), SendFailed)
    ):
        log.warning("An earlier send failed, and is kept in the history: %s", error)
