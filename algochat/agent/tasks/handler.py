"""Sees one job through, from its arrival or its last worker's death to its answer."""

import asyncio
import time
from functools import partial

from algochat.agent.core.cursors import CatchUp
from algochat.agent.core.runtime import Runtime, log
from algochat.agent.grants.approvals import Reviews
from algochat.agent.grants.authority import Authority
from algochat.agent.grants.checks import Checks
from algochat.agent.tasks import answers
from algochat.agent.tasks.admission import Admission, Work
from algochat.agent.tasks.catalog import Catalog
from algochat.agent.tasks.declaration import cost
from algochat.agent.tasks.endings import Endings
from algochat.agent.tasks.job import ServedJob, Terms
from algochat.agent.tasks.reporter import Reporter
from algochat.agent.tasks.responder import Responder
from algochat.agent.tasks.table import JobTable
from algochat.agent.tasks.task_list import TaskLister
from algochat.agent.tasks.witness import Witness
from algochat.chain.fees import MIN_FEE
from algochat.delegation.check import decode
from algochat.errors import AlgoChatError, BadData, Refused, TaskFailed
from algochat.wire.request import INQUIRE, LIST_TASKS, Answer

MAX_STARTS = 3  # of a task that is safe to repeat, in case it is what kills its worker


class JobHandler:
    """Works out how far a job had got, and does the rest: admits it, runs it and answers it."""

    def __init__(
        self,
        runtime: Runtime,
        authority: Authority,
        checks: Checks,
        reviews: Reviews,
        catalog: Catalog,
        jobs: JobTable,
        lister: TaskLister,
        witness: Witness,
        admission: Admission,
        endings: Endings,
        responder: Responder,
        catch_up: CatchUp,
    ) -> None:
        self._runtime = runtime
        self._authority = authority
        self._checks = checks
        self._reviews = reviews
        self._catalog = catalog
        self._jobs = jobs
        self._lister = lister
        self._witness = witness
        self._admission = admission
        self._endings = endings
        self._responder = responder
        self._catch_up = catch_up

    async def handle(self, job: ServedJob) -> None:
        """Take a job to its end, and send its answer. Raises if that cannot be sent."""
        reporter = Reporter(self._runtime, self._jobs, self._responder, job)
        with job.span, reporter.attending(), self._checks.watching(job.action):
            answer = await self._answer(job)
        telling = self._runtime.spawn(self._reviews.tell_withdrawn(job.action))
        try:
            if answer is not None:
                await self._responder.answer(job, answer)
        finally:
            await asyncio.wait([telling])

    async def _answer(self, job: ServedJob) -> Answer | None:
        """Check, run and end the job. A fault repeats the checks, and never the work."""
        try:
            decided = await self._runtime.retry(partial(self._decide, job))
            if not callable(decided):
                return decided
            answer = await decided()
        except (Refused, BadData, TaskFailed) as refusal:
            error: AlgoChatError = refusal
        except Exception:
            log.exception("The request for %r could not be dealt with", job.action.task)
            error = answers.crash(job.action.task)
        else:
            return await self._runtime.store(partial(self._endings.conclude, job, answer))
        return await self._runtime.store(partial(self._endings.end_with, job, error))

    async def _decide(self, job: ServedJob) -> Answer | Work | None:
        """An answer that needs no work, or the work of a task that has passed. Raises Refused."""
        action, task = job.action, job.task
        if job.earlier_answer:
            await self._catch_up()
        if self._responder.was_answered(job):
            return None
        self._read_grant(job)
        job.sponsor = self._authority.sponsor(job.caller, action.grant)
        is_resumed = job.earlier_starts or job.earlier_answer
        if is_resumed and (offer := self._catalog.offer(action.task)):
            job.terms = Terms.PAID if 0 < cost(offer) <= job.paid else Terms.FREE
        if job.earlier_answer:  # what was decided before a worker died stays decided
            return Answer.decode(self._runtime.db.unseal(job.earlier_answer))
        self._begin_span(job)
        if job.earlier_starts:
            action.verified = bool(task and task.scopes)
            if not (task and task.repeatable and job.earlier_starts < MAX_STARTS):
                raise answers.as_refusal(answers.INTERRUPTED)
        if action.task == INQUIRE and job.paid < MIN_FEE:  # a payment is refused, and so refunded
            return await self._witness.answer(job)
        if action.task != LIST_TASKS:
            return await self._admission.admit(job)
        if job.is_in_doubt and time.time() >= job.deadline:
            return None
        return await self._runtime.store(partial(self._lister.answer, job))

    def _begin_span(self, job: ServedJob) -> None:
        """A stranger's request for what is not on offer leaves no span."""
        if job.task and (job.sponsor or job.task.public):
            job.span.begin(
                *(self._runtime.address, job.action, job.ask.trace),
                is_trusted=bool(job.sponsor and job.sponsor.proved),
                is_pulled=job.task.function is None,
            )

    def _read_grant(self, job: ServedJob) -> None:
        if job.ask.grant:
            job.action.grant = grant = decode(job.ask.grant, self._runtime.genesis_hash)
            if job.ask.onward:
                if (grant.issuers[-1], grant.holder) != (job.caller, self._runtime.address):
                    raise BadData("The grant is not passed on to the receiver", code="bad_grant")
                job.action.grant, job.action.passed_on = grant.parent, grant
