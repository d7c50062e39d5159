"""Waits for a request to be confirmed, and for its answer."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import ANY_CHANGE, Runtime, Subject
from algochat.agent.grants.action import topic_of
from algochat.agent.messages.table import MessageTable, reply_topic
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.tasks.lifecycle import FINAL
from algochat.agent.tasks.outgoing import OutgoingRequest
from algochat.agent.tasks.silence import Signs, Silence
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.updates import what_was_paid
from algochat.delegation.signed import timestamp
from algochat.errors import BadData, BadInput, Pending, Timeout
from algochat.time_limit import TimeLimit
from algochat.wire.payload import Kind
from algochat.wire.request import (
    BUILT_IN,
    Answer,
    Ask,
    Notice,
)

_WAIT_AGAIN = "wait with `algochat job wait {}`, or `Agent.wait`"
MAY_START = f"It may have started: {_WAIT_AGAIN}, before asking again"


class Waiter:
    """Finds a request's job under any of its ids, and says why a wait came to nothing."""

    def __init__(
        self,
        runtime: Runtime,
        messages: MessageTable,
        outbox_table: OutboxTable,
        clock: Clock,
        jobs: JobTable,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._outbox_table = outbox_table
        self._jobs = jobs
        self._silence = Silence(runtime, messages, clock, jobs)

    async def confirmed(
        self, request: str, limit: TimeLimit, on: Sequence[Subject] = (ANY_CHANGE,)
    ) -> sqlite3.Row:
        """The job of a request that is on its way. Raises BadInput if none is, or Timeout."""

        def job() -> sqlite3.Row | None:
            if not (found := self.find(request)):
                self._landed(request)
            return found

        try:
            return await self._runtime.until(
                job,
                limit.seconds,
                on=on,
                started=limit.started,
                awaited="confirmation of the request",
                fix=MAY_START.format(request),
            )
        except Timeout as late:
            late.request = request
            raise

    def find(self, start: str) -> sqlite3.Row | None:
        """The job whose id starts so, or whose request had this id before it was signed again."""
        found = self._jobs.starting_with(start)
        if len(found) > 1:
            ids = " and ".join(row["id"] for row in found)
            message = f"More than one job has an id that starts so, such as {ids}"
            raise BadInput("ambiguous_job", message, "Give more of the id")
        copies = map(self._jobs.get, self._outbox_table.txids_of(start))
        return next(filter(None, chain(found, copies)), None)

    async def wait(self, request: str, limit: TimeLimit, wait_for_approval: bool = True) -> Answer:
        """Wait again for the answer to a request of this key's. Raises BadInput or Timeout."""
        id_ = request.strip().upper()
        if id_ and (job := await self._runtime.read(lambda: self.find(id_))):
            id_ = job["id"]
        try:
            row = await self._runtime.until(
                lambda: self._landed(id_),
                limit.seconds,
                on=[ANY_CHANGE],
                started=limit.started,
                awaited="confirmation of the request",
                fix=MAY_START.format(id_),
            )
        except Timeout as late:
            late.request = id_
            raise
        task = Ask.decode(self._messages.payload(row).body).task
        outgoing = OutgoingRequest(row["receiver"], task, b"", limit, (), wait_for_approval)
        return await self.answer(outgoing, row["txid"])

    def _landed(self, request: str) -> sqlite3.Row | None:
        """The request as it was confirmed, or None while it is on its way. Raises BadInput.

        One that got stuck is signed again, so it may land under another id than its caller has.
        """
        ids, me = self._outbox_table.txids_of(request), self._runtime.address
        read_back = (self._messages.find(id_, me) for id_ in ids)
        row = next(filter(None, chain(read_back, map(self._outbox_table.find, ids))), None)
        if row and self._messages.payload(row).kind is Kind.ASK:
            return None if row["state"] == "sending" else row
        message = "This agent has no request with that id on the chain, or on its way there"
        raise BadInput("no_request", message, "Give an id from `ask` or `algochat job list`")

    async def answer(self, outgoing: OutgoingRequest, request: str) -> Answer:
        """Wait for the answer to a request that is confirmed. Raises Timeout."""
        # If two copies of it have landed, the receiver answers only the one that came first.
        copies = self._outbox_table.txids_of(request)

        def probe() -> Answer | None:
            for copy in copies:
                if row := self._messages.answer_to(copy, outgoing.to):
                    return Answer.decode(self._messages.payload(row).body)
                if failure := self._newest_notice(copy, outgoing.to).failure:
                    return Answer(failure=failure)
                if not outgoing.wait_for_approval:
                    self._raise_if_pending(copy)
            return None

        try:
            with self._silence.looking(outgoing.to, request, outgoing.limit) as signs:
                return await self._runtime.until(
                    probe,
                    outgoing.limit.seconds,
                    on=[*map(reply_topic, copies), *map(topic_of, copies)],
                    started=outgoing.limit.started,
                    awaited=f"answer to {outgoing.task!r}",
                    fix="Do not ask again",
                )
        except Timeout as error:
            for copy in copies:
                self._raise_if_pending(copy)
            raise self._explained(error, outgoing, request, signs) from error.__cause__

    def _explained(
        self, error: Timeout, outgoing: OutgoingRequest, request: str, signs: Signs
    ) -> Timeout:
        """The timeout of a wait for an answer, with what is known of why none has come."""
        message, fix, job = error.message, error.fix, self.find(request)
        # If the node or the store is at fault, news of the job may be out of date.
        if not (error.__cause__ or (job and job["state"] in FINAL)):
            known, fix = self._silence.explain(outgoing.to, job, signs)
            message = f"{message}. {known}"
        # A list of tasks, waited for again, would pass for the task's result.
        if outgoing.task in BUILT_IN:
            return Timeout(error.code, message, fix)
        if job:
            message = f"{message}. {what_was_paid(job['amount'])}"
        late = Timeout(error.code, message, f"{fix}; for its result, {_WAIT_AGAIN.format(request)}")
        late.request, late.state = request, job["state"] if job else None
        return late

    def _newest_notice(self, request: str, to: str) -> Notice:
        if row := self._messages.newest_notice(request, to):
            with suppress(BadData):  # the answer may still come
                return Notice.decode(self._messages.payload(row).body)
        return Notice()

    def _raise_if_pending(self, request: str) -> None:
        job = self._jobs.get(request)
        waiting = self._jobs.status(job).waiting if job and job["state"] == "approval" else None
        if job and waiting and time.time() < waiting.deadline < 2**32:
            people = ", ".join(waiting.brief.approvers)
            raise Pending(
                f"The request waits until {timestamp(waiting.deadline)} for approval by {people}"
                f". {what_was_paid(job['amount'])}",
                f"Do not ask again, but {_WAIT_AGAIN.format(request)}",
                request=request,
                approvers=waiting.approvers,
            ) from None
