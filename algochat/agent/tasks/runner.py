"""Runs a task that has been admitted."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic_core import to_json

from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.action import Action
from algochat.agent.grants.audit import AuditLog
from algochat.agent.grants.checks import Checks
from algochat.agent.grants.control import REVOKED, Halted
from algochat.agent.grants.store import GrantStore
from algochat.agent.tasks import deputy
from algochat.agent.tasks.answers import INTERRUPTED, crash, failed
from algochat.agent.tasks.call import Call
from algochat.agent.tasks.declaration import Task, cost
from algochat.agent.tasks.family import Family
from algochat.agent.tasks.task_checks import TaskChecks
from algochat.errors import Refused, TaskFailed
from algochat.wire.packed import pack_json
from algochat.wire.payload import MAX_BODY_BYTES
from algochat.wire.request import Answer

_RECORD_BYTES = 16  # that an answer adds to its result


class Runner:
    """Calls tasks' functions, and turns however they end into an answer."""

    def __init__(
        self,
        runtime: Runtime,
        grants: GrantStore,
        checks: Checks,
        audit: AuditLog,
        task_checks: TaskChecks,
        family: Family,
    ) -> None:
        self._runtime = runtime
        self._grants = grants
        self._checks = checks
        self._audit = audit
        self._task_checks = task_checks
        self._family = family

    async def run(self, task: Task, action: Action) -> Answer:
        """Call the function of a task that has been started."""
        assert task.function
        call = Call(self._runtime.address, self._grants, self._checks, action)
        work = partial(task.function, action.parsed, call)
        # A task with scopes has passed the check of a grant, so its caller is no stranger.
        hurry = self._runtime.chain.watcher.hurry(bool(task.scopes))
        with hurry, deputy.running_task(call.receiver), self._family.at_work(action):
            return await self.watch(task, action, call, work)

    def conclude(self, action: Action, answer: Answer) -> None:
        """Leave the receipt of how a task ended. Call this in a transaction."""
        if (failure := answer.failure) is None:
            reasons = action.control.reasons  # for which it was told to stop, in vain
            despite = "despite_revocation" if REVOKED in reasons else "despite_cancel"
            self._audit.record(action, "done", code=despite if reasons else None)
        elif failure.stopped:
            self._audit.record(action, "interrupted", code=failure.code, link=failure.link)
        elif failure.code == INTERRUPTED.code:
            self._audit.record(action, "interrupted")
        else:
            self._audit.record(action, "failed", code=failure.code)

    async def perform(self, action: Action) -> Answer:
        """Admit and run an action that did not come over the chain. Raises Refused."""

        async def admit() -> Task:
            task = self._task_checks.find(action)
            if task.function is None or (task.offer and cost(task.offer)):
                message = f"The task {task.name!r} has a price, or waits to be pulled"
                raise Refused("ask_directly", message, "Send a request for it")
            if task.scopes and action.grant is None:
                needed = task.peek(action.arguments).scopes
                action.grant = self._grants.shown_by(action.caller, needed)
            check = partial(self._task_checks.check, action, task)
            examine = partial(self._task_checks.examine, action, task)
            await self._checks.admit(action, check, examine=examine)
            return task

        async with self._checks.attending(action):
            answer = await self.run(await self._checks.decide(action, admit), action)
            await self._runtime.store(partial(self.conclude, action, answer))
        return answer

    async def watch(
        self, task: Task, action: Action, call: Call, work: Callable[[], Awaitable[Any]]
    ) -> Answer:
        """Await the work, and turn its end into an answer that reveals no unexpected error."""
        limit, control = asyncio.timeout(task.timeout), action.control
        control.must_finish = task.must_finish
        try:
            async with control.running(limit):
                result = to_json(await work(), inf_nan_mode="null")
        except (Exception, asyncio.CancelledError) as error:
            current = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
                raise  # the agent is stopping
            if reason := control.stopped_by:  # whatever the task made of its cancellation
                return failed(reason)
            if limit.expired():
                message = f"The task {task.name!r} was stopped after {task.timeout:g} seconds"
                return failed(TaskFailed("task_timeout", message, "Ask for less at a time"))
            if own := call.own_error(error):
                if isinstance(own, Halted):  # a task that must finish was refused a further need
                    own = Refused(own.code, own.message, own.fix, link=own.link)
                return failed(own, at_length=not task.public)
            log.exception("The task %r failed", task.name)
            return failed(crash(task.name))
        result = pack_json(result) if action.reads_packed else result
        if len(result) > (most := min(task.max_result_bytes, MAX_BODY_BYTES - _RECORD_BYTES)):
            message = f"The task ran, and its result of {len(result):,} bytes is over {most:,}"
            return failed(TaskFailed("too_large", message, "Ask for less at a time"))
        return Answer(result=result)
