"""Keeps a job's caller informed while the job is served: its reviews, progress and questions.

Each notice costs a fee. So nothing is said about a job until it has proved slow, only the newest
progress is sent, and the gaps between notices grow with the job's age.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from algochat.address import digest
from algochat.agent.core.runtime import Runtime
from algochat.agent.grants.action import topic_of
from algochat.agent.grants.approvals import WAITING_FOR_PEOPLE
from algochat.agent.tasks import answers
from algochat.agent.tasks.job import ServedJob
from algochat.agent.tasks.responder import Responder
from algochat.agent.tasks.table import JobTable
from algochat.errors import TaskFailed, Timeout
from algochat.wire.request import JOBS_VERSION, QUESTION_ID_BYTES, Notice, Question, Status, Waiting

QUIET_SECONDS = 5.0  # before the first status, and the least between two that only show progress
AGE_SHARE = 0.1  # of a job's age, which is the gap between them once that is longer
MAX_STATUSES = 200  # for one run, apart from its questions
APPROVED_SECONDS = 1.0  # an approval is announced only if the answer takes longer than this
LOOK_SECONDS = 0.5
_APPROVED = Waiting(approvers=(), deadline=0)


class Reporter:
    """One served job's line to its caller. See `Listener`."""

    def __init__(
        self, runtime: Runtime, jobs: JobTable, responder: Responder, job: ServedJob
    ) -> None:
        self._runtime = runtime
        self._jobs = jobs
        self._responder = responder
        self._job = job
        self._control = job.action.control
        self._text = ""
        self._permille: int | None = None
        self._question: Question | None = None
        self._asked = Counter[str]()
        self._review: Waiting | None = None  # of its own
        self._stored: Status | None = None
        self._told: Status | None = None  # what the caller believes, if that is known
        self._one_question, self._one_notice = asyncio.Lock(), asyncio.Lock()
        self._late_notice: asyncio.Task[None] | None = None

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Report on the job during this block, and stop it if its caller cancels it."""
        self._job.action.listener = self
        loops = [self._runtime.spawn(self._report()), self._runtime.spawn(self._obey_cancel())]
        try:
            yield
        finally:
            for task in filter(None, (*loops, self._late_notice)):
                task.cancel()

    # Reviews

    def opened(self, waiting: Waiting) -> None:
        self._review = waiting
        self._jobs.show(self._job.id, self._status().model_copy(update={"waiting": waiting.brief}))

    async def announce(self, notice: Notice) -> None:
        if self._late_notice:
            self._late_notice.cancel()
        async with self._one_notice:
            self._told = None
            await self._responder.notify(self._job, notice)

    async def decided(self, *, approved: bool) -> None:
        if approved or self._control.has_started:  # a task that is refused a need may still go on
            await self._store()
        if approved:
            if self._late_notice:
                self._late_notice.cancel()
            self._late_notice = self._runtime.spawn(self._say_approved_if_slow())

    async def _say_approved_if_slow(self) -> None:
        await asyncio.sleep(APPROVED_SECONDS)
        async with self._one_notice:
            # A caller that reads statuses needs one, to tell a task that runs from one that waits.
            status = self._status() if self._job.ask.version >= JOBS_VERSION else None
            if not self._control.reviews:
                await self._responder.notify(self._job, Notice(waiting=_APPROVED, status=status))
                self._told = status

    # The task's own words

    def progress(self, text: str, permille: int | None) -> None:
        self._text, self._permille = text, permille

    async def question(self, text: str, seconds: float) -> str:
        if self._job.ask.version < JOBS_VERSION:
            message = "The task has a question, and its caller's release cannot take one"
            raise TaskFailed("cannot_ask", message, "Upgrade algochat, and ask again")
        with self._control.waiting():
            async with self._one_question:
                # A run that follows a crash makes the same ids, and so finds the earlier replies.
                self._asked[text] += 1
                seed = f"{self._runtime.db.birth_ms} {self._asked[text]} {text}"
                question = Question(id=digest(seed.encode())[:QUESTION_ID_BYTES], text=text)
                reply = partial(self._jobs.reply, self._job.id, question.id)
                if (earlier := await self._runtime.read(reply)) is not None:
                    return earlier
                try:
                    return await self._ask(question, seconds)
                finally:
                    self._question = None
                    self._job.awaits_reply = False

    async def _ask(self, question: Question, seconds: float) -> str:
        runtime, job = self._runtime, self._job
        async with self._one_notice:
            self._question = question
            await self._store()
            if not await self._responder.report(job, status := self._status(), is_needed=True):
                message = "The task has a question, and the receiver could not pay for sending it"
                raise TaskFailed("cannot_ask", message, "Tell the receiver's owner")
            self._told = status
        job.awaits_reply = True
        runtime.notify(WAITING_FOR_PEOPLE)
        try:
            reply = await runtime.until(
                partial(self._jobs.reply, job.id, question.id), seconds, on=[topic_of(job.id)]
            )
        except Timeout:
            message = f"The task's question got no answer in {seconds:g} seconds"
            raise TaskFailed("unanswered", message, "Follow the job, and answer it") from None
        self._told = status.model_copy(update={"question": None})  # as the caller knows by itself
        return reply

    # In the background

    async def _obey_cancel(self) -> None:
        job = self._job
        await self._runtime.until(lambda: job.cancel_asked or None, on=[topic_of(job.id)])
        self._control.stop(answers.cancelled())

    async def _report(self) -> NoReturn:
        began = last = time.monotonic()
        last_news, count = _news(Status()), 0
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if self._status() != self._stored:
                await self._store()
            async with self._one_notice:
                now, status = time.monotonic(), self._status()
                is_news = _news(status) != last_news
                is_time = now - last >= max(QUIET_SECONDS, (now - began) * AGE_SHARE)
                is_known = status == self._told or status.question or self._control.reviews
                if (is_news or is_time) and not is_known and count < MAX_STATUSES:
                    last, last_news = now, _news(status)
                    if await self._responder.report(self._job, status):
                        self._told, count = status, count + 1

    async def _store(self) -> None:
        def show() -> Status:
            self._jobs.show(self._job.id, status := self._status())
            return status

        self._stored = await self._runtime.store(show)

    def _status(self) -> Status:
        control = self._control
        waiting = self._review if control.reviews else control.below
        return Status(
            started=control.has_started or bool(self._job.earlier_starts),
            text=self._text,
            permille=self._permille,
            question=self._question,
            waiting=waiting.brief if waiting else None,
            finishing=control.must_finish and bool(control.reasons),
        )


def _news(status: Status) -> object:
    """The part of a status that someone may be waiting for, so that a change is sent at once."""
    return status.waiting, status.finishing
