"""The one way to an action: the grant, then the policy, then people, and a receipt.

No code of the task's author runs before the grant has passed for the arguments as they were sent.
"""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from algochat.agent.tasks.authority import stale
from algochat.agent.tasks.declaration import Task
from algochat.agent.tasks.request import Request
from algochat.agent.tasks.reviews import Verdict
from algochat.delegation.approval import Quorum
from algochat.delegation.policy import DEFAULT_REVIEW_SECONDS
from algochat.delegation.scope import is_scope
from algochat.delegation.signed import timestamp
from algochat.errors import NodeUnavailable, Refused

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

T = TypeVar("T")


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


class Gate:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk
        self._runtime = desk.runtime
        self._db = desk.runtime.db
        self._authority = desk.authority

    def find(self, request: Request) -> Task:
        """Raises Refused, which names the tasks only to a caller with a right to know."""
        if (task := self._desk.declared.tasks.get(request.task)) is None:
            is_public = self._desk.catalog.offer(request.task)
            if not is_public and (request.grant or not self._desk.sponsors.knows(request.caller)):
                self._authority.check_known(request.caller, request.grant, ())
            if request.task in (names := self._desk.catalog.names()):
                message = f"The process that serves {request.task!r} is not running here"
                code = "too_late" if request.round else "unknown_task"
                raise Refused(code, message, "Ask again when the receiver's owner has started it")
            message = f"There is no task called {request.task!r}"
            raise Refused("unknown_task", message, f"Ask for one of: {', '.join(names)}")
        return task

    async def examine(self, request: Request, task: Task) -> BaseModel:
        """Make every check that needs no person, and return the arguments. Raises Refused."""
        if task.scopes:
            self._authority.check_known(request.caller, request.grant, ())
            request.scopes, request.amount = task.peek(request.arguments)
        await self.recheck(request, task)
        arguments, (request.scopes, request.amount) = task.parse(request.arguments)
        if task.scopes:  # a validator may have changed what is needed
            self._authority.check_known(request.caller, request.grant, request.scopes)
        request.parsed = arguments
        return arguments

    async def recheck(self, request: Request, task: Task) -> None:
        """Whether the caller may ask for this task at this moment. Raises Refused."""
        if task.scopes:
            await self.check(request, request.scopes)
        elif task.contacts:
            await self._check_contact(request.caller, request.round)

    async def check(self, request: Request, scopes: Sequence[str]) -> None:
        """The grant as the chain is now, and the policy's blocks. Raises Refused."""
        if request.deputy and request.grant is None:
            message = "The caller is working for someone else, and has no grant from them"
            raise Refused("no_grant", message, "Ask with `call.passed`, or another grant")
        await self._authority.check(request.caller, request.grant, scopes, at_least=request.round)
        request.verified = True
        self._desk.stored_policy.reviews(scopes)

    async def review(
        self, request: Request, scopes: tuple[str, ...], *, starting: bool, again: bool = False
    ) -> Verdict | None:
        """Wait for people, if the policy or the grant says so. Raises Refused."""
        quorums, seconds = self._approvals_needed(request, scopes, starting)
        if not quorums:
            return None
        if starting and not again:  # trouble nobody for what would be refused anyway
            self._authority.check_counts(request.grant, 1, request.amount or 0)
        verdict = await self._desk.reviews.obtain(request, scopes, quorums, seconds)
        if not verdict.approved:
            raise Denied(verdict)
        request.on_approval()
        return verdict

    def start(
        self,
        request: Request,
        verdict: Verdict | None,
        *,
        again: bool = False,
        also: Callable[[], object] = lambda: None,
    ) -> None:
        """Charge the grant, leave the receipt and do `also`, all or none. Raises Refused.

        It does not wait for the store, since the checks before it would then be out of date.
        """
        with self._allowing(request, request.scopes, verdict, starting=True):
            if request.scopes and not again:
                self._authority.charge(request.grant, 1, request.amount or 0)
            details = _evidence(verdict) | {"amount_microalgos": request.amount}
            self._desk.journal.record(request, "allowed", **details)
            also()

    async def authorize(self, request: Request) -> None:
        """The whole way, for an action that is no declared task. Raises Refused."""

        async def attempt() -> None:
            await self.check(request, request.scopes)
            if verdict := await self.review(request, request.scopes, starting=True):
                await self.check(request, request.scopes)
            self.start(request, verdict)

        await self.decide(request, attempt)

    async def require(self, request: Request, scopes: tuple[str, ...], amount: int | None) -> None:
        """A further need of a task that is running. Raises Refused."""
        details = {"scopes": scopes, "amount_microalgos": amount}
        # An open task started without the grant, so this is where its use and approvers count.
        starting = not request.scopes

        async def attempt() -> None:
            if starting and not scopes:
                message = "The task would spend from a grant before requiring any of its scopes"
                raise Refused("no_scope", message, "Tell the receiver's owner")
            await self.check(request, scopes)
            if verdict := await self.review(request, scopes, starting=starting):
                await self.check(request, scopes)
            with self._allowing(request, scopes, verdict, starting=starting):
                self._authority.charge(request.grant, starting, amount or 0)
                self._desk.journal.record(request, "allowed", **details | _evidence(verdict))

        await self.decide(request, attempt, **details)
        request.scopes = request.scopes or scopes

    async def decide(
        self, request: Request, attempt: Callable[[], Coroutine[Any, Any, T]], **details: Any
    ) -> T:
        """Make the checks, afresh after a fault of the store. A refusal leaves its receipt."""
        try:
            return await self._runtime.retry(attempt)
        except Refused as refusal:
            await self._runtime.store(partial(self.refuse, request, refusal, **details))
            raise

    def refuse(self, request: Request, refusal: Refused, **details: Any) -> None:
        """Leave the receipt of a refusal. Call this in a transaction."""
        if needed := tuple(filter(is_scope, refusal.needed)):
            details.setdefault("scopes", request.scopes or needed)
        details |= _evidence(refusal.verdict if isinstance(refusal, Denied) else None)
        journal = self._desk.journal
        journal.record(request, "refused", code=refusal.code, link=refusal.link, **details)

    @contextmanager
    def _allowing(
        self, request: Request, scopes: tuple[str, ...], verdict: Verdict | None, *, starting: bool
    ) -> Iterator[None]:
        """The transaction in which an action is allowed, under the policy as it is then."""
        with self._db.without_waiting(), self._db.transaction():
            quorums, _ = self._approvals_needed(request, scopes, starting)
            if not set(quorums) <= set(verdict.review.quorums if verdict else ()):
                message = "The receiver's policy changed while the request waited"
                raise Refused("stale", message, "Try again")
            yield
        if verdict:
            request.approved.update(scopes)

    def _approvals_needed(
        self, request: Request, scopes: tuple[str, ...], starting: bool
    ) -> tuple[tuple[Quorum, ...], int]:
        """Who must approve, and within how many seconds. Raises Refused if it is blocked."""
        rules = self._desk.stored_policy.reviews(s for s in scopes if s not in request.approved)
        links = request.grant.links if request.grant and scopes and starting else ()
        asked = [(rule.quorum, rule.approvers) for rule in rules]
        asked += [(link.quorum, link.approvers) for link in links if link.quorum]
        quorums = tuple(Quorum(needed=m, approvers=people) for m, people in dict.fromkeys(asked))
        return quorums, min((rule.seconds for rule in rules), default=DEFAULT_REVIEW_SECONDS)

    async def _check_contact(self, caller: str, round_: int) -> None:
        if not self._desk.sponsors.knows(caller):
            message = "This task is only for the receiver's contacts"
            raise Refused("not_contact", message, "Ask its owner to add you")
        try:
            if await self._desk.signers.prepare([caller], await self._runtime.chain.now(round_)):
                raise NodeUnavailable("unchecked", f"The history of {caller} is not read", "Wait")
        except NodeUnavailable as error:
            raise stale(error) from None
        if self._desk.signers.was_rekeyed(caller):
            raise Refused("rekeyed", f"{caller} has been rekeyed", "Ask from another account")


def _evidence(verdict: Verdict | None) -> dict[str, Any]:
    return {"review": verdict.review, "approvals": verdict.approvals} if verdict else {}
