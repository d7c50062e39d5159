"""Says what can be known about why a request has no answer. It quotes no word of the receiver's."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime
from algochat.agent.messages.table import MessageTable
from algochat.agent.tasks.table import JobTable
from algochat.chain.fees import MIN_FEE
from algochat.delegation.signed import timestamp
from algochat.errors import AlgoChatError
from algochat.time_limit import TimeLimit

_LOOK_SECONDS = 3  # before a wait ends, when the chain is asked about the receiver
_RECENT_ROUNDS = 1000  # before the request, in which the receiver's last transaction is looked for
_MAX_PAYMENTS = 200  # that are read to find it

_ACCEPTED = {
    "accepted": "The job was accepted, and waits to start",
    "approval": "The job was accepted, and its time for approval is over",
    "running": "The job was accepted, and was running when last heard of",
    "question": "The job waits for you to answer its question",
}


@dataclass
class Signs:
    """What the chain shows of a receiver. Whatever was not found in time keeps its default."""

    is_broke: bool = False
    last_sent: int | None = None  # the time of its newest transaction, to anyone
    sent_since: bool = False  # whether that is newer than the request


class Silence:
    """Tells a receiver that is away from one that is busy, broke, or deaf to this caller."""

    def __init__(
        self, runtime: Runtime, messages: MessageTable, clock: Clock, jobs: JobTable
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._clock = clock
        self._jobs = jobs

    @contextmanager
    def looking(self, peer: str, request: str, limit: TimeLimit) -> Iterator[Signs]:
        """Fill in the signs shortly before `limit` ends, so that they hold up no error."""
        signs = Signs()
        look = self._runtime.spawn(self._look(signs, peer, request, limit))
        try:
            yield signs
        finally:
            look.cancel()

    def explain(self, peer: str, job: sqlite3.Row | None, signs: Signs) -> tuple[str, str]:
        """What is known, and what to do. A built-in task has no `job`."""
        is_accepted = job is not None and job["state"] != "sent"
        facts = [self._standing(job)] if job else []
        fix = "Check that the receiver is running, has tasks and trusts the grant's root"
        if job and job["cancel_asked"]:
            facts.append("It has been asked to stop")
        facts.append(self._last_seen(peer, signs))
        if job and is_accepted:
            answer = "Answer it with `algochat job answer`, or `Job.answer`"
            fix = answer if job["state"] == "question" else "Do not ask again"
        elif signs.is_broke:
            fix = "Have its owner fund it"
        elif others := self._jobs.in_hand_at(peer):
            facts.append(f"It has {others} of this agent's other jobs in hand, so it may be busy")
            fix = "Do not ask again yet"
        elif signs.sent_since:
            facts.append("That was after the request, so it is up, and may not answer this caller")
            fix = "Check that it has tasks and budget, and trusts this agent or the grant's root"
        if signs.is_broke:
            facts.append("It has too little ALGO to answer")
        return ". ".join(facts), fix

    def _standing(self, job: sqlite3.Row) -> str:
        if job["state"] != "sent":
            return _ACCEPTED[job["state"]]
        silent = "The receiver has not said that it accepted the job"
        if self._clock.now() < job["deadline"]:
            return f"{silent}, which may start until {timestamp(job['deadline'])}"
        return f"{silent}, and the time for it to start is over"

    def _last_seen(self, peer: str, signs: Signs) -> str:
        if seen := signs.last_sent or self._messages.last_time_from(peer):
            return f"The receiver was last seen at {timestamp(seen)}"
        return "The receiver has not been seen lately"

    async def _look(self, signs: Signs, peer: str, request: str, limit: TimeLimit) -> None:
        await asyncio.sleep(max(limit.left - _LOOK_SECONDS, limit.left / 2))
        chain = self._runtime.chain
        with suppress(AlgoChatError):
            signs.is_broke = (await chain.algod.account(peer)).spendable < MIN_FEE
            through = await chain.latest_round()
            row = self._messages.find(request, self._runtime.address)
            asked, read = row["round"] if row else through, 0
            newest = chain.reader.newest_first(peer, through, after=max(asked - _RECENT_ROUNDS, 0))
            async with aclosing(newest):
                async for payment in newest:
                    if payment.sender == peer:
                        signs.last_sent, signs.sent_since = payment.time, payment.round > asked
                    if payment.sender == peer or (read := read + 1) == _MAX_PAYMENTS:
                        return
