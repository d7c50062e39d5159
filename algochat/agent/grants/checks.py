"""Decides whether an action may start: by its grant, the policy and then any review.

Every job, every call of `Agent.perform` or `Agent.authorize`, and whatever a running task requires
later goes through `Checks.admit`, which leaves a receipt. No language model has any part in it.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.action import Action, topic_of
from algochat.agent.grants.approvals import Reviews, Verdict
from algochat.agent.grants.audit import AuditLog
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.control import Halted
from algochat.agent.grants.policies import Policies
from algochat.agent.grants.revocation_watch import RevocationWatch
from algochat.agent.peers.contacts import CONTACTS_CHANGED
from algochat.delegation.approval import Quorum
from algochat.delegation.policy import DEFAULT_REVIEW_SECONDS
from algochat.delegation.scope import is_scope
from algochat.delegation.signed import timestamp
from algochat.errors import Refused

UNWATCHED_SECONDS = 1.0  # after its check, before an action is worth watching for a revocation

T = TypeVar("T")
Check = Callable[[], Awaitable[None]]  # raises Refused


class Needs(NamedTuple):
    """What must be allowed: scopes, and microalgos to charge to the grant."""

    scopes: tuple[str, ...]
    amount: int | None


class Postponed(NamedTuple):
    """An action that has passed, and has not been charged or started yet."""

    verdict: Verdict | None
    # Checks again and starts it. What it is given runs just before the start, and may refuse.
    start: Callable[[Callable[[], None]], Awaitable[None]]


class Denied(Refused):
    """A refusal by people, or by their silence, with their answers for the receipt."""

    def __init__(self, verdict: Verdict) -> None:
        approved, review, approvals = self.verdict = verdict
        if approved is None:
            code, message = "not_approved", f"It was not approved by {timestamp(review.deadline)}"
        else:
            deniers = (approval.signer for approval in approvals if not approval.approved)
            code, message = "denied", f"It was denied by {', '.join(deniers)}"
        fix = "Talk to the approvers before asking again"
        super().__init__(code, message, fix, needed=review.scopes)


class Checks:
    """Allows or refuses actions, and leaves a receipt either way."""

    def __init__(
        self,
        runtime: Runtime,
        authority: Authority,
        policies: Policies,
        reviews: Reviews,
        audit: AuditLog,
    ) -> None:
        self._runtime = runtime
        self._authority = authority
        self._policies = policies
        self._reviews = reviews
        self._audit = audit
        self._revocations = RevocationWatch(runtime, authority)

    async def admit(
        self,
        action: Action,
        check: Check,
        *,
        examine: Check | None = None,
        more: Needs | None = None,
        on_start: Callable[[Verdict | None], None] = lambda _: None,
        postpone: bool = False,
    ) -> Postponed | None:
        """Check, wait for any people who must approve, check again, and start. Raises Refused.

        To start is to charge the grant, leave the receipt and call `on_start`, in one transaction.
        That does not wait for the store, since the check before it would then be out of date.

        Args:
            check: Says whether the caller may have this done at this moment.
            examine: Takes the place of the first `check`, and finds what the action needs.
            more: What an action that is running already needs besides.
            postpone: Stop before the second check, and return the rest to be done later.
        """
        await (examine or check)()
        needs = more or Needs(action.scopes, action.amount)
        # An open task starts without the grant, so the first scopes that it requires use it.
        is_first_use = not (more and action.scopes)
        # A job that is run again after a crash was charged when it first started.
        is_charged = bool(more or (needs.scopes and not action.is_rerun))

        verdict = None
        quorums, seconds = self._approvals_needed(action, needs, is_first_use)
        if quorums:
            if is_first_use and is_charged:  # ask nobody if it is used up
                self._authority.check_counts(action.grant, 1, needs.amount or 0)
            verdict = await self._reviews.obtain(action, needs.scopes, quorums, seconds)
            if not verdict.approved:
                raise Denied(verdict)

        async def start(last_check: Callable[[], None] = lambda: None) -> None:
            if verdict or postpone:
                await check()
            last_check()
            action.control.raise_if_stopped()
            with self._runtime.db.without_waiting(), self._runtime.db.transaction():
                on_start(verdict)
                self._refuse_if_policy_changed(action, needs, is_first_use, verdict)
                if is_charged:
                    self._authority.charge(action.grant, is_first_use, needs.amount or 0)
                self._audit.record(action, "allowed", **_details(needs), **_evidence(verdict))
            if verdict:
                action.approved.update(needs.scopes)

        if postpone:
            return Postponed(verdict, start)
        await start()
        return None

    async def check(self, action: Action, scopes: Sequence[str]) -> None:
        """Check the grant against the chain now, and the policy's blocks. Raises Refused."""
        if action.deputy and action.grant is None:
            message = "The caller is working for someone else, and has no grant from them"
            raise Refused("no_grant", message, "Ask with `call.passed`, or another grant")
        await self._authority.check(action.caller, action.grant, scopes, at_least=action.round)
        if reason := self._authority.disowned(action):
            raise reason
        action.verified = True
        action.control.on_change()
        self._policies.reviews(scopes)

    async def authorize(self, action: Action) -> None:
        """Admit an action that is no declared task. Raises Refused."""
        check = partial(self.check, action, action.scopes)
        async with self.attending(action):
            await self.decide(action, partial(self.admit, action, check))

    @contextmanager
    def watching(self, action: Action) -> Iterator[None]:
        """Stop an action if its grant is revoked, or its caller disowned, during this block."""
        action.control.on_change = partial(self._runtime.notify, topic_of(action.id))
        watches = self._stop_if_revoked(action), self._stop_if_disowned(action)
        tasks = list(map(self._runtime.spawn, watches))
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    @asynccontextmanager
    async def attending(self, action: Action) -> AsyncIterator[None]:
        """`watching`, for an action that is no job. Its reviews do not outlast the block."""
        try:
            with self.watching(action):
                yield
        finally:
            await self._reviews.withdraw_soon(action)

    async def _stop_if_disowned(self, action: Action) -> None:
        reason = partial(self._authority.disowned, action)
        action.control.stop(await self._runtime.until(reason, on=[CONTACTS_CHANGED]))

    async def _stop_if_revoked(self, action: Action) -> None:
        def stop(link: int) -> None:
            message, fix = f"Link {link} was revoked", "Ask for a new grant"
            action.control.stop(Halted("revoked", message, fix, link=link))

        await asyncio.sleep(UNWATCHED_SECONDS)
        # An unchecked grant could name any accounts. An open task checks one only at a `require`.
        grant = await self._runtime.until(
            lambda: action.grant if action.verified else None, on=[topic_of(action.id)]
        )
        await self._revocations.watch(grant, stop)

    async def require(self, action: Action, more: Needs) -> None:
        """Admit a further need of a task that is running. Raises Refused."""

        async def check() -> None:
            if not (action.scopes or more.scopes):
                message = "The task would spend from a grant before requiring any of its scopes"
                raise Refused("no_scope", message, "Tell the receiver's owner")
            await self.check(action, more.scopes)

        await self.decide(action, partial(self.admit, action, check, more=more), **_details(more))
        action.scopes = action.scopes or more.scopes

    async def decide(
        self, action: Action, attempt: Callable[[], Coroutine[Any, Any, T]], **details: Any
    ) -> T:
        """Run `attempt`, again after a temporary fault. If it refuses, leave a receipt."""
        try:
            return await self._runtime.retry(attempt)
        except Refused as refusal:
            await self._runtime.store(partial(self.refuse, action, refusal, **details))
            raise

    def refuse(self, action: Action, refusal: Refused, **details: Any) -> None:
        """Leave the receipt of a refusal. Call this in a transaction."""
        if needed := tuple(filter(is_scope, refusal.needed)):
            details.setdefault("scopes", action.scopes or needed)
        details |= _evidence(refusal.verdict if isinstance(refusal, Denied) else None)
        self._audit.record(action, "refused", code=refusal.code, link=refusal.link, **details)

    def _refuse_if_policy_changed(
        self, action: Action, needs: Needs, is_first_use: bool, verdict: Verdict | None
    ) -> None:
        quorums, _ = self._approvals_needed(action, needs, is_first_use)
        if not set(quorums) <= set(verdict.review.quorums if verdict else ()):
            message = "The receiver's policy changed while the request waited"
            raise Refused("stale", message, "Try again")

    def _approvals_needed(
        self, action: Action, needs: Needs, is_first_use: bool
    ) -> tuple[tuple[Quorum, ...], int]:
        """Who must approve, and within how many seconds. Raises Refused if it is blocked."""
        rules = self._policies.reviews(s for s in needs.scopes if s not in action.approved)
        links = action.grant.links if action.grant and needs.scopes and is_first_use else ()
        asked = [(rule.quorum, rule.approvers) for rule in rules]
        asked += [(link.quorum, link.approvers) for link in links if link.quorum]
        quorums = tuple(Quorum(needed=m, approvers=people) for m, people in dict.fromkeys(asked))
        return quorums, min((rule.seconds for rule in rules), default=DEFAULT_REVIEW_SECONDS)


def _details(needs: Needs) -> dict[str, Any]:
    return {"scopes": needs.scopes, "amount_microalgos": needs.amount}


def _evidence(verdict: Verdict | None) -> dict[str, Any]:
    return {"review": verdict.review, "approvals": verdict.approvals} if verdict else {}
