"""Runs a task that the gate has let through."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from pydantic_core import to_json

from algochat.agent.core.runtime import log
from algochat.agent.tasks import deputy
from algochat.agent.tasks.answers import INTERRUPTED, crash, failed
from algochat.agent.tasks.call import Call
from algochat.agent.tasks.declaration import Task, cost
from algochat.agent.tasks.request import Request
from algochat.errors import Refused, TaskFailed
from algochat.wire.payload import MAX_BODY_BYTES
from algochat.wire.request import Answer

if TYPE_CHECKING:
    from algochat.agent.tasks.desk import Desk

_RECORD_BYTES = 16  # that an answer adds to its result


class Runner:
    def __init__(self, desk: "Desk") -> None:
        self._desk = desk

    async def run(self, task: Task, request: Request, arguments: BaseModel) -> Answer:
        """Call the function of a task that has been started."""
        assert task.function
        call = Call(self._desk, request, arguments)
        work = partial(task.function, *((arguments, call) if task.takes_call else (arguments,)))
        with deputy.running_task(call.receiver):
            return await self.watch(task, call, work)

    def conclude(self, request: Request, answer: Answer) -> None:
        """Leave the receipt of how a task ended. Call this in a transaction."""
        if (failure := answer.failure) is None:
            self._desk.journal.record(request, "done")
        elif failure.code == INTERRUPTED.code:
            self._desk.journal.record(request, "interrupted")
        else:
            self._desk.journal.record(request, "failed", code=failure.code)

    async def perform(self, request: Request) -> Answer:
        """The whole way of a request that did not come over the chain. Raises Refused."""
        gate = self._desk.gate

        async def admit() -> tuple[Task, BaseModel]:
            task = gate.find(request)
            if task.function is None or (task.offer and cost(task.offer)):
                message = f"The task {task.name!r} has a price, or waits to be pulled"
                raise Refused("ask_directly", message, "Send a request for it")
            if task.scopes and request.grant is None:
                needed = task.peek(request.arguments).scopes
                request.grant = self._desk.wallet.shown_by(request.caller, needed)
            arguments = await gate.examine(request, task)
            if verdict := await gate.review(request, request.scopes, starting=True):
                await gate.recheck(request, task)
            gate.start(request, verdict)
            return task, arguments

        task, arguments = await gate.decide(request, admit)
        answer = await self.run(task, request, arguments)
        await self._desk.runtime.store(partial(self.conclude, request, answer))
        return answer

    async def watch(self, task: Task, call: Call, work: Callable[[], Awaitable[Any]]) -> Answer:
        """However the work ends, the answer says no more than the task meant to."""
        limit = asyncio.timeout(task.timeout)
        try:
            async with limit:
                result = to_json(await work(), inf_nan_mode="null")
        except (Exception, asyncio.CancelledError) as error:
            current = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
                raise  # the agent is stopping
            if limit.expired():
                message = f"The task {task.name!r} was stopped after {task.timeout:g} seconds"
                return failed(TaskFailed("task_timeout", message, "Ask for less at a time"))
            if own := call.own_error(error):
                return failed(own, at_length=not task.public)
            log.exception("The task %r failed", task.name)
            return failed(crash(task.name))
        if len(result) > (most := min(task.max_result_bytes, MAX_BODY_BYTES - _RECORD_BYTES)):
            message = f"The task ran, and its result of {len(result):,} bytes is over {most:,}"
            return failed(TaskFailed("too_large", message, "Ask for less at a time"))
        return Answer(result=result)
