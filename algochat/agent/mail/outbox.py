"""Signs, stores and then submits, so that a crash can neither lose a message nor send it twice.

Letters that are queued together are checked against the budget, signed and stored in one
transaction, and share groups.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress

from algochat.agent.budget import Allowance, Budget, Charge
from algochat.agent.mail.dispatch import Dispatch
from algochat.agent.mail.funds import Funds
from algochat.agent.mail.message import Receipt
from algochat.agent.mail.parcel import Letter, Outcome, Parcel, pack, sign
from algochat.agent.session import Session, log
from algochat.chain.algod import Params
from algochat.chain.settle import SignedGroup
from algochat.errors import NodeUnavailable, SendFailed
from algochat.wire.payment import MAX_GROUP, Payment, Transfer

SEND_SECONDS = 60.0  # for each group: some twenty MainNet blocks
RESUME_SECONDS = 15.0
BATCH = 256  # letters, so that the store is never locked for long
_BLOCK_SECONDS = 3.0


def priced(notes: Sequence[tuple[str, bytes]], params: Params, amount: int = 0) -> list[Transfer]:
    """Each note to its address, with its fee. The last one pays the amount."""
    tariff = params.tariff
    transfers = [Transfer(to, note, tariff.fee(len(note))) for to, note in notes]
    return [*transfers[:-1], transfers[-1]._replace(amount=amount)] if amount else transfers


class Outbox:
    def __init__(self, session: Session, budget: Budget) -> None:
        self._session = session
        self._db = session.db
        self._budget = budget
        self._funds = Funds(session)
        self._dispatch = Dispatch(session, budget, self._repack)
        self._queued: list[Letter] = []

    @property
    def busy(self) -> bool:
        return bool(self._queued or self._dispatch.under_way)

    def is_sending(self, receiver: str) -> bool:
        """Whether any letter to the address, from any process on this home, is unsettled."""
        query = "SELECT 1 FROM outbox WHERE receiver = ? AND state = 'sending'"
        queued = any(letter.receiver == receiver for letter in self._queued)
        return queued or bool(self._db.value(query, receiver))

    async def resume(self) -> None:
        """Take up what an earlier run left unsettled, and wait a little: this run may be short."""
        outcomes = [self._dispatch.start(p, fresh=False) for p in self._dispatch.unsettled()]
        for outcome in outcomes:
            outcome.add_done_callback(_report)
        if outcomes and (left := (await asyncio.wait(outcomes, timeout=RESUME_SECONDS))[1]):
            log.warning("%d earlier sends are not confirmed yet. Still trying.", len(left))

    async def post(
        self, notes: Sequence[tuple[str, bytes]], params: Params, *, budgeted: bool = True
    ) -> Receipt:
        """Send each public note to its address. Raises SendFailed."""
        letter = Letter(
            transfers=priced(notes, params), first_valid=params.last_round, budgeted=budgeted
        )
        self.queue(letter)
        await self._session.watched(letter.stored)
        return await self.receipt(letter, None)

    async def post_signed(self, group: Sequence[Payment]) -> int:
        """Send a group that was signed elsewhere, and return its round. Raises SendFailed."""
        charges = [Charge(member.txid, member.cost, member.fee, None) for member in group]
        parcel = Parcel([SignedGroup.of(group)], {}, (), [charges])
        microalgos = sum(member.cost for member in group)
        needed = max(microalgos - sum(member.released for member in group), 0)
        await self._funds.refresh(needed)
        with self._db.transaction():
            Allowance(self._budget).take(microalgos, 0, None)
            self._funds.take(needed)
            self._dispatch.store(parcel)
        outcome = self._dispatch.start(parcel, fresh=True)
        return await self._await(outcome, lambda: group[0].txid, microalgos, SEND_SECONDS)

    async def afford(self, microalgos: int) -> None:
        """Raises the SendFailed that spending this much would. It spends nothing."""
        Allowance(self._budget).take(microalgos, 0, None)
        funds = Funds(self._session)
        await funds.refresh(microalgos)
        funds.take(microalgos)

    def queue(self, letter: Letter) -> None:
        self._queued.append(letter)
        if len(self._queued) == 1:
            self._session.spawn(self._flush())

    async def receipt(self, letter: Letter, timeout: float | None) -> Receipt:
        """Wait for a stored letter. It goes on if the wait is given up. Raises SendFailed."""
        count = len(letter.transfers)
        if timeout is None:
            ahead = self._dispatch.under_way + len(self._queued) // MAX_GROUP
            timeout = SEND_SECONDS * -(-count // MAX_GROUP) + _BLOCK_SECONDS * ahead
        round_ = await self._await(
            letter.outcome, lambda: letter.txid, letter.fees + letter.amount, timeout
        )
        return Receipt(letter.txid, round_, letter.fees, count, letter.mode)

    async def _await(
        self, outcome: asyncio.Future[Outcome], txid: Callable[[], str], cost: int, timeout: float
    ) -> int:
        try:
            await self._session.outlive(outcome, timeout)
        finally:
            if not outcome.done():
                outcome.add_done_callback(_report)
        if not outcome.done():
            raise SendFailed(
                "outcome_unknown",
                f"Transaction {txid()} is not confirmed yet",
                "Do not send it again: the agent settles it while it runs, or at its next start",
            )
        if isinstance(result := outcome.result(), SendFailed):
            if result.code == "cannot_pay":
                raise await self._funds.explain(cost)
            raise result
        return result

    async def _flush(self) -> None:
        queued = self._queued
        while queued:
            letters = queued[:BATCH]
            await self._funds.refresh(
                sum(letter.fees + letter.amount for letter in letters),
                surely=any(len(letter.transfers) > MAX_GROUP for letter in letters),
            )
            with self._db.transaction():
                parcels = [self._sign(shared) for shared in pack(self._admit(letters))]
            for parcel in parcels:
                self._dispatch.start(parcel, fresh=True)
            for letter in letters:
                if not letter.stored.done():
                    letter.stored.set_result(letter)
            del queued[: len(letters)]
            if queued:
                await asyncio.sleep(0)
        if not self.busy:
            self._session.notify()

    def _admit(self, letters: Sequence[Letter]) -> list[Letter]:
        allowance, admitted = Allowance(self._budget), []
        for letter in letters:
            fees = letter.fees
            try:
                if letter.budgeted:
                    allowance.take(fees + letter.amount, fees, letter.sponsor)
                self._funds.take(fees + letter.amount)
                admitted.append(letter)
            except SendFailed as error:
                letter.txid = f"unsigned-{secrets.token_hex(8)}"
                self._dispatch.keep_refused(letter, error)
                letter.outcome.set_result(error)
        return admitted

    def _sign(self, letters: Sequence[Letter]) -> Parcel:
        parcel = sign(self._session.identity, self._budget.genesis, letters)
        self._dispatch.store(parcel)
        return parcel

    async def _repack(self, parcel: Parcel, error: SendFailed) -> list[Parcel] | None:
        """Give each letter of a refused group a second chance: alone, and at today's fee.

        Should the node post the first group after all, readers drop the repeats.
        """
        letters = parcel.letters
        worth_it = len(letters) > 1 or error.code == "congested"
        if not (worth_it and letters and len(parcel.groups) == 1) or letters[0].is_final:
            return None
        with suppress(NodeUnavailable, SendFailed):
            params = await self._session.chain.follower.params()
            fresh = [priced([t[:2] for t in letter.transfers], params) for letter in letters]
            for letter, transfers in zip(letters, fresh, strict=True):
                letter.transfers, letter.first_valid = transfers, params.last_round
        await self._funds.refresh(0, surely=True)
        with self._db.transaction():
            self._dispatch.discard(parcel)
            return [self._sign([letter]) for letter in self._admit(letters)]


def _report(outcome: asyncio.Future[Outcome]) -> None:
    """Nobody is waiting for this outcome any more, so a failure goes to the log."""
    if isinstance(error := outcome.result(), SendFailed):
        log.warning("An earlier send failed, and is kept in the history: %s", error)
