"""Waits for a job's result, shows its progress, and puts its questions to the person.

The wait is the API's own, and it alone says how the job ended. A second task watches beside it.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from algochat import terminal
from algochat.agent.agent import Agent
from algochat.agent.tasks.handles import Job
from algochat.agent.tasks.updates import Update, what_was_paid
from algochat.cli.attachments import check_folder
from algochat.cli.context import Context
from algochat.cli.job_views import SHORT_ID, Answered, in_words, quoted, tell_question
from algochat.cli.timed import start_within
from algochat.errors import AlgoChatError, BadInput, NodeUnavailable, StoreUnavailable, Timeout

_RETRY_SECONDS = 1  # before the job is looked for again, while the node or the store is in trouble


class Follower:
    """Follows the job of one command. `ask` may send several in turn, and the last one counts."""

    def __init__(
        self, context: Context, agent: Agent, timeout: float, *, until_approval: bool = False
    ) -> None:
        self._context = context
        self._agent = agent
        self._timeout = timeout
        self._until_approval = until_approval
        self._deadline = 0.0  # of the extra time that a question at the terminal gives
        self._show: Callable[[str], None] = lambda _: None
        self._failed = asyncio.Future[Any]()  # what a task beside the wait has raised
        self._beside: dict[str, asyncio.Task[None]] = {}

    def sent(self, job: str, paid_microalgos: int) -> None:
        self._context.underway.sent(job, paid_microalgos)
        self.watch(job)

    def watch(self, job: str) -> None:
        self._run_beside("watch", self._watch(job))

    async def result(self, waiting: Awaitable[Any], title: str) -> Any:
        """What `waiting` gives. Raises Timeout as well, at a question that nobody here answers."""
        with self._context.progress(title) as self._show:
            wait = asyncio.create_task(self._wait(waiting))
            try:
                await asyncio.wait([wait, self._failed], return_when=asyncio.FIRST_COMPLETED)
                return (wait if wait.done() else self._failed).result()
            finally:
                tasks = [wait, self._failed, *self._beside.values()]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _wait(self, waiting: Awaitable[Any]) -> Any:
        while True:
            try:
                return await waiting
            except Timeout as late:
                left = min(self._deadline - time.monotonic(), self._timeout)
                if left <= 0 or not late.request:
                    raise
                waiting = self._agent.wait(late.request, timeout=math.ceil(left))

    def _run_beside(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._failed.done():
                self._failed.set_exception(error)

        self._stop(name)
        self._beside[name] = asyncio.create_task(work)
        self._beside[name].add_done_callback(ended)
        if self._failed.done():  # the wait is over
            self._stop(name)

    def _stop(self, name: str) -> None:
        if task := self._beside.get(name):
            task.cancel()

    async def _watch(self, id_: str) -> None:
        if not (job := await self._find(id_)) or job.role != "asked":
            return
        underway, names = self._context.underway, self._context.names(self._agent)
        underway.sent(job.id, job.paid_microalgos)
        async for update in job.updates():
            self._show(f"Job {job.id[:SHORT_ID]}: {in_words(update, names)}")
            before, underway.question = underway.question, update.question
            underway.state = update.state
            if update.question != before:
                self._stop("prompt")
                if update.question:
                    self._run_beside("prompt", self._put(job, update))
            if update.state == "approval" and self._until_approval:
                await job.result(wait_for_approval=False)  # which raises Pending

    async def _find(self, id_: str) -> Job | None:
        """The job once it is confirmed. If there is none, the wait itself says why."""
        while True:
            try:
                return await self._agent.jobs.get(id_)
            except (NodeUnavailable, StoreUnavailable, Timeout):
                await asyncio.sleep(_RETRY_SECONDS)
            except BadInput:
                return None

    async def _put(self, job: Job, update: Update) -> None:
        """Have the person answer. The timeout stands still meanwhile, and then starts afresh."""
        if not self._context.interactive:
            raise _unanswered(job, update)
        self._deadline = math.inf
        try:
            tell_question(self._context, job, update, self._context.names(self._agent))
            while line := await terminal.ask_meanwhile("Your answer:"):
                if line.strip() and await self._answer(job, update, line.strip()):
                    return
        finally:
            self._deadline = time.monotonic() + self._timeout
        raise _unanswered(job, update)

    async def _answer(self, job: Job, update: Update, text: str) -> bool:
        try:
            await job.answer(text, question=update.question)
        except AlgoChatError as error:
            terminal.warn(str(error))
            return error.code in ("no_question", "outcome_unknown")
        return True


async def follow(
    context: Context,
    job: str,
    save: Path | None,
    timeout: float,
    *,
    until_approval: bool = False,
    as_job: bool = False,
) -> Answered:
    """Wait for a result. With `as_job`, a wrong id fails as it does in the other job commands."""
    check_folder(save := context.save_folder(save))
    agent, timeout = await start_within(context, timeout, "so the task may have run")
    follower = Follower(context, agent, timeout, until_approval=until_approval)
    follower.watch(job)
    try:
        result = await follower.result(agent.wait(job, timeout=timeout), "Waiting for the job")
    except BadInput as error:
        if not (as_job and error.code == "no_request"):
            raise
        result = await (await agent.jobs.get(job)).result(timeout=timeout)
    return Answered.of(result, save, context.underway.job or job.strip().upper())


def _unanswered(job: Job, update: Update) -> Timeout:
    paid = what_was_paid(job.paid_microalgos)
    error = Timeout(
        "question_open",
        f"{paid}, and the job waits for an answer to {quoted(update.text)}",
        f"Do not ask again, but answer with `algochat job answer {job.id}`",
    )
    error.request, error.state = job.id, update.state
    return error
