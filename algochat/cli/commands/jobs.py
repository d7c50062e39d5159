"""Commands that list, follow, answer and cancel jobs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from algochat.cli.context import Common, Context, File, Seconds, Text
from algochat.cli.job_views import SHORT_ID, Answered, JobInfo, in_words, tell_question
from algochat.cli.operation import Exit, Group, Operation
from algochat.errors import BadInput, NodeUnavailable
from algochat.units import format_amount

if TYPE_CHECKING:
    from algochat.agent.agent import Agent
    from algochat.agent.tasks.handles import Job

T = TypeVar("T")

_STALE = "The node does not answer, so this is what the home last heard, and may be out of date."
_QUESTION_DIGITS = 8  # Only the open question is compared, so fewer could match the next one too.


def _names_in(jobs: "list[Job]", context: Context, agent: "Agent") -> dict[str, str]:
    seen = {who for job in jobs for who in (job.peer, *job.latest.approvers)}
    return {address: name for address, name in context.names(agent).items() if address in seen}


@dataclass(frozen=True)
class Listed:  # Jobs, the newest first.
    jobs: list[JobInfo]
    names: dict[str, str]
    caught_up: bool  # false if the node was down, so that this is what the home last heard

    def show(self, context: Context) -> None:
        for job in self.jobs:
            context.say(job.line(self.names))
        if not self.jobs:
            context.say("No jobs.")
        if not self.caught_up:
            context.say(_STALE)


@dataclass(frozen=True)
class Shown:  # One job.
    job: JobInfo
    children: list[JobInfo]  # what this agent started while it served the job
    names: dict[str, str]
    caught_up: bool  # false if the node was down, so that this is what the home last heard

    @classmethod
    def of(
        cls, context: Context, agent: "Agent", job: "Job", *children: "Job", caught_up: bool = True
    ) -> Self:
        names = _names_in([job, *children], context, agent)
        started = [JobInfo.of(each, names) for each in children]
        return cls(JobInfo.of(job, names), started, names, caught_up)

    def show(self, context: Context) -> None:
        self.job.show(context, self.names)
        for child in self.children:
            context.say(f"  started   {child.line(self.names)}")
        if self.job.role == "asked" and self.job.state in ("question", "done"):
            what, verb = ("Answer", "answer") if self.job.question else ("Get its result", "wait")
            context.say((f"{what} with: algochat job {verb} {self.job.id[:SHORT_ID]}", "dim"))
        if not self.caught_up:
            context.say(_STALE)


@dataclass(frozen=True)
class Replied:  # An answer that has been confirmed.
    job: str
    question: str  # the id of the one that it answers

    def show(self, context: Context) -> None:
        context.say(f"Answered. Follow it with: algochat job wait {self.job[:SHORT_ID]}")


@dataclass(frozen=True)
class Cancelled(Shown):  # A job whose worker has been asked to stop.
    @property
    def exit_code(self) -> Exit:
        if self.job.state == "done" or (self.job.finishing and not self.job.code):
            return Exit.NO
        return Exit.OK if self.job.code else Exit.UNDECIDED

    def show(self, context: Context) -> None:
        context.say(self.job.line(self.names))
        if self.job.refunded_microalgos:
            context.say(f"{format_amount(self.job.refunded_microalgos)} was refunded.")
        if self.exit_code is Exit.UNDECIDED:
            context.say("Its worker has not answered yet, and will get the cancel when it can.")


async def list_jobs(
    *,
    role: Literal["asked", "served"] | None = None,
    unfinished: bool = False,
    limit: int = 20,
    before: str | None = None,
    context: Common,
) -> Listed:
    """List the jobs that this agent has asked for or serves, the newest first.

    Args:
        role: Only those that it has asked for, or only those that it serves.
        unfinished: Only those that have not ended.
        limit: The most to list.
        before: Only those older than the job with this id.
    """

    async def read(agent: "Agent", catch_up: bool) -> Listed:
        jobs = await agent.jobs.list(
            role=role, unfinished=unfinished, limit=limit, before=before, catch_up=catch_up
        )
        names = _names_in(jobs, context, agent)
        return Listed([JobInfo.of(job, names) for job in jobs], names, catch_up)

    return await _with_or_without_node(context, read)


async def show(job: str, /, *, context: Common) -> Shown:
    """Show where a job stands, with its open question and the jobs that it started.

    Args:
        job: Its id, or the start of it.
    """

    async def read(agent: "Agent", catch_up: bool) -> Shown:
        found = await agent.jobs.get(job, catch_up=catch_up)
        children = await found.children(catch_up=False)
        return Shown.of(context, agent, found, *children, caught_up=catch_up)

    return await _with_or_without_node(context, read)


async def _with_or_without_node(
    context: Context, read: Callable[["Agent", bool], Awaitable[T]]
) -> T:
    try:
        return await read(await context.start(), True)
    except NodeUnavailable:
        if not (agent := await context.open_without_node()):
            raise
    return await read(agent, False)


async def wait(
    job: str,
    /,
    *,
    save: Path | None = None,
    timeout: Seconds = 3600,
    until_approval: bool = False,
    context: Common,
) -> Answered:
    """Follow a job, and give its result. It goes on if the wait ends first.

    A question that nobody is at a terminal to answer ends the wait, with `question_open`.

    Args:
        job: Its id, or the start of it.
        save: A folder for the files of the result. Nothing is overwritten.
        timeout: The seconds to wait.
        until_approval: End as soon as people have to approve.
    """
    from algochat.cli.following import follow

    return await follow(context, job, save, timeout, until_approval=until_approval, as_job=True)


async def answer(
    job: str,
    text: Text = None,
    /,
    *,
    file: File = None,
    question: str | None = None,
    context: Common,
) -> Replied:
    """Answer a job's open question.

    Args:
        job: Its id, or the start of it.
        text: The answer, of up to 4,000 bytes, or - for standard input.
        file: A file that holds the answer.
        question: The question's id, or its first eight digits. No other question is then answered.
    """
    if question is not None and len(question.strip()) < _QUESTION_DIGITS:
        message = f"A question is named by the first {_QUESTION_DIGITS} digits of its id, or more"
        raise BadInput("no_question", message, "Copy them from `algochat job show`")
    agent = await context.start()
    found = await agent.jobs.get(job)
    asked = found.latest.question
    if not asked or not asked.startswith((question or "").strip().lower()):
        message = f"That question is not open: the job's state is `{found.state}`"
        raise BadInput("no_question", message, f"Look at it with `algochat job show {found.id}`")
    if text is None and file is None and context.interactive:
        tell_question(context, found, found.latest, context.names(agent))
    words = context.text(text, file, what="the answer")
    with context.progress("Answering"):
        # The line break that ends a typed or piped line is no part of the answer.
        await found.answer(words if words == text else words.rstrip("\r\n"), question=asked)
    return Replied(found.id, asked)


async def cancel(job: str, /, *, timeout: Seconds = 30, context: Common) -> Cancelled:
    """Ask a job's worker to stop it, with the jobs that it started, and say how it ended.

    It may still finish first. The exit status is 5 if it does, and 6 if its worker is silent.

    Args:
        job: Its id, or the start of it.
        timeout: The seconds to wait for the worker's answer, once the cancel is confirmed.
    """
    import asyncio

    agent = await context.start()
    found, names = await agent.jobs.get(job), context.names(agent)
    with context.progress("Cancelling") as tell:
        await found.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for update in found.updates():
                    tell(f"Job {found.id[:SHORT_ID]}: {in_words(update, names)}")
                    if update.finishing:
                        break
    return Cancelled.of(context, agent, found)


OPERATIONS = (
    Group("job", "List, follow, answer and cancel the jobs that `ask` starts."),
    Operation("job list", list_jobs),
    Operation("job show", show),
    Operation("job wait", wait),
    Operation("job answer", answer),
    Operation("job cancel", cancel),
)
