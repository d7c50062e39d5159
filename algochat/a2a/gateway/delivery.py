"""Sends each task's request, and sees that the task ends, whether or not a client is there.

A task that runs out of time fails for good. So the gateway first reads the chain, where an answer
may be waiting, and afterwards cancels the job, since the client may well ask for the work again.
A paid job is spared until its whole time is up, since a cancel gets no price back once it runs.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from algochat import (
    Agent,
    AlgoChatError,
    Allowance,
    BadData,
    BadInput,
    Grant,
    Message,
    Refused,
    SendFailed,
    StoreUnavailable,
    Timeout,
)
from algochat.a2a.gateway.log import log
from algochat.a2a.gateway.messages import Call
from algochat.a2a.gateway.records import Problem, Record, Records, State
from algochat.a2a.gateway.standing import Standings

SEND_SECONDS = 60  # for the node to confirm a request, as in `Agent.start`
GRACE_SECONDS = 20  # A worker says that it has started a job after five seconds and two blocks.
CATCH_UP_SECONDS = 60  # for the node, before a task fails for want of news
RETRY_SECONDS = 30  # after a fault of the node or the store
_CLOCK_SECONDS = 60  # between looks at the clock, since timers stand still while a machine sleeps
_PAUSE_SECONDS = 15  # before the first search of the history. Each later pause is twice as long.
_HISTORY_SECONDS = 3  # for the node, which that search asks
_HISTORY = 1000  # messages in which a reply is looked for, if another program has taken it

_INTERRUPTED = Problem(
    "interrupted",
    "The gateway stopped while it dealt with this, so it may have been sent",
    "Look at `algochat job list` and `algochat history` before asking again",
)


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the operator has decided. Times are in seconds."""

    grant: Grant | str | None
    allowance: Allowance | None
    start_within: float
    timeout: float
    max_open: int


class Delivery:
    """The work that goes on in the background for each task: `send`, and then `follow`."""

    def __init__(
        self, agent: Agent, peer: str, terms: Terms, records: Records, standings: Standings
    ) -> None:
        self._agent = agent
        self._peer = peer
        self._terms = terms
        self._records = records
        self._standings = standings
        self._started = time.time()

    async def send(self, id_: str, request: Call | str) -> None:
        """Afterwards the record has what was sent, or the task has ended."""
        agent, terms = self._agent, self._terms
        timeout = min(SEND_SECONDS, terms.start_within)
        try:
            if isinstance(request, str):
                receipt = await agent.send(self._peer, request, timeout=timeout)
                self._records.link(id_, receipt.txid)
            else:
                await agent.start(
                    *(self._peer, request.task, request.arguments),
                    grant=terms.grant,
                    allowance=terms.allowance,
                    timeout=timeout,
                    start_within=terms.start_within,
                    detach=True,
                    on_sent=lambda job, _: self._records.link(id_, job),
                )
        except AlgoChatError as error:
            if isinstance(error, SendFailed) and error.txid:  # it is still on its way
                self._records.link(id_, error.txid)
            elif isinstance(error, SendFailed) or not self._records[id_].sent:
                self._standings.note(id_, _state_after(error), problem=_in_our_words(error))

    async def follow(self, id_: str) -> None:
        """Return once the task has ended, and owes its job no cancel."""
        while True:
            try:
                return await self._follow(self._records[id_])
            except AlgoChatError as error:
                log.warning("Task %s is held up. %s", id_, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, record: Record) -> None:
        id_ = record.id
        if not record.sent:  # This changes nothing if its sending has ended the task.
            self._standings.note(id_, "FAILED", problem=_INTERRUPTED)
            return
        if not record.is_final:
            await (self._listen(record) if record.skill is None else self._time(record))
        if (record := self._records[id_]).owes_cancel and record.sent:
            await self._cancel(record.sent, even_if_paid=record.changed >= record.end_by)
            self._records.update(id_, owes_cancel=False)

    async def _cancel(self, job_id: str, *, even_if_paid: bool) -> None:
        """Raises only what is worth trying again.

        A job that seems not to have started may be running, at a price too low to pay for a status.
        One that has not started is refunded, with or without a cancel.
        """
        job = None
        try:
            job = await self._agent.jobs.get(job_id)
            if even_if_paid or not job.paid_microalgos:
                await job.cancel()
        except (BadInput, SendFailed) as error:
            never_went_out = not job and not isinstance(error, StoreUnavailable)
            if not (never_went_out or error.code == "old_peer"):
                raise

    async def _time(self, record: Record) -> None:
        """Fail a job that has not started, or has not ended, in time."""
        id_, standings = record.id, self._standings
        deadline = record.start_by + GRACE_SECONDS
        while True:
            deadline = min(deadline, record.end_by)
            while id_ in standings.open and (left := deadline - time.time()) > 0:
                await asyncio.wait([standings.open[id_]], timeout=min(left, _CLOCK_SECONDS))
            if id_ not in standings.open:
                return
            has_read = await self._catch_up()
            update = (await standings.look(id_)).update
            is_late = time.time() >= record.end_by
            if not update:
                message, fix = "The node did not confirm the request", "Check the node"
            elif update.state == "sent" and (has_read or is_late):
                message = f"{self._peer} did not take up the job in time, or did not say so"
                fix = (
                    "Check that it is online and trusts this agent, or raise --start-within. "
                    f"`algochat job wait {record.sent}` gives any result that still comes"
                )
            elif is_late:
                message = f"{self._peer} did not finish the job in time, and is asked to stop"
                fix = f"`algochat job show {record.sent}` says how it ends. Raise --timeout"
            else:  # It has started, or news that it has may be waiting on the chain.
                deadline = time.time() + RETRY_SECONDS if update.state == "sent" else record.end_by
                continue
            standings.note(id_, "FAILED", problem=self._overdue(message, fix), owes_cancel=True)
            return

    async def _listen(self, record: Record) -> None:
        """End a plain message's task with its reply. No other mail is taken from the inbox.

        Another program may take the reply first. So the history is searched after each pause,
        which is short for a message that an earlier gateway sent.
        """
        pause = 1 if record.changed < self._started else _PAUSE_SECONDS
        while (left := record.start_by - time.time()) > 0:
            if reply := await self._reply_to(record, min(left, pause)):
                break
            pause *= 2
        else:
            await self._catch_up()
            reply = await self._reply_to(record, 0)
        if not reply:
            fix = "A later reply will be in the agent's inbox. Allow more with --start-within"
            problem = self._overdue("No reply came in time", fix)
            self._standings.note(record.id, "FAILED", problem=problem)
            return
        try:
            _ = reply.content  # which unpacks it
        except BadData as error:
            self._standings.note(record.id, "FAILED", problem=Problem.of(error))
        else:
            self._standings.note(record.id, "COMPLETED", reply=reply.txid)

    async def _reply_to(self, record: Record, seconds: float) -> Message | None:
        with suppress(Timeout):
            return await self._agent.receive(seconds, sender=self._peer, reply_to=record.sent)
        with suppress(AlgoChatError, TimeoutError):
            async with asyncio.timeout(_HISTORY_SECONDS):
                past = await self._agent.history(self._peer, limit=_HISTORY)
            replies = (m for m in past if (m.sender, m.reply_to) == (self._peer, record.sent))
            return next(replies, None)
        return None

    async def _catch_up(self) -> bool:
        """Read what came while the gateway was stopped or the node was down. False if it cannot."""
        with suppress(TimeoutError):
            async with asyncio.timeout(CATCH_UP_SECONDS):
                while True:
                    with suppress(AlgoChatError):
                        await self._agent.jobs.list(limit=1, catch_up=True)
                        return True
                    await asyncio.sleep(1)
        return False

    def _overdue(self, message: str, fix: str) -> Problem:
        if troubles := self._agent.troubles():
            message, fix = f"{message}. {troubles[-1].message}", troubles[-1].fix
        return Problem("timeout", message, fix)


def _state_after(error: AlgoChatError) -> State:
    is_refusal = isinstance(error, BadInput | Refused) and not isinstance(error, StoreUnavailable)
    return "REJECTED" if is_refusal or error.code == "over_allowance" else "FAILED"


def _in_our_words(error: AlgoChatError) -> Problem:
    if error.code == "price_too_high":
        return Problem(error.code, error.message, "To pay prices, give the gateway an --allowance")
    return Problem.of(error)
