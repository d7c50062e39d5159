"""Keeps an open store up to date with the chain, and does nothing that costs a fee.

An agent that is entered also serves, refunds, cancels orphans, rotates its keys and resumes its
sends. One that is `offline` reads nothing. A watch is in between, so it can stand beside any other
process on the home.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from algochat.agent.agent import Agent
from algochat.agent.tasks.job import read_ask
from algochat.chain.dispenser import top_up
from algochat.delegation.approval import Review
from algochat.delegation.check import check_chain, revoked_link
from algochat.delegation.grant import Grant
from algochat.errors import (
    AlgoChatError,
    BadData,
    NodeUnavailable,
    Refused,
    StoreUnavailable,
    Timeout,
)
from algochat.wire.payload import Payload

REVOCATION_SECONDS = 15  # between looks at the issuers' bulletins
_MAX_ISSUERS = 32  # chains of issuers in one look
_KEPT_GRANTS = 512  # of jobs, so that their signatures are not checked at each drawing


class Watch:
    """For an agent that is `offline`. It takes no mail and no task from other processes."""

    def __init__(self, agent: Agent) -> None:
        self._services = agent._services
        self._has_resumed = False
        self._past: list[NodeUnavailable] = []
        self._next_look = 0.0
        self.grant_of = lru_cache(_KEPT_GRANTS)(self._grant_of)

    async def start(self) -> None:
        """Catch up, and follow the chain until the agent is closed."""
        services = self._services
        await services.own_signer.refresh()
        await services.key_upkeep.before_reading(None)
        services.start_filing()
        await services.catch_up()
        services.start_reading()

    async def prepare_to_send(self) -> None:
        """Do the rest of what any command does before it sends. This may cost fees."""
        services = self._services
        await top_up(services.runtime.chain, services.runtime.address)
        if not self._has_resumed:
            self._has_resumed = True
            await services.outbox.resume()
        await services.key_upkeep.after_reading()

    @property
    def trouble(self) -> AlgoChatError | None:
        """Why the store may be out of date."""
        return next(
            (each for each in self._services.runtime.troubles if each not in self._past), None
        )

    async def check(self, seconds: float) -> None:
        """Wait, and then see whether an outage is over. Raises whatever has stopped the agent.

        A reader clears its own trouble only at the next block, and an idle localnet makes none.
        """
        runtime = self._services.runtime
        with suppress(Timeout):
            await runtime.until(lambda: None, seconds, on=[])
        if isinstance(self.trouble, NodeUnavailable):
            outages = [each for each in runtime.troubles if isinstance(each, NodeUnavailable)]
            with suppress(NodeUnavailable, StoreUnavailable):
                await runtime.chain.now()
                await self._services.catch_up()
                self._past = outages

    def revision(self) -> int:
        """A number that grows whenever any process changes the store."""
        db = self._services.runtime.db
        with db.without_waiting():
            return int(db.value("SELECT total_changes()") + db.value("PRAGMA data_version"))

    def reviews(self) -> list[Review]:
        """As `Agent.reviews`, and no node is asked."""
        return self._services.reviews.waiting()

    def has_closed(self, review: Review) -> bool:
        """Whether this agent's copy of the review needs no answer any more."""
        return self._services.reviews.is_closed(review)

    async def close_review(self, review: Review) -> None:
        """Stop listing a review that another agent has decided, or has carried the answer to."""
        await self._services.reviews.close(review)

    def payload(self, txid: str, sender: str) -> Payload | None:
        """What a stored message of any kind holds, unless it was pruned or is damaged."""
        messages = self._services.messages
        if (row := messages.find(txid, sender)) and not row["is_pruned"]:
            with suppress(BadData):
                return messages.payload(row)
        return None

    def is_revoked(self, grant: Grant) -> bool:
        """As `Agent.is_revoked`, going by what has been read."""
        return revoked_link(grant, self._services.authority.revocations(grant)) is not None

    def look_for_revocations(self, grants: Iterable[Grant]) -> None:
        """Read their issuers' bulletins in the background, unless that was done just now."""
        distinct = list(islice({grant.issuers: grant for grant in grants}.values(), _MAX_ISSUERS))

        async def look() -> None:
            for grant in distinct:
                with suppress(AlgoChatError):
                    await self._services.authority.read_revocations(grant)

        if distinct and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + REVOCATION_SECONDS
            self._services.runtime.spawn(look())

    def _grant_of(self, job: str, caller: str) -> Grant | None:
        """The grant in a job's request, if it is the caller's, and each link is sound."""
        services = self._services
        messages, authority = services.messages, services.authority
        row = messages.find(job, caller)
        shown = authority.grants_in(read_ask(messages, row), caller) if row else []
        for grant in shown:
            # One that is passed on to the worker has a further link, which is not the job's.
            own = grant if grant.holder == caller else grant.parent
            with suppress(Refused):
                if own and own.holder == caller:
                    check_chain(own, services.signers.confirmed())
                    return own
        return None
