"""Sends a request to run a task, and waits for its answer."""

import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import ANY_CHANGE, Runtime, Subject
from algochat.agent.discovery.cards import Cards
from algochat.agent.grants.action import Action, topic_of
from algochat.agent.grants.store import GrantStore
from algochat.agent.messages.table import MessageTable, reply_topic
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Options, Sender
from algochat.agent.tasks import tracing
from algochat.agent.tasks.declaration import check_name
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.agent.tasks.family import Family
from algochat.agent.tasks.job import read_ask
from algochat.agent.tasks.lifecycle import FINAL
from algochat.agent.tasks.silence import Signs, Silence
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.updates import what_was_paid
from algochat.delegation.check import check_holder, decode
from algochat.delegation.grant import Grant
from algochat.delegation.hidden import hide
from algochat.delegation.signed import timestamp
from algochat.errors import BadData, BadInput, NodeUnavailable, Pending, SendFailed, Timeout
from algochat.time_limit import TimeLimit
from algochat.wire.packed import pack_json
from algochat.wire.payload import MAX_BODY_BYTES, Kind, Payload
from algochat.wire.request import (
    BUILT_IN,
    JOBS_PROTOCOL,
    JOBS_VERSION,
    MAX_TIMEOUT_SECONDS,
    Answer,
    Ask,
    Notice,
)

_MAX_LAG_SECONDS = 3600  # the most that a node's word on the time can add to a deadline
_PASSED_SECONDS = 3600  # how long what is passed on outlives the request's deadline
_WAIT_AGAIN = "wait with `algochat job wait {}`, or `Agent.wait`"
_NOT_SENT = "so the request was not sent, and nothing was paid for it"
_MAY_START = f"It may have started: {_WAIT_AGAIN}, before asking again"

Arguments = BaseModel | Mapping[str, Any]
OnSent = Callable[[str, int], None]  # given a job's id, and the microalgos that its request pays


@dataclass(frozen=True)
class OutgoingRequest:
    """A request as its caller put it. One `limit` covers every message that it takes."""

    to: str
    task: str
    arguments: bytes
    limit: TimeLimit
    pass_on: tuple[str, ...] = ()
    wait_for_approval: bool = True
    deputy: bool = False  # whether it may be made for a caller of this agent
    start_within: float | None = None  # seconds, if not those of `limit`
    parent: Action | None = None  # whose end cancels it
    on_sent: OnSent | None = None

    def __post_init__(self) -> None:
        check_name(self.task)
        if len(self.arguments) * 3 // 4 > MAX_BODY_BYTES:  # even with its files packed
            message = f"The arguments and their files are over {MAX_BODY_BYTES:,} bytes"
            raise BadInput("too_large", message, "Ask for less at a time, or send a link")
        check_timeout(self.limit.seconds)
        if self.start_within is not None:
            check_timeout(self.start_within)

    @property
    def start_limit(self) -> TimeLimit:
        """The time within which the task must start."""
        return TimeLimit(self.start_within or self.limit.seconds, self.limit.started)

    def preparing(self) -> AbstractAsyncContextManager[None]:
        """Keep to the time limit in a block that reads the chain before the request is sent."""
        return self.limit.for_node(_NOT_SENT)


class Requester:
    """Makes one request at a time, with the grant or the payment that `client` has chosen."""

    def __init__(
        self,
        runtime: Runtime,
        messages: MessageTable,
        outbox_table: OutboxTable,
        sender: Sender,
        replies: Replies,
        clock: Clock,
        grants: GrantStore,
        jobs: JobTable,
        family: Family,
        cards: Cards,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._outbox_table = outbox_table
        self._sender = sender
        self._replies = replies
        self._clock = clock
        self._grants = grants
        self._jobs = jobs
        self._family = family
        self._cards = cards
        self._silence = Silence(runtime, messages, clock, jobs)

    async def exchange(
        self,
        outgoing: OutgoingRequest,
        grant: Grant | None,
        *,
        amount: int = 0,
        hidden: Sequence[Grant] = (),
    ) -> Answer:
        """Send one request, and wait for its answer. Raises Refused or Timeout."""
        with self._span(outgoing, waits=True) as span:
            request = await self._send(outgoing, grant, amount, hidden, span)
            return span.answered(await self._await_answer(outgoing, request))

    async def start(
        self, outgoing: OutgoingRequest, grant: Grant | None, amount: int
    ) -> sqlite3.Row:
        """Send one request, and return its job. Raises Refused or Timeout."""
        with self._span(outgoing, waits=False) as span:
            request = await self._send(outgoing, grant, amount, (), span)
        topics = list(map(topic_of, self._outbox_table.txids_of(request)))
        return await self.confirmed(request, outgoing.limit, topics)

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
                fix=_MAY_START.format(request),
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

    def grant_of(self, job: sqlite3.Row) -> str | None:
        """The id of the grant that this agent asked for a job with."""
        row = self._messages.find(job["id"], self._runtime.address)
        if not (row and (ask := read_ask(self._messages, row)).grant):
            return None
        grant = decode(ask.grant, self._runtime.genesis_hash)
        return grant.ids[-2 if ask.onward else -1].hex()

    def _span(
        self, outgoing: OutgoingRequest, *, waits: bool
    ) -> AbstractContextManager[tracing.AskedSpan]:
        caller = self._runtime.address
        return tracing.asking(caller, outgoing.to, outgoing.task, outgoing.parent, waits=waits)

    async def _send(
        self,
        outgoing: OutgoingRequest,
        grant: Grant | None,
        amount: int,
        hidden: Sequence[Grant],
        span: tracing.AskedSpan,
    ) -> str:
        """Send a request, and return its id once it is confirmed."""
        if grant:  # a receiver would take the holder of a copy for a stranger, and say nothing
            check_holder(grant, self._runtime.address)
        if outgoing.pass_on:
            grant = self._passed_on(outgoing, grant)
        async with outgoing.preparing():
            await self._clock.try_to_read()
            if grant:
                await self._cards.check_reads(outgoing.to, grant)
            arguments = await self._packed(outgoing)
        if not (left := outgoing.limit.left):
            raise _not_sent(outgoing)
        now = time.time() + min(self._clock.lag, _MAX_LAG_SECONDS)
        request = Ask(
            task=outgoing.task,
            arguments=arguments,
            deadline_ms=int((now + outgoing.start_limit.left) * 1000),
            grant=grant.encode() if grant else b"",
            onward=bool(outgoing.pass_on),
            deputy=outgoing.deputy,
            hidden=tuple(hide(each, self._runtime.address, outgoing.to) for each in hidden),
            version=1 if outgoing.task in BUILT_IN else JOBS_VERSION,
            trace=span.context,
        )

        def stored(id_: str) -> None:
            if outgoing.on_sent and outgoing.task not in BUILT_IN:
                outgoing.on_sent(id_, amount)

        try:
            async with self._family.adopting(request, outgoing.parent, grant, left) as request:
                payload = Payload(Kind.ASK, request.encode())
                with self._replies.paying(outgoing.to, amount, arguments) as lease:
                    options = Options(timeout=left, amount=amount, lease=lease, on_stored=stored)
                    sent = await self._sender.send(outgoing.to, payload, options)
        except SendFailed as error:
            cause = NodeUnavailable("node_unreachable", error.message, error.fix)
            if error.code == "not_sent":
                raise _not_sent(outgoing) from cause
            if error.code != "outcome_unknown":
                raise
            message = f"{error.message}, after {outgoing.limit.seconds:g} seconds"
            late = Timeout("timeout", message, "Check the node, and ask again")
            if outgoing.task not in BUILT_IN:
                late = Timeout("timeout", message, _MAY_START.format(error.txid))
                late.request = error.txid
            raise late from cause
        span.sent(sent.txid)
        return sent.txid

    async def _packed(self, outgoing: OutgoingRequest) -> bytes:
        """The arguments, with any files as bytes if the receiver can read that."""
        if (packed := pack_json(outgoing.arguments)) == outgoing.arguments:
            return packed
        card = await self._cards.usable_card(outgoing.to)
        return packed if card and JOBS_PROTOCOL in card.protocols else outgoing.arguments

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
                fix=_MAY_START.format(id_),
            )
        except Timeout as late:
            late.request = id_
            raise
        task = Ask.decode(self._messages.payload(row).body).task
        outgoing = OutgoingRequest(row["receiver"], task, b"", limit, (), wait_for_approval)
        return await self._await_answer(outgoing, row["txid"])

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

    async def _await_answer(self, outgoing: OutgoingRequest, request: str) -> Answer:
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

    def _passed_on(self, outgoing: OutgoingRequest, grant: Grant | None) -> Grant:
        if grant is None:
            message = "Only part of a grant can be passed on, and none is held that counts there"
            fix = "Name one with `grant=`. A root makes one: `agent.grant(agent.address, ...)`"
            raise BadInput("no_grant", message, NAME_A_GRANT if outgoing.deputy else fix)
        seconds = outgoing.start_limit.seconds + _PASSED_SECONDS
        outlives = time.time() + seconds + 1 >= grant.links[-1].expires
        expires = None if outlives else timedelta(seconds=seconds)
        return self._grants.issue(outgoing.to, outgoing.pass_on, grant, {"expires": expires})


def check_timeout(seconds: float) -> float:
    if not isinstance(seconds, int | float) or not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        message = "A request needs a timeout, above zero and up to 30 days"
        raise BadInput("bad_timeout", message, "Give it in seconds")
    return seconds


def _not_sent(outgoing: OutgoingRequest) -> Timeout:
    message = f"The {outgoing.limit.seconds:g} seconds ran out, {_NOT_SENT}"
    return Timeout("timeout", message, "Check the node, or allow more time, and ask again")


def encode_arguments(arguments: Arguments | None) -> bytes:
    try:
        return to_json(arguments or {})
    except PydanticSerializationError:
        message = "The arguments cannot be written as JSON"
        raise BadInput("bad_arguments", message, "Pass a pydantic model or a plain dict") from None
