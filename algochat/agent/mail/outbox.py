"""Signs, stores and then submits, so that a crash can neither lose a message nor send it twice.

Letters that are queued together are checked against the budget, signed and stored in one
transaction, and share groups.
"""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from algochat.agent.budget import Allowance, Charge
from algochat.agent.mail.dispatch import Dispatch
from algochat.agent.mail.funds import Funds
from algochat.agent.mail.message import Receipt
from algochat.agent.mail.parcel import Letter, Outcome, Parcel, pack, sign
from algochat.agent.session import log
from algochat.chain.algod import Params
from algochat.chain.settle import SignedGroup
from algochat.errors import NodeUnavailable, SendFailed
from algochat.wire.payment import MAX_GROUP, Payment, Transfer

if TYPE_CHECKING:
    from algochat.agent.parts import Parts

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
    def __init__(self, parts: "Parts") -> None:
        self._session = parts.session
        self._db = parts.session.db
        self._budget = parts.budget
        self._funds = Funds(parts.session)
        self._dispatch = Dispatch(parts, self._repack)
        self.signed = 0  # parcels, in this run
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
        outcomes = []
        for parcel in self._dispatch.unsettled():
            self._dispatch.start(parcel, fresh=False)
            parcel.outcome.add_done_callback(_report)
            outcomes.append(parcel.outcome)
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
        self.signed += 1
        self._dispatch.start(parcel, fresh=True)
        return await self._await(parcel.outcome, lambda: group[0].txid, microalgos, SEND_SECONDS)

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
            unknown = SendFailed(
                "outcome_unknown",
                f"Transaction {txid()} is not confirmed yet",
                "Do not send it again: the agent settles it while it runs, or at its next start",
            )
            unknown.txid = txid()
            raise unknown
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
            wanted = [letter for letter in letters if not letter.stored.done()]
            with self._db.transaction():
                parcels = [self._sign(shared) for shared in pack(self._admit(wanted))]
            for parcel in parcels:
                self._dispatch.start(parcel, fresh=True)
            for letter in letters:
                if letter.stored.done():  # its caller has given up, or has been given an error
                    letter.outcome.set_result(SendFailed("cancelled", "It was not sent", "Send it"))
                else:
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
            except SendFailed as error:
                letter.txid = f"unsigned-{secrets.token_hex(8)}"
                self._dispatch.keep_refused(letter, error)
                letter.outcome.set_result(error)
            else:
                if write := letter.write:
                    letter.write = None
                    write(letter)
                admitted.append(letter)
        return admitted

    def _sign(self, letters: Sequence[Letter]) -> Parcel:
        parcel = sign(self._session.identity, self._budget.genesis, letters)
        self._dispatch.store(parcel)
        self.signed += 1
        return parcel

    async def _repack(self, parcel: Parcel, error: SendFailed | None) -> list[Parcel] | None:
        """Sign again, at today's round and fee, what no node was shown or what one refused.

        The letters of a refused group go alone. Should the node post it after all, readers drop
        the repeats.
        """
        if not (letters := parcel.letters):
            return None
        curable = error and (len(letters) > 1 or error.code == "congested")
        if error and (not curable or len(parcel.groups) > 1 or letters[0].is_final):
            return None
        with suppress(NodeUnavailable, SendFailed):
            params = await self._session.chain.follower.params()
            repriced = [priced([t[:2] for t in x.transfers], params, x.amount) for x in letters]
            for letter, transfers in zip(letters, repriced, strict=True):
                letter.transfers, letter.first_valid = transfers, params.last_round
        await self._funds.refresh(0, surely=True)
        with self._db.transaction():
            if not self._dispatch.is_wanted(parcel.groups[0].txid):
                return None
            if not error and not self._dispatch.is_fresh(parcel):
                return None
            self._dispatch.discard(parcel, offered=error is not None)
            admitted = self._admit(letters)
            return list(map(self._sign, ([x] for x in admitted) if error else pack(admitted)))


def _report(outcome: asyncio.Future[Outcome]) -> None:
    """Nobody is waiting for this outcome any more, so a failure goes to the log."""
    if isinstance(error := outcome.result(), SendFailed):
        log.warning("An earlier send failed, and is kept in the history: %s", error)
