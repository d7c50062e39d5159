"""Ties the jobs that a task starts to the task's own job: its *children*, and their *parent*.

A task's function, and all that it starts, runs with its job as the parent. A pulled call may be
worked on anywhere, so its children are the requests that go under the grant that it was passed.
"""

import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial

from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.action import Action, topic_of
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.worker import Worker
from algochat.delegation.grant import Grant
from algochat.errors import AlgoChatError, BadInput, Timeout
from algochat.wire.request import BUILT_IN, Ask, Waiting

_parents = ContextVar[Mapping[str, Action] | None]("parents", default=None)  # by agent's address


class Family:
    """Finds a new request's parent, and follows a parent's children while it runs."""

    def __init__(self, runtime: Runtime, jobs: JobTable, worker: Worker) -> None:
        self._runtime = runtime
        self._jobs = jobs
        self._worker = worker
        self._at_work: dict[str, Action] = {}
        self._followed: set[str] = set()

    @contextmanager
    def at_work(self, action: Action) -> Iterator[None]:
        """Make an action the parent of what this block starts, or what goes under its grant."""
        token = _parents.set({**(_parents.get() or {}), self._runtime.address: action})
        self.begin(action)
        try:
            yield
        finally:
            self.end(action)
            _parents.reset(token)

    def begin(self, action: Action) -> None:
        """Make an action the parent of what goes under the grant that it was passed."""
        self._at_work[action.id] = action

    def end(self, action: Action) -> None:
        del self._at_work[action.id]

    def parent_for(self, grant: Grant | None) -> Action | None:
        """The parent of a request that is made here, with this grant."""
        if action := (_parents.get() or {}).get(self._runtime.address):
            return action
        links = grant.ids if grant else ()
        passing = [
            a for a in self._at_work.values() if a.passed_on and a.passed_on.ids[-1] in links
        ]
        return passing[0] if len(passing) == 1 else None

    @asynccontextmanager
    async def adopting(
        self, request: Ask, parent: Action | None, grant: Grant | None, seconds: float
    ) -> AsyncIterator[Ask]:
        """Record a child before it is sent. In the block, send the request that this gives."""
        if parent is None or request.task in BUILT_IN:
            yield request
            return

        def record() -> Ask:
            if parent.control.is_over:
                message = (
                    f"The job of {parent.task!r} has ended or was stopped, so it starts no other"
                )
                raise BadInput("parent_ended", message, "To outlive it, pass detach=True")
            return self._jobs.children.expect(request, parent.id, worker, expires)

        expires = grant.links[-1].expires if grant else 0
        worker = await self._runtime.read(self._worker.number)
        request = await self._runtime.store(record, seconds)
        if parent.id not in self._followed:
            self._followed.add(parent.id)
            self._runtime.spawn(self._follow(parent))
        try:
            yield request
        except AlgoChatError as error:
            if error.code != "outcome_unknown":
                with suppress(AlgoChatError):  # the parent's end does the same
                    await self._runtime.store(partial(self._jobs.children.not_sent, request), 1)
            raise

    async def _follow(self, parent: Action) -> None:
        """Show the children's waits on their parent, and give them up as soon as it is over."""
        runtime, control = self._runtime, parent.control

        def has_changed() -> bool | None:
            return control.is_over or self._awaited(parent) != control.below or None

        while not control.is_over:
            if control.below:
                with control.waiting(), suppress(Timeout):
                    seconds = control.below.deadline - time.time()
                    await runtime.until(has_changed, seconds, on=[topic_of(parent.id)])
            else:
                await runtime.until(has_changed, on=[topic_of(parent.id)])
            control.below = await runtime.read(partial(self._awaited, parent))
        control.below = None
        await runtime.store(partial(self._jobs.children.parent_ended, parent.id))
        self._followed.remove(parent.id)

    def _awaited(self, parent: Action) -> Waiting | None:
        """Whom the first child that waits for approval is waiting for.

        That is only the word of a worker, which may lie or die. So the wait ends at its deadline,
        or when the child's grant expires. Without a grant there is nothing to approve.
        """
        for child in self._jobs.children.waiting(parent.id):
            if waiting := self._jobs.status(child).waiting:
                deadline = min(waiting.deadline, child["grant_expires"])
                if time.time() < deadline:
                    return waiting.model_copy(update={"deadline": deadline})
        return None
