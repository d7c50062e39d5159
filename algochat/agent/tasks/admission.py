"""Admits a job: `Checks.admit`, with the conditions that only a request over the chain has.

It must be paid for or free, in time, and answerable, and no other home may have started it.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial

from algochat.agent.classic.psk import PreSharedKeys
from algochat.agent.core.clock import Clock
from algochat.agent.core.runtime import log
from algochat.agent.grants.approvals import Verdict
from algochat.agent.grants.checks import Checks
from algochat.agent.tasks import answers
from algochat.agent.tasks.billing import Billing
from algochat.agent.tasks.job import ServedJob, Terms, check_deadline
from algochat.agent.tasks.job_mail import JobMail
from algochat.agent.tasks.pull_queue import PullQueue
from algochat.agent.tasks.runner import Runner
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.task_checks import TaskChecks
from algochat.errors import Refused, TaskFailed
from algochat.wire.request import Answer

READY_SECONDS = 30  # for a task to say that it can do a job that is paid for

Work = Callable[[], Awaitable[Answer]]


class Admission:
    """Takes a job from `accepted` to the work that is to be done for it."""

    def __init__(
        self,
        psk: PreSharedKeys,
        clock: Clock,
        checks: Checks,
        task_checks: TaskChecks,
        jobs: JobTable,
        job_mail: JobMail,
        billing: Billing,
        runner: Runner,
        pulls: PullQueue,
    ) -> None:
        self._psk = psk
        self._clock = clock
        self._checks = checks
        self._task_checks = task_checks
        self._jobs = jobs
        self._job_mail = job_mail
        self._billing = billing
        self._runner = runner
        self._pulls = pulls

    async def admit(self, job: ServedJob) -> Work:
        """Check the job, and return the work to be done for it. Raises Refused."""
        _refuse_if_in_doubt(job)
        action, deadline = job.action, math.inf
        task = self._task_checks.find(action)
        action.control.must_finish = task.must_finish and action.is_rerun
        if task.offer and not job.terms:
            job.terms = await self._billing.take_terms(job, task.offer)
        if self._psk.is_required(job.caller):  # so no result could be sent
            message = "Mail with this caller goes under a pre-shared key, which carries no tasks"
            raise Refused("psk_only", message, "Have both sides remove the key")

        def refuse_if_cancelled() -> None:
            if job.cancel_asked:
                action.control.stop(answers.cancelled())
            action.control.raise_if_stopped()

        async def examine() -> None:
            nonlocal deadline
            refuse_if_cancelled()
            await self._task_checks.examine(action, task)
            if task.ready and job.terms is Terms.PAID:
                await _require_ready(task.ready)
            if not task.scopes:  # a check of a grant has read the chain's time already
                await self._clock.try_to_read()
            # What was in time once stays so: from then on a review has its own deadline.
            deadline = math.inf if action.is_rerun else job.deadline
            if not job.was_reviewed:
                check_deadline(deadline, self._clock.lead)
            await self._billing.check_affordable(job)

        async def check() -> None:
            await self._task_checks.check(action, task)
            await self._billing.check_affordable(job)

        def on_start(verdict: Verdict | None) -> None:
            self._job_mail.file_cancel(job.id, job.caller)
            refuse_if_cancelled()
            if not verdict:
                check_deadline(deadline)
            _refuse_if_in_doubt(job)  # another home may have shown itself while this waited
            if not self._jobs.start(job.id):
                raise answers.as_refusal(answers.IN_DOUBT)

        if postponed := await self._checks.admit(
            action, check, examine=examine, on_start=on_start, postpone=task.function is None
        ):
            until = postponed.verdict.review.deadline if postponed.verdict else deadline
            return partial(self._pulls.offer, task, action, postponed, until)
        return partial(self._runner.run, task, action)


async def _require_ready(ready: Callable[[], Awaitable[bool]]) -> None:
    """Fail a job before it starts, and so with a refund, if what its task needs is down."""
    try:
        async with asyncio.timeout(READY_SECONDS):
            if await ready():
                return
    except Exception as error:  # noqa: BLE001  it is the program's, and may hold secrets
        log.warning("A task is not ready: %r", error)
    message = "The service behind the task is down or too slow, so it was not started"
    raise TaskFailed("not_ready", message, "Ask again later")


def _refuse_if_in_doubt(job: ServedJob) -> None:
    if job.is_in_doubt and not (job.task and job.task.repeatable):
        raise answers.as_refusal(answers.IN_DOUBT)
