"""Sends what a caller has to say about a job after asking for it: a cancel, or a reply."""

import asyncio
import sqlite3
import time
from contextlib import suppress
from functools import partial
from typing import NoReturn
from weakref import WeakValueDictionary

from algochat.agent.core.cursors import ReadOwn
from algochat.agent.core.runtime import WORK_DONE, Runtime, log
from algochat.agent.discovery.cards import Cards
from algochat.agent.outbox.budget import Budget
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.sending.sender import Options, Sender
from algochat.agent.tasks.child_table import ORPHANED
from algochat.agent.tasks.lifecycle import FINAL
from algochat.agent.tasks.table import JobTable
from algochat.errors import (
    AlgoChatError,
    BadInput,
    NodeUnavailable,
    SendFailed,
    StoreUnavailable,
    Timeout,
)
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import JOBS_PROTOCOL, Notice, Reply

RETRY_SECONDS = 30  # before an orphan's cancel is tried again, by any process
_CANCEL = Notice(cancel=True)


class Steering:
    """Cancels jobs and replies to their questions, for the program and for parents that ended."""

    def __init__(
        self,
        runtime: Runtime,
        cards: Cards,
        budget: Budget,
        outbox_table: OutboxTable,
        sender: Sender,
        jobs: JobTable,
        read_own: ReadOwn,
    ) -> None:
        self._runtime = runtime
        self._cards = cards
        self._budget = budget
        self._outbox_table = outbox_table
        self._sender = sender
        self._jobs = jobs
        self._read_own = read_own
        self._cancelling: set[str] = set()
        self._turns = WeakValueDictionary[str, asyncio.Lock]()  # to cancel each job

    @property
    def busy(self) -> bool:
        return bool(self._cancelling) or self._jobs.children.next_cancel_time() == 0

    async def cancel(self, job: sqlite3.Row) -> None:
        """Ask a job's worker to stop, unless that is needless. Raises BadInput or SendFailed."""
        async with self._turns.setdefault(job["id"], asyncio.Lock()):
            if (now := self._jobs.get(job["id"])) and self._needs_cancel(now):
                await self._check_reads_cancels(now)
                await self._send_cancel(job)

    async def _send_cancel(self, job: sqlite3.Row) -> None:
        """A share that is used up does not stop it, or nobody could. Each job has only one."""
        if not job["parent"] and (sponsor := self._budget.sponsor_of(job["id"])):
            try:
                return await self._tell(job, _CANCEL, Options(sponsor=sponsor))
            except SendFailed as error:
                if error.code != "sponsor_limit":
                    raise
        return await self._tell(job, _CANCEL, Options(uses_kept=bool(job["parent"])))

    def _needs_cancel(self, job: sqlite3.Row) -> bool:
        """Raises SendFailed while an earlier one, from any process on the home, is unsettled."""
        if job["state"] in FINAL or job["cancel_asked"]:
            return False
        for payload, is_sent in self._outbox_table.on_the_way_to(job["peer"]):
            if (payload.reply_to, payload.body) == (job["id"], _CANCEL.encode()):
                if is_sent:
                    return False
                raise SendFailed("outcome_unknown", "Its cancel is not confirmed yet", "Wait")
        return True

    async def _check_reads_cancels(self, job: sqlite3.Row) -> None:
        # A worker that has sent a status reads cancels, even if its card is out of date.
        has_started = self._jobs.status(job).started
        if not (has_started or await self._cards.speaks(job["peer"], JOBS_PROTOCOL)):
            message = f"{job['peer']} runs an older release, which cannot cancel a job"
            fix = "Have its owner upgrade it. Revoking the grant stops a task at its next check"
            raise BadInput("old_peer", message, fix)

    async def reply(self, job: sqlite3.Row, reply: Reply) -> None:
        """Whoever's share paid for the request pays for this."""
        options = Options(sponsor=self._budget.sponsor_of(job["id"]))
        await self._tell(job, Notice(reply=reply), options)

    async def cancel_orphans(self) -> NoReturn:
        runtime, children = self._runtime, self._jobs.children

        def is_due() -> bool | None:
            when = children.next_cancel_time()
            return (when is not None and when <= time.time()) or None

        while True:
            await runtime.until(children.next_cancel_time, on=[ORPHANED])
            with suppress(Timeout):
                await runtime.until(is_due, 1, on=[ORPHANED])
                due = await runtime.store(partial(children.claim_orphans, RETRY_SECONDS))
                for id_ in set(due) - self._cancelling:
                    self._cancelling.add(id_)
                    runtime.spawn(self._cancel_orphan(id_))
                await asyncio.sleep(0)

    async def _cancel_orphan(self, id_: str) -> None:
        try:
            try:
                if job := self._jobs.get(id_):
                    await self.cancel(job)
            except BadInput as error:  # which another try would not change
                log.warning("Job %s outlives the job that started it: %s", id_, error.message)
            await self._runtime.store(partial(self._jobs.children.forget, id_))
        except AlgoChatError as error:
            log.warning("Job %s is not cancelled yet: %s", id_, error)
        finally:
            self._cancelling.remove(id_)
            self._runtime.notify(WORK_DONE)

    async def _tell(self, job: sqlite3.Row, notice: Notice, options: Options) -> None:
        sent = await self._sender.send(
            job["peer"], Payload(Kind.NOTICE, notice.encode(), job["id"]), options
        )
        with suppress(NodeUnavailable, StoreUnavailable):  # it is sent, and will be read later
            await self._read_own(sent.round)
