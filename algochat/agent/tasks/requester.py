"""Sends a request to run a task, and has `waiter` wait for what follows."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import timedelta

from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import Runtime
from algochat.agent.discovery.cards import Cards
from algochat.agent.grants.action import topic_of
from algochat.agent.grants.store import GrantStore
from algochat.agent.messages.table import MessageTable
from algochat.agent.outbox.table import OutboxTable
from algochat.agent.sending.replies import Replies
from algochat.agent.sending.sender import Options, Sender
from algochat.agent.tasks import tracing
from algochat.agent.tasks.deputy import NAME_A_GRANT
from algochat.agent.tasks.family import Family
from algochat.agent.tasks.job import read_ask
from algochat.agent.tasks.outgoing import NOT_SENT, OutgoingRequest
from algochat.agent.tasks.waiter import MAY_START, Waiter
from algochat.delegation.check import check_holder, decode
from algochat.delegation.grant import Grant
from algochat.delegation.hidden import hide
from algochat.errors import BadInput, NodeUnavailable, SendFailed, Timeout
from algochat.wire.packed import pack_json
from algochat.wire.payload import Kind, Payload
from algochat.wire.request import (
    BUILT_IN,
    JOBS_PROTOCOL,
    JOBS_VERSION,
    Answer,
    Ask,
)

_MAX_LAG_SECONDS = 3600  # the most that a node's word on the time can add to a deadline
_PASSED_SECONDS = 3600  # how long what is passed on outlives the request's deadline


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
        family: Family,
        cards: Cards,
        waiter: Waiter,
    ) -> None:
        self._runtime = runtime
        self._messages = messages
        self._outbox_table = outbox_table
        self._sender = sender
        self._replies = replies
        self._clock = clock
        self._grants = grants
        self._family = family
        self._cards = cards
        self._waiter = waiter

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
            return span.answered(await self._waiter.answer(outgoing, request))

    async def start(
        self, outgoing: OutgoingRequest, grant: Grant | None, amount: int
    ) -> sqlite3.Row:
        """Send one request, and return its job. Raises Refused or Timeout."""
        with self._span(outgoing, waits=False) as span:
            request = await self._send(outgoing, grant, amount, (), span)
        topics = list(map(topic_of, self._outbox_table.txids_of(request)))
        return await self._waiter.confirmed(request, outgoing.limit, topics)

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
                    options = Options(
                        timeout=left,
                        amount=amount,
                        sponsor=outgoing.on_behalf_of,
                        allowance=outgoing.allowance,
                        lease=lease,
                        on_stored=stored,
                    )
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
                late = Timeout("timeout", message, MAY_START.format(error.txid))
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

    def _passed_on(self, outgoing: OutgoingRequest, grant: Grant | None) -> Grant:
        if grant is None:
            message = "Only part of a grant can be passed on, and none is held that counts there"
            fix = "Name one with `grant=`. A root makes one: `agent.grant(agent.address, ...)`"
            raise BadInput("no_grant", message, NAME_A_GRANT if outgoing.deputy else fix)
        seconds = outgoing.start_limit.seconds + _PASSED_SECONDS
        outlives = time.time() + seconds + 1 >= grant.links[-1].expires
        expires = None if outlives else timedelta(seconds=seconds)
        return self._grants.issue(outgoing.to, outgoing.pass_on, grant, {"expires": expires})


def _not_sent(outgoing: OutgoingRequest) -> Timeout:
    message = f"The {outgoing.limit.seconds:g} seconds ran out, {NOT_SENT}"
    return Timeout("timeout", message, "Check the node, or allow more time, and ask again")
